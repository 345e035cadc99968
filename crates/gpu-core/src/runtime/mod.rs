//! One open device: its driver, and the state that all backends keep in the same way.

mod access;
mod buffer;
mod bystanders;
mod capture;
mod erased;
mod history;
mod ledger;
mod pool;
mod sharing;
mod skipped;
mod taint;
pub(crate) mod testing;
mod update;

use std::any::Any;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use foldhash::fast::RandomState;
use gpu_ir::Target;
use gpu_ir::code::Kernel;

pub(crate) use self::access::{Access, BoundBlock, Role};
pub(crate) use self::buffer::Buffer;
pub(crate) use self::bystanders::{LeftOut, Work};
pub(crate) use self::capture::{
    Capture, Captured, Cut, HostWork, Noted, Refresh, Use, capture, describe, is_recording, position_of, rehearse,
};
pub use self::capture::{forbid, unrecorded};
pub(crate) use self::erased::{Bindings, ErasedDriver, Opaque, typed};
pub(crate) use self::history::{History, count_writes, spread};
pub(crate) use self::ledger::{LEDGER_SLOTS, RECORD_BYTES};
pub(crate) use self::pool::Block;
pub use self::pool::MemoryUsage;
pub(crate) use self::taint::Taint;
use crate::backend::Driver;
use crate::streamed::Streamed;
use crate::{DeviceInfo, Error, Precision, Result, refuse};

/// Far more kernels than a program has, unless it compiles in a number that keeps changing.
const MAX_PROGRAMS: usize = 4096;

type Observer = dyn Fn(&Kernel) -> Result<()> + Send + Sync;

/// One open device, whatever its backend.
pub struct Runtime {
    pool: Arc<Mutex<pool::Pool>>,
    releasing: Mutex<()>,
    ledger: ledger::Ledger,
    watches: bystanders::Watches,
    lost: OnceLock<Error>,
    programs: Mutex<HashMap<Vec<u8>, Arc<Opaque>, RandomState>>,
    deterministic: AtomicBool,
    precision: Mutex<Precision>,
    observer: Option<Box<Observer>>,
    #[cfg(feature = "testing")]
    testing: testing::Testing,
    // Last, so that it outlives what it made.
    driver: Box<dyn ErasedDriver>,
}

/// The arguments of [`Runtime::launch`].
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub program: &'a Arc<Opaque>,
    pub groups: u32,
    pub buffers: &'a [BoundBlock],
    pub arguments: &'a [u64],
    pub check: Option<Check>,
}

/// The parameters through which a kernel reports a bad index. Its slot is filled in as it is queued.
#[derive(Clone, Copy)]
pub(crate) struct Check {
    /// The position of the ledger among the buffers.
    pub buffer: usize,
    /// That of the slot's first word among the arguments.
    pub argument: usize,
}

impl Check {
    pub fn aim(self, arguments: &mut [u64], slot: usize) {
        arguments[self.argument] = (slot * RECORD_BYTES / size_of::<u32>()) as u64;
    }
}

