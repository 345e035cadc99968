//! Holding one line of a tensor in workgroup memory, where scattered accesses are cheap.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Out, RawTensor, Tracer, knob};
use gpu_ir::{Value, barrier, group_id, storage_barrier};

use super::runs::{Run, Runner, Runs, batch, dividing_width};
use super::sums::with_residual;

/// A shorter line leaves much of a workgroup idle.
const SHORTEST_LINE: usize = 512;

/// With more, too few workgroups share a compute unit to hide each other's waits.
const MOST_BYTES: u32 = 64 << 10;

/// With fewer indices than a line has elements over this, most of the line would be read for nothing.
const SPARSEST: usize = 4;

/// Elements that an invocation has in flight as it moves a line.
const ELEMENTS_IN_FLIGHT: u32 = 16;

/// The lines of a tensor along its last dim, a workgroup to each, and the tensor that they go to afterwards.
pub(super) struct Stage<'a> {
    from: &'a RawTensor,
    into: Option<&'a RawTensor>,
    runs: Runs,
    size: usize,
    capacity: u32,
    has_residuals: bool,
}

/// What a kernel is given: both tensors, their walk, a line's size, and the capacity, the batch and `has_residuals`.
type Fields<'a> = (&'a RawTensor, Option<Out<'a>>, &'a Runs, usize, Const<(u32, u32, bool)>);

impl<'a> Stage<'a> {
    /// A stage for lines that `index` addresses along `dim`, if they fit and that pays. The tensors have the shape of
    /// `index` in the other dims. With `has_residuals`, what each sum loses is kept in its element of `into`, which is
    /// idle until the line is written.
    pub fn new(
        from: &'a RawTensor,
        into: Option<&'a RawTensor>,
        index: &RawTensor,
        dim: usize,
        has_residuals: bool,
    ) -> Option<Self> {
        let (runtime, size, picks) = (from.runtime(), from.shape()[dim], index.shape()[dim]);
        let room = runtime.target().workgroup_memory.min(MOST_BYTES) / from.dtype().register().unsigned().bytes();
        let pays =
            picks >= SHORTEST_LINE.max(size / SPARSEST) && index.len() / picks >= runtime.info().compute_units as usize;
        let fits = dim + 1 == from.rank() && (1..=room as usize).contains(&size);
        (fits && knob("index_stage").map_or(pays, |wanted| wanted != 0)).then(|| {
            let tensors: Vec<_> = std::iter::once(from).chain(into).collect();
            let strides: Vec<_> = tensors.iter().map(|tensor| &**tensor.strides()).collect();
            let runs = Runs::new(from.shape(), &strides).widened(dividing_width(size, 4), &tensors);
            // Few sizes, so few kernels, and little memory that could have gone to another workgroup.
            let capacity = size.next_multiple_of((size.next_power_of_two() / 8).max(SHORTEST_LINE)) as u32;
            Self { from, into, runs, size, capacity: capacity.min(room), has_residuals }
        })
    }

    fn fields(&self) -> Fields<'_> {
        let batch = batch(self.from.runtime(), ELEMENTS_IN_FLIGHT / self.runs.width());
        (self.from, self.into.map(Out), &self.runs, self.size, Const((self.capacity, batch, self.has_residuals)))
    }
}

impl Argument for Stage<'_> {
    type Traced = Line;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.fields().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Line {
        let (from, into, runner, size, (capacity, batch, has_residuals)) = self.fields().trace(tracer);
        let (elements, residuals) = (AnyArray::workgroup_of(from.ty(), capacity), into.filter(|_| has_residuals));
        Line { elements, residuals, capacity, batch, from, into, runner, size }
    }
}

/// A [`Stage`] inside a kernel: this workgroup's line.
pub(super) struct Line {
    elements: AnyArray,
    residuals: Option<AnyArray>,
    capacity: u32,
    batch: u32,
    from: AnyArray,
    into: Option<AnyArray>,
    runner: Runner,
    size: Value<usize>,
}

impl Line {
    /// Reads the line, and waits for the workgroup.
    pub fn read(&self) {
        self.runner.visit(
            self.size,
            self.batch,
            |run| run.load(0, self.from),
            |run, values| {
                self.slots(run).zip(values).for_each(|(slot, value)| self.elements.store(slot, value));
            },
        );
        barrier();
        // Only now, since the line may have come from there.
        if let Some(residuals) = self.residuals {
            let zeros = vec![Any::number(residuals.ty(), 0); self.runner.width() as usize];
            self.runner.visit(self.size, 1, |_| (), |run, ()| run.store(1, residuals, &zeros));
            storage_barrier();
        }
    }

    /// Waits for the workgroup, and writes the line where it goes.
    pub fn write(&self) {
        let Some(into) = self.into else { return };
        if self.residuals.is_some() {
            storage_barrier()
        } else {
            barrier()
        }
        let residuals = |run: &Run<'_>| self.residuals.map(|residuals| run.load(1, residuals));
        self.runner.visit(
            self.size,
            if self.residuals.is_some() { self.batch } else { 1 },
            residuals,
            |run, residuals| {
                let result = |(at, slot): (usize, Value<usize>)| {
                    let element = self.elements.load(slot);
                    residuals.as_ref().map_or(element, |residuals: &Vec<_>| with_residual(element, residuals[at]))
                };
                run.store(1, into, &Vec::from_iter(self.slots(run).enumerate().map(result)))
            },
        );
    }

    /// An array that starts at one element of the line.
    pub fn at(&self, place: Value<usize>) -> AnyArray {
        self.elements.skip(self.slot(place))
    }

    /// The whole tensor that holds the residuals, if the line has those.
    pub fn residuals(&self) -> Option<AnyArray> {
        self.residuals
    }

    /// Each element of a run has a plane of its own, so that neighbouring invocations reach different banks.
    fn slot(&self, place: Value<usize>) -> Value<u32> {
        let (place, width) = (place.cast::<u32>(), self.runner.width());
        place / width + place % width * (self.capacity / width)
    }

    fn slots(&self, run: &Run<'_>) -> impl Iterator<Item = Value<usize>> {
        let width = self.runner.width();
        let first = (run.position - group_id() * self.size) / width;
        (0..width).map(move |element| first + element * (self.capacity / width))
    }
}
