//! The element types of files, of which some are integers that no tensor has.

use std::fmt::Display;

use gpu_core::{DType, Error, ErrorKind, Result, refuse};

use crate::{Array, memory};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stored {
    As(DType),
    U8,
    I8,
    U16,
    I16,
    U64,
}

impl Stored {
    pub(crate) fn size(self) -> usize {
        match self {
            Self::As(dtype) => dtype.size(),
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 => 2,
            Self::U64 => 8,
        }
    }

    /// The array of these little-endian elements, in the nearest type that a tensor has.
    pub(crate) fn into_array(self, shape: &[usize], bytes: Vec<u8>) -> Result<Array> {
        let (dtype, bytes) = match self {
            Self::As(dtype) => (dtype, bytes),
            Self::U8 => (DType::I32, widen(&bytes, u8::from_le_bytes)?),
            Self::I8 => (DType::I32, widen(&bytes, i8::from_le_bytes)?),
            Self::U16 => (DType::I32, widen(&bytes, u16::from_le_bytes)?),
            Self::I16 => (DType::I32, widen(&bytes, i16::from_le_bytes)?),
            Self::U64 => {
                let mut values = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).enumerate();
                if let Some((place, value)) = values.find(|&(_, value)| i64::try_from(value).is_err()) {
                    refuse!("element {place}: the value {value} is too large for i64, which u64 is read as");
                }
                (DType::I64, bytes)
            }
        };
        Array::from_bytes(dtype, shape, bytes)
    }
}

fn widen<const N: usize, T: Into<i32>>(bytes: &[u8], load: impl Fn([u8; N]) -> T) -> Result<Vec<u8>> {
    let elements = bytes.as_chunks().0;
    let mut wide = memory::with_capacity(elements.len() * size_of::<i32>())?;
    wide.extend(elements.iter().flat_map(|&element| load(element).into().to_le_bytes()));
    Ok(wide)
}

/// The refusal of a type that nothing here stands for.
pub(crate) fn unsupported_type(name: impl Display) -> Error {
    let message = format!("{name} data is not supported; the types are f64, f32, f16, bf16, bool and the integers");
    Error::new(ErrorKind::Unsupported, message)
}
