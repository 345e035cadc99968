//! Loads, stores and atomics, each checked against the bounds of its buffer or array.
//!
//! Other workgroups may be using a written buffer at the same time, so every access to one is a relaxed atomic. A
//! kernel's race then gives an unspecified value and nothing worse.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::{array, fmt};

use bytemuck::{Pod, Zeroable, cast};
use gpu_ir::code::{Atomic, Unit};

use crate::POISON;
use crate::arithmetic::typed;
use crate::machine::{Fault, Machine, Operation, Outcome, vectorised};
use crate::mask::{BLOCK, Mask, ones};
use crate::registers::{Registers, Slot, truth};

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
    fn is_contended(&self) -> bool {
        matches!(self.space, Space::Buffer { written: true, .. })
    }
}

/// What memory holds, and how it moves to and from a register.
trait Element: Pod {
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
struct Window<'a, E, const N: usize> {
    access: Access,
    registers: Registers<'a>,
    start: *mut E,
    len: u64,
    /// Elements from one lane's copy to the next: zero unless the array is private.
    lane_stride: usize,
}

impl<'a, E, const N: usize> Window<'a, E, N> {
    #[inline(always)]
    fn new(access: &Access, machine: &Machine<'a>) -> Self {
        let array = |offset, bytes| Region { start: machine.arrays.start.wrapping_add(offset), bytes };
        let (region, lane_bytes) = match access.space {
            Space::Buffer { buffer, .. } => (machine.buffers[buffer as usize], 0),
            Space::Workgroup { offset, bytes, .. } => (array(offset, bytes), 0),
            Space::Private { offset, bytes, .. } => (array(offset, bytes), bytes),
        };
        let (len, lane_stride) = ((region.bytes / size_of::<E>()) as u64, lane_bytes / size_of::<E>());
        Self { access: *access, registers: machine.registers, start: region.start.cast(), len, lane_stride }
    }

    /// The number of elements that whole vectors cover.
    #[inline(always)]
    fn limit(&self) -> u64 {
        self.len - self.len % N as u64
    }

    /// Where an active lane's vector is.
    #[inline(always)]
    fn address(&self, lane: usize) -> Result<*mut E, Fault> {
        let index = self.access.index(self.registers, lane);
        if index >= self.limit() || !index.is_multiple_of(N as u64) {
            return Err(stray(self.access.space, lane, index, N, self.len));
        }
        Ok(self.start.wrapping_add(lane * self.lane_stride + index as usize))
    }

    /// How the lanes' vectors lie, if it is quick to tell that all are valid.
    #[inline(always)]
    fn survey(&self, active: &Mask) -> Option<Pattern> {
        if self.access.wide_index || self.lane_stride != 0 {
            return None;
        }
        survey(self.registers, active, self.access.index, self.limit().min(u32::MAX.into()) as u32, N as u32)
    }

    /// Where the vectors of a block's lanes are. After a survey, those of active lanes are valid.
    #[inline(always)]
    fn addresses(&self, block: usize) -> impl Fn(usize) -> *mut E {
        let (start, indices) = (self.start, self.registers.cells::<u32>(self.access.index, block));
        move |lane| start.wrapping_add(indices[lane % BLOCK].get() as usize)
    }
}

/// How the indices run within every block whose lanes are all active.
#[derive(Clone, Copy)]
enum Pattern {
    Same,
    Consecutive,
    Scattered,
}

vectorised! {
    /// `None` unless each active lane's index is below `limit` and a multiple of `count`.
    fn survey<'a>(registers: Registers<'a>, active: &Mask, index: Slot, limit: u32, count: u32) -> Option<Pattern> {
        let [mut strays, mut unlike, mut gaps] = [[0; BLOCK]; 3];
        for (block, lanes) in active.blocks() {
            let (indices, first) = (registers.block::<u32>(index, block), registers.lane::<u32>(index, block * BLOCK));
            let whole = truth(lanes == u16::MAX);
            for lane in 0..BLOCK {
                let is_active = truth(u32::from(lanes) & 1 << lane != 0);
                strays[lane] |= is_active & (truth(indices[lane] >= limit) | indices[lane] & (count - 1));
                unlike[lane] |= whole & (indices[lane] ^ first);
                gaps[lane] |= whole & (indices[lane].saturating_sub(first) ^ (lane as u32 * count));
            }
        }
        match [strays, unlike, gaps].map(|lanes| lanes == [0; BLOCK]) {
            [false, ..] => None,
            [_, true, _] => Some(Pattern::Same),
            [_, _, true] => Some(Pattern::Consecutive),
            _ => Some(Pattern::Scattered),
        }
    }
}

#[cold]
fn stray(space: Space, lane: usize, index: u64, count: usize, len: u64) -> Fault {
    let what = if index.is_multiple_of(count as u64) { "out of bounds" } else { "misaligned" };
    Fault::new(format_args!("invocation {lane} is {what}: it accesses {count} at index {index} of {len} in {space}"))
}

/// Binds `$run`, for the access's element and vector length, to its slots.
macro_rules! bind {
    ($run:ident, $access:ident, $slots:ident) => {
        match ($access.unit.bytes(), $slots) {
            (1, _) => bind!($run::<u8, 1>, $access, $slots),
            (2, _) => bind!($run::<u16, 1>, $access, $slots),
            (4, [_]) => bind!($run::<u32, 1>, $access, $slots),
            (4, [_, _]) => bind!($run::<u32, 2>, $access, $slots),
            (4, _) => bind!($run::<u32, 4>, $access, $slots),
            (_, [_]) => bind!($run::<u64, 1>, $access, $slots),
            (_, _) => bind!($run::<u64, 2>, $access, $slots),
        }
    };
    ($run:expr, $access:ident, $slots:ident) => {{
        let slots = array::from_fn(|part| $slots[part]);
        Box::new(move |machine| $run(machine, &$access, slots))
    }};
}

