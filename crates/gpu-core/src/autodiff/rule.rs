//! How an op gives its results a rule, and what that rule is given.

use std::sync::Arc;

use super::graph::{Edge, Node, Origin, Step};
use super::{SumTo, Tape};
use crate::raw::RawTensor;
use crate::{Few, Result, require};

/// What a rule gives: the gradient by each input, or `None` where it is 0 or not wanted. A gradient may have any float
/// type, may be any view, and may have a shape that its input broadcasts to: the backward pass sums and converts it.
pub type Gradients = Vec<Option<RawTensor>>;

/// Whether any of the tensors is being differentiated.
pub fn any_tracked(tensors: &[&RawTensor]) -> bool {
    tensors.iter().any(|tensor| tensor.is_tracked())
}

/// A tensor that a rule needs as it is now.
#[derive(Clone, Debug)]
pub struct Saved {
    tensor: RawTensor,
    version: u64,
}

impl Saved {
    /// Keeps a handle, and copies nothing.
    pub fn new(tensor: &RawTensor) -> Self {
        // The history of an earlier differentiation must not be kept alive by this one.
        Self { tensor: if tensor.is_tracked() { tensor.clone() } else { tensor.detach() }, version: tensor.version() }
    }

    /// The tensor, unless it has been written since.
    pub fn get(&self) -> Result<&RawTensor> {
        require!(
            self.tensor.version() == self.version,
            "its gradient needs a tensor of shape {:?} that has since been changed in place; change a `copy` instead",
            self.tensor.shape()
        );
        Ok(&self.tensor)
    }
}

/// An op that has run on its detached inputs, and whose results are about to get its rule.
#[must_use]
pub struct Tracked {
    op: &'static str,
    inputs: Few<Option<Edge>>,
    keeps_results: bool,
}

impl Tracked {
    /// `inputs` are the op's own, of which any may be tracked. Their elements are not kept.
    pub fn new(op: &'static str, inputs: &[&RawTensor]) -> Self {
        Self { op, inputs: inputs.iter().map(|input| Edge::of(input)).collect(), keeps_results: false }
    }

    /// Lets the rule use [`Back::result`]. A rule must never capture a tracked result itself.
    pub fn keeping_results(self) -> Self {
        Self { keeps_results: true, ..self }
    }

    /// The op's one result, tracked.
    pub fn one(
        self,
        result: RawTensor,
        rule: impl Fn(&Back<'_>) -> Result<Gradients> + Send + Sync + 'static,
    ) -> RawTensor {
        self.attach(vec![result], Box::new(rule)).remove(0)
    }

    /// The op's results, of which the floats are tracked.
    pub fn many(
        self,
        results: Vec<RawTensor>,
        rule: impl Fn(&Back<'_>) -> Result<Gradients> + Send + Sync + 'static,
    ) -> Vec<RawTensor> {
        self.attach(results, Box::new(rule))
    }

    fn attach(self, results: Vec<RawTensor>, rule: Box<super::graph::Rule>) -> Vec<RawTensor> {
        debug_assert!(
            !results.iter().any(RawTensor::is_tracked),
            "`{}` ran on a tensor that was not detached",
            self.op
        );
        if self.inputs.iter().all(Option::is_none) {
            return results;
        }
        let kept = results.iter().filter(|_| self.keeps_results).map(|result| Saved::new(&result.detach()));
        let node = Node::new(self.op, results.len(), Step { inputs: self.inputs, results: kept.collect(), rule }, None);
        (0..).zip(results).map(|(position, result)| result_of(&node, position, result)).collect()
    }
}

fn result_of(node: &Arc<Node>, result: u32, tensor: RawTensor) -> RawTensor {
    if tensor.dtype().is_float() { tensor.with_origin(Origin { node: node.clone(), result }) } else { tensor }
}

/// What a rule is given.
pub struct Back<'a> {
    pub(super) node: &'a Arc<Node>,
    pub(super) step: &'a Step,
    pub(super) grads: &'a [Option<RawTensor>],
    pub(super) wanted: &'a [bool],
    pub(super) sum_to: SumTo,
    pub(super) earlier: &'a dyn Fn(usize) -> Option<RawTensor>,
}

impl Back<'_> {
    /// Takes what other ops have given to an input's gradient so far, in its shape and type. The rule must add it to its
    /// own, which it may do in fewer passes than the tape.
    pub fn take_earlier(&self, input: usize) -> Option<RawTensor> {
        (self.earlier)(input)
    }

    /// For an op with one float result: the gradient by it, in its shape and type. It may be any view.
    pub fn grad(&self) -> &RawTensor {
        self.grads.iter().flatten().next().expect("a rule runs only when a result has a gradient")
    }

    /// The same for each result, or `None` where it is 0.
    pub fn grads(&self) -> &[Option<RawTensor>] {
        self.grads
    }

    /// Whether the gradient by each input is wanted. Only those of inputs that were tracked can be.
    pub fn wanted(&self) -> &[bool] {
        self.wanted
    }

    /// The gradient by an input, computed only if it is wanted.
    pub fn by(&self, input: usize, gradient: impl FnOnce() -> Result<RawTensor>) -> Result<Option<RawTensor>> {
        self.wanted[input].then(gradient).transpose()
    }

    /// The gradients of an op that had no elements to work on. With `None` the backward pass would end here, and a rank
    /// without rows would then miss the collectives that the others wait in.
    pub fn zeros(&self) -> Result<Gradients> {
        let (grad, open) = (self.grad(), |edge: &Option<Edge>| edge.clone().filter(|edge| edge.origin.is_tracked()));
        let zeros = |edge: &Edge| {
            let zero = RawTensor::zeros(grad.runtime(), edge.dtype, &[])?.expand(&edge.shape)?;
            let inputs = self.step.inputs.iter().map(open).chain([Edge::of(grad)]).collect();
            Ok(Tracked { op: self.node.op(), inputs, keeps_results: false }.one(zero, |back| back.zeros()))
        };
        let edges = self.step.inputs.iter().zip(self.wanted);
        edges.map(|(edge, &wanted)| edge.as_ref().filter(|_| wanted).map(zeros).transpose()).collect()
    }

    /// One of the results that were [kept](Tracked::keeping_results), tracked as it was when the op gave it.
    pub fn result(&self, position: usize) -> Result<RawTensor> {
        Ok(result_of(self.node, position as u32, self.step.results[position].get()?.clone()))
    }

    /// Whether this backward pass is itself being differentiated, so that the rule must keep to tracked ops.
    pub fn is_tracked(&self) -> bool {
        let is_open = self.step.inputs.iter().flatten().any(|edge| edge.origin.is_tracked());
        is_open || self.grads.iter().flatten().any(RawTensor::is_tracked)
    }

    /// The gradients of `same`, which computes the op's results again from its `inputs`, in tracked ops.
    pub fn through(
        &self,
        inputs: &[&RawTensor],
        same: impl FnOnce(&[RawTensor]) -> Result<Vec<RawTensor>>,
    ) -> Result<Gradients> {
        let mut tape = Tape::new(self.sum_to);
        let watch = |(&input, &wanted): (&&RawTensor, &bool)| if wanted { tape.watch(input) } else { input.clone() };
        let results = same(&inputs.iter().zip(self.wanted).map(watch).collect::<Vec<_>>())?;
        tape.close(&results);
        drop(results);
        let mut found = tape.gradients(self.grads.to_vec())?.into_iter();
        Ok(self.wanted.iter().map(|&wanted| if wanted { found.next().flatten() } else { None }).collect())
    }
}
