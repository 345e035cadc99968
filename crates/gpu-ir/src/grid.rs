//! Where an invocation stands in its launch, and how a workgroup keeps in step.

use crate::builder::{Context, emit, index_type, with_builder, with_context};
use crate::code::{Barrier, Expression, Instruction, Memory, Type, Work};
use crate::kind::Dyn;
use crate::{Array, Target, Value};

/// The capabilities of the device that the kernel is being built for. Outside a kernel, the least that any has.
pub fn target() -> Target {
    with_context(|context| match context {
        Context::Kernel(builder) => builder.target.clone(),
        _ => Target::MINIMAL,
    })
}

/// The number of invocations in each workgroup.
pub fn workgroup_size() -> u32 {
    with_builder(|builder| builder.kernel.workgroup_size).unwrap_or(1)
}

/// This invocation's number in its workgroup.
pub fn local_id() -> Value<u32> {
    Value::new(emit(Type::U32, [], |[]| Expression::LocalId))
}

/// This workgroup's number in the launch.
pub fn group_id() -> Value<usize> {
    let first = Value::<usize>::new(emit(index_type(), [], |[]| Expression::Argument(0)));
    first + Value::<u32>::new(emit(Type::U32, [], |[]| Expression::GroupId))
}

/// The number of workgroups in the launch.
pub fn group_count() -> Value<usize> {
    Value::new(emit(index_type(), [], |[]| Expression::Argument(1)))
}

/// This invocation's number in the launch.
pub fn global_id() -> Value<usize> {
    group_id() * workgroup_size() + local_id()
}

/// Waits for the whole workgroup, which then sees all that it wrote to workgroup arrays. Every invocation must
/// reach it.
pub fn barrier() {
    with_builder(|builder| builder.push(Instruction::Barrier(Barrier::Workgroup)));
}

/// As [`barrier`], for what the workgroup wrote to tensors too.
pub fn storage_barrier() {
    with_builder(|builder| builder.push(Instruction::Barrier(Barrier::Storage)));
}

/// Asks the compiler to use few enough registers that this many workgroups fit on one compute unit.
pub fn hint_resident_groups(count: u32) {
    with_builder(|builder| builder.kernel.resident_groups = Some(count));
}

/// Says that the kernel does the work of a matrix product of these two tensors, and that a workgroup adds `span` of
/// each sum's `terms`. Those two are arguments of the kernel.
pub fn hint_product(a: Array<Dyn>, b: Array<Dyn>, terms: Value<usize>, span: Value<usize>) {
    if let (Memory::Buffer(a), Memory::Buffer(b)) = (a.memory, b.memory) {
        with_builder(|builder| {
            let spans = builder.argument_position(terms.node).zip(builder.argument_position(span.node));
            builder.kernel.work = Work::Product { operands: [a, b], spans: spans.map(Into::into) };
        });
    }
}

/// Settles for Vulkan's f32 division and square root on every device, from before the first of them.
pub fn allow_rough_division() {
    with_builder(|builder| {
        builder.kernel.rough_division = true;
        (builder.target.exact_division, builder.target.subnormals) = (false, false);
    });
}

/// Makes the kernel's NaNs and zeros the same however it is compiled, for an op that a recording may fuse with others.
pub fn keep_bits_steady() {
    with_builder(|builder| builder.has_steady_bits = true);
}

/// From here on, arithmetic that repeats what is still in scope gives the earlier result. This is for generated code,
/// which repeats more than drivers find.
pub fn reuse_results() {
    with_builder(|builder| builder.results = Some(Default::default()));
}

/// Declares the kernel's next scalar argument. A `Bool` is passed as a `U32`.
pub fn argument(ty: Type) -> Value<Dyn> {
    let passed = if ty == Type::Bool { Type::U32 } else { ty };
    let position = with_builder(|builder| {
        builder.kernel.arguments.push(passed);
        builder.kernel.arguments.len() as u32 - 1
    });
    Value::<Dyn>::new(emit(passed, [], |[]| Expression::Argument(position.unwrap_or(0)))).cast_to(ty)
}
