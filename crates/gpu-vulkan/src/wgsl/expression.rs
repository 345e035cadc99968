//! Constants and computations.

use std::collections::HashSet;
use std::ops::RangeBounds;

use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{Binary, Compare, Expression, Operand, Shuffle, Type, Unary};

use super::{Emitter, type_name};

/// A kernel's constants, each bound by a `let`. WGSL evaluates expressions of literals while compiling, and rejects
/// overflow, infinity and NaN there; a `let` leaves them to the driver.
#[derive(Default)]
pub struct Constants {
    declared: HashSet<(Type, u64)>,
    declarations: Vec<String>,
}

impl Constants {
    fn name(&mut self, ty: Type, bits: u64) -> String {
        let name = match ty {
            Type::F32 | Type::F64 => format!("{}_x{bits:x}", type_name(ty)),
            _ => format!("{}_{bits}", type_name(ty)),
        };
        if self.declared.insert((ty, bits)) {
            let value = literal(ty, bits)
                .unwrap_or_else(|| format!("bitcast<{}>({})", type_name(ty), self.name(ty.unsigned(), bits)));
            self.declarations.push(format!("let {name} = {value};"));
        }
        name
    }

    pub fn has_f64(&self) -> bool {
        self.declared.iter().any(|&(ty, _)| ty == Type::F64)
    }

    pub fn declarations(&self) -> impl Iterator<Item = String> {
        self.declarations.iter().cloned()
    }
}

/// `None` for a value that has no literal, or none that is sure to keep its bits.
fn literal(ty: Type, bits: u64) -> Option<String> {
    let (single, double) = (f32::from_bits(bits as u32), f64::from_bits(bits));
    match ty {
        Type::Bool => Some((bits != 0).to_string()),
        Type::U32 => Some(format!("{bits}u")),
        Type::U64 => Some(format!("{bits}lu")),
        Type::I32 => (bits as i32 != i32::MIN).then(|| format!("{}i", bits as i32)),
        Type::I64 => (bits as i64 != i64::MIN).then(|| format!("{}li", bits as i64)),
        Type::F32 => (single.is_normal() || bits == 0).then(|| format!("{single:?}f")),
        Type::F64 => (double.is_normal() || bits == 0).then(|| format!("{double:?}lf")),
    }
}

pub(super) fn unsupported(what: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("Vulkan has no instruction for {what}"))
}

