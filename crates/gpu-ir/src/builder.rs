//! The kernel or closure that this thread is building, and the checks on what goes into it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::code::{Expression, Instruction, Kernel, MAX_ARGUMENTS, Memory, Operand, Register, Type, Variable, Work};
use crate::fragment::Trace;
use crate::kind::Dyn;
use crate::node::{Node, Source};
use crate::passes::with_steady_bits;
use crate::{Array, Target};

/// Far past what any driver compiles in a reasonable time.
pub(crate) const MAX_INSTRUCTIONS: usize = 1 << 20;
/// WGSL allows 127 levels of braces, and rewrites and emitters add a few.
const MAX_NESTING: usize = 100;

/// Why a kernel could not be built.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BuildError {
    /// The kernel is wrong for any device.
    #[error("{0}")]
    Invalid(String),
    /// The kernel needs more than its target has.
    #[error("{0}")]
    Unsupported(String),
}

/// What a kernel is built for.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// A name for messages, profilers and dumps: any text.
    pub name: &'a str,
    /// The device's capabilities.
    pub target: &'a Target,
    /// Invocations in a workgroup.
    pub workgroup_size: u32,
    /// Whether `usize` has 64 bits.
    pub wide: bool,
    /// Whether accesses out of bounds are made harmless.
    pub checked: bool,
}

/// What opened a block, and so what closing it produces.
pub(crate) enum Opener {
    Kernel,
    Then(Operand),
    Otherwise(Operand, Vec<Instruction>),
    Loop,
}

pub(crate) struct Block {
    opener: Opener,
    id: u32,
    body: Vec<Instruction>,
}

/// A kernel in the making.
pub(crate) struct Builder {
    pub kernel: Kernel,
    pub target: Target,
    pub checked: bool,
    pub has_steady_bits: bool,
    pub owner: u32,
    /// The register that last held each computation, where results are reused.
    pub results: Option<HashMap<(Type, Expression), Register>>,
    /// The workgroup memory by which opaque sums, and left factors, meet the lanes' values.
    pub matrix_scratch: [Option<Array<Dyn>>; 2],
    index_type: Type,
    pub open_blocks: Vec<Block>,
    is_open: Vec<bool>,
    register_blocks: Vec<u32>,
    instructions: usize,
    error: Option<BuildError>,
}

pub(crate) enum Context {
    Idle,
    Kernel(Box<Builder>),
    Closure(Trace),
}

thread_local! {
    /// Idle when its thread ends. It is never destroyed, so that ops still work in other thread-locals' destructors.
    static CONTEXT: ManuallyDrop<RefCell<Context>> = const { ManuallyDrop::new(RefCell::new(Context::Idle)) };
}

