//! How backends divide a copy between ordinary host memory and the device, which passes through pinned buffers.
//!
//! The bus is several times faster than one thread's `memcpy`, and far faster than its page faults, so a large copy
//! is shared among a few threads. While one of them copies on the host, the others' chunks cross the bus.

use std::thread;

use crate::{Error, ErrorKind, Result};

/// The size of one pinned buffer, and so of a chunk.
pub const STAGE_BYTES: usize = 4 << 20;
/// Less than this is not worth a thread and its pinned buffer.
const BYTES_PER_THREAD: usize = 2 * STAGE_BYTES;
const MAX_THREADS: usize = 4;

/// How many of a copy's bytes each thread takes: all of them, or whole stages.
pub fn share_of(bytes: usize) -> usize {
    match (bytes / BYTES_PER_THREAD).min(MAX_THREADS) {
        0 | 1 => bytes,
        threads => bytes.div_ceil(threads).next_multiple_of(STAGE_BYTES),
    }
}

/// Copies the first part on this thread, and each other part on a new one.
pub fn in_parallel<P: Send>(mut parts: impl Iterator<Item = P>, copy: impl Fn(P) -> Result<()> + Sync) -> Result<()> {
    let failed = |cause| Error::new(ErrorKind::Driver, format!("a thread for a large copy failed: {cause}"));
    let (first, copy) = (parts.next(), &copy);
    thread::scope(|scope| {
        let others: Vec<_> = parts.map(|part| thread::Builder::new().spawn_scoped(scope, move || copy(part))).collect();
        first.map_or(Ok(()), copy)?;
        others.into_iter().try_for_each(|other| {
            other.map_err(failed)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
