//! Matrix fragments, in kernels shaped like attention.

use gpu_core::DeviceKind;
use gpu_core::internal::{Any, AnyArray, Grid, RawTensor};
use gpu_core::kernel::{Output, Workgroups};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::{Accuracy, Engine, Tile, await_fetches};
use gpu_ir::{Value, barrier, for_range, local_id, subgroup, when};

use super::probe::{Bounds, launch};
use crate::support::*;

cases![products_in_each_layout, sums_become_factors_and_tiles, a_checked_kernel_stays_in_its_tiles, mistakes_are_named];

/// Of every matrix here. Those on the host are a little smaller, so that tiles are padded with zeros.
const SIDE: usize = 32;
const SHAPE: [usize; 2] = [27, 24];

/// Each type's engine, and a workgroup with a subgroup for each of its bands of rows.
fn engines(device: &Device) -> Vec<(DType, Engine<Dyn>, Grid)> {
    let engine = |dtype: DType| {
        let engine = Engine::of(&device.info().target, dtype.format(), Accuracy::Full);
        let subgroups = SIDE as u32 / engine.shape()[0];
        (dtype, engine, Grid { groups: 1, size: subgroups * engine.lanes() })
    };
    let fits = |&(dtype, engine, _): &(_, Engine<Dyn>, _)| {
        let bytes = 2 * engine.tile_bytes(SIDE as u32, SIDE as u32) + 4 * engine.scratch_bytes();
        // By plain multiply-adds, f64 would spill, and a software driver takes seconds to compile each type.
        let is_quick =
            engine.is_native() || dtype == F32 || dtype == Bf16 && device.info().kind != DeviceKind::Software;
        is_quick && bytes <= device.info().target.workgroup_memory
    };
    supported(device, &[F16, Bf16, F32, F64]).into_iter().map(engine).filter(fits).collect()
}

/// Small integers, so that every sum is exact.
fn integers(seed: u64, dtype: DType) -> Host {
    let mut rng = Rng::with_seed(seed);
    Host::from_fn(dtype, &SHAPE, |_| f64::from(rng.i32(-2..3)))
}

fn padded(host: &Host, [row, column]: [usize; 2]) -> f64 {
    if row < SHAPE[0] && column < SHAPE[1] { host.at(&[row, column]) } else { 0.0 }
}

fn filled(engine: Engine<Dyn>, source: AnyArray, aligned: bool) -> Tile<Dyn> {
    let tile = engine.tile(SIDE as u32, SIDE as u32);
    tile.fetch(source, [SHAPE[1], 1].map(Value::from), SHAPE.map(Value::from), aligned).finish();
    await_fetches(0);
    tile
}

/// Runs a kernel of two inputs, and holds its `count` square results to a function of their indices.
fn check(
    device: &Device,
    name: &str,
    count: usize,
    kernel: impl Fn(Engine<Dyn>, [Tile<Dyn>; 2], Value<u32>, &dyn Fn(usize, Value<u32>, Value<u32>, Any)),
    want: impl Fn(&dyn Fn(usize, [usize; 2]) -> f64, &[usize]) -> f64,
) -> Result<()> {
    for (dtype, engine, grid) in engines(device) {
        let (inputs, shape) = ([1, 2].map(|seed| integers(seed, dtype)), [count, SIDE, SIDE]);
        let (a, b) = (inputs[0].upload(device)?, inputs[1].upload(device)?);
        let out = RawTensor::zeros(device.runtime(), dtype.accumulator(), &shape)?;
        launch(device, name, grid, Bounds::Trusted, &[a.raw(), b.raw(), &out], &|arrays| {
            engine.enter();
            let tiles = [filled(engine, arrays[0], true), filled(engine, arrays[1], false)];
            barrier();
            let top = subgroup::id() * engine.shape()[0];
            kernel(engine, tiles, top, &|result, row, column, value| {
                arrays[2].skip(result * SIDE * SIDE).store((top + row) * SIDE as u32 + column, value);
            });
        })?;
        let want = Host::from_fn(out.dtype(), &shape, |at| want(&|input, at| padded(&inputs[input], at), at));
        expect_equal(&Host::read(&out)?, &want).with_context(|| format!("{dtype}"))?;
    }
    Ok(())
}

fn products_in_each_layout(device: &Device) -> Result<()> {
    let kernel = |engine: Engine<Dyn>, tiles: [Tile<Dyn>; 2], top, store: &dyn Fn(_, _, _, _)| {
        for layout in 0..4 {
            let [a, b] =
                [0, 1].map(|side| if layout >> side & 1 == 1 { tiles[side].transposed() } else { tiles[side] });
            let ([m, _, k], side) = (engine.shape(), SIDE as u32);
            let sums = engine.zeros(m, side);
            for_range(0u32, side, k, |term: Value<u32>| {
                sums.add_product(&a.part(top, term, m, k).left(), &b.part(term, 0, k, side).right());
            });
            sums.elements().for_each(|row, column, sum| store(layout, row, column, sum));
        }
    };
    check(device, "matrix layouts", 4, kernel, |input, at| {
        let read = |side: usize, [i, j]: [usize; 2]| input(side, if at[0] >> side & 1 == 1 { [j, i] } else { [i, j] });
        (0..SIDE).map(|term| read(0, [at[1], term]) * read(1, [term, at[2]])).sum()
    })
}