pub(crate) fn new_owner() -> u32 {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// Runs `body` in `context` and gives the context back. The one before is restored, after a panic too.
pub(crate) fn within(context: Context, body: impl FnOnce()) -> Context {
    struct Restore(Option<Context>);
    impl Drop for Restore {
        fn drop(&mut self) {
            switch_to(self.0.take().unwrap_or(Context::Idle));
        }
    }
    let _restore = Restore(Some(switch_to(context)));
    body();
    switch_to(Context::Idle)
}

fn switch_to(context: Context) -> Context {
    CONTEXT.with(|current| current.replace(context))
}

pub(crate) fn with_context<R>(action: impl FnOnce(&mut Context) -> R) -> R {
    CONTEXT.with(|current| action(&mut current.borrow_mut()))
}

/// Acts on the kernel being built. Elsewhere there is no result, and a closure being traced fails.
pub(crate) fn with_builder<R>(action: impl FnOnce(&mut Builder) -> R) -> Option<R> {
    with_context(|context| match context {
        Context::Kernel(builder) => Some(action(builder)),
        Context::Closure(trace) => {
            trace.fail("an elementwise closure cannot use arrays, invocation ids, barriers or subgroups".into());
            None
        }
        Context::Idle => None,
    })
}

/// Fails the kernel or closure being built. The first failure is the one reported.
pub fn fail(message: impl Into<String>) {
    with_context(|context| match context {
        Context::Kernel(builder) => builder.fail(message),
        Context::Closure(trace) => trace.fail(message.into()),
        Context::Idle => {}
    });
}

/// The type behind `usize`.
pub(crate) fn index_type() -> Type {
    with_context(|context| match context {
        Context::Kernel(builder) => builder.index_type,
        _ => Type::U64,
    })
}

/// Adds an expression that the target supports as it stands.
pub(crate) fn emit<const N: usize>(ty: Type, inputs: [Node; N], make: impl FnOnce([Operand; N]) -> Expression) -> Node {
    let emitted = with_builder(|builder| {
        let expression = make(inputs.map(|input| builder.operand(input)));
        builder.define(ty, expression)
    });
    emitted.unwrap_or(Node::nothing(ty))
}

/// Builds the kernel that `body` describes. Its first two arguments are `usize`s: the number of the launch's first
/// workgroup, and the count of all workgroups, which differ from the driver's where a launch is split.
pub fn build(options: Options<'_>, body: impl FnOnce()) -> Result<Kernel, BuildError> {
    Builder::new(options).build(body)
}

/// Gives a finished kernel the new body that `body` describes, in which its registers and memories can be used.
pub(crate) fn rebuild(kernel: &Kernel, target: &Target, body: impl FnOnce()) -> Result<Kernel, BuildError> {
    let wide = kernel.arguments[0] == Type::U64;
    let mut builder = Builder::new(Options { name: "", target, workgroup_size: 0, wide, checked: false });
    builder.kernel = kernel.clone();
    builder.target.subgroup_size = kernel.subgroup_size.unwrap_or(target.subgroup_size);
    builder.register_blocks = vec![0; kernel.registers.len()];
    builder.build(body)
}

impl Builder {
    fn build(self, body: impl FnOnce()) -> Result<Kernel, BuildError> {
        let Context::Kernel(builder) = within(Context::Kernel(Box::new(self)), body) else {
            unreachable!("nested builds restore the context")
        };
        builder.finish()
    }

    fn new(options: Options<'_>) -> Self {
        let index_type = if options.wide { Type::U64 } else { Type::U32 };
        let name = options.name.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let arguments = vec![index_type; 2];
        Self {
            kernel: Kernel {
                name,
                workgroup_size: options.workgroup_size,
                work: if options.checked { Work::Unknown } else { Work::Linear },
                arguments,
                ..Kernel::default()
            },
            target: options.target.clone(),
            checked: options.checked,
            has_steady_bits: false,
            owner: new_owner(),
            // No driver optimises what a CPU runs.
            results: options.target.lockstep.then(HashMap::new),
            matrix_scratch: [None; 2],
            index_type,
            open_blocks: vec![Block { opener: Opener::Kernel, id: 0, body: Vec::new() }],
            is_open: vec![true],
            register_blocks: Vec::new(),
            instructions: 0,
            error: None,
        }
    }

    pub fn fail(&mut self, message: impl Into<String>) {
        self.error.get_or_insert_with(|| BuildError::Invalid(message.into()));
    }

    pub fn lacks(&mut self, feature: &str) {
        self.error.get_or_insert_with(|| BuildError::Unsupported(format!("this device has no {feature}")));
    }

    fn admit(&mut self, ty: Type) {
        if ty == Type::F64 && !self.target.f64 {
            self.lacks("f64");
        }
    }

    pub fn is_in_scope(&self, register: u32) -> bool {
        self.register_blocks.get(register as usize).is_some_and(|&block| self.is_open[block as usize])
    }

    pub fn operand(&mut self, node: Node) -> Operand {
        self.admit(node.ty);
        match node.source {
            Source::Constant(bits) | Source::Literal(bits) => return Operand::Constant(node.ty, bits),
            Source::Register { owner, id } if owner == self.owner => {
                if self.is_in_scope(id) {
                    return Operand::Register(Register(id));
                }
                self.fail("a value is used after the end of the branch or loop that made it; carry it out in a `Var`");
            }
            _ => self.fail("a value is used outside the kernel or closure that made it"),
        }
        Operand::Constant(node.ty, 0)
    }

    /// Which of the kernel's arguments a value is, if any.
    pub fn argument_position(&mut self, node: Node) -> Option<u32> {
        let operand = self.operand(node);
        self.open_blocks[0].body.iter().find_map(|instruction| match *instruction {
            Instruction::Let(held, Expression::Argument(position)) if operand == Operand::Register(held) => {
                Some(position)
            }
            _ => None,
        })
    }

    pub fn variable(&mut self, node: Node) -> Variable {
        match node.source {
            Source::Variable { owner, id } if owner == self.owner => Variable(id),
            _ => {
                self.fail("a `Var` is used outside the kernel or closure that made it");
                Variable(0)
            }
        }
    }

    pub fn new_register(&mut self, ty: Type) -> (Register, Node) {
        self.admit(ty);
        let id = self.kernel.registers.len() as u32;
        self.kernel.registers.push(ty);
        self.register_blocks.push(self.open_blocks.last().map_or(0, |block| block.id));
        (Register(id), Node { ty, source: Source::Register { owner: self.owner, id } })
    }

    fn define(&mut self, ty: Type, expression: Expression) -> Node {
        use Expression::{Binary, Bitcast, Compare, Convert, Fma, Select, Unary};
        let is_pure =
            matches!(expression, Unary(..) | Binary(..) | Compare(..) | Fma(..) | Select(..) | Convert(_) | Bitcast(_));
        let key = (is_pure && self.results.is_some()).then(|| (ty, expression.clone()));
        if let Some(&Register(id)) = self.results.as_ref().zip(key.as_ref()).and_then(|(results, key)| results.get(key))
            && self.is_in_scope(id)
        {
            return Node { ty, source: Source::Register { owner: self.owner, id } };
        }
        let (register, node) = self.new_register(ty);
        if let Some((results, key)) = self.results.as_mut().zip(key) {
            results.insert(key, register);
        }
        self.push(Instruction::Let(register, expression));
        node
    }

    pub fn new_variable(&mut self, ty: Type) -> Node {
        let id = self.kernel.variables.len() as u32;
        self.kernel.variables.push(ty);
        Node { ty, source: Source::Variable { owner: self.owner, id } }
    }

    pub fn push(&mut self, instruction: Instruction) {
        self.instructions += 1;
        if self.instructions > MAX_INSTRUCTIONS {
            self.fail(format!("the kernel has more than {MAX_INSTRUCTIONS} instructions"));
        }
        if let (None, Some(block)) = (&self.error, self.open_blocks.last_mut()) {
            block.body.push(instruction);
        }
    }

    pub fn open(&mut self, opener: Opener) {
        if self.open_blocks.len() > MAX_NESTING {
            self.fail(format!("branches and loops are nested more than {MAX_NESTING} deep"));
        }
        self.open_blocks.push(Block { opener, id: self.is_open.len() as u32, body: Vec::new() });
        self.is_open.push(true);
    }

    /// Ends the innermost block. The first arm of a branch is followed by its second.
    pub fn close(&mut self) {
        let Some(Block { opener, id, body }) = self.open_blocks.pop() else { return };
        self.is_open[id as usize] = false;
        match opener {
            Opener::Kernel => self.kernel.body = body,
            Opener::Then(condition) => self.open(Opener::Otherwise(condition, body)),
            Opener::Otherwise(condition, then) => self.push(Instruction::If { condition, then, otherwise: body }),
            Opener::Loop => self.push(Instruction::Loop(body)),
        }
    }

    pub fn in_loop(&self) -> bool {
        self.open_blocks.iter().any(|block| matches!(block.opener, Opener::Loop))
    }

    fn finish(mut self) -> Result<Kernel, BuildError> {
        self.close();
        if let Some(error) = self.error {
            return Err(error);
        }
        check_limits(&self.kernel, &self.target)?;
        check_atomic_arrays(&self.kernel)?;
        Ok(if self.has_steady_bits { with_steady_bits(&self.kernel, self.target.steady_f32) } else { self.kernel })
    }
}

fn check_limits(kernel: &Kernel, target: &Target) -> Result<(), BuildError> {
    /// 64 KiB an invocation is past what GPUs give.
    const MAX_PRIVATE_BYTES: u64 = 64 << 10;
    let private_bytes = kernel.private_arrays.iter().map(|array| u64::from(array.len) * u64::from(array.ty.bytes()));
    let limits = [
        ("invocations in a workgroup", kernel.workgroup_size.into(), target.max_workgroup_size.into()),
        ("bytes of workgroup memory", kernel.workgroup_bytes(), target.workgroup_memory.into()),
        ("bytes of private memory", private_bytes.sum(), MAX_PRIVATE_BYTES),
        ("buffers", kernel.buffers.len() as u64, target.max_buffers.into()),
        ("scalar arguments and captured numbers", kernel.arguments.len() as u64, MAX_ARGUMENTS as u64),
    ];
    if let Some((what, used, limit)) = limits.into_iter().find(|&(_, used, limit)| used > limit) {
        return Err(BuildError::Unsupported(format!("the kernel needs {used} {what}, and the limit is {limit}")));
    }
    match (kernel.workgroup_size, kernel.subgroup_size) {
        (0, _) => Err(BuildError::Invalid("a workgroup needs at least one invocation".into())),
        (size, Some(width)) if size % width != 0 && !kernel.partial_subgroups => Err(BuildError::Invalid(format!(
            "a workgroup of {size} is not a whole number of this device's subgroups of {width}"
        ))),
        _ => Ok(()),
    }
}

/// WGSL declares a workgroup array as atomics or as vectors, not both.
fn check_atomic_arrays(kernel: &Kernel) -> Result<(), BuildError> {
    let mut uses = vec![(false, false); kernel.workgroup_arrays.len()];
    kernel.for_each_instruction(|instruction| {
        let (place, atomic, vector) = match instruction {
            Instruction::Atomic { at, .. } => (at, true, false),
            Instruction::Load { from, results, .. } => (from, false, results.len() > 1),
            Instruction::Store { to, values, .. } => (to, false, values.len() > 1),
            _ => return,
        };
        if let Memory::Workgroup(array) = place.memory {
            uses[array as usize].0 |= atomic;
            uses[array as usize].1 |= vector;
        }
    });
    if uses.contains(&(true, true)) {
        return Err(BuildError::Invalid("a workgroup array has both atomic and vector accesses".into()));
    }
    Ok(())
}
