//! Computations. Float arithmetic names its rounding, which keeps the compiler from contracting it.

use gpu_ir::code::{Binary, Compare, Expression, Register, Shuffle, Type, Unary};

use super::Emitter;
use super::syntax::{Name, bits, typed};

impl Emitter<'_> {
    pub(super) fn expression(&mut self, result: Register, expression: &Expression) {
        let result = self.register(result);
        let (ty, untyped) = (typed(result.ty()), bits(result.ty()));
        match *expression {
            Expression::Argument(position) => put!(self, "ld.param.{ty} {result}, [argument{position}]"),
            Expression::LocalId => put!(self, "mov.u32 {result}, %tid.x"),
            Expression::GroupId => put!(self, "mov.u32 {result}, %ctaid.x"),
            Expression::Get(variable) => put!(self, "mov.{untyped} {result}, {}", self.variable(variable)),
            Expression::Unary(op, a) => self.unary(op, result, self.operand(a)),
            Expression::Binary(Binary::Div, a, b) if self.is_rough(result) => {
                put!(self, "div.approx.ftz.f32 {result}, {}, {}", self.operand(a), self.operand(b));
            }
            Expression::Binary(op, a, b) => {
                put!(self, "{} {result}, {}, {}", binary(op, result.ty()), self.operand(a), self.operand(b));
            }
            Expression::Compare(op, a, b) => {
                let (a, b) = (self.operand(a), self.operand(b));
                put!(self, "setp.{}.{} {result}, {a}, {b}", comparison(op, a.ty()), typed(a.ty()));
            }
            Expression::Fma(a, b, c) => {
                put!(self, "fma.rn.{ty} {result}, {}, {}, {}", self.operand(a), self.operand(b), self.operand(c));
            }
            Expression::Select(condition, a, b) => {
                self.select(result, self.operand(condition), self.operand(a), self.operand(b));
            }
            Expression::Convert(a) => {
                let a = self.operand(a);
                put!(self, "cvt{}.{ty}.{} {result}, {a}", rounding(a.ty(), result.ty()), typed(a.ty()));
            }
            Expression::Bitcast(a) => put!(self, "mov.{untyped} {result}, {}", self.operand(a)),
            Expression::Shuffle(kind, value, lane) => {
                self.shuffle(kind, result, self.operand(value), self.operand(lane))
            }
            Expression::Ballot { condition, word: _ } => {
                let lanes = self.active_lanes();
                put!(self, "vote.sync.ballot.b32 {result}, {}, {lanes}", self.operand(condition));
            }
            Expression::SubgroupReduce(..) | Expression::SubgroupScan(_) => {
                unreachable!("the target has no subgroup arithmetic")
            }
        }
    }

    /// Exact division and roots take several times as long, and branch.
    fn is_rough(&self, value: Name) -> bool {
        self.kernel.rough_division && value.ty() == Type::F32
    }

    fn unary(&mut self, op: Unary, result: Name, a: Name) {
        let ty = typed(a.ty());
        match op {
            Unary::Neg => put!(self, "neg.{ty} {result}, {a}"),
            Unary::Abs => put!(self, "abs.{ty} {result}, {a}"),
            Unary::Not => put!(self, "not.{} {result}, {a}", bits(a.ty())),
            Unary::RoughRsqrt => put!(self, "rsqrt.approx.ftz.f32 {result}, {a}"),
            Unary::RoughInverse => put!(self, "rcp.approx.ftz.f32 {result}, {a}"),
            Unary::RoughExp2 => put!(self, "ex2.approx.ftz.f32 {result}, {a}"),
            Unary::Sqrt if self.is_rough(a) => put!(self, "sqrt.approx.ftz.f32 {result}, {a}"),
            Unary::Sqrt => put!(self, "sqrt.rn.{ty} {result}, {a}"),
            Unary::Floor => put!(self, "cvt.rmi.{ty}.{ty} {result}, {a}"),
            Unary::Ceil => put!(self, "cvt.rpi.{ty}.{ty} {result}, {a}"),
            Unary::Trunc => put!(self, "cvt.rzi.{ty}.{ty} {result}, {a}"),
            Unary::Round => put!(self, "cvt.rni.{ty}.{ty} {result}, {a}"),
            Unary::CountOnes => put!(self, "popc.b32 {result}, {a}"),
            Unary::LeadingZeros => put!(self, "clz.b32 {result}, {a}"),
            Unary::ReverseBits => put!(self, "brev.b32 {result}, {a}"),
            Unary::FromF16 => {
                put!(self, "cvt.u16.u32 %half, {a}");
                put!(self, "cvt.f32.f16 {result}, %half");
            }
            // The instruction for a pair has four times the rate of that for one.
            Unary::ToBf16 => put!(self, "cvt.rn.bf16x2.f32 {result}, 0f00000000, {a}"),
            Unary::ToF16 if self.sm >= 80 => put!(self, "cvt.rn.f16x2.f32 {result}, 0f00000000, {a}"),
            Unary::ToF16 => {
                put!(self, "cvt.rn.f16.f32 %half, {a}");
                put!(self, "cvt.u32.u16 {result}, %half");
            }
        }
    }

    fn select(&mut self, result: Name, condition: Name, a: Name, b: Name) {
        if result.ty() == Type::Bool {
            put!(self, "mov.pred {result}, {b}");
            put!(self, "@{condition} mov.pred {result}, {a}");
        } else {
            put!(self, "selp.{} {result}, {a}, {b}, {condition}", typed(result.ty()));
        }
    }

    fn shuffle(&mut self, kind: Shuffle, result: Name, value: Name, lane: Name) {
        // The bound is the farthest lane that may be read.
        let (mode, bound) = match kind {
            Shuffle::Index => ("idx", 31),
            Shuffle::Xor => ("bfly", 31),
            Shuffle::Up => ("up", 0),
        };
        let lanes = self.active_lanes();
        put!(self, "shfl.sync.{mode}.b32 {result}, {value}, {lane}, {bound}, {lanes}");
    }
}

