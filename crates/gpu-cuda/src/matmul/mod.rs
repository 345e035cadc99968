//! Matrix products on tensor cores, whose instructions the IR cannot say. `docs/tensor-cores.md` has the method.

mod code;
mod matrices;
mod module;
mod output;
mod plan;
mod ring;
mod schedule;
mod tile;
mod variant;
mod warp;
mod warpgroup;

use std::sync::Arc;

use gpu_core::Result;
use gpu_core::internal::{Const, Grid, Launch, Out, Product, RawTensor};
use gpu_ir::{Value, Var, exit_if, for_range, global_id};

use self::matrices::Matrices;
pub use self::module::tensor_core_modules;
use self::plan::Cut;
use self::variant::{Engine, Variant};
use crate::context::Context;
use crate::discovery::Gpu;
use crate::program::Program;

/// Queues the product, or declines it.
///
/// # Safety
/// The product is as its docs say, and on this GPU.
pub(crate) unsafe fn multiply(gpu: &Gpu, context: &Arc<Context>, product: &Product<'_>) -> Result<bool> {
    let Some((engine, arithmetic)) = plan::choose(gpu, product) else { return Ok(false) };
    let turns = engine.turns(arithmetic);
    let (a, b) = (Matrices::new(product.a, turns)?, Matrices::new(&product.b.reorder(&[0, 2, 1]), turns)?);
    let (a, b) = (a.aligned()?, b.aligned()?);

    let ([batches, m, k, n], units) = (product.sizes(), gpu.info.compute_units as usize);
    let cut = Cut::best(engine, arithmetic, product.sizes(), units, a.has_whole_sectors() && b.has_whole_sectors());
    let sums = match cut.parts {
        1 => product.out.clone(),
        parts => product.out.new_uninitialized(arithmetic.accumulator(), &[parts * batches, m, n])?,
    };
    let out = Matrices::output(&sums);
    let variant = Variant {
        engine,
        arithmetic,
        majors: [a.major, b.major],
        columns: cut.columns,
        cluster: cut.cluster,
        output: sums.dtype(),
        aligned_output: out.is_aligned() && (n * sums.dtype().size()).is_multiple_of(16),
        summed_slices: cut.summed_slices(engine, arithmetic),
    };

    let Cut { down, across, steps, part_steps, jobs, cluster, .. } = cut;
    let groups = match engine {
        Engine::Warpgroup => jobs.min(units / cluster as usize).max(1) * cluster as usize,
        _ => jobs,
    };
    let sizes = [m, n, k, batches, a.batches() - 1, b.batches() - 1, down, across, steps, part_steps, jobs];
    let mut arguments = describe_operands(context, &variant, [&a, &b, &out])?;
    arguments.push(out.address());
    arguments.extend(sizes.map(|size| size as u64));
    let compile = || Program::compile(context, variant.source());
    // SAFETY: these are the parameters that `Variant::source` declares. The operands are aligned, and the kernel clips
    // its accesses to their sizes.
    unsafe { sums.runtime().launch_own(&variant, compile, groups as u32, &[&a.lines, &b.lines, &sums], &arguments) }?;
    if cut.parts > 1 {
        add_parts(&sums, product.out)?;
    }
    Ok(true)
}

/// A kernel's first arguments: three tensor maps, or each operand's address and strides.
fn describe_operands(context: &Context, variant: &Variant, [a, b, out]: [&Matrices; 3]) -> Result<Vec<u64>> {
    if variant.engine != Engine::Warpgroup {
        return Ok([a, b].map(|matrices| [matrices.address(), matrices.strides()[0], matrices.strides()[1]]).concat());
    }
    let read = |matrices: &Matrices, operand| {
        matrices.tensor_map(context, warpgroup::box_lines(variant, operand), Some(variant.arithmetic))
    };
    let (a, b) = (read(a, 0)?, read(b, 1)?);
    // A kernel that stores from registers ignores its third map.
    let out = if variant.aligned_output { out.tensor_map(context, 16, None)? } else { a };
    Ok([a.opaque, b.opaque, out.opaque].concat())
}

/// Adds up the sums over each part of K, in f64 and in order, so that every run gives the same bits.
fn add_parts(parts: &RawTensor, out: &RawTensor) -> Result<()> {
    let (runtime, count) = (out.runtime(), parts.len() / out.len());
    let arguments = (parts, Out(out), out.len(), count, Const(count.next_power_of_two().min(16)));
    let grid = Grid::covering(runtime, out.len());
    let launch = Launch::new(runtime, "matmul_add_parts", grid, arguments, |(parts, out, len, count, in_flight)| {
        let position = global_id();
        exit_if(position.ge(len));
        let total = Var::<f64>::new(0.0);
        for_range(0usize, count, in_flight, |first: Value<usize>| {
            let term = |part: Value<usize>| {
                let sum = parts.load(part.min(count - 1) * len + position);
                part.lt(count).select(sum, 0).cast::<f64>()
            };
            total.update(|total| (0..in_flight).fold(total, |total, next| total + term(first + next)));
        });
        out.store(position, total.get().cast_to(out.ty()));
    });
    // SAFETY: both tensors are contiguous, and `parts` is `count` times as long as `out`.
    unsafe { launch.run_unchecked() }
}
