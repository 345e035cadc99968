//! Running sums and products.

use gpu_core::internal::with_knob;
use gpu_ops::prelude::Scans;

use super::reduce::map_lines;
use crate::support::*;

pub const FILES: &[&[Case]] = &[CASES];

cases![
    every_type_and_dim_of_views,
    long_lines_in_chunks,
    long_lines_by_look_back,
    look_back_gives_the_same_bits_in_any_order,
    halves_accumulate_in_f32,
    infinities_and_wrapping,
    sums_do_not_overflow_on_the_way,
    edge_shapes,
    integers_total_in_i64,
    running_products,
];

fn check(device: &Device, (x, tensor): (&Host, &AnyTensor), dim: usize, exclusive: bool) -> Result<Host> {
    let running = |sum: &mut f64, &x: &f64| {
        let before = std::mem::replace(sum, *sum + x);
        Some(if exclusive { before } else { *sum })
    };
    let dtype = if x.dtype.is_float() { x.dtype } else { I64 };
    let want = Host { dtype, ..map_lines(x, dim, |line| line.iter().scan(0.0, running).collect()) };
    let got = run_one(device, "cumsum", &[("x", tensor)], &[("dim", &dim), ("exclusive", &exclusive)])?;
    expect_close(&got, &want).with_context(|| format!("along dim {dim}, exclusive: {exclusive}"))?;
    Ok(got)
}

/// Small steps and a deep tree stand in for lines of many millions.
const LOOK_BACK: &[(&str, usize)] =
    &[("scan_look_back", 1), ("lines_elements", 4), ("lines_chunk_steps", 1), ("scan_fan_out", 4)];

fn every_type_and_dim_of_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (dtype, rank) in supported(device, NUMBERS).repeat(2).into_iter().zip((1..=8).cycle()) {
        let shape = random_shape(&mut rng, rank, 3000);
        let x = Host::random(&mut rng, dtype, &shape);
        check(device, (&x, &x.upload_as_view(device, &mut rng)?), rng.usize(..rank), rng.bool())?;
    }
    Ok(())
}

fn long_lines_in_chunks(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for (dtype, shape, dim) in [(F32, [1, 20_003], 1), (I64, [3, 9000], 1), (F32, [300, 132], 0), (I32, [9001, 3], 0)] {
        let x = Host::random(&mut rng, dtype, &shape);
        let run = || check(device, (&x, &x.upload(device)?), dim, dtype != F32);
        with_knobs(&[("scan_look_back", 0), ("lines_elements", 8), ("lines_chunk_steps", 2)], &run)?;
    }
    Ok(())
}

fn long_lines_by_look_back(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (dtype, shape) in [(F32, [1, 20_003]), (I64, [3, 5000]), (U32, [2, 4097]), (F16, [1, 9000])] {
        let x = Host::random(&mut rng, dtype, &shape);
        with_knobs(LOOK_BACK, &|| check(device, (&x, &x.upload(device)?), 1, dtype == I64))?;
    }
    // The usual steps and tree.
    let x = Host::random(&mut rng, I32, &[40_000]);
    with_knobs(&[LOOK_BACK[0], LOOK_BACK[2]], &|| check(device, (&x, &x.upload(device)?), 0, false)).map(drop)
}

/// Backwards, each workgroup finds nothing published unless the others run beside it.
fn look_back_gives_the_same_bits_in_any_order(device: &Device) -> Result<()> {
    let x = Host::random(&mut Rng::with_seed(4), F32, &[20_003]);
    let scan = || with_knobs(LOOK_BACK, &|| check(device, (&x, &x.upload(device)?), 0, false));
    expect_equal(&with_knob("scan_backwards", 1, scan)?, &scan()?)
}

fn halves_accumulate_in_f32(device: &Device) -> Result<()> {
    let x = Host::new(F16, &[5000], [1.0; 5000]);
    let got = check(device, (&x, &x.upload(device)?), 0, false)?;
    expect_equal(&got, &Host::new(F16, &[5000], (1..=5000).map(f64::from)))
}

