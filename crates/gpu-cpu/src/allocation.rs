//! Device memory, which here is the host's.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use gpu_core::{Error, ErrorKind, Result};
use memmap2::{MmapMut, MmapRaw};

use crate::registers::Line;

/// From this size on, memory comes straight from the system, and in huge pages where it has them: with small ones, a
/// pass over a tensor spends much of its time finding each page.
const MAPPED_BYTES: usize = 1 << 20;

// SAFETY: it holds only integers.
unsafe impl Zeroable for Line {}

enum Storage {
    /// A leaked box.
    Heap(*mut [Line]),
    Mapped(#[allow(dead_code, reason = "it is only dropped")] MmapRaw),
    /// Another library frees it.
    Borrowed,
}

/// Initialised bytes, reached only through a raw pointer. Unless they are borrowed they start on a cache line, so that
/// the host's vectors do not straddle two.
pub struct Allocation {
    start: *mut u8,
    storage: Storage,
    /// The bytes that it has taken, and from where.
    debt: Option<(u64, Arc<AtomicU64>)>,
}

// SAFETY: its bytes outlive it, and those who use the pointer hold the device's queue.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Takes `bytes` out of `unallocated` until it is dropped. Systems that overcommit grant any request and kill
    /// the process later, so their refusal alone is not enough.
    pub fn new(bytes: usize, fill: u64, unallocated: &Arc<AtomicU64>) -> Result<Self> {
        let mut allocation = Self::zeroed(bytes).ok_or_else(|| no_room(bytes))?;
        unallocated
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes as u64))
            .map_err(|_| no_room(bytes))?;
        allocation.debt = Some((bytes as u64, unallocated.clone()));
        if fill != 0 {
            // SAFETY: the bytes are aligned, and nothing else has them yet.
            unsafe { slice::from_raw_parts_mut(allocation.start.cast(), bytes / 8) }.fill(fill);
        }
        Ok(allocation)
    }

    fn zeroed(bytes: usize) -> Option<Self> {
        if bytes < MAPPED_BYTES {
            let lines = Box::into_raw(bytemuck::try_zeroed_slice_box(bytes.div_ceil(size_of::<Line>())).ok()?);
            return Some(Self { start: lines.cast(), storage: Storage::Heap(lines), debt: None });
        }
        let pages = MmapRaw::from(MmapMut::map_anon(bytes).ok()?);
        #[cfg(target_os = "linux")]
        {
            _ = pages.advise(memmap2::Advice::HugePage);
        }
        Some(Self { start: pages.as_mut_ptr(), storage: Storage::Mapped(pages), debt: None })
    }

    pub fn borrowed(start: *mut u8) -> Self {
        Self { start, storage: Storage::Borrowed, debt: None }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Storage::Heap(lines) = self.storage {
            // SAFETY: `zeroed` leaked this box.
            drop(unsafe { Box::from_raw(lines) });
        }
        if let Some((bytes, unallocated)) = &self.debt {
            unallocated.fetch_add(*bytes, Relaxed);
        }
    }
}

pub fn no_room(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("there is no room for {bytes} more bytes"))
}
