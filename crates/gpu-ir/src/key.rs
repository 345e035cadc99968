//! Keys of caches, made of all that a value hashes.

use std::hash::Hasher;

/// Keeps the bytes themselves, so that keys are compared and not just their hashes.
#[derive(Debug)]
pub struct KeyWriter<'a>(pub &'a mut Vec<u8>);

impl Hasher for KeyWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Lengths and the tags of enums are most of a key, and nearly all take one byte.
    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.0.push(number.min(u8::MAX.into()) as u8);
        if number >= u8::MAX.into() {
            self.write(&number.to_ne_bytes());
        }
    }

    fn finish(&self) -> u64 {
        0
    }
}
