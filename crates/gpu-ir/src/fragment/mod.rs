//! Closures traced once per call, cheaply, and inlined into kernels only when a new one is needed.

mod backward;
mod memo;
mod prune;

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

pub use self::backward::{Backward, Gradient, Read};
use crate::Value;
use crate::builder::{BuildError, Context, MAX_INSTRUCTIONS, fail, new_owner, within};
use crate::code::{Binary, Type, Unary};
use crate::kind::Dyn;
use crate::node::{Node, Source};
use crate::op::{Op, apply};

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Input {
    /// A parameter, or after those the result of a step.
    Slot(u32),
    Captured(u32),
    Constant(Type, u64),
}

#[derive(Clone, Debug, Hash)]
struct Step {
    op: Op,
    inputs: [Option<Input>; 3],
}

/// A traced function from values to values. The numbers that the closure used are kept apart from its steps and out
/// of its hash, so that closures which differ only in them share a kernel.
#[derive(Clone, Debug, Default)]
pub struct Fragment(Box<Lists>);

/// A short closure takes one allocation, and is cheap to move.
#[derive(Clone, Debug, Default)]
struct Lists {
    parameters: SmallVec<[Type; 16]>,
    steps: SmallVec<[Step; 2]>,
    results: SmallVec<[(Type, Input); 1]>,
    captured: SmallVec<[(Type, u64); 2]>,
}

/// A fragment in the making.
pub(crate) struct Trace {
    lists: Box<Lists>,
    owner: u32,
    /// Whether numbers are compiled in, and not captured.
    pins: bool,
    error: Option<String>,
}

impl Trace {
    pub fn fail(&mut self, message: String) {
        self.error.get_or_insert(message);
    }

    pub fn record(&mut self, op: Op, inputs: &[Node], ty: Type) -> Node {
        if self.lists.steps.len() == MAX_INSTRUCTIONS {
            self.fail(format!("the closure has more than {MAX_INSTRUCTIONS} operations"));
            return Node::nothing(ty);
        }
        let inputs = std::array::from_fn(|position| inputs.get(position).map(|&node| self.input(node)));
        let id = (self.lists.parameters.len() + self.lists.steps.len()) as u32;
        self.lists.steps.push(Step { op, inputs });
        Node { ty, source: Source::Register { owner: self.owner, id } }
    }

    fn parameter(&mut self, ty: Type) -> Value<Dyn> {
        let id = self.lists.parameters.len() as u32;
        self.lists.parameters.push(ty);
        Value::new(Node { ty, source: Source::Register { owner: self.owner, id } })
    }

    fn finish(mut self, results: &[Value<Dyn>]) -> Result<Fragment, BuildError> {
        for result in results {
            let input = self.input(result.node);
            self.lists.results.push((result.ty(), input));
        }
        self.error.map_or(Ok(Fragment(self.lists)), |message| Err(BuildError::Invalid(message)))
    }

    fn input(&mut self, node: Node) -> Input {
        match node.source {
            Source::Constant(bits) => Input::Constant(node.ty, bits),
            Source::Literal(bits) if self.pins => Input::Constant(node.ty, bits),
            Source::Literal(bits) => {
                self.lists.captured.push((node.ty, bits));
                Input::Captured(self.lists.captured.len() as u32 - 1)
            }
            Source::Register { owner, id } if owner == self.owner => Input::Slot(id),
            _ => {
                self.fail("a value is used outside the kernel or closure that made it".into());
                Input::Constant(node.ty, 0)
            }
        }
    }
}

impl Fragment {
    /// Runs `body` on stand-ins of the given types, and records what it does.
    pub fn trace<R: AsRef<[Value<Dyn>]>>(
        parameters: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&[Value<Dyn>]) -> R,
    ) -> Result<Self, BuildError> {
        Self::run_trace(false, parameters, body)
    }

    /// [`trace`](Self::trace), with all numbers compiled in.
    fn trace_pinned(
        parameters: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&[Value<Dyn>]) -> Vec<Value<Dyn>>,
    ) -> Result<Self, BuildError> {
        Self::run_trace(true, parameters, body)
    }

    fn run_trace<R: AsRef<[Value<Dyn>]>>(
        pins: bool,
        parameters: impl IntoIterator<Item = Type>,
        body: impl FnOnce(&[Value<Dyn>]) -> R,
    ) -> Result<Self, BuildError> {
        let (mut trace, mut results) = (Trace { lists: Box::default(), owner: new_owner(), pins, error: None }, None);
        let mut inputs = SmallVec::<[_; 8]>::new();
        parameters.into_iter().for_each(|ty| inputs.push(trace.parameter(ty)));
        match (within(Context::Closure(trace), || results = Some(body(&inputs))), results) {
            (Context::Closure(trace), Some(results)) => trace.finish(results.as_ref()),
            _ => unreachable!("the body has run, and nested builds restore the context"),
        }
    }

    /// The types of the results.
    pub fn result_types(&self) -> impl ExactSizeIterator<Item = Type> {
        self.0.results.iter().map(|&(ty, _)| ty)
    }

    /// A rough count of the operations, which grows as the code that it becomes does.
    pub fn weight(&self) -> usize {
        let weight = |step: &Step| match step.op {
            Op::Call(..) => 12,
            Op::Unary(Unary::Sqrt) | Op::Binary(Binary::Div | Binary::Rem) => 6,
            _ => 1,
        };
        self.0.steps.iter().map(weight).sum()
    }

    /// The type and bits of each number that the closure used.
    pub fn captured(&self) -> &[(Type, u64)] {
        &self.0.captured
    }

    /// Adds the steps, with their own numbers, to the closure being traced.
    pub fn call(&self, inputs: &[Value<Dyn>]) -> Vec<Value<Dyn>> {
        let number = |&(ty, bits): &(Type, u64)| Value::new(Node { ty, source: Source::Literal(bits) });
        self.inline(inputs, &self.0.captured.iter().map(number).collect::<Vec<_>>())
    }

    /// Adds the steps to the kernel being built, with `captured` standing for [`captured`](Self::captured).
    pub fn inline(&self, inputs: &[Value<Dyn>], captured: &[Value<Dyn>]) -> Vec<Value<Dyn>> {
        if !inputs.iter().map(|input| input.ty()).eq(self.0.parameters.iter().copied()) {
            fail(format!("a closure of {:?} is called with other types", self.0.parameters));
            return self.result_types().map(|ty| Value::new(Node::nothing(ty))).collect();
        }
        let mut slots: Vec<Node> = inputs.iter().map(|input| input.node).collect();
        let resolve = |slots: &[Node], input| match input {
            Input::Slot(id) => slots[id as usize],
            Input::Captured(position) => captured[position as usize].node,
            Input::Constant(ty, bits) => Node { ty, source: Source::Constant(bits) },
        };
        for step in &self.0.steps {
            let inputs: Vec<_> = step.inputs.iter().flatten().map(|&input| resolve(&slots, input)).collect();
            slots.push(apply(step.op, &inputs));
        }
        self.0.results.iter().map(|&(_, input)| Value::new(resolve(&slots, input))).collect()
    }
}

impl Hash for Fragment {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Lists { parameters, steps, results, captured } = &*self.0;
        (parameters, steps, results, captured.len()).hash(state);
        captured.iter().for_each(|(ty, _)| ty.hash(state));
    }
}
