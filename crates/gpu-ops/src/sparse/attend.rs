//! Messages weighted by the softmax of their scores: composed of sums and folds, and fused where the score is as
//! wide as the message, or one for each head.

use gpu_core::internal::{Any, Back, Gradients, RawTensor, Tracked};
use gpu_core::{DType, ErrorKind, Result};
use gpu_ir::internal::{Backward, Fragment, Gradient, Read};

use super::formula::{Formula, Total};
use super::heads::HeadSums;
use super::operand::{Operand, Side};
use super::rule::Rule;
use super::terms::Terms;
use super::{Fold, Pattern};

/// `[rows, width]`, in four passes over the entries, of which two read all the features.
pub(super) fn composed(scores: &Formula, messages: &Formula, heads: usize) -> Result<RawTensor> {
    let weights = scores.pattern.weights(&scores.exact().sum("score_edges", Side::Entry, heads)?)?;
    messages.with(Side::Entry.of(&weights), |message, weight| message * weight)?.fold("attend", Fold::SUM)
}

/// [`composed`] in one pass, of `scores` that have a feature for each head. `both` is the two as one formula. Its rule
/// saves only the operands.
pub(super) fn by_head(both: &Formula, scores: &Formula, messages: &Formula) -> Result<RawTensor> {
    let terms = Terms::new(both, both.width.checked_div(scores.width))?;
    let out = terms.fold("attend", Fold::Attention, &messages.dtypes)?.remove(0);
    let inputs: Vec<_> = scores.operands.iter().chain(&messages.operands).map(|operand| &operand.tensor).collect();
    let (scores, messages) = (Rule::keeping_all(scores), Rule::keeping_all(messages));
    Ok(Tracked::new("attend", &inputs)
        .one(out, move |back| by_head_gradients(&scores.formula()?, &messages.formula()?, back.wanted(), back.grad())))
}

/// The gradients of [`by_head`] by the operands of the scores, and then by those of the messages.
pub(super) fn by_head_gradients(
    scores: &Formula,
    messages: &Formula,
    wanted: &[bool],
    grad: &RawTensor,
) -> Result<Gradients> {
    let (pattern, heads, grad) = (&scores.pattern, scores.width, Side::Row.of(grad));
    let (of_scores, of_messages) = wanted.split_at(scores.operands.len());
    let weights = scores.exact().softmax(Side::Entry)?;
    let mut gradients = vec![None; of_scores.len()];
    if of_scores.contains(&true) {
        let by_weight = messages.exact().with(grad.clone(), |message, grad| message * grad)?;
        let by_score = pattern.softmax_backward(Side::Entry, &by_weight.sum("sddmm", Side::Entry, heads)?, &weights)?;
        let by_score = Side::Entry.of(&by_score.sum("map_entries", Side::Entry, heads)?);
        gradients = Rule::keeping_all(scores).gradients(of_scores, &[Some(by_score)])?;
    }
    let weighted = messages.with(Side::Entry.of(&weights), |message, weight| message * weight)?;
    gradients.extend(Rule::keeping_all(&weighted).gradients(of_messages, &[Some(grad)])?);
    Ok(gradients)
}

impl Pattern {
    fn weights(&self, scores: &RawTensor) -> Result<RawTensor> {
        self.formula(scores.dtype(), &[Side::Entry.of(scores)], |v| v[0])?.softmax(Side::Entry)
    }

    fn per_head(&self, dtype: DType, heads: usize) -> Result<RawTensor> {
        RawTensor::uninitialized(self.runtime(), dtype.accumulator(), &[self.entries(), heads])
    }
}

impl Formula {
    /// [`composed`] of its two terms, the score and the message, in one pass where the device can.
    pub fn attend(&self, heads: usize) -> Result<RawTensor> {
        let (dtype, own) = (self.dtypes[1], self.operands.len());
        let weighted = self.taking_head_sums(vec![dtype; 2], |v| vec![v[own], self.closure.call(&v[..own])[1]])?;
        let terms = Terms::new(&weighted, self.width.checked_div(heads))?;
        if !terms.suit_heads(heads) {
            return composed(&self.term(0)?, &self.term(1)?, heads);
        }
        let scores = self.tracked().map(|_| self.pattern.per_head(dtype, heads)).transpose()?;
        let sums = HeadSums { heads, term: self.term(0)?.closure, out: scores.as_ref() };
        let out = terms.fold_heads("attend", Fold::Attention, &[dtype], &sums)?.remove(0);
        let Some(scores) = scores else { return Ok(out) };
        let (rule, weights) = (Rule::keeping_all(self), self.pattern.weights(&scores)?);
        Ok(self.node("attend").one(out, move |back| rule.formula()?.attend_backward(back, &weights)))
    }

