//! Sharing a context and memory with a program that calls Level Zero itself.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use gpu_core::{Backend, Device, ErrorKind, Result, Tensor, map_into};
use gpu_levelzero::{Handles, LevelZero};
use level_zero_sys::*;

use crate::bench::{Bench, call};
use crate::{Case, case};

pub const CASES: &[Case] = &[
    case!(a_user_reads_and_writes_a_lent_tensor),
    case!(ops_run_on_the_users_context_and_memory),
    case!(memory_that_cannot_be_borrowed_is_refused),
];

/// The user's device memory, which is freed on drop.
struct Allocation {
    api: Api,
    context: ze_context_handle_t,
    address: usize,
}

impl Allocation {
    fn new(&Bench { api, device, context, .. }: &Bench, bytes: usize) -> Self {
        let mut start = null_mut();
        call!(api, zeMemAllocDevice(context, &Default::default(), bytes, 16, device, &mut start));
        Self { api, context, address: start as usize }
    }

    fn at(&self, offset: usize) -> *mut c_void {
        (self.address + offset) as _
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        call!(self.api, zeMemFree(self.context, self.at(0)));
    }
}

/// Copies 16 bytes on the user's list, and waits.
fn copy(user: &Bench, to: *mut c_void, from: *mut c_void) {
    call!(user.api, zeCommandListAppendMemoryCopy(user.list, to, from, 16, Default::default(), 0, null_mut()));
    user.wait();
    call!(user.api, zeEventHostReset(user.event));
}

fn open_in(user: &Bench) -> Device<LevelZero> {
    // SAFETY: the handles are the loader's, and each test closes the context last.
    unsafe { LevelZero::open_with(Handles::new(user.driver.0, user.device.0, user.context.0)) }.unwrap()
}

fn double(x: &Tensor<LevelZero, u32>) {
    map_into(x, x, |x| x + x).unwrap();
}

fn a_user_reads_and_writes_a_lent_tensor() {
    let device = Device::<LevelZero>::open(0).unwrap();
    let Handles { driver, device: gpu, context, .. } = LevelZero::handles(&device).unwrap();
    let user = Bench::within(ze_driver_handle_t(driver), ze_device_handle_t(gpu), ze_context_handle_t(context));
    let x = Tensor::from_slice(&device, &[6], &[10u32, 11, 12, 13, 14, 15]).unwrap();
    let middle = LevelZero::lend(&x.slice(0, 1..5).unwrap()).unwrap();

    double(&x);
    device.wait().unwrap();
    copy(&user, user.words.cast(), middle);
    assert_eq!(user.words(), [22, 24, 26, 28]);

    user.set(0, 100);
    copy(&user, middle, user.words.cast());
    double(&x);
    assert_eq!(x.to_vec().unwrap(), [40, 200, 48, 52, 56, 60]);
    user.free();
    user.leave();
}

fn ops_run_on_the_users_context_and_memory() {
    let user = Bench::new();
    let (device, memory) = (open_in(&user), Arc::new(Allocation::new(&user, 16)));
    assert_eq!(LevelZero::handles(&device).unwrap().context, user.context.0);
    copy(&user, memory.at(0), user.words.cast());

    // SAFETY: the owner keeps the memory, and the user's copy is over.
    let odd: Tensor<_, u32> =
        unsafe { LevelZero::borrow(&device, memory.at(4), &[2], Some(&[2]), memory.clone()) }.unwrap();
    assert_eq!(LevelZero::lend(&odd).unwrap(), memory.at(4));
    let (recording, ()) = device.record(|| map_into(&odd, &odd, |x| x + x)).unwrap();
    assert_eq!(odd.to_vec().unwrap(), [4, 8]);
    assert_refused(device.record(|| LevelZero::lend(&odd)), "recording");
    drop(odd);
    recording.replay().unwrap();
    assert_eq!(Arc::strong_count(&memory), 2, "the recording keeps the owner");
    drop((recording, device));
    assert_eq!(Arc::strong_count(&memory), 1);

    copy(&user, user.words.cast(), memory.at(0));
    assert_eq!(user.words(), [1, 8, 3, 16]);
    drop(memory);
    user.free();
    user.close();
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let error = result.err().expect("it is refused");
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(cause), "{error}");
}

fn borrow<B: Backend>(device: &Device<B>, address: *mut c_void, len: usize) -> Result<Tensor<B, u32>> {
    // SAFETY: the memory outlives the tensor, which no op uses.
    unsafe { LevelZero::borrow(device, address, &[len], None, ()) }
}

fn memory_that_cannot_be_borrowed_is_refused() {
    let user = Bench::new();
    let (device, memory) = (open_in(&user), Allocation::new(&user, 32));
    assert_eq!(borrow(&device, memory.at(20), 3).unwrap().shape(), [3]);
    assert_refused(borrow(&device, memory.at(20), 4), "needs 16 bytes");
    assert_refused(borrow(&device, memory.at(2), 1), "not aligned");
    assert_refused(borrow(&device, user.words.cast(), 4), "is host memory");
    assert_refused(borrow(&device, [0u32; 4].as_mut_ptr().cast(), 4), "not memory of the device's context");
    assert_refused(borrow(&Device::<LevelZero>::open(0).unwrap(), memory.at(0), 4), "not memory of");
    assert_refused(borrow(&device, null_mut(), 1), "null");
    assert!(borrow(&device, null_mut(), 0).unwrap().to_vec().unwrap().is_empty());

    let host = Device::<gpu_cpu::Cpu>::open(0).unwrap();
    let refusal = |op: &str| format!("{op}: {} is a cpu device, not a Level Zero one", host.info().name);
    assert_refused(borrow(&host, memory.at(0), 4), &refusal("borrow"));
    assert_refused(LevelZero::lend(&Tensor::from_slice(&host, &[1], &[1u32]).unwrap()), &refusal("lend"));
    assert_refused(LevelZero::handles(&host), &refusal("handles"));
    // SAFETY: the handles that are not null are the loader's.
    let opened = unsafe { LevelZero::open_with(Handles::new(user.driver.0, user.device.0, null_mut())) };
    assert_refused(opened, "the context is null");
    drop((device, memory));
    user.free();
    user.close();
}
