//! Loads and stores. Where a block's lanes lie side by side, they move as the host's vectors.

use std::array;

use bytemuck::Zeroable;
use fearless_simd::prelude::*;
use fearless_simd::{Level, u32x4, u64x8};

use crate::access::{Access, Element, Pattern, Window};
use crate::machine::{Machine, Operation, Outcome};
use crate::mask::{BLOCK, ones, stretches};
use crate::quads::{deinterleave_quads, interleave_quads};
use crate::registers::{Registers, Slot};
use crate::vectors::{Vector, permutes_blocks, pick, read_shared, vectorised, write_shared, write_shared_quad};

/// Binds `$run`, for the access's element and vector length, to its slots.
macro_rules! bind {
    ($run:ident, $level:ident, $access:ident, $slots:ident) => {
        match ($access.unit.bytes(), $slots) {
            (1, _) => bind!($run::<_, u8, 1>, $level, $access, $slots),
            (2, _) => bind!($run::<_, u16, 1>, $level, $access, $slots),
            (4, [_]) => bind!($run::<_, u32, 1>, $level, $access, $slots),
            (4, [_, _]) => bind!($run::<_, u32, 2>, $level, $access, $slots),
            (4, _) => bind!($run::<_, u32, 4>, $level, $access, $slots),
            (_, [_]) => bind!($run::<_, u64, 1>, $level, $access, $slots),
            (_, _) => bind!($run::<_, u64, 2>, $level, $access, $slots),
        }
    };
    ($run:expr, $level:ident, $access:ident, $slots:ident) => {{
        let slots = array::from_fn(|part| $slots[part]);
        vectorised!($level, |simd, machine| $run(simd, machine, &$access, slots))
    }};
}

pub fn load(level: Level, access: Access, results: &[Slot]) -> Operation {
    bind!(gather, level, access, results)
}

pub fn store(level: Level, access: Access, values: &[Slot]) -> Operation {
    bind!(scatter, level, access, values)
}

/// Rust allows an attribute on a closure only where it is an argument.
#[inline(always)]
fn inlined<F>(closure: F) -> F {
    closure
}

/// What a block's lanes access, in the order of memory: a vector for each word that a lane accesses, and no more.
type Words<S> = [Vector<S>; 4];

