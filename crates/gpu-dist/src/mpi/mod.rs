//! MPI, through the host's memory. It moves only bytes, and makes no call that could wait for ever.

mod api;
mod process;

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::time::Duration;

use gpu_core::internal::RawTensor;
use gpu_core::{Error, ErrorKind, Result};

use self::api::{Api, Handle};
pub(crate) use self::process::abandon;
use crate::launcher::Place;
use crate::library::unavailable;
use crate::link::{Link, Transfers};
use crate::routes::in_a_row;
use crate::waiting::{no_answer, poll};

pub(crate) const NAME: &str = "MPI";

/// A message's length is an `int`.
const MESSAGE_BYTES: usize = 1 << 30;
/// Messages between two ranks arrive in order, so one tag does for all.
const TAG: c_int = 0;

pub(crate) struct Mpi {
    api: &'static Api,
    /// A copy of the world, which keeps these messages apart from the program's own.
    comm: Handle,
    place: Place,
}

impl Mpi {
    pub fn join(place: Place, timeout: Duration) -> Result<Self> {
        let api = process::started(place.launcher, timeout)?;
        let (world, mut rank, mut ranks) = (api.constants.world, 0, 0);
        // SAFETY: MPI has started, and writes the number.
        api.call(|mpi| unsafe { (mpi.comm_rank)(world, &mut rank) })?;
        // SAFETY: as above.
        api.call(|mpi| unsafe { (mpi.comm_size)(world, &mut ranks) })?;
        if (rank as usize, ranks as usize) != (place.rank, place.ranks) {
            let (path, own, all) = (api.path.display(), place.rank, place.ranks);
            return Err(unavailable(format!(
                "the launcher made this rank {own} of {all}, and {path} makes it {rank} of {ranks}: use the mpiexec that came \
                 with that library, give srun `--mpi=pmix` or `--mpi=pmi2`, or set GPU_MPI_LIBRARY to the launcher's own"
            )));
        }
        // MPI may write here at any time if the wait fails.
        let (comm, mut request) = (Box::into_raw(Box::new(0)), 0);
        // SAFETY: it writes the request now, and the communicator by the time that is complete.
        api.call(|mpi| unsafe { (mpi.comm_idup)(world, comm, &mut request) })?;
        if !poll(timeout, || is_complete(api, &mut request))? {
            abandon();
            return Err(no_answer("a rank that should join", timeout));
        }
        // SAFETY: it came from a box, and MPI is done with it.
        let comm = *unsafe { Box::from_raw(comm) };
        // SAFETY: both handles are valid.
        api.call(|mpi| unsafe { (mpi.comm_set_errhandler)(comm, api.constants.errors_return) })?;
        Ok(Self { api, comm, place })
    }

    fn swap(&self, sent: Vec<u8>, Transfers { sends, receives }: &Transfers, timeout: Duration) -> Result<Vec<u8>> {
        let (own, length) = (self.place.rank, receives.iter().map(|bytes| bytes.end).max().unwrap_or(0));
        let mut received = Vec::new();
        let no_room = |_| Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {length} bytes"));
        received.try_reserve_exact(length).map_err(no_room)?;
        received.resize(length, 0);
        received[receives[own].clone()].copy_from_slice(&sent[sends[own].clone()]);
        assert!(sends.iter().all(|bytes| bytes.end <= sent.len()));

        // Requests that are given up keep their buffers for ever.
        let (sent, mut received) = (ManuallyDrop::new(sent), ManuallyDrop::new(received));
        let (from, to, byte) = (sent.as_ptr(), received.as_mut_ptr(), self.api.constants.byte);
        let mut pending = Vec::new();
        for (is_send, all) in [(false, receives), (true, sends)] {
            // Each starts with its next rank, so that they do not all send to the same one at once.
            for peer in (own + 1..self.place.ranks).chain(0..own) {
                for start in all[peer].clone().step_by(MESSAGE_BYTES) {
                    let (count, rank, mut request) =
                        ((all[peer].end - start).min(MESSAGE_BYTES) as c_int, peer as c_int, 0);
                    // SAFETY: the bytes lie within the buffers, which are left alone until the request is complete.
                    self.api.call(|mpi| unsafe {
                        match is_send {
                            true => (mpi.isend)(from.add(start), count, byte, rank, TAG, self.comm, &mut request),
                            false => (mpi.irecv)(to.add(start), count, byte, rank, TAG, self.comm, &mut request),
                        }
                    })?;
                    pending.push((peer, request));
                }
            }
        }
        let all_complete = || {
            while let Some((_, request)) = pending.last_mut() {
                if !is_complete(self.api, request)? {
                    return Ok(false);
                }
                pending.pop();
            }
            Ok(true)
        };
        if !poll(timeout, all_complete)? {
            let mut silent = pending.iter_mut().filter_map(|(peer, request)| {
                is_complete(self.api, request).is_ok_and(|is_complete| !is_complete).then(|| format!("rank {peer}"))
            });
            return Err(no_answer(silent.next().as_deref().unwrap_or("a rank"), timeout));
        }
        drop(ManuallyDrop::into_inner(sent));
        Ok(ManuallyDrop::into_inner(received))
    }
}

fn is_complete(api: &Api, request: &mut Handle) -> Result<bool> {
    let (mut is_complete, mut status) = (0, Default::default());
    // SAFETY: the request is MPI's, which writes the flag and the status.
    api.call(|mpi| unsafe { (mpi.test)(request, &mut is_complete, &mut status) })?;
    Ok(is_complete != 0)
}

impl Link for Mpi {
    fn name(&self) -> &'static str {
        NAME
    }

    fn gather(&mut self, own: &[u8], timeout: Duration) -> Result<Vec<u8>> {
        let (sends, receives) = (vec![0..own.len(); self.place.ranks], in_a_row(&vec![own.len(); self.place.ranks]));
        self.swap(own.into(), &Transfers { sends, receives }, timeout)
    }

    unsafe fn exchange(
        &mut self,
        from: &RawTensor,
        to: &RawTensor,
        transfers: &Transfers,
        timeout: Duration,
    ) -> Result<()> {
        let received = self.swap(from.to_bytes()?, transfers, timeout)?;
        to.copy_from(&RawTensor::from_bytes(to.runtime(), to.dtype(), to.shape(), &received)?)
    }

    fn close(mut self: Box<Self>, _: Duration) {
        // SAFETY: the communicator is this link's own, and has no pending request.
        _ = self.api.call(|mpi| unsafe { (mpi.comm_free)(&mut self.comm) });
    }
}
