//! How large a tile is. The larger, the longer the runs that a pass writes, and that decides its speed.

use gpu_core::internal::Runtime;

/// The 32-bit words in a sector of memory.
const SECTOR: u32 = 8;
const MAX_DIGITS: u32 = 256;
/// Counters in workgroup memory, of which each subgroup needs one for each digit.
const MAX_COUNTERS: u32 = 4096;

#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct TileShape {
    pub workgroup: u32,
    /// The keys that each invocation holds.
    pub items: u32,
    pub digit_bits: u32,
    /// A run's slots in workgroup memory and its places in the row differ by a multiple of this.
    pub alignment: u32,
    /// Workgroups that share a compute unit's registers without spilling.
    pub resident: u32,
    /// Whether the payload is on its way while the keys are ranked.
    pub loads_early: bool,
}

impl TileShape {
    /// For entries of this many bytes: a key and its payload.
    pub fn new(runtime: &Runtime, entry_bytes: u32, may_be_large: bool) -> Self {
        let target = runtime.target();
        let is_wide =
            may_be_large && target.subgroup_size >= 32 && target.max_workgroup_size >= 512 && target.registers >= 128;
        let (workgroup, held_bytes, alignment, resident, loads_early) = match target.workgroup_memory >> 10 {
            64.. if is_wide => (512, 128, SECTOR, 2, true),
            // Only one such workgroup fits, and longer runs gain it more than gaps would.
            48.. if is_wide => (512, 176, 1, 1, false),
            // These runs are too short to be worth aligning.
            _ => (runtime.workgroup_size(), 64, 1, 2, false),
        };
        let counters = (MAX_COUNTERS.max(workgroup * 8)).min(target.workgroup_memory / 6);
        let digits = (counters / (workgroup / target.subgroup_size)).min(workgroup).min(MAX_DIGITS);
        Self {
            workgroup,
            items: held_bytes / entry_bytes,
            digit_bits: digits.ilog2(),
            alignment,
            resident,
            loads_early,
        }
    }

    /// The keys in a tile.
    pub fn len(self) -> u32 {
        self.workgroup * self.items
    }

    /// Room for the keys and for a gap before each run, the same for every invocation.
    pub fn slots(self) -> u32 {
        (self.len() + self.digits() * (self.alignment - 1)).next_multiple_of(self.workgroup)
    }

    pub fn digits(self) -> u32 {
        1 << self.digit_bits
    }
}
