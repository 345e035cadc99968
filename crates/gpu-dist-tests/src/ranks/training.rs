//! Whole steps of training: what they give, send and hold.

use gpu_auto::Auto;
use gpu_dist::{Communicator, GraphPart, Partition};
use gpu_nn as nn;
use gpu_ops::prelude::*;
use gpu_ops::{AnyTensor, bf16};

use crate::{Comm, Floats, assert_close};

const FEATURES: usize = 32;
const HIDDEN: usize = 64;
const CLASSES: usize = 8;

fn all_of(model: &impl Parameters<Auto>) -> Result<Vec<f32>> {
    let each = model.state_dict().into_iter().map(|(_, tensor)| tensor.cast::<f32>()?.to_vec());
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}

/// Uneven shares of a batch train as the whole batch does.
pub fn replicas(comm: &Comm) -> Result<()> {
    let (device, rank, ranks) = (comm.device(), comm.rank(), comm.ranks());
    let train = |comm: &Comm| {
        let (random, rows) = (Generator::new(&device, 9)?, comm.share(11));
        let (x, labels) = (
            random.normal::<f32>(&[11, 5])?.slice(0, rows.clone())?,
            random.randint(&[11], 0..3)?.slice(0, rows.clone())?,
        );
        let model = nn::Mlp::new(&Generator::new(&device, comm.rank() as u64)?, &[5, 7, 3], nn::Activation::Relu)?;
        comm.replicate(&model)?;
        let sgd = Optimizer::sgd(&model, 0.1, Sgd::default())?;
        for _ in 0..3 {
            let grads = grad(&model, |model| comm.mean(&model.forward(&x)?.cross_entropy(&labels)?, rows.len()))?;
            comm.average_gradients(&grads)?;
            sgd.step(&grads)?;
        }
        all_of(&model)
    };
    assert_close("weights", &train(comm)?, &train(&Communicator::alone(&device))?);

    // Several types, a view, and more than one bucket of a type.
    let full = |shape: &[usize]| Floats::full(&device, shape, rank as f32 + 1.0);
    let (large, integers) = (full(&[(25 << 18) - 5])?, full(&[2])?.cast::<i64>()?);
    let small: [AnyTensor<_>; 4] =
        [full(&[3])?.into(), full(&[2])?.cast::<bf16>()?.into(), full(&[2, 3])?.t()?.into(), full(&[0])?.into()];
    comm.average_gradients(&(&small, &large, &integers))?;
    let mean = (ranks + 1) as f32 / 2.0;
    assert_eq!((all_of(&small)?, integers.to_vec()?), (vec![mean; 11], vec![rank as i64 + 1; 2]));
    assert_eq!(large.slice(0, large.len() - 2..)?.to_vec()?, [mean; 2]);
    comm.replicate::<f32>(&integers)?;
    assert_eq!(integers.to_vec()?, [1; 2]);
    Ok(())
}

/// A square grid, in which each node hears from its four neighbours.
fn mesh(side: u32) -> (Vec<u32>, Vec<u32>) {
    let nodes = 0..side * side;
    let pairs = nodes
        .flat_map(|node| [(node % side > 0).then(|| (node, node - 1)), (node >= side).then(|| (node, node - side))]);
    pairs.flatten().flat_map(|(a, b)| [(a, b), (b, a)]).unzip()
}

/// A GCN of two layers on a mesh.
struct Training {
    comm: Comm,
    part: GraphPart<Auto>,
    x: Floats,
    labels: Tensor<Auto, i64>,
    model: (nn::GcnConv<Auto>, nn::GcnConv<Auto>),
    sgd: Optimizer<Auto, f32>,
}

impl Training {
    fn new(comm: &Comm, side: u32) -> Result<Self> {
        let (device, (src, dst)) = (comm.device(), mesh(side));
        let part =
            GraphPart::new(comm, &Partition::balanced(&src, &dst, side.pow(2) as usize, comm.ranks())?, &src, &dst)?;
        let numbers = Tensor::new(&device, &Vec::from_iter(part.nodes().iter().map(|&node| node as i64)))?;
        let x = map((&numbers.unsqueeze(1)?, &Floats::arange(&device, FEATURES)?), |node, feature| {
            (node.cast::<f32>() * feature).sin()
        })?;
        let (labels, random) = (map(&numbers, |node| node % CLASSES as i64)?, Generator::new(&device, 0)?);
        let model = (nn::GcnConv::new(&random, FEATURES, HIDDEN)?, nn::GcnConv::new(&random, HIDDEN, CLASSES)?);
        Ok(Self { comm: comm.clone(), part, x, labels, sgd: Optimizer::sgd(&model, 0.5, Sgd::default())?, model })
    }

