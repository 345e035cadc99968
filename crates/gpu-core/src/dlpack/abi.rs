//! The C structures of DLPack 1, and its numbers.

use std::ffi::c_void;

use crate::DType;

pub const MAJOR_VERSION: u32 = 1;
pub const READ_ONLY: u64 = 1;

pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
pub const CUDA_HOST: i32 = 3;
pub const CUDA_MANAGED: i32 = 13;

/// `DLTensor`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct View {
    pub data: *mut c_void,
    pub device_type: i32,
    pub device_id: i32,
    pub rank: i32,
    pub element: ElementType,
    pub shape: *const i64,
    /// Null for row-major order.
    pub strides: *const i64,
    pub byte_offset: u64,
}

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct ElementType {
    pub code: u8,
    pub bits: u8,
    pub lanes: u16,
}

/// `DLManagedTensorVersioned`. Another major version shares only the fields before `flags`.
#[repr(C)]
pub struct Versioned {
    pub major: u32,
    pub minor: u32,
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    pub flags: u64,
    pub view: View,
}

/// `DLManagedTensor`.
#[repr(C)]
pub struct Legacy {
    pub view: View,
    pub context: *mut c_void,
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

impl ElementType {
    pub fn of(dtype: DType) -> Self {
        let code = match dtype {
            DType::I32 | DType::I64 => 0,
            DType::U32 => 1,
            DType::F16 | DType::F32 | DType::F64 => 2,
            DType::Bf16 => 4,
            DType::Bool => 6,
        };
        Self { code, bits: 8 * dtype.size() as u8, lanes: 1 }
    }

    /// What NumPy would call it.
    pub fn name(self) -> String {
        match ["int", "uint", "float", "handle", "bfloat", "complex", "bool"].get(usize::from(self.code)) {
            Some(family) => format!("{family}{}", self.bits),
            None => format!("type code {} of {} bits", self.code, self.bits),
        }
    }
}

pub fn device_name((kind, id): (i32, i32)) -> String {
    match kind {
        CPU | CUDA_HOST => "the CPU".into(),
        CUDA => format!("CUDA GPU {id}"),
        CUDA_MANAGED => "CUDA's managed memory".into(),
        _ => format!("device {id} of DLPack's type {kind}"),
    }
}
