//! Reductions over any dims, and softmax.

mod over;
mod pass;
mod range;
mod reducer;
mod softmax;
mod table;
mod typed;

use gpu_core::internal::{Any, Dims, RawTensor, broadcast_shapes, map_raw_into, trace};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::internal::Fragment;

pub use self::over::{Keep, Over};
pub(crate) use self::pass::{Pass, Reads};
pub(crate) use self::range::Unit;
pub(crate) use self::reducer::{Extreme, Reducer};
pub(crate) use self::softmax::{SoftmaxOutput, softmax};
pub(crate) use self::table::OPS;
pub use self::typed::{BoolReductions, LazyMap, Reductions, Softmax, lazy_map};

/// The type of the sums and products of a type: [`Element::Total`](gpu_core::Element::Total) as a value.
pub(crate) fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

/// The elements to reduce: a tensor's, or those that a closure makes of several.
#[derive(Clone, Debug)]
pub struct Source {
    /// Of one shape.
    inputs: Vec<RawTensor>,
    closure: Option<Fragment>,
    dtype: DType,
}

impl From<&RawTensor> for Source {
    fn from(tensor: &RawTensor) -> Self {
        Self { inputs: vec![tensor.clone()], closure: None, dtype: tensor.dtype() }
    }
}

impl Source {
    /// A closure's results, as `dtype`, over at least one broadcast input.
    pub(crate) fn mapped(inputs: &[&RawTensor], dtype: DType, body: impl FnOnce(&[Any]) -> Any) -> Result<Self> {
        let shape = inputs.iter().try_fold(Dims::default(), |shape, input| broadcast_shapes(&shape, input.shape()))?;
        inputs.iter().try_for_each(|input| input.require_on(inputs[0].runtime()))?;
        let closure = trace(inputs, |values| vec![body(values).cast_to(dtype.register())])?;
        let inputs = inputs.iter().map(|input| input.expand(&shape)).collect::<Result<_>>()?;
        Ok(Self { inputs, closure: Some(closure), dtype })
    }

    /// The sum, as `i64` unless it is of floats.
    pub(crate) fn sum(&self, over: impl Into<Over>) -> Result<RawTensor> {
        let reducer = if self.dtype.is_float() { Reducer::WideSum } else { Reducer::Sum };
        self.converted(total_dtype(self.dtype)).reduce(reducer, over)
    }

    /// The product, as `i64` unless it is of floats.
    fn prod(&self, over: impl Into<Over>) -> Result<RawTensor> {
        self.converted(total_dtype(self.dtype)).reduce(Reducer::Prod, over)
    }

    fn norm(&self, over: impl Into<Over>, p: f64) -> Result<RawTensor> {
        let reducer = match p {
            1.0 => Reducer::Norm1,
            2.0 => Reducer::Norm,
            f64::INFINITY => Reducer::NormInf,
            _ => refuse!("`p` is {p}, and must be 1, 2 or inf"),
        };
        self.reduce(reducer, over)
    }

    /// The same elements, converted as they are read.
    fn converted(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    pub(crate) fn reduce(&self, reducer: Reducer, over: impl Into<Over>) -> Result<RawTensor> {
        self.reduce_corrected(reducer, &over.into(), 0.0)
    }

    /// The divisor of a mean or a variance is the number of elements less `correction`, and at least 0.
    fn reduce_corrected(&self, reducer: Reducer, over: &Over, correction: f64) -> Result<RawTensor> {
        require!(correction.is_finite(), "`correction` is {correction}, and must be finite");
        let (first, dtype) = (&self.inputs[0], self.dtype);
        let dims = over.resolve(first.rank())?;
        let shape = over.result_shape(first.shape(), &dims);
        let length: usize = dims.iter().map(|&dim| first.shape()[dim]).product();
        let picks_an_element = matches!(reducer, Reducer::Extreme(_) | Reducer::IndexOf(_)) && dtype != DType::Bool;
        require!(
            length > 0 || !picks_an_element,
            "a reduced dim of {:?} is empty, so there is nothing to pick",
            first.shape()
        );
        let divisor =
            Any::number(dtype.register(), if length == 0 { 0.0 } else { (length as f64 - correction).max(0.0) });
        if first.is_empty() {
            let result = first.new_uninitialized(reducer.result_dtype(dtype), &shape)?;
            let identity = reducer.identity(dtype.register(), DType::I64.register());
            map_raw_into(&[&result], &[], |_| vec![reducer.finish(&identity, divisor)])?;
            return Ok(result);
        }
        let inputs: Vec<_> = self.inputs.iter().collect();
        let pass = Pass { reducer, inputs: &inputs, reads: Reads::Elements(self.closure.as_ref()), dtype };
        pass.run_to_end(&dims, Some(divisor))?[0].reshape(&shape)
    }
}
