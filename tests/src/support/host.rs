//! A tensor on the host, in f64: the references' side of every comparison.

use gpu_core::internal::RawTensor;
use gpu_core::{bf16, f16};

use super::*;

/// Row-major values that `dtype` holds exactly, if it is an input. Integers past 2⁵³ need typed tensors.
#[derive(Clone, Debug)]
pub struct Host {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub data: Vec<f64>,
    /// The op that gave it, if one run by name did.
    pub op: Option<&'static str>,
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape, &self.data) == (other.dtype, &other.shape, &other.data)
    }
}

/// Every index into a shape, in row-major order.
pub fn coordinates(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    (0..shape.iter().product()).map(move |mut position: usize| {
        let mut at = vec![0; shape.len()];
        for (coordinate, size) in at.iter_mut().zip(shape).rev() {
            (position, *coordinate) = (position / size, position % size);
        }
        at
    })
}

/// A shape of this rank with at most `limit` elements, whose sizes are often 1, odd, or a multiple of 4.
pub fn random_shape(rng: &mut Rng, rank: usize, limit: usize) -> Vec<usize> {
    let mut room = limit;
    let mut size = || {
        let wanted = [1, rng.usize(2..8), 4 * rng.usize(1..9), rng.usize(1..=room.max(1))][rng.usize(..4)];
        let size = wanted.min(room).max(1);
        room /= size;
        size
    };
    let mut shape: Vec<_> = (0..rank).map(|_| size()).collect();
    rng.shuffle(&mut shape);
    shape
}

impl Host {
    /// A reference result, which is not rounded to `dtype`.
    pub fn reference(dtype: DType, shape: &[usize], data: impl IntoIterator<Item = f64>) -> Self {
        let data: Vec<_> = data.into_iter().collect();
        assert_eq!(data.len(), shape.iter().product(), "the data does not fill {shape:?}");
        Self { dtype, shape: shape.to_vec(), data, op: None }
    }

    /// An input, with each value converted to `dtype` as by `as`.
    pub fn new(dtype: DType, shape: &[usize], data: impl IntoIterator<Item = f64>) -> Self {
        let exact = Self::reference(dtype, shape, data);
        Self { data: decode(dtype, &exact.bytes()), ..exact }
    }

    /// An input, from a function of each index.
    pub fn from_fn(dtype: DType, shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        Self::new(dtype, shape, coordinates(shape).map(|at| value(&at)))
    }

    /// Floats between -2 and 2, small integers, or either truth value.
    pub fn random(rng: &mut Rng, dtype: DType, shape: &[usize]) -> Self {
        let value = |_| match dtype {
            Bool => f64::from(rng.bool()),
            U32 => f64::from(rng.u32(..100)),
            I32 | I64 => f64::from(rng.i32(-50..50)),
            _ => rng.f64() * 4.0 - 2.0,
        };
        Self::new(dtype, shape, (0..shape.iter().product()).map(value))
    }

    /// Indices below `end`.
    pub fn random_indices(rng: &mut Rng, dtype: DType, shape: &[usize], end: usize) -> Self {
        Self::new(dtype, shape, (0..shape.iter().product()).map(|_: usize| rng.usize(..end) as f64))
    }

    /// Waits for a tensor, and reads it.
    pub fn read(tensor: &RawTensor) -> Result<Self> {
        Ok(Self::reference(tensor.dtype(), tensor.shape(), decode(tensor.dtype(), &tensor.to_bytes()?)))
    }

    /// The place in `data` of an index, which may be into a shape that this one broadcasts to.
    pub fn position(&self, at: &[usize]) -> usize {
        let own = self.shape.iter().zip(&at[at.len() - self.shape.len()..]);
        own.fold(0, |position, (&size, &coordinate)| position * size + if size == 1 { 0 } else { coordinate })
    }

    /// The value at such an index.
    pub fn at(&self, at: &[usize]) -> f64 {
        self.data[self.position(at)]
    }

    /// A contiguous tensor of the values.
    pub fn upload(&self, device: &Device) -> Result<AnyTensor> {
        Ok(AnyTensor::from_bytes(device, self.dtype, &self.shape, &self.bytes())?)
    }

    /// The values as a view with reordered dims, steps and an offset, into a buffer whose other elements are junk.
    pub fn upload_as_view(&self, device: &Device, rng: &mut Rng) -> Result<AnyTensor> {
        let rank = self.shape.len();
        let mut order: Vec<_> = (0..rank).collect();
        if rng.bool() {
            rng.shuffle(&mut order);
        }
        let (mut starts, mut steps) = (vec![0; rank], vec![1; rank]);
        for _ in 0..rank.min(2) {
            let dim = rng.usize(..rank);
            (starts[dim], steps[dim]) = ([0, 1, 4][rng.usize(..3)], [1, 1, 2][rng.usize(..3)]);
        }
        let end = |dim: usize| starts[dim] + self.shape[dim] * steps[dim];
        let padded: Vec<_> = order.iter().map(|&dim| end(dim)).collect();
        let junk = if self.dtype.is_float() { f64::NAN } else { 1e9 };
        let mut whole = Self::reference(self.dtype, &padded, vec![junk; padded.iter().product()]);
        for (at, &value) in coordinates(&self.shape).zip(&self.data) {
            let position =
                order.iter().fold(0, |position, &dim| position * end(dim) + starts[dim] + at[dim] * steps[dim]);
            whole.data[position] = value;
        }
        let mut inverse: Vec<_> = (0..rank).collect();
        inverse.sort_by_key(|&place| order[place]);
        let mut view = whole.upload(device)?.raw().reorder(&inverse);
        for dim in 0..rank {
            view = view.slice(dim as isize, starts[dim], end(dim), steps[dim])?;
        }
        Ok(AnyTensor::from_raw(view))
    }

    pub fn bytes(&self) -> Vec<u8> {
        fn encode<T: bytemuck::Pod>(data: &[f64], convert: fn(f64) -> T) -> Vec<u8> {
            bytemuck::cast_slice(&data.iter().map(|&value| convert(value)).collect::<Vec<_>>()).to_vec()
        }
        match self.dtype {
            F32 => encode(&self.data, |x| x as f32),
            F16 => encode(&self.data, |x| f16::from_f32(x as f32)),
            Bf16 => encode(&self.data, |x| bf16::from_f32(x as f32)),
            I32 => encode(&self.data, |x| x as i32),
            I64 => encode(&self.data, |x| x as i64),
            U32 => encode(&self.data, |x| x as u32),
            Bool => encode(&self.data, |x| u8::from(x != 0.0)),
            _ => encode(&self.data, |x| x),
        }
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> Vec<f64> {
    fn each<T: bytemuck::Pod>(bytes: &[u8], convert: fn(T) -> f64) -> Vec<f64> {
        bytemuck::pod_collect_to_vec(bytes).into_iter().map(convert).collect()
    }
    match dtype {
        F32 => each::<f32>(bytes, f64::from),
        F16 => each::<f16>(bytes, f64::from),
        Bf16 => each::<bf16>(bytes, f64::from),
        I32 => each::<i32>(bytes, f64::from),
        I64 => each::<i64>(bytes, |x| x as f64),
        U32 => each::<u32>(bytes, f64::from),
        Bool => each::<u8>(bytes, f64::from),
        _ => each::<f64>(bytes, |x| x),
    }
}
