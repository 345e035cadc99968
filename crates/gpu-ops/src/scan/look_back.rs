//! A scan of long lines that reads them once, with a workgroup for each step.
//!
//! The steps of a line are the leaves of a tree. Each workgroup publishes its step's sum, and the last under a node
//! publishes that node's. What precedes a step is then the sum of the earlier siblings of each of its ancestors. The
//! tree is fixed, so the bits never depend on timing, and rounding errors do not build up along the line.
//!
//! Nothing makes one workgroup wait for long on another, which may not be running. After a few polls it does the
//! missing one's publishing itself, with the same code and so the same bits, and then starts its own step again.

use gpu_core::internal::{Any, AnyArray, Const, Launch, Out, RawTensor, knob};
use gpu_core::{DType, DeviceKind, Result};
use gpu_ir::internal::{Type, hint_resident_groups};
use gpu_ir::{Value, Var, break_if, for_range, local_id, repeat, target, when};

use super::step::{Plan, ScannedStep};
use crate::collective::{State, StateVar, Team};
use crate::lines::{Lines, Tile};
use crate::reduce::HEADROOM;

/// Far more than a running workgroup needs to load its step.
const POLLS: u32 = 128;
/// So that one workgroup can load while another waits. Each of its invocations then has at most 128 registers.
const RESIDENT_GROUPS: u32 = 2;
/// The registers that an invocation needs besides its elements.
const WORKING_REGISTERS: u32 = 32;

/// The lines with a chunk for each step, if a look-back suits them and the device.
pub(super) fn rows(x: &RawTensor, out: &RawTensor, dims: &[usize]) -> Option<Lines> {
    // The host's cores start on workgroups that lie far apart, so there a look-back would find nothing.
    let is_gpu = matches!(x.runtime().info().kind, DeviceKind::DiscreteGpu | DeviceKind::IntegratedGpu);
    let wanted = knob("scan_look_back").map_or(is_gpu, |wanted| wanted != 0);
    // Waiting workgroups load nothing, so the speed follows the share of the registers that hold elements.
    let target = x.runtime().target();
    let spare = (target.registers.min(128) - WORKING_REGISTERS) >> u32::from(target.has_few_registers());
    // Sums of 64 bits need more working registers, and so does a compiler that is not told of the resident workgroups.
    let elements = match out.dtype().register().bytes() {
        8 => spare / 3,
        _ if target.workgroup_memory < 64 << 10 => spare * 5 / 6,
        _ => spare,
    };
    let lines = Lines::new(&[x, out], dims, x.runtime().workgroup_size(), elements);
    (wanted && lines.has_workgroup_per_line() && lines.steps() > 1).then(|| lines.cut_every(1))
}

pub(super) fn scan(lines: &Lines, x: &RawTensor, out: &RawTensor, plan: Plan) -> Result<()> {
    let (runtime, grid, steps) = (x.runtime(), lines.grid(), lines.steps());
    let fan_out = knob("scan_fan_out").map_or(grid.size, |children| children as u32);
    let levels = steps.next_power_of_two().ilog2().div_ceil(fan_out.ilog2());
    let word = if runtime.target().atomics64 { DType::I64 } else { DType::U32 };
    let words = words_per_node(plan.ty, word.register()) as usize;
    let nodes = RawTensor::zeros(runtime, word, &[grid.groups / steps, levels as usize, steps, words])?;
    // Going backwards is the worst order that a device could choose.
    let backwards = knob("scan_backwards").is_some();
    let arguments = (lines, x, Out(out), Out(&nodes), steps, backwards, Const((fan_out, levels, plan)));
    let launch = Launch::new(runtime, "cumsum_look_back", grid, arguments, |arguments| {
        let (tile, x, out, nodes, steps, backwards, (fan_out, levels, plan)) = arguments;
        hint_resident_groups(RESIDENT_GROUPS);
        let own = backwards.select(steps - 1 - tile.chunk, tile.chunk);
        let (words, first_node) = (nodes.bitcast_to(nodes.ty().unsigned()), tile.first_line * levels * steps);
        scan_step(&tile, own, (x, out), plan, &Tree { words, plan, first_node, steps, fan_out, levels });
    });
    // SAFETY: a tile stays within the operands of its lines, and `nodes` has room for `steps` nodes on each level.
    unsafe { launch.run_unchecked() }
}

fn scan_step(tile: &Tile, own: Value<usize>, (x, out): (AnyArray, AnyArray), plan: Plan, tree: &Tree) {
    let next = Var::<usize>::new(own);
    repeat(|| {
        let step = next.get();
        let scanned = ScannedStep::load(plan, tile, &[x], tile.step(step));
        let (before, missing) = tree.look_back(step, &scanned.totals[0]);
        let found_all = missing.eq(step);
        let is_done = found_all & step.eq(own);
        when(is_done, || scanned.store(tile, &[out], vec![before]));
        break_if(is_done);
        next.set(found_all.select(own, missing));
    });
}

/// Relaxed atomics order nothing, so each word of a node has half of its bits for the sum and its own mark above them.
/// A second mark says that a sum of floats is over [`HEADROOM`].
fn words_per_node(sum: Type, word: Type) -> u32 {
    2 * sum.bytes() / word.bytes()
}

