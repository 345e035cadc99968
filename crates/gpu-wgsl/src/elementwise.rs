//! The arrays that a loop's body indexes with `i` itself. Their elements are paired up, so their shapes must agree.

use gpu_core::internal::RawTensor;
use gpu_core::{Result, refuse};
use naga::{Expression, Function, GlobalVariable, Handle, Module};

/// How a body uses an array.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indexing {
    /// As `name[i]`.
    pub at_i: bool,
    elsewhere: bool,
    /// Whether it asks for the array's length, and so minds that itself.
    measured: bool,
}

impl Indexing {
    /// `i` is the body's first parameter.
    pub fn of(module: &Module, body: &Function, name: &str) -> Self {
        let named = |variable: Handle<GlobalVariable>| module.global_variables[variable].name.as_deref() == Some(name);
        let is_array = |base| matches!(body.expressions[base], Expression::GlobalVariable(variable) if named(variable));
        let is_i = |mut index| {
            while let Expression::As { expr, .. } | Expression::Bitcast { expr, .. } = body.expressions[index] {
                index = expr;
            }
            body.expressions[index] == Expression::FunctionArgument(0)
        };
        let mut indexing = Self::default();
        for (_, expression) in body.expressions.iter() {
            match *expression {
                Expression::Access { base, index } if is_array(base) && is_i(index) => indexing.at_i = true,
                Expression::Access { base, .. } | Expression::AccessIndex { base, .. } if is_array(base) => {
                    indexing.elsewhere = true;
                }
                Expression::ArrayLength(base) if is_array(base) => indexing.measured = true,
                _ => {}
            }
        }
        indexing
    }

    /// An input as the body must see it, where each output is shaped like the first input.
    pub fn fit_to_first(self, name: &str, input: &RawTensor, shape: &[usize]) -> Result<RawTensor> {
        let count: usize = shape.iter().product();
        // Offsets have one more element than their segments, and are read at `i + 1` too.
        let reaches = if self.elsewhere { input.len() >= count } else { pairs_up(input.shape(), shape) };
        if !self.at_i || self.measured || reaches {
            return Ok(input.clone());
        }
        match input.expand(shape) {
            Ok(expanded) if !self.elsewhere => Ok(expanded),
            _ => refuse!(
                "`{name}[i]` needs the shape of the first input, {shape:?}, and `{name}` has {:?}; {}",
                input.shape(),
                remedy(name)
            ),
        }
    }

    /// Whether a read past an input's end would be a mistake that only the device can see. A stencil reads past an input
    /// of full length, and an op that chooses its lengths may read past any but a scalar.
    pub fn needs_check(self, input: &RawTensor, count: usize, follows_first: bool) -> bool {
        self.elsewhere && !self.measured && input.len() < count && (follows_first || input.rank() == 0)
    }

    /// Refuses an input that ends before `i` does, and before each output at `i`, where the op chooses those lengths.
    pub fn require_length(self, name: &str, input: &RawTensor, least: usize) -> Result<RawTensor> {
        if self.at_i && !self.measured && input.len() < least {
            refuse!("`{name}[i]` needs {least} elements, and `{name}` has {}; {}", input.len(), remedy(name))
        }
        Ok(input.clone())
    }
}

fn remedy(name: &str) -> String {
    format!("where that is meant, compare `i` with `arrayLength(&{name})`")
}

/// Whether two shapes have the same elements in the same order. A flat list goes with any shape of its length.
fn pairs_up(a: &[usize], b: &[usize]) -> bool {
    let significant = |shape: &[usize]| shape.iter().copied().skip_while(|&size| size == 1).collect::<Vec<_>>();
    let is_flat = a.len() <= 1 || b.len() <= 1;
    significant(a) == significant(b) || (is_flat && a.iter().product::<usize>() == b.iter().product())
}
