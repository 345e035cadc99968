//! An invocation's share of some [`Lines`](super::Lines), inside a kernel.

use gpu_core::internal::{Any, AnyArray, Offsets};
use gpu_ir::{Value, branch, for_range, group_count, group_id, local_id, subgroup, when};

use super::{Access, Layout, Teams};
use crate::collective::{StateVar, Team};

/// Loads give, and stores take, a `Vec` for each line that the team holds, with this invocation's elements of it in
/// order. Every access stays within its operand and is aligned.
#[derive(Clone)]
pub(crate) struct Tile {
    pub(super) starts: Offsets,
    pub(super) along: Offsets,
    /// The number of lines.
    pub(super) count: Value<usize>,
    pub(super) length: Value<usize>,
    pub(super) chunk_length: Value<usize>,
    pub(super) layout: Layout,
    pub(super) teams: Teams,
    /// The number of this workgroup's chunk in its lines.
    pub chunk: Value<usize>,
    pub first_line: Value<usize>,
    /// Where that line starts in each operand.
    pub(super) line_starts: Vec<Value<usize>>,
    /// False in a team past the last line, which repeats it.
    pub has_lines: Value<bool>,
}

/// The elements that an invocation takes of each of its lines in one step. What it tells of each is computed where
/// it is asked for, and so holds no register in between.
pub(crate) struct Step {
    first: Value<usize>,
    /// How far each element is past the first.
    distances: Vec<u32>,
    length: Value<usize>,
    /// The neighbouring elements that are present or absent together.
    together: usize,
    /// Whether all are known to be present.
    is_full: bool,
}

impl Step {
    /// How far along the line each element is.
    pub fn positions(&self) -> Vec<Value<usize>> {
        self.distances.iter().map(|&distance| self.first + distance).collect()
    }

    /// Whether each is before the line's end. The others load as some other element, and are not stored.
    pub fn present(&self) -> Vec<Value<bool>> {
        let runs = self.distances.chunks(self.together);
        let is_present =
            |distance: u32| if self.is_full { true.into() } else { (self.first + distance).lt(self.length) };
        runs.flat_map(|run| vec![is_present(run[0]); run.len()]).collect()
    }

    /// A line's elements, with `filler` for those that are not present.
    pub fn padded(&self, elements: &[Any], filler: Any) -> Vec<Any> {
        if self.is_full {
            return elements.to_vec();
        }
        self.present().iter().zip(elements).map(|(present, &element)| present.select(element, filler)).collect()
    }

    fn is_whole(&self) -> Value<bool> {
        (self.first + self.distances[self.distances.len() - 1]).lt(self.length)
    }
}

/// Combines each element with a value for its line.
pub(crate) fn each_with(
    lines: &[Vec<Any>],
    per_line: impl IntoIterator<Item = Any>,
    combine: fn(Any, Any) -> Any,
) -> Vec<Vec<Any>> {
    lines.iter().zip(per_line).map(|(line, value)| line.iter().map(|&x| combine(x, value)).collect()).collect()
}

/// The columns of at least one row.
pub(crate) fn transposed<T: Clone>(rows: &[Vec<T>]) -> Vec<Vec<T>> {
    (0..rows[0].len()).map(|column| rows.iter().map(|row| row[column].clone()).collect()).collect()
}

impl Teams {
    /// The number of this invocation's team in its workgroup.
    pub(super) fn own_number(self) -> Value<u32> {
        local_id() / (self.size * self.spacing) * self.spacing + local_id() % self.spacing
    }

    /// The members of a team that share a stretch of the step.
    fn lanes(self) -> u32 {
        if self.is_one_stretch { self.size } else { (subgroup::size() / self.spacing).clamp(1, self.size) }
    }
}

impl Tile {
    /// The share that this invocation has of the lines of another workgroup.
    pub(super) fn moved_to(&self, line_group: Value<usize>) -> Self {
        let (teams, lines) = (self.teams, self.layout.lines());
        let line = (line_group * (teams.workgroup / teams.size) + teams.own_number()) * lines;
        // A team past the last line repeats it, so that it needs no branch around its loads and barriers.
        let first_line = line.min(self.count - lines);
        Self { first_line, line_starts: self.starts.at(first_line), has_lines: line.lt(self.count), ..self.clone() }
    }

    /// Loops over the lines that fall to this workgroup in a [smaller grid](super::Lines::grid_of).
    pub fn for_each_turn(&self, body: impl FnOnce(&Self)) {
        let lines_per_group = self.teams.workgroup / self.teams.size * self.layout.lines();
        let line_groups = (self.count - 1) / lines_per_group + 1;
        for_range(group_id(), line_groups, group_count(), |line_group| body(&self.moved_to(line_group)));
    }

    pub fn team(&self) -> Team {
        Team::interleaved(self.teams.size, self.teams.spacing)
    }

    /// The team in two layers: its members in one subgroup, and one member from each subgroup. Each subgroup has a
    /// stretch of the step to itself, in which all its lanes' first runs come before their second ones.
    pub fn layers(&self) -> (Team, Team) {
        let (Teams { size, spacing, .. }, lanes) = (self.teams, self.teams.lanes());
        (Team::interleaved(lanes, spacing), Team::interleaved(size / lanes, spacing * lanes))
    }

    /// The number of lines that the team holds.
    pub fn lines(&self) -> usize {
        self.layout.lines() as usize
    }

    /// The number of neighbouring elements of a line in each run.
    pub fn run_length(&self) -> usize {
        self.layout.run_length() as usize
    }

    /// The step with this number in the line.
    pub fn step(&self, number: Value<usize>) -> Step {
        self.step_from(number * self.step_length())
    }

