//! A launch's key and the values of its parameters, in storage that each thread uses again and again.

use std::cell::Cell;

use crate::runtime::{BoundBlock, Check};

thread_local! {
    static SPARE: Cell<Option<Box<Bound>>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Bound {
    pub key: Vec<u8>,
    pub buffers: Vec<BoundBlock>,
    pub scalars: Vec<u64>,
    pub check: Option<Check>,
    pub wide: bool,
    pub checked: bool,
    /// For each tensor, its place in `buffers`. Views of one buffer share a parameter, so parameters never alias.
    pub positions: Vec<u32>,
}

impl Bound {
    /// Lends one whose lists are empty, and still have the room of this thread's earlier launches.
    pub fn with_empty<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        // There may be no spare one while a thread's destructors run.
        let mut bound = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        let result = body(&mut bound);
        bound.key.clear();
        bound.buffers.clear();
        bound.scalars.clear();
        bound.positions.clear();
        bound.check = None;
        _ = SPARE.try_with(|spare| spare.set(Some(bound)));
        result
    }
}
