//! DLPack against a stand-in for another library, which knows the structures only by their C layout.

use std::ffi::c_void;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{ptr, slice};

use gpu_core::{AnyTensor, Backend, DType, Device, DlPack, ErrorKind, Result, Tensor, map_into};
use gpu_cpu::Cpu;

#[derive(Clone, Copy)]
#[repr(C)]
struct DlTensor {
    data: *mut u8,
    device: [i32; 2],
    ndim: i32,
    dtype: [u8; 2],
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *const AtomicUsize,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: DlTensor,
}

#[repr(C)]
struct Legacy {
    tensor: DlTensor,
    context: *const AtomicUsize,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

unsafe extern "C" fn count(managed: *mut Versioned) {
    // SAFETY: the context is a `Sender`'s counter.
    unsafe { (*(*managed).context).fetch_add(1, Relaxed) };
}

unsafe extern "C" fn count_legacy(managed: *mut Legacy) {
    // SAFETY: the context is a `Sender`'s counter.
    unsafe { (*(*managed).context).fetch_add(1, Relaxed) };
}

/// The numbers 0 to 23, of which it sends a 2 by 3 matrix.
struct Sender {
    numbers: Vec<f32>,
    deletions: Box<AtomicUsize>,
    managed: Box<Versioned>,
}

impl Sender {
    fn new(change: impl FnOnce(&mut Versioned)) -> Self {
        let (mut numbers, deletions) = ((0..24u8).map(f32::from).collect::<Vec<_>>(), Box::<AtomicUsize>::default());
        let (data, shape, strides) = (numbers.as_mut_ptr().cast(), [2, 3].as_ptr(), ptr::null());
        let tensor =
            DlTensor { data, device: [1, 0], ndim: 2, dtype: [2, 32], lanes: 1, shape, strides, byte_offset: 0 };
        let context = &raw const *deletions;
        let mut managed = Box::new(Versioned { version: [1, 7], context, deleter: Some(count), flags: 0, tensor });
        change(&mut managed);
        Self { numbers, deletions, managed }
    }

    fn send(&mut self, device: &Device<Cpu>) -> Result<Tensor<Cpu, f32>> {
        // SAFETY: each test drops the tensor before the sender.
        unsafe { Tensor::from_dlpack(device, DlPack::from_raw((&raw mut *self.managed).cast())?) }
    }

