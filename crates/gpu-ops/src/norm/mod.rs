//! Layer, RMS and batch normalization. Each standardizes the lines of a matrix, and then scales and shifts its columns.

mod backward;
mod forward;
mod moments;
mod rule;
mod running;
mod typed;

use gpu_core::internal::{RawTensor, common_dtype, is_repeated, map_one};
use gpu_core::{DType, Result, refuse, require};

use self::forward::scale_and_shift;
use self::running::Running;
pub use self::running::RunningStatistics;
pub use self::typed::Norms;
pub(crate) use self::typed::OPS;
use crate::lines::{Lines, elements_in_registers};
use crate::train::require_amount;

/// Up to this many elements, a launch costs more than accesses that do not coalesce.
const FEW_ELEMENTS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Layer,
    Rms,
    Batch,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Layer => "layer_norm",
            Self::Rms => "rms_norm",
            Self::Batch => "batch_norm",
        }
    }

    /// The dim of the matrix that lines follow.
    fn dim(self) -> usize {
        usize::from(self != Self::Batch)
    }

    fn is_centered(self) -> bool {
        self != Self::Rms
    }
}

#[derive(Clone, Copy, Debug)]
struct Norm {
    kind: Kind,
    eps: f64,
}

/// The weight and the bias.
type Affine<'a> = [Option<&'a RawTensor>; 2];

impl Norm {
    fn run(self, x: &RawTensor, affine: Affine<'_>, running: Option<&Running>) -> Result<RawTensor> {
        self.check(x, affine)?;
        let (&features, outer) = x.shape().split_last().unwrap_or((&1, &[]));
        let rows = outer.iter().product();
        require!(self.kind != Kind::Batch || rows != 1, "`x` has one row, and a batch's variance needs more");
        running.iter().try_for_each(|running| running.check(x, affine))?;
        self.of_matrix(&x.reshape(&[rows, features])?, affine, running.filter(|_| !is_repeated()))?.reshape(x.shape())
    }

    /// Batch norm by a given mean and variance.
    fn by_statistics(self, x: &RawTensor, affine: Affine<'_>, [mean, var]: [&RawTensor; 2]) -> Result<RawTensor> {
        self.check(x, affine)?;
        require_features("mean", mean, x)?;
        require_features("var", var, x)?;
        let inputs: Vec<_> = [x, mean, var].into_iter().chain(affine.into_iter().flatten()).collect();
        map_one(&inputs, x.dtype(), |values| {
            // The difference of halves cannot overflow.
            let standard = values[0].fma(0.5, values[1] * -0.5) * ((values[2] + self.eps).rsqrt() * 2);
            scale_and_shift(standard, affine.map(|part| part.is_some()), values[3..].iter().copied())
        })
    }

    fn check(self, x: &RawTensor, affine: Affine<'_>) -> Result<()> {
        require_amount("eps", self.eps)?;
        match self.kind {
            Kind::Batch if x.rank() != 2 => refuse!("`x` has shape {:?}, and must be [rows, features]", x.shape()),
            _ => require!(x.rank() > 0, "`x` is a scalar, and must have a last dim"),
        }
        let mut named = ["weight", "bias"].into_iter().zip(affine);
        named.try_for_each(|(name, part)| part.map_or(Ok(()), |part| require_features(name, part, x)))
    }
}

/// Refuses all but a vector of `x`'s type with an element for each position of its last dim.
fn require_features(name: &str, vector: &RawTensor, x: &RawTensor) -> Result<()> {
    let (shape, wanted) = (vector.shape(), &x.shape()[x.rank() - 1..]);
    require!(**shape == *wanted, "`{name}` has shape {shape:?}, and must be {wanted:?}, as the last dim of `x`");
    common_dtype(x, &[vector]).map(drop)
}

/// The smallest teams that hold a whole line each, if it has at most `bytes` in registers and can be read well.
fn lines_in_registers(operands: &[&RawTensor], dim: usize, elements: u32, bytes: u32) -> Option<Lines> {
    let (x, target) = (operands[0], operands[0].runtime().target());
    if x.strides()[dim] > 1 && x.len() > FEW_ELEMENTS {
        return None;
    }
    // Joining a team's sums can take 40 bytes of workgroup memory for each invocation.
    let largest = target.max_workgroup_size.min(target.workgroup_memory / 40);
    let largest = largest.min(bytes / x.dtype().register().bytes() / elements);
    let workgroups =
        [128, 256, 512, 1024].into_iter().skip(target.lockstep.into()).filter(|&workgroup| workgroup <= largest);
    workgroups
        .map(|workgroup| Lines::one_by_one(operands, &[dim], workgroup, elements))
        .find(|lines| lines.steps() == 1)
}

/// Lines that are cut to fill the device.
fn lines_in_chunks(operands: &[&RawTensor], dim: usize, elements: u32) -> Lines {
    let runtime = operands[0].runtime();
    // Joining a team's moments can take 100 bytes of workgroup memory for each invocation.
    let workgroup = runtime.workgroup_size().min(1 << (runtime.target().workgroup_memory / 128).ilog2());
    let elements = elements.min(elements_in_registers(operands[0]));
    Lines::new(operands, &[dim], workgroup, elements).cut_for(runtime.info().compute_units)
}

fn new_parts(beside: &RawTensor, count: usize, dtype: DType, shape: &[usize]) -> Result<Vec<RawTensor>> {
    (0..count).map(|_| beside.new_uninitialized(dtype, shape)).collect()
}
