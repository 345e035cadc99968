//! The elementwise kernel that walks its operands in order, 16 bytes at a time where their layouts allow.

use gpu_ir::internal::Fragment;
use gpu_ir::{Value, branch, for_range, group_id, local_id, when, workgroup_size};

use crate::internal::{Any, AnyArray};
use crate::launch::{Closure, Const, Grid, Kept, Launch, Offsets, Overwritten, Walk};
use crate::raw::RawTensor;
use crate::{Few, Result};

/// Elements that an invocation has in flight, at the least.
const ELEMENTS_IN_FLIGHT: u32 = 4;

/// How an operand gives a run of neighbouring elements.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Access {
    Vector,
    Repeated,
    Strided,
}

/// The compiled-in layout: each invocation takes `runs` runs of `width` elements.
#[derive(Clone, Debug, Hash)]
struct Plan {
    width: u32,
    runs: u32,
    /// Outputs first, as in the walk.
    accesses: Few<Access>,
}

impl Plan {
    fn new(operands: &[&RawTensor], walk: &Walk) -> Self {
        let sizes = operands.iter().map(|operand| operand.dtype().size() as u32);
        // 16 bytes of the widest type, and at least a whole word of the narrowest.
        let mut width = (16 / sizes.clone().max().unwrap_or(1)).max(4 / sizes.min().unwrap_or(1));
        let inner = walk.shape().len() - 1;
        let access = |operand: usize, width: u32| {
            let (tensor, strides) = (operands[operand], walk.strides(operand));
            match strides[inner] {
                0 => Access::Repeated,
                1 if tensor.vector_width(&strides[..inner]) >= width.min(16 / tensor.dtype().size() as u32) => {
                    Access::Vector
                }
                _ => Access::Strided,
            }
        };
        let within_rows = |width: u32| inner == 0 || walk.shape()[inner].is_multiple_of(width as usize);
        while width > 1 && !(within_rows(width) && access(0, width) == Access::Vector) {
            width /= 2;
        }
        let runs = ELEMENTS_IN_FLIGHT.div_ceil(width);
        Self { width, runs, accesses: (0..operands.len()).map(|operand| access(operand, width)).collect() }
    }
}

pub(super) fn run(
    outputs: &[&RawTensor],
    inputs: &[&RawTensor],
    walk: &Walk,
    closure: &Fragment,
    kept: Kept<'_>,
) -> Result<()> {
    let runtime = outputs[0].runtime();
    let plan = Plan::new(&outputs.iter().chain(inputs).copied().collect::<Few<_>>(), walk);
    let size = runtime.workgroup_size();
    let grid = Grid { groups: walk.count().div_ceil((size * plan.width * plan.runs) as usize), size };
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
        let Plan { width, runs, .. } = self.plan;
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
        let load_all = |offsets: &Vec<Value<usize>>| {
            let operands = (self.outputs.len()..).zip(&self.inputs);
            operands.map(|(operand, input)| self.load(operand, input.skip(offsets[operand]), width)).collect::<Vec<_>>()
        };
        let loaded: Vec<_> = offsets.iter().map(load_all).collect();
        for (offsets, inputs) in offsets.iter().zip(loaded) {
            let element = |step: usize| self.closure.call(&inputs.iter().map(|run| run[step]).collect::<Vec<_>>());
            let results: Vec<_> = (0..width as usize).map(element).collect();
            for (operand, output) in self.outputs.iter().enumerate() {
                let run: Vec<_> = results.iter().map(|result| result[operand].cast_to(output.ty())).collect();
                self.store(operand, output.skip(offsets[operand]), &run);
            }
        }
    }

    fn load(&self, operand: usize, input: AnyArray, width: u32) -> Vec<Any> {
        match self.plan.accesses[operand] {
            Access::Vector => input.load_many(0, width),
            Access::Repeated => vec![input.load(0); width as usize],
            Access::Strided => (0..width).map(|step| input.load(self.offsets.inner_stride(operand) * step)).collect(),
        }
    }

    fn store(&self, operand: usize, output: AnyArray, run: &[Any]) {
        if self.plan.accesses[operand] == Access::Vector {
            return output.store_many(0, run);
        }
        (0u32..).zip(run).for_each(|(step, &value)| output.store(self.offsets.inner_stride(operand) * step, value));
    }
}
