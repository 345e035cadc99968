//! What the kernels of a fold share: combining the entries of a piece, and storing its result.

use gpu_core::Target;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Out, RawTensor, Tracer};
use gpu_ir::{Array, Value, branch, for_range, when};

use super::fold::{Fold, Partial, combine_sums, sums_to_means, widened};
use super::piece::Piece;
use crate::collective::{State, StateVar, Team, tree};

/// What is compiled in.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Plan {
    pub fold: Fold,
    pub vector: u32,
    /// The invocations that take turns at a piece's entries.
    pub ways: u32,
    pub in_flight: u32,
    pub of_partials: bool,
}

impl Plan {
    /// Where the features need few invocations, more of them take turns at the entries.
    pub fn new(target: &Target, fold: Fold, vector: u32, lanes: usize, of_partials: bool) -> Self {
        let (min_team, min_ways, in_flight) = match () {
            // Each value of a partial result has an address of its own.
            () if of_partials && target.registers < Target::MINIMAL.registers => (32, 4, 2),
            // These are few, so what counts is how soon the longest piece is done.
            () if of_partials => (32, 4, 4),
            // An exponential costs too much to spend on entries past the end.
            () if fold.is_scaled() => (2, 1, 2),
            () => (8, 1, 4),
        };
        Self { fold, vector, ways: (min_team / lanes.next_power_of_two()).max(min_ways) as u32, in_flight, of_partials }
    }
}

/// One level of a fold, and where its results go.
pub(super) struct Stage<'a> {
    pub plan: Plan,
    /// `[rows, lanes * vector]` each.
    pub outputs: &'a [RawTensor],
    /// `[slots, values of a partial result, lanes]`.
    pub partials: &'a RawTensor,
    pub indptr: &'a RawTensor,
}

impl Stage<'_> {
    pub fn lanes(&self) -> usize {
        self.partials.shape()[2]
    }

    fn parts(&self) -> (Const<Plan>, Vec<Out<'_>>, Out<'_>, &RawTensor, usize) {
        (Const(self.plan), self.outputs.iter().map(Out).collect(), Out(self.partials), self.indptr, self.lanes())
    }
}

impl Argument for Stage<'_> {
    type Traced = Folder;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.parts().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Folder {
        let (plan, outputs, partials, indptr, lanes) = self.parts().trace(tracer);
        Folder { plan, outputs, partials, indptr: indptr.assume(), lanes }
    }
}

/// A [`Stage`] inside a kernel.
pub(super) struct Folder {
    pub plan: Plan,
    outputs: Vec<AnyArray>,
    pub partials: AnyArray,
    indptr: Array<u32>,
    pub lanes: Value<usize>,
}

impl Folder {
    /// Combines what `load` gives for a piece's entries, several at a time. Whole teams must reach it.
    pub fn fold(&self, piece: Piece, load: impl Fn(&[Value<u32>]) -> Vec<Partial>) -> Partial {
        let Plan { fold, ways, in_flight, of_partials, .. } = self.plan;
        let combine = |a, b| fold.combine(a, b);
        // Plain sums are quicker than the forms that cannot overflow, which are needed only where they do.
        let unless_overflow = |quick: Partial, sums: &[Any], load: &dyn Fn(&[Value<u32>]) -> Vec<Partial>| {
            let (own, all) = (StateVar::new(quick), tree(sums, &|a, b| a + b));
            when(!all.is_finite(), || own.set(self.fold_own(piece, 1, self.identity(), load, combine)));
            own.get()
        };
        let own = match fold {
            Fold::Attention if !of_partials => {
                let add = |a: Partial, b: Partial| vec![combine_sums(&a[0], &b[0])];
                let sums = self.fold_own(piece, in_flight, self.identity(), &load, add).remove(0);
                unless_overflow(vec![sums_to_means(&sums)], &sums[2..], &load)
            }
            Fold::WideSums(terms) if !of_partials => {
                let zeros = Fold::Sums(terms).identity(self.partials.ty(), self.plan.vector);
                let sums = self.fold_own(piece, in_flight, zeros, &load, combine);
                let load = |entries: &[Value<u32>]| load(entries).into_iter().map(widened).collect();
                unless_overflow(widened(sums.clone()), &sums.concat(), &load)
            }
            _ => self.fold_own(piece, in_flight, self.identity(), &load, combine),
        };
        Team::of(ways).reduce(own, combine)
    }

    /// This invocation's share of a piece.
    fn fold_own(
        &self,
        piece: Piece,
        in_flight: u32,
        identity: Partial,
        load: impl Fn(&[Value<u32>]) -> Vec<Partial>,
        combine: impl Fn(Partial, Partial) -> Partial,
    ) -> Partial {
        let (ways, total) = (self.plan.ways, StateVar::new(identity));
        for_range(piece.start + Team::of(ways).rank(), piece.end, ways * in_flight, |first: Value<u32>| {
            // Past the end an entry is read again, which hits the cache and keeps branches from between the loads.
            let exists: Vec<_> = (0..in_flight).map(|step| (first + step * ways).lt(piece.end)).collect();
            let entries = (0..in_flight).zip(&exists).map(|(step, exists)| exists.select(first + step * ways, first));
            let terms = load(&entries.collect::<Vec<_>>()).into_iter().zip(&exists);
            let add = |sum: Partial, (term, &exists)| combine(sum.clone(), term).only_where(exists, &sum);
            total.set(terms.fold(total.get(), add));
        });
        total.get()
    }

    /// A lane's partial result from the level before.
    pub fn load_partial(&self, earlier: AnyArray, slot: Value<u32>, lane: Value<usize>) -> Partial {
        self.identity().with_values(self.places(slot, lane).map(|place| earlier.load(place)))
    }

    /// Stores a lane of a piece's result, from the first of its team, where `wanted`.
    pub fn store(&self, wanted: Value<bool>, piece: Piece, lane: Value<usize>, partial: &Partial) {
        let Piece { start, end, row, slot } = piece;
        let finish = || {
            let results = self.plan.fold.finish(partial, || self.indptr.load(row + 1) - self.indptr.load(row));
            for (output, mut result) in self.outputs.iter().zip(results) {
                result.iter_mut().for_each(|value| *value = start.lt(end).select(*value, 0));
                output.streaming().store_many((self.lanes * row + lane) * self.plan.vector, &result);
            }
        };
        let keep =
            || self.places(slot, lane).zip(partial.values()).for_each(|(at, value)| self.partials.store(at, value));
        when(wanted & Team::of(self.plan.ways).rank().eq(0), || {
            branch(piece.is_whole_row(), finish, || when(piece.is_used(), keep))
        });
    }

    pub fn identity(&self) -> Partial {
        self.plan.fold.identity(self.partials.ty(), self.plan.vector)
    }

    /// Where a lane's values lie in a slot.
    fn places(&self, slot: Value<u32>, lane: Value<usize>) -> impl Iterator<Item = Value<usize>> {
        let len = self.plan.fold.partial_len(self.plan.vector);
        (0..len).map(move |value| (slot.cast::<usize>() * len + value) * self.lanes + lane)
    }
}
