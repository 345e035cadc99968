//! The gradient of a traced closure, as another closure.
//!
//! Each value carries its derivative by each wanted parameter along with it. A closure has few parameters, so this
//! forward order costs little, and unlike the reverse one it passes through branches and loops as they stand.

use super::{Fragment, Input, Step, memo};
use crate::builder::{BuildError, fail};
use crate::code::Type;
use crate::kind::Dyn;
use crate::math::coarse;
use crate::node::{Node, Source};
use crate::op::{Op, apply};
use crate::slope::{self, Slope};
use crate::{Value, Var};

type Any = Value<Dyn>;

/// Something that a backward closure reads, by its position among the forward closure's parameters or results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Read {
    /// A forward input.
    Parameter(usize),
    /// A forward result that was stored.
    Result(usize),
    /// The gradient by a forward result.
    Cotangent(usize),
}

/// Where the gradient by a parameter is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gradient {
    /// It is 0, or was not asked for.
    Zero,
    /// It is the gradient by this forward result, unchanged.
    Cotangent(usize),
    /// It is this result of the backward closure.
    Computed(usize),
}

/// What [`Fragment::backward`] gives.
#[derive(Clone, Debug)]
pub struct Backward {
    /// Computes the gradients that need computing.
    pub closure: Fragment,
    /// One for each parameter of `closure`.
    pub reads: Vec<Read>,
    /// One for each forward parameter.
    pub gradients: Vec<Gradient>,
}

/// A value of the forward closure, or one of its variables.
#[derive(Clone)]
struct Dual {
    value: Any,
    /// By each wanted parameter. In a variable, both parts of each are variables.
    slopes: Vec<Option<Slope>>,
    /// Whether it depends on a wanted parameter in a way that has no derivative.
    opaque: bool,
}

impl Fragment {
    /// The gradients by the `wanted` parameters. Each result with a gradient has that gradient's type in
    /// `cotangents`. Results that are `stored` are read, and not computed again.
    pub fn backward(
        &self,
        wanted: &[bool],
        cotangents: &[Option<Type>],
        stored: &[bool],
    ) -> Result<Backward, BuildError> {
        let question = (self, &self.0.captured, wanted, cotangents, stored, coarse::will_do::<Dyn>());
        memo::remembered(question, || self.differentiate(wanted, cotangents, stored))
    }

    fn differentiate(
        &self,
        wanted: &[bool],
        cotangents: &[Option<Type>],
        stored: &[bool],
    ) -> Result<Backward, BuildError> {
        let (parameters, results) = (self.0.parameters.len(), self.0.results.len());
        let seeds = cotangents.iter().map(|ty| ty.unwrap_or(Type::F32));
        let types = self.0.parameters.iter().copied().chain(self.result_types()).chain(seeds);
        // The captured numbers pass as parameters, so that each stays one argument however often it is used.
        let types = types.chain(self.0.captured.iter().map(|&(ty, _)| ty));
        let mut gradients = vec![Gradient::Zero; parameters];
        let whole = Self::trace_pinned(types, |values| {
            let (inputs, rest) = values.split_at(parameters);
            let (kept, rest) = rest.split_at(results);
            let (seeds, captured) = rest.split_at(results);
            let kept: Vec<_> = kept.iter().zip(stored).map(|(&value, &stored)| stored.then_some(value)).collect();
            let duals = self.carry_slopes(inputs, wanted, captured, &kept);
            let ends: Vec<_> = (0..results).filter(|&result| cotangents[result].is_some()).collect();
            if ends.iter().any(|&result| duals[result].opaque) {
                fail("a result depends on the bits of an input, which have no derivative; `detach` the value first");
            }
            let mut computed = Vec::new();
            for (direction, parameter) in (0..parameters).filter(|&parameter| wanted[parameter]).enumerate() {
                let terms: Vec<_> = ends.iter().filter_map(|&end| Some((end, duals[end].slopes[direction]?))).collect();
                let term = |&(end, slope): &(usize, Slope)| {
                    slope.apply(seeds[end].cast_to(duals[end].value.ty())).cast_to(inputs[parameter].ty())
                };
                if let [(end, Slope { factor: None, on: None })] = terms[..] {
                    gradients[parameter] = Gradient::Cotangent(end);
                } else if let Some(sum) = terms.iter().map(term).reduce(|a, b| a + b) {
                    gradients[parameter] = Gradient::Computed(computed.len());
                    computed.push(sum);
                }
            }
            computed
        })?;
        let (closure, used) = whole.pruned(&self.0.captured);
        let read = |position: usize| match position.checked_sub(parameters) {
            None => Read::Parameter(position),
            Some(result) if result < results => Read::Result(result),
            Some(past) => Read::Cotangent(past - results),
        };
        Ok(Backward { closure, reads: used.into_iter().map(read).collect(), gradients })
    }

