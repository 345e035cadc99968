//! Matrix products within a kernel: on tensor cores where the device has them, and by multiply-adds elsewhere.
//!
//! The workgroup [fills](Tile::fill) a [`Tile`] of workgroup memory from a tensor. Each [subgroup](crate::subgroup)
//! takes parts of tiles as its [`Left`] and [`Right`] factors, and adds their products to its [`Sums`], whose
//! [`Elements`] are spread over its lanes. All of a subgroup's lanes make each call together, with the same arguments.
//!
//! Sizes, and the places where parts start, are multiples of [`Engine::shape`]. Multiples of 16 suit every device.
//!
//! ```
//! # use gpu_core::{Device, Tensor, f16, kernel::*};
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! // One subgroup multiplies a matrix by its own transpose.
//! let x = Tensor::new(&device, &[[1.0f32, 2.0, 3.0], [4.0, 5.0, 6.0]])?.cast::<f16>()?;
//! let gram = Tensor::<_, f32>::zeros(&device, &[2, 2])?;
//! let workgroups = Workgroups::new(1, device.info().target.subgroup_size);
//! launch(&device, "gram", workgroups, (&x, Output(&gram)), |(x, gram)| {
//!     let engine = matrix::Engine::<f16>::new();
//!     let (tile, sums) = (engine.tile(16, 16), engine.zeros(16, 16));
//!     tile.fill(x, [3, 1], [2, 3]);
//!     barrier();
//!     sums.add_product(&tile.left(), &tile.transposed().right());
//!     sums.elements().for_each(|row, column, sum| {
//!         when(row.lt(2) & column.lt(2), || gram.store(row * 2 + column, sum.cast::<f32>()));
//!     });
//! })?;
//! assert_eq!(gram.to_vec()?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod elements;
mod engine;
pub(crate) mod expand;
mod factors;
mod fetch;
pub(crate) mod instruction;
mod layout;
mod shared;
mod sums;
mod tile;

pub use self::elements::Elements;
#[doc(hidden)]
pub use self::engine::Accuracy;
pub use self::engine::Engine;
#[doc(hidden)]
pub use self::factors::{FactorsVar, split_for_tf32};
pub use self::factors::{Left, Right};
#[doc(hidden)]
pub use self::fetch::{Fetch, await_fetches};
#[doc(hidden)]
pub use self::shared::{SHARED_COLUMNS, SHARERS};
pub use self::sums::Sums;
pub use self::tile::Tile;
use crate::Value;
use crate::builder::{Builder, with_builder};
use crate::code::{Instruction, MatrixStep, Register, Type};
use crate::kind::Dyn;
use crate::node::Node;

type Any = Value<Dyn>;

/// Adds a step without results.
pub(crate) fn take_step(make: impl FnOnce(&mut Builder) -> MatrixStep) {
    compute(Type::U32, 0, |builder, _| make(builder));
}

/// Adds a step with so many results.
pub(crate) fn compute(
    ty: Type,
    count: usize,
    make: impl FnOnce(&mut Builder, Vec<Register>) -> MatrixStep,
) -> Vec<Any> {
    let nodes = with_builder(|builder| {
        let (results, nodes) = (0..count).map(|_| builder.new_register(ty)).unzip();
        let step = make(builder, results);
        builder.push(Instruction::Matrix(step));
        nodes
    });
    nodes.unwrap_or_else(|| vec![Node::nothing(ty); count]).into_iter().map(Any::new).collect()
}

/// Rows as columns.
fn turned<T: Copy>(rows: &[Vec<T>]) -> Vec<Vec<T>> {
    (0..rows.first().map_or(0, Vec::len)).map(|column| rows.iter().map(|row| row[column]).collect()).collect()
}
