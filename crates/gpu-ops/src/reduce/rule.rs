//! The gradients of reductions. Each element's is a formula of that element and of a few values for its line, and one
//! kernel carries it on through a closure to the inputs.

use gpu_core::Result;
use gpu_core::internal::{Any, Back, Dims, Gradients, RawTensor, Saved, Tracked, map_one, map_raw, trace};
use gpu_ir::internal::{Backward, Gradient, Read};

use super::Reducer::{Extreme, LogSumExp, Mean, Norm, Norm1, NormInf, Prod, Std, Sum, Var, WideSum};
use super::{Over, Reducer, Reduction, Source};
use crate::scan::products_of_others;

/// A reduction of floats, of which some input is tracked.
pub(super) fn tracked(source: &Source, reduction: Reduction) -> Result<RawTensor> {
    let Reduction { reducer, dims, divisor, .. } = reduction;
    let (whole, kept) = (source.shape, Over::kept(&dims).result_shape(&source.shape, &dims));
    if source.closure.is_none() && matches!(reducer, Sum | WideSum | Mean) {
        return Ok(source.inputs[0].linear_op("sum", source.compute(&reduction)?, move |grad| {
            let share = if reducer == Mean { &map_one(&[grad], grad.dtype(), |grad| grad[0] / divisor)? } else { grad };
            share.reshape(&kept)?.expand(&whole)
        }));
    }
    let (tracked, precise) =
        (Tracked::new("reduce", &Vec::from_iter(&source.inputs)), source.converted(source.dtype.accumulator()));
    let reads_result = matches!(reducer, Std | Norm | NormInf | Extreme(_) | LogSumExp);
    let (tracked, result) = if reads_result {
        (tracked.keeping_results(), precise.compute(&reduction)?)
    } else {
        (tracked, source.compute(&reduction)?)
    };
    let (saved, form) =
        (Vec::from_iter(source.inputs.iter().map(Saved::new)), Source { inputs: Vec::new(), ..precise });
    let rule = move |back: &Back<'_>| {
        if whole.contains(&0) {
            return back.zeros();
        }
        let inputs = saved.iter().map(|input| input.get().cloned()).collect::<Result<_>>()?;
        Rule { source: Source { inputs, ..form.clone() }, reduction, kept, back }.gradients()
    };
    tracked.one(result, rule).to_dtype(source.dtype)
}

/// The gradient by an element, from it and the values for its line.
type Formula<'a> = &'a dyn Fn(Any, &[Any]) -> Any;

struct Rule<'a> {
    source: Source,
    reduction: Reduction,
    /// The shape of a value for each line.
    kept: Dims,
    back: &'a Back<'a>,
}