    /// One pass over the rows and one over the columns, unless it is differentiated in turn.
    fn attend_backward(&self, back: &Back<'_>, weights: &RawTensor) -> Result<Gradients> {
        let heads = weights.shape()[1];
        if back.is_tracked() {
            return back.through(&self.operands.iter().map(|operand| &operand.tensor).collect::<Vec<_>>(), |inputs| {
                let operands = self.operands.iter().zip(inputs).map(|(operand, input)| operand.total().of(input));
                let same = Self { operands: operands.collect(), ..self.clone() };
                Ok(vec![composed(&same.term(0)?, &same.term(1)?, heads)?])
            });
        }
        let (grad, mut wanted) = (Side::Row.of(back.grad()), back.wanted().to_vec());
        let of_rows = |&input: &usize| wanted[input] && self.operands[input].side.shares_pass(Side::Row);
        let room = if weights.runtime().target().has_few_registers() { 2 } else { 3 };
        let of_rows: Vec<_> = (0..wanted.len()).filter(of_rows).take(room).collect();
        let (by_weight, found) = match self.row_gradients(&of_rows, &grad, weights) {
            // Together they are past a kernel's limit of buffers or arguments.
            Err(error) if error.kind() == ErrorKind::Unsupported => self.row_gradients(&[], &grad, weights)?,
            fused => fused?,
        };
        of_rows.iter().zip(&found).for_each(|(&input, _)| wanted[input] = false);

        // The pass over the columns then reads what belongs to entries in its own order.
        let by_score = self.pattern.softmax_backward(Side::Entry, &by_weight, weights)?;
        let cotangent = Side::Source.of(&by_score.sum("map_entries", Side::Source, heads)?);
        drop((by_weight, by_score));
        let weights = Side::Source.of(&self.pattern.reorder(Side::Entry.of(weights), Side::Source)?);
        let weighted = self.with(weights, |message, weight| message * weight)?;
        let mut gradients = Rule::keeping_all(&weighted).gradients(&wanted, &[Some(cotangent), Some(grad)])?;
        for (&input, gradient) in of_rows.iter().zip(found) {
            gradients[input] = Some(gradient.reshape(self.operands[input].tensor.shape())?);
        }
        Ok(gradients)
    }

    /// The gradient by each weight, and those by some operands of rows or of all, if the same pass can give them.
    fn row_gradients(
        &self,
        inputs: &[usize],
        grad: &Operand,
        weights: &RawTensor,
    ) -> Result<(RawTensor, Vec<RawTensor>)> {
        let (own, heads, exact) = (self.operands.len(), weights.shape()[1], weights.dtype());
        let by_weight = self.term(1)?.exact().with(grad.clone(), |message, grad| message * grad)?;
        let wanted: Vec<_> = (0..own).map(|input| inputs.contains(&input)).collect();
        let derivative =
            |of_message| self.closure.backward(&wanted, &[Some(exact.register()), of_message], &[false; 2]);
        let (of_both, of_score) = (derivative(Some(exact.register()))?, derivative(None)?);

        // The gradient by a score is `weight * (by_weight - expected)`, and `expected` is known only at the row's end.
        let stored =
            |&input: &usize| Some(self.operands[input].tensor.dtype()).filter(|dtype| dtype.accumulator() == exact);
        let dtypes = inputs.iter().map(|input| stored(input).unwrap_or(exact)).chain(vec![exact; inputs.len() + 1]);
        let by_weight = by_weight.with(Side::Entry.of(weights), |term, _| term)?;
        let centered = by_weight.taking_head_sums(dtypes.collect(), |v| {
            let (grad, weight, by_weight) = (v[own], v[own + 1], v[own + 2]);
            let uncentered = evaluate(&of_both, inputs, v, [weight * by_weight, weight * grad]);
            [uncentered, evaluate(&of_score, inputs, v, [weight; 2]), vec![weight * by_weight]].concat()
        })?;
        let terms = Terms::new(&centered, Some(self.width / heads))?;
        if inputs.is_empty() || !terms.suit_heads(heads) {
            return Ok((by_weight.sum("sddmm", Side::Entry, heads)?, Vec::new()));
        }
        let out = self.pattern.per_head(exact, heads)?;
        let sums = HeadSums { heads, term: by_weight.closure, out: Some(&out) };
        let totals: Vec<Total> = inputs.iter().map(|&input| self.operands[input].total()).collect();
        let fold = |dtypes: &[DType]| terms.fold_heads("attend_backward", Fold::Centered(inputs.len()), dtypes, &sums);
        let gradients = centered.row_sums_by(&totals, fold)?;
        Ok((out, gradients))
    }

    /// The formula of these operands whose terms take the [`HeadSums`] after them.
    fn taking_head_sums(&self, dtypes: Vec<DType>, terms: impl FnOnce(&[Any]) -> Vec<Any>) -> Result<Self> {
        let ty = dtypes[0].register();
        let parameters = self.operands.iter().map(|operand| operand.tensor.dtype().register()).chain([ty]);
        let closure =
            Fragment::trace(parameters, |v| terms(v).iter().map(|term| term.cast_to(ty)).collect::<Vec<_>>())?;
        Ok(Self { closure, dtypes, ..self.clone() })
    }
}

/// A derivative's term for each of the inputs, from the forward closure's parameters.
fn evaluate(derivative: &Backward, inputs: &[usize], parameters: &[Any], cotangents: [Any; 2]) -> Vec<Any> {
    let fetch = |&read: &Read| match read {
        Read::Parameter(input) => parameters[input],
        Read::Cotangent(term) => cotangents[term],
        Read::Result(_) => unreachable!("no term is stored"),
    };
    let computed = derivative.closure.call(&derivative.reads.iter().map(fetch).collect::<Vec<_>>());
    let term = |&input: &usize| match derivative.gradients[input] {
        Gradient::Zero => cotangents[0].like(0),
        Gradient::Cotangent(term) => cotangents[term],
        Gradient::Computed(result) => computed[result],
    };
    inputs.iter().map(term).collect()
}
