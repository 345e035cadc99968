//! A dense array on the host.

use std::borrow::Cow;
use std::fmt;

use gpu_core::{AnyTensor, Backend, DType, Device, Element, ErrorKind, Result, Tensor, refuse, require};

use crate::file::at;
use crate::memory;
use crate::number::Number;

/// NumPy's limit. A tensor's is lower.
const MAX_RANK: usize = 64;

/// A dense array on the host: a type, a shape, and the elements in row-major order.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl Array {
    /// An array of little-endian elements. A bool is true if its byte is not 0.
    ///
    /// # Errors
    /// If the bytes are not as many as the type and shape need, or the rank is above 64.
    pub fn from_bytes(dtype: DType, shape: &[usize], mut bytes: Vec<u8>) -> Result<Self> {
        let (needed, given) = (byte_count(dtype.size(), shape)?, bytes.len());
        require!(needed == given, "{dtype} of shape {shape:?} takes {needed} bytes, not {given}");
        if dtype == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// A copy of elements in row-major order.
    ///
    /// # Errors
    /// As for [`from_bytes`](Self::from_bytes).
    pub fn from_slice<T: Element>(shape: &[usize], elements: &[T]) -> Result<Self> {
        let mut bytes = memory::with_capacity(size_of_val(elements))?;
        bytes.extend_from_slice(bytemuck::cast_slice(elements));
        Self::from_bytes(T::DTYPE, shape, bytes)
    }

    /// Waits for a tensor, and downloads it.
    pub fn from_tensor<B: Backend, T: Element>(tensor: &Tensor<B, T>) -> Result<Self> {
        Self::from_any_tensor(&tensor.clone().into())
    }

    /// As [`from_tensor`](Self::from_tensor), for a tensor of any type.
    pub fn from_any_tensor<B: Backend>(tensor: &AnyTensor<B>) -> Result<Self> {
        Self::from_bytes(tensor.dtype(), tensor.shape(), tensor.to_bytes()?)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, little-endian and in row-major order.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The same elements in another shape.
    ///
    /// # Errors
    /// If that has another number of elements.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        Self::from_bytes(self.dtype, shape, self.bytes)
    }

    /// The same values in another type: whole floats as integers, say, or 0 and 1 as bool.
    ///
    /// # Errors
    /// Names the first value that is not exact in that type.
    pub fn exactly_as(&self, dtype: DType) -> Result<Self> {
        self.in_type(dtype).map(Cow::into_owned)
    }

    /// The nearest values in a float type. For another type it is [`exactly_as`](Self::exactly_as).
    ///
    /// # Errors
    /// Names the first value that is too large for the type.
    pub fn rounded_to(&self, dtype: DType) -> Result<Self> {
        self.convert(dtype, Number::rounded)
    }

    /// As [`rounded_to`](Self::rounded_to), except that integers must stay exact.
    #[doc(hidden)]
    pub fn with_reals_rounded_to(&self, dtype: DType) -> Result<Self> {
        if self.dtype.is_float() { self.rounded_to(dtype) } else { self.exactly_as(dtype) }
    }

    /// A copy of the elements in row-major order.
    ///
    /// # Errors
    /// If a value is not exact in `T`. [`rounded_to`](Self::rounded_to) rounds.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        let array = self.in_type(T::DTYPE)?;
        let mut stored = memory::zeroed::<T::Stored>(self.len())?;
        bytemuck::cast_slice_mut(&mut stored).copy_from_slice(&array.bytes);
        Ok(T::from_stored(stored))
    }

    /// Uploads the array.
    ///
    /// # Errors
    /// As for [`to_vec`](Self::to_vec), and if the device cannot hold it.
    pub fn to_tensor<B: Backend, T: Element>(&self, device: &Device<B>) -> Result<Tensor<B, T>> {
        self.in_type(T::DTYPE)?.to_any_tensor(device)?.typed()
    }

    /// Uploads the array, whatever its type. [`AnyTensor::cast`] then gives it the type wanted.
    pub fn to_any_tensor<B: Backend>(&self, device: &Device<B>) -> Result<AnyTensor<B>> {
        AnyTensor::from_bytes(device, self.dtype, &self.shape, &self.bytes)
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub(crate) fn number(&self, place: usize) -> Number {
        Number::load(self.dtype, &self.bytes[place * self.dtype.size()..])
    }

    pub(crate) fn numbers(&self) -> impl ExactSizeIterator<Item = Number> {
        (0..self.len()).map(|place| self.number(place))
    }

    /// A vector of the elements at these places.
    pub(crate) fn select(&self, places: impl ExactSizeIterator<Item = usize>) -> Result<Self> {
        let (count, size) = (places.len(), self.dtype.size());
        let mut bytes = memory::with_capacity(count * size)?;
        places.for_each(|place| bytes.extend_from_slice(&self.bytes[place * size..][..size]));
        Self::from_bytes(self.dtype, &[count], bytes)
    }

    fn in_type(&self, dtype: DType) -> Result<Cow<'_, Self>> {
        if dtype == self.dtype {
            return Ok(Cow::Borrowed(self));
        }
        match self.convert(dtype, Number::exact) {
            Err(error) if self.dtype.is_float() && dtype.is_float() && error.kind() == ErrorKind::InvalidInput => {
                refuse!("{error}; the array holds {}, and `rounded_to` rounds it", self.dtype)
            }
            converted => converted.map(Cow::Owned),
        }
    }

    fn convert(&self, dtype: DType, element: impl Fn(Number, DType) -> Result<[u8; 8]>) -> Result<Self> {
        let mut bytes = memory::with_capacity(byte_count(dtype.size(), &self.shape)?)?;
        for (place, number) in self.numbers().enumerate() {
            let converted = element(number, dtype).map_err(at(format_args!("element {place}")))?;
            bytes.extend_from_slice(&converted[..dtype.size()]);
        }
        Self::from_bytes(dtype, &self.shape, bytes)
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Array").field("dtype", &self.dtype).field("shape", &self.shape).finish_non_exhaustive()
    }
}

/// The size of an array's elements. Even in an empty one, no product of sizes may overflow, as its strides are such.
pub(crate) fn byte_count(element_size: usize, shape: &[usize]) -> Result<usize> {
    require!(shape.len() <= MAX_RANK, "the rank is {}, and the limit is {MAX_RANK}", shape.len());
    match shape.iter().try_fold(element_size, |bytes, &size| bytes.checked_mul(size.max(1))) {
        Some(_) if shape.contains(&0) => Ok(0),
        Some(bytes) => Ok(bytes),
        None => refuse!("the shape {shape:?} has more elements than any memory holds"),
    }
}
