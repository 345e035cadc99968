//! A module with one kernel, under construction. Types, constants and capabilities are declared at first use.

use std::collections::{BTreeSet, HashMap};

use gpu_ir::code::{Array, Type};
use rspirv::binary::Assemble;
use rspirv::dr::{self, Builder, Operand};
use rspirv::spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, FunctionControl, LinkageType,
    MemoryModel, Op, OpenclStd100Op as OpenCl, StorageClass, Word,
};

/// A SPIR-V scalar type, with its bits. Integers have no sign here: the instructions do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Scalar {
    Bool,
    Int(u32),
    Float(u32),
}

impl From<Type> for Scalar {
    fn from(ty: Type) -> Self {
        match ty {
            Type::Bool => Self::Bool,
            Type::F32 | Type::F64 => Self::Float(8 * ty.bytes()),
            _ => Self::Int(8 * ty.bytes()),
        }
    }
}

pub(super) struct Module {
    /// Holds all but the function, which is put together at the end.
    builder: Builder,
    opencl_std: Word,
    capabilities: BTreeSet<Capability>,
    scalars: HashMap<Scalar, Word>,
    constants: HashMap<(Scalar, u64), Word>,
    built_ins: Vec<(BuiltIn, Word)>,
    imports: HashMap<String, Word>,
    parameters: Vec<dr::Instruction>,
    /// The function's instructions, labels included.
    code: Vec<dr::Instruction>,
}

impl Module {
    pub fn new() -> Self {
        let mut builder = Builder::new();
        builder.set_version(1, 3);
        builder.memory_model(AddressingModel::Physical64, MemoryModel::OpenCL);
        Self {
            opencl_std: builder.ext_inst_import("OpenCL.std"),
            builder,
            capabilities: [Capability::Addresses, Capability::Kernel, Capability::Int64].into(),
            scalars: HashMap::new(),
            constants: HashMap::new(),
            built_ins: Vec::new(),
            imports: HashMap::new(),
            parameters: Vec::new(),
            code: Vec::new(),
        }
    }

    pub fn finish(mut self, name: &str, modes: Vec<(ExecutionMode, Vec<u32>)>) -> Vec<u32> {
        let builder = &mut self.builder;
        let extensions: BTreeSet<_> = self.capabilities.iter().copied().filter_map(extension_of).collect();
        self.capabilities.into_iter().for_each(|capability| builder.capability(capability));
        extensions.into_iter().for_each(|extension| builder.extension(extension));

        let (function, void) = (builder.id(), builder.type_void());
        let signature = builder.type_function(void, self.parameters.iter().filter_map(|each| each.result_type));
        let interface: Vec<_> = self.built_ins.iter().map(|&(_, variable)| variable).collect();
        builder.entry_point(ExecutionModel::Kernel, function, name, interface);
        modes.into_iter().for_each(|(mode, values)| builder.execution_mode(function, mode, values));

        let operands = vec![FunctionControl::NONE.into(), Operand::IdRef(signature)];
        let start = dr::Instruction::new(Op::Function, Some(void), Some(function), operands);
        let end = dr::Instruction::new(Op::FunctionEnd, None, None, vec![]);
        let mut words = self.builder.module().assemble();
        for instruction in [start].iter().chain(&self.parameters).chain(&self.code).chain([&end]) {
            instruction.assemble_into(&mut words);
        }
        words
    }

    pub fn id(&mut self) -> Word {
        self.builder.id()
    }

    pub fn require(&mut self, capability: Capability) {
        self.capabilities.insert(capability);
    }

    pub fn decorate(&mut self, target: Word, decoration: Decoration, value: Operand) {
        self.builder.decorate(target, decoration, [value]);
    }

    pub fn scalar(&mut self, scalar: impl Into<Scalar>) -> Word {
        let scalar = scalar.into();
        *self.scalars.entry(scalar).or_insert_with(|| {
            self.capabilities.extend(match scalar {
                Scalar::Int(8) => Some(Capability::Int8),
                Scalar::Int(16) => Some(Capability::Int16),
                Scalar::Float(16) => Some(Capability::Float16),
                Scalar::Float(64) => Some(Capability::Float64),
                _ => None,
            });
            match scalar {
                Scalar::Bool => self.builder.type_bool(),
                Scalar::Int(bits) => self.builder.type_int(bits, 0),
                Scalar::Float(bits) => self.builder.type_float(bits, None),
            }
        })
    }

    /// The scalar itself for a length of 1.
    pub fn vector(&mut self, scalar: impl Into<Scalar>, len: usize) -> Word {
        let element = self.scalar(scalar);
        if len == 1 { element } else { self.builder.type_vector(element, len as u32) }
    }

