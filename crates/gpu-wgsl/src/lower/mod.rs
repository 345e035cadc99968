//! From naga's module to the IR, by evaluating it: what is constant is computed here, and the rest is built.
//!
//! Calls are inlined, and each vector, matrix, array and struct is a flat list of scalars.

mod access;
mod bits;
mod builtins;
mod expression;
mod flow;
mod geometry;
mod grid;
mod memory;
mod number;
mod plan;
mod registers;
mod statement;
mod subgroups;
mod tables;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use gpu_core::internal::{Any, AnyArray, IndexChecker};
use gpu_ir::internal::{Options, Type, allow_rough_division, argument, buffer, fail, reuse_results};
use gpu_ir::{Target, Value, barrier};
use naga::valid::FunctionInfo;
use naga::{AddressSpace, Function, Handle, Span};

use self::access::Pointer;
pub use self::builtins::{WIDE_FUNCTIONS, WIDE_MARK};
use self::flow::Scope;
pub use self::grid::Groups;
use self::memory::Memory;
use self::number::Number;
pub use self::plan::Plan;
use self::plan::{Exit, Site};
use self::registers::Registers;
use self::tables::Tables;
use crate::layout::{Layout, register};
use crate::limits::{SCALAR_STEPS, VALUE_SCALARS};
use crate::program::Program;
use crate::source::{Mistake, is_stand_in};

type Result<T> = std::result::Result<T, Mistake>;
type Numbers = Rc<[Number]>;

/// What an expression gives.
#[derive(Clone)]
enum Item {
    Numbers(Numbers),
    Pointer(Rc<Pointer>),
}

impl Item {
    /// What a name holds: the same number at each use, so never a product that an addition fuses with.
    fn rounded(self) -> Self {
        match self {
            Self::Numbers(numbers) => Self::Numbers(numbers.iter().map(|number| number.rounded()).collect()),
            pointer => pointer,
        }
    }
}

/// What a kernel receives for one of the program's resources.
pub struct Supply {
    /// With the length of its runtime-sized array.
    pub buffer: Option<(AnyArray, Value<u32>)>,
    /// The variable's scalars, where there is no buffer.
    pub arguments: Vec<Any>,
    /// Given where a read past the array's end is a bad index.
    pub checker: Option<IndexChecker>,
}

/// One inlined call.
struct Frame<'a> {
    function: &'a Function,
    info: &'a FunctionInfo,
    arguments: Vec<Item>,
    locals: Vec<Rc<Pointer>>,
    result: Option<Rc<Pointer>>,
    /// The latest result of each expression.
    items: Vec<Option<Item>>,
}

/// Running totals, whose growth over a loop decides whether it is unrolled.
#[derive(Clone, Copy, Default)]
struct Tally {
    /// Work done here.
    steps: usize,
    /// Roughly, the instructions built.
    size: usize,
    /// Conditions that were constant.
    settled_conditions: usize,
    /// Computed indices into registers.
    register_indices: usize,
}

struct Lowering<'a> {
    program: &'a Program,
    plan: Plan,
    frame: Frame<'a>,
    globals: Vec<Rc<Pointer>>,
    constants: HashMap<Handle<naga::Constant>, Numbers>,
    registers: Registers,
    /// Without recursion, all the calls of a function can share its private memory.
    private: HashMap<Site, Rc<Memory>>,
    tables: Tables,
    /// The other constant arrays that are indexed on the device, by their type and bits.
    short_tables: HashMap<(Site, Vec<u64>), Rc<Memory>>,
    scopes: Vec<Scope>,
    block_depth: usize,
    control_depth: usize,
    tally: Tally,
    span: Span,
}

/// Lowers a program until its plan is settled, and gives that with the bytes of its tables. This finds each mistake that
/// does not depend on the device.
pub fn plan(program: &Program) -> Result<(Plan, Vec<u8>)> {
    const HOPEFUL_PASSES: usize = 8;
    let (mut plan, mut pass) = (Plan::default(), 0);
    loop {
        let outcome;
        (plan.changed, pass) = (false, pass + 1);
        (plan, outcome) = rehearse(program, plan);
        if plan.cautious || (outcome.is_ok() && !plan.changed) {
            return Ok((plan, outcome?));
        }
        plan.cautious = pass == HOPEFUL_PASSES || !plan.changed;
    }
}

/// Lowers a program for no device, and drops the kernel.
fn rehearse(program: &Program, plan: Plan) -> (Plan, Result<Vec<u8>>) {
    let mut lowering = Lowering::new(program, plan);
    let mut outcome = Ok(());
    let options = Options {
        name: "",
        target: &Target::MINIMAL,
        workgroup_size: program.invocations(),
        wide: false,
        checked: false,
    };
    _ = gpu_ir::internal::build(options, || {
        let unknown = || argument(Type::U32).assume::<u32>();
        let words = || buffer(0, Type::U32.into(), unknown().assume(), unknown().assume(), true);
        lowering.tables.buffer = Some(words());
        let supplies = program.resources.iter().map(|resource| {
            if resource.fits_arguments {
                let leaves = resource.layout.leaves().into_iter();
                return Supply {
                    buffer: None,
                    arguments: leaves.map(|(_, scalar)| argument(register(scalar))).collect(),
                    checker: None,
                };
            }
            Supply { buffer: Some((words(), unknown())), arguments: Vec::new(), checker: None }
        });
        outcome = lowering.entry_point(supplies.collect(), &Groups::new(&[unknown(); 3], None));
    });
    (lowering.plan, outcome.map(|()| lowering.tables.bytes))
}

