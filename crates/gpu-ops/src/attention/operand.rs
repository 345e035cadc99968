//! Tensors of `[batch, heads, rows, columns]`, as the kernels read and write them.

use gpu_core::Result;
use gpu_core::internal::{AnyArray, Argument, Binder, Out, RawTensor, Tracer};
use gpu_ir::internal::Dyn;
use gpu_ir::matrix::{Elements, Tile};
use gpu_ir::{Value, when};

const VECTOR_BYTES: usize = 16;

type Size = Value<usize>;

/// Whether its rows can be moved in whole vectors.
pub(super) fn is_aligned(x: &RawTensor) -> bool {
    let steps: Vec<_> = (0..3).filter(|&dim| x.shape()[dim] > 1).map(|dim| x.strides()[dim]).collect();
    let width = x.vector_width(&[&steps[..], &[x.shape()[3]]].concat()) as usize;
    x.strides()[3] == 1 && width * x.dtype().size() == VECTOR_BYTES
}

/// The tensor, or a copy if only that is aligned. Each row is read many times.
pub(super) fn in_vectors(x: &RawTensor) -> Result<RawTensor> {
    let copying_helps = !is_aligned(x) && (x.shape()[3] * x.dtype().size()).is_multiple_of(VECTOR_BYTES);
    if copying_helps { x.copy() } else { Ok(x.clone()) }
}

/// A result with the rows of `like`. If its heads are split from one wide row, the result's can be joined as a view.
pub(super) fn new_like(like: &RawTensor, columns: usize) -> Result<RawTensor> {
    let (shape, strides) = (like.shape(), like.strides());
    if (1..strides[2]).contains(&strides[1]) {
        return like.new_uninitialized(like.dtype(), &[shape[0], shape[2], shape[1], columns])?.transpose(1, 2);
    }
    like.new_uninitialized(like.dtype(), &shape.with(3, columns))
}

#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    tensor: &'a RawTensor,
    is_written: bool,
}

impl<'a> Operand<'a> {
    pub fn input(tensor: &'a RawTensor) -> Self {
        Self { tensor, is_written: false }
    }

    pub fn output(tensor: &'a RawTensor) -> Self {
        Self { tensor, is_written: true }
    }

    fn parts(self) -> impl Argument<Traced = (Option<AnyArray>, Option<AnyArray>, Vec<Size>)> {
        let Self { tensor, is_written } = self;
        let stride = |dim: usize| if tensor.shape()[dim] > 1 { tensor.strides()[dim] } else { 0 };
        let sizes: Vec<_> = (0..4).map(stride).chain(tensor.shape()[2..].iter().copied()).collect();
        ((!is_written).then_some(tensor), is_written.then_some(Out(tensor)), sizes)
    }
}

impl Argument for Operand<'_> {
    type Traced = Heads;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.parts().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Heads {
        let (input, output, sizes) = self.parts().trace(tracer);
        let array = input.or(output).expect("an operand is read or written");
        let first = Matrix { array, strides: [sizes[2], sizes[3]], size: [sizes[4], sizes[5]] };
        Heads { first, strides: [sizes[0], sizes[1]] }
    }
}

/// An [`Operand`] inside a kernel.
#[derive(Clone, Copy)]
pub(super) struct Heads {
    pub first: Matrix,
    strides: [Size; 2],
}

impl Heads {
    pub fn at(self, batch: Size, head: Size) -> Matrix {
        Matrix { array: self.first.array.skip(batch * self.strides[0] + head * self.strides[1]), ..self.first }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub array: AnyArray,
    pub strides: [Size; 2],
    pub size: [Size; 2],
}

impl Matrix {
    /// What lies from a row on, which may be nothing.
    pub fn below(self, row: Size) -> Self {
        self.skip(0, row)
    }

    /// The same from a column on.
    pub fn right_of(self, column: Size) -> Self {
        self.skip(1, column)
    }

    fn skip(mut self, dim: usize, count: Size) -> Self {
        self.array = self.array.skip(count * self.strides[dim]);
        self.size[dim] = self.size[dim] - count.min(self.size[dim]);
        self
    }

    /// Fills a tile from its corner, and with zeros past its edges. The copy may still be in flight.
    pub fn fetch_into(self, tile: Tile<Dyn>, aligned: bool) {
        tile.fetch(self.array, self.strides, self.size, aligned).finish();
    }

    /// Writes those of a subgroup's elements that fit, from its corner. Its rows are contiguous.
    pub fn store(self, elements: &Elements<Dyn>, aligned: bool) {
        let vector = VECTOR_BYTES as u32 / self.array.format().bytes();
        let (columns, run) = (elements.columns(), if aligned { elements.run().min(vector) } else { 1 } as usize);
        for (row, values) in elements.rows().into_iter().zip(elements.values()) {
            let row = row.cast::<usize>();
            let (line, width) = (self.array.skip(row * self.strides[0]), row.lt(self.size[0]).select(self.size[1], 0));
            for (column, values) in columns.iter().step_by(run).zip(values.chunks(run)) {
                let column = column.cast::<usize>();
                when(column.lt(width), || line.store_many(column, values));
            }
        }
    }
}
