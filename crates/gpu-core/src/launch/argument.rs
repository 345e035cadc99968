//! What can be passed to a kernel, and what the kernel sees of it.

use std::hash::Hash;

use gpu_ir::internal::{Format, Fragment, KeyWriter, argument, buffer};
use gpu_ir::{Scalar, Value};

use super::Grid;
use super::bound::Bound;
use crate::internal::{Any, AnyArray};
use crate::raw::RawTensor;
use crate::runtime::{BoundBlock, Role, Runtime};
use crate::{Error, ErrorKind, Result};

/// From here on, sums of two indices could wrap at 32 bits.
const WIDE_FROM: usize = 1 << 31;

/// Something passed to a kernel.
///
/// | on the host | in the kernel |
/// |---|---|
/// | `&RawTensor`, [`Out`] | an array whose index 0 is the tensor's first element; strides are the kernel's to apply |
/// | `usize`, `u32`, `f32`, `bool` and the like | a `Value` of that type |
/// | a `Value<Dyn>` made from a number | a value of that type |
/// | [`Const`] | the same Rust value, compiled in |
/// | `&Fragment` | a [`Closure`] |
/// | tuples, `Vec`s and `Option`s of these | the same of those; lengths and presence are compiled in |
///
/// A struct implements it by passing its fields, in the same order in both methods.
pub trait Argument {
    /// What the kernel receives.
    type Traced;

    /// Gives the buffers and numbers of one launch, and all that the compiled code depends on.
    fn bind(&self, binder: &mut Binder<'_>);

    /// Declares the parameters that [`bind`](Self::bind) fills, while the kernel is being built.
    fn trace(&self, tracer: &mut Tracer) -> Self::Traced;
}

/// Collects the arguments of a launch.
pub struct Binder<'a> {
    pub(super) runtime: &'a Runtime,
    pub(super) bound: &'a mut Bound,
    /// See [`Apart`](super::Apart).
    pub(super) copies: Vec<(usize, RawTensor)>,
    error: Option<Error>,
}

impl<'a> Binder<'a> {
    pub(super) fn new(runtime: &'a Runtime, bound: &'a mut Bound, grid: Grid, checked: bool) -> Self {
        bound.scalars.extend([0, grid.groups as u64]);
        bound.wide = runtime.testing().wide || grid.groups.saturating_mul(grid.size as usize) >= WIDE_FROM;
        bound.checked = checked;
        let mut binder = Self { runtime, bound, copies: Vec::new(), error: None };
        binder.compile_in(&(grid.size, checked));
        binder
    }

    /// Notes something that the kernel's code depends on.
    pub fn compile_in(&mut self, value: &impl Hash) {
        value.hash(&mut KeyWriter(&mut self.bound.key));
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    pub(super) fn block(&mut self, block: BoundBlock, format: Format, start: usize, len: usize) {
        let position = block.place_in(&mut self.bound.buffers) as u32;
        self.bound.positions.push(position);
        self.compile_in(&(position, format));
        start.bind(self);
        if self.bound.checked {
            len.bind(self);
        }
    }

    fn tensor(&mut self, tensor: &RawTensor, role: Role) {
        let buffer = tensor.buffer();
        if !std::ptr::eq(&*buffer.runtime, self.runtime) {
            let message = "the tensors are on different devices; move one with `to_device`";
            return self.fail(Error::new(ErrorKind::InvalidInput, message));
        }
        if let Err(error) = tensor.require_untracked() {
            return self.fail(error);
        }
        let span = tensor.span();
        self.bound.wide |= tensor.len().max(tensor.offset() + span) >= WIDE_FROM;
        self.block(BoundBlock::of(tensor, role), tensor.dtype().format(), tensor.offset(), span);
    }

    pub(super) fn finish(mut self) -> Result<()> {
        let wide = self.bound.wide;
        self.compile_in(&wide);
        self.error.map_or(Ok(()), Err)
    }
}

/// Declares the parameters of a kernel.
pub struct Tracer {
    positions: std::vec::IntoIter<u32>,
    checked: bool,
}

impl Tracer {
    pub(super) fn new(bound: &Bound) -> Self {
        Self { positions: bound.positions.clone().into_iter(), checked: bound.checked }
    }

    pub(super) fn block(&mut self, format: Format, writable: bool) -> AnyArray {
        let position = self.positions.next().expect("`trace` declares the buffers that `bind` gave");
        let start = 0usize.trace(self);
        let len = if self.checked { 0usize.trace(self) } else { start };
        buffer(position, format, start, len, writable)
    }
}

impl Argument for RawTensor {
    type Traced = AnyArray;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.tensor(self, Role::Read);
    }

    fn trace(&self, tracer: &mut Tracer) -> AnyArray {
        tracer.block(self.dtype().format(), false)
    }
}

/// A tensor that the kernel may write, and also read.
#[derive(Clone, Copy, Debug)]
pub struct Out<'a>(pub &'a RawTensor);

impl Argument for Out<'_> {
    type Traced = AnyArray;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.tensor(self.0, Role::Update);
    }

    fn trace(&self, tracer: &mut Tracer) -> AnyArray {
        tracer.block(self.0.dtype().format(), true)
    }
}

