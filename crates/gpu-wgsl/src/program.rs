//! One entry point with its overrides filled in, ready to be built for any device.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use naga::back::PipelineConstants;
use naga::back::pipeline_constants::process_overrides;
use naga::compact::{KeepUnused, compact};
use naga::valid::{GlobalUse, ModuleInfo};
use naga::{AddressSpace, EntryPoint, Expression, Function, GlobalVariable, Handle, Module, Statement};

use crate::layout::{Layout, Layouts};
use crate::limits::{INLINED_SIZE, VALUE_SCALARS};
use crate::lower::{self, Plan};
use crate::source::{Mistake, is_passed, is_stand_in, is_uniform, validate};
use crate::statements::for_each_statement;

/// The most scalars that travel as kernel arguments, which leaves room for those of the buffers and the grid.
const ARGUMENT_SCALARS: u32 = 96;

/// What a program is made from. One that is made again finds its kernels still on the devices.
#[derive(Clone, PartialEq, Hash)]
pub struct Variant {
    pub shader: u64,
    pub entry: String,
    /// The names and bits of those that are set.
    pub overrides: Vec<(Option<String>, u64)>,
}

pub struct Program {
    pub variant: Variant,
    /// Holds only what the entry point uses.
    pub module: Module,
    pub info: ModuleInfo,
    pub layouts: Layouts,
    pub resources: Vec<Resource>,
    pub plan: Plan,
    /// The long constant arrays, as the kernel reads them from a buffer.
    pub tables: Vec<u8>,
}

/// A variable that the host provides.
pub struct Resource {
    pub variable: Handle<GlobalVariable>,
    pub name: String,
    pub layout: Arc<Layout>,
    /// Whether values that are set for it travel as kernel arguments, and not in a buffer.
    pub fits_arguments: bool,
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.variant.hash(state);
    }
}

/// Whether the host can give a variable as values.
pub fn takes_values(variable: &GlobalVariable, layout: &Layout) -> bool {
    let is_value = layout.runtime_stride().is_none() && layout.scalars <= VALUE_SCALARS;
    takes_tensor(variable) && !is_writable(variable) && is_value
}

/// Whether the host can give a variable as a tensor.
pub fn takes_tensor(variable: &GlobalVariable) -> bool {
    matches!(variable.space, AddressSpace::Storage { .. }) && !is_stand_in(variable)
}

pub fn is_writable(variable: &GlobalVariable) -> bool {
    let stores = |access: naga::StorageAccess| access.contains(naga::StorageAccess::STORE);
    takes_tensor(variable) && matches!(variable.space, AddressSpace::Storage { access } if stores(access))
}

impl Program {
    pub fn new(module: &Module, variant: Variant) -> Result<Self, Mistake> {
        let (module, info) = specialize(module, &variant)?;
        check_inlined_size(&module)?;
        let layouts = Layouts::new(&module)?;
        let resources = resources(&module, &layouts)?;
        let mut program = Self { variant, module, info, layouts, resources, plan: Plan::default(), tables: Vec::new() };
        (program.plan, program.tables) = lower::plan(&program)?;
        Ok(program)
    }

    pub fn entry(&self) -> &EntryPoint {
        &self.module.entry_points[0]
    }

