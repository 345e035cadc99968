//! Expressions.

use std::rc::Rc;
use std::sync::Arc;

use gpu_core::internal::Any;
use gpu_ir::Value;
use gpu_ir::internal::{Format, Type};
use naga::{
    BinaryOperator, Expression, Handle, Literal, MathFunction, RelationalFunction, Scalar, TypeInner, UnaryOperator,
};

use super::access::{Pointer, Root};
use super::number::{Number, zip};
use super::plan::Site;
use super::{Item, Lowering, Numbers, Result, bits, builtins, geometry};
use crate::layout::{Layout, register};

type Operand = Handle<Expression>;

impl<'a> Lowering<'a> {
    pub(super) fn item(&mut self, operand: Operand) -> Result<Item> {
        self.frame.items[operand.index()].clone().map_or_else(|| self.evaluate(operand), Ok)
    }

    pub(super) fn numbers(&mut self, operand: Operand) -> Result<Numbers> {
        if let Item::Numbers(numbers) = self.item(operand)? { Ok(numbers) } else { self.unsupported() }
    }

    pub(super) fn number(&mut self, operand: Operand) -> Result<Number> {
        Ok(self.numbers(operand)?[0])
    }

    pub(super) fn pointer(&mut self, operand: Operand) -> Result<Rc<Pointer>> {
        if let Item::Pointer(pointer) = self.item(operand)? { Ok(pointer) } else { self.unsupported() }
    }

