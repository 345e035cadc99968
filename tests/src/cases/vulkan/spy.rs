//! A loader that stands between the library and the driver, to count what it holds and to make calls fail.

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_void};
use std::mem::transmute;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use ash::vk::{self, Handle};
use gpu_vulkan::Vulkan;

use super::user::with_user;
use crate::support::*;

/// Which of the calls that can fail will, counting from 0.
#[derive(Clone, Debug)]
pub struct Plan {
    pub calls: std::ops::Range<usize>,
    pub code: vk::Result,
    pub pace: Pace,
}

/// How far the device seems to have got. The library's calls depend on that, so at the device's own pace a plan would
/// name other calls in each run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    /// Work is done as soon as it is submitted.
    Instant,
    /// Work is done only when it has been waited for.
    Slow,
}

#[derive(Default)]
pub struct Seen {
    pub plan: Option<Plan>,
    pub calls: usize,
    /// Whether the last call asked for the device's progress, and was answered. A wait repeats that until time is up.
    is_polling: bool,
    /// The functions that were made to fail.
    pub failed: Vec<&'static str>,
    pub submissions: usize,
    /// The last submission that was waited for.
    awaited: u64,
    /// Objects made, less those destroyed.
    pub objects: isize,
    /// The size of each allocation.
    memory: HashMap<u64, u64>,
}

impl Seen {
    pub fn allocated(&self) -> u64 {
        self.memory.values().sum()
    }

    fn verdict(&mut self, name: &'static str) -> Option<vk::Result> {
        let polls = name == "vkGetSemaphoreCounterValue";
        if std::mem::replace(&mut self.is_polling, polls) && polls {
            return None;
        }
        self.calls += 1;
        let code = self.plan.as_ref().filter(|plan| plan.calls.contains(&(self.calls - 1)))?.code;
        self.is_polling = false;
        self.failed.push(name);
        Some(code)
    }
}

/// The wrappers have no argument to carry these, so one case at a time has them.
static TURN: Mutex<()> = Mutex::new(());
static SEEN: LazyLock<Mutex<Seen>> = LazyLock::new(Mutex::default);
static REAL: Mutex<Option<(vk::PFN_vkGetInstanceProcAddr, ash::Instance, ash::Device)>> = Mutex::new(None);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn seen() -> MutexGuard<'static, Seen> {
    lock(&SEEN)
}

fn real<R>(pick: impl FnOnce(&(vk::PFN_vkGetInstanceProcAddr, ash::Instance, ash::Device)) -> R) -> R {
    pick(lock(&REAL).as_ref().expect("`with_spy` has set it"))
}

pub type Opener<'a> = &'a dyn Fn() -> gpu_core::Result<gpu_core::Device<Vulkan>>;

