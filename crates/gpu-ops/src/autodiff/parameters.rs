//! A model's tensors, by name.

use std::fmt::{Display, Write};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;

use gpu_core::internal::{Beside, RawTensor};
use gpu_core::{AnyTensor, Backend, Element, Float, Tensor};

use crate::{Csr, Generator};

/// Something made of named tensors, such as a model: what gradients are taken by, an optimizer updates, and a
/// checkpoint holds. Its float tensors are trained, unless they are [`Frozen`], and `T` is their type.
///
/// Tensors have it, as do references, `Option`s, lists and tuples of what has it. [`model!`](crate::model) gives it to
/// a struct. By hand, which also allows other names and a mix of float types, it is one method:
///
/// ```
/// # use gpu_ops::prelude::*;
/// struct Scale<B> {
///     factor: Tensor<B, f32>,
///     limit: f32,
/// }
///
/// impl<B: Backend> Parameters<B, f32> for Scale<B> {
///     type Owned = Self;
///     type Element = f32;
///
///     fn visit(&self, visitor: &mut gpu_ops::Visitor<'_, B>) -> Self {
///         Self { factor: visitor.field("weight", &self.factor), limit: self.limit }
///     }
/// }
///
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let layers = vec![Scale { factor: Tensor::ones(&device, &[3])?, limit: 6.0 }];
/// assert_eq!(layers.named_parameters()[0].0, "0.weight");
/// # Ok::<(), gpu_ops::Error>(())
/// ```
pub trait Parameters<B: Backend, T = f32> {
    /// This type, with what it borrows owned: `Self`, for a model. Gradients have this type too.
    type Owned: Parameters<B, T, Owned = Self::Owned, Element = Self::Element>;

    /// `T`, for a model. Only a lone tensor of integers or `bool` has another, and there are no lists of those: so a
    /// list's tensors can take their type from where the list goes.
    type Element;

    /// A copy, in which each part that holds tensors is what [`Visitor::field`] gives for it. The parts are visited in
    /// the same order at every call.
    fn visit(&self, visitor: &mut Visitor<'_, B>) -> Self::Owned;

    /// Handles to the tensors that are trained, with PyTorch's names: `layers.0.weight`.
    fn named_parameters(&self) -> Vec<(String, AnyTensor<B>)> {
        named(self, |role| role == Role::Trained)
    }

    /// Handles to all its tensors: the frozen ones, the integers and running statistics too.
    fn state_dict(&self) -> Vec<(String, AnyTensor<B>)> {
        named(self, |role| role != Role::Data)
    }
}

/// What a tensor is to its model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Trained,
    Constant,
    /// The forward pass changes it in place.
    Statistic,
    /// The values of a model's graph, which are no part of its state.
    Data,
}

type Action<'a> = dyn FnMut(&str, Role, &RawTensor) -> RawTensor + 'a;

/// Goes through the tensors of some [`Parameters`].
pub struct Visitor<'a, B> {
    name: String,
    role: Role,
    action: &'a mut Action<'a>,
    backend: PhantomData<B>,
}

impl<B: Backend> Visitor<'_, B> {
    /// Visits a part, whose tensors' names then begin with this one.
    pub fn field<T, P: Parameters<B, T> + ?Sized>(&mut self, name: impl Display, part: &P) -> P::Owned {
        let length = self.name.len();
        _ = write!(self.name, "{}{name}", if length == 0 { "" } else { "." });
        let copy = part.visit(self);
        self.name.truncate(length);
        copy
    }

    /// Visits a tensor that is saved and not trained, and that the forward pass itself updates in place, as batch
    /// norm does its running mean.
    pub fn statistic<U: Element>(&mut self, name: impl Display, tensor: &Tensor<B, U>) -> Tensor<B, U> {
        let any = self.in_role(Role::Statistic, |visitor| visitor.field(name, &AnyTensor::from(tensor.clone())));
        Tensor::from_raw(any.raw().clone())
    }

    fn in_role<R>(&mut self, role: Role, body: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.role;
        self.role = outer.max(role);
        let result = body(self);
        self.role = outer;
        result
    }

    /// A matrix that is given by itself, or in a tuple or list, counts as its values. A model's field is its data.
    fn matrix<U: Float>(&mut self, matrix: &Csr<B, U>) -> Csr<B, U> {
        let Some(values) = matrix.values() else { return matrix.clone() };
        let is_field = self.name.contains(|letter: char| letter != '.' && !letter.is_ascii_digit());
        let new =
            self.in_role(if is_field { Role::Data } else { Role::Trained }, |visitor| visitor.tensor(values.raw()));
        // The matrix keeps copies of its values in other orders, which a new one would have to make again.
        if new.buffer_id() == values.raw().buffer_id() && !new.is_tracked() && !values.is_tracked() {
            return matrix.clone();
        }
        // Only a user's rule can give another shape, and the backward pass then refuses it.
        matrix.with_values(&Tensor::from_raw(new)).unwrap_or_else(|_| matrix.without_values())
    }

    fn tensor(&mut self, tensor: &RawTensor) -> RawTensor {
        let role = if tensor.dtype().is_float() { self.role } else { self.role.max(Role::Constant) };
        (self.action)(&self.name, role, tensor)
    }
}

