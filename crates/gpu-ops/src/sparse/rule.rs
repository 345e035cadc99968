//! The gradients of a formula's sums and folds, derived from its closure. They compute the terms again, and store none.

use std::sync::Arc;

use gpu_core::internal::{Any, Dims, Gradients, RawTensor, Saved, map_one};
use gpu_core::{DType, ErrorKind, Result};
use gpu_ir::Value;
use gpu_ir::internal::{Backward, Fragment, Gradient, Read};

use super::copies::Copies;
use super::formula::{Formula, Total};
use super::operand::{Operand, Side};
use super::{Fold, Pattern};

/// A formula with only those of its operands that some gradients read.
pub(super) struct Rule {
    pattern: Pattern,
    inputs: Vec<Input>,
    closure: Fragment,
    dtypes: Vec<DType>,
    width: usize,
}

struct Input {
    total: Total,
    shape: Dims,
    dtype: DType,
    saved: Option<(Saved, Option<Arc<Copies>>)>,
}

impl Input {
    fn operand(&self) -> Result<Operand> {
        let (saved, copies) = self.saved.as_ref().expect("no more gradients are wanted than the rule was made for");
        Ok(Operand { copies: copies.clone(), ..self.total.of(saved.get()?) })
    }
}

impl Rule {
    /// For the gradients by the `wanted` operands. Any past the end of that list are constants.
    pub fn new(formula: &Formula, wanted: &[bool]) -> Result<Self> {
        let wanted: Vec<_> = (0..formula.operands.len()).map(|input| wanted.get(input) == Some(&true)).collect();
        let cotangents: Vec<_> = formula.closure.result_types().map(Some).collect();
        let reads = formula.closure.backward(&wanted, &cotangents, &vec![false; cotangents.len()])?.reads;
        Ok(Self::keeping(formula, |input| reads.contains(&Read::Parameter(input))))
    }

    /// For any gradients.
    pub fn keeping_all(formula: &Formula) -> Self {
        Self::keeping(formula, |_| true)
    }

    fn keeping(formula: &Formula, is_kept: impl Fn(usize) -> bool) -> Self {
        let input = |(position, operand): (usize, &Operand)| Input {
            total: operand.total(),
            shape: *operand.tensor.shape(),
            dtype: operand.tensor.dtype(),
            saved: is_kept(position).then(|| (Saved::new(&operand.tensor), operand.copies.clone())),
        };
        let Formula { pattern, closure, dtypes, width, operands } = formula.clone();
        Self { pattern, inputs: operands.iter().enumerate().map(input).collect(), closure, dtypes, width }
    }

    /// The formula, if all its operands were kept.
    pub fn formula(&self) -> Result<Formula> {
        let operands = self.inputs.iter().map(Input::operand).collect::<Result<_>>()?;
        let (pattern, closure, dtypes) = (self.pattern.clone(), self.closure.clone(), self.dtypes.clone());
        Ok(Formula { pattern, operands, closure, dtypes, width: self.width })
    }

    /// From the gradient by each term's total, which is on that total's side.
    pub fn gradients(&self, wanted: &[bool], cotangents: &[Option<Operand>]) -> Result<Gradients> {
        let mut gradients = vec![None; wanted.len()];
        let mut pending: Vec<_> = (0..wanted.len()).filter(|&input| wanted[input]).collect();
        while let Some(&first) = pending.first() {
            let (leader, group) = (&self.inputs[first], pending.clone());
            let shares_pass = |own: &Input| {
                own.total.side.shares_pass(leader.total.side) && own.dtype.register() == leader.dtype.register()
            };
            let (group, rest): (Vec<_>, _) =
                group.into_iter().partition(|&input| input == first || shares_pass(&self.inputs[input]));
            match self.in_one_pass(&group, cotangents, &mut gradients) {
                // Together they are past a kernel's limit of buffers or arguments.
                Err(error) if error.kind() == ErrorKind::Unsupported && group.len() > 1 => {
                    group.iter().try_for_each(|&input| self.in_one_pass(&[input], cotangents, &mut gradients))?;
                }
                done => done?,
            }
            pending = rest;
        }
        Ok(gradients)
    }

