//! Branches, loops and variables that run on the device.

use std::marker::PhantomData;

use crate::Value;
use crate::builder::with_builder;
use crate::code::Instruction;
use crate::kind::{IntegerKind, IntoValue, Kind};
use crate::node::Node;
use crate::op::{Op, apply};

/// A value that changes as the kernel runs: the way to carry one out of a branch or around a loop.
///
/// ```
/// # use gpu_core::{Device, Tensor, kernel::*};
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// // Each invocation counts the halvings that bring its number down to 1.
/// let x = Tensor::new(&device, &[1u32, 8, 100])?;
/// launch(&device, "halvings", Workgroups::covering(3, 64), Output(&x), |x| {
///     let (number, steps) = (Var::new(x.load(global_id())), Var::new(0u32));
///     repeat_while(|| number.get().gt(1), || {
///         number.set(number.get() / 2);
///         steps.update(|steps| steps + 1);
///     });
///     x.store(global_id(), steps.get());
/// })?;
/// assert_eq!(x.to_vec()?, [0, 3, 6]);
/// # Ok::<(), gpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Var<T> {
    node: Node,
    kind: PhantomData<T>,
}

impl<T: Kind> Var<T> {
    /// A variable with its first value.
    pub fn new(value: impl Into<Value<T>>) -> Self {
        Self { node: apply(Op::NewVariable, &[value.into().node]), kind: PhantomData }
    }

    /// The variable itself, in the place of a value, which only [`of`](Self::of) may take.
    pub(crate) fn handle(self) -> Value<T> {
        Value::new(self.node)
    }

    pub(crate) fn of(handle: Value<T>) -> Self {
        Self { node: handle.node, kind: PhantomData }
    }

    /// The value at this point.
    pub fn get(self) -> Value<T> {
        Value::new(apply(Op::Get, &[self.node]))
    }

    /// Replaces the value.
    pub fn set(self, value: impl IntoValue<T>) {
        apply(Op::Set, &[self.node, value.into_node(self.node.ty)]);
    }

    /// Replaces the value by a function of it.
    pub fn update(self, change: impl FnOnce(Value<T>) -> Value<T>) {
        self.set(change(self.get()));
    }
}

/// Runs `then` where the condition holds.
pub fn when(condition: Value<bool>, then: impl FnOnce()) {
    branch(condition, then, || {});
}

/// Runs `then` where the condition holds, and `otherwise` where not.
pub fn branch(condition: Value<bool>, then: impl FnOnce(), otherwise: impl FnOnce()) {
    apply(Op::If, &[condition.node]);
    then();
    apply(Op::End, &[]);
    otherwise();
    apply(Op::End, &[]);
}

/// The result of `then` where the condition holds, and `otherwise` where not. `then` runs only where it is chosen,
/// so it may load from an index that is valid only there.
pub fn choose<T: Kind>(
    condition: Value<bool>,
    then: impl FnOnce() -> Value<T>,
    otherwise: impl Into<Value<T>>,
) -> Value<T> {
    let result = Var::new(otherwise);
    when(condition, || result.set(then()));
    result.get()
}

/// Runs `body` again and again, until a [`break_if`] in it.
pub fn repeat(body: impl FnOnce()) {
    apply(Op::Loop, &[]);
    body();
    apply(Op::End, &[]);
}

/// Runs `body` as long as `condition` holds.
pub fn repeat_while(condition: impl FnOnce() -> Value<bool>, body: impl FnOnce()) {
    repeat(|| {
        break_if(!condition());
        body();
    });
}

/// Runs `body` for `start`, `start + step` and so on, below `end`. The step is positive, and `end + step` must not
/// overflow.
pub fn for_range<T: IntegerKind>(
    start: impl Into<Value<T>>,
    end: impl IntoValue<T>,
    step: impl IntoValue<T>,
    body: impl FnOnce(Value<T>),
) {
    let start = start.into();
    let (end, step, next) = (start.like(end), start.like(step), Var::<T>::new(start));
    repeat(|| {
        let current = next.get();
        break_if(current.ge(end));
        body(current);
        next.set(current + step);
    });
}

/// Leaves the innermost loop where the condition holds.
pub fn break_if(condition: Value<bool>) {
    when(condition, leave_loop);
}

/// Leaves the innermost loop. Nothing may follow it in its block.
pub fn leave_loop() {
    apply(Op::Break, &[]);
}

/// Ends the invocation where the condition holds. If a barrier follows, the condition must be the same for the whole
/// workgroup; if a subgroup operation follows, for the whole subgroup.
pub fn exit_if(condition: Value<bool>) {
    when(condition, exit);
}

/// Ends the invocation. Nothing may follow it in its block.
pub fn exit() {
    with_builder(|builder| builder.push(Instruction::Return));
}

/// Puts what `body` builds ahead of all the branches and loops that are open, so that it runs once.
pub fn hoisted<R>(body: impl FnOnce() -> R) -> R {
    let suspended = with_builder(|builder| (builder.open_blocks.split_off(1), builder.results.take()));
    let result = body();
    if let Some((blocks, results)) = suspended {
        with_builder(|builder| {
            builder.open_blocks.extend(blocks);
            builder.results = results;
        });
    }
    result
}

/// Whether the code being built lies in a loop on the device.
pub fn in_loop() -> bool {
    with_builder(|builder| builder.in_loop()).unwrap_or(false)
}
