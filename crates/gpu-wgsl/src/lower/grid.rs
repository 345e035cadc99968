//! WGSL's three-dimensional ids, from the IR's flat ones.

use gpu_core::internal::{Any, Divider};
use gpu_ir::internal::Type;
use gpu_ir::{Value, group_id, local_id, subgroup};
use naga::{Binding, BuiltIn, FunctionArgument, TypeInner};

use super::Item;
use super::number::Number;
use crate::program::Program;

/// The workgroups of a dispatch: how many there are in each dimension, and which one this is.
pub struct Groups {
    counts: Vec<Number>,
    id: [Number; 3],
}

impl Groups {
    /// The divisors are the counts in x and y, each given only where a later dimension is used.
    pub fn new(counts: &[Value<u32>], divisors: Option<(Divider, Option<Divider>)>) -> Self {
        let (flat, zero) = (group_id(), Value::from(0usize));
        let (row, x) = divisors.as_ref().map_or((zero, flat), |(width, _)| width.div_rem(flat));
        let (z, y) = divisors.and_then(|(_, height)| height).map_or((zero, row), |height| height.div_rem(row));
        Self {
            counts: counts.iter().map(|&count| count.into()).collect(),
            id: [x, y, z].map(|id| Number::opaque(id.cast_to(Type::U32))),
        }
    }
}

/// The entry point's arguments, which are built-in values and structs of them.
pub fn arguments(program: &Program, groups: &Groups) -> Vec<Item> {
    let items = program.entry().function.arguments.iter().map(|argument| {
        Item::Numbers(built_ins_of(argument, program).flat_map(|which| built_in(which, program, groups)).collect())
    });
    items.collect()
}

/// The built-in values that the entry point takes.
pub fn built_ins(program: &Program) -> impl Iterator<Item = BuiltIn> {
    program.entry().function.arguments.iter().flat_map(|argument| built_ins_of(argument, program))
}

fn built_ins_of<'a>(argument: &'a FunctionArgument, program: &'a Program) -> impl Iterator<Item = BuiltIn> {
    let bindings = match &program.module.types[argument.ty].inner {
        TypeInner::Struct { members, .. } => members.iter().map(|member| &member.binding).collect(),
        _ => vec![&argument.binding],
    };
    bindings
        .into_iter()
        .filter_map(|binding| if let Some(Binding::BuiltIn(which)) = binding { Some(*which) } else { None })
}

fn built_in(which: BuiltIn, program: &Program, groups: &Groups) -> Vec<Number> {
    let (size, invocations) = (program.entry().workgroup_size, program.invocations());
    let index = Number::from(local_id()).at_most(invocations - 1);
    let local = |dim: usize| {
        let stride = size[..dim].iter().copied().fold(1, u32::saturating_mul);
        if size[dim] == 1 { Number::index(0) } else { index / Number::index(stride) % Number::index(size[dim]) }
    };
    let of_device = |number: u32| vec![Number::opaque(Any::number(Type::U32, number))];
    match which {
        BuiltIn::LocalInvocationIndex => vec![index],
        BuiltIn::LocalInvocationId => (0..3).map(local).collect(),
        BuiltIn::GlobalInvocationId => {
            (0..3).map(|dim| groups.id[dim] * Number::index(size[dim]) + local(dim)).collect()
        }
        BuiltIn::WorkGroupId => groups.id.into(),
        BuiltIn::NumWorkGroups => groups.counts.clone(),
        BuiltIn::SubgroupSize => of_device(subgroup::size()),
        BuiltIn::NumSubgroups => of_device(invocations.div_ceil(subgroup::size())),
        BuiltIn::SubgroupId => vec![Number::opaque(subgroup::id().erase())],
        BuiltIn::SubgroupInvocationId => vec![Number::opaque(subgroup::lane().erase())],
        _ => size.map(Number::index).into(),
    }
}
