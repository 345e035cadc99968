//! The gradients of the closures that a thread met lately. Each step of training asks for the same ones.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::Hash;

use super::Backward;
use crate::builder::BuildError;
use crate::key::KeyWriter;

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

pub(super) fn remembered(
    question: impl Hash,
    answer: impl FnOnce() -> Result<Backward, BuildError>,
) -> Result<Backward, BuildError> {
    let mut spelling = Vec::with_capacity(512);
    question.hash(&mut KeyWriter(&mut spelling));
    if let Ok(Some(known)) = MEMO.try_with(|memo| memo.borrow().answers.get(&spelling).cloned()) {
        return Ok(known);
    }
    let answer = answer()?;
    _ = MEMO.try_with(|memo| {
        let mut memo = memo.borrow_mut();
        if memo.bytes > MOST_BYTES {
            *memo = Memo::default();
        }
        memo.bytes += spelling.len();
        memo.answers.insert(spelling, answer.clone());
    });
    Ok(answer)
}
