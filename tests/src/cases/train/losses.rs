use super::{both_ways, expect_all_close};
use crate::support::*;

cases![
    cross_entropy_of_every_type_over_views,
    any_number_of_rows_and_classes,
    ignored_and_smoothed_labels,
    extreme_logits,
    squared_error_and_binary_cross_entropy,
    refusals
];

/// The gradient by the loss.
const GRAD: f64 = -1.5;

fn check(
    device: &Device,
    [logits, labels]: [&Host; 2],
    (ignored, smoothing): (Option<f64>, f64),
    upload: impl FnMut(&Host) -> Result<AnyTensor>,
) -> Result<()> {
    let count = labels.data.iter().filter(|&&label| Some(label) != ignored).count() as f64;
    let (classes, mut loss, mut grad) = (logits.shape[1], 0.0, Vec::new());
    for (row, &label) in logits.data.chunks(classes).zip(&labels.data) {
        let maximum = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = row.iter().map(|x| (x - maximum).exp()).sum();
        for (class, x) in row.iter().enumerate() {
            let target = f64::from(class as f64 == label) * (1.0 - smoothing) + smoothing / classes as f64;
            let counts = Some(label) != ignored;
            loss += if counts && target > 0.0 { target * (sum.ln() - (x - maximum)) } else { 0.0 };
            grad.push(if counts { ((x - maximum).exp() / sum - target) / count * GRAD } else { 0.0 });
        }
    }
    let (ignored, smoothing) = (ignored.map(|label| label.to_string()), smoothing.to_string());
    let mut parameters = vec![("label_smoothing", &*smoothing)];
    parameters.extend(ignored.as_deref().map(|label| ("ignore_index", label)));
    let (dtype, inputs) = (logits.dtype, [("logits", logits), ("labels", labels)]);
    let got = both_ways(device, "cross_entropy", &inputs, &parameters, &Host::new(dtype, &[], [GRAD]), upload)?;
    expect_all_close(&got, &[Host::reference(dtype, &[], [loss / count]), Host::reference(dtype, &logits.shape, grad)])
        .with_context(|| format!("{dtype}{:?}", logits.shape))
}

fn cross_entropy_of_every_type_over_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (dtype, index) in supported(device, FLOATS).into_iter().zip([I64, I32, U32, I64]) {
        let (logits, labels) =
            (Host::random(&mut rng, dtype, &[67, 7]), Host::random_indices(&mut rng, index, &[67], 7));
        check(device, [&logits, &labels], (None, 0.0), |host| host.upload_as_view(device, &mut rng))?;
    }
    Ok(())
}

fn any_number_of_rows_and_classes(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    [[1, 1], [0, 3], [5000, 3], [20_001, 3], [3, 50_257]].into_iter().try_for_each(|shape| {
        let labels = Host::random_indices(&mut rng, I64, &shape[..1], shape[1]);
        check(device, [&Host::random(&mut rng, F32, &shape), &labels], (None, 0.0), |host| host.upload(device))
    })
}

fn ignored_and_smoothed_labels(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (ignored, period) in [(-100.0, 3), (4.0, 50), (-100.0, 1)] {
        let labels = Host::from_fn(I64, &[67], |at| if at[0] % period == 0 { ignored } else { rng.usize(..40) as f64 });
        let logit = |at: &[usize]| if at[0] == 0 { f64::NAN } else { 1e5 + 4.0 * rng.f64() };
        check(device, [&Host::from_fn(F32, &[67, 40], logit), &labels], (Some(ignored), 0.2), |host| {
            host.upload(device)
        })?;
    }
    Ok(())
}

fn extreme_logits(device: &Device) -> Result<()> {
    let (low, high) = (f64::NEG_INFINITY, f64::INFINITY);
    let rows = [
        [1e6, 1e6 + 1.0, low],
        [-1e30; 3],
        [-200.0, 200.0, 0.0],
        [20.0, 0.0, 1.0],
        [-1e38, 2e38, 0.0],
        [low, 0.0, 0.0],
        [low; 3],
        [0.0, high, 1.0],
        [0.0, f64::NAN, 1.0],
    ];
    rows.into_iter().try_for_each(|row| {
        let inputs = [&Host::new(F32, &[2, 3], [row, row].concat()), &Host::new(I64, &[2], [0.0; 2])];
        check(device, inputs, (None, 0.0), |host| host.upload(device)).with_context(|| format!("{row:?}"))
    })
}