    /// Too many for any device where the product overflows.
    pub fn invocations(&self) -> u32 {
        self.entry().workgroup_size.into_iter().fold(1, u32::saturating_mul)
    }

    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.module.functions.iter().map(|(_, function)| function).chain([&self.entry().function])
    }

    /// Whether the code may write a buffer, itself or through a pointer that it passes on.
    pub fn writes(&self, variable: Handle<GlobalVariable>) -> bool {
        let (variables, uses) = (&self.module.global_variables, self.info.get_entry_point(0));
        let is_written = |handle: Handle<GlobalVariable>| uses[handle].intersects(GlobalUse::WRITE | GlobalUse::ATOMIC);
        let may_point_there = |other: &GlobalVariable| is_stand_in(other) && other.space == variables[variable].space;
        is_written(variable) || variables.iter().any(|(handle, other)| may_point_there(other) && is_written(handle))
    }

    /// Whether the code may read this member of a variable that is a struct.
    pub fn reads_member(&self, variable: Handle<GlobalVariable>, member: usize) -> bool {
        self.functions().any(|function| {
            let is_variable = |base| function.expressions[base] == Expression::GlobalVariable(variable);
            function.expressions.iter().any(|(_, expression)| match *expression {
                Expression::AccessIndex { base, index } => index as usize == member && is_variable(base),
                Expression::Load { pointer } => is_variable(pointer),
                _ => false,
            }) || function.named_expressions.iter().any(|(&pointer, name)| is_passed(name) && is_variable(pointer))
        })
    }
}

fn specialize(whole: &Module, Variant { entry, overrides, .. }: &Variant) -> Result<(Module, ModuleInfo), Mistake> {
    let mut module = whole.clone();
    module.entry_points.retain(|other| other.name == *entry);
    compact(&mut module, KeepUnused::No);
    let mut constants = PipelineConstants::default();
    for (handle, used) in module.overrides.iter() {
        let name = used.name.clone().unwrap_or_default();
        match overrides.iter().find(|(given, _)| *given == used.name) {
            Some(&(_, bits)) => _ = constants.insert(used.id.map_or(name, |id| id.to_string()), f64::from_bits(bits)),
            None if used.init.is_some() => {}
            None => {
                return Err(Mistake::new(
                    module.overrides.get_span(handle),
                    format!("the override `{name}` is not set"),
                ));
            }
        }
    }
    let info = validate(&module)?;
    let (module, info) = process_overrides(&module, &info, None, &constants)?;
    Ok((module.into_owned(), info.into_owned()))
}

fn resources(module: &Module, layouts: &Layouts) -> Result<Vec<Resource>, Mistake> {
    let (mut resources, mut room) = (Vec::new(), ARGUMENT_SCALARS);
    for (handle, variable) in module.global_variables.iter() {
        let name = variable.name.clone().unwrap_or_default();
        let Some(layout) = layouts.get(variable.ty) else {
            let problem = match module.types[variable.ty].inner {
                naga::TypeInner::Image { .. } => "is a texture, and textures are not supported: use a storage buffer",
                naga::TypeInner::Sampler { .. } => "is a sampler, and textures are not supported: use a storage buffer",
                naga::TypeInner::Array { .. } => "needs a positive number of elements",
                _ => "has a type that is not supported: only buffers of numbers are",
            };
            return Err(Mistake::new(module.global_variables.get_span(handle), format!("`{name}` {problem}")));
        };
        if takes_tensor(variable) {
            let fits_arguments = is_uniform(variable) && takes_values(variable, &layout) && layout.scalars <= room;
            room -= if fits_arguments { layout.scalars } else { 0 };
            resources.push(Resource { variable: handle, name, layout, fits_arguments });
        }
    }
    Ok(resources)
}

/// Calls multiply a shader's size, so it is added up before any is inlined. A function comes after those it calls.
fn check_inlined_size(module: &Module) -> Result<(), Mistake> {
    let mut sizes: Vec<usize> = Vec::new();
    for function in module.functions.iter().map(|(_, function)| function).chain([&module.entry_points[0].function]) {
        let (mut size, mut excess) = (function.expressions.len(), None);
        for_each_statement(&function.body, &mut |statement, span| {
            size += if let Statement::Call { function, .. } = statement { sizes[function.index()] + 1 } else { 1 };
            excess = excess.or((size > INLINED_SIZE).then_some(span));
        });
        if let Some(span) = excess {
            let message = format!("with its calls inlined, the shader is past the limit of {INLINED_SIZE} operations");
            return Err(Mistake::new(span, message));
        }
        sizes.push(size);
    }
    Ok(())
}
