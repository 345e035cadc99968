//! Invocations that reduce or scan together.

use gpu_core::internal::{Any, AnyArray};
use gpu_ir::internal::in_loop;
use gpu_ir::{Value, barrier, local_id, subgroup, target, when, workgroup_size};

use super::{State, tree};

/// The most states that an invocation reads from workgroup memory between two barriers.
const MAX_WAYS: u32 = 16;
/// The registers that those may take on a device that has few, unless they are only four.
const FEW_REGISTERS: u32 = 16;

/// A way to cut the workgroup into teams of equal size, which work side by side.
///
/// A team within a subgroup needs only shuffles, and the whole subgroup must reach each call. A wider one goes
/// through workgroup memory and barriers, and then the whole workgroup must. Calls may be in a loop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Team {
    size: u32,
    /// The distance between the members' local ids.
    spacing: u32,
}

/// What [`Team::scan`] gives a member.
pub(crate) struct Scan<S> {
    /// The combination of the members before this one. Combine it with the member's own state to include that.
    pub before: S,
    /// The combination of all the members.
    pub total: S,
}

impl Team {
    /// Runs of `size` neighbours: a power of two that divides the workgroup's size, whatever the subgroup's is.
    pub fn of(size: u32) -> Self {
        Self::interleaved(size, 1)
    }

    /// Teams whose members are `spacing` apart, as the columns of a tile are. Both numbers are powers of two, and
    /// their product divides the workgroup's size.
    pub fn interleaved(size: u32, spacing: u32) -> Self {
        Self { size, spacing }
    }

    /// The workgroup, whose size must be a power of two.
    pub fn workgroup() -> Self {
        Self::of(workgroup_size())
    }

    /// This invocation's number in its team.
    pub fn rank(self) -> Value<u32> {
        local_id() / self.spacing % self.size
    }

    /// The combination of the members' states, in every member. `combine` must also be commutative, and the members
    /// get the same bits if it is so exactly.
    pub fn reduce<S: State>(self, state: S, combine: impl Fn(S, S) -> S) -> S {
        let in_subgroup = self.lane_distances().fold(state, |state, distance| {
            let other = state.map_values(&mut |value| subgroup::shuffle_xor(value, distance));
            combine(state, other)
        });
        self.rounds(&in_subgroup)
            .fold(in_subgroup, |state, (span, ways)| tree(&self.share(&state, span, ways), &combine))
    }

    /// Combines the members' states in the order of their ranks. `combine` takes the earlier one first.
    pub fn scan<S: State>(self, state: S, identity: S, combine: impl Fn(S, S) -> S) -> Scan<S> {
        self.rounds(&state).fold(self.scan_lanes(state, &identity, &combine), |scan, (span, ways)| {
            let (parts, own_part) = (self.share(&scan.total, span, ways), local_id() / span % ways);
            let (mut earlier_parts, mut total) = (identity.clone(), parts[0].clone());
            for (number, part) in (0u32..).zip(parts).skip(1) {
                earlier_parts = total.only_where(own_part.eq(number), &earlier_parts);
                total = combine(total, part);
            }
            Scan { before: combine(earlier_parts, scan.before), total }
        })
    }

    /// Scans the members that share a subgroup.
    fn scan_lanes<S: State>(self, state: S, identity: &S, combine: &impl Fn(S, S) -> S) -> Scan<S> {
        let span = self.span().min(subgroup::size());
        if span <= self.spacing {
            return Scan { before: identity.clone(), total: state };
        }
        let place = local_id() % span;
        let from_earlier = |state: &S, distance| state.map_values(&mut |value| subgroup::shuffle_up(value, distance));
        let inclusive = self.lane_distances().fold(state, |state, distance| {
            combine(from_earlier(&state, distance), state.clone()).only_where(place.ge(distance), &state)
        });
        let last_lane = subgroup::lane() | (span - self.spacing);
        Scan {
            before: from_earlier(&inclusive, self.spacing).only_where(place.ge(self.spacing), identity),
            total: inclusive.map_values(&mut |value| subgroup::shuffle(value, last_lane)),
        }
    }

    /// The run of local ids that a team lies in.
    fn span(self) -> u32 {
        self.size * self.spacing
    }

    /// The distances between members within a subgroup, doubling.
    fn lane_distances(self) -> impl Iterator<Item = u32> {
        (self.spacing.ilog2()..self.span().min(subgroup::size()).ilog2()).map(|power| 1 << power)
    }

    /// The steps beyond the subgroup: each joins `ways` runs of `span` local ids.
    fn rounds<S: State>(self, state: &S) -> impl Iterator<Item = (u32, u32)> + use<S> {
        let registers: u32 = state.values().iter().map(|value| value.ty().bytes().div_ceil(4)).sum();
        let fitting = FEW_REGISTERS / registers.next_power_of_two();
        let ways = if target().has_few_registers() { fitting.clamp(4, MAX_WAYS) } else { MAX_WAYS };
        let spans = std::iter::successors(Some(subgroup::size().max(self.spacing)), move |span| Some(span * ways));
        spans.take_while(move |&span| span < self.span()).map(move |span| (span, (self.span() / span).min(ways)))
    }

    /// The states of `ways` neighbouring runs of `span` local ids, within each of which the team already agrees.
    fn share<S: State>(self, state: &S, span: u32, ways: u32) -> Vec<S> {
        let slot = |run: Value<u32>| run * self.spacing + local_id() % self.spacing;
        let board = |value: &Any| AnyArray::workgroup_of(value.ty(), workgroup_size() / span * self.spacing);
        let (values, run) = (state.values(), local_id() / span);
        let boards: Vec<_> = values.iter().map(board).collect();
        if in_loop() {
            // Others may still be reading what the last turn wrote.
            barrier();
        }
        when((local_id() % span).lt(self.spacing), || {
            boards.iter().zip(&values).for_each(|(board, &value)| board.store(slot(run), value));
        });
        barrier();
        let first = slot(run / ways * ways);
        let read = |way| state.with_values(boards.iter().map(|board| board.load(first + way * self.spacing)));
        (0..ways).map(read).collect()
    }
}
