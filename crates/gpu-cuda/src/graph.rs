//! Kernels as CUDA graphs.
//!
//! A graph is built node by node. Capturing a stream would take in other threads' work, or be spoilt by their waits.

use std::ops::Range;
use std::sync::Arc;
use std::{mem, ptr};

use gpu_core::Result;
use gpu_core::internal::{Dispatch, knob};

use crate::context::{Context, Memory, Owned, Stream};
use crate::discovery::Gpu;
use crate::program::{Function, KernelNode, Parameters, Program};
use crate::status::{check, fetch};
use crate::sys::{self, CUgraph, CUgraphEdgeData, CUgraphExec, CUgraphNode, CUtensorMap};

const ACTION: &str = "build a graph";

/// The edge to a kernel that starts early, and itself waits for the one before it: a programmatic port and type.
const EARLY_START: CUgraphEdgeData = CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

/// With more workgroups than this for each multiprocessor, a kernel is too long to gain by an early start.
const EARLY_GROUPS_PER_UNIT: u32 = 8;

/// Kernels that one call queues.
pub(crate) struct Graph(Owned<CUgraphExec>);

impl Graph {
    /// # Safety
    /// Each dispatch is a valid launch, whose program and memory outlive the graph.
    pub unsafe fn new(gpu: &Gpu, context: &Arc<Context>, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Self> {
        let _entered = context.enter()?;
        let mut nodes = Nodes::new(context)?;
        let has_early_starts = gpu.sm >= 90 && gpu.cuda_version >= 12_030;
        let (is_one_chain, mut has_early_follower) = (knob("graph_chain").is_some(), vec![false; dispatches.len()]);
        for (position, &Dispatch { program, groups, ref buffers, arguments, after }) in dispatches.iter().enumerate() {
            let previous = position.checked_sub(1);
            let after = if is_one_chain { previous.as_slice() } else { after };
            // Early starts link kernels one to one, as in a stream.
            let gains = groups <= gpu.info.compute_units * EARLY_GROUPS_PER_UNIT
                && matches!(*after, [only] if !mem::replace(&mut has_early_follower[only], true));
            let early = if has_early_starts && gains { program.early_starter()? } else { None };
            let function = early.unwrap_or(&program.function);
            // SAFETY: the caller's promise.
            program.with_parameters(buffers, arguments, |values| unsafe {
                nodes.append(&function.node(groups, values), after, early.is_some())
            })?;
        }
        nodes.instantiate()
    }

    /// # Safety
    /// No other thread is using the graph.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph and the stream are alive.
        stream.context().call("launch a graph", || unsafe { sys::cuGraphLaunch(*self.0.handle(), *stream.handle()) })
    }
}

/// A graph whose nodes are changed from one launch to the next. Those already queued stay as they were.
pub(crate) struct Template {
    pub graph: Graph,
    nodes: Nodes,
    /// The kernels that each node of the description and of the graph has, which must stay loaded.
    functions: Vec<[Arc<Function>; 2]>,
}

impl Template {
    /// # Safety
    /// The launches are valid, with their parameters in `words`.
    pub unsafe fn new(context: &Arc<Context>, launches: &[Held], words: &[u64]) -> Result<Self> {
        let _entered = context.enter()?;
        let mut nodes = Nodes::new(context)?;
        for (position, launch @ Held { function, groups, .. }) in launches.iter().enumerate() {
            let previous = position.checked_sub(1);
            // SAFETY: the caller's promise.
            launch.with_parameters(words, |values| unsafe {
                nodes.append(&function.node(*groups, values), previous.as_slice(), false)
            })?;
        }
        let functions = launches.iter().map(|launch| [launch.function.clone(), launch.function.clone()]).collect();
        Ok(Self { graph: nodes.instantiate()?, nodes, functions })
    }

    /// Whether only the nodes' arguments would change, which takes a tenth of the time.
    pub fn has_kernels_of(&self, launches: &[Held]) -> bool {
        launches.iter().zip(&self.functions).all(|(launch, [_, current])| Arc::ptr_eq(&launch.function, current))
    }

