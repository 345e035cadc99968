//! What becomes of a product's sums on their way to memory.

use gpu_ir::Value;
use gpu_ir::internal::{Fragment, keep_bits_steady};

use crate::internal::{Any, AnyArray};
use crate::launch::{Argument, Binder, Closure, Const, Offsets, Tracer, Walk};
use crate::map::map_traced;
use crate::raw::RawTensor;
use crate::{DType, Result};

/// A closure of each unrounded sum and the elements of other tensors at its place, and the type to store it as.
#[derive(Clone, Debug)]
pub struct Epilogue {
    inputs: Vec<RawTensor>,
    closure: Option<Fragment>,
    /// Of the result.
    pub dtype: DType,
}

impl Epilogue {
    /// The sums themselves, as `dtype`.
    pub fn store(dtype: DType) -> Self {
        Self { inputs: Vec::new(), closure: None, dtype }
    }

    /// For a product of two `factors`. The inputs must broadcast to its shape.
    pub fn new(
        factors: DType,
        inputs: &[&RawTensor],
        dtype: DType,
        body: impl FnOnce(Any, &[Any]) -> Any,
    ) -> Result<Self> {
        let types = std::iter::once(factors).chain(inputs.iter().map(|input| input.dtype()));
        let closure = Fragment::trace(types.map(DType::register), |x| [body(x[0], &x[1..]).cast_to(dtype.register())])?;
        Ok(Self { inputs: inputs.iter().map(|&input| input.clone()).collect(), closure: Some(closure), dtype })
    }

    /// The closure, unless it only stores.
    pub fn closure(&self) -> Option<&Fragment> {
        self.closure.as_ref()
    }

    /// The closure's inputs after the sum.
    pub fn inputs(&self) -> &[RawTensor] {
        &self.inputs
    }

    /// The same over other views of its inputs.
    pub fn viewed(&self, view: impl Fn(&RawTensor) -> Result<RawTensor>) -> Result<Self> {
        let inputs = self.inputs.iter().map(view).collect::<Result<_>>()?;
        Ok(Self { inputs, closure: self.closure.clone(), dtype: self.dtype })
    }

    /// Takes it as a pass of its own, over sums that are already in memory.
    pub fn apply(&self, sums: RawTensor) -> Result<RawTensor> {
        let Some(closure) = &self.closure else { return sums.to_dtype(self.dtype) };
        let inputs: Vec<_> = std::iter::once(&sums).chain(&self.inputs).collect();
        Ok(map_traced(&inputs, &[self.dtype], closure)?.remove(0))
    }

    /// As an argument of a kernel that takes `width` neighbouring columns at a time. The inputs are `[batch.., m, n]`.
    pub fn fused(&self, batch: &[usize], width: u32) -> FusedEpilogue<'_> {
        let batch_strides = self.inputs.iter().map(|input| &input.strides()[..batch.len()]);
        let layout = |input: &RawTensor| {
            let strides = &input.strides()[batch.len()..];
            (strides[0], strides[1], Const(Reading::of(input, width)))
        };
        let layouts = self.inputs.iter().map(layout).collect();
        FusedEpilogue((&self.inputs, Walk::new(batch, batch_strides), layouts, &self.closure))
    }
}

/// What a kernel knows of an input's strides.
#[derive(Clone, Copy, Debug, Hash)]
struct Reading {
    /// All its rows are the same, as a bias's are, so that a compiler can share their loads.
    one_row: bool,
    /// A run of columns is an aligned vector.
    vectors: bool,
}

impl Reading {
    /// For runs of `width` columns of `[.., m, n]`.
    fn of(input: &RawTensor, width: u32) -> Self {
        let (outer, column_stride) = input.strides().split_at(input.rank() - 1);
        let aligned = input.vector_width(outer) >= width.min(16 / input.dtype().size() as u32);
        Self { one_row: outer.last() == Some(&0), vectors: column_stride == [1] && aligned }
    }

    /// The run that starts at a row and column of a matrix with these strides.
    fn run(self, matrix: AnyArray, strides: [Value<usize>; 2], at: [Value<usize>; 2], width: u32) -> Vec<Any> {
        let line = if self.one_row { matrix } else { matrix.skip(at[0] * strides[0]) };
        if self.vectors {
            return line.load_many(at[1], width);
        }
        (0..width).map(|step| line.load((at[1] + step) * strides[1])).collect()
    }
}

/// An input's row and column strides.
type Layout = (usize, usize, Const<Reading>);

/// See [`Epilogue::fused`].
pub struct FusedEpilogue<'a>((&'a [RawTensor], Walk, Vec<Layout>, &'a Option<Fragment>));

/// An [`Epilogue`] inside a kernel.
#[derive(Clone)]
pub struct Finisher {
    inputs: Vec<AnyArray>,
    batches: Offsets,
    layouts: Vec<<Layout as Argument>::Traced>,
    closure: Option<Closure>,
}

impl Argument for FusedEpilogue<'_> {
    type Traced = Finisher;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.0.bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Finisher {
        keep_bits_steady();
        let (inputs, batches, layouts, closure) = self.0.trace(tracer);
        Finisher { inputs, batches, layouts, closure }
    }
}

impl Finisher {
    /// Moves the inputs to one matrix of the batch.
    pub fn for_matrix(&self, matrix: Value<usize>) -> Self {
        let inputs = self.inputs.iter().zip(self.batches.at(matrix)).map(|(input, start)| input.skip(start)).collect();
        Self { inputs, ..self.clone() }
    }

    /// How many inputs it reads.
    pub fn inputs(&self) -> usize {
        self.inputs.len()
    }

    /// Each input's run of neighbouring columns. A kernel that reads many before it finishes any waits only once.
    pub fn read(&self, row: Value<usize>, column: Value<usize>, width: u32) -> Vec<Vec<Any>> {
        let runs = self.inputs.iter().zip(&self.layouts).map(|(&input, &(row_stride, column_stride, reading))| {
            reading.run(input, [row_stride, column_stride], [row, column], width)
        });
        runs.collect()
    }

    /// The results for a run of sums, and the inputs' runs at the same place.
    pub fn finish(&self, sums: &[Any], inputs: &[Vec<Any>]) -> Vec<Any> {
        let Some(closure) = &self.closure else { return sums.to_vec() };
        let values = |step: usize| std::iter::once(sums[step]).chain(inputs.iter().map(move |run| run[step]));
        (0..sums.len()).map(|step| closure.call(&values(step).collect::<Vec<_>>())[0]).collect()
    }
}
