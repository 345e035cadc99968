//! Tensors seen as lines along some of their dims, and the way that workgroups share those lines out. Reductions,
//! scans and softmax all read memory through it.
//!
//! A *team* of invocations works on each line, one *step* at a time. In a step each member takes a few *runs*, and a
//! run is one vector access: along the line if that is how memory lies, and otherwise across neighbouring lines,
//! which the team then holds together. A long line is cut into *chunks* of whole steps, each with its own team.

mod folding;
mod tile;

use std::cmp::Reverse;

use gpu_core::internal::{Argument, Binder, Const, Dims, Divisor, Grid, RawTensor, Tracer, Walk, knob};

pub(crate) use self::tile::{Step, Tile, each_with, transposed};

/// The most steps in a chunk. It bounds the chain of additions in one invocation, and so a sum's rounding error.
const MAX_STEPS: usize = 128;
/// Shorter chunks do not pay for the launch that joins them.
const MIN_STEPS: usize = 8;
/// Workgroups for each compute unit, past which cutting lines into more chunks gains nothing.
const GROUPS_PER_UNIT: usize = 16;
/// Each run costs an address and, in a scan, shuffles.
const MAX_RUNS: u32 = 32;
/// The most that an invocation loads in a step of lines that were planned for other tensors.
const MAX_STEP_BYTES: u32 = 256;
/// Neighbouring runs that make an efficient access to memory.
const COALESCED_RUNS: usize = 8;
/// The most lines side by side in a workgroup. Fewer would waste much of the memory that a misaligned row touches.
const LINES_SIDE_BY_SIDE: usize = 128;

/// How many of a tensor's elements an invocation can hold and work on.
pub(crate) fn elements_in_registers(tensor: &RawTensor) -> u32 {
    let bytes = if tensor.runtime().target().registers < 128 { 64 } else { 128 };
    bytes / tensor.dtype().register().bytes()
}

/// How an operand gives the elements of a run.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Access {
    Vector,
    Repeated,
    Strided,
}

impl Access {
    /// For runs along `walk`, of a tensor that has this place among the operands of both walks.
    fn of(tensor: &RawTensor, operand: usize, walk: &Walk, other: &Walk, width: u32) -> Self {
        let inner = walk.shape().len() - 1;
        let other_strides = if other.count() > 1 { other.strides(operand) } else { &[] };
        let alignment = tensor.vector_width(&[&walk.strides(operand)[..inner], other_strides].concat());
        match walk.strides(operand)[inner] {
            0 => Self::Repeated,
            1 if alignment >= width.min(16 / tensor.dtype().size() as u32) => Self::Vector,
            _ => Self::Strided,
        }
    }
}

/// How runs lie in the operands.
#[derive(Clone, Debug, Hash)]
struct Layout {
    /// Whether a run holds one element of each of `width` lines, and not `width` elements of one.
    across: bool,
    width: u32,
    /// Whether a line ends in the middle of a run.
    ragged: bool,
    accesses: Vec<Access>,
}

impl Layout {
    fn new(operands: &[&RawTensor], leader: usize, starts: &Walk, along: &Walk, may_cross: bool) -> Self {
        let inner_stride = |walk: &Walk| match walk.strides(leader).last() {
            Some(&stride) if stride > 0 && walk.count() > 1 => stride,
            _ => usize::MAX,
        };
        let across = may_cross && inner_stride(starts) < inner_stride(along);
        let (walk, other) = if across { (starts, along) } else { (along, starts) };
        let inner = walk.shape().len() - 1;
        let access = |operand: usize, width: u32| Access::of(operands[operand], operand, walk, other, width);
        let divides = |width: u32| walk.shape()[inner].is_multiple_of(width as usize);
        let fits = |width| (divides(width) || (!across && inner == 0)) && access(leader, width) == Access::Vector;
        // Each line that an invocation holds costs it registers.
        let most_lines = if operands[0].runtime().target().has_few_registers() { 2 } else { 4 };
        let most = if across { most_lines } else { 16 };
        let mut width = operands.iter().map(|operand| 16 / operand.dtype().size() as u32).fold(most, u32::min);
        while width > 1 && !fits(width) {
            width /= 2;
        }
        let accesses = (0..operands.len()).map(|operand| access(operand, width)).collect();
        Self { across, width, ragged: !divides(width), accesses }
    }

