//! Memory that another library also has, and that may come back as a second buffer.

use std::ops::Range;

use super::{Access, Role, capture};
use crate::Result;
use crate::raw::RawTensor;

/// Where a block starts, in the terms in which its backend lends and borrows memory.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    space: u64,
    address: u64,
}

impl RawTensor {
    /// Lets another library have the elements, unless they come from a fault. It waits only if that is not known yet.
    pub fn hand_over(&self) -> Result<()> {
        capture::forbid("another library's work")?;
        self.buffer().require_sound(Access::of(self, Role::Read))
    }

    /// Notes that other code knows the first element by this address. Addresses of different spaces are unrelated.
    pub fn share_at(&self, space: u64, address: u64) {
        _ = self.buffer().block.place.set(Place { space, address: address.wrapping_sub(self.byte_offset() as u64) });
    }

    /// Whether the buffer was ever lent or is borrowed, so that it may change without the runtime's knowledge.
    pub fn is_shared(&self) -> bool {
        self.buffer().block.place.get().is_some()
    }

    /// Whether two tensors may have an element in common, through one buffer or through two that are shared.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let bytes = |tensor: &Self, start: u64| {
            let first = start.saturating_add(tensor.byte_offset() as u64);
            first..first.saturating_add((tensor.span() * tensor.dtype().size()) as u64)
        };
        let meet = |a: Range<u64>, b: Range<u64>| a.start.max(b.start) < a.end.min(b.end);
        match (self.buffer().block.place.get(), other.buffer().block.place.get()) {
            (Some(a), Some(b)) => a.space == b.space && meet(bytes(self, a.address), bytes(other, b.address)),
            _ => self.buffer_id() == other.buffer_id() && meet(bytes(self, 0), bytes(other, 0)),
        }
    }
}
