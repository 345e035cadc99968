//! A closure of tensors that belong to an entry, its row or its column, and the differentiable ways to combine its
//! terms. Every sparse op is made of these.

use gpu_core::internal::{Any, RawTensor, Tracked, trace};
use gpu_core::{DType, Result};
use gpu_ir::internal::Fragment;

use super::operand::{Operand, Side};
use super::rule::{FoldRule, Rule};
use super::terms::Terms;
use super::{Fold, Pattern};
use crate::autodiff::sum_to;

/// Some terms for each entry and feature.
#[derive(Clone)]
pub(super) struct Formula {
    pub pattern: Pattern,
    pub operands: Vec<Operand>,
    pub closure: Fragment,
    /// What each of the closure's results is stored as.
    pub dtypes: Vec<DType>,
    /// The number of features. Each operand's divides it.
    pub width: usize,
}

/// What terms are summed into: a tensor that could be an operand on this side, with so many features.
#[derive(Clone, Copy)]
pub(super) struct Total {
    pub side: Side,
    pub features: usize,
    /// Whether it sums over the heads, and not within each.
    pub is_one_head: bool,
}

impl Total {
    /// A tensor of its shape, as an operand.
    pub fn of(self, tensor: &RawTensor) -> Operand {
        Operand { is_one_head: self.is_one_head, ..self.side.of(tensor) }
    }
}

impl Operand {
    /// What its gradient is summed into.
    pub(super) fn total(&self) -> Total {
        Total { side: self.side, features: self.features(), is_one_head: self.is_one_head }
    }
}

impl Pattern {
    /// A formula of one term, as wide as its widest operand.
    pub(super) fn formula(
        &self,
        dtype: DType,
        operands: &[Operand],
        term: impl FnOnce(&[Any]) -> Any,
    ) -> Result<Formula> {
        Formula::new(self, vec![dtype], operands.to_vec(), |inputs| vec![term(inputs)])
    }

    /// `[rows, width]`: for each row and feature, the fold of `term` over the row's entries, or 0 if it has none.
    pub fn fold_rows(
        &self,
        name: &'static str,
        fold: Fold,
        dtype: DType,
        operands: &[Operand],
        term: impl FnOnce(&[Any]) -> Any,
    ) -> Result<RawTensor> {
        self.formula(dtype, operands, term)?.fold(name, fold)
    }

    /// `[entries, width]`: `term` for each entry and feature, in one of the orders of entries.
    pub fn map_entries(
        &self,
        order: Side,
        dtype: DType,
        operands: &[Operand],
        term: impl FnOnce(&[Any]) -> Any,
    ) -> Result<RawTensor> {
        let formula = self.formula(dtype, operands, term)?;
        formula.sum("map_entries", order, formula.width)
    }
}

impl Formula {
    pub fn new(
        pattern: &Pattern,
        dtypes: Vec<DType>,
        operands: Vec<Operand>,
        terms: impl FnOnce(&[Any]) -> Vec<Any>,
    ) -> Result<Self> {
        let converted = |inputs: &[Any]| -> Vec<_> {
            terms(inputs).into_iter().zip(&dtypes).map(|(term, dtype)| term.cast_to(dtype.register())).collect()
        };
        let closure = trace(&operands.iter().map(|operand| &operand.tensor).collect::<Vec<_>>(), converted)?;
        let features = operands.iter().map(Operand::features);
        let width = if features.clone().any(|count| count == 0) { 0 } else { features.max().unwrap_or(1) };
        Ok(Self { pattern: pattern.clone(), operands, closure, dtypes, width })
    }

    /// The same with one more operand, which is no wider, and which changes the last term.
    pub fn with(&self, operand: Operand, term: impl FnOnce(Any, Any) -> Any) -> Result<Self> {
        let own = self.operands.len();
        let operands = [&self.operands[..], &[operand]].concat();
        let terms = |v: &[Any]| {
            let (mut terms, last) = (self.closure.call(&v[..own]), self.dtypes.len() - 1);
            terms[last] = term(terms[last], v[own]);
            terms
        };
        Ok(Self { width: self.width, ..Self::new(&self.pattern, self.dtypes.clone(), operands, terms)? })
    }

    /// One of its terms alone.
    pub fn term(&self, position: usize) -> Result<Self> {
        let term = self.pattern.formula(self.dtypes[position], &self.operands, |v| self.closure.call(v)[position])?;
        Ok(Self { width: self.width, ..term })
    }

    /// The same terms, not rounded when stored.
    pub fn exact(&self) -> Self {
        Self { dtypes: self.dtypes.iter().map(|dtype| dtype.accumulator()).collect(), ..self.clone() }
    }

