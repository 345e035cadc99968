//! The IR as PTX, one instruction at a time. The driver's compiler optimises.

/// Appends one instruction or declaration to an [`Emitter`]'s text.
macro_rules! put {
    ($emitter:expr, $($format:tt)+) => {
        $emitter.text.push_str(&format!("    {};\n", format_args!($($format)+)))
    };
}

mod expression;
mod matrix;
mod memory;
mod pipeline;
mod syntax;

use gpu_core::{Error, ErrorKind, Result};
use gpu_ir::code::{Barrier, Instruction, Kernel, Memory, Operand, Register, Variable};

use self::matrix::{SWIZZLE_PERIOD, swizzled_arrays};
use self::memory::Displacements;
use self::syntax::{Name, bits, typed};
use crate::architecture::{STATIC_SHARED_BYTES, max_resident_groups, ptx_dialect};

/// The PTX of a kernel that was built for [`target(sm)`](crate::target).
///
/// # Errors
/// If `sm` is older than this backend supports.
pub fn emit(kernel: &Kernel, sm: u32) -> Result<String> {
    let (version, target) =
        ptx_dialect(sm).ok_or_else(|| Error::new(ErrorKind::Unsupported, format!("sm_{sm} is older than sm_60")))?;
    let mut emitter = Emitter::new(kernel, sm);
    let (version, own) = if emitter.swizzled.is_empty() { (version, "") } else { ("8.0", "a") };
    emitter.text = format!(".version {version}\n.target sm_{target}{own}\n.address_size 64\n\n");
    emitter.signature();
    emitter.text.push_str("{\n");
    emitter.declare_registers();
    emitter.declare_memory();
    emitter.block(&kernel.body);
    put!(emitter, "ret");
    Ok(emitter.text + "}\n")
}

/// The twin of an sm_90 kernel from [`emit`] that a graph may start before the kernel ahead of it has ended. Its first
/// instruction waits for that one, whose writes are then visible. It has no `.nc` loads, which are only for memory
/// that nothing writes from the kernel's start on.
pub(crate) fn starting_early(ptx: &str) -> String {
    ptx.replacen("\n{\n", "\n{\n    griddepcontrol.wait;\n", 1).replace(".nc.", ".")
}

/// The name of the kernel's function in its module, which profilers show.
pub(crate) fn entry_name(kernel: &Kernel) -> String {
    format!("k_{}", kernel.name)
}

/// The workgroup memory that each launch must ask for: all of it, if it is too much to declare, or must be aligned.
pub(crate) fn dynamic_shared_bytes(kernel: &Kernel) -> u32 {
    let bytes = u32::try_from(kernel.workgroup_bytes()).unwrap_or(u32::MAX);
    if bytes > STATIC_SHARED_BYTES || !swizzled_arrays(kernel).is_empty() { bytes } else { 0 }
}

struct Emitter<'a> {
    kernel: &'a Kernel,
    sm: u32,
    displacements: Displacements,
    swizzled: Vec<Memory>,
    text: String,
    labels: u32,
    /// The label after each loop around the current instruction, innermost last.
    loop_exits: Vec<u32>,
}

impl<'a> Emitter<'a> {
    fn new(kernel: &'a Kernel, sm: u32) -> Self {
        let (displacements, swizzled) = (Displacements::of(kernel), swizzled_arrays(kernel));
        Self { kernel, sm, displacements, swizzled, text: String::new(), labels: 0, loop_exits: Vec::new() }
    }

    fn signature(&mut self) {
        let kernel = self.kernel;
        if dynamic_shared_bytes(kernel) > 0 {
            let alignment = if self.swizzled.is_empty() { 16 } else { SWIZZLE_PERIOD };
            self.text += &format!(".extern .shared .align {alignment} .b8 dynamic_shared[];\n\n");
        }
        let maps = (0..kernel.maps.len()).map(|i| format!(".align 64 .b8 map{i}[128]"));
        let buffers = (0..kernel.buffers.len()).map(|i| format!(".u64 buffer{i}"));
        let arguments = kernel.arguments.iter().enumerate().map(|(i, &ty)| format!(".{} argument{i}", typed(ty)));
        let lines = maps.chain(buffers).chain(arguments).map(|parameter| format!("\n    .param {parameter}"));
        let parameters = lines.collect::<Vec<_>>().join(",");
        self.text += &format!(".visible .entry {}({parameters}\n)\n", entry_name(kernel));
        self.text += &format!(".reqntid {}, 1, 1\n", kernel.workgroup_size);
        if let Some(size) = kernel.cluster_size {
            self.text += &format!(".explicitcluster\n.reqnctapercluster {size}, 1, 1\n");
        }
        if let Some(groups) = kernel.resident_groups {
            let groups = groups.min(max_resident_groups(self.sm, kernel.workgroup_size)).max(1);
            self.text += &format!(".minnctapersm {groups}\n");
        }
    }

