//! Vulkan's result codes as the library's errors.

use ash::prelude::VkResult;
use ash::vk;
use gpu_core::{Error, ErrorKind, Result};

pub trait During<T> {
    /// Names what a failed call was for, as in "could not *allocate memory*".
    fn during(self, action: &str) -> Result<T>;
}

impl<T> During<T> for VkResult<T> {
    fn during(self, action: &str) -> Result<T> {
        self.map_err(|code| Error::new(kind(code), format!("Vulkan could not {action}: {code:?}")))
    }
}

fn kind(code: vk::Result) -> ErrorKind {
    match code {
        vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
        | vk::Result::ERROR_OUT_OF_HOST_MEMORY
        | vk::Result::ERROR_MEMORY_MAP_FAILED
        | vk::Result::ERROR_TOO_MANY_OBJECTS => ErrorKind::OutOfMemory,
        vk::Result::ERROR_DEVICE_LOST => ErrorKind::DeviceLost,
        vk::Result::ERROR_INCOMPATIBLE_DRIVER | vk::Result::ERROR_INITIALIZATION_FAILED => ErrorKind::Unavailable,
        _ => ErrorKind::Driver,
    }
}

pub fn unavailable(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}
