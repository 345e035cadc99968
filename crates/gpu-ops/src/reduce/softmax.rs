//! Softmax and its logarithm.

use gpu_core::Result;
use gpu_core::internal::{
    Any, AnyArray, Const, Dims, Launch, Out, RawTensor, Tracked, any_tracked, map_one, map_raw_into,
};
use gpu_ir::internal::rounded_to;

use super::{Over, Pass, Reads, Reducer, Source};
use crate::collective::tree;
use crate::lines::{Lines, Tile, each_with, elements_in_registers};

/// What to give for each element.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub(crate) enum SoftmaxOutput {
    Probability,
    Logarithm,
}

impl SoftmaxOutput {
    /// What the gradient sums over a line, from the gradient by a result and that result.
    fn term(self, grad: Any, y: Any) -> Any {
        if self == Self::Probability { grad * y } else { grad }
    }

    /// The gradient by an element, given that sum.
    fn gradient(self, grad: Any, y: Any, sum: Any) -> Any {
        if self == Self::Probability { (grad - sum) * y } else { grad - y.exp() * sum }
    }
}

pub(crate) fn softmax(x: &RawTensor, dim: isize, kind: SoftmaxOutput) -> Result<RawTensor> {
    let dims = Over::from(dim).resolve(x.rank())?;
    let (tracked, x) = (Tracked::new("softmax", &[x]).keeping_results(), &x.detach());
    let out = x.new_uninitialized(x.dtype(), x.shape())?;
    if let Some(lines) = lines_in_registers(&[x, &out], &dims) {
        let arguments = (&lines, x, Out(&out), Const(kind));
        // SAFETY: a tile stays within the operands of its lines.
        unsafe { Launch::new(x.runtime(), "softmax", lines.grid(), arguments, in_one_step).run_unchecked()? }
    } else if !x.is_empty() {
        in_two_reads(x, &out, &dims, kind)?;
    }
    Ok(tracked.one(out, move |back| Ok(vec![Some(backward(back.grad(), &back.result(0)?, &dims, kind)?)])))
}

/// One kernel, unless the lines are too long or this is differentiated in turn.
fn backward(grad: &RawTensor, y: &RawTensor, dims: &Dims, kind: SoftmaxOutput) -> Result<RawTensor> {
    if !any_tracked(&[grad, y]) {
        let out = y.new_uninitialized(y.dtype(), y.shape())?;
        if let Some(lines) = lines_in_registers(&[y, grad, &out], dims) {
            let arguments = (&lines, y, grad, Out(&out), Const(kind));
            let launch = Launch::new(y.runtime(), "softmax_backward", lines.grid(), arguments, backward_in_one_step);
            // SAFETY: a tile stays within the operands of its lines.
            return unsafe { launch.run_unchecked() }.map(|()| out);
        }
    }
    let terms = Source::mapped(&[grad, y], y.dtype().accumulator(), |x| kind.term(x[0], x[1]))?;
    let sums = terms.reduce(Reducer::Sum, Over::kept(dims))?;
    map_one(&[grad, y, &sums], y.dtype(), |x| kind.gradient(x[0], x[1], x[2]))
}

/// The smallest teams that hold a whole line of each input, if there are lines and the device has such teams. The
/// last operand is the output.
fn lines_in_registers(operands: &[&RawTensor], dims: &[usize]) -> Option<Lines> {
    let x = Some(operands[0]).filter(|x| !x.is_empty())?;
    let (runtime, elements) = (x.runtime(), elements_in_registers(x) / (operands.len() as u32 - 1));
    let usual = runtime.workgroup_size();
    // Joining a team's maxima and sums can take 40 bytes of workgroup memory for each invocation.
    let largest = runtime.target().max_workgroup_size.min(runtime.target().workgroup_memory / 40);
    let larger = [usual, usual * 2, usual * 4].into_iter().filter(|&size| size <= largest).map(|size| (size, elements));
    let shapes = [(usual, elements / 2)].into_iter().filter(|_| !runtime.target().lockstep).chain(larger);
    shapes.map(|(workgroup, elements)| Lines::new(operands, dims, workgroup, elements)).find(|lines| lines.steps() == 1)
}

fn over_lines(tile: &Tile, lines: &[Vec<Any>], combine: fn(Any, Any) -> Any) -> Vec<Any> {
    let own: Vec<_> = lines.iter().map(|line| tree(line, &combine)).collect();
    tile.team().reduce(own, |a, b| a.into_iter().zip(b).map(|(a, b)| combine(a, b)).collect())
}

fn backward_in_one_step((tile, y, grad, out, kind): (Tile, AnyArray, AnyArray, AnyArray, SoftmaxOutput)) {
    let (step, zero) = (tile.step(0.into()), Any::number(y.ty(), 0));
    let lines = tile.load_all(&[y, grad], &step);
    let terms = |line: &Vec<Vec<Any>>| step.padded(&Vec::from_iter(line.iter().map(|x| kind.term(x[1], x[0]))), zero);
    let sums = over_lines(&tile, &Vec::from_iter(lines.iter().map(terms)), |a, b| a + b);
    let gradients = |(line, sum): (&Vec<Vec<Any>>, Any)| line.iter().map(|x| kind.gradient(x[1], x[0], sum)).collect();
    tile.store(2, out, &step, &Vec::from_iter(lines.iter().zip(sums).map(gradients)));
}

fn in_one_step((tile, x, out, kind): (Tile, AnyArray, AnyArray, SoftmaxOutput)) {
    let (step, nothing) = (tile.step(0.into()), Any::number(x.ty(), f64::NEG_INFINITY));
    let lines: Vec<_> = tile.load(0, x, &step).iter().map(|line| step.padded(line, nothing)).collect();
    let shifted = each_with(&lines, over_lines(&tile, &lines, Any::max), |x, maximum| x - maximum);
    let powers: Vec<Vec<_>> =
        shifted.iter().map(|line| rounded_to(out.format(), || line.iter().map(|x| x.exp()).collect())).collect();
    let sums = over_lines(&tile, &powers, |a, b| a + b).into_iter();
    let results = match kind {
        SoftmaxOutput::Probability => each_with(&powers, sums.map(Any::reciprocal), |power, scale| power * scale),
        SoftmaxOutput::Logarithm => each_with(&shifted, sums.map(Any::log), |x, log_sum| x - log_sum),
    };
    tile.store(1, out, &step, &results);
}

fn in_two_reads(x: &RawTensor, out: &RawTensor, dims: &[usize], kind: SoftmaxOutput) -> Result<()> {
    let pass = Pass { reducer: Reducer::LogSumExp, inputs: &[x], reads: Reads::Elements(None), dtype: x.dtype() };
    let state = pass.run_to_end(dims, None)?;
    map_raw_into(&[out], &[x, &state[0], &state[1]], |values| {
        let (maximum, sum) = (values[1], values[2]);
        let shifted = maximum.is_finite().select(values[0] - maximum, f64::NAN);
        vec![if kind == SoftmaxOutput::Probability { shifted.exp() / sum } else { shifted - sum.log() }]
    })
}
