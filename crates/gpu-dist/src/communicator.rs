//! Joining the other ranks.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fmt};

use gpu_core::internal::{forbid, lock, op};
use gpu_core::{Backend, Device, Result, refuse};

use crate::fold::fold;
use crate::group::Group;
use crate::launcher::{Launcher, Place, local_device};
use crate::library::unavailable;
use crate::mpi::Mpi;
use crate::nccl::{self, Nccl};
use crate::routes::Call;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const TIMEOUT_VARIABLE: &str = "GPU_DIST_TIMEOUT";

/// One rank's connection to all the others, for the tensors of one device. Clones share it.
///
/// Ranks compare each call before any data moves. If they disagree about it or its shape or type, or it fails on one of
/// them, all get an error that says so. If a rank leaves, or does not answer within the [timeout](Self::set_timeout), the
/// others get an error, and the communicator is closed.
///
/// A rank leaves when its last handle is dropped, with those in [graphs](crate::GraphPart) and recordings. That waits
/// for the others as a collective does. So drop it before one rank works alone for longer than the timeout.
pub struct Communicator<B> {
    pub(crate) group: Arc<Group>,
    backend: PhantomData<B>,
}

impl<B: Backend> Communicator<B> {
    /// Opens this rank's [device](local_device), and joins the other ranks that the launcher has started.
    ///
    /// # Errors
    /// As for [`new`](Self::new) and [`Device::open`].
    pub fn open() -> Result<Self> {
        Self::new(&Device::open(local_device(&B::devices()?)?)?, None)
    }

    /// Joins the other ranks with a device of your choice. Without a `timeout`, that is the seconds in
    /// `GPU_DIST_TIMEOUT`, or else 10 minutes.
    ///
    /// # Errors
    /// [`Unavailable`](gpu_core::ErrorKind::Unavailable), with the remedy, if NCCL or MPI is needed and missing.
    /// [`Collective`](gpu_core::ErrorKind::Collective) if a rank does not join in time.
    pub fn new(device: &Device<B>, timeout: Option<Duration>) -> Result<Self> {
        op("Communicator", || {
            forbid("joining other ranks")?;
            let (place, runtime) = (Place::of_process()?, device.runtime());
            let timeout = timeout.map_or_else(default_timeout, Ok)?;
            let group = |link| Group::new(runtime, place, link, fold::<B>, timeout);
            let over_mpi = |library: &str| {
                let group = group(Some(Box::new(Mpi::join(place, timeout)?)));
                group.agree(&format!("joining over {library}"), 0).map(|_| group)
            };
            let group = match (place.ranks, runtime.streamed(), place.launcher) {
                (1, ..) => group(None),
                (_, Some(_), _) => {
                    let ids = nccl::share_ids(place, timeout, || over_mpi(nccl::NAME))?;
                    group(Some(Box::new(Nccl::join(runtime, place, ids, timeout)?)))
                }
                (_, None, Launcher::Torchrun) => {
                    let backend = runtime.info().backend;
                    let cause = format!("{backend} devices talk through MPI, which torchrun cannot start");
                    return Err(unavailable(format!("{cause}: use mpiexec or srun, or a CUDA device")));
                }
                (_, None, _) => over_mpi(crate::mpi::NAME)?,
            };
            Ok(Self { group, backend: PhantomData })
        })
    }

    /// A communicator of this process alone, whatever started it.
    pub fn alone(device: &Device<B>) -> Self {
        Self {
            group: Group::new(device.runtime(), Place::ALONE, None, fold::<B>, DEFAULT_TIMEOUT),
            backend: PhantomData,
        }
    }

    /// The device whose tensors it takes.
    pub fn device(&self) -> Device<B> {
        Device::from_runtime(self.group.runtime.clone())
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.group.place.rank
    }

    /// The number of ranks.
    pub fn ranks(&self) -> usize {
        self.group.place.ranks
    }

    /// `"NCCL"` or `"MPI"`, unless this rank is alone.
    pub fn library(&self) -> Option<&'static str> {
        self.group.library
    }

    /// Sets how long this rank's later calls wait for the others.
    pub fn set_timeout(&self, timeout: Duration) {
        *lock(&self.group.timeout) = timeout;
    }

    /// The bytes of tensors that this rank has sent to others so far. For a sum by NCCL, it counts what a ring sends.
    pub fn bytes_sent(&self) -> u64 {
        self.group.bytes_sent.load(Relaxed)
    }

    pub(crate) fn call(&self, text: String) -> Call {
        Call { group: self.group.clone(), text }
    }
}

fn default_timeout() -> Result<Duration> {
    let Some(text) = env::var_os(TIMEOUT_VARIABLE) else { return Ok(DEFAULT_TIMEOUT) };
    match text.to_str().and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok()) {
        Some(timeout) if !timeout.is_zero() => Ok(timeout),
        _ => refuse!("{TIMEOUT_VARIABLE} is {text:?}, and must be a number of seconds above 0"),
    }
}

impl<B> Clone for Communicator<B> {
    fn clone(&self) -> Self {
        Self { group: self.group.clone(), backend: PhantomData }
    }
}

impl<B> fmt::Debug for Communicator<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Group { place, library, .. } = &*self.group;
        f.debug_struct("Communicator")
            .field("rank", &place.rank)
            .field("ranks", &place.ranks)
            .field("library", library)
            .finish()
    }
}