    pub fn detach(&self) -> Self {
        Self { operands: self.operands.iter().map(Operand::detach).collect(), ..self.clone() }
    }

    /// Whether each operand is being differentiated, if any is.
    pub fn tracked(&self) -> Option<Vec<bool>> {
        let each = self.operands.iter().map(|operand| operand.tensor.is_tracked());
        each.clone().any(|is_tracked| is_tracked).then(|| each.collect())
    }

    pub fn node(&self, name: &'static str) -> Tracked {
        Tracked::new(name, &self.operands.iter().map(|operand| &operand.tensor).collect::<Vec<_>>())
    }

    /// `[rows, width]`: the sum, mean, min or max of the one term over each row's entries, or 0 if it has none.
    pub fn fold(&self, name: &'static str, fold: Fold) -> Result<RawTensor> {
        let result = Terms::new(self, None)?.fold(name, fold, &self.dtypes)?.remove(0);
        let Some(tracked) = self.tracked() else { return Ok(result) };
        let rule = FoldRule::new(self, fold, &tracked)?;
        Ok(self.node(name).one(result, move |back| rule.gradients(back.wanted(), back.grad())))
    }

    /// The one term, summed over all the entries and features that share an element of a [`Total`].
    pub fn sum(&self, name: &'static str, side: Side, features: usize) -> Result<RawTensor> {
        Ok(self.sums(name, &[Total { side, features, is_one_head: false }])?.remove(0))
    }

    /// The same for each term, in one pass over the entries, which the totals must be able to [share](Side::shares_pass).
    ///
    /// The gradients of such sums are such sums again, which is what gives derivatives of any order.
    pub fn sums(&self, name: &'static str, totals: &[Total]) -> Result<Vec<RawTensor>> {
        let results = match totals[0] {
            Total { side: Side::Row | Side::Shared, .. } => self.row_sums(name, totals)?,
            Total { side: Side::Column, .. } => self.transposed()?.row_sums(name, totals)?,
            Total { side, features, .. } if features == self.width => vec![Terms::new(self, None)?.map_entries(side)?],
            Total { side, features, is_one_head: true } => {
                vec![Terms::new(self, Some(features))?.sum_heads(name, side, features)?]
            }
            Total { side, features, .. } => {
                vec![Terms::new(self, Some(self.width / features))?.sum_features(name, side, features)?]
            }
        };
        let Some(tracked) = self.tracked() else { return Ok(results) };
        let (rule, totals) = (Rule::new(self, &tracked)?, totals.to_vec());
        Ok(self.node(name).many(results, move |back| {
            let cotangent = |(total, grad): (&Total, &Option<RawTensor>)| grad.as_ref().map(|grad| total.of(grad));
            rule.gradients(back.wanted(), &totals.iter().zip(back.grads()).map(cotangent).collect::<Vec<_>>())
        }))
    }

    fn row_sums(&self, name: &str, totals: &[Total]) -> Result<Vec<RawTensor>> {
        self.row_sums_by(totals, |dtypes| Terms::for_sums(self)?.fold(name, Fold::Sums(totals.len()), dtypes))
    }

    /// The totals, from a fold that gives `[rows, width]` for each, in the types that it is asked for.
    pub fn row_sums_by(
        &self,
        totals: &[Total],
        fold: impl FnOnce(&[DType]) -> Result<Vec<RawTensor>>,
    ) -> Result<Vec<RawTensor>> {
        let is_final = |total: &Total| total.side != Side::Shared && total.features == self.width;
        let stored = |(total, &dtype): (&Total, &DType)| if is_final(total) { dtype } else { dtype.accumulator() };
        let dtypes: Vec<_> = totals.iter().zip(&self.dtypes).map(stored).collect();
        let sums = fold(&dtypes)?;
        let finish = |((sums, total), &dtype): ((RawTensor, &Total), &DType)| {
            if is_final(total) {
                return Ok(sums);
            }
            let (rows, features) = (self.pattern.rows(), total.features);
            let count = if total.side == Side::Shared { 1 } else { rows };
            let repeats = self.width.checked_div(features).unwrap_or(0);
            let (all, kept) = match total.is_one_head {
                true => ([rows, repeats, features], [count, 1, features]),
                false => ([rows, features, repeats], [count, features, 1]),
            };
            sum_to(&sums.reshape(&all)?, &kept)?.to_dtype(dtype)?.reshape(&[count, features])
        };
        sums.into_iter().zip(totals).zip(&self.dtypes).map(finish).collect()
    }

    /// The same terms, with the columns as rows.
    fn transposed(&self) -> Result<Self> {
        let operands = self.operands.iter().map(Operand::transposed).collect();
        Ok(Self { pattern: self.pattern.transposed()?, operands, ..self.clone() })
    }
}
