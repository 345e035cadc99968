//! Which rank has each node of a graph.
//!
//! The built-in partitioner is a multilevel one. It joins neighbours into ever fewer clusters, cuts the smallest such
//! graph, and on the way back moves nodes across the cut wherever that makes it shorter.

mod bisect;
mod coarsen;
mod level;
mod refine;

use gpu_core::internal::op;
use gpu_core::{Index, Result, refuse, require};

use self::level::Level;

/// As many as a sparse matrix has rows.
const MAX_NODES: usize = i32::MAX as usize;
const MAX_PARTS: usize = 1 << 16;

/// Clusters are joined until a part has about so many.
const CLUSTERS_PER_PART: usize = 48;
/// How far above the mean a part's weight may be.
const IMBALANCE: f64 = 1.03;

/// The part, and so the rank, that each node of a graph belongs to. It lives on the host.
///
/// ```
/// use gpu_dist::Partition;
///
/// // Two triangles, of the even and of the odd nodes.
/// let found = Partition::balanced(&[0, 2, 4, 1, 3, 5], &[2, 4, 0, 3, 5, 1], 6, 2)?;
/// let given = |owners| Partition::new(owners, 2);
/// assert!(found == given(&[0, 1, 0, 1, 0, 1])? || found == given(&[1, 0, 1, 0, 1, 0])?);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    owners: Vec<u32>,
    parts: usize,
}

impl Partition {
    /// Your own partition, such as METIS's: the part of each node, from 0. A part may be empty.
    pub fn new<I: Index>(owners: &[I], parts: usize) -> Result<Self> {
        op("Partition::new", || {
            require_sizes(owners.len(), parts)?;
            require_below("owners", owners, parts, "parts")?;
            Ok(Self { owners: owners.iter().map(|&owner| owner.into() as u32).collect(), parts })
        })
    }

    /// Cuts the graph with an edge from each `src[e]` to `dst[e]`, so that few edges join two parts, and each part
    /// receives about as many: at most 3% above the mean, unless single nodes have more than that.
    ///
    /// The same edges always give the same parts, so each rank can call it for itself.
    pub fn balanced<I: Index>(src: &[I], dst: &[I], nodes: usize, parts: usize) -> Result<Self> {
        op("Partition::balanced", || {
            require_sizes(nodes, parts)?;
            let edges = checked_edges(src, dst, nodes)?;
            let owners = if parts == 1 { vec![0; nodes] } else { cut(&Level::new(nodes, edges), parts, true) };
            Ok(Self { owners, parts })
        })
    }

    /// The part of each node.
    pub fn owners(&self) -> &[u32] {
        &self.owners
    }

    /// The number of parts.
    pub fn parts(&self) -> usize {
        self.parts
    }
}

fn cut(level: &Level, parts: usize, is_finest: bool) -> Vec<u32> {
    let mut owners = match coarsen::coarsen(level, parts * CLUSTERS_PER_PART) {
        Some((coarser, clusters)) => {
            let owners = cut(&coarser, parts, false);
            clusters.iter().map(|&cluster| owners[cluster as usize]).collect()
        }
        None => bisect::bisect(level, parts),
    };
    let mean = level.total_weight().div_ceil(parts as u64);
    // Clusters need room to move, which their nodes give back later.
    let room = if is_finest { 0 } else { level.total_weight() / level.nodes() as u64 };
    refine::refine(level, &mut owners, parts, ((mean as f64 * IMBALANCE) as u64).max(mean + room));
    owners
}

fn require_sizes(nodes: usize, parts: usize) -> Result<()> {
    require!(nodes <= MAX_NODES, "there are {nodes} nodes, and the limit is {MAX_NODES}");
    require!((1..=MAX_PARTS).contains(&parts), "there are {parts} parts, and must be from 1 to {MAX_PARTS}");
    Ok(())
}

fn require_below<I: Index>(name: &str, list: &[I], end: usize, what: &str) -> Result<()> {
    let Some(position) = list.iter().position(|&number| !(0..end as i64).contains(&number.into())) else {
        return Ok(());
    };
    refuse!("`{name}[{position}]` is {}, out of range for {end} {what}", list[position])
}

/// The sender and the receiver of each edge.
pub(crate) fn checked_edges<I: Index>(
    src: &[I],
    dst: &[I],
    nodes: usize,
) -> Result<impl Iterator<Item = [u32; 2]> + Clone> {
    require!(src.len() == dst.len(), "`src` has {} edges, and `dst` has {}", src.len(), dst.len());
    require_below("src", src, nodes, "nodes")?;
    require_below("dst", dst, nodes, "nodes")?;
    Ok(src.iter().zip(dst).map(|(&from, &to)| [from.into() as u32, to.into() as u32]))
}
