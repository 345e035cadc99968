//! Numbering the true elements of a mask, which is how every op with an output of unknown length finds its places.
//!
//! Each subgroup has a stretch of the mask. One kernel counts the stretches, and after a running sum the op's own
//! kernel goes through them again.

use gpu_core::internal::{AnyArray, Argument, Binder, Grid, Launch, Out, RawTensor, Tracer};
use gpu_core::{DType, Result};
use gpu_ir::{Value, Var, exit_if, for_range, global_id, subgroup, when};

use crate::collective::Lanes;
use crate::scan::cumsum;

/// The elements of a stretch for each lane.
const ITEMS: u32 = 16;

/// A mask, counted. A kernel on its [`grid`](Self::grid) sees it as a [`Stretch`].
#[derive(Clone)]
pub(super) struct Marks {
    mask: RawTensor,
    /// The marks before each stretch.
    starts: RawTensor,
    pub count: usize,
}

/// One element of the mask, inside a kernel.
pub(super) struct Mark {
    /// In row-major order.
    pub position: Value<usize>,
    /// Whether it is true. Then `earlier` is below the count.
    pub is_set: Value<bool>,
    /// The true elements before it.
    pub earlier: Value<usize>,
}

impl Marks {
    /// Waits for the count.
    pub fn new(mask: &RawTensor) -> Result<Self> {
        let mask = mask.contiguous()?.flatten()?;
        // The last stretch is empty, so that it starts at the total.
        let stretches = mask.len().div_ceil((mask.runtime().target().subgroup_size * ITEMS) as usize) + 1;
        let mut marks = Self { starts: mask.new_uninitialized(DType::I64, &[stretches])?, mask, count: 0 };
        if marks.mask.is_empty() {
            return Ok(marks);
        }
        let arguments = (&marks, Out(&marks.starts));
        let launch = Launch::new(marks.mask.runtime(), "count_marks", marks.grid(), arguments, |(stretch, counts)| {
            let own = (0..ITEMS).fold(Value::from(0u32), |own, item| own + stretch.is_set(item).cast::<u32>());
            let count = subgroup::sum(own);
            when(subgroup::lane().eq(0), || counts.store(stretch.number, count.cast_to(counts.ty())));
        });
        // SAFETY: loads are clamped to the mask, and subgroups without a stretch have left.
        unsafe { launch.run_unchecked()? };
        marks.starts = cumsum(&marks.starts, 0, true)?;
        marks.count = marks.starts.select(0, stretches - 1)?.to_vec::<i64>()?[0] as usize;
        Ok(marks)
    }

    /// It has no workgroups if the mask is empty.
    pub fn grid(&self) -> Grid {
        let (runtime, stretches) = (self.mask.runtime(), if self.mask.is_empty() { 0 } else { self.starts.len() });
        Grid::covering(runtime, stretches * runtime.target().subgroup_size as usize)
    }

    fn arguments(&self) -> (&RawTensor, usize, &RawTensor, usize, usize) {
        (&self.mask, self.mask.len(), &self.starts, self.starts.len(), self.count)
    }
}

impl Argument for Marks {
    type Traced = Stretch;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Stretch {
        let (mask, len, starts, stretches, count) = self.arguments().trace(tracer);
        let number = global_id() / subgroup::size();
        exit_if(number.ge(stretches));
        Stretch { mask, len, starts, count, number }
    }
}

/// A subgroup's share of some [`Marks`].
pub(super) struct Stretch {
    mask: AnyArray,
    len: Value<usize>,
    starts: AnyArray,
    pub count: Value<usize>,
    number: Value<usize>,
}

impl Stretch {
    pub fn for_each(&self, body: impl FnOnce(Mark)) {
        let own = (0..ITEMS).fold(Value::from(0u32), |own, item| own | self.is_set(item).cast::<u32>() << item);
        let next = Var::<usize>::new(self.starts.load(self.number).cast::<usize>());
        for_range(0u32, ITEMS, 1, |item| {
            let (position, is_set) = (self.position(item), (own >> item & 1).ne(0));
            let set = Lanes::such_that(is_set);
            let earlier = next.get() + set.earlier().count();
            next.update(|next| next + set.count());
            // Another thread may have changed the mask since it was counted.
            when(position.lt(self.len), || body(Mark { position, is_set: is_set & earlier.lt(self.count), earlier }));
        });
    }

    fn position(&self, item: Value<u32>) -> Value<usize> {
        (self.number * ITEMS + item) * subgroup::size() + subgroup::lane()
    }

    fn is_set(&self, item: u32) -> Value<bool> {
        let position = self.position(item.into());
        self.mask.load(position.min(self.len - 1)).assume::<bool>() & position.lt(self.len)
    }
}
