//! Sets of lanes. A workgroup's lanes are handled in blocks, and a block with no active lane costs nothing.

use std::iter;
use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u16x32;

/// Lanes in a block.
pub const BLOCK: usize = 16;
/// Lanes in the largest workgroup.
pub const MAX_LANES: usize = BLOCK * MAX_BLOCKS;
pub const MAX_BLOCKS: usize = 64;

/// The positions of the set bits, lowest first.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        (bits != 0).then(|| {
            let position = bits.trailing_zeros() as usize;
            bits &= bits - 1;
            position
        })
    })
}

/// The runs of set bits, lowest first.
#[inline(always)]
pub fn stretches(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    iter::from_fn(move || {
        (bits != 0).then(|| {
            let (start, carried) = (bits.trailing_zeros(), bits.wrapping_add(bits & bits.wrapping_neg()));
            bits &= carried;
            start as usize..carried.trailing_zeros() as usize
        })
    })
}

/// A set of a workgroup's lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Mask {
    lanes: [u16; MAX_BLOCKS],
    /// A bit for each block that has any lane.
    occupied: u64,
}

impl Mask {
    pub const EMPTY: Self = Self { lanes: [0; MAX_BLOCKS], occupied: 0 };

    pub fn first(count: usize) -> Self {
        let mut mask = Self::EMPTY;
        for block in 0..count.div_ceil(BLOCK) {
            mask.insert(block, u16::MAX >> ((block + 1) * BLOCK).saturating_sub(count));
        }
        mask
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// A bit for each block that has any lane.
    #[inline(always)]
    pub fn occupied(&self) -> u64 {
        self.occupied
    }

    #[inline(always)]
    pub fn lanes_of(&self, block: usize) -> u16 {
        self.lanes[block % MAX_BLOCKS]
    }

    /// A bit for each block that has all its lanes.
    #[inline(always)]
    pub fn full<S: Simd>(&self, simd: S) -> u64 {
        let (low, high) = self.lanes.split_at(MAX_BLOCKS / 2);
        let (low, high) = (u16x32::from_slice(simd, low), u16x32::from_slice(simd, high));
        low.simd_eq(u16::MAX).to_bitmask() | high.simd_eq(u16::MAX).to_bitmask() << 32
    }

    /// The lanes whose bit is set among these, and the others.
    #[inline(always)]
    pub fn split<S: Simd>(&self, simd: S, bits: &[u16; MAX_BLOCKS]) -> (Self, Self) {
        let (mut set, mut clear) = (Self::EMPTY, Self::EMPTY);
        for first in [0, MAX_BLOCKS / 2] {
            let half = first..first + MAX_BLOCKS / 2;
            let (lanes, bits) =
                (u16x32::from_slice(simd, &self.lanes[half.clone()]), u16x32::from_slice(simd, &bits[half.clone()]));
            for (mask, lanes) in [(&mut set, lanes & bits), (&mut clear, lanes & !bits)] {
                lanes.store_slice(&mut mask.lanes[half.clone()]);
                mask.occupied |= lanes.simd_ne(0).to_bitmask() << first;
            }
        }
        (set, clear)
    }

    /// The set of the 64 lanes from a multiple of 64.
    #[inline(always)]
    pub fn word(&self, first: usize) -> u64 {
        self.lanes[first / 64 * 4..][..4].iter().rev().fold(0, |word, &lanes| word << BLOCK | u64::from(lanes))
    }

    /// Adds some of a block's lanes.
    #[inline(always)]
    fn insert(&mut self, block: usize, lanes: u16) {
        self.lanes[block] |= lanes;
        self.occupied |= u64::from(lanes != 0) << block;
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.occupied |= other.occupied;
        iter::zip(&mut self.lanes, &other.lanes).for_each(|(ours, theirs)| *ours |= theirs);
    }

    /// Each block that has any lane, and its lanes.
    #[inline(always)]
    pub fn blocks(&self) -> impl Iterator<Item = (usize, u16)> {
        ones(self.occupied).map(|block| (block, self.lanes_of(block)))
    }

    #[inline(always)]
    pub fn lanes(&self) -> impl Iterator<Item = usize> {
        self.blocks().flat_map(|(block, lanes)| ones(lanes.into()).map(move |lane| block * BLOCK + lane))
    }

    /// The lane after the last block that has any.
    #[inline(always)]
    pub fn end(&self) -> usize {
        (MAX_BLOCKS - self.occupied.leading_zeros() as usize) * BLOCK
    }

    /// The first lane of each subgroup that has any, and its lanes.
    #[inline(always)]
    pub fn subgroups(&self, width: usize) -> impl Iterator<Item = (usize, u64)> {
        let lanes_from = move |first: usize| self.word(first) >> (first % 64) & u64::MAX >> (64 - width);
        (0..self.end()).step_by(width).map(move |first| (first, lanes_from(first))).filter(|&(_, lanes)| lanes != 0)
    }
}
