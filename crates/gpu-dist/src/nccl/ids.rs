//! Giving all ranks the ids by which NCCL's communicators find each other.

use std::env;
use std::sync::Arc;
use std::time::Duration;

use gpu_core::{ErrorKind, Result};

use super::api::{Functions, UniqueId};
use super::store;
use crate::group::Group;
use crate::launcher::{Launcher, Place};
use crate::library::unavailable;

/// With this set, every rank makes the same ids by itself.
const ADDRESS: &str = "NCCL_COMM_ID";
const BYTES: usize = 2 * size_of::<UniqueId>();

pub(crate) fn share_ids(
    place: Place,
    timeout: Duration,
    over_mpi: impl FnOnce() -> Result<Arc<Group>>,
) -> Result<[UniqueId; 2]> {
    let own = || {
        let (nccl, mut ids) = (Functions::get()?, [UniqueId([0; _]); 2]);
        for id in ids.iter_mut().filter(|_| place.rank == 0 || env::var_os(ADDRESS).is_some()) {
            // SAFETY: it writes the id.
            nccl.check(unsafe { (nccl.get_unique_id)(id) })?;
        }
        Result::<_>::Ok(ids.map(|id| id.0).concat())
    };
    let or_by_address = |error: gpu_core::Error| match error.kind() {
        ErrorKind::Unavailable => unavailable(format!(
            "NCCL's ranks cannot find each other: {error}. Or else set {ADDRESS} to HOST:PORT, a free port of rank 0's machine"
        )),
        _ => error,
    };
    let bytes = if env::var_os(ADDRESS).is_some() {
        own()?
    } else if place.launcher == Launcher::Torchrun {
        store::broadcast(place, own()?, timeout).map_err(or_by_address)?
    } else {
        let group = over_mpi().map_err(or_by_address)?;
        group.run("Communicator", || group.gather("sharing NCCL's ids", &own()?))?
    };
    Ok([0, BYTES / 2].map(|start| UniqueId(std::array::from_fn(|byte| bytes[start + byte]))))
}
