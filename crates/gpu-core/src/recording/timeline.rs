//! When each of a recording's blocks is used, which decides how far a step may be put off.

use super::view::View;
use crate::runtime::{Captured, Use};

/// Temporaries of so many bytes in all may be kept for longer, to save a launch.
const SPARE_BYTES: usize = 256 << 10;

/// A block, and whether it is written.
pub(super) type Touch = (usize, bool);

pub(super) fn touches<'a>(uses: impl IntoIterator<Item = &'a Use>) -> Vec<Touch> {
    uses.into_iter().map(|used| (used.block, used.access.is_write())).collect()
}

/// Times are positions of steps. It has seen those before [`now`](Self::now).
pub(super) struct Timeline {
    pub now: usize,
    /// For ever, if a tensor has it.
    last_use: Vec<Option<usize>>,
    bytes: Vec<usize>,
    /// One block that stands for all that may share its memory.
    memory: Vec<usize>,
    /// By that block.
    last_touch: Vec<usize>,
    last_write: Vec<Option<usize>>,
    last_cut: usize,
    /// The last step that is not elementwise.
    last_other: usize,
}

/// What a step is to those that would move past it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Elementwise,
    Other,
    Cut,
}

impl Timeline {
    /// One that knows of no step yet.
    pub fn new(blocks: &[Captured]) -> Self {
        Self {
            now: 0,
            last_use: blocks.iter().map(|it| it.block.is_some().then_some(usize::MAX)).collect(),
            bytes: blocks.iter().map(|it| it.bytes).collect(),
            memory: Captured::memories(blocks),
            last_touch: vec![0; blocks.len()],
            last_write: vec![None; blocks.len()],
            last_cut: 0,
            last_other: 0,
        }
    }

    /// Tells it, before it starts, what the step at a position will touch.
    pub fn foresee(&mut self, position: usize, touches: &[Touch]) {
        touches.iter().for_each(|&(block, _)| self.last_use[block] = self.last_use[block].max(Some(position)));
    }

    /// Ends the step in hand.
    pub fn advance(&mut self, kind: Kind, touches: &[Touch]) {
        for &(block, writes) in touches {
            self.last_touch[self.memory[block]] = self.now;
            if writes {
                self.last_write[self.memory[block]] = Some(self.now);
            }
        }
        if kind == Kind::Cut {
            self.last_cut = self.now;
        }
        if kind != Kind::Elementwise {
            self.last_other = self.now;
        }
        self.now += 1;
    }

    /// Whether a tensor has the block, or a step after the one in hand uses it.
    pub fn is_needed(&self, block: usize) -> bool {
        self.last_use[block] > Some(self.now)
    }

    pub fn may_overlap(&self, a: &View, b: &View) -> bool {
        self.memory[a.block] == self.memory[b.block]
    }

    /// The step that wrote what a view holds now.
    pub fn writer_of(&self, view: &View) -> Option<usize> {
        self.last_write[self.memory[view.block]]
    }

    /// Whether the step at a position can wait until now: nothing since has depended on it, and it costs no memory.
    pub fn can_put_off(&self, position: usize, loads: &[View], stores: &[View]) -> bool {
        // While other ops allocate, a step that waits keeps its inputs alive in place of its results.
        let waiting = loads.iter().filter(|load| self.last_use[load.block] < Some(self.now));
        let kept: usize = waiting.map(|load| self.bytes[load.block]).sum();
        let spared: usize = stores.iter().map(|store| self.bytes[store.block]).sum();
        position >= self.last_cut
            && (position >= self.last_other || kept <= spared.max(SPARE_BYTES))
            && stores.iter().all(|store| self.last_touch[self.memory[store.block]] == position)
            && loads.iter().all(|load| self.writer_of(load) <= Some(position))
    }
}
