//! The gradients: fused at first order, and in tracked ops where they are differentiated in turn.

use gpu_core::Result;
use gpu_core::internal::{Back, Gradients, RawTensor, Saved, Tracked, any_tracked, map_one};

use super::backward::Backward;
use super::moments::Standardizer;
use super::running::Running;
use super::{Affine, Norm};
use crate::autodiff::sum_to;

impl Norm {
    pub(super) fn of_matrix(self, x: &RawTensor, affine: Affine<'_>, running: Option<&Running>) -> Result<RawTensor> {
        let detached = affine.map(|part| part.map(RawTensor::detach));
        let (out, saved) = self.forward(&x.detach(), detached.each_ref().map(Option::as_ref), running)?;
        let inputs: Vec<_> = std::iter::once(x).chain(affine.into_iter().flatten()).collect();
        if !any_tracked(&inputs) {
            return Ok(out);
        }
        let (x, weight, has_bias) = (Saved::new(x), affine[0].map(Saved::new), affine[1].is_some());
        Ok(Tracked::new(self.kind.name(), &inputs).one(out, move |back| {
            let (x, weight) = (x.get()?, weight.as_ref().map(Saved::get).transpose()?);
            if x.is_empty() {
                return back.zeros();
            }
            let [by_x, by_weight, by_bias] =
                if back.is_tracked() { self.tracked(back, x, weight)? } else { self.fused(back, x, weight, &saved)? };
            Ok([Some(by_x), weight.map(|_| by_weight), has_bias.then_some(by_bias)].into_iter().flatten().collect())
        }))
    }

    /// The gradients by `x`, the weight and the bias.
    fn fused(
        self,
        back: &Back<'_>,
        x: &RawTensor,
        weight: Option<&RawTensor>,
        saved: &[RawTensor],
    ) -> Result<[Option<RawTensor>; 3]> {
        let backward = Backward { kind: self.kind, x, grad: back.grad(), weight, saved };
        let (by_x, mut by_affine) = backward.run(back.wanted()[1..].contains(&true))?;
        Ok([Some(by_x), by_affine.pop(), by_affine.pop()])
    }

    /// As [`fused`](Self::fused). The backward pass sums the last two over the rows.
    fn tracked(self, back: &Back<'_>, x: &RawTensor, weight: Option<&RawTensor>) -> Result<[Option<RawTensor>; 3]> {
        let dtype = x.dtype().accumulator();
        let (standardized, grad) = (self.standardized(&x.to_dtype(dtype)?)?, back.grad().to_dtype(dtype)?);
        let by_standard = weight.map_or_else(|| Ok(grad.clone()), |weight| product(&grad, weight))?;
        let by_x = back.by(0, || self.by_input(&standardized, &by_standard, None))?;
        let by_weight = if weight.is_some() { back.by(1, || product(&grad, &standardized[0]))? } else { None };
        Ok([by_x, by_weight, Some(grad)])
    }

    /// The standardized `x`, and each line's [slope](Standardizer::slope). The rule needs nothing but these two, so
    /// it serves at every order.
    fn standardized(self, x: &RawTensor) -> Result<Vec<RawTensor>> {
        let (standard, saved) = self.forward(&x.detach(), [None; 2], None)?;
        let slope = |parts: &[_]| Standardizer::from_values(parts).slope();
        let slope = map_one(&saved.iter().collect::<Vec<_>>(), x.dtype(), slope)?;
        let rule = move |back: &Back<'_>| -> Result<Gradients> {
            let results = [back.result(0)?, back.result(1)?];
            let zeros = || RawTensor::zeros(results[0].runtime(), results[0].dtype(), &[])?.expand(results[0].shape());
            let by_standard = back.grads()[0].clone().map_or_else(zeros, Ok)?;
            Ok(vec![Some(self.by_input(&results, &by_standard, back.grads()[1].as_ref())?)])
        };
        Ok(Tracked::new(self.kind.name(), &[x]).keeping_results().many(vec![standard, slope], rule))
    }

    /// The gradient by the input of [`standardized`](Self::standardized), from those by its results.
    fn by_input(
        self,
        results: &[RawTensor],
        by_standard: &RawTensor,
        by_slope: Option<&RawTensor>,
    ) -> Result<RawTensor> {
        let (standard, slope) = (&results[0], &results[1]);
        let share = 1.0 / standard.shape()[self.kind.dim()] as f64;
        let mut along = sum_to(&product(by_standard, standard)?, slope.shape())?;
        if let Some(by_slope) = by_slope {
            along = map_one(&[&along, by_slope, slope], along.dtype(), |values| values[1].fma(values[2], values[0]))?;
        }
        let total = self.kind.is_centered().then(|| sum_to(by_standard, slope.shape())).transpose()?;
        let inputs: Vec<_> = [by_standard, standard, slope, &along].into_iter().chain(&total).collect();
        map_one(&inputs, standard.dtype(), |values| {
            let centered = values.get(4).map_or(values[0], |&total| values[0] - total * share);
            (centered - values[1] * (values[3] * share)) * values[2]
        })
    }
}

/// In the type of `a`.
fn product(a: &RawTensor, b: &RawTensor) -> Result<RawTensor> {
    map_one(&[a, b], a.dtype(), |values| values[0] * values[1])
}