impl Rule<'_> {
    fn gradients(&self) -> Result<Gradients> {
        let (grad, Reduction { reducer, divisor, .. }) = (self.back.grad().reshape(&self.kept)?, self.reduction);
        match reducer {
            Sum | WideSum => self.by_inputs(&[&grad], &|_, line| line[0]),
            Mean => self.by_inputs(&[&grad], &|_, line| line[0] / divisor),
            Norm1 => self.by_inputs(&[&grad], &|x, line| line[0] * x.sign()),
            Norm => self.by_inputs(&[&grad, &self.result()?], &|x, line| line[0] * over_length(x, line[1])),
            Var | Std => {
                // As in the forward pass, measuring from the first element keeps the digits of values far from zero.
                let origin = self.first_elements()?;
                let mean = self.per_line(Mean, &[&origin], &|x, line| x - line[0])?;
                let distance = |x: Any, line: &[Any]| x - line[1] - line[2];
                if reducer == Var {
                    return self
                        .by_inputs(&[&grad, &origin, &mean], &|x, line| line[0] * distance(x, line) * (2.0 / divisor));
                }
                let formula = |x, line: &[Any]| line[0] * over_length(distance(x, line), line[3]) * divisor.recip();
                self.by_inputs(&[&grad, &origin, &mean, &self.result()?], &formula)
            }
            LogSumExp => {
                // A large result has lost the digits that would make these powers add up to 1.
                let (shift, power) = (self.result()?.detach(), |x: Any, line: &[Any]| (x - line[0]).exp());
                let total = self.per_line(Sum, &[&shift], &power)?;
                self.by_inputs(&[&shift, &grad, &total], &|x, line| power(x, line) * (line[1] / line[2]))
            }
            Extreme(_) | NormInf => {
                let signed = |x: Any, share: Any| if reducer == NormInf { x.sign() * share } else { share };
                let wins =
                    |x: Any, line: &[Any]| (if reducer == NormInf { x.abs() } else { x }).eq(line[0]) | x.is_nan();
                let best = self.result()?.detach();
                let ties = self.per_line(Sum, &[&best], &|x, line| wins(x, line).cast_to(x.ty()))?.detach();
                self.by_inputs(&[&best, &grad, &ties], &|x, line| wins(x, line).select(signed(x, line[1] / line[2]), 0))
            }
            Prod => self.by_inputs(&[&grad, &self.products_of_others()?], &|_, given| given[0] * given[1]),
            Reducer::IndexOf(_) | Reducer::Recurrence => unreachable!("no reduction to floats uses it"),
        }
    }

    fn result(&self) -> Result<RawTensor> {
        self.back.result(0)?.reshape(&self.kept)
    }

    fn element(&self, inputs: &[Any]) -> Any {
        self.source.closure.as_ref().map_or(inputs[0], |closure| closure.call(inputs)[0])
    }

    /// The elements that some inputs give, as a tensor.
    fn elements(&self, inputs: &[RawTensor]) -> Result<RawTensor> {
        if self.source.closure.is_none() {
            return Ok(inputs[0].clone());
        }
        map_one(&Vec::from_iter(inputs), self.source.dtype, |inputs| self.element(inputs))
    }

    /// Not tracked.
    fn first_elements(&self) -> Result<RawTensor> {
        let first = |input: &RawTensor| {
            let whole = input.detach().expand(&self.source.shape)?;
            self.reduction.dims.iter().try_fold(whole, |part, &dim| part.slice(dim as isize, 0, 1, 1))
        };
        self.elements(&self.source.inputs.iter().map(first).collect::<Result<Vec<_>>>()?)
    }

    /// For each element, the product of the others in its line.
    fn products_of_others(&self) -> Result<RawTensor> {
        let (shape, dims) = (self.source.shape, self.reduction.dims);
        let (mut order, mut inverse): (Dims, Dims) = ((0..shape.len()).collect(), (0..shape.len()).collect());
        order.sort_by_key(|dim| dims.contains(dim));
        inverse.sort_by_key(|&place| order[place]);
        let lines = self.elements(&self.source.inputs)?.to_dtype(self.source.dtype)?.reorder(&order);
        let count: usize = self.kept.iter().product();
        Ok(products_of_others(&lines.reshape(&[count, lines.len() / count])?, 1)?
            .reshape(lines.shape())?
            .reorder(&inverse))
    }

    fn operands<'a>(&'a self, lines: &[&'a RawTensor]) -> Vec<&'a RawTensor> {
        self.source.inputs.iter().chain(lines.iter().copied()).collect()
    }

    fn apply(&self, formula: Formula<'_>, operands: &[Any]) -> Any {
        let (inputs, line) = operands.split_at(self.source.inputs.len());
        formula(self.element(inputs), line)
    }

    /// Another reduction of the same lines.
    fn per_line(&self, reducer: Reducer, lines: &[&RawTensor], formula: Formula<'_>) -> Result<RawTensor> {
        let terms = Source::mapped(&self.operands(lines), self.source.dtype, |operands| self.apply(formula, operands))?;
        terms.reduce(reducer, Over::kept(&self.reduction.dims))
    }

    /// One kernel gives the gradients by the inputs that have every element. That by an input which broadcasts is
    /// summed as it is computed.
    fn by_inputs(&self, lines: &[&RawTensor], formula: Formula<'_>) -> Result<Gradients> {
        let (inputs, operands) = (&self.source.inputs, self.operands(lines));
        let closure = self.source.closure.clone().map_or_else(|| trace(&[&inputs[0]], |x| [x[0]]), Ok)?;
        let backward = |chosen: &[usize]| {
            let wanted: Vec<_> = (0..inputs.len()).map(|input| chosen.contains(&input)).collect();
            closure.backward(&wanted, &[Some(self.source.dtype.register())], &[false])
        };
        let wanted: Vec<_> = (0..inputs.len()).filter(|&input| self.back.wanted()[input]).collect();
        let (all, count) = (backward(&wanted)?, self.source.shape.iter().product());
        let varying = wanted.into_iter().filter(|&input| all.gradients[input] != Gradient::Zero);
        let (whole, broadcast): (Vec<_>, Vec<_>) = varying.partition(|&input| inputs[input].len() == count);
        let mut gradients = vec![None; inputs.len()];
        if !whole.is_empty() {
            let (pull, dtypes) = (backward(&whole)?, Vec::from_iter(whole.iter().map(|&input| inputs[input].dtype())));
            let results = map_raw(&operands, &dtypes, |values| carried(&pull, values, self.apply(formula, values)))?;
            whole.into_iter().zip(results).for_each(|(input, gradient)| gradients[input] = Some(gradient));
        }
        for input in broadcast {
            let pull = backward(&[input])?;
            let term = |values: &[Any]| carried(&pull, values, self.apply(formula, values))[0];
            gradients[input] =
                Some(Source::mapped(&operands, inputs[input].dtype(), term)?.sum_to(inputs[input].shape())?);
        }
        Ok(gradients)
    }
}

/// The gradients by a closure's inputs that are not 0, from that by its result.
fn carried(Backward { closure, reads, gradients }: &Backward, inputs: &[Any], by_result: Any) -> Vec<Any> {
    let read = |&read: &Read| if let Read::Parameter(position) = read { inputs[position] } else { by_result };
    let computed = closure.call(&reads.iter().map(read).collect::<Vec<_>>());
    let pick = |&gradient: &Gradient| match gradient {
        Gradient::Zero => None,
        Gradient::Cotangent(_) => Some(by_result),
        Gradient::Computed(position) => Some(computed[position]),
    };
    gradients.iter().filter_map(pick).collect()
}

/// A length of 0 is a kink, where the gradient is 0.
fn over_length(x: Any, length: Any) -> Any {
    length.ne(0).select(x / length, 0)
}
