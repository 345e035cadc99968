//! The portable product on tensor cores, and Hopper's pipeline, each forced in turn. A device without them ignores the knobs.

mod epilogues;

use gpu_core::internal::RawTensor;
use gpu_core::{ErrorKind, Float, Precision, bf16, f16};
use gpu_ops::prelude::Matmul;

use crate::support::*;

pub const FILES: &[&[Case]] = &[CASES, epilogues::CASES];

cases![
    portable_bf16,
    portable_f16,
    portable_f32,
    portable_f64,
    hopper_bf16,
    hopper_f16,
    hopper_f32,
    tiles_in_several_bands,
    f32_keeps_its_digits_range_and_special_values,
    f32_sums_of_positive_terms_do_not_drift;
    alone: portable_tf32, hopper_tf32, tf32_rounds_to_the_nearest,
];

/// The portable kernel, with the tiling of this number.
const CORES: &str = "matmul_cores";
const SPLITS: &str = "matmul_cores_parts";
const WGMMA: &str = "matmul_pipeline";
const COLUMNS: &str = "matmul_pipeline_columns";
const CLUSTER: &str = "matmul_pipeline_cluster";
const PARTS: &str = "matmul_pipeline_parts";

/// A's rows repeat with this period, which divides no tile, so that the reference of a tall product is quick.
const PERIOD: usize = 13;

fn is_cuda(device: &Device) -> bool {
    device.info().backend == "cuda"
}

fn has_unit(device: &Device, dtype: DType) -> bool {
    device.info().target.matrix_units.iter().any(|unit| unit.factor.format() == dtype.format())
}

