//! A workgroup's registers, stored lane by lane.

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;
use fearless_simd::prelude::*;
use gpu_ir::code::Type;

use crate::mask::BLOCK;
use crate::vectors::Vector;

/// The unit of register storage: a cache line, and one block of 32-bit lanes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Line(pub [u64; 8]);

/// The blocks that arithmetic takes together. A slot that is not uniform has whole strips.
pub const STRIP: usize = 4;

/// A `Bool` is a 32-bit lane with all its bits alike, which is what vector comparisons produce.
#[inline(always)]
pub fn truth(holds: bool) -> u32 {
    u32::from(holds).wrapping_neg()
}

/// Where a value lives. One that is the same in all lanes takes a single block, which stands for every block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot {
    line: u32,
    /// Applied to a block's number: all ones, or zero for a uniform value.
    block_mask: u32,
}

impl Slot {
    #[inline(always)]
    pub fn is_uniform(self) -> bool {
        self.block_mask == 0
    }

    /// The bytes from the start of the storage.
    #[cfg(target_arch = "x86_64")]
    pub fn offset(self) -> usize {
        self.line as usize * size_of::<Line>()
    }
}

/// What decides the size of a slot.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub wide: bool,
    pub uniform: bool,
}

impl Shape {
    pub fn new(ty: Type, uniform: bool) -> Self {
        Self { wide: ty.bytes() == 8, uniform }
    }
}

/// Lays out a program's slots.
pub struct Layout {
    blocks: u32,
    lines: u32,
}

impl Layout {
    pub fn new(lanes: usize) -> Self {
        Self { blocks: lanes.div_ceil(BLOCK).next_multiple_of(STRIP) as u32, lines: 0 }
    }

    pub fn push(&mut self, shape: Shape) -> Slot {
        let (blocks, block_mask) = if shape.uniform { (1, 0) } else { (self.blocks, u32::MAX) };
        let slot = Slot { line: self.lines, block_mask };
        self.lines += blocks << u32::from(shape.wide);
        slot
    }

    /// The storage needed. It has room to read even the last slot as the widest type, so that no access needs a check.
    pub fn lines(&self) -> usize {
        self.lines as usize + self.blocks as usize
    }
}

/// A view of the storage for one [`Layout`].
#[derive(Clone, Copy)]
pub struct Registers<'a> {
    start: *mut Line,
    storage: PhantomData<&'a mut [Line]>,
}

impl<'a> Registers<'a> {
    /// # Safety
    /// `storage` has the layout's [`lines`](Layout::lines). The view is given only that layout's slots, lanes of the
    /// workgroup's strips, and types of at most 8 bytes.
    pub unsafe fn new(storage: &'a mut [Line]) -> Self {
        Self { start: storage.as_mut_ptr(), storage: PhantomData }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub fn start(self) -> *mut Line {
        self.start
    }

    #[inline(always)]
    fn address<T>(self, slot: Slot, block: usize) -> *mut [T; BLOCK] {
        self.start.wrapping_add(slot.line as usize).cast::<[T; BLOCK]>().wrapping_add(block & slot.block_mask as usize)
    }

    #[inline(always)]
    pub fn block<T: Pod>(self, slot: Slot, block: usize) -> [T; BLOCK] {
        // SAFETY: inside the storage by the contract of `new`, and any bits are a `T`.
        unsafe { self.address(slot, block).read() }
    }

    #[inline(always)]
    pub fn set_block<T: Pod>(self, slot: Slot, block: usize, values: [T; BLOCK]) {
        // SAFETY: as in `block`.
        unsafe { self.address(slot, block).write(values) }
    }

    /// A slot's storage from one of its blocks of 32-bit lanes on.
    #[inline(always)]
    pub fn strip(self, slot: Slot, block: usize) -> Strip<'a> {
        Strip { first: self.address(slot, block), storage: PhantomData }
    }

    /// The same for 64-bit lanes, of which a block is two vectors.
    #[inline(always)]
    pub fn wide_strip(self, slot: Slot, block: usize) -> Strip<'a> {
        Strip { first: self.address::<u64>(slot, block).cast(), storage: PhantomData }
    }

    #[inline(always)]
    pub fn vector<S: Simd>(self, simd: S, slot: Slot, block: usize) -> Vector<S> {
        self.strip(slot, block).get(simd, 0)
    }

    /// A block, to read or write a lane at a time.
    #[inline(always)]
    pub fn cells<T: Pod>(self, slot: Slot, block: usize) -> &'a [Cell<T>; BLOCK] {
        // SAFETY: as in `block`, and one thread has the storage.
        unsafe { &*self.address::<T>(slot, block).cast() }
    }

    #[inline(always)]
    pub fn lane<T: Pod>(self, slot: Slot, lane: usize) -> T {
        // SAFETY: as in `block`.
        unsafe { self.address::<T>(slot, 0).cast::<T>().add(lane & slot.block_mask as usize).read() }
    }

    /// Sets one lane of a slot that is not uniform.
    #[inline(always)]
    pub fn set_lane<T: Pod>(self, slot: Slot, lane: usize, value: T) {
        // SAFETY: as in `block`.
        unsafe { self.address::<T>(slot, 0).cast::<T>().add(lane & slot.block_mask as usize).write(value) }
    }

    #[inline(always)]
    pub fn set_uniform<T: Pod>(self, slot: Slot, value: T) {
        self.set_block(slot, 0, [value; BLOCK]);
    }
}

/// Neighbouring vectors of one slot. As [`Registers::new`] requires, it is asked only for those that the slot has.
#[derive(Clone, Copy)]
pub struct Strip<'a> {
    first: *mut [u32; BLOCK],
    storage: PhantomData<&'a mut [Line]>,
}

impl Strip<'_> {
    #[inline(always)]
    pub fn get<S: Simd>(self, simd: S, position: usize) -> Vector<S> {
        // SAFETY: as in `Registers::block`.
        Vector::load_array(simd, unsafe { self.first.add(position).read() })
    }

    #[inline(always)]
    pub fn set<S: Simd>(self, position: usize, vector: Vector<S>) {
        // SAFETY: as in `Registers::block`.
        unsafe { self.first.add(position).write(vector.to_array()) }
    }
}
