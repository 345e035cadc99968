//! A Vulkan driver for tests. It passes each call on to lavapipe, but describes another device, and ends the process
//! on what that device would get wrong or run slowly. The validation layer, which sits above it, holds the caller to the
//! description.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `VULKAN_TEST_LAVAPIPE` | The path of lavapipe's library. |
//! | `VULKAN_TEST_DEVICE` | One of the [`Device`]s: `bare`, `carve-out`, `apple`, `old-apple`, `intel-mac` or `faulty`. |
//!
//! Each entry point has the safety contract of the Vulkan function that it stands for.

mod calls;
mod reports;

use std::collections::HashMap;
use std::env;
use std::ffi::{CStr, CString, c_char};
use std::mem::{transmute, transmute_copy};
use std::sync::{LazyLock, Mutex};

use ash::vk;
use libloading::Library;

/// What the driver pretends to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Device {
    /// Without 64-bit integers or push descriptors.
    Bare,
    /// An integrated GPU of AMD's, with a small local heap.
    CarveOut,
    /// MoltenVK 1.4 on Apple's GPU.
    Apple,
    /// MoltenVK 1.3 on the same.
    OldApple,
    /// MoltenVK 1.4 on Intel's GPU.
    IntelMac,
    /// Its compiler turns additions of floats into subtractions.
    Faulty,
}

impl Device {
    fn is_metal(self) -> bool {
        matches!(self, Self::Apple | Self::OldApple | Self::IntelMac)
    }
}

static DEVICE: LazyLock<Device> = LazyLock::new(|| match env::var("VULKAN_TEST_DEVICE").as_deref() {
    Ok("bare") => Device::Bare,
    Ok("carve-out") => Device::CarveOut,
    Ok("apple") => Device::Apple,
    Ok("old-apple") => Device::OldApple,
    Ok("intel-mac") => Device::IntelMac,
    Ok("faulty") => Device::Faulty,
    other => panic!("VULKAN_TEST_DEVICE is {other:?}, which the driver does not know"),
});

static LAVAPIPE: LazyLock<Library> = LazyLock::new(|| {
    let path = env::var_os("VULKAN_TEST_LAVAPIPE").expect("VULKAN_TEST_LAVAPIPE is set");
    // SAFETY: a driver may be loaded from any thread.
    unsafe { Library::new(path) }.expect("lavapipe loads")
});

/// The addresses of lavapipe's functions that ours stand in for. They are the same for all of its objects.
static REAL: LazyLock<Mutex<HashMap<CString, usize>>> = LazyLock::new(Mutex::default);

/// # Safety
/// `F` is the type of the function so named.
unsafe fn real<F>(name: &CStr) -> F {
    // SAFETY: the caller's promise.
    unsafe { transmute_copy(&REAL.lock().expect("no holder panics")[name]) }
}

/// Our function in place of the one found, if we have one.
unsafe fn intercept(name: *const c_char, found: vk::PFN_vkVoidFunction) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is a string.
    let (name, found) = (unsafe { CStr::from_ptr(name) }, found?);
    let ours = match name.to_bytes() {
        b"vkGetDeviceProcAddr" => get_device_proc_addr as *const (),
        b"vkEnumerateDeviceExtensionProperties" => reports::extensions as _,
        b"vkGetPhysicalDeviceFeatures" => reports::features as _,
        b"vkGetPhysicalDeviceFeatures2" => reports::features2 as _,
        b"vkGetPhysicalDeviceProperties" => reports::properties as _,
        b"vkGetPhysicalDeviceProperties2" => reports::properties2 as _,
        b"vkGetPhysicalDeviceMemoryProperties" => reports::memory as _,
        b"vkGetBufferMemoryRequirements" => reports::requirements as _,
        b"vkCreateDevice" => calls::create_device as _,
        b"vkAllocateMemory" => calls::allocate_memory as _,
        b"vkCreateShaderModule" => calls::create_shader_module as _,
        b"vkCreateComputePipelines" => calls::create_pipelines as _,
        _ => return Some(found),
    };
    REAL.lock().expect("no holder panics").insert(name.into(), found as usize);
    // SAFETY: callers cast the result back to the type of the function so named.
    unsafe { transmute::<*const (), vk::PFN_vkVoidFunction>(ours) }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdNegotiateLoaderICDInterfaceVersion(version: *mut u32) -> vk::Result {
    type Negotiate = unsafe extern "system" fn(*mut u32) -> vk::Result;
    // SAFETY: every driver has this function.
    unsafe { LAVAPIPE.get::<Negotiate>("vk_icdNegotiateLoaderICDInterfaceVersion").expect("it is a driver")(version) }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdGetInstanceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: every driver has this function.
    unsafe {
        let find = LAVAPIPE.get::<vk::PFN_vkGetInstanceProcAddr>("vk_icdGetInstanceProcAddr").expect("it is a driver");
        intercept(name, find(instance, name))
    }
}

#[unsafe(no_mangle)]
unsafe extern "system" fn vk_icdGetPhysicalDeviceProcAddr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: lavapipe has this function, whose type is the other's.
    unsafe {
        LAVAPIPE.get::<vk::PFN_vkGetInstanceProcAddr>("vk_icdGetPhysicalDeviceProcAddr").expect("it is lavapipe")(
            instance, name,
        )
    }
}

unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: the caller's contract.
    unsafe { intercept(name, real::<vk::PFN_vkGetDeviceProcAddr>(c"vkGetDeviceProcAddr")(device, name)) }
}