/// The knobs of each kernel that the device may have.
fn kernels(device: &Device) -> Vec<[(&'static str, usize); 2]> {
    [[(CORES, 0), (SPLITS, 1)], [(WGMMA, 1), (PARTS, 1)]].into_iter().take(1 + usize::from(is_cuda(device))).collect()
}

/// A product of small integers, whose sums are exact in any order. B is common to the batches if `shared`.
struct Exact {
    a: RawTensor,
    b: RawTensor,
    want: Vec<u8>,
}

impl Exact {
    fn new(device: &Device, dtype: DType, [batches, m, k, n]: [usize; 4], shared: bool) -> Result<Self> {
        let mut rng = Rng::with_seed((m * k * n) as u64);
        let mut random = |shape: &[usize]| Host::from_fn(dtype, shape, |_| f64::from(rng.i32(-4..5)));
        let (rows, b) = (random(&[batches, PERIOD, k]), random(&[if shared { 1 } else { batches }, k, n]));
        let sums = Host::from_fn(dtype, &[batches, PERIOD, n], |at| {
            let (row, column) = (rows.position(&[at[0], at[1], 0]), b.position(&[at[0], 0, at[2]]));
            (0..k).map(|i| rows.data[row + i] * b.data[column + i * n]).sum()
        });
        let repeated = |host: &Host| -> Result<RawTensor> {
            let (times, width) = (m.div_ceil(PERIOD), host.shape[2]);
            let all = host.upload(device)?.raw().unsqueeze(1)?.expand(&[batches, times, PERIOD, width])?.copy()?;
            Ok(all.reshape(&[batches, times * PERIOD, width])?.slice(1, 0, m, 1)?.copy()?)
        };
        Ok(Self { a: repeated(&rows)?, b: b.upload(device)?.raw().clone(), want: repeated(&sums)?.to_bytes()? })
    }

    /// The bits of `layout` say which operands are transposed in memory.
    fn check(&self, device: &Device, layout: usize) -> Result<()> {
        let laid_out = |matrices: &RawTensor, turn: usize| -> Result<AnyTensor> {
            let turned = || matrices.transpose(1, 2)?.copy()?.transpose(1, 2);
            Ok(AnyTensor::from_raw(if turn == 0 { matrices.clone() } else { turned()? }))
        };
        let (a, b) = (laid_out(&self.a, layout & 1)?, laid_out(&self.b, layout & 2)?);
        let got = gpu_ops::registry::find("matmul")?.run(device, &[("a", &a), ("b", &b)], &[])?.remove(0);
        let got = got.raw();
        if got.to_bytes()? == self.want {
            return Ok(());
        }
        let want = RawTensor::from_bytes(got.runtime(), got.dtype(), got.shape(), &self.want)?;
        expect_equal(&Host::read(got)?, &Host::read(&want)?)
    }
}

/// A software device takes each tiling in one layout, and the other type in the opposite one.
fn portable(device: &Device, dtype: DType) -> Result<()> {
    if !has_unit(device, dtype) {
        return Ok(());
    }
    // More steps than stages, and a part of one.
    let k = 600 / dtype.size() / 8 * 8;
    let aligned = Exact::new(device, dtype, if is_fast(device) { [2, 264, 600, 328] } else { [1, 72, k, 136] }, false)?;
    let ragged = Exact::new(device, dtype, if is_fast(device) { [3, 131, 203, 267] } else { [2, 19, 75, 35] }, true)?;
    let check = |product: &Exact, layout, knobs: &[(&str, usize)]| {
        with_knobs(knobs, &|| product.check(device, layout)).with_context(|| format!("layout {layout}, {knobs:?}"))
    };
    for tiling in 0..3 {
        let own = (tiling + 1) ^ if matches!(dtype, Bf16 | F64) { 3 } else { 0 };
        for layout in (0..4).filter(|&layout| is_fast(device) || layout == own) {
            check(&aligned, layout, &[(CORES, tiling), (SPLITS, 1)])?;
        }
    }
    check(&ragged, 0, &[(CORES, 2), (SPLITS, 1)])?;
    check(&ragged, 3, &[(CORES, 2), (SPLITS, 2)])
}

fn hopper(device: &Device, dtype: DType) -> Result<()> {
    if !is_cuda(device) {
        return Exact::new(device, dtype, [2, 30, 40, 24], true)?.check(device, 1);
    }
    let aligned = Exact::new(device, dtype, [2, 264, 600, 328], false)?;
    let ragged = Exact::new(device, dtype, [3, 131, 203, 267], true)?;
    // Each workgroup takes several, unless a slow checker is watching.
    let many_jobs = Exact::new(device, dtype, [1, if is_fast(device) { 36_000 } else { 300 }, 136, 264], false)?;
    let tiny = Exact::new(device, dtype, [5, 3, 8, 8], false)?;
    let mut failures = Vec::new();
    let mut check = |name: &str, product: &Exact, layout, knobs: &[(&str, usize)]| {
        if let Err(error) = with_knobs(&[&[(WGMMA, 1)], knobs].concat(), &|| product.check(device, layout)) {
            failures.push(format!("{name}, layout {layout}, {knobs:?}: {error:#}"));
        }
    };
    let widths = [256, 128, 192, 64, 32];
    for columns in widths {
        let plain = [(COLUMNS, columns), (CLUSTER, 1), (PARTS, 1)];
        (0..4).for_each(|layout| check("aligned", &aligned, layout, &plain));
        check("ragged", &ragged, 0, &plain);
        check("many jobs", &many_jobs, 0, &plain);
    }
    check("tiny", &tiny, 0, &[]);
    check("in parts", &aligned, 1, &[(PARTS, 7), (CLUSTER, 1)]);
    check("ragged, in parts", &ragged, 3, &[(PARTS, 3), (CLUSTER, 1)]);
    for &columns in &widths[..2] {
        let paired = [(COLUMNS, columns), (CLUSTER, 2), (PARTS, 1)];
        (0..4).for_each(|layout| check("aligned", &aligned, layout, &paired));
        check("many jobs", &many_jobs, 0, &paired);
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Builds enough of Hopper's kernels to have each tile of each type, with the layouts, outputs and epilogues taken in
/// turn, on a stand-in that must refuse them.
pub fn build_pipelines(device: &Device) -> Result<()> {
    fn build<T: Float>(device: &Device, precision: Precision) -> Result<()> {
        device.set_matmul_precision(precision);
        for (columns, turn) in [256, 192, 128, 64, 32].into_iter().flat_map(|it| [it; 2]).zip((0..4).cycle()) {
            let laid_out = |[rows, columns]: [usize; 2], is_turned| match is_turned {
                true => Tensor::<T>::zeros(device, &[columns, rows])?.transpose(0, 1),
                false => Tensor::<T>::zeros(device, &[rows, columns]),
            };
            let n = if turn % 3 == 0 { 67 } else { 72 };
            let (a, b) = (laid_out([40, 512], turn & 2 != 0)?, laid_out([512, n], turn & 1 != 0)?);
            let (bias, residual) = (Tensor::<T>::zeros(device, &[n])?, laid_out([40, n], false)?);
            let knobs =
                [(WGMMA, 1), (COLUMNS, columns), (CLUSTER, 1 + turn % 2), (PARTS, if turn == 2 { 8 } else { 1 })];
            let product = with_knobs(&knobs, &|| match turn {
                1 => a.matmul_map(&b, (&bias, &residual), |sum, bias, residual| (sum + bias).gelu() + residual),
                _ => a.matmul(&b),
            });
            let refusal = product.err().context("the stand-in ran a pipeline")?;
            ensure!(
                refusal.kind() == ErrorKind::Unsupported && refusal.to_string().contains("wait for each other"),
                refusal
            );
        }
        Ok(())
    }
    build::<f16>(device, Precision::Full)?;
    build::<bf16>(device, Precision::Full)?;
    build::<f32>(device, Precision::Full)?;
    build::<f32>(device, Precision::Tf32)
}

macro_rules! variants {
    ($($name:ident: $kernel:ident, $dtype:ident $(, $precision:ident)?;)*) => {$(
        fn $name(device: &Device) -> Result<()> {
            $(device.set_matmul_precision(Precision::$precision);)?
            $kernel(device, $dtype)
        }
    )*};
}

variants! {
    portable_bf16: portable, Bf16;
    portable_f16: portable, F16;
    portable_f32: portable, F32;
    portable_tf32: portable, F32, Tf32;
    portable_f64: portable, F64;
    hopper_bf16: hopper, Bf16;
    hopper_f16: hopper, F16;
    hopper_f32: hopper, F32;
    hopper_tf32: hopper, F32, Tf32;
}

/// The last band is lower than the others.
fn tiles_in_several_bands(device: &Device) -> Result<()> {
    let product = Exact::new(device, F16, [1, 17 * 64 + 8, 8, 72], false)?;
    with_knobs(&[(CORES, 2), (SPLITS, 1)], &|| product.check(device, 3))
}

/// Holds an f32 product of each kernel to a relative error in every element.
fn expect_relative(device: &Device, a: &Host, b: &Host, tolerance: f64) -> Result<()> {
    let (k, n) = (b.shape[0], b.shape[1]);
    let (left, right) = (a.upload(device)?.typed::<f32>()?, b.upload(device)?.typed::<f32>()?);
    for knobs in kernels(device) {
        let got = with_knobs(&knobs, &|| left.matmul(&right))?.to_vec()?;
        for (at, got) in got.into_iter().map(f64::from).enumerate() {
            let want: f64 = (0..k).map(|i| a.data[at / n * k + i] * b.data[i * n + at % n]).sum();
            let close = want.is_finite() && (got - want).abs() <= tolerance * want.abs();
            let same = got == f64::from(want as f32) || got.is_nan() && want.is_nan();
            ensure!(close || same, "{knobs:?}, element {at}: got {got:e}, want {want:e}");
        }
    }
    Ok(())
}

/// A diagonal B makes each output a single product, which meets each pair of these values.
fn f32_keeps_its_digits_range_and_special_values(device: &Device) -> Result<()> {
    let (max, infinity) = (f64::from(f32::MAX), f64::INFINITY);
    let values =
        [0.0, 0.5, -1.000_4, 0.999_9, 4097.3, 1.234_567e-15, -7.654_321e19, max, infinity, -infinity, f64::NAN];
    let first = |at: usize, value: usize| if at == 0 { values[value % values.len()] } else { 0.0 };
    let a = Host::from_fn(F32, &[12, 8], |at| first(at[1], at[0]));
    let b = Host::from_fn(F32, &[8, 12], |at| first(at[0], at[1]));
    expect_relative(device, &a, &b, 5e-7)
}

/// Tensor cores cut each sum towards zero, which would show here as a bias.
fn f32_sums_of_positive_terms_do_not_drift(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(7);
    let [a, b] = [[8, 4096], [4096, 8]].map(|shape| Host::from_fn(F32, &shape, |_| rng.f64()));
    expect_relative(device, &a, &b, 2e-6)
}

/// Cutting the operands short would lose twice as much, and always the same way.
fn tf32_rounds_to_the_nearest(device: &Device) -> Result<()> {
    device.set_matmul_precision(Precision::Tf32);
    let values = [1.0 + 0.9 / 1024.0, -1.0 - 0.9 / 1024.0, f64::INFINITY, f64::NAN];
    let a = Host::from_fn(F32, &[8, 8], |at| if at[1] == 0 { values[at[0] % 4] } else { 0.0 });
    expect_relative(device, &a, &Host::from_fn(F32, &[8, 8], |_| 1.0), 0.2 / 1024.0)
}