/// No lock is held while a caller's code runs, so what it guards is whole even after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Runtime {
    /// Takes over a driver.
    pub fn new(driver: impl Driver) -> Self {
        Self {
            pool: Arc::default(),
            releasing: Mutex::default(),
            ledger: ledger::Ledger::default(),
            watches: bystanders::Watches::default(),
            lost: OnceLock::new(),
            programs: Mutex::default(),
            deterministic: AtomicBool::new(false),
            precision: Mutex::default(),
            observer: None,
            #[cfg(feature = "testing")]
            testing: testing::Testing::default(),
            driver: Box::new(driver),
        }
    }

    /// The same device, which shows each kernel to `observer` before it is compiled.
    #[must_use]
    pub fn observed_by(mut self, observer: impl Fn(&Kernel) -> Result<()> + Send + Sync + 'static) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        self.driver.info()
    }

    /// What its kernels can use.
    pub fn target(&self) -> &Target {
        &self.info().target
    }

    /// The workgroup size for a kernel that has no reason to prefer another.
    pub fn workgroup_size(&self) -> u32 {
        1 << self.target().max_workgroup_size.min(256).ilog2()
    }

    /// Whether every op must give the same bits on every run.
    pub fn is_deterministic(&self) -> bool {
        self.deterministic.load(Ordering::Relaxed)
    }

    /// How `f32` matrices are multiplied.
    pub fn matmul_precision(&self) -> Precision {
        *lock(&self.precision)
    }

    /// Waits for the queue, and reports this thread's first bad index, unless a read has.
    pub fn wait(&self) -> Result<()> {
        forbid("waiting for the device")?;
        self.driver.wait()?;
        self.require_alive()?;
        self.report_own_fault()
    }

    /// The driver, which must be that of the backend with this title.
    pub fn driver_as<D: Driver>(&self, title: &str) -> Result<&D> {
        let Some(driver) = (&*self.driver as &dyn Any).downcast_ref() else {
            refuse!("{} is a {} device, not a {title} one", self.info().name, self.info().backend)
        };
        Ok(driver)
    }

    /// The driver's stream, if it has one.
    pub fn streamed(&self) -> Option<&dyn Streamed> {
        self.driver.streamed()
    }

    pub(crate) fn set_deterministic(&self, deterministic: bool) {
        self.deterministic.store(deterministic, Ordering::Relaxed);
    }

    pub(crate) fn set_matmul_precision(&self, precision: Precision) {
        *lock(&self.precision) = precision;
    }

    pub(crate) fn driver(&self) -> &dyn ErasedDriver {
        &*self.driver
    }

    pub(crate) fn compiled_kernels(&self) -> usize {
        lock(&self.programs).len()
    }

    /// The program with this key, built and compiled on first use.
    pub(crate) fn program(&self, key: &[u8], build: impl FnOnce() -> Result<Kernel>) -> Result<Arc<Opaque>> {
        self.cached_program(key, || {
            let kernel = build()?;
            if let Some(observer) = &self.observer {
                observer(&kernel)?;
            }
            self.with_room(|| self.driver.compile(&kernel))
        })
    }

    pub(crate) fn cached_program(
        &self,
        key: &[u8],
        compile: impl FnOnce() -> Result<Box<Opaque>>,
    ) -> Result<Arc<Opaque>> {
        if let Some(program) = lock(&self.programs).get(key) {
            return Ok(program.clone());
        }
        // Compiling takes long, so threads that race here each compile, and the first to finish wins.
        let program = compile()?;
        if self.compiled_kernels() >= MAX_PROGRAMS {
            self.forget_programs()?;
        }
        Ok(lock(&self.programs).entry(key.to_vec()).or_insert_with(|| program.into()).clone())
    }

    /// Drops every program that no launch or recording has in hand. One with a weak reference stays too, since its
    /// thread could launch it after the wait.
    fn forget_programs(&self) -> Result<()> {
        let _idle: Vec<_> = lock(&self.programs).extract_if(|_, program| Arc::get_mut(program).is_some()).collect();
        // Queued work may still use them, so they are dropped after this.
        self.driver.wait()
    }

    /// The one way by which a kernel reaches the driver, so that a recording sees them all.
    ///
    /// # Safety
    /// As for [`Driver::launch`].
    pub(crate) unsafe fn launch(&self, call: Call<'_>) -> Result<()> {
        self.require_alive()?;
        if update::hold_back(self, call) {
            return Ok(());
        }
        // SAFETY: the caller's conditions are the same.
        self.watched(call.buffers, Work::Kernel, || capture::note(self, call, || unsafe { self.queue(call) }))
    }

    unsafe fn queue(&self, Call { program, groups, buffers, arguments, check }: Call<'_>) -> Result<()> {
        let bindings: Bindings<_> = buffers.iter().map(|bound| bound.block.binding(bound.bytes)).collect();
        let launch = |arguments: &[u64]| {
            // SAFETY: the caller's conditions are the same, and a slot lies within the ledger.
            self.with_room(|| unsafe { self.driver.launch(&**program, groups, &bindings, arguments) })
        };
        let taint = match check {
            None => launch(arguments).map(|()| None)?,
            Some(check) => {
                let (mut slots, mut arguments) = (self.free_slots(1)?, arguments.to_vec());
                let slot = slots.next();
                check.aim(&mut arguments, slot);
                launch(&arguments)?;
                Some(Taint::of_slot(slots.take(1), slot))
            }
        };
        if count_writes(buffers) || taint.is_some() {
            spread(buffers.iter().map(|bound| (&bound.block.history, &bound.access)), taint);
        }
        Ok(())
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // A wait that fails leaves nothing in flight either, and there is no one to tell.
        _ = self.driver.wait();
    }
}
