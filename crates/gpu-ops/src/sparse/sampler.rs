//! Neighbourhoods sampled over several hops.
//!
//! A table over the graph's nodes holds the place of each that has been reached. The entries of a hop bid for their
//! senders' cells with numbers past all those places, the lowest wins, and the winners take the next places in order.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{Any, Grid, Launch, Out, RawTensor, op};
use gpu_core::{Backend, DType, Float, Index, Result, Tensor};
use gpu_ir::{choose, exit_if, global_id, when};

use super::ids::{self, COUNTS_PADDED_TO, MAX_SIZE};
use super::pattern::Order;
use super::schedule::Planning;
use super::{Csr, Pattern};
use crate::random::{Draw, Generator};
use crate::scan::cumsum;

/// Up to this fanout, room for all that a hop could draw is cheaper than a wait for their number.
const SMALL_FANOUT: usize = 64;

/// What [`Csr::sample_blocks`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SampledBlocks<B, T> {
    /// A bipartite graph for each layer, in the order in which the layers run, so the last one's receivers are the seeds.
    /// A block's receivers are the first of its senders, and all the senders of the next.
    pub blocks: Vec<Csr<B, T>>,
    /// For each block, the position that each of its edges has in the whole graph.
    pub edges: Vec<Tensor<B, i64>>,
    /// The first block's senders, whose features to gather. The seeds come first.
    pub nodes: Tensor<B, i64>,
}

impl<B: Backend, T: Float> Csr<B, T> {
    /// Samples the neighbourhood of `seeds` in a square matrix, for a network with a layer for each fanout. In hop `h`,
    /// each node reached so far draws at most `fanouts[h]` of its row's entries, uniformly and without replacement.
    ///
    /// It waits for the device once a hop, or twice for a fanout above 64, and reads no edges but those that it draws.
    /// The blocks are as if [built without a wait](Self#building-without-a-wait). A seed that repeats is a receiver each
    /// time, and sends from its first place.
    ///
    /// ```
    /// # use gpu_ops::prelude::*;
    /// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
    /// let list = |ids: &[i64]| Tensor::new(&device, ids);
    /// let path = Csr::<_, f32>::from_edges(&list(&[0, 1, 2])?, &list(&[1, 2, 3])?, 4)?;
    /// let sample = path.sample_blocks(&list(&[3])?, &[10, 5], &Generator::new(&device, 0)?)?;
    /// assert_eq!(sample.nodes.to_vec()?, [3, 2, 1]);
    ///
    /// let mut h = Tensor::new(&device, &[1.0f32, 10.0, 100.0, 1000.0])?.index_select(0, &sample.nodes)?;
    /// for block in &sample.blocks {
    ///     h = (h.slice(0, ..block.rows())? + block.spmv(&h)?)?;
    /// }
    /// assert_eq!(h.to_vec()?, [1210.0]);
    /// # Ok::<(), gpu_ops::Error>(())
    /// ```
    pub fn sample_blocks<I: Index>(
        &self,
        seeds: &Tensor<B, I>,
        fanouts: &[usize],
        generator: &Generator<B>,
    ) -> Result<SampledBlocks<B, T>> {
        let sample = |draw: &Draw| {
            let (mut sampler, mut blocks, mut edges) =
                (Sampler::new(&self.raw.pattern, seeds.raw(), draw)?, vec![], vec![]);
            for &fanout in fanouts {
                let (pattern, positions) = sampler.hop(fanout)?;
                blocks.push(Self::from_raw(self.raw.part(pattern, &positions)?));
                edges.push(Tensor::from_raw(positions));
            }
            blocks.reverse();
            edges.reverse();
            Ok(SampledBlocks { blocks, edges, nodes: Tensor::from_raw(sampler.reached.cast(I64)?) })
        };
        op("sample_blocks", || generator.draw(sample))
    }
}

struct Sampler<'a> {
    graph: &'a Pattern,
    draw: &'a Draw,
    reached: RawTensor,
    /// For each of the graph's nodes, its place in `reached`, or a larger number.
    places: RawTensor,
    /// The rows that have drawn so far, each with a permutation of its own.
    shuffles: u32,
}

