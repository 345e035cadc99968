//! Work that is recorded once, and queued again at the cost of one call.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::backend::{Binding, Dispatch};
use crate::error::op;
use crate::runtime::{Block, Capture, Opaque, Runtime, capture, forbid, lock};
use crate::{Backend, Device, Result};

impl<B: Backend> Device<B> {
    /// Runs `body` once, and keeps the work that it queued, to be [replayed](Recording::replay).
    ///
    /// A replay runs the same kernels on the same memory. So it sees what the tensors hold by then, and overwrites
    /// those that `body` made. Random generators and optimizers advance, since their state is on the device. All that
    /// the host knew is fixed: shapes, numbers, uploaded data, and the branches that it took.
    ///
    /// ```
    /// # use gpu_core::{Device, Tensor};
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let input = Tensor::new(&device, &[1.0f32, 2.0])?;
    /// let (recording, output) = device.record(|| (&input * &input)? + 1.0)?;
    /// assert_eq!(output.to_vec()?, [2.0, 5.0]);
    ///
    /// input.copy_from_slice(&[3.0, 4.0])?;
    /// recording.replay()?;
    /// assert_eq!(output.to_vec()?, [10.0, 17.0]);
    /// # Ok::<(), gpu_core::Error>(())
    /// ```
    ///
    /// All that this thread queues meanwhile is recorded, and nothing else: other threads may go on using the device.
    ///
    /// # Errors
    /// Those of `body`, inside which these are refused: reading a tensor, and so the ops whose result's size depends on
    /// the data; waiting; timestamps; another device; another recording; and more than 2²⁰ kernel launches. What `body`
    /// has queued runs even if no recording comes of it.
    pub fn record<R>(&self, body: impl FnOnce() -> Result<R>) -> Result<(Recording, R)> {
        op("record", || forbid("another recording"))?;
        let (captured, result) = capture(self.runtime(), body);
        let passed_on = captured.fault_record.iter().try_for_each(|record| self.runtime().adopt_fault(record));
        let result = result?;
        Ok((op("record", || passed_on.and_then(|()| Recording::new(self.runtime(), captured)))?, result))
    }
}

/// The work of one call of [`Device::record`]: a CUDA graph, a Vulkan command buffer or a Level Zero command list.
///
/// It keeps the memory of every tensor that it uses until it is dropped, which waits for the device.
pub struct Recording {
    /// The driver's, unless nothing was queued. The lock keeps a replay and its faults together.
    commands: Mutex<Option<Box<Opaque>>>,
    /// One for each launch.
    programs: Vec<Arc<Opaque>>,
    fault_record: Option<Arc<Block>>,
    written: Vec<Arc<Block>>,
    _blocks: Vec<Arc<Block>>,
    // Last, since it may close the driver.
    runtime: Arc<Runtime>,
}

impl Recording {
    fn new(runtime: &Arc<Runtime>, captured: Capture) -> Result<Self> {
        let Capture { launches, blocks, written, fault_record, .. } = captured;
        let bind = |&(position, bytes): &(usize, usize)| Binding { memory: &*blocks[position].memory, bytes };
        let dispatches: Vec<_> = (launches.iter())
            .map(|launch| Dispatch {
                program: &*launch.program,
                groups: launch.groups,
                buffers: launch.buffers.iter().map(bind).collect(),
                arguments: &launch.arguments,
            })
            .collect();
        // SAFETY: each was a valid launch whatever its tensors held, and they and the programs are kept.
        let record = || runtime.with_room(|| unsafe { runtime.driver().record(&dispatches) });
        let commands = Mutex::new((!launches.is_empty()).then(record).transpose()?);
        let programs = launches.into_iter().map(|launch| launch.program).collect();
        let written = written.into_iter().map(|position| blocks[position].clone()).collect();
        Ok(Self { commands, programs, fault_record, written, _blocks: blocks, runtime: runtime.clone() })
    }

    /// Queues the recorded work again, from any thread. No other thread's work runs in the middle of it.
    ///
    /// A bad index that it meets is reported by this thread's next read or wait.
    pub fn replay(&self) -> Result<()> {
        op("replay", || {
            forbid("a replay")?;
            let commands = lock(&self.commands);
            let Some(commands) = &*commands else { return Ok(()) };
            let runtime = &self.runtime;
            runtime.require_alive()?;
            // This may allocate, so it comes while a failure still changes nothing.
            self.fault_record.iter().try_for_each(|_| runtime.fault_record().map(drop))?;
            // SAFETY: the memory and the programs are alive, and `drop` waits.
            runtime.with_room(|| unsafe { runtime.driver().replay(&**commands) })?;
            self.written.iter().for_each(|block| block.mark_written());
            let passed_on = self.fault_record.iter().try_for_each(|record| runtime.adopt_fault(record));
            passed_on.map_err(|error| runtime.lose(&error))
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // A wait that fails leaves nothing in flight either.
        _ = self.runtime.driver().wait();
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("launches", &self.programs.len()).finish_non_exhaustive()
    }
}
