//! The typed form of message passing.

use gpu_core::internal::{Any, RawTensor};
use gpu_core::{Backend, DType, Element, Float, Result, Tensor, Value};

use self::sealed::Role;
use super::Csr;
use super::messages::{DropSome, Messages};
use super::operand::{Operand, Side};
use crate::{Dropout, Generator, Reduce};

/// # Message passing
///
/// A layer is a closure of some tensors, each marked as the [`Sender`]'s, the [`Receiver`]'s, the [`Edge`]'s own or
/// [`Shared`]. As in [`map`](crate::map), it takes one element of each, and is traced once. No message is ever stored,
/// and the backward pass is derived from the closure, to any order. The matrix's values play no part, unless they are
/// given as an `Edge`.
///
/// Tensors are `[n]`, `[n, d]` or `[n, heads, d]`, and shared ones lack the `n`. Those that a closure uses broadcast
/// where `heads` or `d` is 1. Beside tensors with heads, `[n, x]` is refused: write `[n, x, 1]` or `[n, 1, x]`.
///
/// ```
/// # use gpu_ops::prelude::*;
/// # let device = Device::<gpu_cpu::Cpu>::open(0)?;
/// // Both nodes send to node 0.
/// let graph = Csr::from_edges(&Tensor::new(&device, &[1, 0])?, &Tensor::new(&device, &[0, 0])?, 2)?;
/// let (x, w) = (Tensor::new(&device, &[[1.0f32, 2.0], [3.0, 6.0]])?, Tensor::new(&device, &[10.0f32, 1.0])?);
///
/// let pulls = graph.aggregate((Sender(&x), Receiver(&x), Edge(&w)), Reduce::Sum, |from, to, w| (from - to) * w)?;
/// assert_eq!(pulls.to_vec()?, [20.0, 40.0, 0.0, 0.0]);
///
/// let distances = graph.score_edges((Sender(&x), Receiver(&x)), |from, to| (from - to).abs())?;
/// assert_eq!(distances.to_vec()?, [6.0, 0.0]);
///
/// // GATv2, whose attention vector of 0 weighs the senders equally.
/// let a = Tensor::<_, f32>::zeros(&device, &[2])?;
/// let inputs = (Sender(&x), Receiver(&x), Shared(&a));
/// let out = graph.attend(inputs, |from, to, a| a * (from + to).leaky_relu(0.2), |from, _, _| from)?;
/// assert_eq!(out.to_vec()?, [2.0, 4.0, 0.0, 0.0]);
/// let dropped = graph.attend_dropout(Sender(&x), 1.0, &Generator::new(&device, 0)?, |from| from, |from| from)?;
/// assert_eq!(dropped.to_vec()?, [0.0; 4]);
///
/// let h = x.unsqueeze(1)?;
/// assert_eq!(graph.gatv2(&h, &h, &a.unsqueeze(0)?, 0.2)?.to_vec()?, out.to_vec()?);
/// assert_eq!(graph.edge_attention(&h, &h, &h, None, Some(0.0))?.to_vec()?, out.to_vec()?);
/// # Ok::<(), gpu_ops::Error>(())
/// ```
impl<B: Backend, T: Float> Csr<B, T> {
    /// The sum, mean, min or max of the messages that each node receives, or 0 if it has none.
    /// [Example](Self#message-passing)
    pub fn aggregate<F>(
        &self,
        inputs: impl MessageInputs<B, F, T>,
        reduce: Reduce,
        message: F,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op("aggregate", || {
            self.messages(&inputs)?.aggregate(reduce.try_into()?, |v| inputs.apply(message, v))
        })
    }

    /// For each edge, the closure's sum over each head's features: `[edges]`, or `[edges, heads]`.
    /// [Example](Self#message-passing)
    pub fn score_edges<F>(&self, inputs: impl MessageInputs<B, F, T>, score: F) -> Result<Tensor<B, T>> {
        Tensor::from_op("score_edges", || self.messages(&inputs)?.score_edges(|v| inputs.apply(score, v)))
    }

    /// The sum of the messages that each node receives, weighted by the softmax of their
    /// [scores](Self::score_edges). The two closures may use tensors of different `d`.
    /// [Example](Self#message-passing)
    pub fn attend<I, S, M>(&self, inputs: I, score: S, message: M) -> Result<Tensor<B, T>>
    where
        I: MessageInputs<B, S, T> + MessageInputs<B, M, T>,
    {
        self.attend_with(&inputs, score, message, None)
    }

    /// As [`attend`](Self::attend), with [`dropout`](Dropout::dropout) on the weights.
    /// [Example](Self#message-passing)
    pub fn attend_dropout<I, S, M>(
        &self,
        inputs: I,
        p: f64,
        generator: &Generator<B>,
        score: S,
        message: M,
    ) -> Result<Tensor<B, T>>
    where
        I: MessageInputs<B, S, T> + MessageInputs<B, M, T>,
    {
        fn dropout<B: Backend, U: Float>(weights: RawTensor, p: f64, generator: &Generator<B>) -> Result<RawTensor> {
            Ok(Tensor::<B, U>::from_raw(weights).dropout(p, generator)?.0.raw().clone())
        }
        let dropout = if T::DTYPE == DType::F64 { dropout::<B, f64> } else { dropout::<B, f32> };
        self.attend_with(&inputs, score, message, Some(&|weights| dropout(weights, p, generator)))
    }

