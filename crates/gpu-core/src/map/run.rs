//! Runs of neighbours along a walk's innermost dim, which are 16 bytes where the operands' layouts allow.

use gpu_ir::Value;
use gpu_ir::internal::keep_bits_steady;

use crate::Few;
use crate::internal::{Any, AnyArray};
use crate::launch::{Closure, Walk};
use crate::raw::RawTensor;

/// How an operand gives a run.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Access {
    Vector,
    Repeated,
    Strided,
}

/// Where a run starts, and the distance between its elements.
pub(super) type Start = (AnyArray, Value<usize>);

#[derive(Clone, Debug, Hash)]
pub(super) struct Runs {
    pub width: u32,
    /// Outputs first, as in the walk.
    accesses: Few<Access>,
}

impl Runs {
    pub fn new(outputs: &[&RawTensor], inputs: &[&RawTensor], walk: &Walk) -> Self {
        let operands: Few<_> = outputs.iter().chain(inputs).collect();
        let sizes = operands.iter().map(|operand| operand.dtype().size() as u32);
        // 16 bytes of the widest type, and at least a whole word of the narrowest.
        let mut width = (16 / sizes.clone().max().unwrap_or(1)).max(4 / sizes.min().unwrap_or(1));
        let inner = walk.shape().len() - 1;
        let access = |operand: usize, width: u32| {
            let (tensor, strides) = (operands[operand], walk.strides(operand));
            match strides[inner] {
                0 => Access::Repeated,
                1 if tensor.vector_width(&strides[..inner]) >= width.min(16 / tensor.dtype().size() as u32) => {
                    Access::Vector
                }
                _ => Access::Strided,
            }
        };
        let within_rows = |width: u32| inner == 0 || walk.shape()[inner].is_multiple_of(width as usize);
        while width > 1 && !(within_rows(width) && access(0, width) == Access::Vector) {
            width /= 2;
        }
        Self { width, accesses: (0..operands.len()).map(|operand| access(operand, width)).collect() }
    }

    /// A whole run, or a single element.
    pub fn load(&self, operand: usize, (input, stride): Start, width: u32) -> Vec<Any> {
        match self.accesses[operand] {
            Access::Vector => input.load_many(0, width),
            Access::Repeated => vec![input.load(0); width as usize],
            Access::Strided => (0..width).map(|step| input.load(stride * step)).collect(),
        }
    }

    /// Writes the closure's results for `width` elements of each input.
    pub fn store(&self, outputs: impl Iterator<Item = Start>, closure: &Closure, inputs: &[Vec<Any>], width: u32) {
        keep_bits_steady();
        let element = |step: usize| closure.call(&inputs.iter().map(|run| run[step]).collect::<Vec<_>>());
        let results: Vec<_> = (0..width as usize).map(element).collect();
        for (operand, (output, stride)) in outputs.enumerate() {
            let run: Vec<_> = results.iter().map(|result| result[operand].cast_to(output.ty())).collect();
            if self.accesses[operand] == Access::Vector {
                output.store_many(0, &run);
            } else {
                (0u32..).zip(run).for_each(|(step, value)| output.store(stride * step, value));
            }
        }
    }
}