    /// Every class is declared for every number, which costs the compiler nothing. The named ones are scratch.
    fn declare_registers(&mut self) {
        let count = (self.kernel.registers.len() + self.kernel.variables.len()).max(1);
        put!(self, ".reg .pred %p<{count}>, %true, %false");
        put!(self, ".reg .b16 %half");
        put!(self, ".reg .b32 %r<{count}>, %offset, %active");
        put!(self, ".reg .b64 %d<{count}>, %address");
        put!(self, "mov.pred %true, 1");
        put!(self, "mov.pred %false, 0");
    }

    fn block(&mut self, block: &[Instruction]) {
        block.iter().for_each(|instruction| self.instruction(instruction));
    }

    fn instruction(&mut self, instruction: &Instruction) {
        match instruction {
            Instruction::Let(result, expression) => self.expression(*result, expression),
            Instruction::Set(variable, value) => {
                let (variable, value) = (self.variable(*variable), self.operand(*value));
                put!(self, "mov.{} {variable}, {value}", bits(variable.ty()));
            }
            Instruction::Load { results, from, streaming } => self.load(results, *from, *streaming),
            Instruction::Store { values, to, streaming } => self.store(values, *to, *streaming),
            Instruction::Atomic { result, op, at, value } => self.atomic(*result, *op, *at, *value),
            Instruction::Barrier(Barrier::Subgroup) => {
                let lanes = self.active_lanes();
                put!(self, "bar.warp.sync {lanes}");
            }
            // It orders all of the workgroup's accesses, to buffers too.
            Instruction::Barrier(Barrier::Workgroup | Barrier::Storage) => {
                if !self.swizzled.is_empty() {
                    // `wgmma` reads by another way than stores take.
                    put!(self, "fence.proxy.async.shared::cta");
                }
                put!(self, "bar.sync 0");
            }
            Instruction::Matrix(step) => self.matrix_step(step),
            Instruction::If { condition, then, otherwise } => self.branch(*condition, then, otherwise),
            Instruction::Loop(body) => self.repeat(body),
            Instruction::Break => {
                let exit = self.loop_exits.last().expect("the builder keeps a break inside a loop");
                put!(self, "bra $L{exit}");
            }
            Instruction::Return => put!(self, "ret"),
        }
    }

    fn branch(&mut self, condition: Operand, then: &[Instruction], otherwise: &[Instruction]) {
        let after_then = self.new_label();
        put!(self, "@!{} bra $L{after_then}", self.operand(condition));
        self.block(then);
        if otherwise.is_empty() {
            return self.place_label(after_then);
        }
        let end = self.new_label();
        put!(self, "bra $L{end}");
        self.place_label(after_then);
        self.block(otherwise);
        self.place_label(end);
    }

    fn repeat(&mut self, body: &[Instruction]) {
        let (start, exit) = (self.new_label(), self.new_label());
        self.place_label(start);
        if !self.kernel.maps.is_empty() {
            // A pipeline's roles have no registers to spare.
            put!(self, ".pragma \"nounroll\"");
        }
        self.loop_exits.push(exit);
        self.block(body);
        self.loop_exits.pop();
        put!(self, "bra $L{start}");
        self.place_label(exit);
    }

    fn new_label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn place_label(&mut self, label: u32) {
        self.text += &format!("$L{label}:\n");
    }

    /// The mask of the lanes that take part in a subgroup operation here.
    fn active_lanes(&mut self) -> &'static str {
        if !self.kernel.partial_subgroups {
            return "0xffffffff";
        }
        put!(self, "activemask.b32 %active");
        "%active"
    }

    fn operand(&self, operand: Operand) -> Name {
        match operand {
            Operand::Register(register) => self.register(register),
            Operand::Constant(ty, bits) => Name::Constant(ty, bits),
        }
    }

    fn register(&self, Register(number): Register) -> Name {
        Name::Register(self.kernel.registers[number as usize], number as usize)
    }

    /// Variables are numbered after the registers.
    fn variable(&self, Variable(number): Variable) -> Name {
        Name::Register(self.kernel.variables[number as usize], self.kernel.registers.len() + number as usize)
    }
}