    /// # Safety
    /// As for [`new`](Self::new), and there are as many launches as then.
    pub unsafe fn change(&mut self, launches: &[Held], words: &[u64]) -> Result<()> {
        let _entered = self.graph.0.context().enter()?;
        for ((launch, &node), [_, current]) in launches.iter().zip(&self.nodes.all).zip(&mut self.functions) {
            // SAFETY: the node is from the description that the graph was made of, and the driver copies the values.
            let status = launch.with_parameters(words, |values| unsafe {
                sys::cuGraphExecKernelNodeSetParams(
                    *self.graph.0.handle(),
                    node,
                    &launch.function.node(launch.groups, values),
                )
            });
            check(status, "change a graph")?;
            current.clone_from(&launch.function);
        }
        Ok(())
    }
}

/// A graph's description.
struct Nodes {
    graph: Owned<CUgraph>,
    all: Vec<CUgraphNode>,
    /// The ends of the edges that lead to early starters.
    early_edges: (Vec<CUgraphNode>, Vec<CUgraphNode>),
}

// SAFETY: nodes belong to their graph, not to a thread.
unsafe impl Send for Nodes {}

impl Nodes {
    fn new(context: &Arc<Context>) -> Result<Self> {
        // SAFETY: the two functions are a pair.
        let graph = unsafe { context.create(ACTION, |out| sys::cuGraphCreate(out, 0), sys::cuGraphDestroy) }?;
        Ok(Self { graph, all: Vec::new(), early_edges: Default::default() })
    }

    /// # Safety
    /// The context is current, and the kernel is a valid launch: of an early starter, if it is to start early.
    unsafe fn append(&mut self, kernel: &KernelNode, after: &[usize], starts_early: bool) -> Result<()> {
        let earlier: Vec<_> = after.iter().map(|&position| self.all[position]).collect();
        let (before, count) =
            if starts_early || earlier.is_empty() { (ptr::null(), 0) } else { (earlier.as_ptr(), earlier.len()) };
        // SAFETY: the driver copies the parameters' values, and writes the node.
        let node = unsafe {
            fetch(ACTION, |node| sys::cuGraphAddKernelNode(node, *self.graph.handle(), before, count, kernel))
        }?;
        if starts_early {
            self.early_edges.extend(earlier.into_iter().map(|earlier| (earlier, node)));
        }
        self.all.push(node);
        Ok(())
    }

    /// Adds the early edges, so it can be called only once.
    fn instantiate(&self) -> Result<Graph> {
        let (graph, context, (from, to)) = (*self.graph.handle(), self.graph.context(), &self.early_edges);
        if !from.is_empty() {
            let edges = vec![EARLY_START; from.len()];
            // SAFETY: the three arrays have one length, and the nodes are the graph's.
            context.call(ACTION, || unsafe {
                sys::cuGraphAddDependencies_v2(graph, from.as_ptr(), to.as_ptr(), edges.as_ptr(), edges.len())
            })?;
        }
        // SAFETY: the function needs no error node or log, and is a pair with the other.
        unsafe {
            let instantiate = |out| sys::cuGraphInstantiate_v2(out, graph, ptr::null_mut(), ptr::null_mut(), 0);
            context.create(ACTION, instantiate, sys::cuGraphExecDestroy).map(Graph)
        }
    }
}

/// A launch that is not yet on the stream.
pub(crate) struct Held {
    pub function: Arc<Function>,
    pub groups: u32,
    pub maps: Vec<CUtensorMap>,
    /// Where its other parameters are among all the held launches' words.
    pub words: Range<usize>,
}

impl Held {
    pub fn with_parameters<R>(&self, words: &[u64], call: impl FnOnce(Parameters) -> R) -> R {
        let maps = self.maps.iter().map(|map| map.opaque.as_ptr());
        Parameters::with(maps.chain(words[self.words.clone()].iter().map(ptr::from_ref)), call)
    }
}
