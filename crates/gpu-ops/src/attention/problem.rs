//! The inputs of one call, checked and brought to four dims.

use gpu_core::internal::{Dims, RawTensor, broadcast_shapes, common_dtype};
use gpu_core::{Result, refuse, require};

use super::operand::in_vectors;

/// Each tensor is `[batch, heads, rows, columns]`. `k` and `v` have the same heads, and a mask may have sizes of 1.
pub(super) struct Problem {
    pub q: RawTensor,
    pub k: RawTensor,
    pub v: RawTensor,
    pub masks: Vec<RawTensor>,
    pub causal: bool,
    pub scale: f64,
}

impl Problem {
    /// It also gives the result's shape.
    pub fn new(
        [q, k, v]: [&RawTensor; 3],
        masks: &[&RawTensor],
        causal: bool,
        scale: Option<f64>,
    ) -> Result<(Self, Dims)> {
        common_dtype(q, &[k, v])?;
        let shapes = || format!("`q` has shape {:?}, `k` {:?} and `v` {:?}", q.shape(), k.shape(), v.shape());
        let ranks = [q, k, v].map(RawTensor::rank);
        require!(ranks.iter().all(|&rank| rank >= 2), "{}, and each must be [.., length, d]", shapes());
        let [(q_batch, [heads, queries, d]), (k_batch, [k_heads, keys, k_d]), (v_batch, [v_heads, values, e])] =
            [q, k, v].map(split_batch);
        require!(d == k_d, "{}, and `q` and `k` must have the same last dim", shapes());
        require!(keys == values, "{}, and `k` and `v` must have the same length", shapes());
        let divides = |part| heads.is_multiple_of(part);
        require!(divides(k_heads) && divides(v_heads), "{}, and the heads of `k` and `v` must divide `q`'s", shapes());
        let Ok(batch) = broadcast_shapes(q_batch, k_batch).and_then(|batch| broadcast_shapes(&batch, v_batch)) else {
            refuse!("{}, and the dims before the heads must broadcast", shapes())
        };
        let scale = scale.unwrap_or_else(|| (d.max(1) as f64).sqrt().recip());
        require!(scale.is_finite(), "`scale` is {scale}, and must be finite");

        let has_heads = ranks.iter().any(|&rank| rank > 2);
        let shape_with = |last| Dims::shape(&[&batch, &[heads, queries, last][usize::from(!has_heads)..]].concat());
        for mask in masks {
            let (given, scores) = (mask.shape(), shape_with(keys)?);
            let fits = broadcast_shapes(given, &scores).is_ok_and(|both| *both == *scores);
            require!(fits, "the mask has shape {given:?}, and must broadcast to the scores' {scores:?}");
        }

        let flattened = |x: &RawTensor| {
            let (own, last) = split_batch(x);
            x.expand(&[&batch[..], &last].concat()).and_then(|wide| match own.iter().product() {
                1 => x.reshape(&[&[1], &last[..]].concat()),
                _ => wide.reshape(&[&[batch.iter().product()], &last[..]].concat()),
            })
        };
        let whole = |x| flattened(x).and_then(|x| x.expand(&x.shape().with(0, batch.iter().product())));
        let shared_heads = if k_heads == v_heads { k_heads } else { heads };
        let (k, v) = (repeat_heads(&whole(k)?, shared_heads)?, repeat_heads(&whole(v)?, shared_heads)?);
        let masks = masks.iter().map(|mask| flattened(mask)).collect::<Result<_>>()?;
        Ok((Self { q: whole(q)?, k, v, masks, causal, scale }, shape_with(e)?))
    }

    /// From tensors like its [`inputs`](Self::inputs).
    pub fn of(mut inputs: impl Iterator<Item = RawTensor>, causal: bool, scale: f64) -> Self {
        let [q, k, v] = [(); 3].map(|()| inputs.next().expect("`q`, `k` and `v` come first"));
        Self { q, k, v, masks: inputs.collect(), causal, scale }
    }

    pub fn inputs(&self) -> Vec<&RawTensor> {
        [&self.q, &self.k, &self.v].into_iter().chain(&self.masks).collect()
    }

    /// The same, with a copy of each operand that is read much faster so.
    pub fn in_vectors(&self) -> Result<Self> {
        let (q, k, v) = (in_vectors(&self.q)?, in_vectors(&self.k)?, in_vectors(&self.v)?);
        Ok(Self { q, k, v, masks: self.masks.clone(), ..*self })
    }

    /// `[batch, heads, queries, keys]`.
    pub fn scores_shape(&self) -> Dims {
        self.q.shape().with(3, self.k.shape()[2])
    }
}

/// The batch dims, and the last three, which are 1 where the tensor lacks them.
fn split_batch(x: &RawTensor) -> (&[usize], [usize; 3]) {
    let (batch, given) = x.shape().split_at(x.rank().saturating_sub(3));
    let mut last = [1; 3];
    last[3 - given.len()..].copy_from_slice(given);
    (batch, last)
}

/// Each head several times over, so that there are `heads`.
pub(super) fn repeat_heads(x: &RawTensor, heads: usize) -> Result<RawTensor> {
    let &[batch, own, rows, columns] = &x.shape()[..] else { unreachable!("a problem's tensors have four dims") };
    if own == heads {
        return Ok(x.clone());
    }
    x.unsqueeze(2)?.expand(&[batch, own, heads / own, rows, columns])?.reshape(&[batch, heads, rows, columns])
}
