//! Message passing against the same formulas written with gathers and scatters, to the second derivative.

use gpu_core::internal::Any;
use gpu_ops::prelude::*;
use gpu_ops::{Csr, Edge};

use super::closures::grow;
use crate::support::{Device, Result, Tensor, *};

cases![
    random_closures_agree_with_gathers_and_scatters,
    each_closure_spans_the_features_that_it_uses,
    attention_sums_many_gradients_of_receivers,
    inputs_of_one_head_serve_all,
    dropout_drops_the_same_weights_on_the_way_back,
    shapes_that_do_not_fit_are_refused;
    alone: an_edge_input_of_one_head_is_not_copied_for_each
];

const SENDERS: usize = 11;
const RECEIVERS: usize = 7;

/// Not sorted. The first receiver has no edge, and the second has most.
struct Graph<T> {
    src: Tensor<i64>,
    dst: Tensor<i64>,
    matrix: Csr<Chosen, T>,
}

/// Of the senders, the receivers, the edges, and all of them.
type Inputs<T> = Vec<Tensor<T>>;
type Layer<'a, T> = dyn Fn(&Inputs<T>) -> gpu_ops::Result<Tensor<T>> + 'a;

impl<T: Float> Graph<T> {
    fn new(device: &Device, rng: &mut Rng, edges: usize) -> Result<Self> {
        let src = Host::random_indices(rng, I64, &[edges], SENDERS).upload(device)?.typed()?;
        let dst = Host::from_fn(I64, &[edges], |_| if rng.f64() < 0.8 { 1.0 } else { rng.usize(2..RECEIVERS) as f64 });
        let dst = dst.upload(device)?.typed()?;
        Ok(Self { matrix: Csr::from_bipartite_edges(&src, &dst, SENDERS, RECEIVERS)?, src, dst })
    }

    fn inputs(&self, rng: &mut Rng, features: [&[usize]; 4]) -> Result<Inputs<T>> {
        let counts = [&[SENDERS][..], &[RECEIVERS], &[self.src.len()], &[]];
        let random = |(count, features): (&[usize], &[usize])| {
            Ok(Host::random(rng, T::DTYPE, &[count, features].concat())
                .upload_as_view(&self.src.device(), rng)?
                .typed()?)
        };
        counts.into_iter().zip(features).map(random).collect()
    }

    /// A closure's result for each edge, stored.
    fn gathered(&self, inputs: &Inputs<T>, closure: impl Fn(&[Any]) -> Any) -> gpu_ops::Result<Tensor<T>> {
        let (from, to) = (inputs[0].index_select(0, &self.src)?, inputs[1].index_select(0, &self.dst)?);
        map((&from, &to, &inputs[2], &inputs[3]), typed(closure))
    }

    fn attended(&self, scores: &Tensor<T>, messages: &Tensor<T>) -> gpu_ops::Result<Tensor<T>> {
        let powers = scores.sum(Keep(-1))?.exp()?;
        let sums = powers.segment_reduce(&self.dst, RECEIVERS, Reduce::Sum)?.index_select(0, &self.dst)?;
        (messages * (powers / sums)?)?.segment_reduce(&self.dst, RECEIVERS, Reduce::Sum)
    }
}

type Roles<'a, T> = (Sender<'a, Chosen, T>, Receiver<'a, Chosen, T>, Edge<'a, Chosen, T>, Shared<'a, Chosen, T>);

fn roles<T>(inputs: &Inputs<T>) -> Roles<'_, T> {
    (Sender(&inputs[0]), Receiver(&inputs[1]), Edge(&inputs[2]), Shared(&inputs[3]))
}

fn typed<T: Float>(closure: impl Fn(&[Any]) -> Any) -> impl Fn(Value<T>, Value<T>, Value<T>, Value<T>) -> Value<T> {
    move |a, b, c, d| closure(&[a, b, c, d].map(Value::erase)).assume()
}

