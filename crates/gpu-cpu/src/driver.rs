//! The device. Work is done by the time the call that queued it returns.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use fearless_simd::Level;
use gpu_core::internal::{Addressed, Binding, Dispatch, Driver, Product, lock};
use gpu_core::{DType, DeviceInfo, Error, ErrorKind, Result};
use gpu_ir::code::Kernel;

use crate::POISON;
use crate::access::Region;
use crate::addresses::HostAddresses;
use crate::allocation::Allocation;
use crate::compile::{Program, compile};
use crate::launch::launch;
use crate::matmul;
use crate::validate::validate;

/// What a launch runs.
#[derive(Clone)]
pub enum Task {
    Kernel(Arc<Program>),
    /// [`matmul::multiply`] in this type.
    Product(DType),
}

/// A launch with its memory found.
pub struct Ready {
    task: Task,
    groups: u32,
    regions: Vec<Region>,
    arguments: Vec<u64>,
}

impl Ready {
    /// # Safety
    /// The launch is valid, and its memory outlives the result.
    unsafe fn new(task: &Task, groups: u32, buffers: &[Binding<'_, Allocation>], arguments: &[u64]) -> Self {
        // SAFETY: the memory outlives the regions, which are used only during a turn.
        let regions = buffers.iter().map(|buffer| unsafe { Region::new(buffer.memory.start(), buffer.bytes) });
        Self { task: task.clone(), groups, regions: regions.collect(), arguments: arguments.to_vec() }
    }

    fn run(&self, _turn: &MutexGuard<'_, ()>) -> Result<()> {
        match &self.task {
            Task::Kernel(program) => launch(program, self.groups, self.regions.clone(), &self.arguments),
            Task::Product(dtype) => {
                // SAFETY: only `matmul::queue` launches this task, and nothing else runs during the turn.
                unsafe { matmul::multiply(*dtype, &self.regions, &self.arguments) };
                Ok(())
            }
        }
    }
}

pub struct Interpreter {
    info: DeviceInfo,
    /// Whether it stands in for a GPU: see [`simulate`](crate::simulate).
    strict: bool,
    level: Level,
    unallocated: Arc<AtomicU64>,
    queue: Mutex<()>,
}

impl Interpreter {
    pub fn new(info: DeviceInfo, strict: bool, level: Level) -> Self {
        Self { unallocated: Arc::new(info.memory.into()), info, strict, level, queue: Mutex::new(()) }
    }

    /// Keeps other threads' copies and launches out.
    fn turn(&self) -> MutexGuard<'_, ()> {
        lock(&self.queue)
    }
}

impl Driver for Interpreter {
    type Memory = Allocation;
    type Program = Task;
    type Recording = Vec<Ready>;
    type Timestamp = Instant;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Allocation> {
        Allocation::new(bytes, if self.strict { POISON } else { 0 }, &self.unallocated)
    }

    unsafe fn upload(&self, to: &Allocation, offset: usize, bytes: &[u8]) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: the caller keeps the range inside the allocation, and no kernel is running.
        unsafe { to.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn download(&self, from: &Allocation, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let _turn = self.turn();
        // SAFETY: as in `upload`.
        unsafe { from.start().add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn compile(&self, kernel: &Kernel) -> Result<Task> {
        validate(kernel, &self.info.target).map_err(|lack| {
            Error::new(ErrorKind::Compile, format!("kernel `{}` needs {lack}, which the device lacks", kernel.name))
        })?;
        let kernel = &*gpu_ir::internal::expand_matrices(kernel, &self.info.target)?;
        Ok(Task::Kernel(Arc::new(compile(kernel, &self.info.target, self.strict, self.level))))
    }

    unsafe fn launch(
        &self,
        task: &Task,
        groups: u32,
        buffers: &[Binding<'_, Allocation>],
        arguments: &[u64],
    ) -> Result<()> {
        if let Task::Kernel(program) = task
            && !(1..=self.info.max_workgroups).contains(&groups)
        {
            return Err(program.failure(format!("a launch of {groups} workgroups is outside the device's limits")));
        }
        // SAFETY: the caller's conditions are the same.
        unsafe { Ready::new(task, groups, buffers, arguments) }.run(&self.turn())
    }

    unsafe fn record(&self, dispatches: &[Dispatch<'_, Task, Allocation>]) -> Result<Vec<Ready>> {
        // SAFETY: the caller's conditions are the same.
        let ready = |it: &Dispatch<'_, _, _>| unsafe { Ready::new(it.program, it.groups, &it.buffers, it.arguments) };
        Ok(dispatches.iter().map(ready).collect())
    }

    unsafe fn replay(&self, recording: &Vec<Ready>) -> Result<()> {
        let turn = self.turn();
        recording.iter().try_for_each(|launch| launch.run(&turn))
    }

    unsafe fn matmul(&self, product: &Product<'_>) -> Result<bool> {
        // A stand-in for a GPU is there to run the portable kernels.
        if self.strict {
            return Ok(false);
        }
        // SAFETY: the caller's conditions are the same.
        product.in_two_passes(|plain| unsafe { matmul::queue(plain) }.map(|()| true))
    }

    fn addressed(&self) -> Option<&dyn Addressed> {
        // A stand-in for a GPU may write whole words, past the end of another library's bytes.
        if self.strict { None } else { Some(&HostAddresses) }
    }

    fn wait(&self) -> Result<()> {
        drop(self.turn());
        Ok(())
    }

    fn timestamp(&self) -> Result<Instant> {
        let _turn = self.turn();
        Ok(Instant::now())
    }

    fn elapsed(&self, start: &Instant, end: &Instant) -> Result<Duration> {
        Ok(end.duration_since(*start))
    }
}
