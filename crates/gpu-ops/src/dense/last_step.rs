//! What becomes of a product's sums on their way to memory.

use gpu_core::internal::{
    Any, AnyArray, Argument, Binder, Closure, Const, Offsets, RawTensor, Tracer, Walk, map_traced,
};
use gpu_core::{DType, Result};
use gpu_ir::Value;
use gpu_ir::internal::Fragment;

use super::split_matrix;

/// A closure of each unrounded sum and the elements of other tensors at its place, and the type to store it as.
#[derive(Clone, Debug)]
pub(crate) struct LastStep {
    inputs: Vec<RawTensor>,
    closure: Option<Fragment>,
    pub dtype: DType,
}

impl LastStep {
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

    pub(super) fn is_tracked(&self) -> bool {
        self.inputs.iter().any(RawTensor::is_tracked)
    }

    /// The closure, unless it only stores, and the inputs that follow the sum.
    pub(super) fn parts(&self) -> Option<(&Fragment, &[RawTensor])> {
        self.closure.as_ref().map(|closure| (closure, &*self.inputs))
    }

    pub(super) fn only_stores(&self) -> bool {
        self.closure.is_none()
    }

    /// The same step over other views of its inputs.
    pub(super) fn viewed(self, view: impl Fn(&RawTensor) -> Result<RawTensor>) -> Result<Self> {
        Ok(Self { inputs: self.inputs.iter().map(view).collect::<Result<_>>()?, ..self })
    }

    /// Takes the step as a pass of its own, over sums that are already in memory.
    pub(super) fn apply(&self, sums: RawTensor) -> Result<RawTensor> {
        let Some(closure) = &self.closure else { return sums.to_dtype(self.dtype) };
        let inputs: Vec<_> = std::iter::once(&sums).chain(&self.inputs).collect();
        Ok(map_traced(&inputs, &[self.dtype], closure)?.remove(0))
    }

    /// The step as an argument of a kernel that stores `width` neighbouring columns at a time.
    pub(super) fn fused(&self, batch: &[usize], width: u32) -> FusedStep<'_> {
        let batch_strides = self.inputs.iter().map(|input| split_matrix(input.strides()).0);
        let layout = |input: &RawTensor| {
            let (_, [row_stride, column_stride]) = split_matrix(input.strides());
            let aligned = input.vector_width(&input.strides()[..input.rank() - 1]) >= width;
            (row_stride, column_stride, Const(column_stride == 1 && aligned))
        };
        FusedStep((
            &self.inputs,
            Walk::new(batch, batch_strides),
            self.inputs.iter().map(layout).collect(),
            &self.closure,
        ))
    }
}

/// An input's row and column strides, and whether a run of columns is one vector.
type Layout = (usize, usize, Const<bool>);

pub(super) struct FusedStep<'a>((&'a [RawTensor], Walk, Vec<Layout>, &'a Option<Fragment>));

/// A [`LastStep`] inside a kernel.
pub(super) struct Finisher {
    inputs: Vec<AnyArray>,
    batches: Offsets,
    layouts: Vec<<Layout as Argument>::Traced>,
    closure: Option<Closure>,
}

impl Argument for FusedStep<'_> {
    type Traced = Finisher;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.0.bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Finisher {
        let (inputs, batches, layouts, closure) = self.0.trace(tracer);
        Finisher { inputs, batches, layouts, closure }
    }
}

impl Finisher {
    /// Moves the inputs to one matrix of the batch.
    pub fn for_matrix(mut self, matrix: Value<usize>) -> Self {
        self.inputs.iter_mut().zip(self.batches.at(matrix)).for_each(|(input, start)| *input = input.skip(start));
        self
    }

    /// The results for the sums of neighbouring columns.
    pub fn finish(&self, row: Value<usize>, column: Value<usize>, sums: &[Any]) -> Vec<Any> {
        let Some(closure) = &self.closure else { return sums.to_vec() };
        let width = sums.len() as u32;
        let load = |(input, &(row_stride, column_stride, is_vector)): (&AnyArray, &<Layout as Argument>::Traced)| {
            let line = input.skip(row * row_stride);
            if is_vector {
                return line.load_many(column, width);
            }
            (0..width).map(|step| line.load((column + step) * column_stride)).collect()
        };
        let runs: Vec<_> =
            std::iter::once(sums.to_vec()).chain(self.inputs.iter().zip(&self.layouts).map(load)).collect();
        (0..sums.len()).map(|step| closure.call(&runs.iter().map(|run| run[step]).collect::<Vec<_>>())[0]).collect()
    }
}