/// It uses every input.
fn random_closure(seed: u64) -> impl Fn(&[Any]) -> Any + Copy {
    move |inputs| {
        let (rng, mut values) = (&mut Rng::with_seed(seed), inputs.to_vec());
        (0..3).for_each(|_| grow(rng, &mut values));
        (values[values.len() - 1] + inputs[0] * inputs[3] + inputs[1] * inputs[2]).sin()
    }
}

/// The result, the gradients of a loss, and those of a loss on the gradients.
fn derivatives<T: Float>(inputs: &Inputs<T>, layer: &Layer<'_, T>) -> Result<Vec<Host>> {
    let loss = |x: &Tensor<T>| x.flatten()?.sin()?.sum(..);
    let first = |inputs: &Inputs<T>| grad(inputs, |inputs| loss(&layer(inputs)?));
    let second = grad(inputs, |inputs| {
        let flat: Vec<_> = first(inputs)?.iter().map(Tensor::flatten).collect::<Result<_, _>>()?;
        loss(&Tensor::concat(&flat, 0)?)
    })?;
    [vec![layer(inputs)?], first(inputs)?, second].concat().iter().map(|tensor| Host::read(tensor.raw())).collect()
}

fn expect_same<T: Float>(inputs: &Inputs<T>, fused: &Layer<'_, T>, stored: &Layer<'_, T>) -> Result<()> {
    // Both sides round, through two backward passes.
    let tolerance = if T::DTYPE == F64 { 1e-10 } else { 2e-3 };
    for (number, (got, want)) in derivatives(inputs, fused)?.iter().zip(derivatives(inputs, stored)?).enumerate() {
        let scale = want.data.iter().fold(0.01f64, |most, value| most.max(value.abs()));
        let is_close = got.data.iter().zip(&want.data).all(|(got, want)| (got - want).abs() <= tolerance * scale);
        ensure!(got.shape == want.shape && is_close, "tensor {number} is {got:?}, and must be {want:?}");
    }
    Ok(())
}

fn random_closures_agree_with_gathers_and_scatters(device: &Device) -> Result<()> {
    const SHAPES: [[&[usize]; 4]; 5] = [
        [&[2, 4], &[2, 4], &[2, 1], &[2, 4]],
        [&[3], &[3], &[3], &[]],
        [&[2, 1], &[1, 3], &[2, 3], &[3]],
        [&[8], &[1], &[1], &[1]],
        [&[3, 2], &[1, 1], &[1, 2], &[3, 1]],
    ];
    fn run<T: Float>(device: &Device, seed: usize) -> Result<()> {
        let rng = &mut Rng::with_seed(seed as u64);
        let graph = Graph::<T>::new(device, rng, 120)?;
        let (matrix, inputs) = (&graph.matrix, graph.inputs(rng, SHAPES[seed % SHAPES.len()])?);
        let [first, second] = [rng.u64(..), rng.u64(..)].map(random_closure);
        match seed % 6 {
            0 => expect_same(&inputs, &|x| matrix.attend(roles(x), typed(first), typed(second)), &|x| {
                graph.attended(&graph.gathered(x, first)?, &graph.gathered(x, second)?)
            }),
            1 => expect_same(&inputs, &|x| matrix.score_edges(roles(x), typed(first)), &|x| {
                graph.gathered(x, first)?.sum(-1)
            }),
            other => {
                let reduce = [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max][other - 2];
                expect_same(&inputs, &|x| matrix.aggregate(roles(x), reduce, typed(first)), &|x| {
                    graph.gathered(x, first)?.segment_reduce(&graph.dst, RECEIVERS, reduce)
                })
            }
        }
    }
    let run = if device.info().target.f64 { run::<f64> } else { run::<f32> };
    let seeds = if device.info().backend == "cpu" { 0..30 } else { 2..3 };
    seeds.into_iter().try_for_each(|seed| run(device, seed).with_context(|| format!("seed {seed}")))
}

