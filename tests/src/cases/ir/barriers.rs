//! Barriers that lavapipe gets wrong unless the backend helps it. Intel's CPU runtime, under Level Zero's test driver,
//! gets them wrong too.

use gpu_ir::{Array, Value, barrier, local_id, subgroup, when};

use super::probe::{GRID, expect_each};
use crate::support::*;

cases![on "vulkan": subgroup_barriers_hold_up_no_other_subgroup];

/// Only the first subgroup passes its own barriers, before it writes what all read.
fn subgroup_barriers_hold_up_no_other_subgroup(device: &Device) -> Result<()> {
    let kernel = |id: Value<u32>| {
        let shared = Array::<u32>::workgroup(GRID.size);
        shared.store(local_id(), 0);
        barrier();
        when(subgroup::id().eq(0), || {
            for _ in 0..3 {
                subgroup::barrier();
                shared.store(local_id(), shared.load(local_id()) + id + 1);
            }
        });
        barrier();
        [shared.load(0)]
    };
    expect_each(device, "lone subgroup barriers", GRID, kernel, |id| [3 * (id / GRID.size * GRID.size + 1)])
}
