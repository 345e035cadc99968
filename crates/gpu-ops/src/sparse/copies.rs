//! Copies in the order of the entries, of what a matrix would otherwise read at random in every product.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use gpu_core::Result;
use gpu_core::internal::{RawTensor, unrecorded};

use super::Pattern;
use super::operand::{Operand, Side};
use super::pattern::cached;

/// Of one tensor, for a pattern and for its transpose. Each comes with the version that the tensor had.
#[derive(Debug, Default)]
pub(super) struct Copies([OnceLock<(RawTensor, AtomicU64)>; 2]);

impl Copies {
    /// The copy, made again in place if the original may have changed.
    fn current(&self, pattern: &Pattern, original: &Operand) -> Result<RawTensor> {
        let (version, sort) = (original.tensor.version(), || pattern.reorder(original.clone(), Side::Entry));
        let (copy, seen) = cached(&self.0[usize::from(pattern.is_transposed())], || Ok((sort()?, version.into())))?;
        if seen.load(Acquire) != version || original.tensor.is_shared() {
            unrecorded(|| copy.copy_from(&sort()?))?;
            seen.store(version, Release);
        }
        Ok(copy.clone())
    }
}

impl Operand {
    /// What a kernel over the pattern should read in its place.
    pub(super) fn for_kernel(&self, pattern: &Pattern) -> Result<Self> {
        let original = self.side.of(&self.tensor.detach());
        let Some(copies) = &self.copies else { return Ok(original) };
        if pattern.positions(self.side)?.is_none() || self.tensor.is_shared() {
            return Ok(original);
        }
        let held = (copies.clone(), pattern.clone(), original.clone());
        if !self.tensor.before_replays(move || held.0.current(&held.1, &held.2).map(drop)) {
            return Ok(original);
        }
        Ok(Side::Entry.of(&copies.current(pattern, &original)?))
    }
}