#[inline(always)]
fn gather<S: Simd, E: Element, const N: usize>(
    simd: S,
    machine: &Machine<'_>,
    access: &Access,
    results: [Slot; N],
) -> Outcome {
    let (window, registers) = (Window::<E, N>::new(access, machine), machine.registers);
    // SAFETY: it is given only addresses that the window has checked.
    let read = |at: *mut E, part: usize| unsafe { E::load(at.add(part)) }.widen();
    if results[0].is_uniform() {
        let at = window.address(machine.active.lanes().next().unwrap_or(0))?;
        (0..N).for_each(|part| registers.set_uniform(results[part], read(at, part)));
        return Ok(());
    }
    let (is_contended, words_each) = (access.is_contended(), size_of::<[E; N]>() / 4);
    let read_lane = |at: *mut E, block: usize, lane: usize| {
        (0..N).for_each(|part| registers.cells(results[part], block)[lane % BLOCK].set(read(at, part)));
    };
    let read_run = inlined(
        #[inline(always)]
        |block: usize| {
            let (at, mut words) = (window.surveyed(block, 0), [Vector::splat(simd, 0); 4]);
            if words_each > 0 {
                for (position, vector) in words[..words_each].iter_mut().enumerate() {
                    // SAFETY: the survey has checked these words.
                    *vector = unsafe { read_shared(simd, at.cast::<u32>().add(position * BLOCK)) };
                }
                deal::<S, E, N>(words, registers, results, block);
            } else if is_contended {
                (0..BLOCK).for_each(|lane| read_lane(at.wrapping_add(lane), block, lane));
            } else {
                // SAFETY: the survey has checked these elements, and no other thread writes to them.
                let (elements, mut values) =
                    (unsafe { at.cast::<[E; BLOCK]>().read() }, [E::Register::zeroed(); BLOCK]);
                for lane in 0..BLOCK {
                    values[lane] = elements[lane].widen();
                }
                registers.set_block(results[0], block, values);
            }
        },
    );
    let mut checked = machine.active.full(simd);
    for blocks in stretches(checked) {
        let pattern = window.survey(simd, blocks.clone());
        let ahead = window.ahead(machine, blocks.clone(), pattern);
        match pattern {
            Pattern::Consecutive => {
                for block in blocks {
                    window.fetch_ahead(block, ahead, &machine.backlog);
                    read_run(block);
                }
            }
            Pattern::Same => {
                for block in blocks {
                    for (part, result) in results.into_iter().enumerate() {
                        registers.set_block(result, block, [read(window.surveyed(block, 0), part); BLOCK]);
                    }
                }
            }
            Pattern::Scattered => {
                for block in blocks {
                    window.fetch_ahead(block, ahead, &machine.backlog);
                    if const { size_of::<E>() == 4 && N == 1 && permutes_blocks::<S>() }
                        && let Some(distances) = window.nearby(simd, block)
                    {
                        // SAFETY: `nearby` has checked these words.
                        let words = unsafe { read_shared(simd, window.surveyed(block, 0).cast()) };
                        registers.strip(results[0], block).set(0, pick(words, distances));
                    } else if window.is_consecutive(simd, block) {
                        read_run(block);
                    } else if words_each == 4 && !is_contended {
                        // SAFETY: the survey has checked these words, and no other thread writes to them.
                        deal::<S, E, N>(unsafe { read_quads(simd, &window, block) }, registers, results, block);
                    } else {
                        (0..BLOCK).for_each(|lane| read_lane(window.surveyed(block, lane), block, lane));
                    }
                }
            }
            Pattern::Unchecked => blocks.for_each(|block| checked &= !(1 << block)),
        }
    }
    for block in ones(machine.active.occupied() & !checked) {
        for lane in ones(machine.active.lanes_of(block).into()) {
            read_lane(window.address(block * BLOCK + lane)?, block, lane);
        }
    }
    Ok(())
}

/// # Safety
/// Each lane of the block has a valid vector of four words, which no other thread writes to.
#[inline(always)]
unsafe fn read_quads<S: Simd, E, const N: usize>(simd: S, window: &Window<'_, E, N>, block: usize) -> Words<S> {
    let mut words = [Vector::splat(simd, 0); 4];
    for (position, vector) in words.iter_mut().enumerate() {
        let mut quads = [u32x4::splat(simd, 0); 4];
        for (lane, quad) in quads.iter_mut().enumerate() {
            // SAFETY: the caller's conditions are the same.
            *quad = u32x4::load_array(simd, unsafe {
                window.surveyed(block, 4 * position + lane).cast::<[u32; 4]>().read()
            });
        }
        *vector = quads[0].combine(quads[1]).combine(quads[2].combine(quads[3]));
    }
    words
}