/// As in GAT, whose score is one number for each head, however wide the messages are.
fn each_closure_spans_the_features_that_it_uses(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    let graph = Graph::<f32>::new(device, rng, 50)?;
    let inputs = graph.inputs(rng, [&[2, 4], &[2, 1], &[2, 1], &[]])?;
    let fused = |x: &Inputs<f32>| graph.matrix.attend(roles(x), |_, to, edge, _| to * edge, |from, _, _, _| from);
    expect_same(&inputs, &fused, &|x| {
        graph.attended(&(x[1].index_select(0, &graph.dst)? * &x[2])?, &x[0].index_select(0, &graph.src)?)
    })?;

    // A list beside wider inputs has one number for each edge, of any type.
    let kept = graph.src.lt(5)?;
    let counts =
        graph.matrix.aggregate((Sender(&inputs[0]), Edge(&kept)), Reduce::Sum, |_, kept| kept.cast::<f32>())?;
    let want = kept.cast::<f32>()?.segment_reduce(&graph.dst, RECEIVERS, Reduce::Sum)?;
    ensure!(counts.shape() == [RECEIVERS, 2, 1] && counts.select(1, 1)?.to_vec()? == want.to_vec()?);
    Ok(())
}

/// More than the fused kernel takes, and then none, with a message that depends on the receiver too.
fn attention_sums_many_gradients_of_receivers(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(4);
    let graph = Graph::<f32>::new(device, rng, 90)?;
    let inputs = graph.inputs(rng, [&[2, 4], &[2, 4], &[2, 4], &[2, 4]])?;
    let fused = |x: &Inputs<f32>| {
        let roles = (Sender(&x[0]), Receiver(&x[1]), Shared(&x[3]), Receiver(&x[1]), Shared(&x[3]), Edge(&x[2]));
        graph.matrix.attend(
            roles,
            |from, to, a, _, b, _| (from * a + to * b).sin(),
            |from, _, _, to, _, edge| from * to + edge,
        )
    };
    let stored = |x: &Inputs<f32>| {
        graph.attended(
            &graph.gathered(x, |v| ((v[0] + v[1]) * v[3]).sin())?,
            &graph.gathered(x, |v| v[0] * v[1] + v[2])?,
        )
    };
    expect_same(&inputs, &fused, &stored)?;
    let with_constants = |x: &Inputs<f32>| [&x[..], &inputs[1..]].concat();
    expect_same(&inputs[..1].to_vec(), &|x| fused(&with_constants(x)), &|x| stored(&with_constants(x)))
}

fn inputs_of_one_head_serve_all(device: &Device) -> Result<()> {
    let rng = &mut Rng::with_seed(5);
    let graph = Graph::<f32>::new(device, rng, 60)?;
    let (score, message) = (|v: &[Any]| (v[0] * v[2] + v[1] * v[3]).sin(), |v: &[Any]| v[0] * v[1] + v[2]);
    let shapes: [[&[usize]; 4]; 3] =
        [[&[3, 4], &[1, 4], &[1, 4], &[4]], [&[1, 6], &[2, 1], &[1, 6], &[1, 6]], [&[1, 3], &[3, 3], &[1, 3], &[3, 1]]];
    for shapes in &shapes[..if device.info().backend == "cpu" { 3 } else { 1 }] {
        let inputs = graph.inputs(rng, *shapes)?;
        expect_same(&inputs, &|x| graph.matrix.attend(roles(x), typed(score), typed(message)), &|x| {
            graph.attended(&graph.gathered(x, score)?, &graph.gathered(x, message)?)
        })?;
    }
    Ok(())
}

