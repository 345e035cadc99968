//! The IR as WGSL. What WGSL cannot say is left to [`spirv`](crate::spirv).

mod access;
mod expression;
mod index;
mod matrix;

use std::collections::{BTreeSet, HashSet};

use gpu_core::Result;
use gpu_ir::code::{Barrier, Instruction, Kernel, MatrixUnit, Memory, Register, Role, Type};

use self::access::Shape;
pub use self::access::View;
use self::expression::Constants;
use self::index::Arithmetic;
use crate::arguments::ArgumentLayout;

pub struct Shader {
    pub source: String,
    /// The storage variables, in the order of their WGSL bindings.
    pub views: Vec<View>,
    /// The Vulkan binding of spilled arguments. Their WGSL binding comes after the views.
    pub spill_binding: u32,
    /// What its cooperative matrices stand for.
    pub matrix_unit: Option<MatrixUnit>,
    pub for_lavapipe: bool,
}

pub fn emit(kernel: &Kernel, arguments: &ArgumentLayout) -> Result<Shader> {
    let mut emitter = Emitter {
        kernel,
        workgroup_shapes: access::workgroup_shapes(kernel),
        float_arrays: access::float_arrays(kernel),
        arithmetic: Arithmetic::new(kernel),
        views: Vec::new(),
        constants: Constants::default(),
        extensions: BTreeSet::new(),
        has_storage_barrier: false,
        body: String::new(),
        depth: 0,
    };
    emitter.block(&kernel.body)?;

    let mut lines = vec![format!("// {}", kernel.name)];
    let has_f64 = kernel.registers.iter().chain(&kernel.variables).any(|&ty| ty == Type::F64);
    if has_f64 || emitter.constants.has_f64() {
        emitter.extensions.insert("wgpu_f64");
    }
    lines.extend(emitter.extensions.iter().map(|name| format!("enable {name};")));
    lines.extend(emitter.memory_declarations());
    lines.extend(argument_declarations(arguments, emitter.views.len()));
    lines.push(format!("\n@compute @workgroup_size({})", kernel.workgroup_size));
    lines.push(entry_point(kernel));
    lines.extend(emitter.constants.declarations().chain(local_declarations(kernel)).map(|line| format!("  {line}")));
    let source = format!("{}\n{}}}\n", lines.join("\n"), emitter.body);
    Ok(Shader {
        source,
        views: emitter.views,
        spill_binding: kernel.buffers.len() as u32,
        matrix_unit: kernel.opaque_unit,
        for_lavapipe: false,
    })
}

fn type_name(ty: Type) -> &'static str {
    match ty {
        Type::Bool => "bool",
        Type::I32 => "i32",
        Type::U32 => "u32",
        Type::I64 => "i64",
        Type::U64 => "u64",
        Type::F32 => "f32",
        Type::F64 => "f64",
    }
}

fn argument_declarations(layout: &ArgumentLayout, binding: usize) -> Vec<String> {
    if layout.members.is_empty() {
        return Vec::new();
    }
    let members: Vec<_> = layout.members.iter().map(|&(at, ty)| format!("a{at}: {}", type_name(ty))).collect();
    let variable =
        if layout.spilled { format!("@group(0) @binding({binding}) var<uniform>") } else { "var<immediate>".into() };
    vec![format!("struct Arguments {{ {} }}", members.join(", ")), format!("{variable} arguments: Arguments;")]
}

fn entry_point(kernel: &Kernel) -> String {
    let start = "fn main(@builtin(workgroup_id) group: vec3<u32>";
    match kernel.subgroup_size {
        None => format!("{start}, @builtin(local_invocation_index) local_id: u32) {{"),
        // Vulkan does not promise that a subgroup's invocations have consecutive indices.
        Some(size) => format!(
            "{start}, @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_invocation_id) lane: u32) {{\n  \
             let local_id = subgroup * {size}u + lane;"
        ),
    }
}

fn local_declarations(kernel: &Kernel) -> impl Iterator<Item = String> {
    let variables = kernel.variables.iter().enumerate().map(|(n, &ty)| format!("var v{n}: {};", type_name(ty)));
    let arrays = kernel.private_arrays.iter().enumerate();
    let sums = kernel.slots.iter().enumerate().filter(|&(_, &role)| role == Role::Sums);
    let matrices = sums.map(|(n, _)| format!("var m{n}: {};", matrix::SUMS));
    variables
        .chain(matrices)
        .chain(arrays.map(|(n, array)| format!("var p{n}: array<{}, {}>;", type_name(array.ty), array.len)))
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    workgroup_shapes: Vec<Shape>,
    float_arrays: HashSet<Memory>,
    arithmetic: Arithmetic,
    views: Vec<View>,
    constants: Constants,
    extensions: BTreeSet<&'static str>,
    has_storage_barrier: bool,
    body: String,
    depth: usize,
}

impl Emitter<'_> {
    fn line(&mut self, text: &str) {
        self.body.extend(std::iter::repeat_n("  ", self.depth).chain([text, "\n"]));
    }

    fn define(&mut self, register: Register, value: &str) {
        self.line(&format!("let r{} = {value};", register.0));
    }

    fn block(&mut self, instructions: &[Instruction]) -> Result<()> {
        self.depth += 1;
        instructions.iter().try_for_each(|instruction| self.instruction(instruction))?;
        self.depth -= 1;
        Ok(())
    }

    fn instruction(&mut self, instruction: &Instruction) -> Result<()> {
        match instruction {
            Instruction::Let(register, expression) => {
                let value = self.expression(expression, self.kernel.registers[register.0 as usize])?;
                self.define(*register, &value);
            }
            Instruction::Set(variable, value) => {
                let value = self.operand(*value);
                self.line(&format!("v{} = {value};", variable.0));
            }
            Instruction::Load { results, from, streaming } => self.load(results, from, *streaming),
            Instruction::Store { values, to, streaming } => self.store(values, to, *streaming),
            Instruction::Atomic { result, op, at, value } => self.atomic(*result, *op, at, *value),
            Instruction::Barrier(Barrier::Subgroup) => self.line("subgroupBarrier();"),
            Instruction::Barrier(Barrier::Workgroup) => self.line("workgroupBarrier();"),
            Instruction::Barrier(Barrier::Storage) => {
                self.has_storage_barrier = true;
                self.line("storageBarrier();");
                self.line("workgroupBarrier();");
            }
            Instruction::Matrix(step) => self.matrix_step(step)?,
            Instruction::If { condition, then, otherwise } => {
                let condition = self.operand(*condition);
                self.line(&format!("if {condition} {{"));
                self.block(then)?;
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise)?;
                }
                self.line("}");
            }
            Instruction::Loop(body) => {
                self.line("loop {");
                self.block(body)?;
                self.line("}");
            }
            Instruction::Break => self.line("break;"),
            Instruction::Return => self.line("return;"),
        }
        Ok(())
    }
}
