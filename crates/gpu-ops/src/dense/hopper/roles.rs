//! The kernel. A workgroup stays on its compute unit and takes job after job, with a role for each team of four
//! subgroups: one loads tiles, two multiply 64 rows each, and for f32 one splits B.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::{Dyn, Type, exit, hint_resident_groups};
use gpu_ir::matrix::split_for_tf32;
use gpu_ir::pipeline::{self, Map, Slice, await_products, await_stores, multiply, pass_gate};
use gpu_ir::{Value, Var, local_id, subgroup, when};

use super::layout::Cursor;
use super::output::{Output, ROWS};
use super::ring::{Event, Ring};
use super::schedule::{Job, Schedule};
use super::variant::{LINE, LINE_WORDS, MULTIPLIERS, SLICES, TILE_ROWS, Variant};
use crate::dense::overflow::{Line, Suspects};

const A_WORDS: u32 = TILE_ROWS * LINE_WORDS;

/// An operand, with the sizes and strides that its map was made of: the innermost first.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    pub map: Map,
    pub tensor: AnyArray,
    pub sizes: [Value<usize>; 3],
    pub strides: [Value<usize>; 2],
}

struct Roles<'a> {
    variant: Variant,
    factors: [Factor; 2],
    schedule: &'a Schedule,
    ring: Ring,
    subgroup: Value<u32>,
    lane: Value<u32>,
}

pub(super) fn run(variant: Variant, factors: [Factor; 2], schedule: &Schedule, output: &Output) {
    hint_resident_groups(1);
    pipeline::set_cluster_size(variant.cluster);
    // The shuffle tells the compiler that a subgroup's lanes agree, so that descriptions stay in uniform registers.
    let (subgroup, lane) = (subgroup::shuffle(subgroup::id(), 0), subgroup::lane());
    let (splitters, b_words) = (variant.columns / 32, variant.columns * LINE_WORDS);
    let ring = Ring::new(A_WORDS + (b_words << u32::from(variant.splits())), variant.cluster);
    when(local_id().eq(0), || {
        ring.prepare([(Event::Loaded, 1), (Event::Split, splitters), (Event::Released, MULTIPLIERS * variant.cluster)]);
    });
    pipeline::begin();

    // The roles share out the registers that the workgroup starts with: 168 an invocation, or 128 with four teams.
    let role = |has_it: Value<bool>, registers: u32, body: &dyn Fn()| {
        when(has_it, || {
            if variant.columns == variant.arithmetic.columns()[0] {
                pipeline::set_registers(registers, registers > 168);
            }
            body();
            exit();
        });
    };
    let roles = Roles { variant, factors, schedule, ring, subgroup, lane };
    role(subgroup.lt(MULTIPLIERS), if variant.splits() { 200 } else { 232 }, &|| roles.multiply(output));
    role((subgroup / 4).eq(2), 40, &|| when(local_id().eq(32 * MULTIPLIERS), || roles.load()));
    if variant.splits() {
        role((subgroup / 4).eq(3), 72, &|| when((subgroup % 4).lt(splitters), || roles.split_b()));
    }
}

