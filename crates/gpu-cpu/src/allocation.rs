//! Device memory, which here is the host's.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;
use gpu_core::{Error, ErrorKind, Result};

/// The unit of allocation, whose alignment is that of the widest access.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Quad([u64; 2]);

// SAFETY: it holds only integers.
unsafe impl Zeroable for Quad {}

/// Initialised bytes, reached only through a raw pointer.
pub struct Allocation {
    quads: *mut [Quad],
    /// `None` if they are borrowed.
    unallocated: Option<Arc<AtomicU64>>,
}

// SAFETY: its bytes outlive it, and those who use the pointer hold the device's queue.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Takes `bytes` out of `unallocated` until it is dropped. Systems that overcommit grant any request and kill
    /// the process later, so their refusal alone is not enough.
    pub fn new(bytes: usize, fill: u64, unallocated: &Arc<AtomicU64>) -> Result<Self> {
        let mut quads = bytemuck::try_zeroed_slice_box::<Quad>(bytes.div_ceil(16)).map_err(|()| no_room(bytes))?;
        let taken = size_of_val(&*quads) as u64;
        unallocated.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(taken)).map_err(|_| no_room(bytes))?;
        if fill != 0 {
            quads.fill(Quad([fill; 2]));
        }
        Ok(Self { quads: Box::into_raw(quads), unallocated: Some(unallocated.clone()) })
    }

    /// Bytes that another library frees.
    pub fn borrowed(start: *mut u8) -> Self {
        Self { quads: ptr::slice_from_raw_parts_mut(start.cast(), 0), unallocated: None }
    }

    pub fn start(&self) -> *mut u8 {
        self.quads.cast()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Some(unallocated) = &self.unallocated else { return };
        // SAFETY: `new` leaked this box.
        let quads = unsafe { Box::from_raw(self.quads) };
        unallocated.fetch_add(size_of_val(&*quads) as u64, Relaxed);
    }
}

pub fn no_room(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("there is no room for {bytes} more bytes"))
}
