//! Positions and their graphs, checked in one wait.

use gpu_core::DType::I64;
use gpu_core::internal::{Grid, Launch, Out, RawTensor};
use gpu_core::{Result, refuse, require};
use gpu_ir::{Value, Var, exit_if, for_range, global_id, when};

use crate::sparse::{ids, require_shape};
use crate::types::{FLOATS, require_type};

pub(super) struct Points {
    /// `[nodes, dims]`, contiguous and finite.
    pub positions: RawTensor,
    /// Each node's graph: contiguous i64, sorted and not negative.
    pub batch: Option<RawTensor>,
    /// The largest size of a coordinate, rounded to f32.
    pub extent: f64,
}

impl Points {
    pub fn new(positions: &RawTensor, batch: Option<&RawTensor>) -> Result<Self> {
        require_type("positions", positions, FLOATS)?;
        require_shape("positions", positions, &[None, None], "nodes, dims")?;
        let (runtime, nodes, dims) = (positions.runtime(), positions.shape()[0], positions.shape()[1]);
        require!(dims > 0, "`positions` has shape {:?}, and must have a coordinate for each node", positions.shape());
        ids::require_size("rows", nodes)?;
        let own_batch = |batch: &RawTensor| {
            ids::require_list("batch", batch)?;
            require_shape("batch", batch, &[Some(nodes)], "nodes")?;
            batch.to_dtype(I64)?.contiguous()
        };
        let (positions, batch) = (positions.detach().contiguous()?, batch.map(own_batch).transpose()?);

        // The first node that is not finite, the first whose graph is out of order, and the extent's bits inverted.
        let minima = RawTensor::from_slice(runtime, &[3], &[u32::MAX; 3])?;
        let arguments = (&positions, &batch, nodes, dims, Out(&minima));
        Launch::new(runtime, "check_points", Grid::covering(runtime, nodes), arguments, |arguments| {
            let ((positions, batch, nodes, dims, minima), own) = (arguments, global_id());
            let minima = minima.assume::<u32>();
            let lower = |which: u32, to: Value<u32>| {
                when(to.lt(minima.atomic_load(which)), || _ = minima.atomic_min(which, to))
            };
            exit_if(own.ge(nodes));
            let extent = Var::<f32>::new(0.0f32);
            for_range(own * dims, (own + 1) * dims, 1, |at: Value<usize>| {
                let coordinate = positions.load(at);
                when(!coordinate.is_finite(), || lower(0, own.cast()));
                extent.update(|extent| extent.max(coordinate.abs().cast::<f32>()));
            });
            lower(2, !extent.get().bitcast::<u32>());
            if let Some(batch) = batch {
                let [before, graph] = [own.max(1) - 1, own].map(|node| batch.load(node));
                when(graph.lt(before) | graph.lt(0), || lower(1, own.cast()));
            }
        })
        .run()?;
        let minima = minima.to_vec::<u32>()?;
        require!(minima[0] == u32::MAX, "`positions[{}]` is not finite", minima[0]);
        if let Some(batch) = batch.as_ref().filter(|_| minima[1] != u32::MAX) {
            let (node, graph) = (minima[1], ids::read_at(batch, minima[1] as usize)?);
            refuse!("`batch[{node}]` is {graph}, and the graphs must be sorted and not negative");
        }
        Ok(Self { positions, batch, extent: f32::from_bits(!minima[2]).into() })
    }

    pub fn nodes(&self) -> usize {
        self.positions.shape()[0]
    }

    pub fn dims(&self) -> usize {
        self.positions.shape()[1]
    }
}