    /// The lines that a team holds.
    fn lines(&self) -> u32 {
        if self.across { self.width } else { 1 }
    }

    /// The elements of one line in a run.
    fn run_length(&self) -> u32 {
        self.width / self.lines()
    }
}

/// How a workgroup is cut into teams. All but `runs` are powers of two.
#[derive(Clone, Copy, Debug, Hash)]
struct Teams {
    workgroup: u32,
    size: u32,
    /// The distance between members, and so the number of teams whose runs lie side by side.
    spacing: u32,
    /// What each member takes in a step.
    runs: u32,
    /// Whether all the members' first runs come before their second ones, and not just those of a subgroup.
    is_one_stretch: bool,
    /// Whether a line is known to end with a step, so that no position needs a test. GPUs hide those behind their loads.
    fills_steps: bool,
}

/// What is compiled in.
type Plan = Const<(Layout, Teams)>;

/// Non-empty tensors of one shape, as lines that are shared out among workgroups. A kernel sees it as a [`Tile`].
#[derive(Clone)]
pub(crate) struct Lines {
    /// The dims that tell lines apart, and those that lines follow, each from the longest stride to the shortest.
    kept_dims: Dims,
    line_dims: Dims,
    shape: Dims,
    starts: Walk,
    along: Walk,
    layout: Layout,
    teams: Teams,
    chunk_steps: usize,
}

impl Lines {
    /// Lines along `dims`, each a single chunk. An invocation takes up to about `elements` in a step.
    pub fn new(operands: &[&RawTensor], dims: &[usize], workgroup: u32, elements: u32) -> Self {
        Self::planned(operands, dims, workgroup, elements, true)
    }

    /// As [`new`](Self::new), but a team holds one line however memory lies.
    pub fn one_by_one(operands: &[&RawTensor], dims: &[usize], workgroup: u32, elements: u32) -> Self {
        Self::planned(operands, dims, workgroup, elements, false)
    }

    fn planned(operands: &[&RawTensor], dims: &[usize], workgroup: u32, elements: u32, may_cross: bool) -> Self {
        let shape = *operands[0].shape();
        // The operand with the most to read decides the order.
        let distinct = |operand: &RawTensor| -> usize {
            shape.iter().zip(&**operand.strides()).map(|(&size, &stride)| if stride == 0 { 1 } else { size }).product()
        };
        let leader = (0..operands.len()).min_by_key(|&operand| Reverse(distinct(operands[operand]))).unwrap_or(0);
        let in_memory_order = |on_line: bool| {
            let mut chosen: Dims = (0..shape.len()).filter(|dim| dims.contains(dim) == on_line).collect();
            // A dim that only repeats goes first.
            chosen.sort_by_key(|&dim| Reverse(operands[leader].strides()[dim].wrapping_sub(1)));
            chosen
        };
        let (kept_dims, line_dims) = (in_memory_order(false), in_memory_order(true));
        let strides = || operands.iter().map(|operand| operand.strides());
        let (starts, along) = (walk(&shape, &kept_dims, strides()), walk(&shape, &line_dims, strides()));
        let layout = Layout::new(operands, leader, &starts, &along, may_cross);
        let workgroup = knob("lines_workgroup").map_or(workgroup, |size| size as u32);
        let elements = knob("lines_elements").map_or(elements, |count| count as u32);
        let teams = Teams::new(&layout, &starts, along.count(), workgroup, elements);
        let whole = Self { kept_dims, line_dims, shape, starts, along, layout, teams, chunk_steps: 0 };
        Self { chunk_steps: whole.steps(), ..whole }.with_teams(teams, operands[0].runtime().target().lockstep)
    }

