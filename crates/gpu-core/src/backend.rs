//! What a backend implements: finding devices, and running kernels on one.

use std::fmt::Debug;
use std::time::Duration;

use gpu_ir::Target;
use gpu_ir::code::Kernel;

use crate::Result;
use crate::dlpack::Addressed;
use crate::product::Product;
use crate::runtime::Runtime;
use crate::streamed::Streamed;

/// A family of devices, such as CUDA's or Vulkan's. Code that is generic over it runs on all of them.
///
/// Only this library's backend crates implement it, so it can gain items.
pub trait Backend: Copy + Debug + Send + Sync + 'static {
    /// The name, in lower case: `"cuda"`.
    const NAME: &'static str;

    /// The usable devices, best first and never none. Their positions are the indices for
    /// [`Device::open`](crate::Device::open).
    ///
    /// # Errors
    /// [`Unavailable`](crate::ErrorKind::Unavailable), with the reason, if there is no driver or no usable device.
    fn devices() -> Result<Vec<DeviceInfo>>;

    /// Opens a device: `Runtime::new` of the backend's [`Driver`].
    #[doc(hidden)]
    fn open_runtime(index: usize) -> Result<Runtime>;
}

/// What kind of hardware a device is, in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    DiscreteGpu,
    /// A GPU that shares the host's memory.
    IntegratedGpu,
    /// The host's cores, used directly.
    Cpu,
    /// A GPU driver that runs on the host's cores.
    Software,
}

/// A device's name, size and capabilities.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The [name](Backend::NAME) of the backend that drives it.
    pub backend: &'static str,
    /// The name that its driver reports.
    pub name: String,
    /// Its driver and the version, as far as that says. It is empty for the CPU.
    pub driver: String,
    /// What kind of hardware it is.
    pub kind: DeviceKind,
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes in the largest tensor.
    pub max_allocation: u64,
    /// Multiprocessors or cores; an estimate where the driver does not say.
    pub compute_units: u32,
    /// Bytes of the cache that they share, if the driver says.
    #[doc(hidden)]
    pub reported_cache: Option<u64>,
    /// The most workgroups of one driver launch. Larger launches are split.
    #[doc(hidden)]
    pub max_workgroups: u32,
    /// What its kernels can use.
    pub target: Target,
}

impl DeviceInfo {
    /// A device with Vulkan's guaranteed limits, for a backend to fill in.
    #[doc(hidden)]
    pub fn new(backend: &'static str, name: String, kind: DeviceKind) -> Self {
        let (memory, max_allocation) = (128 << 20, 128 << 20);
        let target = Target::MINIMAL;
        Self {
            backend,
            name,
            driver: String::new(),
            kind,
            memory,
            max_allocation,
            compute_units: 1,
            reported_cache: None,
            max_workgroups: 65_535,
            target,
        }
    }

    /// Bytes of the cache that the compute units share. Where the driver does not say, it is a guess.
    #[doc(hidden)]
    pub fn cache_bytes(&self) -> u64 {
        self.reported_cache.unwrap_or(match self.kind {
            DeviceKind::DiscreteGpu | DeviceKind::IntegratedGpu => u64::from(self.compute_units) * (384 << 10),
            DeviceKind::Cpu | DeviceKind::Software => 32 << 20,
        })
    }
}

/// A buffer given to a launch.
#[derive(Debug)]
pub struct Binding<'a, M: ?Sized> {
    /// The allocation, bound from its start.
    pub memory: &'a M,
    /// How much of it the kernel may touch: a multiple of 4, possibly 0, and no more than was allocated.
    pub bytes: usize,
    /// Whether it is lent or borrowed, so that other code may count on the launch being queued when it returns.
    pub is_shared: bool,
}

impl<M: ?Sized> Binding<'_, M> {
    /// The same binding, with its allocation as another type.
    pub fn with_memory<'a, N: ?Sized>(&self, memory: &'a N) -> Binding<'a, N> {
        Binding { memory, bytes: self.bytes, is_shared: self.is_shared }
    }
}