    fn type_of(&self, operand: Operand) -> &'a TypeInner {
        self.frame.info[operand].ty.inner_with(&self.program.module.types)
    }

    fn layout_of(&self, operand: Operand) -> Result<Arc<Layout>> {
        let layout = self.program.layouts.resolve(&self.program.module, &self.frame.info[operand].ty);
        layout.map_or_else(|| self.unsupported(), Ok)
    }

    /// The argument or variable that an expression names.
    pub(super) fn named(&self, expression: &Expression) -> Option<Item> {
        match *expression {
            Expression::FunctionArgument(position) => Some(self.frame.arguments[position as usize].clone()),
            Expression::GlobalVariable(variable) => Some(Item::Pointer(self.globals[variable.index()].clone())),
            Expression::LocalVariable(variable) => Some(Item::Pointer(self.frame.locals[variable.index()].clone())),
            _ => None,
        }
    }

    pub(super) fn evaluate(&mut self, handle: Operand) -> Result<Item> {
        let expression = &self.frame.function.expressions[handle];
        if let Some(item) = self.named(expression) {
            return Ok(item);
        }
        self.spend(1)?;
        let numbers = match *expression {
            Expression::Access { base, index } => {
                let index = self.number(index)?;
                let part = self.part(Site::of(expression), base, index)?;
                let in_memory = matches!(&part, Item::Pointer(pointer) if matches!(pointer.root, Root::Memory(_)));
                self.tally.register_indices += usize::from(!in_memory);
                return Ok(part);
            }
            Expression::AccessIndex { base, index } => {
                return self.part(Site::of(expression), base, Number::index(index));
            }
            Expression::Load { pointer } => {
                let pointer = self.pointer(pointer)?;
                self.load(&pointer)?
            }
            Expression::ArrayLength(array) => [self.pointer(array)?.runtime_length()].into(),
            Expression::Swizzle { size, vector, pattern } => {
                let vector = self.numbers(vector)?;
                pattern[..size as usize].iter().map(|&component| vector[component as usize]).collect()
            }
            _ => match self.construct(expression, Self::numbers)? {
                Some(numbers) => numbers,
                None => self.compute(handle)?,
            },
        };
        Ok(Item::Numbers(numbers))
    }

    fn part(&mut self, site: Site, base: Operand, index: Number) -> Result<Item> {
        Ok(match self.item(base)? {
            Item::Pointer(pointer) => Item::Pointer(pointer.part(index).into()),
            Item::Numbers(whole) => Item::Numbers(self.part_of_value(site, &whole, self.layout_of(base)?, index)?),
        })
    }

    /// One of the module's own expressions, which naga has evaluated down to constructors.
    pub(super) fn constant_expression(&mut self, handle: Operand) -> Result<Numbers> {
        let constructed = self.construct(&self.program.module.global_expressions[handle], Self::constant_expression)?;
        constructed.map_or_else(|| self.mistake("this constant expression cannot be evaluated"), Ok)
    }

    /// A literal, constant or constructor, whose operands `operand` evaluates.
    fn construct(
        &mut self,
        expression: &Expression,
        operand: fn(&mut Self, Operand) -> Result<Numbers>,
    ) -> Result<Option<Numbers>> {
        Ok(Some(match *expression {
            Expression::Literal(value) => [literal(value).into()].into(),
            Expression::Constant(constant) => match self.constants.get(&constant) {
                Some(numbers) => numbers.clone(),
                None => {
                    let numbers = self.constant_expression(self.program.module.constants[constant].init)?;
                    self.constants.entry(constant).or_insert(numbers).clone()
                }
            },
            Expression::ZeroValue(ty) => self.zeros(&*self.layout(ty)?)?,
            Expression::Splat { size, value } => vec![operand(self, value)?[0]; size as usize].into(),
            Expression::Compose { ty, ref components } => {
                self.spend_on(self.layout(ty)?.scalars)?;
                components
                    .iter()
                    .map(|&component| operand(self, component))
                    .collect::<Result<Vec<_>>>()?
                    .concat()
                    .into()
            }
            _ => return Ok(None),
        }))
    }

    /// Arithmetic. It is done in f32 for f16, and rounded after each operation.
    fn compute(&mut self, handle: Operand) -> Result<Numbers> {
        let mut results = self.arithmetic(&self.frame.function.expressions[handle])?;
        if self.type_of(handle).scalar() == Some(Scalar::F16) {
            results = zip([&results], |[x]| x.get().round_to(Format::F16).into());
        }
        self.tally.size += results.iter().filter(|result| result.known_bits().is_none()).count();
        self.spend(results.len())?;
        Ok(results.into())
    }

    fn arithmetic(&mut self, expression: &Expression) -> Result<Vec<Number>> {
        Ok(match *expression {
            Expression::Unary { op: UnaryOperator::Negate, expr } => zip([&self.numbers(expr)?], |[x]| -x),
            Expression::Unary { expr, .. } => zip([&self.numbers(expr)?], |[x]| x.not()),
            Expression::Binary { op, left, right } => self.binary(op, left, right)?,
            Expression::Select { condition, accept, reject } => {
                zip([&self.numbers(condition)?, &self.numbers(accept)?, &self.numbers(reject)?], |[c, a, b]| {
                    c.select(a, b)
                })
            }
            Expression::Relational { fun, argument } => relational(fun, &self.numbers(argument)?),
            Expression::As { expr, target } => zip([&self.numbers(expr)?], |[x]| x.cast(register(target))),
            Expression::Bitcast { expr, ty } => {
                let (from, to) = (self.layout_of(expr)?.kinds[0], self.layout(ty)?.kinds[0]);
                bits::reinterpret(&self.numbers(expr)?, from, to)
            }
            Expression::Math { fun, arg, arg1, arg2, arg3 } => {
                self.built_in(fun, &[Some(arg), arg1, arg2, arg3].into_iter().flatten().collect::<Vec<_>>())?
            }
            _ => return self.unsupported(),
        })
    }

    pub(super) fn built_in(&mut self, function: MathFunction, arguments: &[Operand]) -> Result<Vec<Number>> {
        let operands: Vec<_> = arguments.iter().map(|&argument| self.numbers(argument)).collect::<Result<_>>()?;
        let operands: Vec<_> = operands.iter().map(|operand| &**operand).collect();
        let cost = builtins::cost(function) * operands[0].len();
        self.tally.size += cost;
        self.spend(cost)?;
        let results = builtins::call(function, &operands)
            .or_else(|| geometry::call(function, &operands, self.rows(arguments[0]).unwrap_or(1)))
            .or_else(|| bits::call(function, &operands));
        results.map_or_else(|| self.unsupported(), Ok)
    }

    /// The number of rows, if the operand is a matrix.
    fn rows(&self, operand: Operand) -> Option<usize> {
        if let TypeInner::Matrix { rows, .. } = *self.type_of(operand) { Some(rows as usize) } else { None }
    }

    fn binary(&mut self, op: BinaryOperator, left: Operand, right: Operand) -> Result<Vec<Number>> {
        let (a, b) = (self.numbers(left)?, self.numbers(right)?);
        let is_product = op == BinaryOperator::Multiply && a.len() > 1 && b.len() > 1;
        Ok(match (self.rows(left), self.rows(right)) {
            (Some(rows), _) if is_product => geometry::product(&a, rows, &b),
            (None, Some(_)) if is_product => geometry::product(&a, 1, &b),
            _ => zip([&a, &b], |[a, b]| a.apply(op, b)),
        })
    }
}

fn literal(literal: Literal) -> Any {
    match literal {
        Literal::Bool(x) => Value::from(x).erase(),
        Literal::F16(x) => Value::from(x.to_f32()).erase(),
        Literal::F32(x) => Value::from(x).erase(),
        Literal::F64(x) | Literal::AbstractFloat(x) => Value::from(x).erase(),
        Literal::I16(x) => Any::number(Type::I32, i32::from(x)),
        Literal::U16(x) => Any::number(Type::U32, u32::from(x)),
        Literal::I32(x) => Value::from(x).erase(),
        Literal::U32(x) => Value::from(x).erase(),
        Literal::I64(x) | Literal::AbstractInt(x) => Value::from(x).erase(),
        Literal::U64(x) => Value::from(x).erase(),
    }
}

fn relational(function: RelationalFunction, operand: &[Number]) -> Vec<Number> {
    let (each, yes) = (operand.iter(), Number::flag(true));
    match function {
        RelationalFunction::All => vec![each.fold(yes, |all, &x| all.and(x))],
        RelationalFunction::Any => vec![each.fold(yes, |none, x| none.and(x.not())).not()],
        RelationalFunction::IsNan => each.map(|x| x.get().is_nan().into()).collect(),
        RelationalFunction::IsInf => each.map(|x| x.get().abs().eq(f64::INFINITY).into()).collect(),
    }
}
