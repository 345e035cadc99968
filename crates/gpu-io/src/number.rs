//! One value of any element type, and its way from one type to another.

use std::fmt;

use gpu_core::{DType, Result, refuse, require};
use half::{bf16, f16};

/// A value, exactly.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Integer(i64),
    Real(f64),
}

impl Number {
    /// The element that `bytes` start with.
    pub(crate) fn load(dtype: DType, bytes: &[u8]) -> Self {
        fn first<const N: usize>(bytes: &[u8]) -> [u8; N] {
            *bytes.first_chunk().expect("the bytes hold an element")
        }
        match dtype {
            DType::F64 => Self::Real(f64::from_le_bytes(first(bytes))),
            DType::F32 => Self::Real(f32::from_le_bytes(first(bytes)).into()),
            DType::F16 => Self::Real(f16::from_le_bytes(first(bytes)).into()),
            DType::Bf16 => Self::Real(bf16::from_le_bytes(first(bytes)).into()),
            DType::I64 => Self::Integer(i64::from_le_bytes(first(bytes))),
            DType::I32 => Self::Integer(i32::from_le_bytes(first(bytes)).into()),
            DType::U32 => Self::Integer(u32::from_le_bytes(first(bytes)).into()),
            DType::Bool => Self::Integer(bytes[0].into()),
            _ => unreachable!("{dtype} is not among the types of this release"),
        }
    }

    /// Bytes that start with the element that `as` would give.
    pub(crate) fn cast(self, dtype: DType) -> [u8; 8] {
        let bits = match (dtype, self) {
            (DType::F64, _) => self.to_f64().to_bits(),
            (DType::F32, _) => (self.to_f64() as f32).to_bits().into(),
            (DType::F16, _) => f16::from_f64(self.to_f64()).to_bits().into(),
            (DType::Bf16, _) => bf16::from_f64(self.to_f64()).to_bits().into(),
            (DType::Bool, _) => (self.to_f64() != 0.0).into(),
            (_, Self::Integer(value)) => value as u64,
            (_, Self::Real(value)) => value as i64 as u64,
        };
        bits.to_le_bytes()
    }

    /// As [`cast`](Self::cast), if that keeps the value.
    pub(crate) fn exact(self, dtype: DType) -> Result<[u8; 8]> {
        let bytes = self.cast(dtype);
        let kept = match (self, Self::load(dtype, &bytes)) {
            (Self::Real(before), Self::Real(after)) => before == after || before.is_nan(),
            (before, after) => before.whole() == after.whole(),
        };
        require!(kept, "the value {self} is not exact in {dtype}");
        Ok(bytes)
    }

    /// The nearest value of a float type, unless it overflows. Other types take only what they hold exactly.
    pub(crate) fn rounded(self, dtype: DType) -> Result<[u8; 8]> {
        if !dtype.is_float() {
            return self.exact(dtype);
        }
        let (bytes, value) = (self.cast(dtype), self.to_f64());
        let overflows = value.is_finite() && !Self::load(dtype, &bytes).to_f64().is_finite();
        require!(!overflows, "the value {value:e} is too large for {dtype}");
        Ok(bytes)
    }

    pub(crate) fn to_f64(self) -> f64 {
        match self {
            Self::Integer(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// The value, if it is a whole number that i64 holds.
    pub(crate) fn whole(self) -> Option<i64> {
        const END: f64 = -(i64::MIN as f64);
        match self {
            Self::Integer(value) => Some(value),
            Self::Real(value) => (value.fract() == 0.0 && (-END..END).contains(&value)).then_some(value as i64),
        }
    }

    pub(crate) fn plus(self, other: Self) -> Result<Self> {
        match (self, other) {
            (Self::Integer(a), Self::Integer(b)) => match a.checked_add(b) {
                Some(sum) => Ok(Self::Integer(sum)),
                None => refuse!("{a} and {b} lie in one place, and their sum is too large for i64"),
            },
            _ => Ok(Self::Real(self.to_f64() + other.to_f64())),
        }
    }

    pub(crate) fn negated(self) -> Result<Self> {
        match self {
            Self::Integer(i64::MIN) => refuse!("the negative of {self} is too large for i64"),
            Self::Integer(value) => Ok(Self::Integer(-value)),
            Self::Real(value) => Ok(Self::Real(-value)),
        }
    }
}

/// The fewest digits that read back as the same value.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}
