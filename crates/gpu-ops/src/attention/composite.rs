//! Attention in tracked ops, which store the weights. It gives the derivatives past the first.

use gpu_core::internal::{RawTensor, map_one};
use gpu_core::{DType, Result};

use super::problem::{Problem, repeat_heads};
use crate::dense::matmul;
use crate::reduce::{Keep, Reducer, SoftmaxOutput, Source, softmax};

pub(super) fn attention(problem: &Problem) -> Result<RawTensor> {
    let Problem { q, k, v, masks, causal, scale } = problem;
    let (wide, shape) = (q.dtype().accumulator(), problem.scores_shape());
    let widened = |x: &RawTensor| repeat_heads(&x.to_dtype(wide)?, shape[1]);
    let products = matmul(&widened(q)?, &widened(k)?.transpose(2, 3)?)?;
    let count = |dim: usize| RawTensor::arange(q.runtime(), DType::I64, shape[dim]);
    let places = if *causal { vec![count(2)?.unsqueeze(1)?, count(3)?] } else { Vec::new() };

    let inputs: Vec<_> = std::iter::once(&products).chain(masks).chain(&places).collect();
    let scores = map_one(&inputs, wide, |values| {
        let (entries, places) = values[1..].split_at(masks.len());
        let score = entries.iter().zip(masks).fold(values[0] * *scale, |score, (entry, mask)| match mask.dtype() {
            DType::Bool => entry.assume::<bool>().select(score, f64::NEG_INFINITY),
            _ => score + entry.cast_to(score.ty()),
        });
        if *causal { places[1].le(places[0]).select(score, f64::NEG_INFINITY) } else { score }
    })?;

    // The softmax of a row that is all masked would be NaN, and so would its gradient.
    let is_seen = Source::mapped(&[&scores.detach()], wide, |x| x[0].ne(f64::NEG_INFINITY).cast_to(x[0].ty()))?;
    let seen = is_seen.reduce(Reducer::Sum, Keep(3))?;
    let where_seen = |x: &RawTensor| map_one(&[x, &seen], wide, |x| x[1].gt(0).select(x[0], 0));
    let weights = where_seen(&softmax(&where_seen(&scores)?, 3, SoftmaxOutput::Probability)?)?;
    matmul(&weights, &widened(v)?)?.to_dtype(q.dtype())
}
