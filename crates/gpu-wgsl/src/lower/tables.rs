//! Long constant arrays, which the host puts in one buffer so that no invocation has to write its own copy.

use std::collections::HashMap;

use gpu_core::internal::AnyArray;

use super::memory::{Memory, VECTOR_BYTES};
use super::number::Number;
use super::plan::Site;
use crate::layout::Layout;
use crate::values::to_bytes;

/// Up to this many scalars, a copy in private memory costs less than an upload.
const SHORT_TABLE: u32 = 64;

#[derive(Default)]
pub struct Tables {
    /// Words. A kernel without tables has no buffer for them.
    pub buffer: Option<AnyArray>,
    pub bytes: Vec<u8>,
    offsets: HashMap<Vec<u8>, u32>,
}

impl Tables {
    /// The memory that holds a value, if that is constant and long. `site` is the variable or expression that has it.
    pub fn find(&mut self, site: Site, layout: &Layout, numbers: &[Number]) -> Option<Memory> {
        if layout.scalars <= SHORT_TABLE || numbers.iter().any(|number| number.known_bits().is_none()) {
            return None;
        }
        let bytes = to_bytes(layout, &numbers.iter().map(|number| number.get()).collect::<Vec<_>>());
        let offset = *self.offsets.entry(bytes).or_insert_with_key(|bytes| {
            let offset = self.bytes.len();
            self.bytes.extend(bytes);
            self.bytes.resize(self.bytes.len().next_multiple_of(VECTOR_BYTES as usize), 0);
            offset as u32
        });
        Some(Memory::table(self.buffer?.skip(offset / 4), layout, site))
    }
}