    fn step(&self) -> Result<Floats> {
        let (graph, comm) = (self.part.graph(), &self.comm);
        let (loss, grads) = value_and_grad(&self.model, |(first, second)| {
            let logits = second.forward(graph, &first.forward(graph, &self.x)?.relu()?)?;
            comm.mean(&logits.cross_entropy(&self.labels)?, graph.rows())
        })?;
        comm.average_gradients(&grads)?;
        self.sgd.step(&grads).map(|()| loss)
    }
}

pub fn replays(comm: &Comm) -> Result<()> {
    let (cut, whole) = (Training::new(comm, 6)?, Training::new(&Communicator::alone(&comm.device()), 6)?);
    let (recording, loss) = comm.device().record(|| cut.step())?;
    for _ in 0..3 {
        assert_close("loss", &loss.to_vec()?, &whole.step()?.to_vec()?);
        recording.replay()?;
    }
    whole.step().and_then(|_| whole.comm.barrier())?;
    assert_close("weights", &all_of(&cut.model)?, &all_of(&whole.model)?);
    Ok(())
}

fn total(comm: &Comm, number: u64) -> Result<usize> {
    Ok(comm.all_reduce(&Tensor::new(&comm.device(), &[number as i64])?, Reduce::Sum)?.item()? as usize)
}

/// The formula of docs/distributed.md.
pub fn bytes(comm: &Comm) -> Result<()> {
    let training = Training::new(comm, 20)?;
    // The first step also fetches the halo's degrees.
    drop(training.step()?);
    let before = comm.bytes_sent();
    drop(training.step()?);
    let (sent, graph) = (total(comm, comm.bytes_sent() - before)?, training.part.graph());
    let (halo, weights) = (total(comm, (graph.cols() - graph.rows()) as u64)?, all_of(&training.model)?.len());
    assert_eq!(sent, 4 * (2 * halo * (HIDDEN + CLASSES) + 2 * (comm.ranks() - 1) * (weights + 2)));
    Ok(())
}

/// Each rank's peak against one process's, on a mesh of `$MESH_SIDE` nodes a side.
pub fn memory(comm: &Comm) -> Result<()> {
    let side = std::env::var("MESH_SIDE").map_or(1000, |side| side.parse().unwrap());
    let peak = |comm: &Comm| {
        comm.device().release_cached_memory()?;
        comm.device().reset_peak_memory();
        let loss = Training::new(comm, side)?.step()?.item()?;
        Result::<_>::Ok((comm.device().memory_usage().peak as f32, loss))
    };
    let (own, loss) = peak(comm)?;
    let (whole, whole_loss) = if comm.rank() == 0 { peak(&Communicator::alone(&comm.device()))? } else { (0.0, 0.0) };
    let whole = comm.broadcast(&Tensor::new(&comm.device(), &[whole, whole_loss])?, 0)?.to_vec()?;
    println!("rank {}: a peak of {:.1} MB, {:.3} of one process's", comm.rank(), own / 1e6, own / whole[0]);
    assert!(own / whole[0] < 1.4 / comm.ranks() as f32);
    assert_close("loss", &[loss], &whole[1..]);

    // A product's backward pass makes one tensor, which the halo's gradients are added to in place.
    let (device, graph) = (comm.device(), Training::new(comm, 100)?.part.graph().clone());
    let x = Floats::ones(&device, &[graph.rows(), 512])?;
    let (y, pullback) = vjp(&x, |x| graph.spmm(x))?;
    let before = device.memory_usage().used;
    device.reset_peak_memory();
    let gradient = pullback.apply(&y)?;
    assert!(device.memory_usage().peak - before < (gradient.len() * 4 * 3 / 2) as u64);
    Ok(())
}
