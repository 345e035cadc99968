//! Recordings as CUDA graphs.
//!
//! A graph is built node by node. Capturing a stream would take in other threads' work, or be spoilt by their waits.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraph, CUgraphEdgeData, CUgraphExec, CUgraphNode, CUresult};
use gpu_core::Result;
use gpu_core::internal::Dispatch;

use crate::context::{Context, Memory, Owned, Stream};
use crate::discovery::{Gpu, function};
use crate::program::{Function, Program};
use crate::status::{check, fetch};

const ACTION: &str = "build a graph";

// cudarc declares only these functions' successors, which need younger drivers.
type AddKernelNode =
    unsafe extern "C" fn(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const KernelNode) -> CUresult;
type Instantiate = unsafe extern "C" fn(*mut CUgraphExec, CUgraph, *mut CUgraphNode, *mut c_char, usize) -> CUresult;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
struct KernelNode {
    function: sys::CUfunction,
    grid: [u32; 3],
    workgroup: [u32; 3],
    dynamic_shared_bytes: u32,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
}

/// The edge to a kernel that starts early, and itself waits for the one before it: a programmatic port and type.
const EARLY_START: CUgraphEdgeData = CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

/// A setting that is being timed.
pub(crate) fn trial(name: &str) -> Option<usize> {
    std::env::var(name).ok()?.parse().ok()
}

/// A chain of kernels that one call queues.
pub(crate) struct Graph(Owned<CUgraphExec>);

impl Graph {
    /// # Safety
    /// Each dispatch is a valid launch, whose program and memory outlive the graph.
    pub unsafe fn new(gpu: &Gpu, context: &Arc<Context>, dispatches: &[Dispatch<'_, Program, Memory>]) -> Result<Self> {
        let _entered = context.enter()?;
        // SAFETY: the two functions are a pair.
        let graph = unsafe { context.create(ACTION, |out| sys::cuGraphCreate(out, 0), sys::cuGraphDestroy) }?;
        let mut chain = Chain::new(*graph.handle())?;
        let has_early_starts = gpu.sm >= 90 && gpu.cuda_version >= 12_030 && trial("GPU_CUDA_EARLY") != Some(0);
        let most_groups = trial("GPU_CUDA_EARLY_GROUPS").unwrap_or(gpu.info.compute_units as usize * 8);
        for (position, dispatch) in dispatches.iter().enumerate() {
            let is_short = has_early_starts && position > 0 && dispatch.groups as usize <= most_groups;
            let early = if is_short { dispatch.program.early_starter()? } else { None };
            // SAFETY: the caller's promise.
            unsafe { chain.append(dispatch, early) }?;
        }
        chain.link_early_starts()?;
        // SAFETY: the function has this type, needs no error node or log, and is a pair with the other.
        unsafe {
            let instantiate = function::<Instantiate>("cuGraphInstantiate_v2")?;
            let instantiate = |out| instantiate(out, *graph.handle(), ptr::null_mut(), ptr::null_mut(), 0);
            context.create(ACTION, instantiate, sys::cuGraphExecDestroy).map(Self)
        }
    }

    /// # Safety
    /// No other thread is using the graph.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph and the stream are alive.
        stream.context().call("launch a graph", || unsafe { sys::cuGraphLaunch(*self.0.handle(), *stream.handle()) })
    }
}

/// A graph in the making, in which each node follows the one before.
struct Chain {
    graph: CUgraph,
    add_node: AddKernelNode,
    last: Option<CUgraphNode>,
    /// The ends of the edges that lead to early starters.
    early_edges: (Vec<CUgraphNode>, Vec<CUgraphNode>),
}

impl Chain {
    fn new(graph: CUgraph) -> Result<Self> {
        // SAFETY: the function has this type.
        let add_node = unsafe { function("cuGraphAddKernelNode") }?;
        Ok(Self { graph, add_node, last: None, early_edges: Default::default() })
    }

    /// # Safety
    /// The dispatch is a valid launch, and `early` is its program's early starter.
    unsafe fn append(&mut self, dispatch: &Dispatch<'_, Program, Memory>, early: Option<&Function>) -> Result<()> {
        let Dispatch { program, groups, ref buffers, arguments } = *dispatch;
        let before = if early.is_some() { &[] } else { self.last.as_slice() };
        let node = program.with_parameters(buffers, arguments, |parameters| {
            let kernel = KernelNode {
                function: early.unwrap_or(&program.function).handle(),
                grid: [groups, 1, 1],
                workgroup: [program.source.workgroup_size, 1, 1],
                dynamic_shared_bytes: program.source.dynamic_shared_bytes,
                parameters,
                extra: ptr::null_mut(),
            };
            let first = before.first().map_or(ptr::null(), ptr::from_ref);
            // SAFETY: the driver copies the parameters' values, and writes the node.
            unsafe { fetch(ACTION, |node| (self.add_node)(node, self.graph, first, before.len(), &kernel)) }
        })?;
        if early.is_some() {
            self.early_edges.extend(self.last.map(|last| (last, node)));
        }
        self.last = Some(node);
        Ok(())
    }

    fn link_early_starts(self) -> Result<()> {
        let (from, to) = self.early_edges;
        if from.is_empty() {
            return Ok(());
        }
        let edges = vec![EARLY_START; from.len()];
        // SAFETY: the three arrays have one length, and the nodes are the graph's.
        let status = unsafe {
            sys::cuGraphAddDependencies_v2(self.graph, from.as_ptr(), to.as_ptr(), edges.as_ptr(), edges.len())
        };
        check(status, ACTION)
    }
}
