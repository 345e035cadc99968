//! A factor of a product on tensor cores, which read it 16 bytes at a time.

use gpu_core::Result;
use gpu_core::internal::{Product, RawTensor};
use gpu_ir::Value;

/// A batch of matrices whose lines (the rows of `a`, or the columns of `b`) are runs of terms.
#[derive(Clone)]
pub(super) struct Operand {
    /// `[batch, lines, terms]` if `along_terms`, and otherwise `[batch, terms, lines]`.
    pub rows: RawTensor,
    pub along_terms: bool,
}

impl Operand {
    /// Each along whichever way is contiguous, if the kernel can `turn` it.
    pub fn of(product: &Product<'_>, turns: bool) -> [Self; 2] {
        [(product.a, 2), (product.b, 1)].map(|(factor, terms)| {
            let along_terms = !turns || factor.strides()[terms] <= factor.strides()[3 - terms];
            Self {
                rows: if along_terms == (terms == 2) { factor.clone() } else { factor.reorder(&[0, 2, 1]) },
                along_terms,
            }
        })
    }

    /// The elements of 16 bytes.
    fn chunk(&self) -> usize {
        16 / self.rows.dtype().size()
    }

    /// Whether its rows are contiguous, and each starts a chunk.
    pub fn is_aligned(&self) -> bool {
        let (shape, strides) = (self.rows.shape(), self.rows.strides());
        let steps = [0, 1].map(|dim| strides[dim] * usize::from(shape[dim] > 1));
        strides[2] == 1 && self.rows.vector_width(&steps) as usize == self.chunk()
    }

    /// Whether they also end with one, and rows past the last would be so too.
    pub fn is_in_chunks(&self) -> bool {
        self.is_aligned() && (self.rows.shape()[2] | self.rows.strides()[1]).is_multiple_of(self.chunk())
    }

    /// The operand where it lies if it can be, and otherwise a copy whose rows are padded with zeros.
    pub fn in_chunks(&self) -> Result<Self> {
        if self.is_in_chunks() {
            return Ok(self.clone());
        }
        let [batch, count, length] = [0, 1, 2].map(|dim| self.rows.shape()[dim]);
        // Rows that start in the middle of a sector take almost twice as long to read.
        let (padded, whole) = (self.spread(32)?, length.next_multiple_of(self.chunk()));
        padded.slice(2, length, whole, 1)?.fill(Value::from(0.0f32).erase())?;
        Ok(Self { rows: padded.slice(2, 0, whole, 1)?.expand(&[batch, count, whole])?, ..*self })
    }

    /// A copy of the distinct matrices, whose rows go on with unspecified elements to a multiple of so many bytes.
    pub fn spread(&self, bytes: usize) -> Result<RawTensor> {
        let (rows, [batch, count, length]) = (&self.rows, [0, 1, 2].map(|dim| self.rows.shape()[dim]));
        let (distinct, pitch) =
            (if rows.strides()[0] == 0 { 1 } else { batch }, length.next_multiple_of(bytes / rows.dtype().size()));
        let padded = rows.new_uninitialized(rows.dtype(), &[distinct, count, pitch])?;
        padded.slice(2, 0, length, 1)?.copy_from(&rows.slice(0, 0, distinct, 1)?)?;
        Ok(padded)
    }
}
