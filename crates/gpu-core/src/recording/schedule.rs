//! The order of a replay: in rounds of launches that do not depend on each other, so that a driver can run them at once.

use std::mem;

use super::memory::Memory;
use crate::Result;
use crate::runtime::{Captured, Noted, Runtime, Use};

/// Launches that bind this much fill the device, and keep their order, which suits the cache.
const HEAVY_BYTES: usize = 32 << 20;
/// A smaller temporary gets a block of its own where sharing would make its launch wait.
const SMALL_BYTES: usize = 256 << 10;
/// The most that such blocks add. They also add no more than the other temporaries take.
const MOST_EXTRA_BYTES: usize = 2 << 20;

pub(super) enum Task {
    Launch(Noted),
    /// Work of the host's, with the blocks that it uses.
    Cut(Vec<Use>),
}

impl Task {
    pub fn uses(&self) -> &[Use] {
        match self {
            Self::Launch(launch) => &launch.buffers,
            Self::Cut(uses) => uses,
        }
    }
}

pub(super) struct Scheduled {
    pub launch: Noted,
    /// The positions of the launches that it waits for, less most of those that the others wait for.
    pub after: Vec<usize>,
}

/// The launches that have used some memory since it was last written.
#[derive(Clone, Default)]
struct Users {
    writer: Option<usize>,
    readers: Vec<usize>,
    /// The rounds that a reader and a writer must come after.
    written_in: usize,
    used_in: usize,
}

impl Users {
    fn round_for(&self, writes: bool) -> usize {
        1 + if writes { self.used_in } else { self.written_in }
    }

    fn add(&mut self, launch: usize, round: usize, writes: bool, after: &mut Vec<usize>) {
        after.extend(self.writer);
        self.used_in = self.used_in.max(round);
        if writes {
            after.append(&mut self.readers);
            (self.writer, self.written_in) = (Some(launch), round);
        } else {
            self.readers.push(launch);
        }
    }
}

/// The launches between each two cuts, in their new order.
pub(super) fn schedule(
    runtime: &Runtime,
    blocks: &[Captured],
    memory: &mut Memory,
    tasks: Vec<Task>,
) -> Result<Vec<Vec<Scheduled>>> {
    let temporaries: usize = memory.slots.iter().map(|slot| slot.capacity).sum();
    let (mut spare_bytes, memories) = (temporaries.min(MOST_EXTRA_BYTES), Captured::memories(blocks));
    let (mut is_born, mut parts) = (vec![false; blocks.len()], Vec::new());
    let (mut users, mut heavy, mut part) = (vec![Users::default(); memory.slots.len()], Users::default(), Vec::new());
    // Launches are numbered through all the parts.
    let (mut first, mut first_round, mut last_round) = (0, 1, 0);
    for task in tasks {
        let Task::Launch(launch) = task else {
            (first, first_round) = (first + part.len(), last_round + 1);
            parts.push(in_rounds(mem::take(&mut part)));
            continue;
        };
        let is_heavy = launch.buffers.iter().map(|used| used.bytes).sum::<usize>() >= HEAVY_BYTES;
        // A driver cannot tell that launches report to different records.
        let is_records = |at: usize| launch.check.is_some_and(|check| check.buffer == at);
        let uses = launch.buffers.iter().enumerate().map(|(at, it)| (it.block, it.access.is_write() || is_records(at)));
        let (new, old): (Vec<_>, Vec<_>) =
            uses.partition(|&(block, _)| blocks[block].may_share() && !mem::replace(&mut is_born[block], true));
        let slot_of = |memory: &Memory, block: usize| memory.slot_of[memories[block]];
        let mut round = (old.iter().map(|&(block, writes)| users[slot_of(memory, block)].round_for(writes)))
            .chain(is_heavy.then(|| heavy.round_for(true)))
            .fold(first_round, usize::max);
        for &(block, _) in &new {
            let (shared_in, capacity) =
                (users[memory.slot_of[block]].round_for(true), blocks[block].capacity(runtime)?);
            if shared_in > round && capacity < SMALL_BYTES && capacity <= spare_bytes {
                spare_bytes -= capacity;
                memory.part_from_earlier(block, capacity, blocks[block].block.is_some());
                users.push(Users::default());
            } else {
                round = round.max(shared_in);
            }
        }
        let (number, mut after) = (first + part.len(), Vec::new());
        for (block, writes) in old.into_iter().chain(new.into_iter().map(|(block, _)| (block, true))) {
            users[slot_of(memory, block)].add(number, round, writes, &mut after);
        }
        if is_heavy {
            heavy.add(number, round, true, &mut after);
        }
        let after =
            after.into_iter().filter(|earlier| (first..number).contains(earlier)).map(|it| it - first).collect();
        last_round = last_round.max(round);
        part.push((round, Scheduled { launch, after }));
    }
    parts.push(in_rounds(part));
    Ok(parts)
}

/// Sorts launches by their rounds, and drops each wait that another implies within the last 128 launches.
fn in_rounds(part: Vec<(usize, Scheduled)>) -> Vec<Scheduled> {
    let mut numbered: Vec<_> = part.into_iter().enumerate().collect();
    numbered.sort_by_key(|&(_, (round, _))| round);
    let mut positions = vec![0; numbered.len()];
    numbered.iter().enumerate().for_each(|(position, &(number, _))| positions[number] = position);
    // Bit 0 is for the launch itself, and bit `n` is set if it runs after the one `n` places before it.
    let mut ancestors = Vec::<u128>::new();
    let with_fewest_waits = |(_, (_, mut scheduled)): (usize, (usize, Scheduled))| {
        let (after, mut own) = (&mut scheduled.after, 1u128);
        after.iter_mut().for_each(|earlier| *earlier = positions[*earlier]);
        after.sort_unstable_by(|a, b| b.cmp(a));
        after.dedup();
        after.retain(|&earlier| {
            let distance = (ancestors.len() - earlier) as u32;
            let is_implied = own.unbounded_shr(distance) & 1 == 1;
            own |= ancestors[earlier].unbounded_shl(distance);
            !is_implied
        });
        ancestors.push(own);
        scheduled
    };
    numbered.into_iter().map(with_fewest_waits).collect()
}
