//! Where an access goes, checked against the bounds of its buffer or array.
//!
//! Other workgroups may be using a written buffer at the same time, so every access to one is a relaxed atomic. A
//! kernel's race then gives an unspecified value and nothing worse.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;
use fearless_simd::prelude::*;
use gpu_ir::code::Unit;

use crate::machine::{Fault, Machine};
use crate::mask::BLOCK;
use crate::registers::{Registers, Slot};
use crate::streams::{Ahead, Backlog, prefetch};
use crate::vectors::{Vector, lane_numbers};

/// A smaller buffer is likely in the cache.
const WORTH_PREFETCHING: u64 = 256 << 10;

/// Memory that a kernel may touch.
#[derive(Clone, Copy)]
pub struct Region {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: a region that threads share is either constant or accessed atomically.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// # Safety
    /// The bytes are initialised and aligned to 16. While workgroups run on them they stay valid, and nothing else
    /// uses them.
    pub unsafe fn new(start: *mut u8, bytes: usize) -> Self {
        Self { start, bytes }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// Fills a region that only this thread has.
    pub fn fill(&mut self, word: u64) {
        // SAFETY: by the contract of `new`.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.bytes / 8) }.fill(word);
    }
}

/// A buffer, or an array's place in [`Machine::arrays`]. A private array is there once for each lane.
#[derive(Clone, Copy)]
pub enum Space {
    Buffer { buffer: u32, written: bool },
    Workgroup { array: u32, offset: usize, bytes: usize },
    Private { array: u32, offset: usize, bytes: usize },
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Buffer { buffer, .. } => write!(f, "buffer {buffer}"),
            Self::Workgroup { array, .. } => write!(f, "workgroup array {array}"),
            Self::Private { array, .. } => write!(f, "private array {array}"),
        }
    }
}

/// The address of a load, store or atomic.
#[derive(Clone, Copy)]
pub struct Access {
    pub space: Space,
    pub unit: Unit,
    pub index: Slot,
    pub wide_index: bool,
}

impl Access {
    #[inline(always)]
    pub fn index(&self, registers: Registers<'_>, lane: usize) -> u64 {
        if self.wide_index { registers.lane(self.index, lane) } else { registers.lane::<u32>(self.index, lane).into() }
    }

    /// Whether other threads may be writing to it.
    #[inline(always)]
    pub fn is_contended(&self) -> bool {
        matches!(self.space, Space::Buffer { written: true, .. })
    }
}

/// What memory holds, and how it moves to and from a register.
pub trait Element: Pod {
    type Register: Pod;

    fn widen(self) -> Self::Register;
    fn narrow(register: Self::Register) -> Self;

    /// # Safety
    /// `at` comes from [`Window::address`]. So it is for `store` and `update`.
    unsafe fn load(at: *mut Self) -> Self;
    unsafe fn store(self, at: *mut Self);
    unsafe fn update(at: *mut Self, change: impl Fn(Self) -> Self) -> Self;
}

macro_rules! elements {
    ($($element:ty: $atomic:ty, $register:ty;)+) => {$(
        impl Element for $element {
            type Register = $register;

            #[inline(always)]
            fn widen(self) -> $register {
                self.into()
            }

            #[inline(always)]
            fn narrow(register: $register) -> Self {
                register as Self
            }

            #[inline(always)]
            unsafe fn load(at: *mut Self) -> Self {
                // SAFETY: the address is valid and aligned.
                unsafe { <$atomic>::from_ptr(at) }.load(Relaxed)
            }

            #[inline(always)]
            unsafe fn store(self, at: *mut Self) {
                // SAFETY: as in `load`.
                unsafe { <$atomic>::from_ptr(at) }.store(self, Relaxed)
            }

            #[inline(always)]
            unsafe fn update(at: *mut Self, change: impl Fn(Self) -> Self) -> Self {
                let unless_same = |old| Some(change(old)).filter(|&new| new != old);
                // SAFETY: as in `load`.
                let (Ok(old) | Err(old)) = unsafe { <$atomic>::from_ptr(at) }.fetch_update(Relaxed, Relaxed, unless_same);
                old
            }
        }
    )+};
}

