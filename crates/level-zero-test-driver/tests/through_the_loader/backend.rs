//! The backend's host code, below the runtime: what the conformance suite cannot reach or arrange.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use gpu_core::internal::{Binding, Driver};
use gpu_core::{Backend, Device, DeviceKind, ErrorKind, Tensor, f16, map};
use gpu_ir::code::{
    Atomic, BufferParameter, Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type, Unit,
};
use gpu_levelzero::{LevelZero, LevelZeroDriver};

use crate::{Case, case};

const LACKING: &[(&str, &str)] = &[("TEST_DRIVER_SUBGROUP_SIZE", "32"), ("TEST_DRIVER_WITHOUT", "f64,float-atomics")];

pub const CASES: &[Case] = &[
    case!(capabilities_are_read),
    Case { settings: LACKING, ..case!(missing_capabilities_are_read) },
    Case { settings: LACKING, ..case!(a_compile_error_has_the_build_log) },
    Case { settings: &[("ZE_ENABLE_ALT_DRIVERS", "/no/such/driver.so")], ..case!(no_driver_is_a_clear_error) },
    Case { settings: &[("TEST_DRIVER_WITHOUT", "zeInit")], ..case!(a_driver_starts_without_the_deprecated_call) },
    Case { settings: &[("TEST_DRIVER_WITHOUT", "zeInitDrivers")], ..case!(an_old_driver_starts_under_a_new_loader) },
    Case { settings: &[("TEST_DRIVER_WITHOUT", "large-buffers")], ..case!(only_large_buffers_need_large_addresses) },
    case!(one_kernel_takes_small_and_large_buffers),
    case!(a_missing_device_is_a_clear_error),
    case!(copies_larger_than_the_staging_memory_arrive),
    case!(a_kernel_is_the_same_module_each_time),
    case!(a_full_device_stays_usable),
    case!(threads_share_a_kernel_and_the_device_times_them),
];

/// Each of 64 invocations atomically adds the argument to the buffer's first element.
fn accumulate(ty: Type) -> Kernel {
    let at = Place { memory: Memory::Buffer(0), unit: Unit::Word(ty), index: Operand::Constant(Type::U32, 0) };
    Kernel {
        name: "accumulate".into(),
        workgroup_size: 64,
        buffers: vec![BufferParameter { written: true }],
        arguments: vec![ty],
        registers: vec![ty; 2],
        body: vec![
            Instruction::Let(Register(0), Expression::Argument(0)),
            Instruction::Atomic { result: Register(1), op: Atomic::Add, at, value: Operand::Register(Register(0)) },
        ],
        ..Kernel::default()
    }
}

fn capabilities() -> (u32, [bool; 3]) {
    let [device] = &LevelZero::devices().unwrap()[..] else { panic!("the test driver has one device") };
    assert_eq!((device.kind, device.max_allocation), (DeviceKind::Software, 8 << 30));
    let target = &device.target;
    (target.subgroup_size, [target.f64, target.f32_atomic_add, target.f64_atomic_add])
}

fn capabilities_are_read() {
    assert_eq!(capabilities(), (16, [true; 3]));
}

fn missing_capabilities_are_read() {
    assert_eq!(capabilities(), (32, [false; 3]));
}

fn a_compile_error_has_the_build_log() {
    let error = LevelZeroDriver::open(0).unwrap().compile(&accumulate(Type::F64)).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Compile);
    assert_eq!(
        error.to_string(),
        "kernel accumulate did not compile: zeModuleCreate gave ZE_RESULT_ERROR_MODULE_BUILD_FAILURE\n\
         the device lacks the capability Float64"
    );
}

fn no_driver_is_a_clear_error() {
    let error = LevelZero::devices().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().starts_with("Level Zero found no GPU with a driver"), "{error}");
}

fn a_driver_starts_without_the_deprecated_call() {
    assert_eq!(add_to_buffers_of(&[16]), [Ok(64)]);
}

fn an_old_driver_starts_under_a_new_loader() {
    assert_eq!(add_to_buffers_of(&[16]), [Ok(64)]);
}

fn only_large_buffers_need_large_addresses() {
    assert_eq!(add_to_buffers_of(&[3 << 30, 4 << 30, 16]), [Ok(64), Err(ErrorKind::Compile), Ok(64)]);
}

fn one_kernel_takes_small_and_large_buffers() {
    assert_eq!(add_to_buffers_of(&[16, 4 << 30, 16]), [Ok(64); 3]);
}

