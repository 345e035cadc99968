//! Scaled dot-product attention. Its kernels hold one block of the weights at a time, as FlashAttention's do.

mod backward;
mod choices;
mod composite;
mod forward;
mod operand;
mod plan;
mod problem;
mod scores;
mod sweep;
mod typed;

use gpu_core::Result;
use gpu_core::internal::{RawTensor, Saved, Tracked, any_tracked};

use self::problem::Problem;
pub(crate) use self::typed::OPS;
pub use self::typed::{Attend, Attention};

/// A mask is bool, or floats that are added to the scores.
fn attention(qkv: [&RawTensor; 3], masks: &[&RawTensor], causal: bool, scale: Option<f64>) -> Result<RawTensor> {
    let (problem, shape) = Problem::new(qkv, masks, causal, scale)?;
    let inputs = problem.inputs();
    let out = if inputs.iter().any(|input| input.is_empty()) {
        composite::attention(&problem)?
    } else if any_tracked(&inputs) {
        tracked(&problem)?
    } else {
        forward::attention(&problem.in_vectors()?, None)?
    };
    out.reshape(&shape)
}

fn tracked(problem: &Problem) -> Result<RawTensor> {
    let (inputs, causal, scale) = (problem.inputs(), problem.causal, problem.scale);
    let statistics = forward::new_statistics(&problem.q)?;
    let detached = Problem::of(inputs.iter().map(|input| input.detach()), causal, scale);
    let out = forward::attention(&detached.in_vectors()?, Some(&statistics))?;
    // Its scores' gradients are exactly 0, where the fused kernels would leave the difference of two roundings.
    let sees_one_key = problem.k.shape()[2] == 1 || causal && problem.q.shape()[2] == 1;
    let saved: Vec<_> = inputs.iter().map(|input| Saved::new(input)).collect();
    Ok(Tracked::new("attention", &inputs).keeping_results().one(out, move |back| {
        let inputs: Vec<_> = saved.iter().map(Saved::get).collect::<Result<_>>()?;
        if back.is_tracked() || sees_one_key {
            let same = |inputs: &[RawTensor]| composite::attention(&Problem::of(inputs.iter().cloned(), causal, scale));
            return back.through(&inputs, |inputs| Ok(vec![same(inputs)?]));
        }
        let problem = Problem::of(inputs.into_iter().map(RawTensor::detach), causal, scale).in_vectors()?;
        backward::gradients(&problem, &back.result(0)?.detach(), &statistics, back.grad(), back.wanted())
    }))
}
