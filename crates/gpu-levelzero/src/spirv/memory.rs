//! Loads, stores, atomics and barriers.

use gpu_core::Result;
use gpu_ir::code::{Atomic, Barrier, Memory, Operand, Place, Register, Type, Unit};
use rspirv::dr::{
    self,
    Operand::{IdRef, LiteralBit32},
};
use rspirv::spirv::{Capability, MemoryAccess, MemorySemantics, Op, Scope, StorageClass, Word};

use super::module::Scalar;
use super::{Emitter, unsupported};

fn stored_as(unit: Unit) -> Scalar {
    match unit {
        Unit::U8 | Unit::U16 => Scalar::Int(8 * unit.bytes()),
        Unit::Word(ty) => ty.into(),
    }
}

fn aligned(place: &Place, len: usize, flags: MemoryAccess) -> [dr::Operand; 2] {
    [(MemoryAccess::ALIGNED | flags).into(), LiteralBit32(place.unit.bytes() * len as u32)]
}

impl Emitter<'_> {
    /// A pointer to `len` elements.
    fn address(&mut self, place: &Place, len: usize) -> Word {
        let (class, start) = match place.memory {
            Memory::Buffer(index) => (StorageClass::CrossWorkgroup, self.buffers[index as usize]),
            Memory::Workgroup(index) => (StorageClass::Workgroup, self.workgroup_arrays[index as usize]),
            Memory::Private(index) => (StorageClass::Function, self.private_arrays[index as usize]),
        };
        // An access chain takes its index as signed.
        let index = self.convert(Op::UConvert, place.index, Type::U64);
        let [to_element, to_all] = [1, len].map(|len| {
            let pointee = self.module.vector(stored_as(place.unit), len);
            self.module.pointer(class, pointee)
        });
        let elements = match place.unit {
            Unit::U8 => start,
            _ => self.module.instruction(Op::Bitcast, to_element, [IdRef(start)]),
        };
        let first = self.module.instruction(Op::InBoundsPtrAccessChain, to_element, [elements, index].map(IdRef));
        if len == 1 { first } else { self.module.instruction(Op::Bitcast, to_all, [IdRef(first)]) }
    }

    pub(super) fn load(&mut self, results: &[Register], from: &Place) {
        let (stored, len) = (stored_as(from.unit), results.len());
        let (address, ty) = (self.address(from, len), self.module.vector(stored, len));
        let loaded = self.module.instruction(
            Op::Load,
            ty,
            [IdRef(address)].into_iter().chain(aligned(from, len, MemoryAccess::NONE)),
        );
        for (index, &result) in (0..).zip(results) {
            let element = if len == 1 { loaded } else { self.module.element(loaded, stored, index) };
            let value = self.module.convert(Op::UConvert, element, stored, from.unit.register());
            self.define(result, value);
        }
    }

    pub(super) fn store(&mut self, values: &[Operand], to: &Place) {
        let value = match *values {
            [value] => self.convert(Op::UConvert, value, stored_as(to.unit)),
            _ => self.pack(values, stored_as(to.unit)),
        };
        // Intel's CPU runtime turns a run of these into a `memset`, which it then vectorises wrongly.
        let may_fill = matches!((to.memory, values), (Memory::Private(_), [Operand::Constant(..)]));
        let flags = if may_fill { MemoryAccess::VOLATILE } else { MemoryAccess::NONE };
        let operands = [self.address(to, values.len()), value].map(IdRef);
        self.module.effect(Op::Store, operands.into_iter().chain(aligned(to, values.len(), flags)));
    }

    /// Inserts one by one, since Intel's older compilers take only constants in `OpCompositeConstruct`.
    pub(super) fn pack(&mut self, values: &[Operand], element: Scalar) -> Word {
        let ty = self.module.vector(element, values.len());
        (0..).zip(values).fold(self.module.undefined(ty), |vector, (index, &value)| {
            let operands = [IdRef(self.convert(Op::UConvert, value, element)), IdRef(vector), LiteralBit32(index)];
            self.module.instruction(Op::CompositeInsert, ty, operands)
        })
    }

    pub(super) fn atomic(&mut self, atomic: Atomic, at: &Place, value: Operand) -> Result<Word> {
        let ty = at.unit.register();
        let op = match atomic {
            Atomic::Add if ty.is_float() => Op::AtomicFAddEXT,
            _ if ty.is_float() => return Err(unsupported(format_args!("an atomic {atomic:?}"), ty)),
            Atomic::Load => Op::AtomicLoad,
            Atomic::Store => Op::AtomicStore,
            Atomic::Exchange => Op::AtomicExchange,
            Atomic::CompareExchange(_) => Op::AtomicCompareExchange,
            Atomic::Add => Op::AtomicIAdd,
            Atomic::Min if ty.is_signed() => Op::AtomicSMin,
            Atomic::Min => Op::AtomicUMin,
            Atomic::Max if ty.is_signed() => Op::AtomicSMax,
            Atomic::Max => Op::AtomicUMax,
            Atomic::And => Op::AtomicAnd,
            Atomic::Or => Op::AtomicOr,
            Atomic::Xor => Op::AtomicXor,
        };
        match ty {
            Type::F32 => self.module.require(Capability::AtomicFloat32AddEXT),
            Type::F64 => self.module.require(Capability::AtomicFloat64AddEXT),
            Type::I64 | Type::U64 => self.module.require(Capability::Int64Atomics),
            _ => {}
        }
        let scope = if matches!(at.memory, Memory::Buffer(_)) { Scope::Device } else { Scope::Workgroup };
        let (scope, relaxed) = (self.module.u32(scope as u32), self.module.u32(MemorySemantics::RELAXED.bits()));
        let (address, value) = (self.address(at, 1), self.operand(value));
        Ok(match atomic {
            Atomic::Load => self.module.compute(op, ty, &[address, scope, relaxed]),
            Atomic::Store => {
                self.module.effect(op, [address, scope, relaxed, value].map(IdRef));
                value
            }
            Atomic::CompareExchange(expected) => {
                let expected = self.operand(expected);
                self.module.compute(op, ty, &[address, scope, relaxed, relaxed, value, expected])
            }
            _ => self.module.compute(op, ty, &[address, scope, relaxed, value]),
        })
    }

    pub(super) fn barrier(&mut self, barrier: Barrier) {
        let mut semantics = MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
        semantics.set(MemorySemantics::CROSS_WORKGROUP_MEMORY, barrier == Barrier::Storage);
        let scope = if barrier == Barrier::Subgroup { Scope::Subgroup } else { Scope::Workgroup };
        let (scope, semantics) = (self.module.u32(scope as u32), self.module.u32(semantics.bits()));
        if barrier == Barrier::Subgroup && (self.kernel.partial_subgroups || self.kernel.subgroup_size.is_none()) {
            // A control barrier needs every lane. The active ones run in step, so ordering their accesses is enough.
            self.module.effect(Op::MemoryBarrier, [scope, semantics].map(IdRef));
        } else {
            self.module.effect(Op::ControlBarrier, [scope, scope, semantics].map(IdRef));
        }
    }
}
