//! The product as a [pipeline](gpu_ir::pipeline), which is how Hopper's tensor cores reach their rate.
//! `docs/tensor-cores.md` has the method.

mod layout;
mod output;
mod plan;
mod ring;
mod roles;
mod schedule;
mod variant;

use gpu_core::internal::{Const, Grid, Launch, Out, Product, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::pipeline::Map;

use self::output::Output;
use self::plan::Cut;
use self::roles::Factor;
use self::schedule::Schedule;
use self::variant::{Arithmetic, LINE, Variant};
use super::Epilogue;
use super::operand::Operand;
use super::parts::Parts;

/// Past these, an epilogue would make the kernel slow to compile, or give it too many arguments.
const MOST_WEIGHT: usize = 128;
const MOST_ARGUMENTS: usize = 128;
const ARGUMENTS_PER_INPUT: usize = 4;

/// Queues the product, if the device has pipelines and they are likely to win.
pub(super) fn multiply(product: &Product<'_>) -> Result<bool> {
    let Some(arithmetic) = plan::choose(product) else { return Ok(false) };
    if product.epilogue.is_some_and(|epilogue| !can_fuse(epilogue, product)) {
        return product.in_two_passes(multiply);
    }
    let [a, b] = Operand::of(product, arithmetic.turns());
    let (operands, [batches, m, _, n]) = ([copyable(a)?, copyable(b)?], product.sizes());
    // Other lines take almost twice as long to read.
    let whole_sectors = operands.iter().all(|it| (it.rows.strides()[1] * it.rows.dtype().size()).is_multiple_of(32));
    let units = product.out.runtime().info().compute_units as usize;
    let cut = Cut::best(arithmetic, product.sizes(), units, whole_sectors);
    if cut.parts == 1 {
        return launch(product, &operands, arithmetic, cut, product.out).map(|()| true);
    }
    let parts = product.out.new_uninitialized(DType::F32, &[cut.parts * batches, m, n])?;
    launch(&Product { epilogue: None, ..*product }, &operands, arithmetic, cut, &parts)?;
    let (span, plain) = (cut.part_steps * arithmetic.line() as usize, Epilogue::store(product.out.dtype()));
    let parts = Parts { factors: [product.a, product.b], span, sums: &parts };
    parts.add_into(product.out, product.epilogue.unwrap_or(&plain), DType::F64).map(|()| true)
}

fn can_fuse(epilogue: &Epilogue, product: &Product<'_>) -> bool {
    let inputs = ARGUMENTS_PER_INPUT * epilogue.inputs().len();
    [DType::F32, product.a.dtype()].contains(&product.out.dtype())
        && epilogue
            .closure()
            .is_none_or(|it| it.weight() <= MOST_WEIGHT && inputs + it.captured().len() <= MOST_ARGUMENTS)
}

/// Whether the copy engine can read it where it lies.
fn is_copyable(operand: &Operand) -> bool {
    operand.is_aligned() && (operand.rows.strides()[1] > 0 || operand.rows.shape()[1] == 1)
}

fn copyable(operand: Operand) -> Result<Operand> {
    if is_copyable(&operand) {
        return Ok(operand);
    }
    Ok(Operand { rows: operand.spread(LINE as usize)?.slice(2, 0, operand.rows.shape()[2], 1)?, ..operand })
}

/// What a [`Map`] needs of `[batch, lines, elements]`. A batch that repeats one matrix counts as that one, and a stride
/// that is never taken is 16 bytes.
fn extents(rows: &RawTensor) -> ((usize, usize, usize), (usize, usize)) {
    let size = |dim: usize| if dim == 0 && rows.strides()[0] == 0 { 1 } else { rows.shape()[dim] };
    let stride = |dim: usize| if size(dim) == 1 { 16 / rows.dtype().size() } else { rows.strides()[dim] };
    ((size(2), size(1), size(0)), (stride(1), stride(0)))
}

fn launch(
    product: &Product<'_>,
    [a, b]: &[Operand; 2],
    arithmetic: Arithmetic,
    cut: Cut,
    out: &RawTensor,
) -> Result<()> {
    let ([batches, _, _, n], plain) = (product.sizes(), Epilogue::store(out.dtype()));
    let variant = Variant {
        arithmetic,
        along_terms: [a.along_terms, b.along_terms],
        columns: cut.columns,
        cluster: cut.cluster,
        aligned_output: out.vector_width(&[n]) as usize * out.dtype().size() == 16,
        input_width: 2 - n as u32 % 2,
        summed_slices: cut.summed_slices(arithmetic),
    };
    let (units, cluster) = (out.runtime().info().compute_units as usize, cut.cluster as usize);
    let grid = Grid { groups: cut.jobs.min(units / cluster).max(1) * cluster, size: variant.workgroup_size() };
    let operands = ((&a.rows, extents(&a.rows)), (&b.rows, extents(&b.rows)));
    let output = (Out(out), extents(out), product.epilogue.unwrap_or(&plain).fused(&[batches], variant.input_width));
    let arguments =
        (operands, output, (batches, cut.down, cut.across, cut.steps, cut.part_steps, cut.jobs), Const(variant));
    let launch = Launch::new(out.runtime(), "matmul_pipeline", grid, arguments, |arguments| {
        let ((a, b), (out, (sizes @ (n, m, _), strides), epilogue), counts, variant) = arguments;
        let factors = [(a, 0), (b, 1)].map(|((tensor, (sizes, strides)), side)| {
            let (sizes, strides, rounds) = (sizes.into(), strides.into(), variant.arithmetic == Arithmetic::Tf32);
            Factor { map: Map::new(tensor, sizes, strides, variant.box_lines(side), rounds), tensor, sizes, strides }
        });
        let map = variant.aligned_output.then(|| Map::new(out, sizes.into(), strides.into(), output::ROWS, false));
        let schedule = Schedule::new(variant, counts.into(), [a, b].map(|(_, ((_, _, batches), _))| batches));
        roles::run(variant, factors, &schedule, &Output::new(variant, out, map, [m, n], epilogue));
    });
    // SAFETY: the maps are of aligned tensors, to whose sizes the copy engine keeps. The other accesses are within those
    // sizes too, or within the result, whose shape the epilogue's inputs have.
    unsafe { launch.run_unchecked() }
}
