//! Fetching a buffer into the cache ahead of a kernel, so that memory is busy while the kernel computes. The host's
//! own prefetcher sees only bursts from code that all accesses share.

use std::cell::Cell;

use crate::registers::Line;

/// What a workgroup may take of a buffer, if later ones' parts are to wait in the second cache.
const LARGEST_PART: usize = 128 << 10;
/// A workgroup has all of the next one's time to fetch for the one after.
const WORKGROUPS_AHEAD: usize = 2;

/// One thread's way through one buffer.
#[derive(Clone, Copy, Default)]
pub struct Stream {
    /// The latest workgroup that has touched it, and whether that has moved on since its first access.
    group: u32,
    has_moved: bool,
    /// The addresses of the first block and the last in the latest access.
    ends: [usize; 2],
    stride: usize,
    /// The workgroup's first address, the bytes to that from the one before, and whether those were as many before.
    start: usize,
    part: usize,
    is_steady: bool,
}

/// The bytes from an access to what will probably be needed.
#[derive(Clone, Copy, Default)]
pub struct Ahead {
    /// By the next access.
    pub next: Option<usize>,
    /// By the same access, in a later workgroup.
    pub later: Option<usize>,
}

impl Stream {
    /// Notes an access. Nothing is ahead if the blocks move apart, as rows that an index picks do.
    #[inline(always)]
    pub fn advance(&mut self, group: u32, ends: [usize; 2]) -> Ahead {
        let (step, last_step) = (ends[0].wrapping_sub(self.ends[0]), ends[1].wrapping_sub(self.ends[1]));
        if step == 0 {
            return Ahead::default();
        }
        let is_same_group = group == self.group;
        if group == self.group.wrapping_add(1) {
            let part = ends[0].wrapping_sub(self.start);
            (self.is_steady, self.part) = (part == self.part && (1..=LARGEST_PART).contains(&part), part);
        }
        // The jump to a new workgroup says nothing of its next access, unless workgroups have only one.
        let stride = if is_same_group || !self.has_moved { step } else { self.stride };
        let start = if is_same_group { self.start } else { ends[0] };
        *self = Self { group, has_moved: is_same_group, ends, stride, start, ..*self };
        let is_regular = step == last_step || !is_same_group && stride != step;
        let later = (is_regular && self.is_steady).then(|| WORKGROUPS_AHEAD * self.part);
        Ahead { next: is_regular.then_some(stride), later }
    }
}

/// Addresses for chains to fetch [`RUN`](Self::RUN) bytes from as they compute. A burst would stall.
pub struct Backlog {
    /// Those from `next` to `end` wait. Any other may be fetched in vain.
    addresses: [Cell<usize>; Self::CAPACITY + 1],
    next: Cell<usize>,
    end: Cell<usize>,
    /// Those before this are an earlier workgroup's.
    overdue: Cell<usize>,
}

impl Default for Backlog {
    fn default() -> Self {
        let zero = Cell::new(0);
        Self { addresses: std::array::from_fn(|_| zero.clone()), next: zero.clone(), end: zero.clone(), overdue: zero }
    }
}

impl Backlog {
    pub const RUN: usize = 256;
    const CAPACITY: usize = 256;
    const MOST_WAITING: usize = 128;

    pub fn begin_workgroup(&self) {
        self.overdue.set(self.end.get());
    }

    /// Adds an address, and fetches one that the chains have fallen behind on.
    #[inline(always)]
    pub fn push(&self, address: usize) {
        if self.end.get() == Self::CAPACITY {
            self.move_to_front();
        }
        let (next, end) = (self.next.get(), self.end.get());
        self.addresses[end].set(address);
        self.end.set(end + 1);
        if next < self.overdue.get() || end - next >= Self::MOST_WAITING {
            prefetch::<false>(self.addresses[next].get(), Self::RUN);
            self.next.set(next + 1);
        }
    }

    #[cold]
    fn move_to_front(&self) {
        let next = self.next.take();
        self.addresses.iter().zip(&self.addresses[next..]).for_each(|(to, from)| to.set(from.get()));
        self.end.set(self.end.get() - next);
        self.overdue.set(self.overdue.get().saturating_sub(next));
    }

    /// Gives `fetch` the place after the last address, which may be read too, and minus the number that wait. It
    /// returns minus the number that it has left.
    #[cfg(any(target_arch = "x86_64", test))]
    #[inline(always)]
    pub fn drain(&self, fetch: impl FnOnce(*const usize, isize) -> isize) {
        let end = self.end.get();
        self.addresses[end].set(std::ptr::from_ref(self).addr());
        let left = fetch(self.addresses.as_ptr().wrapping_add(end).cast(), self.next.get() as isize - end as isize);
        self.next.set(end.wrapping_add_signed(left));
    }
}

/// Asks for so many bytes from any address, in the first cache or else the second.
#[inline(always)]
pub fn prefetch<const IS_NEXT: bool>(address: usize, bytes: usize) {
    for line in 0..bytes.div_ceil(size_of::<Line>()) {
        let at = std::ptr::without_provenance::<i8>(address.wrapping_add(line * size_of::<Line>()));
        #[cfg(target_arch = "x86_64")]
        // SAFETY: x86-64 has SSE, and a prefetch never faults.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
            if IS_NEXT { _mm_prefetch::<_MM_HINT_T0>(at) } else { _mm_prefetch::<_MM_HINT_T1>(at) }
        }
        _ = at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_workgroups_are_fetched_for_once_their_parts_are_even() {
        let mut stream = Stream::default();
        let mut later = |group: u32, start: usize| stream.advance(group, [start, start + 3840]).later;
        assert_eq!([later(1, 1 << 20), later(2, (1 << 20) + 4096)], [None, None]);
        assert_eq!([later(3, (1 << 20) + 8192), later(4, 2 << 20)], [Some(8192), None]);
    }

    #[test]
    fn a_backlog_that_no_chain_drains_keeps_its_latest_addresses() {
        let backlog = Backlog::default();
        (0..1000).for_each(|address| backlog.push(address));
        let waiting = &backlog.addresses[backlog.next.get()..backlog.end.get()];
        assert!(waiting.iter().map(Cell::get).eq(1000 - Backlog::MOST_WAITING..1000));
        backlog.drain(|_, waiting| waiting + 3);
        assert_eq!(backlog.addresses[backlog.next.get()].get(), 1003 - Backlog::MOST_WAITING);
    }
}
