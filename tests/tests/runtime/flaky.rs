//! A driver that fails when it is told to, and notices what the runtime leaks or frees too early.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpu_core::internal::{Binding, Dispatch, Driver, Runtime};
use gpu_core::{DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::Kernel;

use crate::Device;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Allocate,
    Upload,
    Download,
    Compile,
    Launch,
    Record,
    Replay,
    Wait,
    Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// One call is out of memory.
    Once,
    /// So are all of its kind, until the user has seen the error.
    UntilReported,
    /// Every call fails from then on.
    Lost,
}

/// Which calls fail.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Plan {
    #[default]
    None,
    /// The failure starts after so many more calls.
    After(usize, Failure),
    Failing(Call, Failure),
    /// So many more kernels compile.
    Compile(usize),
}

#[derive(Clone, Copy)]
pub enum Object {
    Memory,
    Program,
    Recording,
}

#[derive(Default)]
pub struct Controls {
    pub plan: Mutex<Plan>,
    /// The call at which the last failure started.
    pub failed: Mutex<Option<Call>>,
    alive: [AtomicUsize; 3],
    /// Objects that were dropped with no wait after their last use.
    pub freed_in_flight: AtomicUsize,
    waits: AtomicUsize,
    /// For each launch of the last recording, the bytes that it binds and the launches that it waits for.
    pub recorded: Mutex<Vec<(usize, Vec<usize>)>>,
}

impl Controls {
    pub fn open(self: &Arc<Self>) -> Result<Device> {
        Ok(Device::from_runtime(Runtime::new(Flaky { inner: gpu_cpu::driver(), controls: self.clone() })))
    }

    pub fn set(&self, plan: Plan) {
        *self.plan.lock().unwrap() = plan;
    }

    pub fn alive(&self, kind: Object) -> usize {
        self.alive[kind as usize].load(SeqCst)
    }

    fn admit(&self, call: Call) -> Result<()> {
        let mut plan = self.plan.lock().unwrap();
        let (next, failure) = match *plan {
            Plan::After(0, failure) => (Plan::Failing(call, failure), Some(failure)),
            Plan::After(calls, failure) => (Plan::After(calls - 1, failure), None),
            Plan::Failing(_, Failure::Lost) => (*plan, Some(Failure::Lost)),
            Plan::Failing(kind, Failure::UntilReported) if kind == call => (*plan, Some(Failure::UntilReported)),
            Plan::Compile(0) if call == Call::Compile => (*plan, Some(Failure::UntilReported)),
            Plan::Compile(kernels) if call == Call::Compile => (Plan::Compile(kernels - 1), None),
            _ => (*plan, None),
        };
        *plan = next;
        let Some(failure) = failure else { return Ok(()) };
        self.failed.lock().unwrap().get_or_insert(call);
        let kind = if failure == Failure::Lost { ErrorKind::DeviceLost } else { ErrorKind::OutOfMemory };
        Err(Error::new(kind, format!("injected into {call:?}")))
    }
}

/// One of the driver's objects.
pub struct Tracked<T> {
    inner: T,
    kind: Object,
    /// The number of waits after which the queue is done with it.
    free_from: Arc<AtomicUsize>,
    /// The same for all that a recording uses.
    parts: Vec<Arc<AtomicUsize>>,
    controls: Arc<Controls>,
}

impl<T> Tracked<T> {
    fn used(&self) -> &T {
        let next_wait = self.controls.waits.load(SeqCst) + 1;
        self.parts.iter().chain([&self.free_from]).for_each(|free_from| free_from.store(next_wait, SeqCst));
        &self.inner
    }
}

impl<T> Drop for Tracked<T> {
    fn drop(&mut self) {
        self.controls.alive[self.kind as usize].fetch_sub(1, SeqCst);
        let is_early = self.controls.waits.load(SeqCst) < self.free_from.load(SeqCst);
        self.controls.freed_in_flight.fetch_add(is_early.into(), SeqCst);
    }
}