/// Gives `body` a way to open devices whose calls are [`seen`], one at a time.
pub fn with_spy(like: &Device, body: impl FnOnce(Opener<'_>) -> Result<()>) -> Result<()> {
    let _turn = lock(&TURN);
    with_user(like, |user| {
        let loader = user.entry.static_fn().get_instance_proc_addr;
        *lock(&REAL) = Some((loader, user.instance.clone(), user.device.clone()));
        *seen() = Seen::default();
        let mut handles = user.handles;
        handles.get_instance_proc_addr = get_instance_proc_addr as *const () as u64;
        // SAFETY: the user's device outlives the body, and the wrappers pass on what they are given.
        body(&|| unsafe { Vulkan::open_with(handles) })
    })
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the name is a string, and callers cast the result back to the type of the function so named.
    unsafe {
        if CStr::from_ptr(name) == c"vkGetDeviceProcAddr" {
            return transmute::<*const (), vk::PFN_vkVoidFunction>(get_device_proc_addr as *const ());
        }
        real(|real| real.0)(instance, name)
    }
}

unsafe extern "system" fn get_device_proc_addr(device: vk::Device, name: *const c_char) -> vk::PFN_vkVoidFunction {
    // SAFETY: as for `get_instance_proc_addr`.
    unsafe {
        match wrapper(CStr::from_ptr(name).to_str().unwrap_or_default()) {
            Some(wrapper) => transmute::<*const (), vk::PFN_vkVoidFunction>(wrapper),
            None => real(|real| real.1.fp_v1_0().get_device_proc_addr)(device, name),
        }
    }
}

/// A dispatchable handle, or a pointer.
type P = *mut c_void;

/// The address of a function with these parameters, whose body has `$call` to pass them to the driver's.
macro_rules! wrap {
    ($name:expr, ($($argument:ident: $ty:ty),*) $(-> $result:ty)?, |$call:ident| $body:expr) => {{
        unsafe extern "system" fn wrapped($($argument: $ty),*) $(-> $result)? {
            let name = concat!($name, "\0").as_ptr().cast();
            // SAFETY: the parameters are laid out as those of the function so named, and the caller's are passed on.
            let $call = || unsafe {
                let found = real(|(_, instance, device)| instance.get_device_proc_addr(device.handle(), name));
                transmute::<vk::PFN_vkVoidFunction, unsafe extern "system" fn($($ty),*) $(-> $result)?>(found)($($argument),*)
            };
            $body
        }
        wrapped as *const ()
    }};
}

/// Fails in place of the call, or else makes it and then notes its success.
fn instead(name: &'static str, call: impl FnOnce() -> vk::Result, note: impl FnOnce(&mut Seen)) -> vk::Result {
    let verdict = seen().verdict(name);
    let result = verdict.unwrap_or_else(call);
    if result == vk::Result::SUCCESS {
        note(&mut seen());
    }
    result
}

/// How many submissions are done at the plan's pace, once they really are.
fn paced_count(timeline: vk::Semaphore) -> Option<u64> {
    let seen = seen();
    let count = if seen.plan.as_ref()?.pace == Pace::Instant { seen.submissions as u64 } else { seen.awaited };
    let (semaphores, values) = ([timeline], [count]);
    let wait = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
    // SAFETY: the timeline is this device's, and so many submissions have been made.
    real(|(.., device)| unsafe { device.wait_semaphores(&wait, u64::MAX) }).ok().map(|()| count)
}

macro_rules! wrappers {
    (
        objects: $($create:literal $parameters:tt, $destroy:literal;)*
        others: $($other:literal $other_parameters:tt;)*
    ) => {
        fn plain_wrapper(name: &str) -> Option<*const ()> {
            Some(match name {
                $(
                    $create => wrap!($create, $parameters -> vk::Result, |call| instead($create, call, |seen| seen.objects += 1)),
                    $destroy => wrap!($destroy, (device: P, object: u64, allocator: P), |call| {
                        seen().objects -= isize::from(object != 0);
                        call()
                    }),
                )*
                $($other => wrap!($other, $other_parameters -> vk::Result, |call| instead($other, call, |_| ())),)*
                _ => return None,
            })
        }
    };
}

wrappers! {
    objects:
    "vkCreateBuffer" (a: P, b: P, c: P, d: P), "vkDestroyBuffer";
    "vkCreateSemaphore" (a: P, b: P, c: P, d: P), "vkDestroySemaphore";
    "vkCreateCommandPool" (a: P, b: P, c: P, d: P), "vkDestroyCommandPool";
    "vkCreateQueryPool" (a: P, b: P, c: P, d: P), "vkDestroyQueryPool";
    "vkCreateDescriptorPool" (a: P, b: P, c: P, d: P), "vkDestroyDescriptorPool";
    "vkCreateShaderModule" (a: P, b: P, c: P, d: P), "vkDestroyShaderModule";
    "vkCreateDescriptorSetLayout" (a: P, b: P, c: P, d: P), "vkDestroyDescriptorSetLayout";
    "vkCreatePipelineLayout" (a: P, b: P, c: P, d: P), "vkDestroyPipelineLayout";
    "vkCreateComputePipelines" (a: P, b: u64, c: u32, d: P, e: P, f: P), "vkDestroyPipeline";
    others:
    "vkBindBufferMemory" (a: P, b: u64, c: u64, d: u64);
    "vkMapMemory" (a: P, b: u64, c: u64, d: u64, e: u32, f: P);
    "vkAllocateCommandBuffers" (a: P, b: P, c: P);
    "vkAllocateDescriptorSets" (a: P, b: P, c: P);
    "vkResetCommandPool" (a: P, b: u64, c: u32);
    "vkBeginCommandBuffer" (a: P, b: P);
    "vkEndCommandBuffer" (a: P);
    "vkGetQueryPoolResults" (a: P, b: u64, c: u32, d: u32, e: usize, f: P, g: u64, h: u32);
}

fn wrapper(name: &str) -> Option<*const ()> {
    Some(match name {
        "vkQueueSubmit" => wrap!("vkQueueSubmit", (a: P, b: u32, c: P, d: u64) -> vk::Result, |call| {
            instead("vkQueueSubmit", call, |seen| seen.submissions += 1)
        }),
        // A device that is really lost runs nothing more, so this one must finish its work before it says so.
        "vkQueueWaitIdle" => wrap!("vkQueueWaitIdle", (a: P) -> vk::Result, |call| {
            let (result, mut seen) = (call(), seen());
            seen.awaited = seen.submissions as u64;
            seen.verdict("vkQueueWaitIdle").unwrap_or(result)
        }),
        "vkWaitSemaphores" => wrap!(
            "vkWaitSemaphores",
            (a: P, info: *const vk::SemaphoreWaitInfo<'_>, c: u64) -> vk::Result,
            |call| instead("vkWaitSemaphores", call, |seen| {
                // SAFETY: the call has read it.
                seen.awaited = seen.awaited.max(unsafe { *(*info).p_values });
            })
        ),
        "vkGetSemaphoreCounterValue" => wrap!(
            "vkGetSemaphoreCounterValue",
            (a: P, semaphore: vk::Semaphore, count: *mut u64) -> vk::Result,
            |call| {
                let paced = paced_count(semaphore);
                // SAFETY: the call has written it.
                instead("vkGetSemaphoreCounterValue", call, |_| unsafe { *count = paced.unwrap_or(*count) })
            }
        ),
        "vkAllocateMemory" => wrap!(
            "vkAllocateMemory",
            (a: P, info: *const vk::MemoryAllocateInfo<'_>, c: P, out: *mut vk::DeviceMemory) -> vk::Result,
            |call| instead("vkAllocateMemory", call, |seen| {
                // SAFETY: the call has read the one and written the other.
                unsafe { seen.memory.insert((*out).as_raw(), (*info).allocation_size) };
            })
        ),
        "vkFreeMemory" => wrap!("vkFreeMemory", (a: P, memory: u64, c: P), |call| {
            seen().memory.remove(&memory);
            call();
        }),
        _ => return plain_wrapper(name),
    })
}