    /// GATv2: for each head, `out[i]` is the sum of `src[j]` over row `i`, weighted by the softmax of
    /// `dot(a, leaky_relu(src[j] + dst[i]))`. [Example](Self#message-passing)
    ///
    /// `src` and `dst` are `[nodes, heads, d]`, and `a` is `[heads, d]`. It adds no self loops.
    pub fn gatv2(&self, src: &Tensor<B, T>, dst: &Tensor<B, T>, a: &Tensor<B, T>, slope: f64) -> Result<Tensor<B, T>> {
        Tensor::from_op("gatv2", || self.raw.pattern.gatv2(self.with_halo(src)?.raw(), dst.raw(), a.raw(), slope))
    }

    /// A transformer's attention along the edges: for each head, `out[i]` is the sum of `v[j] + edge[e]` over row `i`,
    /// weighted by the softmax of `scale * dot(q[i], k[j] + edge[e])`. [Example](Self#message-passing)
    ///
    /// The tensors are `[n, heads, d]`. `scale` is `1 / sqrt(d)` unless given.
    pub fn edge_attention(
        &self,
        q: &Tensor<B, T>,
        k: &Tensor<B, T>,
        v: &Tensor<B, T>,
        edge: Option<&Tensor<B, T>>,
        scale: Option<f64>,
    ) -> Result<Tensor<B, T>> {
        Tensor::from_op("edge_attention", || {
            self.raw.pattern.edge_attention(
                [q, &self.with_halo(k)?, &self.with_halo(v)?].map(Tensor::raw),
                edge.map(Tensor::raw),
                scale,
            )
        })
    }

    fn attend_with<I, S, M>(
        &self,
        inputs: &I,
        score: S,
        message: M,
        dropout: Option<DropSome<'_>>,
    ) -> Result<Tensor<B, T>>
    where
        I: MessageInputs<B, S, T> + MessageInputs<B, M, T>,
    {
        Tensor::from_op("attend", || {
            self.messages::<S>(inputs)?.attend(|v| inputs.apply(score, v), |v| inputs.apply(message, v), dropout)
        })
    }

    fn messages<F>(&self, inputs: &impl MessageInputs<B, F, T>) -> Result<Messages<'_>> {
        let (graph, mut operands) = (&self.raw.pattern, inputs.operands().0);
        for sender in operands.iter_mut().filter(|operand| operand.side == Side::Column) {
            sender.tensor = graph.with_halo(&sender.tensor)?;
        }
        Messages::new(graph, T::DTYPE, &operands)
    }
}

mod sealed {
    /// A tensor with what it belongs to.
    pub trait Role {
        type Backend;
        type Element: gpu_core::Element;

        fn add_to(&self, operands: &mut Operands);
    }

    pub trait Inputs<B> {}

    pub struct Operands(pub(super) Vec<super::Operand>);
}

macro_rules! roles {
    ($($(#[$doc:meta])* $name:ident $side:ident)+) => {$(
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name<'a, B, T>(pub &'a Tensor<B, T>);

        impl<B, T> Clone for $name<'_, B, T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<B, T> Copy for $name<'_, B, T> {}

        impl<B: Backend, T: Element> Role for $name<'_, B, T> {
            type Backend = B;
            type Element = T;

            fn add_to(&self, operands: &mut sealed::Operands) {
                operands.0.push(Side::$side.of(self.0.raw()));
            }
        }
    )+};
}
roles! {
    /// In [message passing](Csr#message-passing), a tensor with a row for each sender, which is a column of the matrix.
    Sender Column
    /// In [message passing](Csr#message-passing), a tensor with a row for each receiver, which is a row of the matrix.
    Receiver Row
    /// In [message passing](Csr#message-passing), a tensor with a row for each edge, in the order of the edges.
    Edge Edge
    /// In [message passing](Csr#message-passing), a tensor that is the same for all edges: `[]`, `[d]` or `[heads, d]`.
    Shared Shared
}

/// The inputs of [message passing](Csr#message-passing): a [`Sender`], [`Receiver`], [`Edge`] or [`Shared`], or a tuple
/// of up to eight, whose elements the closure `F` turns into a `T`.
pub trait MessageInputs<B, F, T>: sealed::Inputs<B> {
    #[doc(hidden)]
    fn operands(&self) -> sealed::Operands;

    #[doc(hidden)]
    fn apply(&self, closure: F, values: &[Any]) -> Any;
}

// One name in parentheses is not a tuple, so the same macro serves a single input.
macro_rules! inputs {
    ($($role:ident $name:ident $position:literal),+) => {
        #[allow(unused_parens)]
        impl<B, $($role: Role<Backend = B>),+> sealed::Inputs<B> for ($($role),+) {}

        #[allow(unused_parens)]
        impl<B, $($role: Role<Backend = B>),+, F, T: Float> MessageInputs<B, F, T> for ($($role),+)
        where
            F: FnOnce($(Value<$role::Element>),+) -> Value<T>,
        {
            fn operands(&self) -> sealed::Operands {
                let (($($name),+), mut operands) = (self, sealed::Operands(Vec::new()));
                $($name.add_to(&mut operands);)+
                operands
            }

            fn apply(&self, closure: F, values: &[Any]) -> Any {
                closure($(values[$position].assume()),+).erase()
            }
        }
    };
}
inputs!(R0 a 0);
inputs!(R0 a 0, R1 b 1);
inputs!(R0 a 0, R1 b 1, R2 c 2);
inputs!(R0 a 0, R1 b 1, R2 c 2, R3 d 3);
inputs!(R0 a 0, R1 b 1, R2 c 2, R3 d 3, R4 e 4);
inputs!(R0 a 0, R1 b 1, R2 c 2, R3 d 3, R4 e 4, R5 f 5);
inputs!(R0 a 0, R1 b 1, R2 c 2, R3 d 3, R4 e 4, R5 f 5, R6 g 6);
inputs!(R0 a 0, R1 b 1, R2 c 2, R3 d 3, R4 e 4, R5 f 5, R6 g 6, R7 h 7);