/// What one program leaves in an allocation of each size.
fn add_to_buffers_of(sizes: &[usize]) -> Vec<Result<u32, ErrorKind>> {
    let driver = LevelZeroDriver::open(0).unwrap();
    let program = driver.compile(&accumulate(Type::U32)).unwrap();
    let add = |&bytes: &usize| {
        let (memory, mut sum) = (driver.allocate(bytes).unwrap(), [0; 4]);
        // SAFETY: the kernel takes one buffer and one u32. It and the copies touch the allocation's first 4 bytes.
        let launched = unsafe {
            driver.upload(&memory, 0, &sum).unwrap();
            let launched = driver.launch(&program, 1, &[Binding { memory: &memory, bytes: 4, is_shared: false }], &[1]);
            driver.download(&memory, 0, &mut sum).unwrap();
            launched
        };
        launched.map(|()| u32::from_le_bytes(sum)).map_err(|error| error.kind())
    };
    sizes.iter().map(add).collect()
}

fn a_missing_device_is_a_clear_error() {
    let error = LevelZeroDriver::open(1).err().unwrap();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Unavailable, "there is no device 1: Level Zero has 1"));
}

fn copies_larger_than_the_staging_memory_arrive() {
    let driver = LevelZeroDriver::open(0).unwrap();
    let mut sent = (0..251).collect::<Vec<u8>>().repeat(150_000);
    let mut received = vec![0; sent.len()];
    let memory = driver.allocate(40 << 20).unwrap();
    // SAFETY: the ranges lie within the allocation.
    unsafe {
        driver.upload(&memory, 3, &sent).unwrap();
        driver.upload(&memory, 4, &[7, 7, 7]).unwrap();
        driver.download(&memory, 3, &mut received).unwrap();
    }
    sent[1..4].fill(7);
    assert!(received == sent);
}

/// The driver's cache on disk is keyed by the module's bytes. Hash maps have another order each time.
fn a_kernel_is_the_same_module_each_time() {
    let modules = |scale: f32| {
        let (sender, modules) = mpsc::channel();
        let observer = move |kernel: &Kernel| gpu_levelzero::emit(kernel).map(|words| sender.send(words).unwrap());
        let runtime = gpu_cpu::simulate(LevelZero::devices().unwrap().remove(0));
        let device = Device::<gpu_cpu::Cpu>::from_runtime(runtime.observed_by(observer));
        let x = Tensor::from_slice(&device, &[2], &[1.0f32, 2.0]).unwrap();
        _ = map(&x, |x| (x * scale).tanh().exp()).and_then(|y: Tensor<_, f32>| y.cast::<f16>()).unwrap();
        modules.try_iter().collect::<Vec<_>>()
    };
    let first = modules(3.0);
    assert!(!first.is_empty() && first == modules(5.0));
}

fn a_full_device_stays_usable() {
    let driver = LevelZeroDriver::open(0).unwrap();
    let mut held: Vec<_> = (0..7).map(|_| driver.allocate(1 << 30).unwrap()).collect();
    assert_eq!(driver.allocate(1 << 30).err().unwrap().kind(), ErrorKind::OutOfMemory);
    held.pop();
    driver.allocate(1 << 30).unwrap();
}

fn threads_share_a_kernel_and_the_device_times_them() {
    let driver = LevelZeroDriver::open(0).unwrap();
    let (program, memory) = (driver.compile(&accumulate(Type::F64)).unwrap(), driver.allocate(16).unwrap());
    // SAFETY: the range lies within the allocation.
    unsafe { driver.upload(&memory, 0, &[0; 8]) }.unwrap();
    let (clock, start) = (Instant::now(), driver.timestamp().unwrap());
    let add = |term: f64| {
        drop(driver.timestamp().unwrap());
        // SAFETY: the kernel takes one buffer, of which it touches 8 bytes, and one f64.
        unsafe {
            driver.launch(&program, 3, &[Binding { memory: &memory, bytes: 8, is_shared: false }], &[term.to_bits()])
        }
        .unwrap();
    };
    std::thread::scope(|scope| {
        for term in [1.0, 1e3, 1e6] {
            scope.spawn(move || (0..50).for_each(|_| add(term)));
        }
    });
    let elapsed = driver.elapsed(&start, &driver.timestamp().unwrap()).unwrap();
    assert!(Duration::ZERO < elapsed && elapsed <= clock.elapsed(), "{elapsed:?}");

    let mut sum = [0; 8];
    // SAFETY: the range lies within the allocation.
    unsafe { driver.download(&memory, 0, &mut sum) }.unwrap();
    assert_eq!(f64::from_le_bytes(sum), 50.0 * 3.0 * 64.0 * 1_001_001.0);
}
