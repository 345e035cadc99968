//! Valid WGSL that naga parses and its validator refuses, changed into forms that it accepts.

use naga::front::Typifier;
use naga::proc::ResolveContext;
use naga::{
    AddressSpace, Arena, Block, Expression, Function, GatherMode, GlobalVariable, Handle, Literal, MathFunction,
    Module, ResourceBinding, Scalar, Span, Statement, StorageAccess, Type, TypeInner, UniqueArena,
};

use super::Mistake;
use super::respell::PART_PREFIX;
use crate::statements::{inner_blocks, inner_blocks_mut};

/// Variables are bound by name, so the group is free to tell which were uniforms or push constants.
const UNIFORM_GROUP: u32 = 1;
/// The start of the names that no WGSL can have.
const MARK: char = '&';

/// Whether a variable was declared as a uniform or a push constant.
pub fn is_uniform(variable: &GlobalVariable) -> bool {
    variable.binding.is_some_and(|binding| binding.group == UNIFORM_GROUP)
}

/// Whether a variable stands for the parameter of its name. naga lets no function take a pointer into workgroup memory
/// or a buffer, so the parameter becomes a number, which is the [name](passed_pointer) of the caller's pointer.
pub fn is_stand_in(variable: &GlobalVariable) -> bool {
    variable.name.as_deref().is_some_and(is_passed)
}

/// Whether a name is that of such a parameter, or of a pointer that is passed to one.
pub fn is_passed(name: &str) -> bool {
    name.starts_with(MARK)
}

/// The pointer that an argument stands for.
pub fn passed_pointer(caller: &Function, argument: Handle<Expression>) -> Option<Handle<Expression>> {
    let Expression::Literal(Literal::U32(number)) = caller.expressions[argument] else { return None };
    let wanted = format!("{MARK}{number}");
    caller.named_expressions.iter().find(|&(_, name)| *name == wanted).map(|(&pointer, _)| pointer)
}

pub fn adapt(module: &mut Module) -> Result<(), Mistake> {
    let functions = || module.functions.iter().map(|(_, function)| function);
    let parameters: Vec<Vec<_>> =
        functions().map(|function| function.arguments.iter().map(|argument| argument.ty).collect()).collect();
    let all = functions().chain(module.entry_points.iter().map(|entry| &entry.function));
    // The validator reports an expression that has no type.
    let Some(typed) = all.map(|function| typify(module, function)).collect::<Option<Vec<_>>>() else { return Ok(()) };
    let word = module.types.insert(Type { name: None, inner: TypeInner::Scalar(Scalar::U32) }, Span::UNDEFINED);
    let functions = module.functions.iter_mut().map(|(_, function)| function);
    let all = functions.chain(module.entry_points.iter_mut().map(|entry| &mut entry.function));
    for (function, typifier) in all.zip(typed) {
        refuse_half_frexp(function, &typifier, &module.types)?;
        stand_in_for_parameters(function, word, &module.types, &mut module.global_variables);
        let body = std::mem::take(&mut function.body);
        let mut adapter = Adapter { function, typifier, types: &module.types, parameters: &parameters };
        function.body = adapter.block(body);
    }
    join_long_arrays(module);
    rebind(&mut module.global_variables);
    Ok(())
}

/// naga types its exponent as an `i16`, which WGSL lacks.
fn refuse_half_frexp(function: &Function, typifier: &Typifier, types: &UniqueArena<Type>) -> Result<(), Mistake> {
    let found = function.expressions.fetch_if(|expression| {
        matches!(*expression, Expression::Math { fun: MathFunction::Frexp, arg, .. }
            if typifier.get(arg, types).scalar() == Some(Scalar::F16))
    });
    let message = "`frexp` does not take f16 here: convert its argument to f32";
    found.map_or(Ok(()), |call| Err(Mistake::new(function.expressions.get_span(call), message)))
}

fn typify(module: &Module, function: &Function) -> Option<Typifier> {
    let context = ResolveContext::with_locals(module, &function.local_variables, &function.arguments);
    let mut typifier = Typifier::new();
    let mut handles = function.expressions.iter().map(|(handle, _)| handle);
    handles.try_for_each(|handle| typifier.grow(handle, &function.expressions, &context)).ok()?;
    Some(typifier)
}

/// What a type points to and where, if naga refuses it as a parameter.
fn shared_pointee(ty: &Type) -> Option<(Handle<Type>, AddressSpace)> {
    match ty.inner {
        TypeInner::Pointer { space: AddressSpace::Function | AddressSpace::Private, .. } => None,
        TypeInner::Pointer { base, space } => Some((base, space)),
        _ => None,
    }
}

fn stand_in_for_parameters(
    function: &mut Function,
    word: Handle<Type>,
    types: &UniqueArena<Type>,
    variables: &mut Arena<GlobalVariable>,
) {
    for (_, expression, &span) in function.expressions.iter_mut_span() {
        if let Expression::FunctionArgument(position) = *expression
            && let parameter = &mut function.arguments[position as usize]
            && let Some((ty, space)) = shared_pointee(&types[parameter.ty])
        {
            (parameter.name, parameter.ty) = (Some(format!("{MARK}{}", variables.len())), word);
            let (name, memory_decorations) = (parameter.name.clone(), Default::default());
            let variable = GlobalVariable { name, space, binding: None, ty, init: None, memory_decorations };
            *expression = Expression::GlobalVariable(variables.append(variable, span));
        }
    }
}