elements! {
    u8: AtomicU8, u32;
    u16: AtomicU16, u32;
    u32: AtomicU32, u32;
    u64: AtomicU64, u64;
}

/// An access in one machine, to vectors of `N` elements.
pub struct Window<'a, E, const N: usize> {
    access: Access,
    registers: Registers<'a>,
    start: *mut E,
    len: u64,
    /// Elements from one lane's copy to the next: zero unless the array is private.
    lane_stride: usize,
    /// The indices below this that are multiples of `N` are valid in every lane, and have 32 bits.
    plain_limit: u32,
}

impl<'a, E, const N: usize> Window<'a, E, N> {
    #[inline(always)]
    pub fn new(access: &Access, machine: &Machine<'a>) -> Self {
        let array = |offset, bytes| Region { start: machine.arrays.start.wrapping_add(offset), bytes };
        let (region, lane_bytes) = match access.space {
            Space::Buffer { buffer, .. } => (machine.buffers[buffer as usize], 0),
            Space::Workgroup { offset, bytes, .. } => (array(offset, bytes), 0),
            Space::Private { offset, bytes, .. } => (array(offset, bytes), bytes),
        };
        let (len, lane_stride) = ((region.bytes / size_of::<E>()) as u64, lane_bytes / size_of::<E>());
        let is_plain = !access.wide_index && lane_stride == 0;
        let plain_limit = if is_plain { len.min(u32::MAX.into()) as u32 / N as u32 * N as u32 } else { 0 };
        Self {
            access: *access,
            registers: machine.registers,
            start: region.start.cast(),
            len,
            lane_stride,
            plain_limit,
        }
    }

