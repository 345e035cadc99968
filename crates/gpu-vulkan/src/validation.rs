//! Turns the validation layer's messages into failures, for tests.

use std::ffi::{CStr, c_void};
use std::sync::Mutex;

use ash::vk;
use gpu_core::internal::lock;
use gpu_core::{Error, ErrorKind, Result};

pub const LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// Messages not yet reported. The layer does not say which device they concern.
static MESSAGES: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn is_requested() -> bool {
    std::env::var_os("GPU_VULKAN_VALIDATE").is_some_and(|value| value == "1")
}

/// Collects the layer's warnings and errors.
pub fn messenger() -> vk::DebugUtilsMessengerCreateInfoEXT<'static> {
    use vk::{DebugUtilsMessageSeverityFlagsEXT as Severity, DebugUtilsMessageTypeFlagsEXT as Kind};
    vk::DebugUtilsMessengerCreateInfoEXT::default()
        .message_severity(Severity::WARNING | Severity::ERROR)
        .message_type(Kind::VALIDATION | Kind::PERFORMANCE)
        .pfn_user_callback(Some(collect))
}

unsafe extern "system" fn collect(
    _: vk::DebugUtilsMessageSeverityFlagsEXT,
    _: vk::DebugUtilsMessageTypeFlagsEXT,
    data: *const vk::DebugUtilsMessengerCallbackDataEXT<'_>,
    _: *mut c_void,
) -> vk::Bool32 {
    // SAFETY: the layer passes valid data, whose strings last for the call.
    let (id, text) = unsafe { ((*data).message_id_name_as_c_str(), (*data).message_as_c_str()) };
    let [id, text] = [id, text].map(|part| part.unwrap_or_default().to_string_lossy());
    lock(&MESSAGES).push(format!("{id}: {text}"));
    vk::FALSE
}

/// Reports messages for one device. Drop it after the device, to hear of leaked objects.
#[derive(Default)]
pub struct Reporter {
    /// What the latest check found. The last one is made during teardown, where nobody can act on an error.
    latest: Mutex<Vec<String>>,
}

impl Reporter {
    /// Fails if any message came since the previous check.
    pub fn check(&self) -> Result<()> {
        let mut latest = lock(&self.latest);
        *latest = std::mem::take(&mut *lock(&MESSAGES));
        if latest.is_empty() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Driver, format!("Vulkan validation failed:\n{}", latest.join("\n"))))
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        let mut unheard = std::mem::take(&mut *lock(&self.latest));
        unheard.append(&mut lock(&MESSAGES));
        if !unheard.is_empty() {
            eprintln!("Vulkan validation failed as a device closed:\n{}", unheard.join("\n"));
            std::process::abort();
        }
    }
}