impl<'a> Sampler<'a> {
    fn new(graph: &'a Pattern, seeds: &RawTensor, draw: &'a Draw) -> Result<Self> {
        graph.require_square()?;
        draw.require_on(graph.runtime())?;
        seeds.require_on(graph.runtime())?;
        let [reached] = ids::guarded("sample_blocks", [("seeds", seeds, graph.rows(), "nodes")])?;
        let places = RawTensor::full(graph.runtime(), U32, &[graph.rows()], Any::number(U32.register(), u32::MAX))?;
        Ok(Self { graph, draw, reached, places, shuffles: 0 })
    }

    /// The block into the nodes reached so far, and its edges' positions.
    fn hop(&mut self, fanout: usize) -> Result<(Pattern, RawTensor)> {
        let (rows, fanout) = (self.reached.len(), fanout.min(self.graph.entries()));
        let (indptr, room) = if fanout <= SMALL_FANOUT && rows * fanout <= MAX_SIZE {
            (cumsum(&self.start_rows(fanout, U32)?, 0, true)?.slice(0, 0, rows + 1, 1)?, rows * fanout)
        } else {
            ids::boundaries(&self.start_rows(fanout, I64)?.slice(0, 0, rows, 1)?)?
        };
        let [row_ids, senders, edges] = self.pick(&indptr, fanout, room)?;
        let winners_before = cumsum(&self.mark_winners(&indptr, &senders)?, 0, true)?;
        let totals = winners_before.slice(0, room, room + 2, 1)?.to_vec::<u32>()?;
        let (winners, entries) = (totals[0] as usize, (totals[1] - totals[0]) as usize);
        let used = |list: RawTensor| list.slice(0, 0, entries, 1);
        ids::require_size("columns", rows + winners)?;
        let indices = self.renumber(&used(senders)?, &winners_before, winners)?;
        self.shuffles = self.shuffles.wrapping_add(rows as u32);
        let planning = Planning::Quick { longest: fanout };
        // SAFETY: `indptr` has the running sums of lengths up to `fanout`, and the indices are places in `reached`.
        let pattern = unsafe {
            Pattern::planned(indptr, indices, self.reached.len(), Order::ByRows, planning)?.knowing_rows(used(row_ids)?)
        };
        Ok((pattern, used(edges)?))
    }

    /// Enters the reached nodes in the table, and gives the lengths of their rows, and then zeros.
    fn start_rows(&self, fanout: usize, dtype: DType) -> Result<RawTensor> {
        let (runtime, rows) = (self.graph.runtime(), self.reached.len());
        let lengths = self.reached.new_uninitialized(dtype, &[(rows + 1).next_multiple_of(COUNTS_PADDED_TO)])?;
        let arguments = (self.graph.indptr(), &self.reached, rows, fanout as u32, Out(&self.places), Out(&lengths));
        Launch::new(runtime, "start_hop", Grid::covering(runtime, lengths.len()), arguments, |arguments| {
            let (indptr, reached, rows, fanout, places, lengths) = arguments;
            let (indptr, own) = (indptr.assume::<u32>(), global_id());
            let length = || {
                let node = reached.assume::<u32>().load(own);
                _ = places.assume::<u32>().atomic_min(node, own.cast::<u32>());
                (indptr.load(node + 1) - indptr.load(node)).min(fanout)
            };
            lengths.store(own, choose(own.lt(rows), length, 0).cast_to(lengths.ty()));
        })
        .run()?;
        Ok(lengths)
    }