    fn deletions(&self) -> usize {
        self.deletions.load(Relaxed)
    }
}

fn cpu() -> Device<Cpu> {
    Device::open(0).unwrap()
}

#[test]
fn an_import_shares_strided_elements_until_its_last_view_goes() -> Result<()> {
    let mut sender = Sender::new(|it| (it.tensor.strides, it.tensor.byte_offset) = ([1, 4].as_ptr(), 20));
    let tensor = sender.send(&cpu())?;
    assert_eq!(tensor.to_vec()?, [5.0, 9.0, 13.0, 6.0, 10.0, 14.0]);
    let row = tensor.select(0, 1)?;
    drop(tensor);
    row.fill(-1.0)?;
    assert_eq!(sender.deletions(), 0);
    drop(row);
    assert_eq!(sender.deletions(), 1);
    assert_eq!((0..24).filter(|&at| sender.numbers[at] != at as f32).collect::<Vec<_>>(), [6, 10, 14]);
    Ok(())
}

#[test]
fn what_the_specification_leaves_open_is_taken() -> Result<()> {
    let read = |change: fn(&mut DlTensor)| Sender::new(|it| change(&mut it.tensor)).send(&cpu())?.to_vec();
    assert_eq!(read(|it| (it.ndim, it.shape, it.byte_offset) = (0, ptr::null(), 12))?, [3.0]);
    assert_eq!(read(|it| (it.shape, it.strides, it.data) = ([0, 3].as_ptr(), [-3, 1].as_ptr(), ptr::null_mut()))?, []);
    assert_eq!(read(|it| (it.shape, it.strides) = ([1, 2].as_ptr(), [-9, 2].as_ptr()))?, [0.0, 2.0]);
    assert_eq!(read(|it| it.device = [3, 0])?.len(), 6);
    assert_eq!(Sender::new(|it| it.deleter = None).send(&cpu())?.len(), 6);
    Ok(())
}

#[test]
fn read_only_elements_are_never_written() -> Result<()> {
    let mut sender = Sender::new(|it| it.flags = 1);
    let tensor = sender.send(&cpu())?;
    assert_eq!((tensor.to_vec()?, sender.deletions()), (sender.numbers[..6].to_vec(), 1));
    tensor.fill(-1.0)?;
    assert_eq!(sender.numbers[5], 5.0);
    Ok(())
}

#[test]
fn windows_that_share_elements_are_read_and_never_written() -> Result<()> {
    let device = cpu();
    for strides in [[1, 1], [2, 1], [2, 2], [4, 2], [0, 1]] {
        let mut sender = Sender::new(|it| it.tensor.strides = strides.as_ptr());
        let windows = sender.send(&device)?;
        let elements = [0, 1].map(|row| [0, 1, 2].map(|column| (row * strides[0] + column * strides[1]) as f32));
        assert_eq!(windows.to_vec()?, elements.as_flattened());
        let refusal = map_into(&windows, &windows, |x| x + 1.0).expect_err("elements would be added to twice");
        assert!(refusal.to_string().contains("overlaps itself"), "{refusal}");
        assert!(windows.to_dlpack()?.into_legacy_raw().is_err());
        windows.select(0, 1)?.fill(-1.0)?;
    }
    Ok(())
}

#[test]
fn a_refusal_names_its_cause_and_calls_the_deleter_once() {
    type Change = fn(&mut Versioned);
    let cases: &[(Change, &str)] = &[
        (|it| it.version = [2, 0], "major version 2"),
        (|it| it.tensor.device = [2, 1], "on CUDA GPU 1, and the device is the CPU"),
        (|it| it.tensor.lanes = 4, "4 lanes"),
        (|it| it.tensor.dtype = [1, 8], "holds uint8"),
        (|it| it.tensor.dtype = [0, 32], "holds i32, not f32"),
        (|it| it.tensor.ndim = 99, "99 dims"),
        (|it| it.tensor.ndim = -1, "-1 dims"),
        (|it| it.tensor.shape = ptr::null(), "shape pointer is null"),
        (|it| it.tensor.shape = [2, -3].as_ptr(), "negative size"),
        (|it| it.tensor.strides = [3, -1].as_ptr(), "[3, -1] have a negative"),
        (|it| it.tensor.strides = [i64::MAX, 1].as_ptr(), "past any memory"),
        (|it| it.tensor.data = ptr::null_mut(), "data pointer is null"),
        (|it| it.tensor.byte_offset = 2, "not aligned"),
    ];
    for (change, cause) in cases {
        let mut sender = Sender::new(change);
        let message = sender.send(&cpu()).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
        assert_eq!(sender.deletions(), 1, "{cause}");
    }
    // SAFETY: null is allowed.
    assert!(unsafe { DlPack::from_raw(ptr::null_mut()).is_err() && DlPack::from_legacy_raw(ptr::null_mut()).is_err() });
}

#[test]
fn a_device_without_addresses_refuses_both_ways() -> Result<()> {
    let device = Device::<Cpu>::from_runtime(gpu_cpu::simulate(Cpu::devices()?.remove(0)));
    let mut sender = Sender::new(|_| ());
    assert_eq!((sender.send(&device).unwrap_err().kind(), sender.deletions()), (ErrorKind::Unsupported, 1));
    assert_eq!(Tensor::<_, f32>::zeros(&device, &[1])?.to_dlpack().unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn an_export_describes_a_view_and_holds_its_memory_until_it_is_deleted() -> Result<()> {
    let device = cpu();
    let view = Tensor::from_slice(&device, &[2, 3], &[0, 1, 2, 3, 4, 5])?.transpose(0, 1)?.slice(0, 1..)?;
    let managed = view.to_dlpack()?.into_raw().cast::<Versioned>();
    drop(view);
    // SAFETY: the structure is read before its deleter is called.
    unsafe {
        let Versioned { version, flags, tensor, deleter, .. } = managed.read();
        assert_eq!((version[0], flags, tensor.device, tensor.ndim, tensor.byte_offset), (1, 0, [1, 0], 2, 0));
        assert_eq!([tensor.shape, tensor.strides].map(|sizes| slice::from_raw_parts(sizes, 2)), [[2, 2], [1, 3]]);
        assert_eq!(slice::from_raw_parts(tensor.data.cast::<i32>(), 5), [1, 2, 3, 4, 5]);
        assert_ne!(device.memory_usage().used, 0);
        deleter.unwrap()(managed);
    }
    assert_eq!(device.memory_usage().used, 0);
    Ok(())
}

#[test]
fn every_type_has_its_code_and_comes_back() -> Result<()> {
    use DType::{Bf16, Bool, F16, F32, F64, I32, I64, U32};
    let codes = [(F32, 2), (F64, 2), (F16, 2), (Bf16, 4), (I32, 0), (I64, 0), (U32, 1), (Bool, 6)];
    assert_eq!(codes.map(|(dtype, _)| dtype), DType::ALL);
    for (dtype, code) in codes {
        let bytes: Vec<_> = (0..3 * dtype.size()).map(|at| at as u8 % 2).collect();
        let managed = AnyTensor::from_bytes(&cpu(), dtype, &[3], &bytes)?.to_dlpack()?.into_raw();
        // SAFETY: the structure is valid, and is handed on once.
        let back = unsafe {
            let tensor = (*managed.cast::<Versioned>()).tensor;
            assert_eq!((tensor.dtype, tensor.lanes), ([code, 8 * dtype.size() as u8], 1));
            AnyTensor::from_dlpack(&cpu(), DlPack::from_raw(managed)?)?
        };
        assert_eq!((back.dtype(), back.to_bytes()?), (dtype, bytes));
    }
    Ok(())
}

#[test]
fn the_legacy_structure_goes_both_ways() -> Result<()> {
    let (device, sender) = (cpu(), Sender::new(|_| ()));
    let mut legacy =
        Legacy { tensor: sender.managed.tensor, context: sender.managed.context, deleter: Some(count_legacy) };
    let given: *mut c_void = (&raw mut legacy).cast();
    // SAFETY: the sender outlives the tensor, and the exported structure is read before its deleter is called.
    unsafe {
        let tensor = Tensor::<_, f32>::from_dlpack(&device, DlPack::from_legacy_raw(given)?)?;
        let expanded = tensor.unsqueeze(0)?.expand(&[2, 2, 3])?.to_dlpack()?;
        assert!(expanded.into_legacy_raw().unwrap_err().to_string().contains("read-only"));
        let exported = tensor.to_dlpack()?.into_legacy_raw()?.cast::<Legacy>();
        drop(tensor);
        assert_eq!(((*exported).tensor.data, sender.deletions()), (legacy.tensor.data, 0));
        (*exported).deleter.unwrap()(exported);
    }
    assert_eq!(sender.deletions(), 1);
    Ok(())
}