impl Emitter<'_> {
    pub(super) fn operand(&mut self, operand: Operand) -> String {
        match operand {
            Operand::Register(register) => format!("r{}", register.0),
            Operand::Constant(ty, bits) => self.constants.name(ty, bits),
        }
    }

    /// An integer divisor, shift or index. naga rejects a constant one outside `valid`, through a `let` and in code
    /// that never runs, so such a one is hidden in an operation.
    pub(super) fn guarded(&mut self, operand: Operand, valid: impl RangeBounds<u64>) -> String {
        let name = self.operand(operand);
        match operand {
            Operand::Constant(_, bits) if !valid.contains(&bits) => format!("({name} | {name})"),
            _ => name,
        }
    }

    pub(super) fn call(&mut self, function: &str, operands: &[Operand]) -> String {
        let operands: Vec<_> = operands.iter().map(|&operand| self.operand(operand)).collect();
        format!("{function}({})", operands.join(", "))
    }

    pub(super) fn expression(&mut self, expression: &Expression, ty: Type) -> Result<String> {
        Ok(match *expression {
            Expression::Argument(position) => format!("arguments.a{position}"),
            Expression::LocalId => "local_id".into(),
            Expression::GroupId => "group.x".into(),
            Expression::Get(variable) => format!("v{}", variable.0),
            Expression::Unary(op, value) => self.unary(op, value, ty)?,
            Expression::Binary(op, left, right) => self.binary(op, left, right, ty),
            Expression::Compare(op, left, right) => {
                let symbol = match op {
                    Compare::Eq => "==",
                    Compare::Ne => "!=",
                    Compare::Lt => "<",
                    Compare::Le => "<=",
                };
                format!("{} {symbol} {}", self.operand(left), self.operand(right))
            }
            Expression::Fma(a, b, c) => self.call("fma", &[a, b, c]),
            Expression::Select(condition, then, otherwise) => self.call("select", &[otherwise, then, condition]),
            Expression::Convert(value) => self.convert(value, ty),
            Expression::Bitcast(value) => self.call(&format!("bitcast<{}>", type_name(ty)), &[value]),
            Expression::Shuffle(Shuffle::Index, value, lane) => self.call("subgroupShuffle", &[value, lane]),
            Expression::Shuffle(Shuffle::Xor, value, mask) => self.call("subgroupShuffleXor", &[value, mask]),
            Expression::Shuffle(Shuffle::Up, value, delta) => self.call("subgroupShuffleUp", &[value, delta]),
            Expression::Ballot { condition, word } => format!("{}[{word}]", self.call("subgroupBallot", &[condition])),
            Expression::SubgroupReduce(Binary::Add, value) => self.call("subgroupAdd", &[value]),
            Expression::SubgroupReduce(Binary::Min, value) => self.call("subgroupMin", &[value]),
            Expression::SubgroupReduce(Binary::Max, value) => self.call("subgroupMax", &[value]),
            Expression::SubgroupReduce(op, _) => return Err(unsupported(&format!("a subgroup's {op:?}"))),
            Expression::SubgroupScan(value) => self.call("subgroupInclusiveAdd", &[value]),
        })
    }

    fn unary(&mut self, op: Unary, value: Operand, ty: Type) -> Result<String> {
        if matches!(op, Unary::FromF16 | Unary::ToF16) {
            self.extensions.insert("f16");
        }
        let value = self.operand(value);
        Ok(match op {
            Unary::Neg => format!("-{value}"),
            Unary::Not if ty == Type::Bool => format!("!{value}"),
            Unary::Not => format!("~{value}"),
            Unary::Abs => format!("abs({value})"),
            Unary::Sqrt => format!("sqrt({value})"),
            Unary::RoughRsqrt => format!("inverseSqrt({value})"),
            Unary::RoughInverse => format!("1.0f / {value}"),
            Unary::RoughExp2 => format!("exp2({value})"),
            Unary::Floor => format!("floor({value})"),
            Unary::Ceil => format!("ceil({value})"),
            Unary::Trunc => format!("trunc({value})"),
            Unary::Round => format!("round({value})"),
            Unary::CountOnes => format!("countOneBits({value})"),
            Unary::LeadingZeros => format!("countLeadingZeros({value})"),
            Unary::ReverseBits => format!("reverseBits({value})"),
            // Not `pack2x16float`, which may round either way and flush subnormals.
            Unary::FromF16 => format!("f32(bitcast<vec2<f16>>({value}).x)"),
            // NVIDIA drops a rounding that is widened again, unless it passes a zero that the compiler cannot see.
            Unary::ToF16 => format!("bitcast<u32>(vec2(f16({value}), 0h)) ^ group.y"),
            Unary::ToBf16 => return Err(unsupported("conversion to bf16")),
        })
    }

    fn binary(&mut self, op: Binary, left: Operand, right: Operand, ty: Type) -> String {
        let (left, right) = (
            self.binary_operand(op, left),
            match op {
                Binary::Div | Binary::Rem if ty.is_integer() => self.guarded(right, 1..),
                Binary::Shl | Binary::Shr => self.guarded(right, ..u64::from(ty.bytes()) * 8),
                _ => self.binary_operand(op, right),
            },
        );
        let symbol = match op {
            Binary::Min => return format!("min({left}, {right})"),
            Binary::Max => return format!("max({left}, {right})"),
            Binary::Add => "+",
            Binary::Sub => "-",
            Binary::Mul => "*",
            Binary::Div => "/",
            Binary::Rem => "%",
            Binary::And => "&",
            Binary::Or => "|",
            Binary::Xor if ty == Type::Bool => "!=",
            Binary::Xor => "^",
            Binary::Shl => "<<",
            Binary::Shr => ">>",
        };
        format!("{left} {symbol} {right}")
    }

    /// Lavapipe folds a division by a constant zero wrongly, and drops the sign of a constant -0 in `min` and `max`.
    /// Such a zero is mixed with `group.y`, which no compiler knows to be 0.
    fn binary_operand(&mut self, op: Binary, operand: Operand) -> String {
        if let Operand::Constant(ty @ (Type::F32 | Type::F64), bits) = operand {
            let is_negative_zero = bits == 1 << (ty.bytes() * 8 - 1);
            if matches!((op, bits), (Binary::Div, 0))
                || is_negative_zero && matches!(op, Binary::Div | Binary::Min | Binary::Max)
            {
                let bits = self.constants.name(ty.unsigned(), bits);
                return format!("bitcast<{}>({bits} | {}(group.y))", type_name(ty), type_name(ty.unsigned()));
            }
        }
        self.operand(operand)
    }

    fn convert(&mut self, value: Operand, to: Type) -> String {
        let from = self.kernel.type_of(value);
        if !from.is_integer() || !to.is_integer() || from.is_signed() == to.is_signed() {
            return self.call(type_name(to), &[value]);
        }
        // naga extends by the sign of the result's type, so the width changes first.
        let resized = match (from.is_signed(), to) {
            (true, Type::U64) => Type::I64,
            (true, _) => Type::I32,
            (false, _) => to.unsigned(),
        };
        format!("{}({})", type_name(to), self.call(type_name(resized), &[value]))
    }
}