/// With `s` as `a * b`, less each row's maximum and plus its column: `s * b` scaled by the row, then `s` by way of a tile.
fn sums_become_factors_and_tiles(device: &Device) -> Result<()> {
    let kernel = |engine: Engine<Dyn>, [a, b]: [Tile<Dyn>; 2], top: Value<u32>, store: &dyn Fn(_, _, _, _)| {
        let ([m, _, k], side) = (engine.shape(), SIDE as u32);
        let (sums, second) = (engine.zeros(m, side), engine.zeros(m, side));
        let by_slices = |body: &dyn Fn(Value<u32>)| for_range(0u32, side, k, body);
        by_slices(&|term| sums.add_product(&a.part(top, term, m, k).left(), &b.part(term, 0, k, side).right()));
        let s = sums.elements();
        let (most, columns, ty) = (s.reduce_rows(Any::max), s.columns(), s.values()[0][0].ty());
        let s = s.map(|x, row, column| x - most[row] + columns[column].cast_to(ty));
        second.set(&s);
        second.add_product(&s.slice_columns(16..side).to_left(), &b.part(16, 0, 16, side).right());
        second.scale_rows(&s.rows().into_iter().map(|row| (top + row).cast_to(ty)).collect::<Vec<_>>());
        second.elements().for_each(|row, column, sum| store(0, row, column, sum));

        for (result, tile) in [(1, a), (2, a.transposed())] {
            barrier();
            tile.part(top, 0, m, side).store(&s);
            barrier();
            let sums = engine.zeros(m, side);
            by_slices(&|term| sums.add_product(&tile.part(top, term, m, k).left(), &b.part(term, 0, k, side).right()));
            sums.elements().for_each(|row, column, sum| store(result, row, column, sum));
        }
    };
    check(device, "matrix chain", 3, kernel, |input, at| {
        let product = |column| (0..SIDE).map(|term| input(0, [at[1], term]) * input(1, [term, column])).sum::<f64>();
        let most = (0..SIDE).map(product).fold(f64::MIN, f64::max);
        let s = |column: usize| product(column) - most + column as f64;
        let times_b = |first: usize| (first..SIDE).map(|term| s(term) * input(1, [term, at[2]])).sum::<f64>();
        if at[0] == 0 { (s(at[2]) + times_b(16)) * at[1] as f64 } else { times_b(0) }
    })
}

fn a_checked_kernel_stays_in_its_tiles(device: &Device) -> Result<()> {
    let x = Tensor::<f32>::arange(device, 32)?.cast::<gpu_core::f16>()?;
    let out = Tensor::<f32>::zeros(device, &[16, 16])?;
    let workgroups = Workgroups::new(1, device.info().target.subgroup_size);
    gpu_core::kernel::launch(device, "far part", workgroups, (&x, Output(&out), 1000u32), |(x, out, far)| {
        let engine = Engine::new();
        let (tile, sums) = (engine.tile(16, 32), engine.zeros(16, 16));
        // All rows but the first lie past the tensor's end.
        tile.fill(x, [32, 1], [16, 32]);
        barrier();
        let part = tile.part(far, far, 16, 16);
        sums.add_product(&part.transposed().left(), &part.right());
        sums.elements().for_each(|row, column, sum| out.store(row * 16 + column, sum.cast::<f32>()));
    })?;
    expect_equal(&Host::read(out.raw())?, &Host::from_fn(F32, &[16, 16], |at| ((at[0] + 16) * (at[1] + 16)) as f64))
}

fn mistakes_are_named(device: &Device) -> Result<()> {
    type Mistake = fn(Engine<f32>);
    let mistakes: [(&str, Mistake); 9] = [
        ("must be multiples of", |engine| _ = engine.zeros(16, 3)),
        ("must be multiples of", |engine| _ = engine.tile(0, u32::MAX).left()),
        ("more than 65536 elements", |engine| _ = engine.zeros(4096, 4096)),
        ("passes the end of its tile", |engine| _ = engine.tile(16, 16).part(16, 0, 16, 16).right()),
        ("not a multiple of", |engine| _ = engine.tile(16, 32).part(0, 1, 16, 16).left()),
        ("cannot be added to sums", |engine| {
            engine.zeros(16, 16).add_product(&engine.tile(16, 32).left(), &engine.tile(16, 16).right());
        }),
        ("cannot scale", |engine| engine.zeros(16, 16).scale_rows(&[])),
        ("cannot take elements", |engine| engine.tile(16, 32).store(&engine.zeros(16, 16).elements())),
        ("after the end of the branch", |engine| {
            let mut elements = None;
            when(local_id().eq(0), || elements = Some(engine.zeros(16, 16).elements()));
            elements.iter().for_each(|elements| engine.zeros(16, 16).set(elements));
        }),
    ];
    let grid = Grid { groups: 1, size: device.info().target.subgroup_size };
    for (number, (words, mistake)) in mistakes.into_iter().enumerate() {
        let name = format!("matrix mistake {number}");
        expect_refusal(launch(device, &name, grid, Bounds::Checked, &[], &|_| mistake(Engine::new())), &[words])?;
    }
    Ok(())
}