/// A copy with each tensor replaced by another of its type.
pub(super) fn replaced<B: Backend, T, P: Parameters<B, T> + ?Sized>(
    whole: &P,
    mut action: impl FnMut(&str, Role, &RawTensor) -> RawTensor,
) -> P::Owned {
    whole.visit(&mut Visitor { name: String::new(), role: Role::Trained, action: &mut action, backend: PhantomData })
}

/// Each tensor with its name and role, in order.
pub(crate) fn tensors_of<B: Backend, T>(whole: &(impl Parameters<B, T> + ?Sized)) -> Vec<(String, Role, RawTensor)> {
    let mut tensors = Vec::new();
    replaced(whole, |name, role, tensor| {
        tensors.push((name.to_owned(), role, tensor.clone()));
        tensor.clone()
    });
    tensors
}

fn named<B: Backend, T>(
    whole: &(impl Parameters<B, T> + ?Sized),
    keeps: fn(Role) -> bool,
) -> Vec<(String, AnyTensor<B>)> {
    let kept = tensors_of(whole).into_iter().filter(|&(_, role, _)| keeps(role));
    kept.map(|(name, _, tensor)| (name, AnyTensor::from_raw(tensor))).collect()
}

/// A tensor or a part of a model that is saved and loaded with the rest, but gets no gradient and is not trained.
#[derive(Clone, Debug)]
pub struct Frozen<P>(pub P);

impl<P> Deref for Frozen<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.0
    }
}

impl<P> DerefMut for Frozen<P> {
    fn deref_mut(&mut self) -> &mut P {
        &mut self.0
    }
}

