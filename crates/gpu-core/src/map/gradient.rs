//! The rule of every elementwise op: its closure's derivative, as one more elementwise op.

use gpu_ir::internal::{Backward, Fragment, Gradient, Read};

use super::{common_shape, map_traced};
use crate::autodiff::{Gradients, Saved, Tracked};
use crate::raw::{Dims, RawTensor};
use crate::{DType, ErrorKind, Few, Result};

/// A closure over broadcast inputs, with those of them that its derivative reads.
pub struct MapRule {
    closure: Fragment,
    inputs: Few<Option<Saved>>,
    /// What each input's gradient is stored as. One that is still to be summed is not rounded first.
    dtypes: Few<DType>,
    /// The results that the derivative reads.
    stored: Few<bool>,
}

impl MapRule {
    /// For a closure whose results are not kept.
    pub fn new(inputs: &[&RawTensor], closure: &Fragment) -> Result<Self> {
        Self::keeping_results(inputs, closure, &[])
    }

    /// For one whose results, of these types, go to [`attach`](Self::attach). It reads those in place of inputs where
    /// that keeps no more memory, since the next op has often saved them anyway.
    pub fn keeping_results(inputs: &[&RawTensor], closure: &Fragment, results: &[DType]) -> Result<Self> {
        let wanted: Few<_> = inputs.iter().map(|input| input.is_tracked()).collect();
        let types: Few<_> = closure.result_types().collect();
        let cotangents: Few<_> = types.iter().map(|&ty| ty.is_float().then_some(ty)).collect();
        let is_exact =
            |position: usize| results.get(position).is_some_and(|result| result.format() == types[position].into());
        let shape = common_shape(inputs)?;
        let memory = |reads: &Vec<Read>| {
            let each = reads.iter().map(|&read| match read {
                Read::Parameter(position) => inputs[position].len(),
                Read::Result(_) => shape.iter().product(),
                Read::Cotangent(_) => 0,
            });
            each.sum::<usize>()
        };
        let plan = |stored: Few<bool>| closure.backward(&wanted, &cotangents, &stored).map(|backward| backward.reads);
        let mut reads = plan((0..types.len()).map(is_exact).collect())?;
        if reads.iter().any(|read| matches!(read, Read::Result(_))) {
            reads = std::cmp::min_by_key(reads, plan(types.iter().map(|_| false).collect())?, memory);
        }
        let saved = |(position, input): (usize, &&RawTensor)| {
            reads.contains(&Read::Parameter(position)).then(|| Saved::new(input))
        };
        Ok(Self {
            closure: closure.clone(),
            inputs: inputs.iter().enumerate().map(saved).collect(),
            dtypes: inputs.iter().map(|input| gradient_dtype(input, &shape)).collect(),
            stored: (0..types.len()).map(|position| reads.contains(&Read::Result(position))).collect(),
        })
    }

    /// Whether it has saved an input.
    pub fn reads(&self, input: usize) -> bool {
        self.inputs[input].is_some()
    }

    /// Makes it the rule of the results.
    pub fn attach(self, inputs: &[&RawTensor], results: Vec<RawTensor>) -> Vec<RawTensor> {
        let tracked = Tracked::new("map", inputs);
        let tracked = if self.stored.contains(&true) { tracked.keeping_results() } else { tracked };
        tracked.many(results, move |back| {
            self.gradients_with(back.wanted(), back.grads(), &|position| back.result(position))
        })
    }

    /// The gradients by the `wanted` inputs, from those by the results, which have the inputs' common shape.
    pub fn gradients(&self, wanted: &[bool], grads: &[Option<RawTensor>]) -> Result<Gradients> {
        self.gradients_with(wanted, grads, &|_| unreachable!("no result is stored"))
    }

    fn gradients_with(
        &self,
        wanted: &[bool],
        grads: &[Option<RawTensor>],
        result: &dyn Fn(usize) -> Result<RawTensor>,
    ) -> Result<Gradients> {
        let cotangent = |(grad, ty): (&Option<RawTensor>, gpu_ir::internal::Type)| {
            grad.as_ref().filter(|_| ty.is_float()).map(|grad| grad.dtype().register())
        };
        let cotangents: Few<_> = grads.iter().zip(self.closure.result_types()).map(cotangent).collect();
        let Backward { closure, reads, gradients } = self.closure.backward(wanted, &cotangents, &self.stored)?;
        let fetch = |&read: &Read| match read {
            Read::Parameter(position) => {
                self.inputs[position].as_ref().expect("no more is wanted than was tracked").get().cloned()
            }
            Read::Result(position) => result(position),
            Read::Cotangent(position) => Ok(grads[position].clone().expect("only a gradient that is given is read")),
        };
        let operands: Few<_> = reads.iter().map(fetch).collect::<Result<_>>()?;
        let is_computed = |(gradient, _): &(&Gradient, &DType)| matches!(gradient, Gradient::Computed(_));
        let dtypes: Few<_> = gradients.iter().zip(&self.dtypes).filter(is_computed).map(|(_, &dtype)| dtype).collect();
        let computed = if dtypes.is_empty() {
            Ok(Vec::new())
        } else {
            map_traced(&operands.iter().collect::<Few<_>>(), &dtypes, &closure)
        };
        let computed = match computed {
            // Together they are past a kernel's limit of buffers or arguments.
            Err(error) if error.kind() == ErrorKind::Unsupported && dtypes.len() > 1 => {
                let alone = |input: usize| {
                    let only: Few<_> = (0..wanted.len()).map(|other| other == input && wanted[input]).collect();
                    Ok(self.gradients_with(&only, grads, result)?.remove(input))
                };
                return (0..wanted.len()).map(alone).collect();
            }
            computed => computed?,
        };
        let pick = |gradient| match gradient {
            Gradient::Zero => None,
            Gradient::Cotangent(position) => grads[position].clone(),
            Gradient::Computed(position) => Some(computed[position].clone()),
        };
        Ok(gradients.into_iter().map(pick).collect())
    }
}

fn gradient_dtype(input: &RawTensor, shape: &Dims) -> DType {
    if input.len() == shape.iter().product() { input.dtype() } else { input.dtype().accumulator() }
}

/// [`map_traced`], where some input is tracked.
pub(super) fn tracked_map(inputs: &[&RawTensor], dtypes: &[DType], closure: &Fragment) -> Result<Vec<RawTensor>> {
    let detached: Few<_> = inputs.iter().map(|input| input.detach()).collect();
    let results = map_traced(&detached.iter().collect::<Few<_>>(), dtypes, closure)?;
    if !dtypes.iter().any(|dtype| dtype.is_float()) {
        return Ok(results);
    }
    Ok(MapRule::keeping_results(inputs, closure, dtypes)?.attach(inputs, results))
}
