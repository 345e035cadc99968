//! A potential like SchNet (Schütt and others, 2017) is trained on forces. A force is minus the energy's gradient, so
//! each step takes a gradient of a gradient.
//!
//! `cargo run --release --example potential -- FOLDER [SEED]`
//!
//! The folder has `train.npz` and `test.npz`, each with frames of one size: the atomic `numbers`, `[frames, atoms]`,
//! and `positions` in Å and `forces` in eV/Å, `[frames, atoms, 3]`.

use std::f32::consts::PI;
use std::path::Path;

use anyhow::{Context, ensure};
use gpu_auto::Auto;
use gpu_nn::{Activation, Embedding, Linear, Mlp};
use gpu_ops::prelude::*;

const ELEMENTS: usize = 119;
const WIDTH: usize = 64;
const GAUSSIANS: usize = 32;
const CUTOFF: f32 = 5.0;
const BATCH: usize = 10;

type Floats<B> = Tensor<B, f32>;

struct Frames<B> {
    numbers: Tensor<B, i64>,
    positions: Floats<B>,
    forces: Floats<B>,
}

impl<B: Backend> Frames<B> {
    fn read(device: &Device<B>, path: &Path) -> anyhow::Result<Self> {
        let mut file = gpu_io::Archive::open(path)?;
        let numbers: Tensor<B, i64> = file.read("numbers")?.to_tensor(device)?;
        let mut vectors = |name| file.read(name)?.rounded_to(DType::F32)?.to_tensor(device);
        let (positions, forces, shape): (Floats<B>, Floats<B>, _) =
            (vectors("positions")?, vectors("forces")?, [numbers.shape(), &[3]].concat());
        let fits = numbers.rank() == 2 && positions.shape() == shape && forces.shape() == shape;
        ensure!(fits, "{}: `numbers` must be [frames, atoms], and the others [frames, atoms, 3]", path.display());
        Ok(Self { numbers, positions, forces })
    }

    fn select(&self, frames: &Tensor<B, i64>) -> Result<Self> {
        let (positions, forces) = (self.positions.index_select(0, frames)?, self.forces.index_select(0, frames)?);
        Ok(Self { numbers: self.numbers.index_select(0, frames)?, positions, forces })
    }
}

model! {
    struct Interaction<B: Backend> {
        filter: Mlp<B>,
        send: Linear<B>,
        update: Mlp<B>,
    }

    struct Potential<B: Backend> {
        embedding: Embedding<B>,
        interactions: Vec<Interaction<B>>,
        head: Mlp<B>,
    }
}

impl<B: Backend> Potential<B> {
    fn new(random: &Generator<B>) -> Result<Self> {
        let mlp = |inputs, outputs| Mlp::new(random, &[inputs, WIDTH, outputs], Activation::Silu);
        let interaction = |_| {
            Ok(Interaction {
                filter: mlp(GAUSSIANS, WIDTH)?,
                send: Linear::new(random, WIDTH, WIDTH)?,
                update: mlp(WIDTH, WIDTH)?,
            })
        };
        let interactions = (0..3).map(interaction).collect::<Result<_>>()?;
        Ok(Self { embedding: Embedding::new(random, ELEMENTS, WIDTH)?, interactions, head: mlp(WIDTH, 1)? })
    }

    /// Of all the atoms together.
    fn energy(&self, graph: &Csr<B, f32>, numbers: &Tensor<B, i64>, positions: &Floats<B>) -> Result<Floats<B>> {
        let squares = graph.score_edges((Sender(positions), Receiver(positions)), |from, to| (from - to).square())?;
        let (distances, spacing) = (squares.sqrt()?.unsqueeze(1)?, CUTOFF / (GAUSSIANS - 1) as f32);
        let steps = Floats::arange(&graph.device(), GAUSSIANS)?;
        let basis = map((&distances, &steps), |distance, step| (-((distance / spacing - step) * 0.5).square()).exp())?;
        let fade = map(&distances, |distance| ((distance * (PI / CUTOFF)).cos() + 1.0) * 0.5)?;

        let mut h = self.embedding.forward(numbers)?;
        for Interaction { filter, send, update } in &self.interactions {
            let inputs = (Sender(&send.forward(&h)?), Edge(&filter.forward(&basis)?), Edge(&fade));
            let received = graph.aggregate(inputs, Reduce::Sum, |sent, filter, fade| sent * filter * fade)?;
            h = (h + update.forward(&received)?)?;
        }
        self.head.forward(&h)?.sum(..)
    }

    /// The mean squared error of its forces.
    fn loss(&self, frames: &Frames<B>) -> Result<Floats<B>> {
        let (numbers, positions) = (frames.numbers.flatten()?, frames.positions.reshape(&[-1, 3])?);
        let frame_of = (Tensor::<_, i64>::arange(&numbers.device(), numbers.len())? / frames.numbers.size(1)? as i64)?;
        let graph = Csr::radius_graph(&positions, Some(&frame_of), CUTOFF.into())?;
        let forces = -grad(&positions, |positions| self.energy(&graph, &numbers, positions))?;
        forces?.mse_loss(&frames.forces.reshape(&[-1, 3])?)
    }
}

fn train<B: Backend>(frames: &Frames<B>, seed: u64, epochs: usize) -> Result<Potential<B>> {
    let (random, count) = (Generator::new(&frames.forces.device(), seed)?, frames.numbers.size(0)?);
    let model = Potential::new(&random)?;
    let adam = Optimizer::adam(&model, 0.005, Adam::default())?
        .schedule(Schedule::cosine(epochs * count.div_ceil(BATCH), 0.0))?;
    for _ in 0..epochs {
        for chosen in random.randperm(count)?.split(BATCH, 0)? {
            let batch = frames.select(&chosen)?;
            adam.step(&grad(&model, |model| model.loss(&batch))?)?;
        }
    }
    Ok(model)
}

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().context("usage: potential FOLDER [SEED]")?;
    let seed = arguments.next().map_or(Ok(0), |seed| seed.parse()).context("the seed must be a whole number")?;
    let device = Device::<Auto>::open(0)?;
    let [known, unseen] = ["train.npz", "test.npz"].map(|name| Frames::read(&device, &Path::new(&folder).join(name)));
    let (known, unseen) = (known?, unseen?);
    println!("{} frames of {} atoms", known.numbers.size(0)?, known.numbers.size(1)?);
    println!("test RMSE {:.1} meV/Å", 1000.0 * train(&known, seed, 40)?.loss(&unseen)?.item()?.sqrt());
    Ok(())
}

#[test]
fn it_learns_a_spring() -> Result<()> {
    let device = Auto::open_backend("cpu", 0)?;
    let pairs = |stretches: &[f32]| {
        let along_x =
            |ends: fn(f32) -> [f32; 2]| stretches.iter().map(|&by| ends(by).map(|x| [x, 0.0, 0.0])).collect::<Vec<_>>();
        let (positions, forces) = (along_x(|by| [0.0, 1.5 + by]), along_x(|by| [by, -by]));
        let numbers = Tensor::ones(&device, &[stretches.len(), 2])?;
        Result::<_>::Ok(Frames {
            numbers,
            positions: Tensor::new(&device, &positions)?,
            forces: Tensor::new(&device, &forces)?,
        })
    };
    let model = train(&pairs(&[-0.5, -0.3, -0.1, 0.1, 0.3, 0.5])?, 0, 50)?;
    let error = model.loss(&pairs(&[-0.4, 0.2, 0.4])?)?.item()?.sqrt();
    assert!(error < 0.03, "the forces are off by {error}, and are 0.2 themselves");
    Ok(())
}
