//! Walking strided operands in runs of neighbouring elements, several runs at a time.

use gpu_core::DeviceKind;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Offsets, RawTensor, Runtime, Tracer, Walk};
use gpu_ir::{Value, for_range, group_id, local_id, when, workgroup_size};

/// A walk over one shape, cut into runs that each operand either holds side by side or repeats.
#[derive(Clone, Debug)]
pub(super) struct Runs {
    walk: Walk,
    layout: Layout,
}

#[derive(Clone, Debug, Hash)]
struct Layout {
    width: u32,
    /// For each operand, whether one element serves a whole run.
    repeats: Vec<bool>,
}

impl Runs {
    /// Runs of one element. Each operand has a stride for each dim of `shape`, which is not empty of elements.
    pub fn new(shape: &[usize], strides: &[&[usize]]) -> Self {
        let walk = Walk::new(shape, strides.iter().copied());
        let repeats = (0..strides.len()).map(|operand| walk.strides(operand).last() == Some(&0)).collect();
        Self { walk, layout: Layout { width: 1, repeats } }
    }

    /// Widens the runs, up to `limit` elements, as far as the first operands can be accessed as vectors. Those are
    /// `tensors`.
    pub fn widened(mut self, limit: u32, tensors: &[&RawTensor]) -> Self {
        let inner = self.walk.shape().len() - 1;
        let allowed = |(operand, tensor): (usize, &&RawTensor)| match self.walk.strides(operand).split_at(inner) {
            (_, [0]) => limit,
            (outer, [1]) => aligned_width(tensor, outer, limit),
            _ => 1,
        };
        let widest = dividing_width(self.walk.shape()[inner], limit);
        self.layout.width = tensors.iter().enumerate().map(allowed).fold(widest, u32::min);
        self
    }

    pub fn width(&self) -> u32 {
        self.layout.width
    }

    pub fn repeats(&self, operand: usize) -> bool {
        self.layout.repeats[operand]
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.walk.count()
    }
}

/// How many runs an invocation loads at once. A software driver gains nothing from several, and takes long to compile
/// them.
pub(super) fn batch(runtime: &Runtime, wanted: u32) -> u32 {
    if runtime.info().kind == DeviceKind::Software { 1 } else { wanted }
}

/// The elements of a tensor in the widest access.
pub(super) fn full_width(tensor: &RawTensor) -> u32 {
    16 / tensor.dtype().size() as u32
}

/// The widest run, up to `limit`, whose accesses are aligned at any multiple of each of `steps` into a tensor.
pub(super) fn aligned_width(tensor: &RawTensor, steps: &[usize], limit: u32) -> u32 {
    let width = tensor.vector_width(steps);
    if width == full_width(tensor) { limit } else { width.min(limit) }
}

/// The widest run, up to `limit`, that divides `size`.
pub(super) fn dividing_width(size: usize, limit: u32) -> u32 {
    1 << (size | limit as usize).trailing_zeros()
}

impl Argument for Runs {
    type Traced = Runner;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.walk, self.count(), Const(self.layout.clone())).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Runner {
        let (offsets, count) = (&self.walk, self.count()).trace(tracer);
        Runner { offsets, count, layout: self.layout.clone() }
    }
}

/// [`Runs`] inside a kernel.
pub(super) struct Runner {
    offsets: Offsets,
    count: Value<usize>,
    layout: Layout,
}

/// One run of a walk.
pub(super) struct Run<'a> {
    runner: &'a Runner,
    /// The number of its first element in the walk.
    pub position: Value<usize>,
    offsets: Vec<Value<usize>>,
}

impl Runner {
    pub fn width(&self) -> u32 {
        self.layout.width
    }

    pub fn count(&self) -> Value<usize> {
        self.count
    }

    /// The run that starts at a multiple of the width. Its offsets are right at any position.
    pub fn at(&self, position: Value<usize>) -> Run<'_> {
        Run { runner: self, position, offsets: self.offsets.at(position) }
    }

    /// Visits this workgroup's `span` elements, a multiple of the width. An invocation calls `load` on `batch` runs
    /// before it calls `finish` on any, so that their accesses overlap. `load` may see a run twice.
    pub fn visit<L>(&self, span: Value<usize>, batch: u32, load: impl Fn(&Run<'_>) -> L, finish: impl Fn(&Run<'_>, L)) {
        let (start, spacing) = (group_id() * span, workgroup_size() * self.width());
        let end = (start + span).min(self.count);
        for_range(start + local_id() * self.width(), end, spacing * batch, |first: Value<usize>| {
            let positions = (0..batch).map(|step| first + step * spacing);
            let runs: Vec<_> = positions.clone().map(|position| self.at(position.min(end - self.width()))).collect();
            let loaded: Vec<_> = runs.iter().map(&load).collect();
            for ((position, run), loaded) in positions.zip(&runs).zip(loaded) {
                when(position.lt(end), || finish(run, loaded));
            }
        });
    }
}

impl Run<'_> {
    /// Where one of the run's elements lies in an operand.
    pub fn offset(&self, operand: usize, element: u32) -> Value<usize> {
        self.offsets[operand] + self.runner.offsets.inner_stride(operand) * element
    }

    /// The elements of an operand that was [`widened`](Runs::widened) for: one if it repeats, and otherwise all.
    pub fn load_distinct(&self, operand: usize, array: AnyArray) -> Vec<Any> {
        let count = if self.runner.layout.repeats[operand] { 1 } else { self.runner.width() };
        array.load_many(self.offsets[operand], count)
    }

    /// As [`load_distinct`](Self::load_distinct), with a value for each element.
    pub fn load(&self, operand: usize, array: AnyArray) -> Vec<Any> {
        self.load_distinct(operand, array).into_iter().cycle().take(self.runner.width() as usize).collect()
    }

    /// Converts values, and writes them to an operand that was widened for.
    pub fn store(&self, operand: usize, array: AnyArray, values: &[Any]) {
        let converted: Vec<_> = values.iter().map(|value| value.cast_to(array.ty())).collect();
        array.store_many(self.offsets[operand], &converted);
    }
}
