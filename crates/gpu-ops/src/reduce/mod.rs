//! Reductions over any dims, and softmax.

mod over;
mod pass;
mod range;
mod reducer;
mod rule;
mod softmax;
mod table;
mod typed;

use gpu_core::internal::{Any, Dims, RawTensor, any_tracked, broadcast_shapes, map_raw_into, trace};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::internal::Fragment;

pub use self::over::{Keep, Over};
pub(crate) use self::pass::{Pass, Reads};
pub(crate) use self::range::Unit;
pub(crate) use self::range::{HEADROOM, below_overflow, unless_overflowed};
pub(crate) use self::reducer::{Extreme, Reducer};
pub(crate) use self::softmax::{SoftmaxOutput, softmax};
pub(crate) use self::table::OPS;
pub use self::typed::{BoolReductions, LazyMap, Reductions, Softmax, lazy_map};

/// The type of the sums and products of a type: [`Element::Total`](gpu_core::Element::Total) as a value.
pub(crate) fn total_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::I64 }
}

/// The sums along a dim, which stays, of the products of two untracked tensors of floats with one shape, not empty.
pub(crate) fn sums_of_products(factors: [&RawTensor; 2], dim: usize, dtype: DType) -> Result<RawTensor> {
    let pass = Pass { reducer: Reducer::WideSum, inputs: &factors, reads: Reads::Factors, dtype };
    Ok(pass.run_to_end(&[dim], Some(Any::number(dtype.register(), 1)))?.remove(0))
}

/// The elements to reduce: a tensor's, or those that a closure makes of several.
#[derive(Clone, Debug)]
pub struct Source {
    /// They broadcast to `shape`.
    inputs: Vec<RawTensor>,
    shape: Dims,
    closure: Option<Fragment>,
    dtype: DType,
}

impl From<&RawTensor> for Source {
    fn from(tensor: &RawTensor) -> Self {
        Self { inputs: vec![tensor.clone()], shape: *tensor.shape(), closure: None, dtype: tensor.dtype() }
    }
}

impl Source {
    /// A closure's results, as `dtype`, over at least one broadcast input.
    pub(crate) fn mapped(inputs: &[&RawTensor], dtype: DType, body: impl FnOnce(&[Any]) -> Any) -> Result<Self> {
        let shape = inputs.iter().try_fold(Dims::default(), |shape, input| broadcast_shapes(&shape, input.shape()))?;
        inputs.iter().try_for_each(|input| input.require_on(inputs[0].runtime()))?;
        let closure = trace(inputs, |values| vec![body(values).cast_to(dtype.register())])?;
        Ok(Self { inputs: inputs.iter().copied().cloned().collect(), shape, closure: Some(closure), dtype })
    }

    /// The sum, as `i64` unless it is of floats.
    pub(crate) fn sum(&self, over: impl Into<Over>) -> Result<RawTensor> {
        let reducer = Reducer::sum_of(self.dtype.register());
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

    /// The sums over the dims along which `shape` broadcasts to that of the elements.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<RawTensor> {
        let added = self.shape.len() - shape.len();
        let is_summed = |&dim: &usize| self.shape[dim] != 1 && (dim < added || shape[dim - added] == 1);
        let dims: Dims = (0..self.shape.len()).filter(is_summed).collect();
        if dims.is_empty() && self.closure.is_none() {
            return self.inputs[0].reshape(shape);
        }
        self.reduce(Reducer::sum_of(self.dtype.register()), Over::kept(&dims))?.reshape(shape)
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
        let dims = over.resolve(self.shape.len())?;
        let length: usize = dims.iter().map(|&dim| self.shape[dim]).product();
        let picks_an_element =
            matches!(reducer, Reducer::Extreme(_) | Reducer::IndexOf(_)) && self.dtype != DType::Bool;
        require!(
            length > 0 || !picks_an_element,
            "a reduced dim of {:?} is empty, so there is nothing to pick",
            self.shape
        );
        let divisor = if length == 0 { 0.0 } else { (length as f64 - correction).max(0.0) };
        let reduction = Reduction { reducer, dims, divisor, shape: over.result_shape(&self.shape, &dims) };
        let is_differentiated =
            reducer.result_dtype(self.dtype).is_float() && any_tracked(&Vec::from_iter(&self.inputs));
        if is_differentiated { rule::tracked(self, reduction) } else { self.compute(&reduction) }
    }

    /// The result, not tracked.
    fn compute(&self, &Reduction { reducer, dims, divisor, shape }: &Reduction) -> Result<RawTensor> {
        let (dtype, divisor) = (self.dtype, Any::number(self.dtype.register(), divisor));
        if self.shape.contains(&0) {
            let result = self.inputs[0].new_uninitialized(reducer.result_dtype(dtype), &shape)?;
            let identity = reducer.identity(dtype.register(), DType::I64.register());
            map_raw_into(&[&result], &[], |_| vec![reducer.finish(&identity, divisor)])?;
            return Ok(result);
        }
        let inputs: Vec<_> =
            self.inputs.iter().map(|input| input.detach().expand(&self.shape)).collect::<Result<_>>()?;
        let pass =
            Pass { reducer, inputs: &Vec::from_iter(&inputs), reads: Reads::Elements(self.closure.as_ref()), dtype };
        pass.run_to_end(&dims, Some(divisor))?[0].reshape(&shape)
    }
}

/// What to compute of a [`Source`].
#[derive(Clone, Copy)]
struct Reduction {
    reducer: Reducer,
    dims: Dims,
    divisor: f64,
    /// The result's.
    shape: Dims,
}
