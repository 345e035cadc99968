//! The nodes that tracked tensors point to, and the tapes that they belong to.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use smallvec::SmallVec;

use super::{Back, Gradients, Saved};
use crate::raw::{Dims, RawTensor};
use crate::runtime::lock;
use crate::{DType, Few, Result};

/// What the nodes of one [`Tape`](super::Tape) know of it.
#[derive(Default)]
pub(super) struct Scope {
    /// Ops no longer track its tensors.
    pub closed: AtomicBool,
    /// Its backward pass has begun, or will never run.
    pub done: AtomicBool,
    /// Some op has taken one of its tensors.
    pub used: AtomicBool,
    nodes: Mutex<Vec<Weak<Node>>>,
}

impl Scope {
    /// Frees what its nodes have saved, since a tensor that outlives the tape may still point to any of them.
    pub fn end(&self) {
        self.closed.store(true, Relaxed);
        self.done.store(true, Relaxed);
        let nodes = std::mem::take(&mut *lock(&self.nodes));
        nodes.iter().filter_map(Weak::upgrade).for_each(|node| drop(node.step()));
    }
}

/// Which result of which op a tensor is.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) node: Arc<Node>,
    pub(super) result: u32,
}

impl Origin {
    pub(crate) fn is_tracked(&self) -> bool {
        self.node.open_scopes().next().is_some()
    }

    pub(crate) fn open_tapes(&self) -> usize {
        self.node.open_scopes().count()
    }

    /// Names the op that the user called, if this is the only handle to its node.
    pub(crate) fn rename(&self, op: &'static str) {
        if Arc::strong_count(&self.node) == 1 {
            *lock(&self.node.op) = op;
        }
    }
}

/// A tracked input, without its elements.
#[derive(Clone)]
pub(super) struct Edge {
    pub origin: Origin,
    pub shape: Dims,
    pub dtype: DType,
}

pub(super) type Rule = dyn Fn(&Back<'_>) -> Result<Gradients> + Send + Sync;

/// What a node holds until the last backward pass has been through it.
pub(super) struct Step {
    pub inputs: Few<Option<Edge>>,
    /// Detached, since a tracked result would hold its own node for ever. Empty unless the rule asked for them.
    pub results: Vec<Saved>,
    pub rule: Box<Rule>,
}

pub(super) struct Node {
    op: Mutex<&'static str>,
    /// Greater than that of any node that it depends on.
    pub number: u64,
    pub results: usize,
    /// The tapes that were open, and that its inputs belonged to.
    pub scopes: SmallVec<[Arc<Scope>; 2]>,
    step: Mutex<Option<Arc<Step>>>,
}

impl Node {
    /// A node of its inputs' open tapes, and of `own` if it starts one.
    pub fn new(op: &'static str, results: usize, step: Step, own: Option<&Arc<Scope>>) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let mut scopes: SmallVec<_> = own.into_iter().cloned().collect();
        for scope in step.inputs.iter().flatten().flat_map(|edge| edge.origin.node.open_scopes()) {
            scope.used.store(true, Relaxed);
            if !scopes.iter().any(|known| Arc::ptr_eq(known, scope)) {
                scopes.push(scope.clone());
            }
        }
        let (number, step) = (NEXT.fetch_add(1, Relaxed), Mutex::new(Some(Arc::new(step))));
        let node = Arc::new(Self { op: Mutex::new(op), number, results, scopes, step });
        node.scopes.iter().for_each(|scope| lock(&scope.nodes).push(Arc::downgrade(&node)));
        node
    }

    pub fn op(&self) -> &'static str {
        *lock(&self.op)
    }

    fn open_scopes(&self) -> impl Iterator<Item = &Arc<Scope>> {
        self.scopes.iter().filter(|scope| !scope.closed.load(Relaxed))
    }

    pub fn belongs_to(&self, scope: &Arc<Scope>) -> bool {
        self.scopes.iter().any(|own| Arc::ptr_eq(own, scope))
    }

    /// Its step, which it gives up unless another backward pass is still to come.
    pub fn step(&self) -> Option<Arc<Step>> {
        let mut step = lock(&self.step);
        if self.scopes.iter().all(|scope| scope.done.load(Relaxed)) { step.take() } else { step.clone() }
    }

    /// Drops its step, and leaves its inputs' nodes in `orphans`, so that what the rule saved is not the last to hold
    /// them.
    fn dismantle(&mut self, orphans: &mut Vec<Arc<Self>>) {
        if let Some(step) = self.step.get_mut().unwrap_or_else(PoisonError::into_inner).take() {
            orphans.extend(step.inputs.iter().flatten().map(|edge| edge.origin.node.clone()));
        }
    }
}

impl Drop for Node {
    /// In a loop, since a chain of ops may be far longer than the stack is deep.
    fn drop(&mut self) {
        let mut orphans = Vec::new();
        self.dismantle(&mut orphans);
        while let Some(orphan) = orphans.pop() {
            Arc::into_inner(orphan).iter_mut().for_each(|node| node.dismantle(&mut orphans));
        }
    }
}

impl Edge {
    pub fn of(tensor: &RawTensor) -> Option<Self> {
        let origin = tensor.origin().filter(|origin| origin.is_tracked())?.clone();
        Some(Self { origin, shape: *tensor.shape(), dtype: tensor.dtype() })
    }
}
