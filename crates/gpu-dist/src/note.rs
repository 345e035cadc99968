//! What each rank tells the others before a collective, so that no data moves unless they all mean the same.

use gpu_core::{Error, ErrorKind};

const BYTES: usize = 256;
const TEXT_START: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    Ready,
    /// It failed before the call's first note, so all ranks give up the same call.
    Failed,
    /// It failed later, when the others may have gone on to their next call.
    OutOfStep,
    Leaving,
}

#[derive(Debug)]
pub(crate) struct Note {
    pub state: State,
    /// The one thing in which ranks may differ, such as their rows.
    pub number: usize,
    /// The call, or the error.
    pub text: String,
}

impl Note {
    pub fn to_bytes(&self) -> [u8; BYTES] {
        let text = &self.text.as_bytes()[..self.text.floor_char_boundary(BYTES - TEXT_START)];
        let mut bytes = [0; BYTES];
        bytes[..8].copy_from_slice(&(self.number as u64).to_le_bytes());
        (bytes[8], bytes[9]) = (self.state as u8, text.len() as u8);
        bytes[TEXT_START..][..text.len()].copy_from_slice(text);
        bytes
    }

    pub fn all_from(bytes: &[u8]) -> Vec<Self> {
        let one = |bytes: &[u8; BYTES]| Self {
            state: [State::Ready, State::Failed, State::OutOfStep, State::Leaving][usize::from(bytes[8] % 4)],
            number: u64::from_le_bytes(std::array::from_fn(|byte| bytes[byte])) as usize,
            text: String::from_utf8_lossy(&bytes[TEXT_START..(TEXT_START + usize::from(bytes[9])).min(BYTES)]).into(),
        };
        bytes.as_chunks().0.iter().map(one).collect()
    }
}

/// Why the ranks cannot go ahead, if they cannot. It is the same on all of them.
pub(crate) fn objection(notes: &[Note]) -> Option<Error> {
    let first = |is: &dyn Fn(&Note) -> bool| notes.iter().enumerate().find(|(_, note)| is(note));
    let message = if let Some((rank, note)) = first(&|note| matches!(note.state, State::Failed | State::OutOfStep)) {
        format!("rank {rank} failed: {}", note.text)
    } else if let Some((rank, _)) = first(&|note| note.state == State::Leaving) {
        format!("rank {rank} has left: it ended, or dropped its communicator")
    } else {
        let (rank, note) = first(&|note| note.text != notes[0].text)?;
        format!("the ranks disagree: rank 0 is at {}, and rank {rank} at {}", notes[0].text, note.text)
    };
    Some(Error::new(ErrorKind::Collective, message))
}
