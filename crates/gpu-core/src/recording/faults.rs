//! Bad indices in a replay. The host follows them through the launches that the closure made, whatever became of those,
//! so that fusing and sharing memory change no verdict.

use std::sync::Arc;

use crate::Result;
use crate::runtime::{
    Access, Block, Captured, History, LEDGER_SLOTS, Noted, RECORD_BYTES, Runtime, Taint, Use, spread,
};

/// The most slots of the ledger that one replay takes.
const MOST_RECORDS: usize = LEDGER_SLOTS / 4;

/// Where a recording's kernels report bad indices. Each replay moves the reports to new slots of the ledger.
pub(super) struct Records {
    block: Arc<Block>,
    count: usize,
    /// How many checks in a row have one record: 1, unless there are more than [`MOST_RECORDS`].
    sharing: usize,
}

impl Records {
    /// Points the launches that check indices, if there are any, at records of their own.
    pub fn new(runtime: &Runtime, launches: &mut [Noted], blocks: &mut Vec<Captured>) -> Result<Option<Self>> {
        let checks = launches.iter().filter(|launch| launch.check.is_some()).count();
        if checks == 0 {
            return Ok(None);
        }
        let sharing = checks.div_ceil(MOST_RECORDS);
        let count = checks.div_ceil(sharing);
        let block = runtime.new_records(count)?;
        // It moves nothing, but a replay then has nothing to compile.
        runtime.move_faults(&block, count, 0)?;
        blocks.push(Captured::outside(&block));
        for (number, (check, launch)) in launches.iter_mut().filter_map(|it| Some((it.check?, it))).enumerate() {
            let (block, bytes) = (blocks.len() - 1, count * RECORD_BYTES);
            launch.buffers[check.buffer] = Use { block, bytes, access: Access::default() };
            check.aim(&mut launch.arguments, number / sharing);
        }
        Ok(Some(Self { block, count, sharing }))
    }

    /// Queues a replay and the move of its reports, and gives the taint of each check by its number.
    pub fn around(
        &self,
        runtime: &Runtime,
        replay: &dyn Fn() -> Result<()>,
    ) -> Result<impl Fn(usize) -> Taint + use<>> {
        let mut slots = runtime.free_slots(self.count)?;
        let (first, sharing) = (slots.next(), self.sharing);
        replay()?;
        runtime.move_faults(&self.block, self.count, first).map_err(|error| runtime.lose(&error))?;
        let lap = slots.take(self.count).clone();
        Ok(move |number: usize| Taint::of_slot(&lap, first + number / sharing))
    }
}

/// What one of the closure's launches read and wrote.
pub(super) struct Flow {
    uses: Vec<Use>,
    checks_indices: bool,
}

impl From<Noted> for Flow {
    fn from(launch: Noted) -> Self {
        Self { uses: launch.buffers, checks_indices: launch.check.is_some() }
    }
}

enum Keeper {
    Outside(Arc<Block>),
    /// A temporary that a tensor has.
    Held(Arc<Block>),
    /// One that may be in any block, or in none.
    Dropped(History),
}

/// The faults of each of the recording's blocks.
pub(super) struct Histories(Vec<Keeper>);

impl Histories {
    pub fn new(blocks: &[Captured]) -> Self {
        let keeper = |captured: &Captured| match captured.block.clone() {
            Some(block) if captured.is_temporary() => Keeper::Held(block),
            Some(block) => Keeper::Outside(block),
            None => Keeper::Dropped(History::default()),
        };
        Self(blocks.iter().map(keeper).collect())
    }

    fn of(&self, block: usize) -> &History {
        match &self.0[block] {
            Keeper::Outside(block) | Keeper::Held(block) => &block.history,
            Keeper::Dropped(history) => history,
        }
    }

    /// Starts a replay, in which the temporaries are new tensors again.
    pub fn renew(&self) {
        let temporaries = (0..self.0.len()).filter(|&block| !matches!(self.0[block], Keeper::Outside(_)));
        temporaries.for_each(|block| self.of(block).forget_faults());
    }

    /// Follows the data through the launches, while the device is busy with them.
    pub fn spread(&self, flows: &[Flow], taint_of_check: Option<impl Fn(usize) -> Taint>) {
        let mut taints = taint_of_check.into_iter().flat_map(|taint_of_check| (0..).map(taint_of_check));
        for Flow { uses, checks_indices } in flows {
            let operands = uses.iter().map(|used| (self.of(used.block), &used.access));
            spread(operands, checks_indices.then(|| taints.next()).flatten());
        }
    }
}