struct Adapter<'a> {
    function: &'a mut Function,
    typifier: Typifier,
    types: &'a UniqueArena<Type>,
    /// Those of each function, as they were declared.
    parameters: &'a [Vec<Handle<Type>>],
}

impl Adapter<'_> {
    fn block(&mut self, block: Block) -> Block {
        let (mut adapted, mut is_reached) = (Block::new(), true);
        for (mut statement, span) in block.span_into_iter() {
            match &mut statement {
                // naga ends every function with one, and refuses it if the function has a result.
                Statement::Return { value: None } if !is_reached => continue,
                Statement::Call { function, arguments, .. } => self.pass_pointers(*function, arguments, span),
                Statement::SubgroupGather { mode, .. } => self.make_lane_unsigned(mode, &mut adapted, span),
                _ => {}
            }
            for inner in inner_blocks_mut(&mut statement) {
                *inner = self.block(std::mem::take(inner));
            }
            is_reached = is_reached && completes(&statement);
            adapted.push(statement, span);
        }
        adapted
    }

    /// The parser has checked their types.
    fn pass_pointers(&mut self, callee: Handle<Function>, arguments: &mut [Handle<Expression>], span: Span) {
        let pairs = arguments.iter_mut().zip(&self.parameters[callee.index()]);
        for (argument, _) in pairs.filter(|&(_, &ty)| shared_pointee(&self.types[ty]).is_some()) {
            let number = argument.index() as u32;
            self.function.named_expressions.insert(*argument, format!("{MARK}{number}"));
            *argument = self.function.expressions.append(Expression::Literal(Literal::U32(number)), span);
        }
    }

    /// naga makes a plain `1` an `i32`, and then takes only a `u32`.
    fn make_lane_unsigned(&mut self, mode: &mut GatherMode, block: &mut Block, span: Span) {
        use GatherMode::{Broadcast, QuadBroadcast, Shuffle, ShuffleDown, ShuffleUp, ShuffleXor};
        if let Broadcast(lane) | QuadBroadcast(lane) | Shuffle(lane) | ShuffleDown(lane) | ShuffleUp(lane)
        | ShuffleXor(lane) = mode
            && *self.typifier.get(*lane, self.types) == TypeInner::Scalar(Scalar::I32)
        {
            *lane = self.function.expressions.append(Expression::As { expr: *lane, target: Scalar::U32 }, span);
            block.push(Statement::Emit(naga::Range::new_from_bounds(*lane, *lane)), span);
        }
    }
}

/// Whether the code after a statement may be reached through it.
fn completes(statement: &Statement) -> bool {
    match statement {
        Statement::Return { .. } => false,
        Statement::Loop { body, break_if, .. } => break_if.is_some() || body.iter().any(breaks),
        Statement::Block(_) | Statement::If { .. } => {
            inner_blocks(statement).into_iter().any(|block| block.iter().all(completes))
        }
        _ => true,
    }
}

/// Whether a statement holds a `break` of the loop around it.
fn breaks(statement: &Statement) -> bool {
    match statement {
        Statement::Break => true,
        Statement::Loop { .. } | Statement::Switch { .. } => false,
        _ => inner_blocks(statement).into_iter().flatten().any(breaks),
    }
}

/// Gives each array that was split for the parser the elements of its parts.
fn join_long_arrays(module: &mut Module) {
    let mut elements = std::collections::HashMap::<String, Vec<_>>::new();
    for (_, part) in module.global_variables.iter() {
        if let Some((_, whole)) = part.name.as_ref().and_then(|name| name.strip_prefix(PART_PREFIX)?.split_once('_'))
            && let Some(Expression::Compose { components, .. }) = part.init.map(|init| &module.global_expressions[init])
        {
            elements.entry(whole.into()).or_default().extend(components.iter().skip(1));
        }
    }
    for (_, variable, &span) in module.global_variables.iter_mut_span() {
        if let Some(components) = variable.name.as_ref().and_then(|name| elements.remove(name)) {
            variable.init =
                Some(module.global_expressions.append(Expression::Compose { ty: variable.ty, components }, span));
        }
    }
}

/// Makes uniforms and push constants read-only storage, which may have any layout and size.
fn rebind(variables: &mut Arena<GlobalVariable>) {
    for (binding, (_, variable)) in (0..).zip(variables.iter_mut()) {
        let group = match variable.space {
            AddressSpace::Storage { .. } => 0,
            AddressSpace::Uniform | AddressSpace::Immediate => {
                variable.space = AddressSpace::Storage { access: StorageAccess::LOAD };
                UNIFORM_GROUP
            }
            _ => {
                // A texture or sampler must not collide with a buffer.
                variable.binding = variable.binding.map(|_| ResourceBinding { group: 0, binding });
                continue;
            }
        };
        variable.binding = Some(ResourceBinding { group, binding });
    }
}