/// A tensor of which the kernel writes every element and reads none, so that no earlier fault stays in it.
#[derive(Clone, Copy, Debug)]
pub struct Overwritten<'a>(pub &'a RawTensor);

impl Argument for Overwritten<'_> {
    type Traced = AnyArray;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.tensor(self.0, Role::Overwrite);
    }

    fn trace(&self, tracer: &mut Tracer) -> AnyArray {
        Out(self.0).trace(tracer)
    }
}

/// A choice that is compiled in: each value is another kernel, so keep it coarse.
#[derive(Clone, Copy, Debug)]
pub struct Const<C>(pub C);

impl<C: Hash + Clone> Argument for Const<C> {
    type Traced = C;

    fn bind(&self, binder: &mut Binder<'_>) {
        // A user's `Hash` may write anything. With its length in front, it cannot pass for the arguments after it.
        let front = binder.bound.key.len()..binder.bound.key.len() + size_of::<u32>();
        binder.compile_in(&(0u32, &self.0));
        let len = (binder.bound.key.len() - front.end) as u32;
        binder.bound.key[front].copy_from_slice(&len.to_ne_bytes());
    }

    fn trace(&self, _: &mut Tracer) -> C {
        self.0.clone()
    }
}

macro_rules! scalars {
    ($($ty:ty),*) => {$(
        impl Argument for $ty {
            type Traced = Value<$ty>;

            fn bind(&self, binder: &mut Binder<'_>) {
                Value::from(*self).erase().bind(binder);
            }

            fn trace(&self, tracer: &mut Tracer) -> Value<$ty> {
                Value::from(*self).erase().trace(tracer).assume()
            }
        }
    )*};
}
scalars!(bool, u32, i32, u64, i64, f32, f64);

impl Argument for usize {
    type Traced = Value<Self>;

    #[inline]
    fn bind(&self, binder: &mut Binder<'_>) {
        binder.bound.wide |= *self >= WIDE_FROM;
        binder.bound.key.push(b'#');
        binder.bound.scalars.push(*self as u64);
    }

    fn trace(&self, _: &mut Tracer) -> Value<Self> {
        argument(Self::format().register()).assume()
    }
}

impl Argument for Any {
    type Traced = Self;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.compile_in(&self.ty());
        match self.known_bits() {
            Some(bits) => binder.bound.scalars.push(bits),
            None => binder.fail(Error::new(ErrorKind::Compile, "a value is used outside the kernel that made it")),
        }
    }

    fn trace(&self, _: &mut Tracer) -> Self {
        argument(self.ty())
    }
}

/// A traced closure inside a kernel.
#[derive(Clone, Debug)]
pub struct Closure {
    fragment: Fragment,
    captured: Vec<Any>,
}

impl Closure {
    /// Inlines the closure, and gives its results.
    pub fn call(&self, inputs: &[Any]) -> Vec<Any> {
        self.fragment.inline(inputs, &self.captured)
    }
}

impl Argument for Fragment {
    type Traced = Closure;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.compile_in(self);
        binder.bound.scalars.extend(self.captured().iter().map(|&(_, bits)| bits));
    }

    fn trace(&self, _: &mut Tracer) -> Closure {
        Closure { fragment: self.clone(), captured: self.captured().iter().map(|&(ty, _)| argument(ty)).collect() }
    }
}

impl<A: Argument + ?Sized> Argument for &A {
    type Traced = A::Traced;

    fn bind(&self, binder: &mut Binder<'_>) {
        (**self).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> A::Traced {
        (**self).trace(tracer)
    }
}

impl<A: Argument> Argument for Option<A> {
    type Traced = Option<A::Traced>;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.as_slice().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Self::Traced {
        self.as_ref().map(|present| present.trace(tracer))
    }
}

impl<A: Argument> Argument for [A] {
    type Traced = Vec<A::Traced>;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.compile_in(&self.len());
        self.iter().for_each(|item| item.bind(binder));
    }

    fn trace(&self, tracer: &mut Tracer) -> Self::Traced {
        self.iter().map(|item| item.trace(tracer)).collect()
    }
}

impl<A: Argument> Argument for Vec<A> {
    type Traced = Vec<A::Traced>;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.as_slice().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Self::Traced {
        self.as_slice().trace(tracer)
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $(, $rest:ident $rest_value:ident)*) => {
        impl<$first: Argument, $($rest: Argument),*> Argument for ($first, $($rest,)*) {
            type Traced = ($first::Traced, $($rest::Traced,)*);

            fn bind(&self, binder: &mut Binder<'_>) {
                let ($first_value, $($rest_value,)*) = self;
                $first_value.bind(binder);
                $($rest_value.bind(binder);)*
            }

            fn trace(&self, tracer: &mut Tracer) -> Self::Traced {
                let ($first_value, $($rest_value,)*) = self;
                ($first_value.trace(tracer), $($rest_value.trace(tracer),)*)
            }
        }
        tuples!($($rest $rest_value),*);
    };
}
tuples!(A a, B b, C c, D d, E e, F f, G g, H h, I i, J j, K k, L l);
