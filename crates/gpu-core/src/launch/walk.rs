//! Stepping through several strided tensors of one shape at once.

use gpu_ir::Value;
use smallvec::SmallVec;

use super::{Argument, Binder, Divider, Divisor, Tracer};
use crate::Few;
use crate::raw::Dims;

/// A shape and each operand's strides over it, with dims merged wherever all the operands allow.
///
/// The number of dims left is compiled in, and so is an innermost stride of 0 or 1.
#[derive(Clone, Debug)]
pub struct Walk {
    shape: Dims,
    /// One operand's after another.
    strides: SmallVec<[usize; 6]>,
}

impl Walk {
    /// Walks `shape` in row-major order. Each operand has a stride for each dim.
    pub fn new<'a>(shape: &[usize], strides: impl IntoIterator<Item = &'a [usize]>) -> Self {
        let given: Few<_> = strides.into_iter().collect();
        // The size of each merged dim, and the innermost of the dims that it is made of.
        let (mut sizes, mut innermost) = (Dims::default(), Dims::default());
        for (dim, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
            let continues = |&outer: &usize| given.iter().all(|strides| strides[outer] == strides[dim] * size);
            let outer_size = if innermost.last().is_some_and(continues) {
                innermost.pop();
                sizes.pop()
            } else {
                1
            };
            sizes.push(outer_size * size);
            innermost.push(dim);
        }
        if sizes.is_empty() {
            return Self::contiguous(1, given.len());
        }
        let mut strides = SmallVec::new();
        given.iter().for_each(|given| innermost.iter().for_each(|&dim| strides.push(given[dim])));
        Self { shape: sizes, strides }
    }

    /// Walks operands whose `count` elements all lie side by side.
    pub(crate) fn contiguous(count: usize, operands: usize) -> Self {
        Self { shape: Dims::from_iter([count]), strides: SmallVec::from_elem(1, operands) }
    }

    /// The merged shape, which has at least one dim.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// An operand's strides over the merged shape.
    pub fn strides(&self, operand: usize) -> &[usize] {
        &self.strides[operand * self.shape.len()..][..self.shape.len()]
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn is_compiled_in(&self, dim: usize, stride: usize) -> bool {
        dim + 1 == self.shape.len() && stride <= 1
    }
}

/// A [`Walk`] inside a kernel.
#[derive(Clone, Debug)]
pub struct Offsets {
    /// The sizes of all dims but the first.
    inner_sizes: Vec<Divider>,
    strides: Vec<Vec<Value<usize>>>,
}

impl Argument for Walk {
    type Traced = Offsets;

    fn bind(&self, binder: &mut Binder<'_>) {
        binder.compile_in(&(self.shape.len(), self.strides.len()));
        self.shape[1..].iter().for_each(|&size| Divisor(size).bind(binder));
        for (dim, &stride) in (0..self.shape.len()).cycle().zip(&self.strides) {
            let compiled_in = self.is_compiled_in(dim, stride).then_some(stride as u8);
            binder.compile_in(&compiled_in);
            if compiled_in.is_none() {
                stride.bind(binder);
            }
        }
    }

    fn trace(&self, tracer: &mut Tracer) -> Offsets {
        let inner_sizes = self.shape[1..].iter().map(|&size| Divisor(size).trace(tracer)).collect();
        let mut stride =
            |(dim, &stride)| if self.is_compiled_in(dim, stride) { stride.into() } else { stride.trace(tracer) };
        let operands = self.strides.chunks(self.shape.len());
        let strides = operands.map(|strides| strides.iter().enumerate().map(&mut stride).collect());
        Offsets { inner_sizes, strides: strides.collect() }
    }
}

impl Offsets {
    /// Each operand's offset for the element that is `position` steps into the walk.
    pub fn at(&self, position: Value<usize>) -> Vec<Value<usize>> {
        let mut coordinates = Vec::new();
        let outermost = self.inner_sizes.iter().rev().fold(position, |rest, size| {
            let (outer, coordinate) = size.div_rem(rest);
            coordinates.push(coordinate);
            outer
        });
        coordinates.push(outermost);
        let offset = |strides: &Vec<Value<usize>>| {
            strides
                .iter()
                .rev()
                .zip(&coordinates)
                .fold(Value::from(0), |sum: Value<usize>, (&stride, &at)| sum + at * stride)
        };
        self.strides.iter().map(offset).collect()
    }

    /// An operand's stride in the innermost dim.
    pub fn inner_stride(&self, operand: usize) -> Value<usize> {
        self.strides[operand][self.inner_sizes.len()]
    }
}
