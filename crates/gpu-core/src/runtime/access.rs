//! What a launch reads and writes, from which the runtime knows what each value was computed from.

use std::ops::Range;
use std::sync::Arc;

use super::Block;
use crate::raw::RawTensor;

/// What a kernel does with a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Read,
    /// Reads and writes any of its elements.
    Update,
    /// Writes all its elements, and reads none.
    Overwrite,
}

/// The bytes of one block that some work touches. Each range reaches from the first of them to the last.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub reads: Range<usize>,
    pub writes: Range<usize>,
    /// Whether nothing is left of what `writes` held.
    pub replaces: bool,
}

impl Access {
    pub fn reading(reads: Range<usize>) -> Self {
        Self { reads, ..Self::default() }
    }

    pub fn replacing(writes: Range<usize>) -> Self {
        Self { reads: 0..0, writes, replaces: true }
    }

    #[inline]
    pub fn of(tensor: &RawTensor, role: Role) -> Self {
        let (start, span) = (tensor.byte_offset(), tensor.span());
        // An empty buffer counts as a byte, so that an empty result can still report its bad index.
        let bytes = if tensor.buffer().bytes == 0 { 0..1 } else { start..start + span * tensor.dtype().size() };
        match role {
            Role::Read => Self::reading(bytes),
            Role::Update => Self { reads: bytes.clone(), writes: bytes, replaces: false },
            Role::Overwrite => Self { reads: 0..0, writes: bytes, replaces: span == tensor.len() },
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        if other.is_write() {
            let are_joined = self.writes.start <= other.writes.end && other.writes.start <= self.writes.end;
            self.replaces = other.replaces && (!self.is_write() || (self.replaces && are_joined));
            self.writes = hull(&self.writes, &other.writes);
        }
        self.reads = hull(&self.reads, &other.reads);
    }

    pub fn is_write(&self) -> bool {
        !self.writes.is_empty()
    }
}

/// The shortest range that holds both.
#[inline]
pub(super) fn hull(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

/// A buffer of a launch.
#[derive(Clone)]
pub(crate) struct BoundBlock {
    pub block: Arc<Block>,
    /// How much of it the driver binds.
    pub bytes: usize,
    pub access: Access,
}

impl BoundBlock {
    #[inline]
    pub fn new(block: &Arc<Block>, bytes: usize, access: Access) -> Self {
        Self { block: block.clone(), bytes: bytes.next_multiple_of(4), access }
    }

    #[inline]
    pub fn of(tensor: &RawTensor, role: Role) -> Self {
        Self::new(&tensor.buffer().block, tensor.buffer().bytes, Access::of(tensor, role))
    }

    /// Its place among a launch's buffers, to which it is added unless its block is there.
    #[inline]
    pub fn place_in(self, buffers: &mut Vec<Self>) -> usize {
        let Some(position) = buffers.iter().position(|bound| Arc::ptr_eq(&bound.block, &self.block)) else {
            buffers.push(self);
            return buffers.len() - 1;
        };
        buffers[position].access.add(&self.access);
        position
    }
}
