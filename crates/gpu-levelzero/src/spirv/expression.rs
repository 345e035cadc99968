//! Arithmetic, comparisons and conversions.

use gpu_core::Result;
use gpu_ir::code::{Binary, Compare, Expression, Operand, Type, Unary};
use rspirv::spirv::{BuiltIn, Op, OpenclStd100Op as OpenCl, Word};

use super::module::Scalar;
use super::{Emitter, unsupported};

/// The one of three that suits a type.
pub(super) fn by_type<T>(ty: Type, float: T, signed: T, unsigned: T) -> T {
    match ty {
        Type::F32 | Type::F64 => float,
        Type::I32 | Type::I64 => signed,
        Type::Bool | Type::U32 | Type::U64 => unsigned,
    }
}

impl Emitter<'_> {
    pub(super) fn expression(&mut self, ty: Type, expression: &Expression) -> Result<Word> {
        Ok(match *expression {
            Expression::Argument(index) => {
                self.module.convert(Op::Bitcast, self.arguments[index as usize], ty.unsigned(), ty)
            }
            Expression::LocalId => match self.kernel.subgroup_size {
                Some(size) => self.local_id_by_subgroup(size),
                None => self.first_coordinate(BuiltIn::LocalInvocationId),
            },
            Expression::GroupId => self.first_coordinate(BuiltIn::WorkgroupId),
            Expression::Get(variable) => self.module.compute(Op::Load, ty, &[self.variables[variable.0 as usize]]),
            Expression::Unary(op, value) => self.unary(op, ty, value)?,
            Expression::Binary(op, a, b) => self.binary(op, ty, a, b),
            Expression::Compare(op, a, b) => self.compare(op, a, b),
            Expression::Fma(a, b, c) => {
                let values = [a, b, c].map(|value| self.operand(value));
                self.module.call(OpenCl::fma, ty, &values)
            }
            Expression::Select(condition, a, b) => {
                let values = [condition, a, b].map(|value| self.operand(value));
                self.module.compute(Op::Select, ty, &values)
            }
            Expression::Convert(value) => {
                let from = self.kernel.type_of(value);
                let to_float = by_type(from, Op::FConvert, Op::ConvertSToF, Op::ConvertUToF);
                let to_integer = |from_float| by_type(from, from_float, Op::SConvert, Op::UConvert);
                self.convert(by_type(ty, to_float, to_integer(Op::ConvertFToS), to_integer(Op::ConvertFToU)), value, ty)
            }
            Expression::Bitcast(value) => self.convert(Op::Bitcast, value, ty),
            Expression::Shuffle(shuffle, value, lane) => self.shuffle(shuffle, value, lane),
            Expression::Ballot { condition, word } => self.ballot(condition, word),
            Expression::SubgroupReduce(op, value) => self.reduce(op, value)?,
            Expression::SubgroupScan(value) => self.scan(value)?,
        })
    }

    pub(super) fn convert(&mut self, op: Op, value: Operand, to: impl Into<Scalar>) -> Word {
        let id = self.operand(value);
        self.module.convert(op, id, self.kernel.type_of(value), to)
    }

    fn first_coordinate(&mut self, built_in: BuiltIn) -> Word {
        let ty = self.module.vector(Type::U64, 3);
        let coordinates = self.module.built_in(built_in, ty);
        let x = self.module.element(coordinates, Type::U64, 0);
        self.module.compute(Op::UConvert, Type::U32, &[x])
    }

    fn unary(&mut self, op: Unary, ty: Type, value: Operand) -> Result<Word> {
        let value = self.operand(value);
        let module = &mut self.module;
        Ok(match op {
            Unary::Neg => module.compute(Op::FNegate, ty, &[value]),
            Unary::Not if ty == Type::Bool => self.negate(value),
            Unary::Not => module.compute(Op::Not, ty, &[value]),
            Unary::Abs => module.call(OpenCl::fabs, ty, &[value]),
            Unary::RoughRsqrt => module.call(OpenCl::rsqrt, ty, &[value]),
            Unary::RoughInverse => {
                let one = module.constant(ty, 1f32.to_bits().into());
                module.compute(Op::FDiv, ty, &[one, value])
            }
            Unary::RoughExp2 => module.call(OpenCl::exp2, ty, &[value]),
            Unary::Sqrt => module.call(OpenCl::sqrt, ty, &[value]),
            Unary::Floor => module.call(OpenCl::floor, ty, &[value]),
            Unary::Ceil => module.call(OpenCl::ceil, ty, &[value]),
            Unary::Trunc => module.call(OpenCl::trunc, ty, &[value]),
            Unary::Round => module.call(OpenCl::rint, ty, &[value]),
            Unary::CountOnes => module.call(OpenCl::popcount, ty, &[value]),
            Unary::LeadingZeros => module.call(OpenCl::clz, ty, &[value]),
            Unary::ReverseBits => self.reverse_bits(value),
            Unary::FromF16 => {
                let bits = module.compute(Op::UConvert, Scalar::Int(16), &[value]);
                let half = module.compute(Op::Bitcast, Scalar::Float(16), &[bits]);
                module.compute(Op::FConvert, ty, &[half])
            }
            Unary::ToF16 => {
                let half = module.compute(Op::FConvert, Scalar::Float(16), &[value]);
                let bits = module.compute(Op::Bitcast, Scalar::Int(16), &[half]);
                module.compute(Op::UConvert, ty, &[bits])
            }
            Unary::ToBf16 => return Err(unsupported(op, Type::F32)),
        })
    }

    /// Intel's graphics compiler 1.0.12504 (Debian 12's) can crash on `OpLogicalNot` of a comparison.
    fn negate(&mut self, condition: Word) -> Word {
        let no = self.module.constant(Type::Bool, 0);
        self.module.compute(Op::LogicalEqual, Type::Bool, &[condition, no])
    }

    /// Swaps ever larger neighbours, since `OpBitReverse` needs a capability that Level Zero does not promise.
    fn reverse_bits(&mut self, mut value: Word) -> Word {
        for distance in [1, 2, 4, 8, 16] {
            let (shift, low_halves) = (self.module.u32(distance), self.module.u32(u32::MAX / ((1 << distance) + 1)));
            let mut compute = |op, a, b| self.module.compute(op, Type::U32, &[a, b]);
            let (low, high) =
                (compute(Op::BitwiseAnd, value, low_halves), compute(Op::ShiftRightLogical, value, shift));
            let (up, down) = (compute(Op::ShiftLeftLogical, low, shift), compute(Op::BitwiseAnd, high, low_halves));
            value = compute(Op::BitwiseOr, up, down);
        }
        value
    }

    fn binary(&mut self, op: Binary, ty: Type, a: Operand, b: Operand) -> Word {
        // Compilers based on LLVM want a shift's count as wide as the value.
        let values = [self.operand(a), self.convert(Op::UConvert, b, ty)];
        let logical = |of_bools, of_integers| if ty == Type::Bool { of_bools } else { of_integers };
        let op = match op {
            Binary::Min => {
                return self.module.call(by_type(ty, OpenCl::fmin, OpenCl::s_min, OpenCl::u_min), ty, &values);
            }
            Binary::Max => {
                return self.module.call(by_type(ty, OpenCl::fmax, OpenCl::s_max, OpenCl::u_max), ty, &values);
            }
            // The same compiler takes `OpLogicalOr` of a value with itself for a reversal of bits, and crashes.
            Binary::Or if ty == Type::Bool => {
                let negated = values.map(|value| self.negate(value));
                let neither = self.module.compute(Op::LogicalAnd, ty, &negated);
                return self.negate(neither);
            }
            Binary::Add => by_type(ty, Op::FAdd, Op::IAdd, Op::IAdd),
            Binary::Sub => by_type(ty, Op::FSub, Op::ISub, Op::ISub),
            Binary::Mul => by_type(ty, Op::FMul, Op::IMul, Op::IMul),
            Binary::Div => by_type(ty, Op::FDiv, Op::SDiv, Op::UDiv),
            Binary::Rem => Op::UMod,
            Binary::And => logical(Op::LogicalAnd, Op::BitwiseAnd),
            Binary::Or => Op::BitwiseOr,
            Binary::Xor => logical(Op::LogicalNotEqual, Op::BitwiseXor),
            Binary::Shl => Op::ShiftLeftLogical,
            Binary::Shr if ty.is_signed() => Op::ShiftRightArithmetic,
            Binary::Shr => Op::ShiftRightLogical,
        };
        self.module.compute(op, ty, &values)
    }

    fn compare(&mut self, op: Compare, a: Operand, b: Operand) -> Word {
        let ty = self.kernel.type_of(a);
        let op = match op {
            Compare::Eq => by_type(ty, Op::FOrdEqual, Op::IEqual, Op::IEqual),
            Compare::Ne => by_type(ty, Op::FUnordNotEqual, Op::INotEqual, Op::INotEqual),
            Compare::Lt => by_type(ty, Op::FOrdLessThan, Op::SLessThan, Op::ULessThan),
            Compare::Le => by_type(ty, Op::FOrdLessThanEqual, Op::SLessThanEqual, Op::ULessThanEqual),
        };
        let values = [self.operand(a), self.operand(b)];
        self.module.compute(op, Type::Bool, &values)
    }
}
