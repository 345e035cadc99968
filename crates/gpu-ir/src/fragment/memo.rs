//! The gradients of the closures that a thread met lately. Each step of training asks for the same ones.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use super::Backward;
use crate::builder::BuildError;

/// Past so many bytes of questions all are forgotten, since a number that changes at every step asks a new one.
const MOST_BYTES: usize = 1 << 17;

#[derive(Default)]
struct Memo {
    answers: HashMap<Vec<u8>, Backward>,
    bytes: usize,
}

thread_local! {
    static MEMO: RefCell<Memo> = RefCell::default();
}

/// All that a value hashes, so that no two questions can be mistaken for each other.
struct Spelling(Vec<u8>);

impl Hasher for Spelling {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

pub(super) fn remembered(
    question: impl Hash,
    answer: impl FnOnce() -> Result<Backward, BuildError>,
) -> Result<Backward, BuildError> {
    let mut spelling = Spelling(Vec::with_capacity(512));
    question.hash(&mut spelling);
    if let Ok(Some(known)) = MEMO.try_with(|memo| memo.borrow().answers.get(&spelling.0).cloned()) {
        return Ok(known);
    }
    let answer = answer()?;
    _ = MEMO.try_with(|memo| {
        let mut memo = memo.borrow_mut();
        if memo.bytes > MOST_BYTES {
            *memo = Memo::default();
        }
        memo.bytes += spelling.0.len();
        memo.answers.insert(spelling.0, answer.clone());
    });
    Ok(answer)
}
