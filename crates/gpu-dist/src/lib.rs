//! Training on several GPUs, with one process, or *rank*, for each: collectives, data-parallel steps, and graphs that
//! are cut across the ranks.
//!
//! Start the program with `mpiexec`, `srun` or `torchrun`. With no launcher there is one rank, and the same code runs.
//! CUDA devices talk through NCCL and all others through MPI. Both are found at run time, so building needs neither.
//!
//! ```
//! use gpu_dist::Communicator;
//! use gpu_ops::prelude::*;
//!
//! let comm = Communicator::<gpu_cpu::Cpu>::open()?;
//! let (device, rows) = (comm.device(), comm.share(4));
//! let x = Tensor::new(&device, &[1.0f32, 2.0, 3.0, 4.0][rows.clone()])?;
//!
//! let slope = Generator::new(&device, comm.rank() as u64)?.normal::<f32>(&[1])?;
//! comm.replicate(&slope)?;
//! let sgd = Optimizer::sgd(&slope, 0.05, Sgd::default())?;
//! for _ in 0..20 {
//!     let grads = grad(&slope, |slope| comm.mean(&(&x * slope)?.mse_loss(&(&x * 3.0)?)?, rows.len()))?;
//!     comm.average_gradients(&grads)?;
//!     sgd.step(&grads)?;
//! }
//! assert!((slope.item()? - 3.0).abs() < 1e-4);
//! # Ok::<(), gpu_ops::Error>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | join the other ranks, and exchange tensors | [`Communicator`] |
//! | train copies of a model | [`Communicator::replicate`], [`Communicator::average_gradients`] |
//! | cut a graph across the ranks | [`Partition`], [`GraphPart`] |

mod collectives;
mod communicator;
mod fold;
mod group;
mod launcher;
mod library;
mod link;
mod mpi;
mod nccl;
mod norm;
mod note;
mod part;
mod partition;
mod replicas;
mod routes;
mod waiting;

pub use self::communicator::Communicator;
pub use self::launcher::local_device;
pub use self::part::GraphPart;
pub use self::partition::Partition;
