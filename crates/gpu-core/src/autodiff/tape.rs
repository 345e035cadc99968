//! One differentiation: its inputs, its results, and the pass from those back to these.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::graph::{Edge, Node, Origin, Scope, Step};
use super::{Back, Gradients, any_tracked};
use crate::error::op;
use crate::map::{RawOperand, map_raw_into};
use crate::raw::{RawTensor, broadcast_shapes};
use crate::{Few, Result, refuse, require};

/// The tracked op that sums a tensor down to a shape that broadcasts to its own. Reductions lie outside this crate.
pub type SumTo = fn(&RawTensor, &[usize]) -> Result<RawTensor>;

/// Tracks all that is computed from the tensors that it [watches](Self::watch), until it is [closed](Self::close).
pub struct Tape {
    scope: Arc<Scope>,
    /// The position of each watched tensor, by its node's number.
    watched: HashMap<u64, usize>,
    results: Vec<Option<Edge>>,
    sum_to: SumTo,
}

/// The nodes that have gradients for some of their results, by their numbers.
type Reached = BTreeMap<u64, (Arc<Node>, Gradients)>;

impl Tape {
    /// An open tape.
    pub fn new(sum_to: SumTo) -> Self {
        Self { scope: Arc::default(), watched: HashMap::new(), results: Vec::new(), sum_to }
    }

    /// The same floats, tracked by this tape besides any that tracks them now.
    pub fn watch(&mut self, tensor: &RawTensor) -> RawTensor {
        let rule = Box::new(|back: &Back<'_>| Ok(back.grads().to_vec()));
        let step = Step { inputs: Few::from_iter([Edge::of(tensor)]), results: Vec::new(), rule };
        let node = Node::new("input", 1, step, Some(&self.scope));
        self.watched.insert(node.number, self.watched.len());
        tensor.detach().with_origin(Origin { node, result: 0 })
    }

    /// Ends the tracking, and notes what is to be differentiated.
    pub fn close(&mut self, results: &[RawTensor]) {
        let own = |result| Edge::of(result).filter(|edge| edge.origin.node.belongs_to(&self.scope));
        self.results = results.iter().map(own).collect();
        self.scope.closed.store(true, Relaxed);
    }

    /// Whether a watched tensor went into any op or result.
    pub fn was_used(&self) -> bool {
        self.scope.used.load(Relaxed) || self.results.iter().any(Option::is_some)
    }

    /// From the gradient by each result, that by each watched tensor, in its shape and type. What ops have saved is
    /// freed on the way.
    pub fn gradients(mut self, by_results: Gradients) -> Result<Gradients> {
        self.scope.done.store(true, Relaxed);
        let (mut reached, mut found) = (Reached::new(), vec![None; self.watched.len()]);
        for (result, gradient) in std::mem::take(&mut self.results).iter().zip(by_results) {
            result.iter().zip(gradient).try_for_each(|(edge, gradient)| self.add(&mut reached, edge, gradient))?;
        }
        while let Some((number, (node, mut grads))) = reached.pop_last() {
            match self.watched.get(&number) {
                Some(&position) => found[position] = grads.remove(0),
                None => op(node.op(), || self.pass_through(&node, grads, &mut reached))?,
            }
        }
        Ok(found)
    }

    fn pass_through(&self, node: &Arc<Node>, grads: Gradients, reached: &mut Reached) -> Result<()> {
        let Some(step) = node.step() else { refuse!("what it saved has been freed by another backward pass") };
        let own = |edge: &Option<Edge>| edge.clone().filter(|edge| edge.origin.node.belongs_to(&self.scope));
        let edges: Few<_> = step.inputs.iter().map(own).collect();
        let wanted: Few<_> = edges.iter().map(Option::is_some).collect();
        let lent = RefCell::new(reached);
        let earlier = &|input: usize| {
            let Origin { node, result } = &edges[input].as_ref()?.origin;
            lent.borrow_mut().get_mut(&node.number)?.1[*result as usize].take()
        };
        let gradients =
            (step.rule)(&Back { node, step: &step, grads: &grads, wanted: &wanted, sum_to: self.sum_to, earlier })?;
        let reached = lent.into_inner();
        require!(
            gradients.len() == edges.len(),
            "its rule gives {} gradients for {} inputs",
            gradients.len(),
            edges.len()
        );
        drop((step, grads));
        let mut pairs = edges.iter().zip(gradients).filter_map(|(edge, gradient)| edge.as_ref().zip(gradient));
        pairs.try_for_each(|(edge, gradient)| self.add(reached, edge, gradient))
    }

    /// Adds to the gradient by what an edge leads to.
    fn add(&self, reached: &mut Reached, edge: &Edge, mut gradient: RawTensor) -> Result<()> {
        let (Origin { node, result }, shape) = (&edge.origin, gradient.shape());
        if *shape != edge.shape {
            let fits = broadcast_shapes(shape, &edge.shape).is_ok_and(|common| common == *shape);
            require!(fits, "a gradient has shape {shape:?}, and its tensor {:?}", edge.shape);
            gradient = (self.sum_to)(&gradient, &edge.shape)?;
        }
        let gradient = gradient.to_dtype(edge.dtype)?;
        let (_, grads) = reached.entry(node.number).or_insert_with(|| (node.clone(), vec![None; node.results]));
        let total = &mut grads[*result as usize];
        *total = Some(match total.take() {
            Some(earlier) => sum(earlier, gradient)?,
            None => gradient,
        });
        Ok(())
    }
}

/// In the place of one of the two, if nothing else can see that one change.
fn sum(a: RawTensor, b: RawTensor) -> Result<RawTensor> {
    let is_spare = |x: &&RawTensor| x.is_sole_view() && x.is_contiguous() && !x.is_shared();
    match [&a, &b].into_iter().find(is_spare).filter(|_| !any_tracked(&[&a, &b])) {
        Some(spare) => map_raw_into(&[spare], &[&a, &b], |x| vec![x[0] + x[1]]).map(|()| spare.detach()),
        None => a.combine(&[RawOperand::Tensor(&b)], a.dtype(), |x| x[0] + x[1]),
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.scope.end();
    }
}
