//! A matrix product that takes the chain after it as its epilogue.

use gpu_ir::internal::Fragment;

use super::chain::{Chain, Limits, as_if_stored, opaque_zero};
use super::recipe::{Recipe, Stage};
use super::timeline::Timeline;
use super::view::View;
use crate::epilogue::Epilogue;
use crate::raw::RawTensor;
use crate::runtime::{Noted, describe};
use crate::{Precision, Result};

/// Of the chain, with the product's result and its own.
const LIMITS: Limits = Limits { operands: 5, weight: 64 };

/// `[.., m, k]` by `[.., k, n]` into a new tensor. The order of its sums does not depend on the epilogue.
type Multiply = fn(&RawTensor, &RawTensor, &Epilogue) -> Result<RawTensor>;

pub(crate) struct Product {
    /// The factors, and then the inputs of its own epilogue.
    loads: Vec<View>,
    closure: Option<Fragment>,
    result: View,
    multiply: Multiply,
    precision: Precision,
}

/// Calls `multiply`, which a recording may call again with more in the epilogue.
pub fn fusible_product(a: &RawTensor, b: &RawTensor, epilogue: &Epilogue, multiply: Multiply) -> Result<RawTensor> {
    describe(
        || multiply(a, b, epilogue),
        |result, _| {
            Some(Recipe::Product(Box::new(Product {
                loads: [a, b].into_iter().chain(epilogue.inputs()).map(View::of).collect::<Option<_>>()?,
                closure: epilogue.closure().cloned(),
                result: View::expanded(result, result.shape())?,
                multiply,
                precision: a.runtime().matmul_precision(),
            })))
        },
    )
}

impl Product {
    /// Whether it can be put off from its position until now.
    pub(super) fn can_wait(&self, position: usize, timeline: &Timeline) -> bool {
        timeline.can_put_off(position, &self.loads, std::slice::from_ref(&self.result))
    }

    /// Its launches with a chain for an epilogue, if the chain makes one whole tensor of each element of its result.
    pub(super) fn finished_by(
        &self,
        chain: &Chain,
        timeline: &Timeline,
        stage: &mut Stage<'_>,
    ) -> Result<Option<Vec<Noted>>> {
        let Some((place, mut inputs, output)) = self.operands_of(chain, timeline) else { return Ok(None) };
        let (target, bytes) = (&stage.blocks[output.block], output.len() * output.dtype.size());
        let is_whole = !target.is_shared() && target.bytes == bytes.next_multiple_of(4);
        if !is_whole || stage.runtime.matmul_precision() != self.precision {
            return Ok(None);
        }
        inputs.splice(0..0, self.loads.iter().cloned());
        let closure = chain.closure()?;
        stage.rehearse(&inputs, std::slice::from_ref(&output), |inputs, _| {
            let epilogue = Epilogue::new(inputs[0].dtype(), &inputs[2..], output.dtype, |sum, values| {
                let (own, others) = values.split_at(self.loads.len() - 2);
                let result = self.closure.as_ref().map_or(sum, |closure| closure.call(&[&[sum], own].concat())[0]);
                let result = as_if_stored(result, self.result.dtype, opaque_zero());
                closure.call(&[&others[..place], &[result], &others[place..]].concat())[0]
            })?;
            Ok(Some(vec![(self.multiply)(inputs[0], inputs[1], &epilogue)?]))
        })
    }

    /// The place of the result among a chain's loads, and its other loads and its store in the result's shape.
    fn operands_of(&self, chain: &Chain, timeline: &Timeline) -> Option<(usize, Vec<View>, View)> {
        let ([_], true) = (&*chain.stores, chain.is_within(LIMITS)) else { return None };
        let place = chain.loads.iter().position(|load| load.is_aligned_with(&self.result))?;
        let mut views = chain.loads[place].follow(&self.result, chain.loads.iter().chain(&chain.stores))?;
        let (output, _) = (views.pop()?, views.remove(place));
        let is_apart = views.iter().all(|input| input.block != self.result.block)
            && !views.iter().chain(&self.loads).any(|input| timeline.may_overlap(input, &output));
        let is_last_use = output.block == self.result.block || !timeline.is_needed(self.result.block);
        (is_apart && is_last_use && output.is_contiguous() && output.offset == 0).then_some((place, views, output))
    }
}
