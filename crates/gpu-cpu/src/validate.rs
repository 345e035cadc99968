//! Refuses a kernel that asks for more than its target has, as a GPU's compiler would.

use gpu_ir::Target;
use gpu_ir::code::{Atomic, Expression, Instruction, Kernel, MAX_ARGUMENTS, Memory, Place, Type, Unary, Unit};

use crate::analysis::{crosses_lanes, operands};

/// The error is what the target lacks.
type Verdict = Result<(), &'static str>;

fn need(present: bool, what: &'static str) -> Verdict {
    if present { Ok(()) } else { Err(what) }
}

pub fn validate(kernel: &Kernel, target: &Target) -> Verdict {
    need((1..=target.max_workgroup_size).contains(&kernel.workgroup_size), "workgroups of its size")?;
    need(kernel.workgroup_bytes() <= target.workgroup_memory.into(), "more workgroup memory")?;
    need(kernel.buffers.len() <= target.max_buffers as usize, "more buffers")?;
    need(kernel.arguments.len() <= MAX_ARGUMENTS, "more arguments")?;
    need(target.f64 || !kernel.registers.contains(&Type::F64), "f64")?;
    if let Some(width) = kernel.subgroup_size {
        let is_offered = width == target.subgroup_size || target.matrix_units.iter().any(|unit| unit.lanes == width);
        need(is_offered && width > 1, "subgroups of its width")?;
        need(kernel.partial_subgroups || kernel.workgroup_size.is_multiple_of(width), "whole subgroups")?;
    }
    let mut verdict = Ok(());
    kernel.for_each_instruction(|each| verdict = verdict.and_then(|()| instruction(each, kernel, target)));
    verdict
}

fn instruction(instruction: &Instruction, kernel: &Kernel, target: &Target) -> Verdict {
    match *instruction {
        Instruction::Let(_, ref computed) => expression(computed, kernel, target),
        Instruction::Load { ref results, from, .. } => access(from, results.len(), target),
        Instruction::Store { ref values, to, .. } => writable(to, kernel).and(access(to, values.len(), target)),
        Instruction::Atomic { op, at, .. } => writable(at, kernel).and(atomic(op, at, target)),
        _ => Ok(()),
    }
}

fn expression(expression: &Expression, kernel: &Kernel, target: &Target) -> Verdict {
    need(target.f64 || operands(expression).into_iter().all(|operand| kernel.type_of(operand) != Type::F64), "f64")?;
    need(kernel.subgroup_size.is_some() || !crosses_lanes(expression), "subgroups")?;
    match expression {
        Expression::Unary(Unary::FromF16 | Unary::ToF16, _) => need(target.f16_conversion, "f16 conversion"),
        Expression::Unary(Unary::ToBf16, _) => need(target.bf16_conversion, "bf16 conversion"),
        Expression::SubgroupReduce(..) | Expression::SubgroupScan(_) => {
            need(target.subgroup_arithmetic, "subgroup arithmetic")
        }
        _ => Ok(()),
    }
}

fn writable(place: Place, kernel: &Kernel) -> Verdict {
    let constant = matches!(place.memory, Memory::Buffer(buffer) if !kernel.buffers[buffer as usize].written);
    need(!constant, "writes to a constant buffer")
}

fn access(place: Place, count: usize, target: &Target) -> Verdict {
    let most = match (place.unit, place.memory) {
        (Unit::U8 | Unit::U16, _) | (_, Memory::Private(_)) => 1,
        (Unit::Word(ty), _) => 16 / ty.bytes() as usize,
    };
    need(count.is_power_of_two() && count <= most, "vectors of that length")?;
    match place.unit {
        Unit::U8 => need(target.byte_access, "byte access"),
        Unit::U16 => need(target.half_access, "16-bit access"),
        Unit::Word(ty) => need(target.f64 || ty != Type::F64, "f64"),
    }
}

fn atomic(op: Atomic, at: Place, target: &Target) -> Verdict {
    let present = match (at.memory, at.unit) {
        (Memory::Private(_), _) => false,
        (_, Unit::Word(Type::I32 | Type::U32)) => true,
        (Memory::Buffer(_), Unit::Word(Type::I64 | Type::U64)) => target.atomics64,
        (Memory::Workgroup(_), Unit::Word(Type::I64 | Type::U64)) => target.workgroup_atomics64,
        (Memory::Buffer(_), Unit::Word(Type::F32)) => op == Atomic::Add && target.f32_atomic_add,
        (Memory::Buffer(_), Unit::Word(Type::F64)) => op == Atomic::Add && target.f64_atomic_add,
        _ => false,
    };
    need(present, "atomics of that type")
}

#[cfg(test)]
mod tests {
    use gpu_core::Backend;
    use gpu_ir::internal::{Format, Options, buffer, build};
    use gpu_ir::{Array, Value, local_id, subgroup};

    use super::*;

    #[test]
    fn names_what_a_lesser_target_lacks() {
        let host = crate::Cpu::devices().unwrap().remove(0).target;
        let lack = |body: fn()| {
            let options = Options { name: "probe", target: &host, workgroup_size: 64, wide: false, checked: false };
            let kernel = build(options, body).unwrap();
            assert_eq!(validate(&kernel, &host), Ok(()));
            validate(&kernel, &Target::MINIMAL).unwrap_err()
        };
        fn tensor(format: Format) -> Array<gpu_ir::internal::Dyn> {
            buffer(0, format, Value::from(0), Value::from(1), true)
        }
        assert_eq!(lack(|| _ = local_id().cast::<f64>()), "f64");
        assert_eq!(lack(|| _ = local_id().cast::<half::f16>()), "f16 conversion");
        assert_eq!(lack(|| _ = subgroup::sum(local_id())), "subgroups of its width");
        assert_eq!(lack(|| _ = Array::<u32>::workgroup(5000)), "more workgroup memory");
        assert_eq!(lack(|| _ = tensor(Format::Bool).load(0)), "byte access");
        assert_eq!(lack(|| _ = tensor(Type::F32.into()).atomic_add(0, 1.0)), "atomics of that type");
    }
}
