//! Fetching a buffer into the cache ahead of a kernel, so that memory is busy while the kernel computes. The host's
//! own prefetcher sees only bursts from code that all accesses share.

use crate::registers::Line;

/// One thread's way through one buffer.
#[derive(Clone, Copy, Default)]
pub struct Stream {
    /// The latest workgroup that has touched it, and whether that has moved on since its first access.
    group: u32,
    has_moved: bool,
    /// The addresses of the first block and the last in the latest access.
    ends: [usize; 2],
    stride: usize,
}

impl Stream {
    /// Notes an access, and gives the bytes by which the next will probably have moved on. There are none if the blocks
    /// move apart, as rows that an index picks do.
    #[inline(always)]
    pub fn advance(&mut self, group: u32, ends: [usize; 2]) -> Option<usize> {
        let (step, last_step) = (ends[0].wrapping_sub(self.ends[0]), ends[1].wrapping_sub(self.ends[1]));
        if step == 0 {
            return None;
        }
        // The jump to a new workgroup says nothing of its next access, unless workgroups have only one.
        let is_same_group = group == self.group;
        let stride = if is_same_group || !self.has_moved { step } else { self.stride };
        *self = Self { group, has_moved: is_same_group, ends, stride };
        (step == last_step || !is_same_group && stride != step).then_some(stride)
    }
}

/// Asks for so many bytes from any address.
#[inline(always)]
pub fn prefetch(address: usize, bytes: usize) {
    for line in 0..bytes.div_ceil(size_of::<Line>()) {
        let at = std::ptr::without_provenance::<i8>(address.wrapping_add(line * size_of::<Line>()));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: x86-64 has SSE, and a prefetch never faults.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(at);
        }
        _ = at;
    }
}
