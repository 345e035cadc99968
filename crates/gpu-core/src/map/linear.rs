//! The elementwise kernel that walks its operands in order, 16 bytes at a time where their layouts allow.

use gpu_ir::internal::Fragment;
use gpu_ir::{Value, branch, for_range, group_id, local_id, when, workgroup_size};

use super::run::Runs;
use crate::internal::AnyArray;
use crate::launch::{Closure, Const, Grid, Kept, Launch, Offsets, Overwritten, Walk};
use crate::raw::RawTensor;
use crate::{Few, Result};

/// Elements that an invocation has in flight, at the least.
const ELEMENTS_IN_FLIGHT: u32 = 4;

/// The compiled-in layout: each invocation takes `count` runs.
#[derive(Clone, Debug, Hash)]
struct Plan {
    runs: Runs,
    count: u32,
}

pub(super) fn run(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    walk: &Walk,
    closure: &Fragment,
    kept: Kept<'_>,
) -> Result<()> {
    let runtime = outputs[0].runtime();
    let runs = Runs::new(outputs, inputs, walk);
    let plan = Plan { count: ELEMENTS_IN_FLIGHT.div_ceil(runs.width), runs };
    let size = runtime.workgroup_size();
    let grid = Grid { groups: walk.count().div_ceil((size * plan.runs.width * plan.count) as usize), size };
    let outputs: Few<_> = outputs.iter().map(|output| Overwritten(output)).collect();
    let arguments = (&*outputs, inputs, walk, walk.count(), closure, Const(plan));
    let launch = Launch::new(runtime, "map", grid, arguments, |(outputs, inputs, offsets, count, closure, plan)| {
        Kernel { outputs, inputs, offsets, closure, plan }.run(count);
    });
    // SAFETY: only positions below `count` are visited, the walk maps those into each operand, and the plan has
    // vector accesses only where they are aligned and stay within a row.
    unsafe { launch.kept_in(kept).run_unchecked() }
}

struct Kernel {
    outputs: Vec<AnyArray>,
    inputs: Vec<AnyArray>,
    offsets: Offsets,
    closure: Closure,
    plan: Plan,
}

impl Kernel {
    fn run(&self, count: Value<usize>) {
        let (width, runs) = (self.plan.runs.width, self.plan.count);
        let run_spacing = workgroup_size() * width;
        let first = group_id() * (run_spacing * runs) + local_id() * width;
        let end = first + ((runs - 1) * run_spacing + width);
        branch(
            end.le(count),
            || self.process(&(0..runs).map(|run| first + run * run_spacing).collect::<Vec<_>>(), width),
            || {
                for_range(0u32, runs * width, 1, |step: Value<u32>| {
                    let position = first + (step / width * run_spacing + step % width);
                    when(position.lt(count), || self.process(&[position], 1));
                });
            },
        );
    }

    /// Computes a run of `width` elements from each start, with all the loads ahead of the first store.
    fn process(&self, starts: &[Value<usize>], width: u32) {
        let offsets: Vec<_> = starts.iter().map(|&start| self.offsets.at(start)).collect();
        let start = |offsets: &[Value<usize>], operand: usize, array: &AnyArray| {
            (array.skip(offsets[operand]), self.offsets.inner_stride(operand))
        };
        let load_all = |offsets: &Vec<Value<usize>>| {
            let load = |(operand, input)| self.plan.runs.load(operand, start(offsets, operand, input), width);
            (self.outputs.len()..).zip(&self.inputs).map(load).collect::<Vec<_>>()
        };
        let loaded: Vec<_> = offsets.iter().map(load_all).collect();
        for (offsets, inputs) in offsets.iter().zip(loaded) {
            let outputs = self.outputs.iter().enumerate().map(|(operand, output)| start(offsets, operand, output));
            self.plan.runs.store(outputs, &self.closure, &inputs, width);
        }
    }
}
