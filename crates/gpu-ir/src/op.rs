//! The steps that values and control flow are made of, with the same meaning on every target.

use crate::Value;
use crate::builder::{Context, fail, with_context};
use crate::code::{Binary, Compare, Type, Unary};
use crate::kind::Dyn;
use crate::node::Node;
use crate::rewrite::rewrite;
use crate::slope::Slopes;

/// A library function of up to three values of one type, to that type.
pub type Function = fn(&[Value<Dyn>]) -> Value<Dyn>;

/// A step that a closure records and a kernel rewrites for its target.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) enum Op {
    Unary(Unary),
    Binary(Binary),
    Compare(Compare),
    Fma,
    Select,
    Cast(Type),
    CastInRange(Type),
    Bitcast(Type),
    /// A library function, and its derivative if it has one.
    Call(Function, Option<Slopes>),
    NewVariable,
    Get,
    Set,
    If,
    Loop,
    /// Ends a loop, or one of a branch's two arms.
    End,
    Break,
}

/// Performs a step in whatever this thread is building.
pub(crate) fn apply(op: Op, inputs: &[Node]) -> Node {
    let ty = op.result_type(inputs);
    if !op.accepts(inputs) {
        let types: Vec<_> = inputs.iter().map(|input| input.ty).collect();
        fail(format!("{op:?} has no meaning for {types:?}"));
        return Node::nothing(ty);
    }
    let settled = with_context(|context| match context {
        Context::Kernel(_) => None,
        Context::Closure(trace) => Some(trace.record(op, inputs, ty)),
        Context::Idle => Some(Node::nothing(ty)),
    });
    settled.unwrap_or_else(|| rewrite(op, inputs, ty))
}

impl Op {
    fn result_type(self, inputs: &[Node]) -> Type {
        match self {
            Self::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::ToF16 | Unary::ToBf16) => Type::U32,
            Self::Unary(Unary::FromF16) => Type::F32,
            Self::Compare(_) => Type::Bool,
            Self::Select => inputs[1].ty,
            Self::Cast(ty) | Self::CastInRange(ty) | Self::Bitcast(ty) => ty,
            _ => inputs.first().map_or(Type::Bool, |input| input.ty),
        }
    }

    /// Only values of the `Dyn` kind can fail this.
    fn accepts(self, inputs: &[Node]) -> bool {
        let Some(first) = inputs.first().map(|input| input.ty) else { return true };
        let alike = inputs.iter().all(|input| input.ty == first);
        match self {
            Self::Unary(Unary::Not) => !first.is_float(),
            Self::Unary(Unary::Sqrt) | Self::Fma => alike && first.is_float(),
            Self::Unary(Unary::CountOnes | Unary::LeadingZeros | Unary::ReverseBits) => first.is_integer(),
            Self::Binary(Binary::And | Binary::Or | Binary::Xor) => alike && !first.is_float(),
            Self::Binary(Binary::Shl | Binary::Shr) => first.is_integer(),
            Self::Binary(Binary::Min | Binary::Max) => alike,
            Self::Unary(_) | Self::Binary(_) => alike && first != Type::Bool,
            Self::Select => inputs[1].ty == inputs[2].ty,
            Self::Bitcast(ty) => ty.bytes() == first.bytes(),
            _ => alike,
        }
    }
}
