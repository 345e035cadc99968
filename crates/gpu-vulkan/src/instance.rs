//! The process's one Vulkan instance, and those that users bring.

use std::sync::LazyLock;

use ash::prelude::VkResult;
use ash::vk::Handle;
use ash::{ext, khr, vk};
use gpu_core::{Error, ErrorKind, Result};

use crate::error::{During, unavailable};
use crate::{Handles, validation};

/// Where Homebrew and the Vulkan SDK put the loader, neither of which macOS searches, and then MoltenVK without one.
const MACOS_LOADERS: [&str; 4] = [
    "/opt/homebrew/lib/libvulkan.1.dylib",
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/homebrew/lib/libMoltenVK.dylib",
    "/usr/local/lib/libMoltenVK.dylib",
];

static LOADER: LazyLock<Result<ash::Entry>> = LazyLock::new(|| {
    let mut elsewhere = MACOS_LOADERS.into_iter().filter(|_| cfg!(target_os = "macos"));
    // SAFETY: this loads the system's Vulkan loader, which then stays loaded.
    unsafe {
        ash::Entry::load().or_else(|error| elsewhere.find_map(|path| ash::Entry::load_from(path).ok()).ok_or(error))
    }
    .map_err(|error| unavailable(format!("the Vulkan loader is not installed ({error})")))
});

/// Never destroyed: loading the drivers is the slow part of opening a device, and not all of them survive unloading.
static OWN: LazyLock<Result<Instance>> = LazyLock::new(create);

pub struct Instance {
    pub entry: ash::Entry,
    pub functions: ash::Instance,
}

impl Instance {
    pub fn own() -> Result<&'static Self> {
        OWN.as_ref().map_err(Clone::clone)
    }

    /// # Safety
    /// The handles are valid for as long as the result is used.
    pub unsafe fn borrowed(handles: &Handles) -> Result<Self> {
        // SAFETY: the caller's promise, and an address that is not 0 is that of such a function.
        unsafe {
            let address = handles.get_instance_proc_addr as usize;
            let entry = match std::mem::transmute::<usize, Option<vk::PFN_vkGetInstanceProcAddr>>(address) {
                Some(get_instance_proc_addr) => ash::Entry::from_static_fn(ash::StaticFn { get_instance_proc_addr }),
                None => LOADER.clone()?,
            };
            let handle = vk::Instance::from_raw(handles.instance);
            if entry.get_instance_proc_addr(handle, c"vkGetPhysicalDeviceFeatures2".as_ptr()).is_none() {
                return Err(unavailable("the instance was not created for Vulkan 1.2"));
            }
            Ok(Self { functions: ash::Instance::load(entry.static_fn(), handle), entry })
        }
    }
}

fn create() -> Result<Instance> {
    let entry = LOADER.clone()?;
    let validate = validation::is_requested();
    // The loader hides drivers such as MoltenVK unless they are asked for. Asking whether it can would load every driver
    // once more.
    let created = match create_instance(&entry, validate, true) {
        Err(vk::Result::ERROR_EXTENSION_NOT_PRESENT) => create_instance(&entry, validate, false),
        created => created,
    };
    let instance = created.map_err(|code| match code {
        vk::Result::ERROR_INCOMPATIBLE_DRIVER => unavailable("no Vulkan 1.2 driver is installed"),
        // Not `Unavailable`, which a test would take for a reason to skip.
        vk::Result::ERROR_LAYER_NOT_PRESENT => {
            Error::new(ErrorKind::Driver, "GPU_VULKAN_VALIDATE is set, but Vulkan's validation layer is not installed")
        }
        _ => unavailable(format!("Vulkan could not start: {code:?}")),
    })?;

    if validate {
        let debug = ext::debug_utils::Instance::new(&entry, &instance);
        // SAFETY: the extension is enabled, and the callback is a plain function.
        unsafe { debug.create_debug_utils_messenger(&validation::messenger(), None) }.during("start validating")?;
    }
    Ok(Instance { entry, functions: instance })
}

fn create_instance(entry: &ash::Entry, validate: bool, with_portability: bool) -> VkResult<ash::Instance> {
    let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
    let mut info = vk::InstanceCreateInfo::default().application_info(&application);
    let (layers, mut extensions) = ([validation::LAYER.as_ptr()], Vec::new());
    if validate {
        info = info.enabled_layer_names(&layers);
        extensions.push(ext::debug_utils::NAME.as_ptr());
    }
    if with_portability {
        info.flags = vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
        extensions.push(khr::portability_enumeration::NAME.as_ptr());
    }
    // SAFETY: all that `info` points to outlives the call.
    unsafe { entry.create_instance(&info.enabled_extension_names(&extensions), None) }
}