    /// Draws the entries, which bid for their senders. It gives their rows, senders and edges, in lists with `room`.
    fn pick(&self, indptr: &RawTensor, fanout: usize, room: usize) -> Result<[RawTensor; 3]> {
        let (graph, new) = (self.graph, |dtype| indptr.new_uninitialized(dtype, &[room]));
        let lists = [new(U32)?, new(U32)?, new(I64)?];
        let inputs = (vec![graph.indptr(), graph.indices(), &self.reached, indptr], graph.edges());
        let outputs = (Out(&self.places), Vec::from_iter(lists.iter().map(Out)));
        let arguments = (inputs, self.reached.len(), fanout as u32, (self.draw, self.shuffles), outputs);
        Launch::new(graph.runtime(), "draw_hop", Grid::covering(graph.runtime(), room), arguments, |arguments| {
            let ((inputs, edges), rows, fanout, (stream, shuffles), (places, lists)) = arguments;
            let [old_indptr, old_indices, reached, indptr] = std::array::from_fn(|list| inputs[list].assume::<u32>());
            let own = global_id().cast::<u32>();
            exit_if(own.ge(indptr.load(rows)));
            let row = ids::owner(indptr, rows, own).cast::<u32>();
            let (node, place) = (reached.load(row), own - indptr.load(row));
            let start = old_indptr.load(node);
            let degree = old_indptr.load(node + 1) - start;
            let entry = start + choose(degree.gt(fanout), || stream.shuffle(shuffles + row, place, degree), place);
            let sender = old_indices.load(entry);
            _ = places.assume::<u32>().atomic_min(sender, rows.cast::<u32>() + own);
            let edge = edges.map_or(entry, |edges| edges.assume().load(entry));
            lists.iter().zip([row, sender, edge]).for_each(|(list, id)| list.store(own, id.cast_to(list.ty())));
        })
        .run()?;
        Ok(lists)
    }

    /// 1 for each entry that has won. After the room for entries comes their number, so that one read has both totals.
    fn mark_winners(&self, indptr: &RawTensor, senders: &RawTensor) -> Result<RawTensor> {
        let (runtime, room) = (indptr.runtime(), senders.len());
        let marks = indptr.new_uninitialized(U32, &[(room + 2).next_multiple_of(COUNTS_PADDED_TO)])?;
        let arguments = (vec![indptr, senders, &self.places], self.reached.len() as u32, room as u32, Out(&marks));
        Launch::new(runtime, "mark_new_nodes", Grid::covering(runtime, marks.len()), arguments, |arguments| {
            let (lists, rows, room, marks) = arguments;
            let [indptr, senders, places] = std::array::from_fn(|list| lists[list].assume::<u32>());
            let (own, entries) = (global_id().cast::<u32>(), indptr.load(rows));
            let has_won = || places.load(senders.load(own)).eq(rows + own).cast::<u32>();
            marks.assume::<u32>().store(own, choose(own.lt(entries), has_won, own.eq(room).select(entries, 0)));
        })
        .run()?;
        Ok(marks)
    }

    /// Adds the winners' senders to the reached nodes, and gives the place of each entry's sender among those.
    fn renumber(&mut self, senders: &RawTensor, winners_before: &RawTensor, winners: usize) -> Result<RawTensor> {
        let (runtime, rows, entries) = (senders.runtime(), self.reached.len(), senders.len());
        let (indices, reached) =
            (senders.new_uninitialized(U32, &[entries])?, senders.new_uninitialized(U32, &[rows + winners])?);
        let lists = vec![&self.reached, senders, &self.places, winners_before];
        let arguments = (lists, rows as u32, entries as u32, Out(&indices), Out(&reached));
        Launch::new(runtime, "number_senders", Grid::covering(runtime, rows.max(entries)), arguments, |arguments| {
            let (lists, rows, entries, indices, reached) = arguments;
            let [earlier, senders, places, winners_before] = std::array::from_fn(|list| lists[list].assume::<u32>());
            let (own, reached) = (global_id().cast::<u32>(), reached.assume::<u32>());
            when(own.lt(rows), || reached.store(own, earlier.load(own)));
            exit_if(own.ge(entries));
            let sender = senders.load(own);
            let bid = places.load(sender);
            let place = choose(bid.ge(rows), || rows + winners_before.load(bid - rows), bid);
            indices.assume::<u32>().store(own, place);
            when(bid.eq(rows + own), || reached.store(place, sender));
        })
        .run()?;
        self.reached = reached;
        Ok(indices)
    }
}
