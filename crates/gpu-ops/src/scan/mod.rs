//! Running sums.

mod look_back;
mod step;

use gpu_core::internal::{Any, Const, Launch, Out, RawTensor};
use gpu_core::{Backend, Number, Result, Tensor};

use self::step::ScannedStep;
use crate::collective::StateVar;
use crate::lines::{Lines, elements_in_registers};
use crate::reduce::{Over, Pass, Reads, Reducer};
use crate::registry::Op;
use crate::types::NUMBERS;

pub(crate) const OPS: &[Op] = &[Op::new(
    "cumsum(x; dim, [exclusive])",
    NUMBERS,
    "Running sums along a dim, each without its own element if `exclusive`. Integers keep their type, and wrap.",
    |call| {
        let exclusive = call.optional_parameter("exclusive")?.unwrap_or(false);
        Ok(vec![cumsum(call.input("x")?, call.parameter("dim")?, exclusive)?])
    },
)];

/// Running sums along a dim of any length, with the same bits on every run. Integers keep their type, and wrap; `f16`
/// and `bf16` accumulate in `f32`.
///
/// # Example
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let counts = Tensor::new(&device, &[3, 1, 0, 2])?;
/// assert_eq!(counts.cumsum(0)?.to_vec()?, [3, 4, 4, 6]);
/// assert_eq!(counts.cumsum_exclusive(0)?.to_vec()?, [0, 3, 4, 4]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Scans<B: Backend, T: Number>: crate::sealed::Sealed + Sized {
    /// The sum of the elements up to and including each. [Example](Self#example)
    fn cumsum(&self, dim: isize) -> Result<Self>;

    /// The sum of the elements before each. [Example](Self#example)
    fn cumsum_exclusive(&self, dim: isize) -> Result<Self>;
}

impl<B: Backend, T: Number> Scans<B, T> for Tensor<B, T> {
    fn cumsum(&self, dim: isize) -> Result<Self> {
        Self::from_op("cumsum", || cumsum(self.raw(), dim, false))
    }

    fn cumsum_exclusive(&self, dim: isize) -> Result<Self> {
        Self::from_op("cumsum", || cumsum(self.raw(), dim, true))
    }
}

/// A new contiguous tensor of the same type and shape.
pub(crate) fn cumsum(x: &RawTensor, dim: isize, exclusive: bool) -> Result<RawTensor> {
    let dims = Over::from(dim).resolve(x.rank())?;
    let out = x.new_uninitialized(x.dtype(), x.shape())?;
    if x.is_empty() {
        return Ok(out);
    }
    let (runtime, elements) = (x.runtime(), elements_in_registers(x));
    let lines = Lines::new(&[x, &out], &dims, runtime.workgroup_size(), elements).cut_for(runtime.info().compute_units);
    if lines.chunks() == 1 {
        scan_chunks(&lines, x, &out, None, exclusive)?;
    } else if let Some(rows) = look_back::rows(x, &out, &dims) {
        look_back::scan(&rows, x, &out, exclusive)?;
    } else {
        let totals = Pass { reducer: Reducer::Sum, inputs: &[x], reads: Reads::Elements(None), dtype: x.dtype() };
        let carries = cumsum(&totals.run(&lines, None)?[0], dim, true)?;
        scan_chunks(&lines, x, &out, Some(&carries), exclusive)?;
    }
    Ok(out)
}

/// Scans each chunk step by step, starting from its element of `carries`, or from 0.
fn scan_chunks(
    lines: &Lines,
    x: &RawTensor,
    out: &RawTensor,
    carries: Option<&RawTensor>,
    exclusive: bool,
) -> Result<()> {
    let arguments = (lines, x, Out(out), carries.map(|carries| (carries, lines.slots())), Const(exclusive));
    let launch = Launch::new(x.runtime(), "cumsum", lines.grid(), arguments, |(tile, x, out, carries, exclusive)| {
        let carries = StateVar::new(match carries {
            Some((carries, slots)) => tile.slots(&slots).into_iter().map(|slot| carries.load(slot)).collect(),
            None => vec![Any::number(x.ty(), 0); tile.lines()],
        });
        tile.for_each_step(|step| {
            let (scanned, before) = (ScannedStep::load(&tile, x, step, exclusive), carries.get());
            scanned.store(&tile, out, &before);
            carries.set(step::add(before, scanned.totals));
        });
    });
    // SAFETY: a tile stays within the operands of its lines, and `carries` has the shape of their chunks.
    unsafe { launch.run_unchecked() }
}