fn infinities_and_wrapping(device: &Device) -> Result<()> {
    let x = Host::new(F32, &[2, 4], [1.0, f64::INFINITY, 2.0, f64::NEG_INFINITY, 1.0, 2.0, f64::NAN, 3.0]);
    [false, true]
        .into_iter()
        .try_for_each(|exclusive| check(device, (&x, &x.upload(device)?), 1, exclusive).map(drop))?;
    let large = Tensor::from_slice(device, &[3], &[i64::MAX - 1, 1, 1])?;
    ensure!(large.cumsum(0)?.to_vec()? == [i64::MAX - 1, i64::MAX, i64::MIN]);
    Ok(())
}

/// The sums climb past the type's range and come back, after some that are tiny.
fn sums_do_not_overflow_on_the_way(device: &Device) -> Result<()> {
    let (top, tiny) = (2f64.powi(126), 2f64.powi(-100));
    let element = |at: &[usize]| [tiny, top, -top, 0.0][[2, 9000, 17_999].partition_point(|&end| end <= at[0])];
    let long = Host::from_fn(F32, &[20_003], element);
    let chunks = &[("scan_look_back", 0), ("lines_elements", 8), ("lines_chunk_steps", 2)];
    let short = Host::new(F32, &[5], [-3.0, 3.0, 3.0, -3.0, -3.0].map(|x| x * top));
    for (x, knobs) in [(&short, &[][..]), (&long, LOOK_BACK), (&long, chunks)] {
        let got = with_knobs(knobs, &|| run_one(device, "cumsum", &[("x", &x.upload(device)?)], &[("dim", &0)]))?;
        let mut sum = 0.0;
        let mut next = |x: f64| {
            sum += x;
            f64::from(sum as f32)
        };
        expect_equal(&got, &Host::new(F32, &x.shape, x.data.iter().map(|&x| next(x))))?;
    }
    Ok(())
}

fn edge_shapes(device: &Device) -> Result<()> {
    ensure!(Tensor::<f32>::zeros(device, &[2, 0])?.cumsum(1)?.shape() == [2, 0]);
    let scalar = Tensor::from_slice(device, &[], &[3i32])?;
    ensure!((scalar.cumsum(0)?.item()?, scalar.cumsum_exclusive(-1)?.item()?) == (3, 0));
    expect_refusal(scalar.cumsum(1), &["cumsum", "dim 1"])
}

fn integers_total_in_i64(device: &Device) -> Result<()> {
    let large = Tensor::new(device, &[2_000_000_000, 2_000_000_000])?;
    ensure!(large.cumsum(0)?.to_vec()? == [2_000_000_000, 4_000_000_000]);
    ensure!(large.cumprod(0)?.to_vec()? == [2_000_000_000, 4_000_000_000_000_000_000]);
    ensure!(Tensor::new(device, &[true, false, true])?.cumsum(0)?.to_vec()? == [1, 1, 2]);
    Ok(())
}

/// A stretch of a line may overflow where no prefix does.
fn running_products(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(5);
    let mut long = Host::from_fn(F32, &[2, 3000], |at| if at[0] == 0 { 1.0 + (rng.f64() - 0.5) / 64.0 } else { 2.0 });
    long.data[3003] = 0.0;
    let wild = Host::new(F32, &[4, 4], [1e-30, 1e30, 1e30, 1e-30].map(|x| [x; 4]).concat());
    for (x, dim) in [(long, 1), (wild, 0)] {
        let running = |product: &mut f64, x: &f64| {
            *product *= x;
            Some(*product)
        };
        let want = map_lines(&x, dim, |line| line.iter().scan(1.0, running).collect());
        let run = || run_one(device, "cumprod", &[("x", &x.upload(device)?)], &[("dim", &dim)]);
        expect_close(&with_knob("lines_chunk_steps", 1, run)?, &want)?;
    }
    Ok(())
}
