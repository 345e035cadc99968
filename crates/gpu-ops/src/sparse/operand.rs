//! The tensors that a sparse kernel reads for an entry.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Divider, Divisor, RawTensor, Tracer};
use gpu_core::{Result, require};
use gpu_ir::Value;

use super::pattern::Pattern;

/// The most features that an invocation takes at once.
const MAX_VECTOR: usize = 4;

/// What the first dim of an operand counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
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
    pub fn of(self, tensor: &RawTensor) -> Operand<'_> {
        Operand { side: self, tensor }
    }
}

impl Pattern {
    /// The position of each entry on a side, unless that is its own number or its row's.
    pub(super) fn positions(&self, side: Side) -> Result<Option<&RawTensor>> {
        Ok(match side {
            Side::Row | Side::Entry => None,
            Side::Column => Some(self.indices()),
            Side::Edge => self.edges(),
            Side::Source => Some(self.sources()?),
        })
    }
}

/// A tensor whose dims after the first are its features. The widest operand gives the width. A narrower one has a
/// feature for each head, which it repeats over that head's share of the width.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(super) side: Side,
    pub(super) tensor: &'a RawTensor,
}

impl Operand<'_> {
    pub(super) fn features(self) -> usize {
        self.tensor.shape().iter().skip(1).product()
    }
}

/// The most features that an invocation can take without straddling a multiple of `size`.
pub(super) fn vector_dividing(size: usize) -> u32 {
    1 << (size | MAX_VECTOR).trailing_zeros()
}

/// An operand that is ready for a kernel.
pub(super) struct Matrix {
    pub side: Side,
    /// `[positions, features]`. If it has all the features, its rows are contiguous.
    tensor: RawTensor,
    width: usize,
}

impl Matrix {
    /// The kernels' safety rests on these checks.
    pub fn new(operand: Operand<'_>, pattern: &Pattern, width: usize) -> Result<Self> {
        let (side, shape, features) = (operand.side, operand.tensor.shape(), operand.features());
        let side = if side == Side::Edge && pattern.edges().is_none() { Side::Entry } else { side };
        let count = match side {
            Side::Row => pattern.rows(),
            Side::Column => pattern.cols(),
            Side::Entry | Side::Edge | Side::Source => pattern.entries(),
        };
        let fits = shape.first() == Some(&count) && width.is_multiple_of(features);
        require!(fits, "an operand of shape {shape:?} does not fit the sparse matrix");
        operand.tensor.require_on(pattern.runtime())?;
        let mut tensor = operand.tensor.reshape(&[shape[0], features])?;
        if features == width && features > 1 && tensor.strides()[1] != 1 {
            tensor = tensor.copy()?;
        }
        Ok(Self { side, tensor, width })
    }

    pub fn bytes(&self) -> usize {
        self.tensor.len() * self.tensor.dtype().size()
    }

    pub fn widest_vector(&self) -> u32 {
        match self.tensor.shape()[1] {
            features if features == self.width => self.tensor.vector_width(&[self.tensor.strides()[0], self.width]),
            heads => vector_dividing(self.width / heads),
        }
    }

    /// For a tensor of several heads: the features of one, and the stride between them.
    fn heads(&self) -> Option<(Divisor, usize)> {
        let heads = self.tensor.shape()[1];
        (1 < heads && heads < self.width).then(|| (Divisor(self.width / heads), self.tensor.strides()[1]))
    }

    fn is_full(&self) -> bool {
        self.tensor.shape()[1] == self.width
    }
}

impl Argument for Matrix {
    type Traced = MatrixReader;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.tensor, self.tensor.strides()[0], self.heads(), Const((self.side, self.is_full()))).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> MatrixReader {
        let (array, stride, heads) = (&self.tensor, self.tensor.strides()[0], self.heads()).trace(tracer);
        MatrixReader { side: self.side, array, stride, heads, is_full: self.is_full() }
    }
}

/// A [`Matrix`] inside a kernel.
pub(super) struct MatrixReader {
    pub side: Side,
    pub array: AnyArray,
    stride: Value<usize>,
    heads: Option<(Divider, Value<usize>)>,
    is_full: bool,
}

impl MatrixReader {
    /// `vector` features from `feature` on.
    pub fn load(&self, position: Value<u32>, feature: Value<usize>, vector: u32) -> Vec<Any> {
        let start = self.stride * position;
        if self.is_full {
            return self.array.load_many(start + feature, vector);
        }
        let at = self.heads.map_or(start, |(head_width, stride)| start + head_width.div_rem(feature).0 * stride);
        vec![self.array.load(at); vector as usize]
    }
}