    fn with_teams(mut self, teams: Teams, lockstep: bool) -> Self {
        self.teams = teams;
        self.teams.fills_steps = lockstep && self.along.count().is_multiple_of(self.step_length());
        self
    }

    /// The same lines of other tensors of the shape, in which each invocation takes the same elements in the same order.
    /// There are none if a run would be broken in those tensors, or a step's elements would not fit in registers.
    pub fn of_other(&self, operands: &[&RawTensor]) -> Option<Self> {
        let strides = || operands.iter().map(|operand| operand.strides());
        let (starts, along) =
            (walk(&self.shape, &self.kept_dims, strides()), walk(&self.shape, &self.line_dims, strides()));
        let Layout { across, width, ragged, .. } = self.layout;
        let (walk, other) = if across { (&starts, &along) } else { (&along, &starts) };
        let has_whole_runs = match *walk.shape() {
            [_] => true,
            [.., inner] => !ragged && inner.is_multiple_of(width as usize),
            [] => false,
        };
        let bytes = operands.iter().map(|operand| operand.dtype().size() as u32).sum::<u32>() * self.teams.runs * width;
        let accesses =
            operands.iter().enumerate().map(|(at, tensor)| Access::of(tensor, at, walk, other, width)).collect();
        let layout = Layout { accesses, ..self.layout };
        (has_whole_runs && (1..=MAX_STEP_BYTES).contains(&bytes)).then_some(Self { starts, along, layout, ..*self })
    }

    /// Cuts lines into chunks, if they are too long for one team or too few to fill a device.
    pub fn cut_for(self, compute_units: u32) -> Self {
        let wanted = (compute_units as usize * GROUPS_PER_UNIT / self.line_groups()).max(1);
        let worthwhile = match self.steps() / MIN_STEPS {
            0 | 1 => 1,
            // The launch is then paid for, and idle compute units can take even single steps.
            long => long.max((2 * compute_units as usize / self.line_groups()).min(self.steps())),
        };
        let chunks = wanted.min(worthwhile).max(self.steps().div_ceil(MAX_STEPS));
        let steps = knob("lines_chunk_steps").unwrap_or(self.steps().div_ceil(chunks));
        self.cut_every(steps)
    }

    /// Cuts lines into chunks of this many steps.
    pub fn cut_every(self, chunk_steps: usize) -> Self {
        Self { chunk_steps, ..self }
    }

    /// The steps in a whole line.
    pub fn steps(&self) -> usize {
        self.along.count().div_ceil(self.step_length())
    }

    /// The chunks in a line.
    pub fn chunks(&self) -> usize {
        self.steps().div_ceil(self.chunk_steps)
    }

    /// Whether they leave most of a device idle, unless they are cut.
    pub fn are_few_for(&self, compute_units: u32) -> bool {
        2 * self.line_groups() <= compute_units as usize
    }

    /// Whether a workgroup has one line to itself.
    pub fn has_workgroup_per_line(&self) -> bool {
        self.lines_per_group() == 1
    }

    pub fn grid(&self) -> Grid {
        Grid { groups: self.line_groups() * self.chunks(), size: self.teams.workgroup }
    }

    /// For uncut lines, and a kernel that [takes turns](Tile::for_each_turn): about `groups`, if there are more.
    pub fn grid_of(&self, groups: usize) -> Grid {
        Grid { groups: self.line_groups().min(groups).max(self.line_groups().div_ceil(MAX_STEPS)), ..self.grid() }
    }

    /// The shape of a tensor with an element for each chunk of each line.
    pub fn chunks_shape(&self) -> Dims {
        let shape = self.line_dims.iter().fold(self.shape, |shape, &dim| shape.with(dim, 1));
        self.line_dims.first().map_or(shape, |&dim| shape.with(dim, self.chunks()))
    }

