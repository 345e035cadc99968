//! Matrix products by Hopper's `wgmma` and bulk copy engine, which the IR cannot say.
//! `docs/tensor-cores.md` has the method.

mod code;
mod epilogue;
mod matrices;
mod module;
mod output;
mod parameters;
mod plan;
mod ring;
mod schedule;
mod tile;
mod variant;
mod warpgroup;

use std::sync::Arc;

use gpu_core::internal::{Const, Divisor, Epilogue, Grid, Launch, Out, Product, RawTensor};
use gpu_core::{DType, Result};
use gpu_ir::{Value, Var, exit_if, for_range, global_id};

use self::epilogue::Finishing;
use self::matrices::Matrices;
#[cfg(feature = "testing")]
pub use self::module::tensor_core_modules;
use self::parameters::Map;
pub(crate) use self::parameters::parameters;
use self::plan::Cut;
use self::variant::Variant;
use crate::context::Context;
use crate::discovery::Gpu;
use crate::program::Program;

/// Queues the product, or declines it.
///
/// # Safety
/// The product is as its docs say, and on this GPU.
pub(crate) unsafe fn multiply(gpu: &Gpu, context: &Arc<Context>, product: &Product<'_>) -> Result<bool> {
    let Some(arithmetic) = plan::choose(gpu, product) else { return Ok(false) };
    let (finishing, turns) =
        (product.epilogue.and_then(|it| Finishing::of(it, product.sizes()[3])), arithmetic.turns());
    if product.epilogue.is_some()
        && (finishing.is_none() || ![DType::F32, product.a.dtype()].contains(&product.out.dtype()))
    {
        // SAFETY: the caller's conditions are the same.
        return product.in_two_passes(|plain| unsafe { multiply(gpu, context, plain) });
    }
    let (a, b) = (Matrices::new(product.a, turns)?, Matrices::new(&product.b.reorder(&[0, 2, 1]), turns)?);
    let (a, b) = (a.aligned()?, b.aligned()?);

    let ([batches, m, k, n], units) = (product.sizes(), gpu.info.compute_units as usize);
    let cut = Cut::best(arithmetic, product.sizes(), units, a.has_whole_sectors() && b.has_whole_sectors());
    let sums = match cut.parts {
        1 => product.out.clone(),
        parts => product.out.new_uninitialized(DType::F32, &[parts * batches, m, n])?,
    };
    let out = Matrices::output(&sums);
    let variant = Variant {
        arithmetic,
        majors: [a.major, b.major],
        columns: cut.columns,
        cluster: cut.cluster,
        output: sums.dtype(),
        aligned_output: out.is_aligned() && (n * sums.dtype().size()).is_multiple_of(16),
        summed_slices: cut.summed_slices(arithmetic),
    };

    let Cut { down, across, steps, part_steps, jobs, cluster, .. } = cut;
    let groups = jobs.min(units / cluster as usize).max(1) * cluster as usize;
    let sizes = [m, n, k, batches, a.batches() - 1, b.batches() - 1, down, across, steps, part_steps, jobs];
    let inputs = product.epilogue.filter(|_| cut.parts == 1).map_or(&[][..], Epilogue::inputs);
    let mut arguments = maps(&variant, [&a, &b, &out], 2 + inputs.len()).map(Map::words).concat();
    arguments.push(out.offset());
    arguments.extend(sizes.map(|size| size as u64));
    let (finishing, more_arguments) = finishing.filter(|_| cut.parts == 1).unzip();
    arguments.extend(more_arguments.into_iter().flatten());
    let tensors: Vec<_> = [&a.lines, &b.lines].into_iter().chain(inputs).chain([&sums]).collect();
    let key = (variant, finishing);
    let compile = || Program::compile(context, variant.source(key.1.as_ref())?);
    // SAFETY: `parameters` makes of these what `Variant::source` declares. The operands are aligned, and the kernel clips
    // its accesses to their sizes.
    unsafe { sums.runtime().launch_own(&key, compile, groups as u32, &tensors, &arguments) }?;
    if cut.parts > 1 {
        add_parts(&sums, product)?;
    }
    Ok(true)
}

/// A kernel's first arguments. The operands are its first two buffers.
fn maps(variant: &Variant, [a, b, out]: [&Matrices; 3], out_buffer: usize) -> [Map; 3] {
    let read = |matrices: &Matrices, operand| {
        matrices.map(operand, warpgroup::box_lines(variant, operand), Some(variant.arithmetic))
    };
    // A kernel that stores from registers ignores its third map.
    [read(a, 0), read(b, 1), if variant.aligned_output { out.map(out_buffer, 16, None) } else { read(a, 0) }]
}

/// Adds up the sums over each part of K, in f64 and in order, so that every run gives the same bits.
fn add_parts(parts: &RawTensor, product: &Product<'_>) -> Result<()> {
    let (out, [batches, m, _, n], plain) = (product.out, product.sizes(), Epilogue::store(product.out.dtype()));
    let (count, epilogue) = (parts.len() / out.len(), product.epilogue.unwrap_or(&plain).fused(&[batches], 1));
    let output = (Out(out), epilogue, Divisor(m), Divisor(n));
    let arguments = (parts, output, out.len(), count, Const(count.next_power_of_two().min(16)));
    let grid = Grid::covering(out.runtime(), out.len());
    let launch = Launch::new(out.runtime(), "matmul_add_parts", grid, arguments, |arguments| {
        let (parts, (out, epilogue, m, n), len, count, in_flight) = arguments;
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
        let (line, column) = n.div_rem(position);
        let (matrix, row) = m.div_rem(line);
        let epilogue = epilogue.for_matrix(matrix);
        out.store(position, epilogue.finish(&[total.get().cast_to(parts.ty())], &epilogue.read(row, column, 1))[0]);
    });
    // SAFETY: both tensors are contiguous, and `parts` is `count` times as long as `out`, whose shape the
    // epilogue's inputs have.
    unsafe { launch.run_unchecked() }
}
