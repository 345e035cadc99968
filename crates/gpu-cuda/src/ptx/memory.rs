//! Buffers and arrays: their declarations, addresses and accesses.

use std::collections::HashMap;

use gpu_ir::code::{
    Array, Atomic, Binary, Expression, Instruction, Kernel, Memory, Operand, Place, Register, Type, Unit,
};

use super::syntax::{Name, bits, typed};
use super::{Emitter, dynamic_shared_bytes};

/// The registers that are another operand plus a small constant. In a workgroup index the constant becomes the
/// access's displacement, which the compiler finds only now and then; a tiled kernel has dozens in its inner loop.
pub(super) struct Displacements(HashMap<Operand, (Operand, u64)>);

impl Displacements {
    pub fn of(kernel: &Kernel) -> Self {
        let mut found = Self(HashMap::new());
        kernel.for_each_instruction(|instruction| {
            if let Instruction::Let(sum, Expression::Binary(Binary::Add, a, b)) = *instruction
                && let (rest, Operand::Constant(Type::U32, constant)) | (Operand::Constant(Type::U32, constant), rest) =
                    (a, b)
                && let (base, earlier) = found.split(rest)
                && earlier + constant < 1 << 16
            {
                found.0.insert(Operand::Register(sum), (base, earlier + constant));
            }
        });
        found
    }

    fn split(&self, index: Operand) -> (Operand, u64) {
        self.0.get(&index).copied().unwrap_or((index, 0))
    }
}

