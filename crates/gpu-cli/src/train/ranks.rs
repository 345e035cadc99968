//! `--distributed`: joining the other ranks, and what is printed of them.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use gpu_auto::Auto;
use gpu_dist::{Communicator, Partition};
use gpu_io::TextOptions;
use gpu_ops::{Backend, Csr, Reduce, Tensor};

use crate::backend::BackendFlags;
use crate::inputs::{Dense, Location};

#[derive(clap::Args)]
pub struct RankFlags {
    /// Cut the graph across the ranks that mpiexec, srun or torchrun has started, each on the device of its local rank
    #[arg(long, conflicts_with = "device")]
    pub distributed: bool,

    /// The rank of each node, as an array or one a line as METIS writes them [default: a cut balanced by edges]
    #[arg(long, value_name = "FILE", requires = "distributed")]
    partition: Option<String>,

    /// How long a rank waits for the others before it gives up [default: 600]
    #[arg(long, value_name = "SECONDS", requires = "distributed", value_parser = parse_seconds)]
    timeout: Option<Duration>,
}

fn parse_seconds(text: &str) -> Result<Duration> {
    let seconds = Duration::try_from_secs_f64(text.parse()?).ok().filter(|seconds| !seconds.is_zero());
    seconds.context("it must be a finite number above 0")
}

impl RankFlags {
    pub fn join(&self, backend: &BackendFlags) -> Result<Communicator<Auto>> {
        if !self.distributed {
            return Ok(Communicator::alone(&backend.open()?));
        }
        Ok(Communicator::new(&backend.open_for_rank()?, self.timeout)?)
    }

    pub fn partition(&self, nodes: usize, ranks: usize) -> Result<Option<Partition>> {
        let Some(location) = self.partition.as_deref().map(Location::parse) else { return Ok(None) };
        let options = TextOptions::new().header(false);
        // METIS names its files `GRAPH.part.4` and the like.
        let owners = match location.format().map(|_| location.read_dense(&options)).transpose()? {
            None => options.read_csv(&location.path)?,
            Some(Dense::Typed(array) | Dense::Table(array)) => array,
            Some(Dense::Matrix(_)) => bail!("--partition {location} is a sparse matrix, and must be a list"),
        };
        let partition = || {
            let owners = owners.to_vec::<i64>()?;
            ensure!(owners.len() == nodes, "it has {} numbers for {nodes} nodes", owners.len());
            Ok(Some(Partition::new(&owners, ranks)?))
        };
        partition().with_context(|| format!("--partition {location}"))
    }
}

pub fn over_ranks<B: Backend>(comm: &Communicator<B>, number: u64, reduce: Reduce) -> gpu_ops::Result<i64> {
    comm.all_reduce(&Tensor::new(&comm.device(), &[number as i64])?, reduce)?.item()
}

pub fn print_parts<B: Backend>(comm: &Communicator<B>, graph: &Csr<B, f32>, out: &mut dyn Write) -> Result<()> {
    let Some(library) = comm.library() else { return Ok(writeln!(out, "1 rank")?) };
    let most = |count: usize| over_ranks(comm, count as u64, Reduce::Max);
    let halos = over_ranks(comm, (graph.cols() - graph.rows()) as u64, Reduce::Sum)?;
    let (ranks, nodes, edges) = (comm.ranks(), most(graph.rows())?, most(graph.entries())?);
    Ok(writeln!(
        out,
        "{ranks} ranks over {library}, with at most {nodes} nodes and {edges} edges each, and {halos} nodes in all halos"
    )?)
}
