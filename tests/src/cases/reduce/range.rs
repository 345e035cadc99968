//! Results that fit their type, though a step on the way to them would not.

use gpu_ops::prelude::{Arithmetic, FloatFunctions, Reductions, Scans};

use crate::support::*;

cases![
    statistics_near_the_ends_of_the_range,
    long_lines_near_the_end_of_the_range,
    long_products_keep_their_digits,
    gaps_between_the_ends_of_the_range,
    thresholds_are_rounded_to_the_type,
];

fn expect(got: &Tensor<f32>, want: f64) -> Result<()> {
    expect_close(&Host::read(got.raw())?, &Host::reference(F32, got.shape(), [want]))
}

fn statistics_near_the_ends_of_the_range(device: &Device) -> Result<()> {
    for dtype in supported(device, &[F32, F64]) {
        // The largest number is about 3.4 of `top`, or 3.6, and the square of `root` is `top`.
        let (top, root) = if dtype == F32 { (1e38, 1e19) } else { (5e307, 5e307f64.sqrt()) };
        let tiny = 1e4 / top;
        for (op, unit, line, want) in [
            ("sum", top, [3.0, 3.0, -3.0, -1.0], 2.0 * top),
            ("sum", top, [3.0, 3.0, 3.0, f64::NEG_INFINITY], f64::NEG_INFINITY),
            ("mean", top, [3.0; 4], 3.0 * top),
            ("mean", tiny, [1.0, 2.0, 3.0, 6.0], 3.0 * tiny),
            ("var", root, [1.0, -1.0, 1.0, -1.0], 4.0 / 3.0 * top),
            ("std", top, [2.0, -2.0, 2.0, -2.0], (16f64 / 3.0).sqrt() * top),
            ("std", tiny, [0.0, 0.0, 0.0, 2.0], tiny),
            ("norm", top, [1.5, 0.0, -2.0, 0.0], 2.5 * top),
            ("norm", tiny, [3.0, 0.0, -4.0, 0.0], 5.0 * tiny),
            ("prod", 1.0, [top, top, tiny, tiny], 1e8),
            ("prod", 1.0, [top, top, 0.0, top], 0.0),
        ] {
            let x = Host::new(dtype, &[4], line.map(|x| x * unit)).upload(device)?;
            let got = run_one(device, op, &[("x", &x)], &[])?.data[0];
            let tolerance = if dtype == F32 { 2e-5 } else { 1e-12 };
            ensure!(got == want || (got / want - 1.0).abs() < tolerance, "{op} of {line:?} times {unit:e} is {got:e}");
        }
    }
    Ok(())
}

/// The chunks' states differ in scale.
fn long_lines_near_the_end_of_the_range(device: &Device) -> Result<()> {
    let x = Host::from_fn(F32, &[9001], |at| if at[0] < 3000 { 1.0 } else { 3e38 });
    let tensor = x.upload(device)?;
    let run = || ["mean", "std"].into_iter().try_for_each(|op| super::check(device, op, (&x, &tensor), &[0]));
    with_knobs(&[("lines_elements", 2), ("lines_chunk_steps", 2)], &run)
}

/// In f32 alone, the first step's rounding error would come back 10,000 times.
fn long_products_keep_their_digits(device: &Device) -> Result<()> {
    let x = Tensor::full(device, &[20_000], 1.0003f32)?;
    expect(&x.prod(..)?, f64::from(1.0003f32).powi(20_000))?;
    expect(&x.cumprod(0)?.select(0, 19_999)?, f64::from(1.0003f32).powi(20_000))
}

fn gaps_between_the_ends_of_the_range(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[-3e38f32])?;
    expect(&x.lerp(3e38, 0.25)?, -1.5e38)?;
    expect(&x.pct_change(3e38)?, 2.0)?;
    expect(&(&x * 0.0)?.smoothstep(-3e38, 3e38)?, 0.5)
}

/// 0.1 is above the f16 that is nearest to it.
fn thresholds_are_rounded_to_the_type(device: &Device) -> Result<()> {
    let x = Tensor::new(device, &[gpu_core::f16::from_f32(0.1)])?;
    ensure!(x.step(0.1)?.item()?.to_f32() == 1.0);
    expect_equal(&run_one(device, "step", &[("x", &x.into())], &[("edge", &0.1)])?, &Host::new(F16, &[1], [1.0]))
}