/// Builds a program's kernel.
pub fn build(program: &Program, supplies: Vec<Supply>, tables: Option<AnyArray>, groups: &Groups) {
    let mut lowering = Lowering::new(program, program.plan.clone());
    (lowering.plan.is_final, lowering.tables.buffer) = (true, tables);
    if lowering.entry_point(supplies, groups).is_err()
        || lowering.plan.changed
        || lowering.tables.bytes != program.tables
    {
        fail("the shader cannot be lowered for this device as it was planned");
    }
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, info: &'a FunctionInfo, arguments: Vec<Item>) -> Self {
        Self {
            function,
            info,
            arguments,
            locals: Vec::new(),
            result: None,
            items: vec![None; function.expressions.len()],
        }
    }
}

impl<'a> Lowering<'a> {
    fn new(program: &'a Program, plan: Plan) -> Self {
        Self {
            program,
            plan,
            frame: Frame::new(&program.entry().function, program.info.get_entry_point(0), Vec::new()),
            globals: Vec::new(),
            constants: HashMap::new(),
            registers: Registers::default(),
            private: HashMap::new(),
            tables: Tables::default(),
            short_tables: HashMap::new(),
            scopes: Vec::new(),
            block_depth: 0,
            control_depth: 0,
            tally: Tally::default(),
            span: Span::UNDEFINED,
        }
    }

    fn entry_point(&mut self, supplies: Vec<Supply>, groups: &Groups) -> Result<()> {
        gpu_ir::subgroup::allow_partial();
        reuse_results();
        // WGSL asks no more of f32, but the math library would mend f64 results too that need no mending. A loop's
        // body divides as the other ops do.
        if !crate::body::is_loop(self.program.entry())
            && self.program.module.types.iter().all(|(_, ty)| ty.inner.scalar() != Some(naga::Scalar::F64))
        {
            allow_rough_division();
        }
        self.declare_globals(supplies)?;
        self.frame.arguments = grid::arguments(self.program, groups);
        self.function_body(Exit::Kernel).map(drop)
    }

    fn declare_globals(&mut self, supplies: Vec<Supply>) -> Result<()> {
        let variables = &self.program.module.global_variables;
        let mut supplies = supplies.into_iter();
        for (handle, variable) in variables.iter() {
            self.span = variables.get_span(handle);
            let (site, layout) = (Site::of(variable), self.layout(variable.ty)?);
            let supply = crate::program::takes_tensor(variable).then(|| supplies.next()).flatten();
            let pointer = match supply {
                Some(Supply { buffer: Some((array, len)), checker, .. }) => {
                    Pointer::to(Memory::buffer(array, len, &layout, checker), layout)
                }
                Some(Supply { arguments, .. }) => {
                    self.declare(site, layout, Some(arguments.into_iter().map(Number::from).collect()))?
                }
                None if is_stand_in(variable) => Pointer::dangling(site, layout),
                None if variable.space == AddressSpace::WorkGroup => Pointer::to(Memory::workgroup(&layout), layout),
                None => {
                    let initial = variable.init.map(|init| self.constant_expression(init)).transpose()?;
                    self.declare(site, layout, initial)?
                }
            };
            self.globals.push(pointer);
        }
        if variables.iter().any(|(_, variable)| variable.space == AddressSpace::WorkGroup) {
            barrier();
        }
        Ok(())
    }

    fn mistake<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Mistake::new(self.span, message))
    }

    fn unsupported<T>(&self) -> Result<T> {
        self.mistake(
            "this is not supported: only compute on buffers is, without textures, rays or cooperative matrices",
        )
    }

    fn layout(&self, ty: Handle<naga::Type>) -> Result<Arc<Layout>> {
        self.program.layouts.get(ty).map_or_else(|| self.unsupported(), Ok)
    }

    /// Counts work, and refuses a shader that takes too much.
    fn spend(&mut self, steps: usize) -> Result<()> {
        self.tally.steps += steps;
        if self.tally.steps > SCALAR_STEPS {
            return self.mistake(format!(
                "with its calls inlined, the shader is past the limit of {SCALAR_STEPS} scalar operations"
            ));
        }
        Ok(())
    }

    /// Counts the work on a value that is handled whole.
    fn spend_on(&mut self, scalars: u32) -> Result<()> {
        if scalars > VALUE_SCALARS {
            return self.mistake(format!("this value has {scalars} scalars, and the limit is {VALUE_SCALARS}"));
        }
        self.spend(scalars as usize)
    }

    fn zeros(&mut self, layout: &Layout) -> Result<Numbers> {
        self.spend_on(layout.scalars)?;
        Ok(layout.leaves().into_iter().map(|(_, scalar)| Number::whole(register(scalar), 0)).collect())
    }
}