/// The arguments of one [`Driver::launch`], as a recording has them.
#[derive(Debug)]
pub struct Dispatch<'a, P: ?Sized, M: ?Sized> {
    /// The kernel.
    pub program: &'a P,
    /// How many workgroups run it.
    pub groups: u32,
    /// Its buffers.
    pub buffers: Vec<Binding<'a, M>>,
    /// Its scalars.
    pub arguments: &'a [u64],
    /// The positions of earlier launches that it must follow. It may overlap any that it does not follow through these.
    pub after: &'a [usize],
}

/// One open device, with one queue. Work runs in the order of the calls that queued it, from whatever thread, and
/// each piece sees all that earlier ones wrote. No method panics or waits for ever on a lost device.
///
/// A call that gives [`OutOfMemory`](crate::ErrorKind::OutOfMemory) has queued no kernel and leaves the driver usable:
/// the runtime frees what it can, and makes the call again.
///
/// The runtime calls [`wait`](Self::wait) between the last use of a `Memory`, `Program` or `Recording` and its drop,
/// and drops them all before the driver.
pub trait Driver: Send + Sync + 'static {
    /// An allocation, freed on drop.
    type Memory: Send + Sync + 'static;
    /// A compiled kernel.
    type Program: Send + Sync + 'static;
    /// Launches that are ready to be queued any number of times.
    type Recording: Send + Sync + 'static;
    /// A point in the queue, whose time the device records. It may be dropped at any time.
    type Timestamp: Send + Sync + 'static;

    /// What the device is and can do.
    fn info(&self) -> &DeviceInfo;

    /// Allocates a positive multiple of 16 bytes, up to `max_allocation`, aligned to 16 and with any contents.
    /// A full device gives [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    fn allocate(&self, bytes: usize) -> Result<Self::Memory>;

    /// Queues a copy from the host. `bytes` is free for other use on return.
    ///
    /// # Safety
    /// The range is not empty and lies within the allocation. It need not be aligned.
    unsafe fn upload(&self, to: &Self::Memory, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Copies to the host what the memory holds after all the work queued so far.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload).
    unsafe fn download(&self, from: &Self::Memory, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Compiles a kernel that was built for this device's target. A failure carries the compiler's log.
    fn compile(&self, kernel: &Kernel) -> Result<Self::Program>;

    /// Queues from 1 to `max_workgroups` workgroups. Each argument is its bits, zero-extended.
    ///
    /// # Safety
    /// `buffers` and `arguments` match the kernel's parameters, and the kernel stays within each binding.
    unsafe fn launch(
        &self,
        program: &Self::Program,
        groups: u32,
        buffers: &[Binding<'_, Self::Memory>],
        arguments: &[u64],
    ) -> Result<()>;

    /// Prepares one or more launches, to run in order or as their [`after`](Dispatch::after) allows. Nothing is queued.
    ///
    /// # Safety
    /// Each is as [`launch`](Self::launch) needs it, and their programs and memory outlive the result.
    unsafe fn record(&self, dispatches: &[Dispatch<'_, Self::Program, Self::Memory>]) -> Result<Self::Recording>;

    /// Queues a recording, with no other thread's work in the middle. Earlier replays of it may still be in flight.
    /// A failure that leaves part of it queued loses the device.
    ///
    /// # Safety
    /// The recording is this driver's, and no other thread is replaying it.
    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()>;

    /// Queues a matrix product in a way of the backend's own, through [`Runtime::launch_own`]. `false` leaves it to the
    /// portable kernels.
    ///
    /// # Safety
    /// The product's fields are as their docs say, and on this device.
    unsafe fn matmul(&self, _product: &Product<'_>) -> Result<bool> {
        Ok(false)
    }

    /// What DLPack needs, if other libraries can use the memory by its address.
    fn addressed(&self) -> Option<&dyn Addressed> {
        None
    }

    /// What NCCL needs, if it can queue work here.
    fn streamed(&self) -> Option<&dyn Streamed> {
        None
    }

    /// Waits for all the work queued so far. Even if it fails, none of that work touches memory afterwards.
    fn wait(&self) -> Result<()>;

    /// Queues a timestamp, taken when the work before it is done.
    fn timestamp(&self) -> Result<Self::Timestamp>;

    /// Waits for `end`, and gives the device's time from `start` to it.
    fn elapsed(&self, start: &Self::Timestamp, end: &Self::Timestamp) -> Result<Duration>;
}
