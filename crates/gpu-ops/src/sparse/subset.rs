//! Matrices of some of another's entries: chosen rows, induced subgraphs and sampled neighbourhoods.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{Any, Grid, Launch, Out, RawTensor, map_one, op};
use gpu_core::{Backend, Float, Index, Result, Tensor, refuse};
use gpu_ir::{Value, choose, exit_if, global_id, when};

use super::ids::{self, FirstFault};
use super::pattern::Order;
use super::{Csr, Pattern, RawCsr};
use crate::random::{Draw, Generator};
use crate::select::unique;

/// The new number of a node that a subgraph leaves out.
const ABSENT: u32 = u32::MAX;

/// # Parts of a matrix
///
/// Those that leave out edges come with the position that each remaining one has among this matrix's, by which to select
/// their data. They keep this matrix's order, but that a part of one that [`new`](Self::new) took row by row is row by
/// row too. They wait for the device.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let list = |ids: &[i64]| Tensor::new(&device, ids);
/// let graph = Csr::<_, f32>::new(&list(&[0, 2, 3, 4])?, &list(&[1, 2, 0, 0])?, None, 3)?;
///
/// let (first, edges) = graph.select_rows(&list(&[0])?)?;
/// assert_eq!((first.col_indices()?.to_vec()?, edges.to_vec()?), (vec![1, 2], vec![0, 1]));
/// let (compact, senders) = first.compact_columns()?;
/// assert_eq!((compact.col_indices()?.to_vec()?, senders.to_vec()?), (vec![0, 1], vec![1, 2]));
///
/// let (part, edges) = graph.subgraph(&list(&[2, 0])?)?;
/// assert_eq!((part.col_indices()?.to_vec()?, edges.to_vec()?), (vec![1, 0], vec![3, 1]));
///
/// let (sample, _) = graph.sample_neighbors(&list(&[0, 1])?, 1, &Generator::new(&device, 0)?)?;
/// assert_eq!(sample.degrees()?.to_vec()?, [1, 1]);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The matrix whose row `i` is row `rows[i]` of this one. Rows may repeat. [Example](Self#parts-of-a-matrix)
    pub fn select_rows<I: Index>(&self, rows: &Tensor<B, I>) -> Result<(Self, Tensor<B, i64>)> {
        self.part("select_rows", |pattern| Subset::of_rows(pattern, &checked_rows("rows", rows.raw(), pattern)?, None))
    }

    /// The edges between distinct `nodes` of a square matrix, in which node `nodes[i]` becomes node `i`.
    /// [Example](Self#parts-of-a-matrix)
    pub fn subgraph<I: Index>(&self, nodes: &Tensor<B, I>) -> Result<(Self, Tensor<B, i64>)> {
        self.part("subgraph", |pattern| Subset::between(pattern, nodes.raw()))
    }

    /// As [`select_rows`](Self::select_rows), but a row with more than `fanout` entries keeps that many of them, drawn
    /// uniformly without replacement. The work follows the size of the result, however long the rows are.
    /// [Example](Self#parts-of-a-matrix)
    pub fn sample_neighbors<I: Index>(
        &self,
        rows: &Tensor<B, I>,
        fanout: usize,
        generator: &Generator<B>,
    ) -> Result<(Self, Tensor<B, i64>)> {
        let sample = |draw: &Draw| {
            self.part("sample_neighbors", |pattern| {
                draw.require_on(pattern.runtime())?;
                let rows = checked_rows("rows", rows.raw(), pattern)?;
                Subset::of_rows(pattern, &rows, Some((fanout.min(pattern.entries()) as u32, draw)))
            })
        };
        op("sample_neighbors", || generator.draw(sample))
    }

    /// The same entries without the columns that have none, and the number that each remaining column had, in rising
    /// order. After [`sample_neighbors`](Self::sample_neighbors), those are the nodes whose features a mini-batch needs.
    /// [Example](Self#parts-of-a-matrix)
    pub fn compact_columns(&self) -> Result<(Self, Tensor<B, i64>)> {
        let (matrix, columns) = op("compact_columns", || self.raw.compact_columns())?;
        Ok((Self::from_raw(matrix), Tensor::from_raw(columns)))
    }

    fn part(
        &self,
        name: &'static str,
        pick: impl FnOnce(&Pattern) -> Result<Subset>,
    ) -> Result<(Self, Tensor<B, i64>)> {
        self.part_of(name, |whole| pick(whole)?.into_part_of(whole))
    }

    /// `pick` gives a pattern, and the positions of its edges.
    pub(super) fn part_of(
        &self,
        name: &'static str,
        pick: impl FnOnce(&Pattern) -> Result<(Pattern, RawTensor)>,
    ) -> Result<(Self, Tensor<B, i64>)> {
        op(name, || {
            let (pattern, edges) = pick(&self.raw.pattern)?;
            Ok((Self::from_raw(self.raw.part(pattern, &edges)?), Tensor::from_raw(edges.cast(I64)?)))
        })
    }
}

impl RawCsr {
    /// The matrix of some of the edges, with their values.
    pub(super) fn part(&self, pattern: Pattern, edges: &RawTensor) -> Result<Self> {
        Self::new(pattern, self.values().map(|values| ids::take(values, edges)).transpose()?.as_ref())
    }

