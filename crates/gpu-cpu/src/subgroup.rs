//! Operations across the lanes of a subgroup.

use bytemuck::Pod;
use fearless_simd::prelude::*;
use gpu_ir::code::{Binary, Shuffle, Type};

use crate::POISON;
use crate::arithmetic::{Output, typed};
use crate::machine::{Machine, Operation, infallible};
use crate::mask::{BLOCK, ones};
use crate::registers::Slot;
use crate::vectors::{Vector, lane_numbers, permutes_blocks, pick, vectorised};

/// The lane that another reads, both by their numbers in the subgroup.
#[inline(always)]
fn source(mode: Shuffle, lane: u32, selector: u32) -> u32 {
    match mode {
        Shuffle::Index => selector,
        Shuffle::Xor => lane ^ selector,
        Shuffle::Up => lane.wrapping_sub(selector),
    }
}

pub fn shuffle(mode: Shuffle, width: usize, out: Output, value: Slot, selector: Slot) -> Operation {
    let (level, slots) = (out.level, [out.slot, value, selector]);
    vectorised!(level, |simd, machine| {
        permute(simd, machine, mode, width, slots);
        Ok(())
    })
}

#[inline(always)]
fn permute<S: Simd>(simd: S, machine: &Machine<'_>, mode: Shuffle, width: usize, [out, value, selector]: [Slot; 3]) {
    let (registers, last, in_subgroup) = (machine.registers, machine.blocks - 1, width as u32 - 1);
    for (block, _) in machine.active.blocks() {
        let (ids, selectors) = (lane_numbers(simd) + (block * BLOCK) as u32, registers.vector(simd, selector, block));
        let sources = match mode {
            Shuffle::Index => selectors,
            Shuffle::Xor => ids ^ selectors,
            Shuffle::Up => ids - selectors,
        };
        let sources = ids & !in_subgroup | sources & in_subgroup;
        if const { permutes_blocks::<S>() } {
            let places = sources & (BLOCK as u32 - 1);
            let first = ((block * BLOCK) & !(width - 1)) / BLOCK;
            let mut picked = pick(registers.vector(simd, value, first), places);
            for other in first + 1..(first + width / BLOCK).min(last + 1) {
                let is_there = sources.simd_ge((other * BLOCK) as u32);
                picked = is_there.select(pick(registers.vector(simd, value, other), places), picked);
            }
            registers.strip(out, block).set(0, picked);
        } else {
            let sources = sources.min((last * BLOCK + BLOCK - 1) as u32).to_array();
            for (cell, source) in registers.cells::<u32>(out, block).iter().zip(sources) {
                cell.set(registers.lane(value, source as usize));
            }
        }
    }
}

/// Spoils what a shuffle has read from lanes that are inactive or do not exist.
pub fn spoil_shuffle(mode: Shuffle, width: usize, out: Slot, selector: Slot) -> Operation {
    infallible(move |machine| {
        let registers = machine.registers;
        for (first, lanes) in machine.active.subgroups(width) {
            let source = |lane| source(mode, lane as u32, registers.lane(selector, first + lane));
            let unspecified = ones(lanes).filter(|&lane| lanes.unbounded_shr(source(lane)) & 1 == 0);
            unspecified.for_each(|lane| registers.set_lane(out, first + lane, POISON as u32));
        }
    })
}

pub fn ballot(word: u32, width: usize, out: Output, condition: Slot) -> Operation {
    let (level, out) = (out.level, out.slot);
    vectorised!(level, |simd, machine| {
        let (votes, _) = machine.split(simd, condition);
        let (starts, lanes) = (lane_numbers(simd) & !(width as u32 - 1), u32::MAX >> 32usize.saturating_sub(width));
        for (block, _) in machine.active.blocks() {
            let first = (block * BLOCK) & !(width - 1);
            let from_first = (votes.word(first) >> (first % 64)).unbounded_shr(32 * word) as u32;
            machine.registers.strip(out, block).set(0, Vector::splat(simd, from_first) >> starts & lanes);
        }
        Ok(())
    })
}

pub fn reduce(op: Binary, ty: Type, width: usize, out: Slot, value: Slot) -> Operation {
    match op {
        Binary::Min => typed!(integer T in ty => fold::<T, false>(width, out, value, T::min)),
        Binary::Max => typed!(integer T in ty => fold::<T, false>(width, out, value, T::max)),
        _ => sum::<false>(ty, width, out, value),
    }
}

pub fn scan(ty: Type, width: usize, out: Slot, value: Slot) -> Operation {
    sum::<true>(ty, width, out, value)
}

fn sum<const SCAN: bool>(ty: Type, width: usize, out: Slot, value: Slot) -> Operation {
    if ty.is_float() {
        typed!(float T in ty => fold::<T, SCAN>(width, out, value, |x, y| x + y))
    } else {
        typed!(bits T in ty => fold::<T, SCAN>(width, out, value, T::wrapping_add))
    }
}

/// Combines the active lanes in order, and gives each the total: so far for a scan, and otherwise of all.
fn fold<T: Pod, const SCAN: bool>(
    width: usize,
    out: Slot,
    value: Slot,
    combine: impl Fn(T, T) -> T + Send + Sync + 'static,
) -> Operation {
    infallible(move |machine| {
        let registers = machine.registers;
        for (first, lanes) in machine.active.subgroups(width) {
            let leader = first + lanes.trailing_zeros() as usize;
            let mut total = registers.lane(value, leader);
            registers.set_lane(out, leader, total);
            for lane in ones(lanes & (lanes - 1)) {
                total = combine(total, registers.lane(value, first + lane));
                if SCAN {
                    registers.set_lane(out, first + lane, total);
                }
            }
            if !SCAN {
                ones(lanes).for_each(|lane| registers.set_lane(out, first + lane, total));
            }
        }
    })
}