    pub fn pointer(&mut self, class: StorageClass, pointee: Word) -> Word {
        self.builder.type_pointer(None, class, pointee)
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Word {
        let type_id = self.scalar(ty);
        *self.constants.entry((ty.into(), bits)).or_insert_with(|| match ty.bytes() {
            1 if bits == 0 => self.builder.constant_false(type_id),
            1 => self.builder.constant_true(type_id),
            4 => self.builder.constant_bit32(type_id, bits as u32),
            _ => self.builder.constant_bit64(type_id, bits),
        })
    }

    pub fn u32(&mut self, value: u32) -> Word {
        self.constant(Type::U32, value.into())
    }

    pub fn undefined(&mut self, ty: Word) -> Word {
        self.builder.undef(ty, None)
    }

    pub fn parameter(&mut self, ty: Word) -> Word {
        let id = self.id();
        self.parameters.push(dr::Instruction::new(Op::FunctionParameter, Some(ty), Some(id), vec![]));
        id
    }

    /// Those of the class `Function` must come before any other instruction.
    pub fn variable(&mut self, class: StorageClass, ty: Word) -> Word {
        let pointer = self.pointer(class, ty);
        match class {
            StorageClass::Function => self.instruction(Op::Variable, pointer, [class.into()]),
            _ => self.builder.variable(pointer, None, class, None),
        }
    }

    pub fn array(&mut self, class: StorageClass, array: Array) -> Word {
        let (element, len) = (self.scalar(array.ty), self.u32(array.len));
        let ty = self.builder.type_array(element, len);
        let variable = self.variable(class, ty);
        self.decorate(variable, Decoration::Alignment, Operand::LiteralBit32(16));
        variable
    }

    /// Loads a built-in variable of this type.
    pub fn built_in(&mut self, built_in: BuiltIn, ty: Word) -> Word {
        let declared = self.built_ins.iter().find(|(other, _)| *other == built_in).map(|&(_, variable)| variable);
        let variable = declared.unwrap_or_else(|| {
            let variable = self.variable(StorageClass::Input, ty);
            self.decorate(variable, Decoration::BuiltIn, built_in.into());
            self.builder.decorate(variable, Decoration::Constant, []);
            self.built_ins.push((built_in, variable));
            variable
        });
        self.instruction(Op::Load, ty, [Operand::IdRef(variable)])
    }

    /// A function of these types that the driver's compiler supplies.
    pub fn import(&mut self, name: &str, result: Word, parameters: &[Word]) -> Word {
        self.require(Capability::Linkage);
        let builder = &mut self.builder;
        *self.imports.entry(name.into()).or_insert_with(|| {
            let (id, signature) = (builder.id(), builder.type_function(result, parameters.iter().copied()));
            builder.decorate(id, Decoration::LinkageAttributes, [name.into(), LinkageType::Import.into()]);
            let operands = vec![FunctionControl::NONE.into(), Operand::IdRef(signature)];
            let mut parameter = |&ty| dr::Instruction::new(Op::FunctionParameter, Some(ty), Some(builder.id()), vec![]);
            let function = dr::Function {
                def: Some(dr::Instruction::new(Op::Function, Some(result), Some(id), operands)),
                parameters: parameters.iter().map(&mut parameter).collect(),
                blocks: Vec::new(),
                end: Some(dr::Instruction::new(Op::FunctionEnd, None, None, vec![])),
            };
            builder.module_mut().functions.push(function);
            id
        })
    }

    pub fn label(&mut self, label: Word) {
        self.code.push(dr::Instruction::new(Op::Label, None, Some(label), vec![]));
    }

    pub fn jump(&mut self, label: Word) {
        self.effect(Op::Branch, [Operand::IdRef(label)]);
    }

    /// Appends an instruction without a result.
    pub fn effect(&mut self, op: Op, operands: impl IntoIterator<Item = Operand>) {
        self.code.push(dr::Instruction::new(op, None, None, operands.into_iter().collect()));
    }

    /// Appends an instruction, and gives its result.
    pub fn instruction(&mut self, op: Op, ty: Word, operands: impl IntoIterator<Item = Operand>) -> Word {
        let id = self.id();
        self.code.push(dr::Instruction::new(op, Some(ty), Some(id), operands.into_iter().collect()));
        id
    }

    /// Appends an instruction from values to a scalar.
    pub fn compute(&mut self, op: Op, result: impl Into<Scalar>, values: &[Word]) -> Word {
        let ty = self.scalar(result);
        self.instruction(op, ty, values.iter().copied().map(Operand::IdRef))
    }

    /// Appends an instruction of the set `OpenCL.std`.
    pub fn call(&mut self, function: OpenCl, result: Type, values: &[Word]) -> Word {
        let ty = self.scalar(result);
        let head = [Operand::IdRef(self.opencl_std), Operand::LiteralExtInstInteger(function as u32)];
        self.instruction(Op::ExtInst, ty, head.into_iter().chain(values.iter().copied().map(Operand::IdRef)))
    }

    pub fn element(&mut self, vector: Word, result: impl Into<Scalar>, index: u32) -> Word {
        let ty = self.scalar(result);
        self.instruction(Op::CompositeExtract, ty, [Operand::IdRef(vector), Operand::LiteralBit32(index)])
    }

    /// Converts with `op`, unless the two types are one to SPIR-V.
    pub fn convert(&mut self, op: Op, value: Word, from: impl Into<Scalar>, to: impl Into<Scalar>) -> Word {
        let to = to.into();
        if from.into() == to { value } else { self.compute(op, to, &[value]) }
    }
}

fn extension_of(capability: Capability) -> Option<&'static str> {
    match capability {
        Capability::SubgroupShuffleINTEL => Some("SPV_INTEL_subgroups"),
        Capability::AtomicFloat32AddEXT | Capability::AtomicFloat64AddEXT => Some("SPV_EXT_shader_atomic_float_add"),
        _ => None,
    }
}
