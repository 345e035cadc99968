//! The ring of stages in workgroup memory that the roles hand to each other.

use gpu_ir::pipeline::Signal;
use gpu_ir::{Array, Value, Var, for_range, subgroup, when};

const WORDS: u32 = 48 << 10;
const MOST_STAGES: u32 = 8;
const EVENTS: u32 = 3;

/// What has happened to a stage. Each stage has a signal for each.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Loaded,
    /// B is in high and low parts.
    Split,
    Released,
}

/// With one subgroup's place in it.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub tiles: Array<u32>,
    signals: Array<u64>,
    stages: u32,
    stage_words: u32,
    /// Whether this lane arrives for its subgroup, and at which of the cluster's workgroups.
    messenger: (Value<bool>, Option<Value<u32>>),
    stage: Var<u32>,
    /// The parity of the laps so far.
    lap: Var<u32>,
}

impl Ring {
    pub fn new(stage_words: u32, cluster: u32) -> Self {
        let stages = (WORDS / stage_words).min(MOST_STAGES);
        let (tiles, signals) = (Array::workgroup(stages * stage_words), Array::workgroup(stages * EVENTS));
        // Without the shuffle, the compiler asks the hardware for the lane again at each arrival, which is slow.
        let lane = subgroup::shuffle(subgroup::lane(), subgroup::lane());
        let messenger = (lane.lt(cluster), (cluster > 1).then_some(lane));
        Self { tiles, signals, stages, stage_words, messenger, stage: Var::new(0u32), lap: Var::new(0u32) }
    }

    /// Sets how many arrivals make each event, in every stage.
    pub fn prepare(self, arrivals: [(Event, u32); EVENTS as usize]) {
        for stage in 0..self.stages {
            arrivals.iter().for_each(|&(event, count)| self.signal_of(stage.into(), event).prepare(count));
        }
    }

    pub fn stage(self) -> Value<u32> {
        self.stage.get()
    }

    /// The first word of the current stage's tiles.
    pub fn start(self) -> Value<u32> {
        self.stage() * self.stage_words
    }

    pub fn signal_of(self, stage: Value<u32>, event: Event) -> Signal {
        Signal(self.signals.skip(stage * EVENTS).skip(event as u32))
    }

    /// Waits for an event of this lap, or for the release that ended the last one. A new stage counts as released.
    pub fn wait(self, event: Event) {
        self.signal_of(self.stage(), event).wait(self.lap.get() ^ u32::from(matches!(event, Event::Released)));
    }

    /// A subgroup's arrival, in each workgroup of its cluster.
    pub fn arrive(self, stage: Value<u32>, event: Event) {
        when(self.messenger.0, || self.signal_of(stage, event).arrive(self.messenger.1));
    }

    /// Waits for the last release of every stage.
    pub fn wait_until_empty(self) {
        for_range(0u32, self.stages, 1, |_: Value<u32>| {
            self.wait(Event::Released);
            self.advance();
        });
    }

    pub fn advance(self) {
        let wraps = self.stage().eq(self.stages - 1);
        self.stage.update(|stage| wraps.select(0u32, stage + 1));
        self.lap.update(|lap| lap ^ wraps.cast::<u32>());
    }
}
