//! Which temporaries share a block: those whose lives do not overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use super::schedule::Task;
use crate::Result;
use crate::runtime::{Block, Captured, Runtime};

/// The larger slots that are tried for one temporary.
const MOST_TRIES: usize = 64;
/// A slot may be so many times as large as a temporary in it. A smaller one saves little, and holds up its neighbours.
const MOST_ROOM: usize = 16;

/// One block of a replay.
pub(super) struct Slot {
    pub capacity: usize,
    /// That of a tensor, if there is one. The others are allocated last.
    pub block: Option<Arc<Block>>,
}

pub(super) struct Memory {
    pub slots: Vec<Slot>,
    /// For each of the recording's blocks that a task uses.
    pub slot_of: Vec<usize>,
}

/// The first and last task of a temporary. One that a tensor has lives on for ever, and can share only what is before.
struct Life {
    block: usize,
    capacity: usize,
    first: usize,
    last: usize,
}

impl Memory {
    /// Places the largest first, and those of one size from the end backward, which takes the fewest slots for them.
    pub fn plan(runtime: &Runtime, blocks: &[Captured], tasks: &[Task]) -> Result<Self> {
        let mut memory = Self { slots: Vec::new(), slot_of: vec![usize::MAX; blocks.len()] };
        let mut spans = vec![None; blocks.len()];
        for (position, task) in tasks.iter().enumerate() {
            task.uses().iter().for_each(|used| spans[used.block].get_or_insert((position, position)).1 = position);
        }
        let mut lives = Vec::new();
        for (block, (captured, span)) in blocks.iter().zip(spans).enumerate() {
            if !captured.may_share() {
                memory.place_apart(block, Slot { capacity: 0, block: captured.block.clone() });
            } else if let Some((first, last)) = span {
                let last = if captured.block.is_some() { usize::MAX } else { last };
                lives.push(Life { block, capacity: captured.capacity(runtime)?, first, last });
            }
        }
        lives.sort_by_key(|life| Reverse((life.capacity, life.last)));

        // From the first task of each life in a slot to its last.
        let mut busy = vec![BTreeMap::new(); memory.slots.len()];
        for alike in lives.chunk_by(|a, b| a.capacity == b.capacity) {
            let (larger, mut by_first_task) = (0..memory.slots.len(), BinaryHeap::new());
            for &Life { block, capacity, first, last } in alike {
                let is_free = |&slot: &usize| busy[slot].range(..=last).next_back().is_none_or(|(_, &end)| end < first);
                let fits = |&slot: &usize| (capacity..=capacity * MOST_ROOM).contains(&memory.slots[slot].capacity);
                let (held, mut candidates) = (blocks[block].block.clone(), larger.clone().rev().take(MOST_TRIES));
                let slot = if by_first_task.peek().is_some_and(|&(start, _)| start > last) {
                    by_first_task.pop().map(|(_, slot)| slot)
                } else {
                    candidates.find(|slot| held.is_none() && fits(slot) && is_free(slot))
                };
                let slot = slot.unwrap_or_else(|| memory.place_apart(block, Slot { capacity, block: held }));
                memory.slot_of[block] = slot;
                busy.resize(memory.slots.len(), BTreeMap::new());
                busy[slot].insert(first, last);
                by_first_task.extend((!larger.contains(&slot)).then_some((first, slot)));
            }
        }
        Ok(memory)
    }

    /// Gives a temporary a slot that no earlier one has. If a tensor has it, its memory goes with it.
    pub fn part_from_earlier(&mut self, block: usize, capacity: usize, is_held: bool) {
        let held = self.slots[self.slot_of[block]].block.take_if(|_| is_held);
        self.place_apart(block, Slot { capacity, block: held });
    }

    fn place_apart(&mut self, block: usize, slot: Slot) -> usize {
        self.slot_of[block] = self.slots.len();
        self.slots.push(slot);
        self.slot_of[block]
    }

    /// A block for each slot.
    pub fn allocate(&self, runtime: &Runtime) -> Result<Vec<Arc<Block>>> {
        self.slots.iter().map(|slot| slot.block.clone().map_or_else(|| runtime.take_block(slot.capacity), Ok)).collect()
    }
}