struct Flaky<D> {
    inner: D,
    controls: Arc<Controls>,
}

impl<D> Flaky<D> {
    fn track<T>(&self, kind: Object, inner: T, parts: Vec<Arc<AtomicUsize>>) -> Tracked<T> {
        self.controls.alive[kind as usize].fetch_add(1, SeqCst);
        Tracked { inner, kind, free_from: Arc::default(), parts, controls: self.controls.clone() }
    }
}

fn bindings<'a, M>(buffers: &[Binding<'a, Tracked<M>>]) -> Vec<Binding<'a, M>> {
    buffers.iter().map(|buffer| buffer.with_memory(buffer.memory.used())).collect()
}

impl<D: Driver> Driver for Flaky<D> {
    type Memory = Tracked<D::Memory>;
    type Program = Tracked<D::Program>;
    type Recording = Tracked<D::Recording>;
    type Timestamp = D::Timestamp;

    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn allocate(&self, bytes: usize) -> Result<Self::Memory> {
        self.controls.admit(Call::Allocate)?;
        Ok(self.track(Object::Memory, self.inner.allocate(bytes)?, Vec::new()))
    }

    unsafe fn upload(&self, to: &Self::Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        self.controls.admit(Call::Upload)?;
        // SAFETY: the caller's conditions are the same.
        unsafe { self.inner.upload(to.used(), offset, bytes) }
    }

    unsafe fn download(&self, from: &Self::Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.controls.admit(Call::Download)?;
        // SAFETY: the caller's conditions are the same.
        unsafe { self.inner.download(from.used(), offset, bytes) }
    }

    fn compile(&self, kernel: &Kernel) -> Result<Self::Program> {
        self.controls.admit(Call::Compile)?;
        Ok(self.track(Object::Program, self.inner.compile(kernel)?, Vec::new()))
    }

    unsafe fn launch(
        &self,
        program: &Self::Program,
        groups: u32,
        buffers: &[Binding<'_, Self::Memory>],
        arguments: &[u64],
    ) -> Result<()> {
        self.controls.admit(Call::Launch)?;
        // SAFETY: the caller's conditions are the same.
        unsafe { self.inner.launch(program.used(), groups, &bindings(buffers), arguments) }
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Self::Program, Self::Memory>]) -> Result<Self::Recording> {
        self.controls.admit(Call::Record)?;
        let cost = |it: &Dispatch<'_, _, _>| (it.buffers.iter().map(|buffer| buffer.bytes).sum(), it.after.to_vec());
        *self.controls.recorded.lock().unwrap() = dispatches.iter().map(cost).collect();
        let (mut inner, mut parts) = (Vec::new(), Vec::new());
        for &Dispatch { program, groups, ref buffers, arguments, after } in dispatches {
            inner.push(Dispatch { program: &program.inner, groups, buffers: bindings(buffers), arguments, after });
            parts.extend(buffers.iter().map(|buffer| &buffer.memory.free_from).chain([&program.free_from]).cloned());
        }
        // SAFETY: the caller's conditions are the same.
        Ok(self.track(Object::Recording, unsafe { self.inner.record(&inner) }?, parts))
    }

    unsafe fn replay(&self, recording: &Self::Recording) -> Result<()> {
        self.controls.admit(Call::Replay)?;
        // SAFETY: the caller's conditions are the same.
        unsafe { self.inner.replay(recording.used()) }
    }

    fn wait(&self) -> Result<()> {
        self.controls.waits.fetch_add(1, SeqCst);
        self.inner.wait().and(self.controls.admit(Call::Wait))
    }

    fn timestamp(&self) -> Result<D::Timestamp> {
        self.controls.admit(Call::Timestamp).and_then(|()| self.inner.timestamp())
    }

    fn elapsed(&self, start: &D::Timestamp, end: &D::Timestamp) -> Result<Duration> {
        self.inner.elapsed(start, end)
    }
}
