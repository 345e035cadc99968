//! The handle to an open device.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use crate::runtime::{Opaque, Runtime, forbid};
use crate::{Backend, DeviceInfo, MemoryUsage, Precision, Result, require};

/// An open device of backend `B`. Clones share it, and it closes when they and all its tensors are gone.
///
/// Work queued from any thread runs in order. Opening the same hardware twice gives two devices, whose tensors do
/// not mix.
///
/// ```
/// # use gpu_core::{Device, ErrorKind, Tensor};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// device.set_memory_limit(Some(1 << 20))?;
/// let refusal = Tensor::<_, f32>::zeros(&device, &[1 << 20]).unwrap_err();
/// assert_eq!(refusal.kind(), ErrorKind::OutOfMemory);
///
/// let start = device.timestamp()?;
/// let x = Tensor::<_, f32>::zeros(&device, &[1024])?;
/// println!("{} took {:?}", device.info().name, device.timestamp()?.since(&start)?);
/// assert_eq!(device.memory_usage().used, 4096);
///
/// drop(x);
/// device.release_cached_memory()?;
/// assert_eq!((device.memory_usage().cached, device.memory_usage().peak), (0, 4096));
/// device.reset_peak_memory();
/// assert_eq!(device.memory_usage().peak, 0);
/// # Ok::<(), gpu_core::Error>(())
/// ```
pub struct Device<B> {
    runtime: Arc<Runtime>,
    backend: PhantomData<B>,
}

impl<B: Backend> Device<B> {
    /// Opens the device at this position in [`Backend::devices`]; 0 is the best.
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), with the reason, if there is no driver or no such device.
    pub fn open(index: usize) -> Result<Self> {
        B::open_runtime(index).map(Self::from_runtime)
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        self.runtime.info()
    }

    /// Waits for all the work queued so far.
    ///
    /// # Errors
    /// Reports, once, a bad index that an op called from this thread has met, unless a read has given this thread the
    /// error. The values that come from it stay errors to read.
    pub fn wait(&self) -> Result<()> {
        self.runtime.wait()
    }

    /// Makes every op give the same bits on every run, at some cost in speed. It is off at first.
    ///
    /// It applies to the later calls of every thread that shares the device, and not to earlier recordings.
    pub fn set_deterministic(&self, deterministic: bool) {
        self.runtime.set_deterministic(deterministic);
    }

    /// Whether [deterministic mode](Self::set_deterministic) is on.
    pub fn is_deterministic(&self) -> bool {
        self.runtime.is_deterministic()
    }

    /// Chooses how later calls multiply `f32` matrices. It is [`Precision::Full`] at first.
    ///
    /// It applies to every thread that shares the device, and not to earlier recordings.
    pub fn set_matmul_precision(&self, precision: Precision) {
        self.runtime.set_matmul_precision(precision);
    }

    /// What [`set_matmul_precision`](Self::set_matmul_precision) chose.
    pub fn matmul_precision(&self) -> Precision {
        self.runtime.matmul_precision()
    }

    /// Marks this point in the queue, without waiting.
    pub fn timestamp(&self) -> Result<Timestamp> {
        forbid("a timestamp")?;
        Ok(Timestamp {
            mark: self.runtime.with_room(|| self.runtime.driver().timestamp())?,
            runtime: self.runtime.clone(),
        })
    }

    /// How much memory its tensors take.
    pub fn memory_usage(&self) -> MemoryUsage {
        self.runtime.memory_usage()
    }

    /// Lowers the [`peak`](MemoryUsage::peak) to what is used now, to measure that of the work that follows.
    pub fn reset_peak_memory(&self) {
        self.runtime.reset_peak_memory();
    }

    /// Keeps used and cached memory together within so many bytes. A tensor that would pass the limit is an
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) error, and those that exist stay. There is no limit at first.
    pub fn set_memory_limit(&self, bytes: Option<u64>) -> Result<()> {
        self.runtime.set_memory_limit(bytes)
    }

    /// What [`set_memory_limit`](Self::set_memory_limit) chose.
    pub fn memory_limit(&self) -> Option<u64> {
        self.runtime.memory_limit()
    }

    /// Gives the memory that the pool is keeping for reuse back to the driver. If there is any, it waits first.
    pub fn release_cached_memory(&self) -> Result<()> {
        self.runtime.release_cached_memory()
    }

    /// How many compiled kernels the device holds. It stops growing once a program has run each of its ops; at 4,096,
    /// all are dropped but those of recordings and of recent elementwise ops.
    pub fn compiled_kernels(&self) -> usize {
        self.runtime.compiled_kernels()
    }

    #[doc(hidden)]
    pub fn from_runtime(runtime: impl Into<Arc<Runtime>>) -> Self {
        Self { runtime: runtime.into(), backend: PhantomData }
    }

    #[doc(hidden)]
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }
}

impl<B> Clone for Device<B> {
    fn clone(&self) -> Self {
        Self { runtime: self.runtime.clone(), backend: PhantomData }
    }
}

/// Two handles are equal if they come from one call of [`open`](Device::open), so that their tensors mix.
impl<B> PartialEq for Device<B> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.runtime, &other.runtime)
    }
}

impl<B> Eq for Device<B> {}

impl<B> fmt::Debug for Device<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.runtime.info();
        f.debug_struct("Device").field("backend", &info.backend).field("name", &info.name).finish()
    }
}

/// A point in a device's queue, from [`Device::timestamp`].
pub struct Timestamp {
    // Dropped before the runtime, which may close the driver.
    mark: Box<Opaque>,
    runtime: Arc<Runtime>,
}

impl Timestamp {
    /// Waits for this point, and gives the time that the device took to get here from an earlier one.
    pub fn since(&self, earlier: &Self) -> Result<Duration> {
        require!(Arc::ptr_eq(&self.runtime, &earlier.runtime), "the timestamps are from different devices");
        forbid("waiting for a timestamp")?;
        self.runtime.driver().elapsed(&*earlier.mark, &*self.mark)
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timestamp").finish_non_exhaustive()
    }
}