    /// Repeats the steps in the closure being traced, and gives the results with their slopes.
    fn carry_slopes(&self, inputs: &[Any], wanted: &[bool], captured: &[Any], stored: &[Option<Any>]) -> Vec<Dual> {
        let directions: Vec<_> = (0..inputs.len()).filter(|&parameter| wanted[parameter]).collect();
        let constant = |value| Dual { value, slopes: vec![None; directions.len()], opaque: false };
        let seeded = |(parameter, &value)| {
            let slopes = directions.iter().map(|&direction| (direction == parameter).then_some(Slope::ONE)).collect();
            Dual { slopes, ..constant(value) }
        };
        let resolve = |slots: &[Dual], input| match input {
            Input::Slot(id) => slots[id as usize].clone(),
            Input::Captured(position) => constant(captured[position as usize]),
            Input::Constant(ty, bits) => constant(Any::new(Node { ty, source: Source::Constant(bits) })),
        };
        let mut slots: Vec<_> = inputs.iter().enumerate().map(seeded).collect();
        for &Step { op, inputs } in &self.0.steps {
            let operands: Vec<_> = inputs.iter().flatten().map(|&input| resolve(&slots, input)).collect();
            let computed = Any::new(apply(op, &operands.iter().map(|dual| dual.value.node).collect::<Vec<_>>()));
            let mut results = self.0.results.iter().zip(stored);
            let here = Input::Slot(slots.len() as u32);
            let value = results.find_map(|(&(_, input), &kept)| kept.filter(|_| input == here)).unwrap_or(computed);
            let dual = Dual {
                value,
                slopes: slopes_of(op, &operands, value, directions.len()),
                opaque: is_opaque(op, &operands, value.ty()),
            };
            if let (Op::Set, Some(Input::Slot(variable))) = (op, inputs[0]) {
                slots[variable as usize].opaque |= dual.opaque;
            }
            slots.push(dual);
        }
        self.0.results.iter().map(|&(_, input)| resolve(&slots, input)).collect()
    }
}

fn is_opaque(op: Op, operands: &[Dual], ty: Type) -> bool {
    let varies = |dual: &Dual| dual.slopes.iter().any(Option::is_some);
    match op {
        // A truth value only chooses, so its derivative is 0 however it was made.
        _ if ty == Type::Bool => false,
        Op::Bitcast(_) | Op::Call(_, None) if operands.iter().any(varies) => true,
        _ => operands.iter().any(|dual| dual.opaque),
    }
}

fn slopes_of(op: Op, operands: &[Dual], result: Any, directions: usize) -> Vec<Option<Slope>> {
    let ty = result.ty();
    if !ty.is_float() {
        return vec![None; directions];
    }
    let parts = |slope: Option<Slope>| {
        let on = slope.and_then(|slope| slope.on).unwrap_or(Value::from(slope.is_some()));
        (slope.map_or(result.like(0), |slope| slope.factor(ty)), on)
    };
    let each = |make: &dyn Fn(usize) -> Option<Slope>| (0..directions).map(make).collect();
    let variables = |direction: usize| {
        let Slope { factor, on } = operands[0].slopes[direction]?;
        Some((Var::<Dyn>::of(factor?), Var::<bool>::of(on?)))
    };
    match op {
        Op::NewVariable => each(&|direction| {
            let (factor, on) = parts(operands[0].slopes[direction]);
            Some(Slope::from(Var::<Dyn>::new(factor).handle()).only_where(Var::<bool>::new(on).handle()))
        }),
        Op::Get => {
            each(&|direction| variables(direction).map(|(factor, on)| Slope::from(factor.get()).only_where(on.get())))
        }
        Op::Set => each(&|direction| {
            let ((factor, on), new) = (variables(direction)?, parts(operands[1].slopes[direction]));
            factor.set(new.0);
            on.set(new.1);
            None
        }),
        Op::Cast(_) | Op::CastInRange(_) => each(&|direction| Some(operands[0].slopes[direction]?.cast_to(ty))),
        Op::Select => each(&|direction| {
            let (condition, sides) =
                (operands[0].value.assume::<bool>(), [1, 2].map(|at| operands[at].slopes[direction]));
            match sides {
                [None, None] => None,
                [Some(then), None] => Some(then.only_where(condition)),
                [None, Some(otherwise)] => Some(otherwise.only_where(!condition)),
                [Some(a), Some(b)] => Some(Slope {
                    factor: a.factor.or(b.factor).map(|_| condition.select(a.factor(ty), b.factor(ty))),
                    on: a.on.or(b.on).map(|_| condition.select(parts(Some(a)).1, parts(Some(b)).1)),
                }),
            }
        }),
        _ => {
            let values: Vec<_> = operands.iter().map(|dual| dual.value).collect();
            let partial = |(by, dual): (usize, &Dual)| {
                dual.slopes.iter().any(Option::is_some).then(|| slope::of_step(op, &values, result, by)).flatten()
            };
            let partials: Vec<_> = operands.iter().enumerate().map(partial).collect();
            each(&|direction| {
                let term = |(dual, partial): (&Dual, &Option<Slope>)| Some(dual.slopes[direction]?.times((*partial)?));
                operands.iter().zip(&partials).filter_map(term).reduce(|a, b| a.plus(b, ty))
            })
        }
    }
}