    fn compact_columns(&self) -> Result<(Self, RawTensor)> {
        self.pattern.require_whole()?;
        let [columns, indices, _] = unique(self.pattern.indices())?;
        let (indptr, order) = (self.pattern.indptr().clone(), self.pattern.order().clone());
        // SAFETY: `indptr` and `order` are a checked pattern's, and the new indices are positions in `columns`.
        let pattern = unsafe { Pattern::trusted(indptr, indices.cast(U32)?, columns.len(), order)? };
        Ok((Self::new(pattern, self.values())?, columns.cast(I64)?))
    }
}

fn checked_rows(name: &str, rows: &RawTensor, pattern: &Pattern) -> Result<RawTensor> {
    rows.require_on(pattern.runtime())?;
    ids::require_size("rows", rows.len())?;
    ids::checked(name, rows, pattern.rows(), &format!("{} {name}", pattern.rows()))
}

/// The lists of a new pattern, and where each of its entries was in the old one.
struct Subset {
    indptr: RawTensor,
    indices: RawTensor,
    cols: usize,
    entries: RawTensor,
}

impl Subset {
    /// Checked rows, whole or cut down to a fanout.
    fn of_rows(pattern: &Pattern, rows: &RawTensor, sampling: Option<(u32, &Draw)>) -> Result<Self> {
        pattern.require_whole()?;
        let (runtime, degrees) = (pattern.runtime(), ids::take(&pattern.degrees(U32)?, rows)?);
        let fanout = sampling.as_ref().map_or(u32::MAX, |&(fanout, _)| fanout);
        let (indptr, count) = ids::boundaries(&map_one(&[&degrees], I64, |v| v[0].min(fanout))?)?;
        let entries = rows.new_uninitialized(U32, &[count])?;
        let lists = vec![ids::owners(&indptr, count)?, indptr.clone(), ids::take(pattern.indptr(), rows)?, degrees];
        let arguments = (lists, sampling, count, Out(&entries));
        Launch::new(
            runtime,
            "pick_entries",
            Grid::covering(runtime, count),
            arguments,
            |(lists, sampling, count, out)| {
                let [owners, starts, old_starts, degrees] = std::array::from_fn(|list| lists[list].assume::<u32>());
                exit_if(global_id().ge(count));
                let row = owners.load(global_id());
                let (place, degree) = (global_id().cast::<u32>() - starts.load(row), degrees.load(row));
                let place = sampling.map_or(place, |(fanout, stream)| {
                    choose(degree.gt(fanout), || stream.shuffle(row, place, degree), place)
                });
                out.assume::<u32>().store(global_id(), old_starts.load(row) + place);
            },
        )
        .run()?;
        Ok(Self { indptr, indices: ids::take(pattern.indices(), &entries)?, cols: pattern.cols(), entries })
    }

    fn between(pattern: &Pattern, nodes: &RawTensor) -> Result<Self> {
        pattern.require_square()?;
        let nodes = checked_rows("nodes", nodes, pattern)?;
        let numbers = new_numbers(&nodes, pattern.rows())?;
        let rows = Self::of_rows(pattern, &nodes, None)?;
        let indices = ids::take(&numbers, &rows.indices)?;
        let (kept_before, count) = ids::boundaries(&map_one(&[&indices], I64, |v| v[0].ne(ABSENT).erase())?)?;
        let kept = ids::owners(&kept_before, count)?;
        Ok(Self {
            indptr: ids::take(&kept_before, &rows.indptr)?,
            indices: ids::take(&indices, &kept)?,
            cols: nodes.len(),
            entries: ids::take(&rows.entries, &kept)?,
        })
    }

    /// The pattern, and the position that each of its edges has among the whole's.
    fn into_part_of(self, whole: &Pattern) -> Result<(Pattern, RawTensor)> {
        let edges = whole.edges_of(&self.entries)?;
        let (edges, order) = match whole.order() {
            Order::ByRows => (edges, Order::ByRows),
            Order::Listed(_) => match ids::sorted_if_needed(&edges, whole.entries())? {
                Some((sorted, entries)) => (sorted, Order::Listed(Some(ids::inverse(&entries)?))),
                None => (edges, Order::Listed(None)),
            },
        };
        // SAFETY: the lists are new. `indptr` holds running counts of the entries, whose columns are a checked
        // pattern's or positions in the list of nodes.
        Ok((unsafe { Pattern::trusted(self.indptr, self.indices, self.cols, order)? }, edges))
    }
}

/// For each of a graph's nodes, its position in a checked list, or [`ABSENT`]. A repeat is refused.
fn new_numbers(nodes: &RawTensor, count: usize) -> Result<RawTensor> {
    let runtime = nodes.runtime();
    let (numbers, fault) =
        (RawTensor::full(runtime, U32, &[count], Any::number(U32.register(), ABSENT))?, FirstFault::new(nodes)?);
    let arguments = (nodes, nodes.len(), Out(&numbers), fault.argument());
    Launch::new(
        runtime,
        "number_nodes",
        Grid::covering(runtime, nodes.len()),
        arguments,
        |(nodes, count, numbers, fault)| {
            exit_if(global_id().ge(count));
            let own: Value<u32> = global_id().cast();
            let other = numbers.assume::<u32>().atomic_min(nodes.assume::<u32>().load(own), own);
            when(other.ne(ABSENT), || FirstFault::report(fault.assume(), other.max(own).cast()));
        },
    )
    .run()?;
    let Some(position) = fault.read()? else { return Ok(numbers) };
    refuse!("`nodes[{position}]` repeats node {}, and each may appear once", ids::read_at(nodes, position)?)
}
