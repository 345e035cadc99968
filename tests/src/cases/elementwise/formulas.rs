use gpu_core::{f16, map};
use gpu_ops::prelude::{Arithmetic, Comparisons, FloatFunctions};

use crate::support::*;

cases![
    one_input,
    functions,
    activations_and_powers_at_the_ends,
    two_inputs,
    integer_division,
    comparisons,
    logic,
    numbers_as_operands,
    scale_offset_does_not_overflow_on_the_way,
    zeros_keep_their_sign
];

const LEN: usize = 203;
const SPECIAL: [f64; 9] = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];

/// An op with its parameters, and what it gives for each element or pair.
type Row<F> = (&'static str, &'static [(&'static str, f64)], F);
type Unary = fn(f64) -> f64;
type Binary = fn(f64, f64) -> f64;

/// Two random inputs that start with every pair of special values.
fn samples(dtype: DType) -> (Host, Host) {
    let mut rng = Rng::with_seed(dtype as u64);
    let (mut a, mut b) = (Host::random(&mut rng, dtype, &[LEN]), Host::random(&mut rng, dtype, &[LEN]));
    for position in (0..SPECIAL.len().pow(2)).filter(|_| dtype.is_float()) {
        (a.data[position], b.data[position]) = (SPECIAL[position / SPECIAL.len()], SPECIAL[position % SPECIAL.len()]);
    }
    (a, b)
}

/// Runs an op on as many of the inputs as it takes, for each of its types that `admits` lets through.
fn check(
    device: &Device,
    (op, parameters, reference): Row<&dyn Fn(f64, f64) -> f64>,
    admits: fn(DType) -> bool,
) -> Result<()> {
    let entry = gpu_ops::registry::find(op)?;
    let parameters: Vec<_> = parameters.iter().map(|(name, value)| (*name, value as _)).collect();
    for dtype in supported(device, entry.types()).into_iter().filter(|&dtype| admits(dtype)) {
        let (a, b) = samples(dtype);
        let tensors = [a.upload(device)?, b.upload(device)?];
        let inputs: Vec<_> = entry.inputs().map(|slot| slot.name).zip(&tensors).collect();
        let got = run_one(device, op, &inputs, &parameters)?;
        let wrap = |x: f64| if dtype == U32 { f64::from(x as i64 as u32) } else { x };
        let want = a.data.iter().zip(&b.data).map(|(&a, &b)| wrap(reference(a, b)));
        let gives = if ["eq", "ne", "lt", "le", "gt", "ge", "isnan", "isfinite"].contains(&op) { Bool } else { dtype };
        expect_close(&got, &Host::reference(gives, &[LEN], want)).with_context(|| format!("{op} of {dtype}"))?;
    }
    Ok(())
}

fn check_unary(device: &Device, rows: &[Row<Unary>]) -> Result<()> {
    rows.iter()
        .try_for_each(|&(op, parameters, reference)| check(device, (op, parameters, &|x, _| reference(x)), |_| true))
}

fn check_binary(device: &Device, admits: fn(DType) -> bool, rows: &[Row<Binary>]) -> Result<()> {
    rows.iter().try_for_each(|(op, parameters, reference)| check(device, (op, parameters, reference), admits))
}

fn maximum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { a.max(b) }
}

fn floor_remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

fn one_input(device: &Device) -> Result<()> {
    check_unary(
        device,
        &[
            ("abs", &[], f64::abs),
            ("neg", &[], |x| -x),
            ("sign", &[], |x| f64::from(x > 0.0) - f64::from(x < 0.0)),
            ("floor", &[], f64::floor),
            ("ceil", &[], f64::ceil),
            ("round", &[], f64::round_ties_even),
            ("trunc", &[], f64::trunc),
            ("square", &[], |x| x * x),
            ("copy", &[], |x| x),
            ("relu", &[], |x| maximum(x, 0.0)),
            ("isnan", &[], |x| x.is_nan().into()),
            ("isfinite", &[], |x| x.is_finite().into()),
            ("scale_offset", &[("scale", 3.0), ("offset", 2.0)], |x| x * 3.0 + 2.0),
            ("step", &[("edge", 1.0)], |x| (x >= 1.0).into()),
            ("clamp", &[("min", 0.0), ("max", 1.0)], |x| x.clamp(0.0, 1.0)),
            ("leaky_relu", &[("slope", 0.25)], |x| if x > 0.0 { x } else { x / 4.0 }),
            ("fract", &[], |x| x - x.floor()),
            ("normalize_sign", &[], |x| x / maximum(x.abs(), 1e-7)),
            ("smoothstep", &[("edge0", -1.0), ("edge1", 1.0)], |x| {
                let t = f64::midpoint(x, 1.0).clamp(0.0, 1.0);
                t * t * (3.0 - 2.0 * t)
            }),
        ],
    )
}

fn scale_offset_does_not_overflow_on_the_way(device: &Device) -> Result<()> {
    let got = Tensor::new(device, &[2e38f32, 1e38, -2e38])?.scale_offset(2.0, -2e38)?.to_vec()?;
    ensure!(got == [2e38, 0.0, f32::NEG_INFINITY], "got {got:?}");
    Ok(())
}

fn functions(device: &Device) -> Result<()> {
    check_unary(
        device,
        &[
            ("reciprocal", &[], f64::recip),
            ("sqrt", &[], f64::sqrt),
            ("rsqrt", &[], |x| x.sqrt().recip()),
            ("cbrt", &[], f64::cbrt),
            ("exp", &[], f64::exp),
            ("exp2", &[], f64::exp2),
            ("expm1", &[], f64::exp_m1),
            ("log", &[], f64::ln),
            ("log2", &[], f64::log2),
            ("log10", &[], f64::log10),
            ("log1p", &[], f64::ln_1p),
            ("sin", &[], f64::sin),
            ("cos", &[], f64::cos),
            ("tan", &[], f64::tan),
            ("asin", &[], f64::asin),
            ("acos", &[], f64::acos),
            ("atan", &[], f64::atan),
            ("sinh", &[], f64::sinh),
            ("cosh", &[], f64::cosh),
            ("tanh", &[], f64::tanh),
            ("erf", &[], libm::erf),
            ("erfc", &[], libm::erfc),
            ("softplus", &[], |x| x.exp().ln_1p()),
            ("elu", &[("alpha", 0.5)], |x| if x > 0.0 { x } else { x.exp_m1() / 2.0 }),
            ("sigmoid", &[], |x| 1.0 / (1.0 + (-x).exp())),
            ("gelu", &[], |x| x * libm::erfc(-x / 2f64.sqrt()) / 2.0),
            ("silu", &[], |x| x / (1.0 + (-x).exp())),
        ],
    )
}

fn activations_and_powers_at_the_ends(device: &Device) -> Result<()> {
    let values = [-3e38f32, -80.0, -5.0, -1.0, -1e-10, 0.0, 0.7, 20.0, 100.0, 3e38];
    let x = Tensor::new(device, &values)?;
    let by_name = run_one(device, "gelu", &[("x", &x.clone().into())], &[("approximate", &"tanh")])?;
    ensure!(by_name.data == Host::read(x.gelu_tanh()?.raw())?.data);
    let rows: [(_, Unary); 6] = [
        (x.softplus()?, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
        (x.elu(1.0)?, |x| if x > 0.0 { x } else { x.exp_m1() }),
        (x.gelu_tanh()?, |x| x / (1.0 + (-(8.0 / std::f64::consts::PI).sqrt() * (x + 0.044_715 * x.powi(3))).exp())),
        (map(&x, |x| x.powi(3) + x.powi(0) + x.powi(4) / 1e3)?, |x| x.powi(3) + 1.0 + x.powi(4) / 1e3),
        (map(&x, |x| x.powi(-3))?, |x| x.powi(-3)),
        (map(&x, |x| x.powi(i32::MAX))?, |x| x.powf(i32::MAX.into())),
    ];
    for (row, (got, reference)) in rows.into_iter().enumerate() {
        // The sum of powers has infinities of both signs at the lower end.
        for (got, x) in got.to_vec()?.into_iter().zip(values).skip((row == 3).into()) {
            let want = reference(x.into()) as f32;
            ensure!(
                got == want || (got - want).abs() <= 1e-5 * want.abs(),
                "row {row} gives {got} for {x}, not {want}"
            );
        }
    }
    expect_refusal(run(device, "gelu", &[("x", &x.into())], &[("approximate", &"fast")]), &["gelu", "none, tanh"])
}

fn two_inputs(device: &Device) -> Result<()> {
    check_binary(
        device,
        |_| true,
        &[
            ("add", &[], |a, b| a + b),
            ("sub", &[], |a, b| a - b),
            ("mul", &[], |a, b| a * b),
            ("minimum", &[], |a, b| -maximum(-a, -b)),
            ("maximum", &[], maximum),
            ("relu_backward", &[], |grad, x| if x <= 0.0 { 0.0 } else { grad }),
        ],
    )?;
    check_binary(
        device,
        DType::is_float,
        &[
            ("div", &[], |a, b| a / b),
            ("pow", &[], f64::powf),
            ("remainder", &[], floor_remainder),
            ("atan2", &[], f64::atan2),
            ("hypot", &[], f64::hypot),
            ("lerp", &[("t", 0.25)], |a, b| a + 0.25 * (b - a)),
            ("ema", &[("alpha", 0.25)], |a, b| 0.25 * b + 0.75 * a),
            ("pct_change", &[], |a, b| (b - a) / maximum(a.abs(), 1e-10)),
            ("sigmoid_backward", &[], |grad, y| grad * (1.0 - y) * y),
            ("tanh_backward", &[], |grad, y| grad * (1.0 - y * y)),
        ],
    )
}

fn integer_division(device: &Device) -> Result<()> {
    check_binary(
        device,
        DType::is_integer,
        &[
            ("div", &[], |a, b| if b == 0.0 { 0.0 } else { (a / b).trunc() }),
            ("remainder", &[], |a, b| if b == 0.0 { 0.0 } else { floor_remainder(a, b) }),
        ],
    )?;
    let a = Tensor::from_slice(device, &[4], &[i64::MIN, i64::MIN, 5, i64::MAX])?;
    let b = Tensor::from_slice(device, &[4], &[-1, 0, 0, -2])?;
    ensure!((&a / &b)?.to_vec()? == [i64::MIN, 0, 0, i64::MAX / -2] && a.remainder(&b)?.to_vec()? == [0, 0, 0, -1]);
    let bases = Tensor::from_slice(device, &[7], &[3, -2, 0, 2, -1, 1, 0])?;
    let powers = Tensor::from_slice(device, &[7], &[40, 5, 0, -1, -3, i32::MIN, -2])?;
    ensure!(bases.pow(&powers)?.to_vec()? == [3i32.wrapping_pow(40), -32, 1, 0, -1, 1, 0]);
    ensure!(Tensor::full(device, &[], 3i64)?.pow(39)?.item()? == 3i64.pow(39));
    ensure!(Tensor::full(device, &[], 3u32)?.pow(u32::MAX)?.item()? == 3u32.wrapping_pow(u32::MAX));
    Ok(())
}

fn comparisons(device: &Device) -> Result<()> {
    check_binary(
        device,
        |_| true,
        &[
            ("eq", &[], |a, b| (a == b).into()),
            ("ne", &[], |a, b| (a != b).into()),
            ("lt", &[], |a, b| (a < b).into()),
            ("le", &[], |a, b| (a <= b).into()),
            ("gt", &[], |a, b| (a > b).into()),
            ("ge", &[], |a, b| (a >= b).into()),
        ],
    )
}

fn logic(device: &Device) -> Result<()> {
    check_unary(device, &[("logical_not", &[], |x| 1.0 - x)])?;
    check_binary(device, |_| true, &[("logical_and", &[], f64::min), ("logical_or", &[], f64::max)])?;
    let condition = Host::random(&mut Rng::with_seed(1), Bool, &[5, 1]);
    for dtype in supported(device, DType::ALL) {
        let (a, b) = samples(dtype);
        let inputs = [("cond", &condition.upload(device)?), ("a", &a.upload(device)?), ("b", &b.upload(device)?)];
        let want = Host::from_fn(dtype, &[5, LEN], |at| if condition.at(at) == 1.0 { a.at(at) } else { b.at(at) });
        expect_equal(&run_one(device, "where", &inputs, &[])?, &want)?;
    }
    Ok(())
}

fn numbers_as_operands(device: &Device) -> Result<()> {
    let large = Tensor::full(device, &[2], 1i64 << 60)?.into();
    let sum = gpu_ops::registry::find("add")?.run(device, &[("a", &large)], &[("b", "9007199254740993")])?;
    ensure!(sum[0].typed::<i64>()?.to_vec()? == [(1 << 60) + (1 << 53) + 1; 2]);
    let x = Tensor::from_slice(device, &[3], &[-3.0f32, 0.5, 9.0])?;
    let ceilings = Tensor::from_slice(device, &[3], &[0.0f32, 1.0, 2.0])?;
    ensure!(x.clamp(-1.0, &ceilings)?.to_vec()? == [-1.0, 0.5, 2.0]);
    ensure!(x.lerp(1e-20, 1.0)?.to_vec()? == [1e-20; 3]);
    ensure!(run_one(device, "clamp", &[("x", &x.into())], &[("max", &1)])?.data == [-3.0, 0.5, 1.0]);
    ensure!(Tensor::full(device, &[], f16::from_f32(0.1))?.eq(0.1)?.item()?);
    Ok(())
}

fn zeros_keep_their_sign(device: &Device) -> Result<()> {
    let x = Tensor::from_slice(device, &[3], &[0.0f32, -0.0, -0.4])?;
    let negative = |tensor: Tensor<f32>| {
        Ok::<_, anyhow::Error>(tensor.to_vec()?.iter().map(|x| x.is_sign_negative()).collect::<Vec<_>>())
    };
    ensure!(negative((-&x)?)? == [true, false, false] && negative(x.abs()?)? == [false; 3]);
    for rounded in [x.ceil()?, x.round()?, x.trunc()?] {
        ensure!(negative(rounded)? == [false, true, true]);
    }
    Ok(())
}