    /// What [`Tile::slots`] needs to find its way in a contiguous tensor of that shape.
    pub fn slots(&self) -> (Walk, usize) {
        let strides = self.chunks_shape().contiguous_strides();
        (walk(&self.shape, &self.kept_dims, [&strides]), self.line_dims.first().map_or(0, |&dim| strides[dim]))
    }

    /// From a position along a line, which follows memory, to the element's row-major index in the line. `None` if
    /// they are the same.
    pub fn indices(&self) -> Option<Walk> {
        let line_shape = self.kept_dims.iter().fold(self.shape, |shape, &dim| shape.with(dim, 1));
        Some(walk(&self.shape, &self.line_dims, [&line_shape.contiguous_strides()])).filter(|to| to.shape().len() > 1)
    }

    fn step_length(&self) -> usize {
        (self.teams.size * self.teams.runs * self.layout.run_length()) as usize
    }

    pub fn lines_per_group(&self) -> usize {
        (self.teams.workgroup / self.teams.size * self.layout.lines()) as usize
    }

    fn line_groups(&self) -> usize {
        self.starts.count().div_ceil(self.lines_per_group())
    }

    fn arguments(&self) -> (&Walk, &Walk, usize, usize, usize, Divisor, Plan) {
        let (count, length) = (self.starts.count(), self.along.count());
        let chunk_length = self.chunk_steps.min(self.steps()) * self.step_length();
        let plan = Const((self.layout.clone(), self.teams));
        (&self.starts, &self.along, count, length, chunk_length, Divisor(self.line_groups()), plan)
    }
}

impl Teams {
    fn new(layout: &Layout, starts: &Walk, length: usize, workgroup: u32, elements: u32) -> Self {
        let side_by_side = if layout.across { starts.shape()[starts.shape().len() - 1] } else { 1 };
        let teams_side_by_side = side_by_side.min(LINES_SIDE_BY_SIDE) / layout.lines() as usize;
        let spacing = teams_side_by_side.next_power_of_two().min(workgroup as usize);
        let runs_in_line = length.div_ceil(layout.run_length() as usize);
        let most_runs = (elements / layout.width).clamp(1, MAX_RUNS) as usize;
        // A team grows until its accesses coalesce, while each member keeps 4 elements; then only when they are full.
        let coalescing = length.div_ceil(4).min(runs_in_line).min(COALESCED_RUNS.div_ceil(spacing));
        let size =
            runs_in_line.div_ceil(most_runs).max(coalescing).next_power_of_two().min(workgroup as usize / spacing);
        let runs = round_up_coarsely(runs_in_line.div_ceil(size).min(most_runs));
        Self {
            workgroup,
            size: size as u32,
            spacing: spacing as u32,
            runs: runs as u32,
            is_one_stretch: false,
            fills_steps: false,
        }
    }
}

/// Rounds up to three significant bits: few kernels, and at most a fifth of the work wasted.
fn round_up_coarsely(count: usize) -> usize {
    count.next_multiple_of((count.next_power_of_two() / 8).max(1))
}

/// Walks some dims of a shape, in the order given.
fn walk<'a>(shape: &Dims, dims: &Dims, strides: impl IntoIterator<Item = &'a Dims>) -> Walk {
    let pick = |from: &Dims| dims.iter().map(|&dim| from[dim]).collect::<Dims>();
    let picked: Vec<_> = strides.into_iter().map(pick).collect();
    Walk::new(&pick(shape), picked.iter().map(|strides| &**strides))
}

impl Argument for Lines {
    type Traced = Tile;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Tile {
        let (starts, along, count, length, chunk_length, line_groups, (layout, teams)) = self.arguments().trace(tracer);
        let (chunk, line_group) = line_groups.div_rem(gpu_ir::group_id());
        let (first_line, line_starts, has_lines) = (0.into(), Vec::new(), false.into());
        let tile = Tile {
            starts,
            along,
            count,
            length,
            chunk_length,
            layout,
            teams,
            chunk,
            first_line,
            line_starts,
            has_lines,
        };
        tile.moved_to(line_group)
    }
}