    fn in_one_pass(&self, group: &[usize], cotangents: &[Option<Operand>], found: &mut Gradients) -> Result<()> {
        let wanted: Vec<_> = (0..self.inputs.len()).map(|input| group.contains(&input)).collect();
        let types: Vec<_> = cotangents.iter().map(|grad| Some(grad.as_ref()?.tensor.dtype().register())).collect();
        let Backward { closure, reads, gradients } =
            self.closure.backward(&wanted, &types, &vec![false; types.len()])?;
        let cotangent = |term: usize| cotangents[term].clone().expect("only a gradient that is given is read");
        let fetch = |&read: &Read| match read {
            Read::Parameter(input) => self.inputs[input].operand(),
            Read::Cotangent(term) => Ok(cotangent(term)),
            Read::Result(_) => unreachable!("no term is stored"),
        };
        let mut operands: Vec<_> = reads.iter().map(fetch).collect::<Result<_>>()?;
        // Each input that needs a sum, and its term's place among the derivative's results and then its operands.
        let mut sums = Vec::new();
        for &input in group {
            match gradients[input] {
                Gradient::Zero => {}
                Gradient::Computed(result) => sums.push((input, result)),
                Gradient::Cotangent(term) if self.passes_unchanged(&cotangent(term), self.inputs[input].total) => {
                    found[input] = Some(cotangent(term).tensor.reshape(&self.inputs[input].shape)?);
                }
                Gradient::Cotangent(term) => {
                    sums.push((input, closure.result_types().len() + operands.len()));
                    operands.push(cotangent(term));
                }
            }
        }
        if sums.is_empty() {
            return Ok(());
        }
        let (dtypes, totals): (_, Vec<_>) =
            sums.iter().map(|&(input, _)| (self.inputs[input].dtype, self.inputs[input].total)).unzip();
        let derivative = Formula::new(&self.pattern, dtypes, operands, |v| {
            let all = [&closure.call(&v[..reads.len()]), v].concat();
            sums.iter().map(|&(_, place)| all[place]).collect()
        })?;
        let results = Formula { width: self.width, ..derivative }.sums("sparse_backward", &totals)?;
        for (&(input, _), result) in sums.iter().zip(results) {
            found[input] = Some(result.reshape(&self.inputs[input].shape)?);
        }
        Ok(())
    }

    /// Whether summing an operand into a total would only copy it.
    fn passes_unchanged(&self, operand: &Operand, total: Total) -> bool {
        operand.side == total.side && total.side.is_order() && [operand.features(), total.features] == [self.width; 2]
    }
}

/// The rule of a sum, mean, min or max over rows: that of a sum of weighted terms.
pub(super) struct FoldRule {
    rule: Rule,
    /// A min or a max, whose weights are found only when they are needed.
    extreme: Option<Fold>,
}

impl FoldRule {
    pub fn new(formula: &Formula, fold: Fold, wanted: &[bool]) -> Result<Self> {
        Ok(match fold {
            Fold::Sums(_) => Self { rule: Rule::new(formula, wanted)?, extreme: None },
            Fold::Mean => {
                let shares = formula.pattern.shares(formula.dtypes[0].accumulator())?;
                Self { rule: Rule::new(&formula.with(shares, |term, share| term * share)?, wanted)?, extreme: None }
            }
            Fold::Min | Fold::Max => Self { rule: Rule::keeping_all(formula), extreme: Some(fold) },
            Fold::WideSums(_) | Fold::Centered(_) | Fold::Softmax | Fold::Attention => {
                unreachable!("the ops that use {fold:?} have rules of their own")
            }
        })
    }

    pub fn gradients(&self, wanted: &[bool], grad: &RawTensor) -> Result<Gradients> {
        let Some(fold) = self.extreme else { return self.rule.gradients(wanted, &[Some(Side::Row.of(grad))]) };
        let formula = self.rule.formula()?;
        let constant = formula.detach().exact();
        let extremes = Side::Row.of(&constant.fold("spmm", fold)?);
        let ties = constant.with(extremes.clone(), |term, extreme| attains(term, extreme).erase())?;
        let ties = ties.fold("spmm_ties", Fold::SUM)?;
        let shares = map_one(&[&grad.reshape(ties.shape())?, &ties], ties.dtype(), |v| v[0] / v[1].max(1))?;
        let counted = formula.with(extremes, |term, extreme| attains(term, extreme).select(term, 0))?;
        Rule::keeping_all(&counted).gradients(wanted, &[Some(Side::Row.of(&shares))])
    }
}

/// A NaN among a row's terms is its extreme.
fn attains(term: Any, extreme: Any) -> Value<bool> {
    term.eq(extreme) | term.is_nan()
}
