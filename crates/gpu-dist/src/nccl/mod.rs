//! NCCL, on the device's stream.
//!
//! The host does not wait for the tensors' collectives: a watchdog does, and gives them up if they fail or take too long.
//! The ranks' notes go through a second communicator on a second stream, so comparing them waits for no kernel either.
//! All ranks use the two in the same order, as NCCL requires.

mod api;
mod comms;
mod ids;
mod store;

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use gpu_core::internal::{Mark, RawTensor, Runtime};
use gpu_core::{DType, Error, ErrorKind, Result, refuse};

use self::api::{Comm, SUM, UINT8, UniqueId, summed_type};
use self::comms::{Comms, Role, stream_of};
pub(crate) use self::ids::share_ids;
use crate::launcher::Place;
use crate::link::{Link, Transfers};
use crate::waiting::{no_answer, poll};

pub(crate) const NAME: &str = "NCCL";

const WATCHDOG_SLEEP: Duration = Duration::from_millis(5);

pub(crate) struct Nccl {
    comms: Arc<Comms>,
    ranks: usize,
    /// The device of the notes.
    second: Arc<Runtime>,
    /// Takes the end of each collective, and its timeout.
    watchdog: Sender<(Mark, Duration)>,
}

impl Nccl {
    pub fn join(runtime: &Arc<Runtime>, place: Place, ids: [UniqueId; 2], timeout: Duration) -> Result<Self> {
        let second = Arc::new(stream_of(runtime).second_queue()?);
        let comms = Arc::new(Comms::join(runtime, place, ids, timeout).inspect_err(|_| crate::mpi::abandon())?);
        let (watchdog, marks) = mpsc::channel();
        let (watched, link) = (Arc::downgrade(&comms), Self { comms, ranks: place.ranks, second, watchdog });
        thread::Builder::new().name("NCCL watchdog".into()).spawn(move || watch(&watched, &marks))?;
        Ok(link)
    }

    fn queue_watched(&self, timeout: Duration, calls: impl FnMut(Comm, *mut c_void) -> Result<bool>) -> Result<()> {
        let (comms, stream) = (&self.comms, stream_of(&self.comms.runtime));
        comms.unfinished.fetch_add(1, SeqCst);
        let mark = comms.queue(Role::Tensors, stream, timeout, calls).and_then(|()| stream.mark());
        // A watchdog that has ended has aborted too, which the next call reports.
        _ = self.watchdog.send((mark.map_err(|error| comms.abort(error))?, timeout));
        Ok(())
    }
}

/// A collective's time counts from the end of the one before it.
fn watch(comms: &std::sync::Weak<Comms>, marks: &Receiver<(Mark, Duration)>) {
    for (is_reached, timeout) in marks {
        let (Some(comms), start) = (comms.upgrade(), Instant::now()) else { return };
        loop {
            let cause = match comms.progress(Role::Tensors).and_then(|_| is_reached()) {
                Ok(true) => break,
                Ok(false) if start.elapsed() < timeout => {
                    thread::sleep(WATCHDOG_SLEEP);
                    continue;
                }
                Ok(false) => no_answer("another rank", timeout),
                Err(error) => error,
            };
            crate::mpi::abandon();
            comms.abort(cause);
            return;
        }
        comms.unfinished.fetch_sub(1, SeqCst);
    }
}

impl Link for Nccl {
    fn name(&self) -> &'static str {
        NAME
    }

    fn gather(&mut self, own: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        let (comms, stream, words) = (&self.comms, stream_of(&self.second), own.len() / size_of::<u32>());
        let from = RawTensor::from_bytes(&self.second, DType::U32, &[words], own)?;
        let to = from.new_uninitialized(DType::U32, &[self.ranks, words])?;
        let gather = |comm, on| {
            // SAFETY: `to` has room for the bytes of all ranks, and the memory of both is reused only on this stream.
            comms.nccl.check(unsafe {
                (comms.nccl.all_gather)(stream.address(&from), stream.address(&to), own.len(), UINT8, comm, on)
            })
        };
        let arrive = || {
            comms.queue(Role::Notes, stream, timeout, gather)?;
            let is_reached = stream.mark()?;
            // In this order, since an abort ends the kernel too.
            let has_arrived =
                poll(timeout, || is_reached().and_then(|is_reached| comms.progress(Role::Notes).map(|_| is_reached)))?;
            if has_arrived { Ok(()) } else { Err(no_answer("another rank", timeout)) }
        };
        arrive().map_err(|error| comms.abort(error))?;
        to.to_bytes()
    }

    unsafe fn exchange(
        &mut self,
        from: &RawTensor,
        to: &RawTensor,
        transfers: &Transfers,
        timeout: Duration,
    ) -> Result<()> {
        let (nccl, stream) = (self.comms.nccl, stream_of(&self.comms.runtime));
        if transfers.sends.iter().chain(&transfers.receives).all(|bytes| bytes.is_empty()) {
            return Ok(());
        }
        let (from, to) = (stream.address(from), stream.address(to));
        self.queue_watched(timeout, |comm, on| {
            for (peer, (send, receive)) in (0 as c_int..).zip(transfers.sends.iter().zip(&transfers.receives)) {
                if !send.is_empty() {
                    // SAFETY: the caller's promise, and a tensor's memory is reused only by later work on this stream.
                    nccl.check(unsafe {
                        (nccl.send)(from.wrapping_byte_add(send.start), send.len(), UINT8, peer, comm, on)
                    })?;
                }
                if !receive.is_empty() {
                    // SAFETY: as above.
                    nccl.check(unsafe {
                        (nccl.recv)(to.wrapping_byte_add(receive.start), receive.len(), UINT8, peer, comm, on)
                    })?;
                }
            }
            Ok(true)
        })
    }

    fn sums(&self, dtype: DType) -> bool {
        summed_type(dtype).is_some()
    }

    unsafe fn sum(&mut self, from: &RawTensor, to: &RawTensor, timeout: Duration) -> Result<()> {
        let (nccl, stream, count) = (self.comms.nccl, stream_of(&self.comms.runtime), from.len());
        let Some(dtype) = summed_type(from.dtype()) else { refuse!("NCCL is not used to sum {}", from.dtype()) };
        if count == 0 {
            return Ok(());
        }
        let (from, to) = (stream.address(from), stream.address(to));
        self.queue_watched(timeout, |comm, on| {
            // SAFETY: the caller's promise, and a tensor's memory is reused only by later work on this stream.
            nccl.check(unsafe { (nccl.all_reduce)(from, to, count, dtype, SUM, comm, on) })
        })
    }

    fn close(self: Box<Self>, timeout: Duration) {
        let comms = &self.comms;
        if poll(timeout, || comms.progress(Role::Tensors).map(|_| comms.unfinished.load(SeqCst) == 0)).unwrap_or(false)
        {
            comms.destroy(timeout);
        }
    }
}

impl Drop for Nccl {
    fn drop(&mut self) {
        self.comms.abort(Error::new(ErrorKind::Collective, "the communicator was given up"));
    }
}