impl Roles<'_> {
    fn load(&self) {
        let Self { variant, ring, .. } = *self;
        self.schedule.for_each(|job| {
            job.for_each_step(|step| {
                ring.wait(Event::Released);
                let (loaded, term) = (ring.signal_of(ring.stage(), Event::Loaded), step * variant.arithmetic.line());
                loaded.expect((TILE_ROWS + variant.columns) * LINE);
                for (side, tile, sharers) in [(0, ring.start(), 1), (1, ring.start() + A_WORDS, variant.cluster)] {
                    for first in (0..variant.share(side)).step_by(variant.box_lines(side) as usize) {
                        let own = self.schedule.rank() % sharers * variant.share(side) + first;
                        let line = job.corner[side] + own;
                        let [inner, outer] = if variant.along_terms[side] { [term, line] } else { [line, term] };
                        self.factors[side].map.load(
                            [inner, outer, job.operands[side]],
                            ring.tiles.skip(tile + own * LINE_WORDS),
                            loaded,
                            sharers,
                        );
                    }
                }
                ring.advance();
            });
        });
        // The signals must outlive the other workgroups' arrivals.
        if variant.cluster > 1 {
            ring.wait_until_empty();
        }
    }

    /// The four slices of a tile of the current stage, which starts so many words into it.
    fn slices(&self, start: Value<u32>, along_terms: bool) -> Vec<Slice> {
        let tile = self.ring.tiles.skip(self.ring.start() + start);
        (0..SLICES).map(|slice| Slice::shared(tile, along_terms, slice)).collect()
    }

    /// Turns B's tile into its high parts, along the terms as TF32 must be, and puts the low parts after it. Each
    /// subgroup has a square block, which takes the same words in either layout, and each lane a column of B.
    fn split_b(&self) {
        let (ring, column) = (self.ring, self.subgroup % 4 * 32 + self.lane);
        let cursors = [self.variant.along_terms[1], true].map(|along_terms| Cursor::new(along_terms, column, 0.into()));
        self.schedule.for_each(|job| {
            job.for_each_step(|_| {
                ring.wait(Event::Loaded);
                let [from, to] = cursors.map(|cursor| cursor.moved(ring.start() + A_WORDS));
                let runs: Vec<_> =
                    (0..LINE_WORDS).step_by(4).map(|term| (term, from.terms(ring.tiles, term))).collect();
                subgroup::barrier();
                for (term, run) in runs {
                    let place = to.within(ring.tiles, 0, term).assume::<Dyn>();
                    for (start, part) in [0, self.variant.columns * LINE_WORDS].into_iter().zip(split(run)) {
                        place.store_many(start, &part);
                    }
                }
                pipeline::show_writes();
                subgroup::barrier();
                ring.arrive(ring.stage(), Event::Split);
                ring.advance();
            });
        });
    }

    fn multiply(&self, output: &Output) {
        if self.variant.splits() {
            when(self.subgroup.gt(3), || pass_gate(1.into(), 32 * MULTIPLIERS, false));
        }
        self.schedule.for_each(|job| {
            let sums = if self.variant.splits() { self.sum_parts(job) } else { self.sum(job) };
            self.mend(job, &sums);
            output.store(job, [self.subgroup, self.lane], &values(&sums));
        });
        // Workgroup memory must outlive the copies that read it.
        await_stores(0);
    }

    /// Replaces those that overflowed on the way, before the copy engine stores them. Their order is [`Output`]'s.
    fn mend(&self, job: &Job, sums: &[Var<Dyn>]) {
        let Self { variant, factors, subgroup, lane, .. } = *self;
        let [first, end] = [job.first_step, job.end_step].map(|step| step.cast::<usize>() * variant.arithmetic.line());
        let terms = end.min(factors[0].sizes[usize::from(!variant.along_terms[0])]) - first;
        let lines = |at: Value<u32>| {
            let places = [subgroup * ROWS + lane / 4 + at / 2 % 2 * 8, at / 4 * 8 + lane % 4 * 2 + at % 2];
            [0, 1].map(|side| {
                let (Factor { tensor, sizes, strides, .. }, along) = (factors[side], variant.along_terms[side]);
                let line = (sizes[usize::from(along)] - 1).min(job.corner[side] + places[side]);
                let (offset, stride) = if along { (line * strides[0], 1.into()) } else { (line, strides[0]) };
                Line { start: tensor.skip(strides[1] * job.operands[side] + offset + first * stride), stride }
            })
        };
        Suspects::among(&values(sums), factors[0].tensor).mend(terms, lines, |at, right| {
            (0u32..).zip(sums).for_each(|(own, sum)| sum.update(|sum| at.eq(own).select(right, sum)));
        });
    }

    fn zeros(&self) -> Vec<Var<Dyn>> {
        (0..self.variant.columns / 2).map(|_| Var::new(Any::number(Type::F32, 0))).collect()
    }

    /// Sums all of a job in the tensor cores, with one step in flight while the next is issued.
    fn sum(&self, job: &Job) -> Vec<Var<Dyn>> {
        let Self { variant, ring, .. } = *self;
        let (sums, in_flight) = (self.zeros(), Var::new(0u32));
        job.for_each_step(|step| {
            ring.wait(Event::Loaded);
            let a = self.slices(self.subgroup / 4 * (A_WORDS / 2), variant.along_terms[0]);
            let b = self.slices(A_WORDS.into(), variant.along_terms[1]);
            multiply(variant.arithmetic.factor(), a.iter().zip(&b).map(<[_; 2]>::from), &sums, true);
            await_products(1);
            when(step.gt(job.first_step), || ring.arrive(in_flight.get(), Event::Released));
            in_flight.set(ring.stage());
            ring.advance();
        });
        await_products(0);
        ring.arrive(in_flight.get(), Event::Released);
        sums
    }

    /// Sums each step's three products in the tensor cores, the small ones first, and the steps outside them, where an
    /// addition rounds to nearest. A is split in registers.
    fn sum_parts(&self, job: &Job) -> Vec<Var<Dyn>> {
        const HIGH_AND_LOW: [(usize, usize); 3] = [(1, 0), (0, 1), (0, 0)];
        let Self { variant, ring, .. } = *self;
        let (totals, team) = (self.zeros(), self.subgroup / 4);
        let cursor = Cursor::for_fragments(variant.along_terms[0], self.subgroup * 16, self.lane);
        job.for_each_step(|_| {
            ring.wait(Event::Loaded);
            let cursor = cursor.moved(ring.start());
            let parts = |slice| split(cursor.fragment(ring.tiles, slice)).map(|part| Slice::held(&part));
            let a: Vec<_> = (0..SLICES).map(parts).collect();
            let b = [A_WORDS, A_WORDS + variant.columns * LINE_WORDS].map(|start| self.slices(start.into(), true));
            ring.wait(Event::Split);
            for first in (0..SLICES as usize).step_by(variant.summed_slices as usize) {
                let (sums, slices) = (self.zeros(), first..first + variant.summed_slices as usize);
                let term = |(left, right): (usize, usize), slice: usize| [&a[slice][left], &b[right][slice]];
                let terms =
                    HIGH_AND_LOW.into_iter().flat_map(|parts| slices.clone().map(move |slice| term(parts, slice)));
                // The two teams take turns, so that one multiplies while the other adds and splits.
                pass_gate(team + 1, 32 * MULTIPLIERS, true);
                multiply(variant.arithmetic.factor(), terms, &sums, false);
                pass_gate((team ^ 1) + 1, 32 * MULTIPLIERS, false);
                await_products(0);
                if slices.end == SLICES as usize {
                    ring.arrive(ring.stage(), Event::Released);
                }
                totals.iter().zip(values(&sums)).for_each(|(total, sum)| total.update(|total| total + sum));
            }
            ring.advance();
        });
        totals
    }
}

fn values(sums: &[Var<Dyn>]) -> Vec<Any> {
    sums.iter().map(|sum| sum.get()).collect()
}

/// The bits of the high parts of some f32s, and of their low parts.
fn split(words: Vec<Any>) -> [Vec<Any>; 2] {
    let parts = words.into_iter().map(|word| split_for_tf32(word.bitcast_to(Type::F32)));
    parts
        .map(|(high, low)| (high.bitcast_to(Type::U32), low.bitcast_to(Type::U32)))
        .unzip::<_, _, Vec<_>, Vec<_>>()
        .into()
}
