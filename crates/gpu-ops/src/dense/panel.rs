//! One operand as a workgroup sees it: some lines (rows of `a`, or columns of `b`), each a run of terms.

use gpu_core::internal::{Any, AnyArray, RawTensor};
use gpu_ir::Value;

use super::overflow::Line;

/// The most elements of a vector access.
const WIDEST: u32 = 4;

/// How an operand is best read.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Access {
    /// Whether the terms of a line are closer in memory than the lines are.
    pub along_lines: bool,
    /// The neighbours in that direction that are one aligned vector.
    pub width: u32,
}

impl Access {
    /// For `[.., lines, terms]`, of which an invocation loads at most `share` elements at a time.
    pub fn of(operand: &RawTensor, share: u32) -> Self {
        let (shape, strides, terms) = (operand.shape(), operand.strides(), operand.rank() - 1);
        let along_lines = strides[terms] == 1 || (strides[terms - 1] != 1 && strides[terms] < strides[terms - 1]);
        let near = if along_lines { terms } else { terms - 1 };
        let steps: Vec<_> = (0..=terms).filter(|&dim| dim != near && shape[dim] > 1).map(|dim| strides[dim]).collect();
        let widest = (16 / operand.dtype().size() as u32).min(WIDEST).min(share);
        let is_vector = strides[near] == 1 && operand.vector_width(&[&steps[..], &[shape[near]]].concat()) >= widest;
        Self { along_lines, width: if is_vector { widest } else { 1 } }
    }

    /// The lines and the terms that one access covers.
    pub fn extents(self) -> (u32, u32) {
        if self.along_lines { (1, self.width) } else { (self.width, 1) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Panel {
    /// At the workgroup's first term of the matrix's first line.
    pub array: AnyArray,
    line_stride: Value<usize>,
    term_stride: Value<usize>,
    /// The workgroup's first line.
    pub first: Value<usize>,
    /// The matrix's lines.
    pub lines: Value<usize>,
    pub access: Access,
}

impl Panel {
    pub fn new(
        matrix: AnyArray,
        (lines, line_stride, term_stride, access): (Value<usize>, Value<usize>, Value<usize>, Access),
        first: Value<usize>,
        first_term: Value<usize>,
    ) -> Self {
        let (line_stride, term_stride) = match access {
            Access { width: 1, .. } => (line_stride, term_stride),
            Access { along_lines: true, .. } => (line_stride, 1.into()),
            Access { along_lines: false, .. } => (1.into(), term_stride),
        };
        Self { array: matrix.skip(first_term * term_stride), line_stride, term_stride, first, lines, access }
    }

    pub fn zero(self) -> Any {
        Any::number(self.array.ty(), 0)
    }

    /// One of the matrix's lines, or past its edge the last.
    pub fn line(self, line: Value<usize>) -> Line {
        let start = self.array.skip(line.min(self.lines - 1) * self.line_stride);
        Line { start, stride: self.term_stride }
    }

    /// Reads at a line and a term of each step. Past the matrix's edge it reads the last lines again, whose sums are
    /// never stored, so that no load needs a branch.
    pub fn reader(self, line: Value<u32>, term: Value<u32>) -> Reader {
        let line = (self.first + line).min(self.lines - self.access.extents().0);
        Reader { line: self.array.skip(line * self.line_stride), term: term.cast(), panel: self }
    }
}

/// The terms that a workgroup loads together.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The first step takes the odd ones, of which there is at least one, so that the rest need no test.
    First {
        count: Value<usize>,
    },
    Whole {
        start: Value<usize>,
    },
}

/// One invocation's place in each [`Step`] of a panel.
#[derive(Clone, Copy)]
pub(super) struct Reader {
    line: AnyArray,
    term: Value<usize>,
    panel: Panel,
}

impl Reader {
    /// One access's elements, which are 0 past the step's end.
    pub fn read(self, step: Step) -> Vec<Any> {
        let Panel { term_stride, access, .. } = self.panel;
        match step {
            Step::First { count } => {
                let exists = self.term.lt(count);
                let loaded = self.line.load_many(exists.select(self.term, 0) * term_stride, access.width);
                loaded.into_iter().map(|value| exists.select(value, 0)).collect()
            }
            Step::Whole { start } => {
                self.line.skip(self.term * term_stride).load_many(start * term_stride, access.width)
            }
        }
    }
}