    /// The number of elements that whole vectors cover.
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.len - self.len % N as u64
    }

    /// Where an active lane's vector is.
    #[inline(always)]
    pub fn address(&self, lane: usize) -> Result<*mut E, Fault> {
        let index = self.access.index(self.registers, lane);
        if index >= self.limit() || !index.is_multiple_of(N as u64) {
            return Err(stray(self.access.space, lane, index, N, self.len));
        }
        Ok(self.start.wrapping_add(lane * self.lane_stride + index as usize))
    }

    /// How the vectors lie in some blocks whose lanes are all active.
    #[inline(always)]
    pub fn survey<S: Simd>(&self, simd: S, blocks: Range<usize>) -> Pattern {
        if self.is_consecutive(simd, blocks.start) && self.are_valid_runs(simd, blocks.clone()) {
            return Pattern::Consecutive;
        }
        let [mut unlike, mut bits, mut highest] = [Vector::splat(simd, 0); 3];
        for block in blocks {
            let indices = self.registers.vector(simd, self.access.index, block);
            unlike |= indices ^ self.registers.cells::<u32>(self.access.index, block)[0].get();
            bits |= indices;
            highest = highest.max(indices);
        }
        if highest.simd_ge(self.plain_limit).any_true() || (bits & (N as u32 - 1)).simd_ne(0).any_true() {
            Pattern::Unchecked
        } else if unlike.simd_eq(0).all_true() {
            Pattern::Same
        } else {
            Pattern::Scattered
        }
    }

    /// Whether each block's vectors follow each other and are valid, which its first index then tells.
    #[inline(always)]
    fn are_valid_runs<S: Simd>(&self, simd: S, blocks: Range<usize>) -> bool {
        let (steps, mut gaps, mut bits, mut highest) = (lane_numbers(simd) * N as u32, Vector::splat(simd, 0), 0, 0);
        for block in blocks {
            let indices = self.registers.vector(simd, self.access.index, block);
            gaps |= (indices - steps) ^ self.registers.cells::<u32>(self.access.index, block)[0].get();
            let first = self.index(block, 0);
            (bits, highest) = (bits | first, first.max(highest));
        }
        let end = u64::from(highest) + (BLOCK * N) as u64;
        gaps.simd_eq(0).all_true() && bits.is_multiple_of(N as u32) && end <= self.plain_limit.into()
    }

    /// Whether a block's indices are those of vectors that follow each other, if they don't wrap around.
    #[inline(always)]
    pub fn is_consecutive<S: Simd>(&self, simd: S, block: usize) -> bool {
        let expected = lane_numbers(simd) * N as u32 + self.index(block, 0);
        self.registers.vector(simd, self.access.index, block).simd_eq(expected).all_true()
    }

    /// Each lane's distance from the first, if a block's worth of valid elements from there has them all.
    #[inline(always)]
    pub fn nearby<S: Simd>(&self, simd: S, block: usize) -> Option<Vector<S>> {
        let first = self.index(block, 0);
        let distances = self.registers.vector(simd, self.access.index, block) - first;
        (distances.simd_lt(BLOCK as u32).all_true() && self.plain_limit - first >= BLOCK as u32).then_some(distances)
    }

    /// Where a lane of a block has its vector, which is valid if a survey has checked it.
    #[inline(always)]
    pub fn surveyed(&self, block: usize, lane: usize) -> *mut E {
        self.start.wrapping_add(self.index(block, lane) as usize)
    }

    /// The bytes from these surveyed blocks to what will be needed of the buffer, if that is worth a guess.
    #[inline(always)]
    pub fn ahead(&self, machine: &Machine<'_>, blocks: Range<usize>, pattern: Pattern) -> Ahead {
        let Space::Buffer { buffer, .. } = self.access.space else { return Ahead::default() };
        let is_large = self.len * size_of::<E>() as u64 >= WORTH_PREFETCHING;
        if !is_large || matches!(pattern, Pattern::Same | Pattern::Unchecked) {
            return Ahead::default();
        }
        let ends = [self.surveyed(blocks.start, 0).addr(), self.surveyed(blocks.end - 1, 0).addr()];
        let mut stream = machine.streams[buffer as usize].get();
        let ahead = stream.advance(machine.group, ends);
        machine.streams[buffer as usize].set(stream);
        ahead
    }

    /// Fetches a block's worth of vectors from ahead of this block's first.
    #[inline(always)]
    pub fn fetch_ahead(&self, block: usize, ahead: Ahead, backlog: &Backlog) {
        let (first, bytes) = (self.surveyed(block, 0).addr(), size_of::<[[E; N]; BLOCK]>());
        if let Some(next) = ahead.next {
            prefetch::<true>(first.wrapping_add(next), bytes);
        }
        match ahead.later {
            Some(later) if bytes == Backlog::RUN => backlog.push(first.wrapping_add(later)),
            Some(later) => prefetch::<false>(first.wrapping_add(later), bytes),
            None => {}
        }
    }

    #[inline(always)]
    fn index(&self, block: usize, lane: usize) -> u32 {
        // SAFETY: it is a cell. Volatile keeps the compiler from picking it out of a vector, which is slower.
        unsafe { self.registers.cells::<u32>(self.access.index, block)[lane % BLOCK].as_ptr().read_volatile() }
    }
}

/// How the vectors lie within each block of a survey.
#[derive(Clone, Copy, PartialEq)]
pub enum Pattern {
    Consecutive,
    Same,
    Scattered,
    /// They may not all be valid: each lane has to ask [`Window::address`].
    Unchecked,
}

#[cold]
fn stray(space: Space, lane: usize, index: u64, count: usize, len: u64) -> Fault {
    let what = if index.is_multiple_of(count as u64) { "out of bounds" } else { "misaligned" };
    Fault::new(format_args!("invocation {lane} is {what}: it accesses {count} at index {index} of {len} in {space}"))
}
