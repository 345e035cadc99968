//! Holding a function's first and second derivatives against central differences in f64.

use gpu_ops::vjp;

use crate::support::*;

const STEP: f64 = 1e-6;
/// As a share of the sum of the terms' magnitudes. Rounding in the differences is about 1e-10.
const TOLERANCE: f64 = 1e-6;

/// Takes float tensors, and gives tensors of any type.
pub type Function<'a> = dyn Fn(&[AnyTensor]) -> gpu_ops::Result<Vec<AnyTensor>> + 'a;

/// One call of an op by name.
pub struct Sample {
    pub op: &'static str,
    inputs: Vec<(&'static str, Host)>,
    parameters: Vec<(&'static str, String)>,
    reason: Option<&'static str>,
    rng: Rng,
}

/// Starts a sample, whose random inputs depend on its op alone.
pub fn sample(op: &'static str) -> Sample {
    let rng = Rng::with_seed(op.bytes().map(u64::from).sum());
    Sample { op, inputs: Vec::new(), parameters: Vec::new(), reason: None, rng }
}

impl Sample {
    /// An input of these values. One of f64 is differentiated by.
    pub fn with(mut self, name: &'static str, input: Host) -> Self {
        self.inputs.push((name, input));
        self
    }

    /// Floats between -2 and 2.
    pub fn floats(mut self, name: &'static str, shape: &[usize]) -> Self {
        let input = Host::random(&mut self.rng, F64, shape);
        self.with(name, input)
    }

    /// Floats between 0.1 and 0.9.
    pub fn fractions(mut self, name: &'static str, shape: &[usize]) -> Self {
        let input = Host::from_fn(F64, shape, |_| self.rng.f64() * 0.8 + 0.1);
        self.with(name, input)
    }

    /// Indices below `end`.
    pub fn indices(mut self, name: &'static str, shape: &[usize], end: usize) -> Self {
        let input = Host::random_indices(&mut self.rng, I64, shape, end);
        self.with(name, input)
    }

    pub fn mask(mut self, name: &'static str, shape: &[usize]) -> Self {
        let input = Host::random(&mut self.rng, Bool, shape);
        self.with(name, input)
    }

    pub fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    /// States why the op has no rule. It must then refuse to be differentiated, by its name.
    #[allow(dead_code, reason = "it is for whichever op has no rule")]
    pub fn without_a_rule(self, reason: &'static str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    fn check(&self, device: &Device) -> Result<()> {
        let (floats, others): (Vec<_>, Vec<_>) = self.inputs.iter().partition(|(_, input)| input.dtype == F64);
        let fixed: Vec<_> =
            others.iter().map(|(name, input)| Ok((*name, input.upload(device)?))).collect::<Result<_>>()?;
        let parameters: Vec<_> = self.parameters.iter().map(|(name, text)| (*name, text.as_str())).collect();
        let function = |inputs: &[AnyTensor]| {
            let named = floats
                .iter()
                .map(|(name, _)| *name)
                .zip(inputs)
                .chain(fixed.iter().map(|(name, input)| (*name, input)));
            gpu_ops::registry::find(self.op)?.run(device, &named.collect::<Vec<_>>(), &parameters)
        };
        let inputs: Vec<_> = floats.iter().map(|(_, input)| input.clone()).collect();
        match self.reason {
            None => check(device, &inputs, &function),
            Some(reason) => {
                let inputs = upload(device, &inputs, F32)?;
                expect_refusal(vjp(&inputs, |inputs| function(inputs)), &[self.op, "no gradient rule"]).context(reason)
            }
        }
    }
}

pub fn check_samples(device: &Device, samples: Vec<Sample>) -> Result<()> {
    samples.iter().try_for_each(|sample| {
        sample.check(device).with_context(|| format!("{} with {:?}", sample.op, sample.parameters))
    })
}

/// Checks the gradients by f64 inputs to first and second order, and that those in f32 agree with them. Without f64,
/// a device can only be held loosely to differences in f32.
pub fn check(device: &Device, inputs: &[Host], function: &Function<'_>) -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    if !device.info().target.f64 {
        return against_differences(device, inputs, function, rng, (F32, 1.0 / 4096.0, 0.05)).map(drop);
    }
    let exact = (F64, STEP, TOLERANCE);
    let cotangents = against_differences(device, inputs, function, rng, exact).context("the first derivative")?;
    let both = [inputs, &cotangents].concat();
    let backward = |both: &[AnyTensor]| {
        let (inputs, cotangents) = both.split_at(inputs.len());
        vjp(inputs, |inputs| function(inputs))?.1.apply(cotangents)
    };
    let [single, double] = [F32, F64].map(|dtype| read(&backward(&upload(device, &both, dtype)?)?));
    for (single, double) in single?.iter().zip(double?) {
        let scale = double.data.iter().fold(0.1f64, |most, value| most.max(value.abs()));
        let is_close = single.data.iter().zip(&double.data).all(|(a, b)| (a - b).abs() <= 1e-3 * scale);
        ensure!(is_close, "the gradient is {:?} in f32, and {:?} in f64", single.data, double.data);
    }
    against_differences(device, &both, &backward, rng, exact).map(drop).context("the second derivative")
}

/// Compares the change of a random mix of the results, along a random direction of each input in turn, with what the
/// gradients foretell. It gives the weights of that mix.
fn against_differences(
    device: &Device,
    inputs: &[Host],
    function: &Function<'_>,
    rng: &mut Rng,
    (dtype, step, tolerance): (DType, f64, f64),
) -> Result<Vec<Host>> {
    let (results, pullback) = vjp(upload(device, inputs, dtype)?, |inputs| function(inputs))?;
    let weights: Vec<_> = floats(&results).map(|result| Host::random(rng, result.dtype(), result.shape())).collect();
    let seeds: Vec<_> = weights.iter().map(|weight| weight.upload_as_view(device, rng)).collect::<Result<_>>()?;
    let gradients = read(&pullback.apply(seeds)?)?;
    let products = |a: &[Host], b: &[Host]| -> Vec<f64> {
        a.iter().zip(b).flat_map(|(a, b)| a.data.iter().zip(&b.data).map(|(a, b)| a * b)).collect()
    };
    for (position, (input, gradient)) in inputs.iter().zip(gradients).enumerate() {
        ensure!((gradient.dtype, &gradient.shape) == (dtype, &input.shape), "gradient {position} is {gradient:?}");
        let direction = Host::random(rng, F64, &input.shape);
        let mix_at = |distance: f64| {
            let mut moved = inputs.to_vec();
            moved[position].data.iter_mut().zip(&direction.data).for_each(|(value, way)| *value += way * distance);
            Ok::<_, anyhow::Error>(products(&read(&function(&upload(device, &moved, dtype)?)?)?, &weights))
        };
        let changes: Vec<_> = mix_at(step)?.iter().zip(mix_at(-step)?).map(|(a, b)| (a - b) / (2.0 * step)).collect();
        let terms = products(&[gradient], &[direction]);
        let (want, got): (f64, f64) = (changes.iter().sum(), terms.iter().sum());
        let scale = terms.iter().chain(&changes).map(|term| term.abs()).sum::<f64>() + 0.1;
        ensure!((got - want).abs() <= tolerance * scale, "by input {position}, the slope is {got}, and must be {want}");
    }
    Ok(weights)
}

fn floats(tensors: &[AnyTensor]) -> impl Iterator<Item = &AnyTensor> {
    tensors.iter().filter(|tensor| tensor.dtype().is_float())
}

fn read(tensors: &[AnyTensor]) -> Result<Vec<Host>> {
    floats(tensors).map(|tensor| Host::read(tensor.raw())).collect()
}

fn upload(device: &Device, inputs: &[Host], dtype: DType) -> Result<Vec<AnyTensor>> {
    inputs.iter().map(|input| Host::new(dtype, &input.shape, input.data.iter().copied()).upload(device)).collect()
}
