//! The tensors that a sparse kernel reads for an entry.

use std::sync::Arc;

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Divider, Divisor, RawTensor, Tracer};
use gpu_core::{Result, require};
use gpu_ir::Value;

use super::copies::Copies;
use super::pattern::Pattern;

/// The most features that an invocation takes at once.
const MAX_VECTOR: usize = 4;

/// What the first dim of an operand counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    /// Nothing: it is 1.
    Shared,
    Row,
    Column,
    /// Entries, row by row.
    Entry,
    /// Entries, in the caller's order.
    Edge,
    /// Entries, in the order of the transpose's rows.
    Source,
}

impl Side {
    pub fn of(self, tensor: &RawTensor) -> Operand {
        Operand { side: self, tensor: tensor.clone(), copies: None, is_one_head: false }
    }

    /// Whether it counts the entries, in some order.
    pub(super) fn is_order(self) -> bool {
        matches!(self, Self::Entry | Self::Edge | Self::Source)
    }

    /// Whether one kernel can sum onto both sides.
    pub(super) fn shares_pass(self, other: Self) -> bool {
        matches!((self, other), (Self::Column, Self::Column) | (Self::Row | Self::Shared, Self::Row | Self::Shared))
    }
}

impl Pattern {
    /// The size of an operand's first dim.
    pub(super) fn count(&self, side: Side) -> usize {
        match side {
            Side::Shared => 1,
            Side::Row => self.rows(),
            Side::Column => self.cols(),
            Side::Entry | Side::Edge | Side::Source => self.entries(),
        }
    }

    /// The position of each entry on a side, where that takes a list.
    pub(super) fn positions(&self, side: Side) -> Result<Option<&RawTensor>> {
        Ok(match side {
            Side::Shared | Side::Row | Side::Entry => None,
            Side::Column => Some(self.indices()),
            Side::Edge => self.edges(),
            Side::Source => Some(self.sources()?),
        })
    }
}

/// A tensor whose dims after the first are its features. One that is narrower than its formula has a feature for each
/// head, which it repeats over that head's share of the width.
#[derive(Clone, Debug)]
pub(crate) struct Operand {
    pub(super) side: Side,
    pub(super) tensor: RawTensor,
    pub(super) copies: Option<Arc<Copies>>,
    /// Whether it has the features of one head instead, which it repeats for every head.
    pub(super) is_one_head: bool,
}

impl Operand {
    /// The same, for use in many kernels over one pattern and its transpose.
    pub(super) fn lasting(self) -> Self {
        Self { copies: Some(Arc::default()), ..self }
    }

    pub(super) fn features(&self) -> usize {
        self.tensor.shape().iter().skip(1).product()
    }

    pub(super) fn detach(&self) -> Self {
        Self { tensor: self.tensor.detach(), ..self.clone() }
    }

    /// The same tensor as the transpose sees it.
    pub(super) fn transposed(&self) -> Self {
        let side = match self.side {
            Side::Row => Side::Column,
            Side::Column => Side::Row,
            Side::Entry => Side::Source,
            Side::Source => Side::Entry,
            same @ (Side::Shared | Side::Edge) => same,
        };
        Self { side, ..self.clone() }
    }
}

/// The most features that an invocation can take without straddling a multiple of `size`.
pub(super) fn vector_dividing(size: usize) -> u32 {
    1 << (size | MAX_VECTOR).trailing_zeros()
}

/// An operand that is ready for a kernel.
pub(super) struct Matrix {
    pub side: Side,
    /// `[positions, features]`. If it has all the features, or those of one head, its rows are contiguous.
    tensor: RawTensor,
    width: usize,
    is_one_head: bool,
}

impl Matrix {
    /// The kernels' safety rests on these checks.
    pub fn new(operand: &Operand, pattern: &Pattern, width: usize) -> Result<Self> {
        let (shape, features, count) = (operand.tensor.shape(), operand.features(), pattern.count(operand.side));
        let fits = shape.first() == Some(&count) && width.is_multiple_of(features);
        require!(fits, "an operand of shape {shape:?} does not fit the sparse matrix");
        operand.tensor.require_on(pattern.runtime())?;
        let Operand { side, tensor, .. } = operand.for_kernel(pattern)?;
        let side = if side == Side::Edge && pattern.edges().is_none() { Side::Entry } else { side };
        let tensor = tensor.reshape(&[tensor.shape()[0], features])?;
        let tensor = match tensor.strides()[1] {
            0 if features > 1 => tensor.slice(1, 0, 1, 1)?,
            2.. if (features == width || operand.is_one_head) && features > 1 => tensor.copy()?,
            _ => tensor,
        };
        let is_one_head = operand.is_one_head && tensor.shape()[1] > 1;
        Ok(Self { side, tensor, width, is_one_head })
    }

    /// What is shared is at any position.
    fn stride(&self) -> usize {
        if self.side == Side::Shared { 0 } else { self.tensor.strides()[0] }
    }

    pub fn bytes(&self) -> usize {
        self.tensor.len() * self.tensor.dtype().size()
    }

    pub fn widest_vector(&self) -> u32 {
        match self.tensor.shape()[1] {
            features if self.is_wide() => self.tensor.vector_width(&[self.stride(), features]),
            heads => vector_dividing(self.width / heads),
        }
    }

    /// For a tensor that repeats over heads or within them: the width of a head, and the stride between its own features.
    fn heads(&self) -> Option<(Divisor, usize)> {
        let own = self.tensor.shape()[1];
        let head_width = || if self.is_one_head { own } else { self.width / own };
        (1 < own && own < self.width).then(|| (Divisor(head_width()), self.tensor.strides()[1]))
    }

    /// Whether neighbouring features differ.
    pub fn is_wide(&self) -> bool {
        self.is_one_head || self.tensor.shape()[1] == self.width
    }
}

impl Argument for Matrix {
    type Traced = MatrixReader;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.tensor, self.stride(), self.heads(), Const((self.side, self.is_wide()))).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> MatrixReader {
        let (array, stride, heads) = (&self.tensor, self.stride(), self.heads()).trace(tracer);
        MatrixReader { side: self.side, array, stride, heads, is_wide: self.is_wide() }
    }
}

/// A [`Matrix`] inside a kernel.
pub(super) struct MatrixReader {
    pub side: Side,
    pub array: AnyArray,
    stride: Value<usize>,
    heads: Option<(Divider, Value<usize>)>,
    is_wide: bool,
}

impl MatrixReader {
    /// `vector` features from `feature` on.
    pub fn load(&self, position: Value<u32>, feature: Value<usize>, vector: u32) -> Vec<Any> {
        let start = self.stride * position;
        if self.is_wide {
            let feature = self.heads.map_or(feature, |(head_width, _)| head_width.div_rem(feature).1);
            return self.array.load_many(start + feature, vector);
        }
        let at = self.heads.map_or(start, |(head_width, stride)| start + head_width.div_rem(feature).0 * stride);
        vec![self.array.load(at); vector as usize]
    }
}