/// Declares a struct, and makes it [`Parameters`] whose names are its fields'.
///
/// Each field is [`Parameters`] itself, of one float type. Numbers, `bool`, `String`, [`Generator`] and [`Csr`] are
/// neither trained nor saved. The struct may have type parameters, with one bound each.
///
/// ```
/// # use gpu_ops::prelude::*;
/// model! {
///     struct Affine<B: Backend> {
///         weight: Tensor<B, f32>,
///         bias: Option<Tensor<B, f32>>,
///         repeats: usize,
///     }
/// }
///
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// let model = Affine { weight: Tensor::new(&device, &[3.0])?, bias: None, repeats: 2 };
/// let grads = grad(&model, |model| model.weight.pow(model.repeats as f32))?;
/// assert_eq!(grads.weight.item()?, 6.0);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
#[macro_export]
macro_rules! model {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident $(<$($generic:ident $(: $bound:path)? $(= $default:ty)?),+ $(,)?>)? {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $ty:ty),* $(,)?
        }
    )+) => {$(
        $(#[$attribute])*
        $visibility struct $name $(<$($generic $(: $bound)? $(= $default)?),+>)? {
            $($(#[$field_attribute])* $field_visibility $field: $ty),*
        }

        #[allow(private_bounds)]
        impl<ModelBackend: $crate::Backend, ModelFloat $($(, $generic $(: $bound)?)+)?>
            $crate::Parameters<ModelBackend, ModelFloat> for $name $(<$($generic),+>)?
        where
            $($ty: $crate::Parameters<ModelBackend, ModelFloat, Owned = $ty>),*
        {
            type Owned = Self;
            type Element = ModelFloat;

            fn visit(&self, visitor: &mut $crate::Visitor<'_, ModelBackend>) -> Self {
                Self {$(
                    $field: visitor.field::<ModelFloat, $ty>(stringify!($field).trim_start_matches("r#"), &self.$field)
                ),*}
            }
        }
    )+};
}

/// One implementation: its type parameters after `B`, its float type and its type, its two types, and its `visit`.
macro_rules! implement {
    ($([$($generics:tt)*] $float:ty, $ty:ty => $owned:ty, $element:ty =
        |$this:pat_param, $visitor:pat_param| $copy:expr;)*) => {$(
        impl<B: Backend, $($generics)*> Parameters<B, $float> for $ty {
            type Owned = $owned;
            type Element = $element;

            fn visit(&self, $visitor: &mut Visitor<'_, B>) -> Self::Owned {
                let $this = self;
                $copy
            }
        }
    )*};
}

implement! {
    [T, U: Beside<T>] T, Tensor<B, U> => Self, U =
        |tensor, visitor| Self::from_raw(visitor.tensor(tensor.raw()));
    [] f32, AnyTensor<B> => Self, f32 = |tensor, visitor| Self::from_raw(visitor.tensor(tensor.raw()));
    [T, P: Parameters<B, T>] T, Frozen<P> => Frozen<P::Owned>, P::Element =
        |part, visitor| Frozen(visitor.in_role(Role::Constant, |visitor| part.0.visit(visitor)));
    [T, P: Parameters<B, T> + ?Sized] T, &P => P::Owned, P::Element = |part, visitor| P::visit(part, visitor);
    [T, P: Parameters<B, T> + ?Sized] T, &mut P => P::Owned, P::Element = |part, visitor| P::visit(part, visitor);
    [T, P: Parameters<B, T>] T, Box<P> => Box<P::Owned>, P::Element = |part, visitor| P::visit(part, visitor).into();
    [T, P: Parameters<B, T>] T, Rc<P> => Rc<P::Owned>, P::Element = |part, visitor| P::visit(part, visitor).into();
    [T, P: Parameters<B, T>] T, Arc<P> => Arc<P::Owned>, P::Element = |part, visitor| P::visit(part, visitor).into();
    [T, P: Parameters<B, T>] T, Option<P> => Option<P::Owned>, P::Element =
        |part, visitor| part.as_ref().map(|part| part.visit(visitor));
    [T, P: Parameters<B, T, Element = T>] T, [P] => Vec<P::Owned>, T =
        |parts, visitor| parts.iter().enumerate().map(|(position, part)| visitor.field(position, part)).collect();
    [T, P: Parameters<B, T, Element = T>] T, Vec<P> => Vec<P::Owned>, T =
        |parts, visitor| parts[..].visit(visitor);
    [T, P: Parameters<B, T, Element = T>, const N: usize] T, [P; N] => [P::Owned; N], T =
        |parts, visitor| std::array::from_fn(|position| visitor.field(position, &parts[position]));
    [T] T, Generator<B> => Self, T = |generator, _| generator.clone();
    [T: Float] T, Csr<B, T> => Self, T = |matrix, visitor| visitor.matrix(matrix);
    [T] T, String => Self, T = |text, _| text.clone();
}

macro_rules! without_tensors {
    ($($ty:ty),*) => { implement!($([T] T, $ty => Self, T = |plain, _| *plain;)*); };
}
without_tensors!(bool, usize, isize, u32, i32, u64, i64, f32, f64, crate::Reduce);

macro_rules! tuples {
    ($(($($part:ident $position:tt),+))*) => {
        implement!($(
            [T, $($part: Parameters<B, T>),+] T, ($($part,)+) => ($($part::Owned,)+), T =
                |parts, visitor| ($(visitor.field($position, &parts.$position),)+);
        )*);
    };
}
tuples! {
    (P0 0)
    (P0 0, P1 1)
    (P0 0, P1 1, P2 2)
    (P0 0, P1 1, P2 2, P3 3)
    (P0 0, P1 1, P2 2, P3 3, P4 4)
    (P0 0, P1 1, P2 2, P3 3, P4 4, P5 5)
    (P0 0, P1 1, P2 2, P3 3, P4 4, P5 5, P6 6)
    (P0 0, P1 1, P2 2, P3 3, P4 4, P5 5, P6 6, P7 7)
}