impl Emitter<'_> {
    /// Puts the start of each buffer and array in a register named after it.
    pub(super) fn declare_memory(&mut self) {
        let kernel = self.kernel;
        for i in 0..kernel.buffers.len() {
            put!(self, ".reg .b64 %global{i}");
            put!(self, "ld.param.u64 %global{i}, [buffer{i}]");
            put!(self, "cvta.to.global.u64 %global{i}, %global{i}");
        }
        // Swizzled arrays are whole periods, so at the front they all stay aligned.
        let mut arrays: Vec<_> = (0..).zip(&kernel.workgroup_arrays).collect();
        arrays.sort_by_key(|&(i, _)| !self.swizzled.contains(&Memory::Workgroup(i)));
        let (mut start, is_dynamic) = (0, dynamic_shared_bytes(kernel) > 0);
        for (i, array) in arrays {
            put!(self, ".reg .b32 %shared{i}");
            if is_dynamic {
                put!(self, "mov.u32 %shared{i}, dynamic_shared");
                put!(self, "add.u32 %shared{i}, %shared{i}, {start}");
                start += bytes_of(array);
            } else {
                put!(self, ".shared .align 16 .b8 shared{i}[{}]", bytes_of(array));
                put!(self, "mov.u32 %shared{i}, shared{i}");
            }
        }
        for (i, array) in kernel.private_arrays.iter().enumerate() {
            put!(self, ".reg .b64 %local{i}");
            put!(self, ".local .align 16 .b8 local{i}[{}]", bytes_of(array));
            put!(self, "mov.u64 %local{i}, local{i}");
        }
    }

    pub(super) fn load(&mut self, results: &[Register], from: Place, streaming: bool) {
        let address = self.address(from);
        let constant = matches!(from.memory, Memory::Buffer(i) if !self.kernel.buffers[i as usize].written);
        let cache = if constant { ".nc" } else { "" };
        let (shape, results) = vector(from.unit, results.iter().map(|&result| self.register(result)));
        put!(self, "ld.{}{}{cache}.{shape} {results}, [{address}]", space(from), hint(from, streaming));
    }

    pub(super) fn store(&mut self, values: &[Operand], to: Place, streaming: bool) {
        let address = self.address(to);
        let (shape, values) = vector(to.unit, values.iter().map(|&value| self.operand(value)));
        put!(self, "st.{}{}.{shape} [{address}], {values}", space(to), hint(to, streaming));
    }

    /// `atom` is relaxed and coherent across the device by default.
    pub(super) fn atomic(&mut self, result: Register, op: Atomic, at: Place, value: Operand) {
        let (address, space, order) = (self.address(at), space(at), self.relaxed(at));
        let (result, value, ty) = (self.register(result), self.operand(value), at.unit.register());
        let (name, suffix) = match op {
            Atomic::Load => return put!(self, "ld.{order}.{space}.{} {result}, [{address}]", typed(ty)),
            Atomic::Store => return put!(self, "st.{order}.{space}.{} [{address}], {value}", typed(ty)),
            Atomic::CompareExchange(expected) => {
                let expected = self.operand(expected);
                return put!(self, "atom.{space}.cas.{} {result}, [{address}], {expected}, {value}", bits(ty));
            }
            Atomic::Exchange => ("exch", bits(ty)),
            // There is no `add.s64`.
            Atomic::Add if ty.is_integer() => ("add", typed(ty.unsigned())),
            Atomic::Add => ("add", typed(ty)),
            Atomic::Min => ("min", typed(ty)),
            Atomic::Max => ("max", typed(ty)),
            Atomic::And => ("and", bits(ty)),
            Atomic::Or => ("or", bits(ty)),
            Atomic::Xor => ("xor", bits(ty)),
        };
        put!(self, "atom.{space}.{name}.{suffix} {result}, [{address}], {value}");
    }

    /// What makes a load or store atomic. Scopes came with sm_70.
    fn relaxed(&self, at: Place) -> &'static str {
        match at.memory {
            _ if self.sm < 70 => "volatile",
            Memory::Buffer(_) => "relaxed.gpu",
            Memory::Workgroup(_) | Memory::Private(_) => "relaxed.cta",
        }
    }

    /// Computes a place's address, and gives its operand. The compiler makes one `IMAD.WIDE` of
    /// `mul.wide` and `add`, but up to four instructions of a `mad.wide`.
    pub(super) fn address(&mut self, place: Place) -> String {
        let (address, width, number, (index, displacement)) = match place.memory {
            Memory::Workgroup(number) => ("%offset", 32, number, self.displacements.split(place.index)),
            // A 32-bit sum may wrap where the address would not, so it stays whole.
            Memory::Buffer(number) | Memory::Private(number) => ("%address", 64, number, (place.index, 0)),
        };
        let (index, size) = (self.operand(index), u64::from(place.unit.bytes()));
        if index.ty().bytes() * 8 < width {
            put!(self, "mul.wide.u32 {address}, {index}, {size}");
        } else {
            put!(self, "shl.b{width} {address}, {index}, {}", size.ilog2());
        }
        put!(self, "add.u{width} {address}, %{}{number}, {address}", space(place));
        if displacement == 0 { address.into() } else { format!("{address}+{}", displacement * size) }
    }
}

fn bytes_of(array: &Array) -> u64 {
    u64::from(array.len) * u64::from(array.ty.bytes())
}

fn space(place: Place) -> &'static str {
    match place.memory {
        Memory::Buffer(_) => "global",
        Memory::Workgroup(_) => "shared",
        Memory::Private(_) => "local",
    }
}

fn hint(place: Place, streaming: bool) -> &'static str {
    if streaming && matches!(place.memory, Memory::Buffer(_)) { ".cs" } else { "" }
}

/// The type suffix and the operand of an access to one element or several.
fn vector(unit: Unit, elements: impl Iterator<Item = Name>) -> (String, String) {
    let ty = match unit {
        Unit::U8 => "u8",
        Unit::U16 => "u16",
        Unit::Word(ty) => typed(ty),
    };
    match elements.map(|element| element.to_string()).collect::<Vec<_>>().as_slice() {
        [single] => (ty.into(), single.clone()),
        several => (format!("v{}.{ty}", several.len()), format!("{{{}}}", several.join(", "))),
    }
}
