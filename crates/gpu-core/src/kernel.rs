//! Kernels of your own, written in Rust: the builder that the library's ops use, and [`launch`] to run them.
//!
//! A kernel is a closure over [`Value`]s and [`Array`]s. It runs once on the host, to build the code for a device, so
//! a Rust loop unrolls and a Rust `if` chooses while building. [`when`], [`for_range`] and their relatives run on the
//! device. The repository's `docs/custom-ops.md` is the tutorial.
//!
//! ```
//! # use gpu_core::{Device, Tensor, kernel::*};
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! let x = Tensor::new(&device, &[1.0f32, 4.0, 9.0, 16.0])?;
//! let steps = Tensor::<_, f32>::zeros(&device, &[3])?;
//! launch(&device, "steps", Workgroups::covering(3, 64), (&x, Output(&steps)), |(x, steps)| {
//!     let i = global_id();
//!     steps.store(i, x.load(i + 1) - x.load(i));
//! })?;
//! assert_eq!(steps.to_vec()?, [3.0, 5.0, 7.0]);
//! # Ok::<(), gpu_core::Error>(())
//! ```
//!
//! Invocations work together through their [`subgroup`], [workgroup memory](Array::workgroup) and atomics. This kernel
//! counts the positive elements, with one atomic for each subgroup:
//!
//! ```
//! # use gpu_core::{Device, Tensor, kernel::*};
//! # let device = Device::<gpu_cpu::Cpu>::open(0)?;
//! let (x, total) = (Tensor::<_, f32>::arange(&device, 1000)?, Tensor::<_, u32>::zeros(&device, &[])?);
//! launch(&device, "count", Workgroups::new(2, 128), (&x, x.len(), Output(&total)), |(x, len, total)| {
//!     let own = Var::new(0u32);
//!     for_range(global_id(), len, group_count() * workgroup_size(), |i| {
//!         when(x.load(i).gt(0.0), || own.update(|own| own + 1));
//!     });
//!     let sum = subgroup::sum(own.get());
//!     when(subgroup::lane().eq(0), || _ = total.atomic_add(0, sum));
//! })?;
//! assert_eq!(total.item()?, 999);
//! # Ok::<(), gpu_core::Error>(())
//! ```

use std::hash::Hash;

pub use gpu_ir::{
    Array, BitsKind, FloatKind, IntegerKind, IntoValue, Kind, NumberKind, Scalar, Value, Var, barrier, branch,
    break_if, choose, exit_if, for_range, global_id, group_count, group_id, local_id, matrix, repeat, repeat_while,
    storage_barrier, subgroup, target, when, workgroup_size,
};

pub use crate::launch::Const;
use crate::launch::{Apart, Argument, Binder, Grid, Launch, Out, Tensors, Tracer};
use crate::raw::RawTensor;
use crate::span::span;
use crate::{Backend, Device, Element, Result, Tensor, require};

/// How many workgroups a launch has, and how many invocations each. Every device runs workgroups of 128.
#[derive(Clone, Copy, Debug)]
pub struct Workgroups(Grid);

impl Workgroups {
    /// Any number of workgroups, 0 included. Their size is compiled in.
    pub fn new(count: usize, size: u32) -> Self {
        Self(Grid { groups: count, size })
    }

    /// The fewest workgroups of this size that have at least so many invocations.
    pub fn covering(invocations: usize, size: u32) -> Self {
        Self::new(invocations.div_ceil(size.max(1) as usize), size)
    }
}

/// A tensor that a kernel may write, and also read.
#[derive(Debug)]
pub struct Output<'a, B, T>(pub &'a Tensor<B, T>);

/// What can be passed to a kernel on a device of backend `B`.
///
/// | on the host | in the kernel |
/// |---|---|
/// | a contiguous `&Tensor<B, T>`, or [`Output`] of one | an [`Array<T>`] of its elements in row-major order |
/// | `usize`, `u32`, `i32`, `u64`, `i64`, `f32`, `f64`, `bool` | a [`Value`] of that type; another number compiles nothing |
/// | [`Const`] | the same Rust value, compiled in |
/// | a tuple of up to 12 of these, or a `Vec` | the same of those |
pub trait Arguments<B>: Argument + sealed::Sealed {}

mod sealed {
    pub trait Sealed {
        /// Lists its tensors, and refuses one that a kernel cannot index as a flat array.
        fn list<'a>(&'a self, _: &mut super::Tensors<'a>) -> crate::Result<()> {
            Ok(())
        }
    }
}

/// Queues a kernel, which is built and compiled on first use. `name` is for messages and profilers.
///
/// The kernel captures nothing: all that it needs comes through `arguments`. Out of bounds, a load gives 0 and a
/// store does nothing, and a race gives unspecified values, so no kernel can touch memory that is not its own.
/// An input that an [`Output`] overlaps is copied first, so the kernel reads it as it was at the call.
///
/// # Errors
/// A tensor that is not contiguous or is on another device, a mistake in the kernel, or a limit of the device.
pub fn launch<B: Backend, A: Arguments<B>>(
    device: &Device<B>,
    name: &str,
    workgroups: Workgroups,
    arguments: A,
    kernel: fn(A::Traced),
) -> Result<()> {
    span!(TRACE, "op", name);
    let run = || Launch::new(device.runtime(), name, workgroups.0, prepared(&arguments)?, kernel).run();
    run().map_err(|error| error.in_op(name.to_owned()))
}