/// The nodes of one line. A word is 0 until it is published.
struct Tree {
    words: AnyArray,
    plan: Plan,
    first_node: Value<usize>,
    steps: Value<usize>,
    fan_out: u32,
    levels: u32,
}

impl Tree {
    /// Publishes what a step owes, and gives the sum of the steps before it. If a node stayed missing, the second
    /// result is the earliest step that owes one, and otherwise this step.
    fn look_back(&self, step: Value<usize>, total: &[Any]) -> (Vec<Any>, Value<usize>) {
        let (zero, bits) = (self.plan.identity(), self.fan_out.ilog2());
        let add = |a, b| self.plan.reducer.merge(a, b);
        when(local_id().eq(0), || self.publish(0.into(), step, total));
        // For each level: the sibling that this invocation fetches, whether it is an earlier one, and a first poll.
        let first_poll = |level: Value<u32>| {
            let ancestor = step >> (level * bits);
            let sibling = ancestor / self.fan_out * self.fan_out + local_id();
            (sibling, sibling.lt(ancestor), self.poll(level, sibling.min(ancestor)))
        };
        let so_far = StateVar::new((zero.clone(), step));
        let climb = |level: Value<u32>, (sibling, is_earlier, words): (Value<usize>, Value<bool>, Vec<Any>)| {
            let (before, missing) = so_far.get();
            let (sum, is_published) = self.decode(&self.wait_for(level, sibling, is_earlier, words));
            let last_step_under = ((sibling + 1) << (level * bits)) - 1;
            let own =
                (sum.only_where(is_earlier, &zero), (is_earlier & !is_published).select(last_step_under, missing));
            let (siblings, missing) = Team::workgroup().reduce(own, |a, b| (add(a.0, b.0), a.1.min(b.1)));
            let (before, above) = (add(siblings, before), level + 1);
            let parent = step >> (above * bits);
            let ends_parent = above.lt(self.levels) & ((step + 1) >> (above * bits)).ne(parent);
            when(ends_parent & missing.eq(step) & local_id().eq(0), || {
                self.publish(above, parent, &add(before.clone(), total.to_vec()))
            });
            so_far.set((before, missing));
        };
        if target().has_few_registers() {
            for_range(0u32, self.levels, 1, |level: Value<u32>| climb(level, first_poll(level)));
        } else {
            // All levels' polls are in flight together.
            let polls: Vec<_> = (0..self.levels).map(|level| first_poll(level.into())).collect();
            (0u32..).zip(polls).for_each(|(level, poll)| climb(level.into(), poll));
        }
        so_far.get()
    }

    fn wait_for(
        &self,
        level: Value<u32>,
        node: Value<usize>,
        is_needed: Value<bool>,
        first_poll: Vec<Any>,
    ) -> Vec<Any> {
        let words = StateVar::new(first_poll);
        for_range(0u32, POLLS, 1, |_: Value<u32>| {
            break_if(!is_needed | self.decode(&words.get()).1);
            words.set(self.poll(level, node));
        });
        words.get()
    }

    fn poll(&self, level: Value<u32>, node: Value<usize>) -> Vec<Any> {
        self.places(level, node).map(|place| self.words.atomic_load(place)).collect()
    }

    fn publish(&self, level: Value<u32>, node: Value<usize>, state: &[Any]) {
        let mark = Any::number(self.words.ty(), 1u64 << self.half_word());
        let (sum, marks) = match *state {
            [sum, scaled] => (sum.is_finite().select(sum, scaled), sum.is_finite().select(mark, mark * 3)),
            _ => (state[0], mark),
        };
        let bits = sum.bitcast_to(self.plan.ty.unsigned());
        for (number, place) in (0..).zip(self.places(level, node)) {
            let part = (bits >> (number * self.half_word())).cast_to(self.words.ty()) & (mark - 1);
            self.words.atomic_store(place, part | marks);
        }
    }

    /// A node's state, and whether all of it is published.
    fn decode(&self, words: &[Any]) -> (Vec<Any>, Value<bool>) {
        let mark = 1u64 << self.half_word();
        let (mut bits, mut is_published) = (Any::number(self.plan.ty.unsigned(), 0), Value::from(true));
        for (number, &word) in (0..).zip(words) {
            bits |= (word & (mark - 1)).cast_to(bits.ty()) << (number * self.half_word());
            is_published &= word.ge(mark);
        }
        let (sum, is_scaled) = (bits.bitcast_to(self.plan.ty), words[0].ge(2 * mark));
        let state = self.plan.reducer.of_one(sum);
        let wide = || vec![sum * HEADROOM, sum].only_where(is_scaled, &state);
        (if state.len() > 1 { wide() } else { state }, is_published)
    }

    fn places(&self, level: Value<u32>, node: Value<usize>) -> impl Iterator<Item = Value<usize>> {
        let count = words_per_node(self.plan.ty, self.words.ty());
        let first = (self.first_node + self.steps * level + node) * count;
        (0..count).map(move |word| first + word)
    }

    fn half_word(&self) -> u32 {
        self.words.ty().bytes() * 4
    }
}