fn an_edge_input_of_one_head_is_not_copied_for_each(device: &Device) -> Result<()> {
    let (edges, heads, d, rng) = (1024, 32, 32, &mut Rng::with_seed(6));
    let graph = Graph::<f32>::new(device, rng, edges)?;
    let (x, edge) = (Tensor::<f32>::ones(device, &[SENDERS, heads, d])?, Tensor::<f32>::ones(device, &[edges, 1, d])?);
    device.reset_peak_memory();
    let before = device.memory_usage().peak;
    let layer = |edge: &Tensor<f32>| graph.matrix.aggregate((Sender(&x), Edge(edge)), Reduce::Sum, |x, edge| x * edge);
    let by_edge = grad(&edge, |edge| layer(edge)?.sum(..))?;
    let held = device.memory_usage().peak - before;
    ensure!(by_edge.to_vec()? == vec![heads as f32; edges * d]);
    ensure!(held < (edges * heads * d * 4 / 2) as u64, "it held {held} bytes");
    Ok(())
}

fn dropout_drops_the_same_weights_on_the_way_back(device: &Device) -> Result<()> {
    let graph = Graph::<f32>::new(device, &mut Rng::with_seed(2), 200)?;
    let (ones, generator) = (Tensor::ones(device, &[200, 2, 1])?, Generator::new(device, 2)?);
    let (sums, pullback) = vjp(&ones, |x| graph.matrix.attend_dropout(Edge(x), 0.5, &generator, |x| x * 0.0, |x| x))?;
    // The gradient by a message is its weight.
    let weights = pullback.apply(&Tensor::<f32>::ones(device, sums.shape())?)?;
    expect_close(
        &Host::read(weights.segment_reduce(&graph.dst, RECEIVERS, Reduce::Sum)?.raw())?,
        &Host::read(sums.raw())?,
    )?;
    let degrees = graph.matrix.degrees()?.index_select(0, &graph.dst)?.to_vec()?;
    let factors: Vec<_> =
        weights.to_vec()?.iter().enumerate().map(|(at, weight)| weight * degrees[at / 2] as f32).collect();
    let kept = factors.iter().filter(|&&factor| factor != 0.0);
    ensure!((160..240).contains(&kept.clone().count()) && kept.into_iter().all(|factor| (factor - 2.0).abs() < 1e-5));
    Ok(())
}

fn shapes_that_do_not_fit_are_refused(device: &Device) -> Result<()> {
    let matrix = Graph::<f32>::new(device, &mut Rng::with_seed(3), 5)?.matrix;
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(device, shape);
    let x = zeros(&[SENDERS, 2, 2])?;
    let causes: [(&[usize], &str); 6] = [
        (&[], "5 rows"),
        (&[4, 2, 2], "5 rows"),
        (&[5, 2], "[5, heads, 1]"),
        (&[5, 3, 2], "2 heads"),
        (&[5, 2, 3], "3 features"),
        (&[5, 1, 1, 1], "at most"),
    ];
    for (shape, cause) in causes {
        let sum = matrix.aggregate((Sender(&x), Edge(&zeros(shape)?)), Reduce::Sum, |x, edge| x + edge);
        expect_refusal(sum, &["aggregate", "input 1", "`Edge`", cause])?;
    }
    expect_refusal(matrix.aggregate(Sender(&x), Reduce::Prod, |x| x), &["aggregate", "prod"])?;
    expect_refusal(matrix.gatv2(&x, &zeros(&[RECEIVERS, 3, 2])?, &zeros(&[2, 2])?, 0.2), &["gatv2", "`dst`"])?;
    expect_refusal(
        matrix.edge_attention(&zeros(&[RECEIVERS, 2, 2])?, &x, &x, Some(&x), None),
        &["edge_attention", "`edge`"],
    )?;
    let with_heads = matrix.with_values(&zeros(&[5, 3])?)?;
    expect_refusal(with_heads.spmm(&x), &["spmm", "`x`", "[11, 3, _]"])?;
    expect_refusal(with_heads.spmv(&zeros(&[SENDERS])?), &["spmv", "`values`"])
}