pub fn load(access: Access, results: &[Slot]) -> Operation {
    bind!(gather, access, results)
}

pub fn store(access: Access, values: &[Slot]) -> Operation {
    bind!(scatter, access, values)
}

vectorised! {
    fn gather<E: Element, const N: usize>(machine: &Machine<'_>, access: &Access, results: [Slot; N]) -> Outcome {
        let (window, registers) = (Window::<E, N>::new(access, machine), machine.registers);
        // SAFETY: it is given only addresses that the window has checked.
        let read = |at: *mut E, part: usize| unsafe { E::load(at.add(part)) }.widen();
        if results[0].is_uniform() {
            let at = window.address(machine.active.lanes().next().unwrap_or(0))?;
            (0..N).for_each(|part| registers.set_uniform(results[part], read(at, part)));
            return Ok(());
        }
        let Some(pattern) = window.survey(&machine.active) else {
            return machine.active.lanes().try_for_each(|lane| {
                let at = window.address(lane)?;
                (0..N).for_each(|part| registers.set_lane(results[part], lane, read(at, part)));
                Ok(())
            });
        };
        let contended = access.is_contended();
        for (block, lanes) in machine.active.blocks() {
            let (at, outs) = (&window.addresses(block), results.map(|slot| registers.cells(slot, block)));
            let read_lane = move |lane: usize| {
                let at = at(lane);
                (0..N).for_each(|part| outs[part][lane % BLOCK].set(read(at, part)));
            };
            match pattern {
                _ if lanes != u16::MAX => ones(lanes.into()).for_each(read_lane),
                Pattern::Same => {
                    (0..N).for_each(|part| registers.set_block(results[part], block, [read(at(0), part); BLOCK]));
                }
                Pattern::Consecutive if !contended => {
                    // SAFETY: these are the vectors that the window has checked, and no other thread writes to them.
                    let vectors = unsafe { at(0).cast::<[[E; N]; BLOCK]>().read() };
                    for part in 0..N {
                        let mut values = [E::Register::zeroed(); BLOCK];
                        for lane in 0..BLOCK {
                            values[lane] = vectors[lane][part].widen();
                        }
                        registers.set_block(results[part], block, values);
                    }
                }
                _ => (0..BLOCK).for_each(read_lane),
            }
        }
        Ok(())
    }
}

fn scatter<E: Element, const N: usize>(machine: &Machine<'_>, access: &Access, values: [Slot; N]) -> Outcome {
    let (window, registers) = (Window::<E, N>::new(access, machine), machine.registers);
    let surveyed = window.survey(&machine.active).is_some();
    for (block, lanes) in machine.active.blocks() {
        let values = values.map(|slot| registers.cells(slot, block));
        let write = |at: *mut E, lane: usize| {
            // SAFETY: it is given only addresses that the window has checked.
            (0..N).for_each(|part| unsafe { E::narrow(values[part][lane % BLOCK].get()).store(at.add(part)) });
        };
        if surveyed && lanes == u16::MAX {
            let at = window.addresses(block);
            (0..BLOCK).for_each(|lane| write(at(lane), lane));
        } else {
            ones(lanes.into()).try_for_each(|lane| window.address(block * BLOCK + lane).map(|at| write(at, lane)))?;
        }
    }
    Ok(())
}

/// `slots` are the result, the value, and what a compare-exchange expects.
pub fn atomic(access: Access, op: Atomic, slots: [Slot; 3]) -> Operation {
    let ty = access.unit.register();
    macro_rules! updating {
        ($class:ident, $change:expr) => {
            typed!($class T in ty => match size_of::<T>() {
                4 => update::<u32, T>(access, op, slots, $change),
                _ => update::<u64, T>(access, op, slots, $change),
            })
        };
    }
    match op {
        Atomic::Load => load(access, &slots[..1]),
        Atomic::Store | Atomic::Exchange => updating!(bits, |_, value, _| value),
        Atomic::CompareExchange(_) => updating!(bits, |old, value, expected| if old == expected { value } else { old }),
        Atomic::Add if ty.is_float() => updating!(float, |old, value, _| old + value),
        Atomic::Add => updating!(bits, |old, value, _| old.wrapping_add(value)),
        Atomic::Min => updating!(integer, |old, value, _| old.min(value)),
        Atomic::Max => updating!(integer, |old, value, _| old.max(value)),
        Atomic::And => updating!(bits, |old, value, _| old & value),
        Atomic::Or => updating!(bits, |old, value, _| old | value),
        Atomic::Xor => updating!(bits, |old, value, _| old ^ value),
    }
}

/// Replaces each active lane's element, in lane order. `E` holds the bits of a `T`.
fn update<E: Element, T: Pod>(
    access: Access,
    op: Atomic,
    [result, value, expected]: [Slot; 3],
    change: impl Fn(T, T, T) -> T + Send + Sync + 'static,
) -> Operation {
    Box::new(move |machine| {
        let (window, registers) = (Window::<E, 1>::new(&access, machine), machine.registers);
        let poison: E = bytemuck::pod_read_unaligned(&POISON.to_ne_bytes()[..size_of::<E>()]);
        machine.active.lanes().try_for_each(|lane| {
            let at = window.address(lane)?;
            let change = |old: E| cast(change(cast(old), registers.lane(value, lane), registers.lane(expected, lane)));
            // SAFETY: the window has checked the address.
            let old = unsafe {
                if access.is_contended() {
                    E::update(at, change)
                } else {
                    let old = E::load(at);
                    change(old).store(at);
                    old
                }
            };
            registers.set_lane(result, lane, if op == Atomic::Store { poison } else { old });
            Ok(())
        })
    })
}