fn squared_error_and_binary_cross_entropy(device: &Device) -> Result<()> {
    let check = |op: &str, a: &Host, b: &Host| {
        let softplus = |x: f64| x.max(0.0) + (-x.abs()).exp().ln_1p();
        let sigmoid = |x: f64| (-softplus(-x)).exp();
        let each = |(&x, &y): (&f64, &f64)| match op {
            "mse_loss" => [(x - y).powi(2), 2.0 * (x - y), 2.0 * (y - x)],
            _ => [y * softplus(-x) + (1.0 - y) * softplus(x), (1.0 - y) * sigmoid(x) - y * sigmoid(-x), -x],
        };
        let (terms, count): (Vec<_>, _) = (a.data.iter().zip(&b.data).map(each).collect(), a.data.len() as f64);
        let by = |input: usize| Host::reference(a.dtype, &a.shape, terms.iter().map(|term| term[input] * GRAD / count));
        let loss = Host::reference(a.dtype, &[], [terms.iter().map(|term| term[0]).sum::<f64>() / count]);
        let inputs = if op == "mse_loss" { [("a", a), ("b", b)] } else { [("logits", a), ("targets", b)] };
        let got = both_ways(device, op, &inputs, &[], &Host::new(a.dtype, &[], [GRAD]), |host| host.upload(device))?;
        expect_all_close(&got, &[loss, by(1), by(2)]).with_context(|| format!("{op} of {}{:?}", a.dtype, a.shape))
    };
    let mut rng = Rng::with_seed(4);
    for op in ["mse_loss", "bce_with_logits"] {
        for dtype in supported(device, FLOATS) {
            check(op, &Host::random(&mut rng, dtype, &[16, 4]), &Host::from_fn(dtype, &[16, 4], |_| rng.f64()))?;
        }
        check(op, &Host::new(F32, &[0], []), &Host::new(F32, &[0], []))?;
    }
    let all = |value: f64| Host::from_fn(F32, &[64], |_| value);
    check("mse_loss", &Host::from_fn(F32, &[64], |at| if at[0] == 5 { 1e20 } else { 1.0 }), &all(0.0))?;
    let cases = [(30.0, 1.0), (-30.0, 0.0), (200.0, 0.0), (-3e38, 1.0)];
    cases.into_iter().try_for_each(|(logit, target)| check("bce_with_logits", &all(logit), &all(target)))
}

fn refusals(device: &Device) -> Result<()> {
    let zeros = |shape: &[usize]| Host::from_fn(F32, shape, |_| 0.0).upload(device);
    let refused = |shape: &[usize], labels: &[f64], smoothing: f64, cause: &str| {
        let labels = Host::new(I64, &[labels.len()], labels.to_vec()).upload(device)?;
        let inputs = [("logits", &zeros(shape)?), ("labels", &labels)];
        expect_refusal(
            run(device, "cross_entropy", &inputs, &[("label_smoothing", &smoothing)]),
            &["cross_entropy", cause],
        )
    };
    for label in [3.0, -1.0, -100.0, 2f64.powi(32)] {
        refused(&[2, 3], &[0.0, label], 0.0, &label.to_string())?;
    }
    refused(&[2, 3], &[0.0], 0.0, "`labels` has shape [1]")?;
    refused(&[2], &[0.0, 0.0], 0.0, "[rows, classes]")?;
    refused(&[1, 0], &[0.0], 0.0, "at least one class")?;
    refused(&[1, 3], &[0.0], 1.5, "`label_smoothing` is 1.5")?;
    expect_refusal(run(device, "mse_loss", &[("a", &zeros(&[5])?), ("b", &zeros(&[5, 1])?)], &[]), &["[5]", "[5, 1]"])
}