/// As [`launch`], without the checks on each access.
///
/// # Safety
/// Whatever its tensors hold, the kernel stays within them and its arrays, and aligns its vector accesses as
/// [`Array::load_many`] says.
pub unsafe fn launch_unchecked<B: Backend, A: Arguments<B>>(
    device: &Device<B>,
    name: &str,
    workgroups: Workgroups,
    arguments: A,
    kernel: fn(A::Traced),
) -> Result<()> {
    span!(TRACE, "op", name);
    let launch =
        prepared(&arguments).map(|arguments| Launch::new(device.runtime(), name, workgroups.0, arguments, kernel));
    // SAFETY: the caller's conditions are the same.
    launch.and_then(|launch| unsafe { launch.run_unchecked() }).map_err(|error| error.in_op(name.to_owned()))
}

fn prepared<A: sealed::Sealed>(arguments: &A) -> Result<Apart<&A>> {
    let mut tensors = Tensors::default();
    arguments.list(&mut tensors)?;
    Apart::new(arguments, tensors)
}

impl<B: Backend, T: Element> Tensor<B, T> {
    /// A tensor for a kernel to fill, without the cost of zeroing it.
    ///
    /// # Safety
    /// Each element is written before it is read. Until then it holds whatever the memory was last used for.
    pub unsafe fn uninitialized(device: &Device<B>, shape: &[usize]) -> Result<Self> {
        Self::from_op("uninitialized", || RawTensor::uninitialized(device.runtime(), T::DTYPE, shape))
    }
}

impl<B: Backend, T: Element> Argument for Tensor<B, T> {
    type Traced = Array<T>;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.input_apart(self.raw());
    }

    fn trace(&self, tracer: &mut Tracer) -> Array<T> {
        self.raw().trace(tracer).assume()
    }
}

impl<B: Backend, T: Element> Argument for Output<'_, B, T> {
    type Traced = Array<T>;

    fn bind(&self, binder: &mut Binder<'_>) {
        Out(self.0.raw()).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Array<T> {
        Out(self.0.raw()).trace(tracer).assume()
    }
}

impl<B: Backend, T: Element> Arguments<B> for &Tensor<B, T> {}
impl<B: Backend, T: Element> sealed::Sealed for &Tensor<B, T> {
    fn list<'a>(&'a self, tensors: &mut Tensors<'a>) -> Result<()> {
        require!(
            self.is_contiguous(),
            "a tensor of shape {:?} is a strided view; pass its `contiguous()`",
            self.shape()
        );
        tensors.inputs.push(self.raw());
        Ok(())
    }
}

impl<B: Backend, T: Element> Arguments<B> for Output<'_, B, T> {}
impl<B: Backend, T: Element> sealed::Sealed for Output<'_, B, T> {
    fn list<'a>(&'a self, tensors: &mut Tensors<'a>) -> Result<()> {
        require!(self.0.is_contiguous(), "an output of shape {:?} is a strided view", self.0.shape());
        tensors.outputs.push(self.0.raw());
        Ok(())
    }
}

impl<B, C: Hash + Clone> Arguments<B> for Const<C> {}
impl<C> sealed::Sealed for Const<C> {}

impl<B, A: Arguments<B>> Arguments<B> for Vec<A> {}
impl<A: sealed::Sealed> sealed::Sealed for Vec<A> {
    fn list<'a>(&'a self, tensors: &mut Tensors<'a>) -> Result<()> {
        self.iter().try_for_each(|item| item.list(tensors))
    }
}

macro_rules! scalars {
    ($($ty:ty),*) => {$(
        impl<B> Arguments<B> for $ty {}
        impl sealed::Sealed for $ty {}
    )*};
}
scalars!(bool, u32, i32, u64, i64, usize, f32, f64);

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $(, $rest:ident $rest_value:ident)*) => {
        impl<On, $first: Arguments<On>, $($rest: Arguments<On>),*> Arguments<On> for ($first, $($rest,)*) {}

        impl<$first: sealed::Sealed, $($rest: sealed::Sealed),*> sealed::Sealed for ($first, $($rest,)*) {
            fn list<'a>(&'a self, tensors: &mut Tensors<'a>) -> Result<()> {
                let ($first_value, $($rest_value,)*) = self;
                $first_value.list(tensors)$(.and($rest_value.list(tensors)))*
            }
        }
        tuples!($($rest $rest_value),*);
    };
}
tuples!(A a, B b, C c, D d, E e, F f, G g, H h, I i, J j, K k, L l);