#[inline(always)]
fn scatter<S: Simd, E: Element, const N: usize>(
    simd: S,
    machine: &Machine<'_>,
    access: &Access,
    values: [Slot; N],
) -> Outcome {
    let (window, registers) = (Window::<E, N>::new(access, machine), machine.registers);
    let words_each = size_of::<[E; N]>() / 4;
    let write_lane = |at: *mut E, block: usize, lane: usize| {
        for (part, value) in values.into_iter().enumerate() {
            // SAFETY: it is given only addresses that the window has checked.
            unsafe { E::narrow(registers.cells(value, block)[lane % BLOCK].get()).store(at.add(part)) };
        }
    };
    let mut checked = machine.active.full(simd);
    for blocks in stretches(checked) {
        let pattern = window.survey(simd, blocks.clone());
        let ahead = window.ahead(machine, blocks.clone(), pattern);
        if pattern == Pattern::Unchecked {
            blocks.for_each(|block| checked &= !(1 << block));
            continue;
        }
        for block in blocks {
            window.fetch_ahead(block, ahead, &machine.backlog);
            if words_each > 0 && (pattern == Pattern::Consecutive || window.is_consecutive(simd, block)) {
                let (at, words) = (window.surveyed(block, 0), collect::<S, E, N>(simd, registers, values, block));
                for (position, &vector) in words[..words_each].iter().enumerate() {
                    // SAFETY: the survey has checked these words.
                    unsafe { write_shared(at.cast::<u32>().add(position * BLOCK), vector) };
                }
            } else if words_each == 4 {
                for (position, vector) in collect::<S, E, N>(simd, registers, values, block).into_iter().enumerate() {
                    let (low, high) = vector.split();
                    let ((first, second), (third, fourth)) = (low.split(), high.split());
                    for (lane, quad) in [first, second, third, fourth].into_iter().enumerate() {
                        // SAFETY: the survey has checked these words.
                        unsafe { write_shared_quad(window.surveyed(block, 4 * position + lane).cast(), quad) };
                    }
                }
            } else {
                (0..BLOCK).for_each(|lane| write_lane(window.surveyed(block, lane), block, lane));
            }
        }
    }
    for block in ones(machine.active.occupied() & !checked) {
        for lane in ones(machine.active.lanes_of(block).into()) {
            write_lane(window.address(block * BLOCK + lane)?, block, lane);
        }
    }
    Ok(())
}

/// Gives each slot, which is not uniform, its element of every lane's vector.
#[inline(always)]
fn deal<S: Simd, E, const N: usize>([a, b, c, d]: Words<S>, registers: Registers<'_>, slots: [Slot; N], block: usize) {
    if size_of::<E>() == 8 {
        let mut parts = [[a, b], [c, d]];
        if N == 2 {
            let (low, high) = (
                a.bitcast::<u64x8<S>>().deinterleave(b.bitcast::<u64x8<S>>()),
                c.bitcast::<u64x8<S>>().deinterleave(d.bitcast::<u64x8<S>>()),
            );
            parts = [[low.0.bitcast(), high.0.bitcast()], [low.1.bitcast(), high.1.bitcast()]];
        }
        for part in 0..N {
            let strip = registers.strip(slots[part], 0);
            strip.set(2 * block, parts[part][0]);
            strip.set(2 * block + 1, parts[part][1]);
        }
        return;
    }
    let pairs = a.deinterleave(b);
    let parts = match N {
        1 => [a; 4],
        2 => [pairs.0, pairs.1, a, a],
        _ => deinterleave_quads([a, b, c, d]),
    };
    for part in 0..N {
        registers.strip(slots[part], 0).set(block, parts[part]);
    }
}

/// The inverse of [`deal`].
#[inline(always)]
fn collect<S: Simd, E, const N: usize>(simd: S, registers: Registers<'_>, slots: [Slot; N], block: usize) -> Words<S> {
    if size_of::<E>() == 8 {
        let (first, last) = (registers.wide_strip(slots[0], block), registers.wide_strip(slots[N - 1], block));
        let [a, b, c, d] = [first.get(simd, 0), first.get(simd, 1), last.get(simd, 0), last.get(simd, 1)];
        let (low, high) = (
            a.bitcast::<u64x8<S>>().interleave(c.bitcast::<u64x8<S>>()),
            b.bitcast::<u64x8<S>>().interleave(d.bitcast::<u64x8<S>>()),
        );
        return if N == 1 {
            [a, b, a, a]
        } else {
            [low.0.bitcast(), low.1.bitcast(), high.0.bitcast(), high.1.bitcast()]
        };
    }
    let mut parts = [Vector::splat(simd, 0); 4];
    for part in 0..N {
        parts[part] = registers.vector(simd, slots[part], block);
    }
    let pairs = parts[0].interleave(parts[1]);
    match N {
        1 => parts,
        2 => [pairs.0, pairs.1, parts[2], parts[3]],
        _ => interleave_quads(parts),
    }
}
