//! Arrays on the host, and the comparison of a device's results with them. No kernel converts either.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use gpu_auto::Auto;
use gpu_core::{DType, Element, Tensor, bf16, f16};

pub type Device = gpu_core::Device<Auto>;
pub type AnyTensor = gpu_core::AnyTensor<Auto>;

pub struct Host {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Host {
    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        Self { dtype, shape: shape.to_vec(), values: values.into_iter().collect() }
    }

    pub fn indices(list: &[usize]) -> Self {
        Self::new(DType::I64, &[list.len()], list.iter().map(|&index| index as f64))
    }

    pub fn rows(&self) -> std::slice::Chunks<'_, f64> {
        self.values.chunks(self.shape[self.shape.len() - 1])
    }

    pub fn row(&self, number: usize) -> &[f64] {
        self.rows().nth(number).unwrap_or_default()
    }

    pub fn upload(&self, device: &Device) -> Result<AnyTensor> {
        match self.dtype {
            DType::F32 => self.upload_as(device, |x| x as f32),
            DType::F64 => self.upload_as(device, |x| x),
            DType::F16 => self.upload_as(device, f16::from_f64),
            DType::Bf16 => self.upload_as(device, bf16::from_f64),
            DType::I32 => self.upload_as(device, |x| x as i32),
            _ => self.upload_as(device, |x| x as i64),
        }
    }

    fn upload_as<T: Element>(&self, device: &Device, convert: fn(f64) -> T) -> Result<AnyTensor> {
        let elements: Vec<T> = self.values.iter().copied().map(convert).collect();
        Ok(Tensor::from_slice(device, &self.shape, &elements)?.into())
    }
}

fn download(x: &AnyTensor) -> Result<Vec<f64>> {
    fn read<T: Element>(x: &AnyTensor, convert: fn(T) -> f64) -> Result<Vec<f64>> {
        Ok(x.typed::<T>()?.to_vec()?.into_iter().map(convert).collect())
    }
    match x.dtype() {
        DType::F32 => read::<f32>(x, f64::from),
        DType::F64 => read::<f64>(x, f64::from),
        DType::F16 => read::<f16>(x, f64::from),
        DType::Bf16 => read::<bf16>(x, f64::from),
        DType::I32 => read::<i32>(x, f64::from),
        _ => read::<i64>(x, |x| x as f64),
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub fn softmax(scores: &[f64]) -> Vec<f64> {
    let total: f64 = scores.iter().map(|score| score.exp()).sum();
    scores.iter().map(|score| score.exp() / total).collect()
}

/// One sample in one type. Its inputs are the same on every run.
pub struct Trial<'a> {
    pub device: &'a Device,
    pub dtype: DType,
    pub rng: Rng,
    /// As [`expect`](Self::expect) measures it.
    pub worst_error: f64,
}

impl<'a> Trial<'a> {
    pub fn new(device: &'a Device, dtype: DType) -> Self {
        Self { device, dtype, rng: Rng::with_seed(1), worst_error: 0.0 }
    }

    /// Numbers that the type holds exactly: floats between -2 and 2, and integers. All need most of their bits.
    pub fn random(&mut self, shape: &[usize]) -> Host {
        let (dtype, rng) = (self.dtype, &mut self.rng);
        let number = |_| match dtype {
            DType::I64 => rng.i64(-1 << 50..1 << 50) as f64,
            DType::I32 => rng.i32(-1 << 20..1 << 20).into(),
            DType::F64 => f64::from(rng.i32(..)) / f64::from(1 << 30),
            DType::F32 => f64::from(rng.i32(-1 << 23..1 << 23)) / f64::from(1 << 22),
            _ => f64::from(rng.i32(-127..128)) / 64.0,
        };
        Host::new(dtype, shape, (0..shape.iter().product()).map(number))
    }

    pub fn random_indices(&mut self, count: usize, below: usize) -> Vec<usize> {
        (0..count).map(|_| self.rng.usize(..below)).collect()
    }

    /// Runs an op by name.
    pub fn run(&self, op: &str, inputs: &[(&str, &Host)], parameters: &[(&str, &str)]) -> Result<Vec<AnyTensor>> {
        let tensors: Vec<_> = inputs.iter().map(|(_, host)| host.upload(self.device)).collect::<Result<_>>()?;
        let inputs: Vec<_> = inputs.iter().map(|(name, _)| *name).zip(&tensors).collect();
        Ok(gpu_ops::registry::find(op)?.run(self.device, &inputs, parameters)?)
    }

    /// Runs an op by name, and compares its first output.
    pub fn expect_of(
        &mut self,
        op: &str,
        inputs: &[(&str, &Host)],
        parameters: &[(&str, &str)],
        expected: impl IntoIterator<Item = f64>,
    ) -> Result<()> {
        self.expect(&self.run(op, inputs, parameters)?[0], expected)
    }

    /// An error is measured against the element's size plus the mean of all sizes, since sums may cancel.
    pub fn expect(&mut self, result: &AnyTensor, expected: impl IntoIterator<Item = f64>) -> Result<()> {
        let tolerance = match result.dtype() {
            DType::F64 => 1e-14,
            DType::F32 => 1e-5,
            DType::F16 => 1e-3,
            DType::Bf16 => 8e-3,
            _ => 0.0,
        };
        let (found, expected) = (download(result)?, Vec::from_iter(expected));
        ensure!(found.len() == expected.len(), "the result has {} elements, not {}", found.len(), expected.len());
        let usual = expected.iter().filter(|x| x.is_finite()).map(|x| x.abs()).sum::<f64>() / expected.len() as f64;
        let error = |(&found, &expected): (&f64, &f64)| {
            let is_same = found == expected || found.is_nan() && expected.is_nan();
            if is_same { 0.0 } else { (found - expected).abs() / (expected.abs() + usual) }
        };
        let errors: Vec<_> = found.iter().zip(&expected).map(error).collect();
        let mut wrong = (0..errors.len()).filter(|&at| errors[at].is_nan() || errors[at] > tolerance);
        if let Some(at) = wrong.next() {
            bail!(
                "element {at} is {}, not {}; {} of {} are wrong",
                found[at],
                expected[at],
                1 + wrong.count(),
                found.len()
            );
        }
        self.worst_error = errors.into_iter().fold(self.worst_error, f64::max);
        Ok(())
    }
}

#[cfg(all(test, feature = "cpu"))]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_fails_a_trial() {
        let device = Auto::open_backend("cpu", 0).unwrap();
        let verdict = |dtype, found: f64| {
            let result = Host::new(dtype, &[2], [1e6, found]).upload(&device).unwrap();
            Trial::new(&device, dtype).expect(&result, [1e6, 2e6]).map_err(|error| error.to_string())
        };
        assert_eq!(verdict(DType::F32, 2e6 + 1.0), Ok(()));
        assert_eq!(verdict(DType::I32, 2e6 + 1.0), Err("element 1 is 2000001, not 2000000; 1 of 2 are wrong".into()));
        assert!([2.0001e6, f64::NAN, f64::INFINITY].iter().all(|&found| verdict(DType::F32, found).is_err()));
    }
}