    /// Loops over the steps of this workgroup's chunk, with all its invocations.
    pub fn for_each_step(&self, mut body: impl FnMut(Step)) {
        let start = self.chunk * self.chunk_length;
        let end = start + self.chunk_length.min(self.length - start);
        if !self.teams.is_one_stretch || self.teams.fills_steps {
            return for_range(start, end, self.step_length(), |start| body(self.step_from(start)));
        }
        let last = end - (end - start) % self.step_length();
        for_range(start, last, self.step_length(), |start| body(Step { is_full: true, ..self.step_from(start) }));
        when(last.lt(end), || body(self.step_from(last)));
    }

    fn step_length(&self) -> u32 {
        self.teams.size * self.teams.runs * self.layout.run_length()
    }

    fn step_from(&self, start: Value<usize>) -> Step {
        let (runs, lanes, run_length) = (self.teams.runs, self.teams.lanes(), self.layout.run_length());
        let rank = self.team().rank();
        let first = start + (rank / lanes * (lanes * runs) + rank % lanes) * run_length;
        let run = |run| (0..run_length).map(move |element| run * lanes * run_length + element);
        let together = if self.layout.ragged { 1 } else { self.run_length() };
        let distances = (0..runs).flat_map(run).collect();
        Step { first, distances, length: self.length, together, is_full: self.teams.fills_steps }
    }

    /// The first element of each line.
    pub fn load_first(&self, operand: usize, array: AnyArray) -> Vec<Any> {
        self.load_run(operand, array, 0.into(), self.layout.lines())
    }

    /// For each line, for each of its elements, a value from each of the first operands.
    pub fn load_all(&self, arrays: &[AnyArray], step: &Step) -> Vec<Vec<Vec<Any>>> {
        let loaded: Vec<_> =
            arrays.iter().enumerate().map(|(operand, &array)| self.load(operand, array, step)).collect();
        transposed(&loaded).iter().map(|line| transposed(line)).collect()
    }

    pub fn load(&self, operand: usize, array: AnyArray, step: &Step) -> Vec<Vec<Any>> {
        let in_runs_of = |run_length: u32, place: &dyn Fn(Value<usize>) -> Value<usize>| -> Vec<Any> {
            let (starts, width) =
                (step.distances.iter().step_by(run_length as usize), run_length * self.layout.lines());
            starts.flat_map(|&start| self.load_run(operand, array, place(step.first + start), width)).collect()
        };
        // Clamping a position needs no branch, so all the loads are in flight together.
        let clamped = |run_length: u32| in_runs_of(run_length, &|position| position.min(self.length - run_length));
        let loaded = if step.is_full {
            in_runs_of(self.layout.run_length(), &|position| position)
        } else if self.layout.ragged {
            let loaded = StateVar::new(vec![Any::number(array.ty(), 0); step.distances.len()]);
            let whole = || loaded.set(in_runs_of(self.layout.width, &|position| position));
            branch(step.is_whole(), whole, || loaded.set(clamped(1)));
            loaded.get()
        } else {
            clamped(self.layout.run_length())
        };
        (0..self.lines()).map(|line| loaded[line..].iter().copied().step_by(self.lines()).collect()).collect()
    }

    pub fn store(&self, operand: usize, array: AnyArray, step: &Step, lines: &[Vec<Any>]) {
        let in_runs_of = |run_length: usize| {
            for first in (0..step.distances.len()).step_by(run_length) {
                let run: Vec<_> = lines.iter().flat_map(|line| &line[first..first + run_length]).copied().collect();
                let position = step.first + step.distances[first];
                let is_wanted = if step.is_full { self.has_lines } else { position.lt(self.length) & self.has_lines };
                when(is_wanted, || self.store_run(operand, array, position, &run));
            }
        };
        if self.layout.ragged {
            branch(step.is_whole(), || in_runs_of(self.run_length()), || in_runs_of(1));
        } else {
            in_runs_of(self.run_length());
        }
    }

    /// Where this chunk of each line has its element, in a tensor with one for each.
    pub fn slots(&self, (lines, chunk_stride): &(Offsets, Value<usize>)) -> Vec<Value<usize>> {
        (0..self.layout.lines()).map(|line| lines.at(self.first_line + line)[0] + self.chunk * *chunk_stride).collect()
    }

    /// Runs `body` in one member of each team that has lines of its own.
    pub fn once_per_team(&self, body: impl FnOnce()) {
        when(self.team().rank().eq(0) & self.has_lines, body);
    }

    /// The offset of a run in an operand, and the distance between its elements.
    fn locate(&self, operand: usize, position: Value<usize>) -> (Value<usize>, Value<usize>) {
        let direction = if self.layout.across { &self.starts } else { &self.along };
        (self.line_starts[operand] + self.along.at(position)[operand], direction.inner_stride(operand))
    }

    fn load_run(&self, operand: usize, array: AnyArray, position: Value<usize>, width: u32) -> Vec<Any> {
        let (offset, stride) = self.locate(operand, position);
        match self.layout.accesses[operand] {
            Access::Vector => array.load_many(offset, width),
            Access::Repeated => vec![array.load(offset); width as usize],
            Access::Strided => (0..width).map(|element| array.load(offset + stride * element)).collect(),
        }
    }

    fn store_run(&self, operand: usize, array: AnyArray, position: Value<usize>, run: &[Any]) {
        let (offset, stride) = self.locate(operand, position);
        if self.layout.accesses[operand] == Access::Vector {
            return array.store_many(offset, run);
        }
        (0u32..).zip(run).for_each(|(element, &value)| array.store(offset + stride * element, value));
    }
}