fn binary(op: Binary, ty: Type) -> String {
    let (name, suffix) = match (op, ty.is_float()) {
        (Binary::Add, true) => ("add.rn", typed(ty)),
        (Binary::Sub, true) => ("sub.rn", typed(ty)),
        (Binary::Mul, true) => ("mul.rn", typed(ty)),
        (Binary::Div, true) => ("div.rn", typed(ty)),
        (Binary::Add, false) => ("add", typed(ty)),
        (Binary::Sub, false) => ("sub", typed(ty)),
        (Binary::Mul, false) => ("mul.lo", typed(ty)),
        (Binary::Div, false) => ("div", typed(ty)),
        (Binary::Rem, _) => ("rem", typed(ty)),
        (Binary::Min, _) => ("min", typed(ty)),
        (Binary::Max, _) => ("max", typed(ty)),
        (Binary::And, _) => ("and", bits(ty)),
        (Binary::Or, _) => ("or", bits(ty)),
        (Binary::Xor, _) => ("xor", bits(ty)),
        (Binary::Shl, _) => ("shl", bits(ty)),
        (Binary::Shr, _) => ("shr", typed(ty)),
    };
    format!("{name}.{suffix}")
}

fn comparison(op: Compare, ty: Type) -> &'static str {
    match op {
        Compare::Eq => "eq",
        // Plain `ne` is false for a NaN.
        Compare::Ne if ty.is_float() => "neu",
        Compare::Ne => "ne",
        Compare::Lt => "lt",
        Compare::Le => "le",
    }
}

/// A conversion must name its rounding if it can lose precision, and must not otherwise.
fn rounding(from: Type, to: Type) -> &'static str {
    match (from.is_float(), to.is_float()) {
        (false, true) => ".rn",
        (true, false) => ".rzi",
        (true, true) if to.bytes() < from.bytes() => ".rn",
        _ => "",
    }
}
