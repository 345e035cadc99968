//! Ops of one element at a time. Each is a formula, which `map` turns into a kernel.

pub(crate) mod arithmetic;
pub(crate) mod functions;
pub(crate) mod layout;
pub(crate) mod logic;

pub use self::arithmetic::Arithmetic;
pub use self::functions::FloatFunctions;
pub use self::logic::{Comparisons, Logic};

/// The registry's signature for a formula. An input named `b` may be a parameter instead.
macro_rules! signature {
    ($name:ident(a, b $(; $parameter:ident)?)) => {
        concat!(stringify!($name), "(a, [b]; [b]", $(", ", stringify!($parameter),)? ")")
    };
    ($name:ident($first:ident $(, $second:ident)? $(; $($parameter:ident),+)?)) => {
        concat!(stringify!($name), "(", stringify!($first $(, $second)?), $("; ", stringify!($($parameter),+),)? ")")
    };
}

/// A parameter's operand. A number given as a limit or threshold is first rounded to the data's type.
macro_rules! parameter {
    (edge, $operand:expr, $dtype:expr) => {
        $crate::elementwise::parameter!(min, $operand, $dtype)
    };
    (max, $operand:expr, $dtype:expr) => {
        $crate::elementwise::parameter!(min, $operand, $dtype)
    };
    (min, $operand:expr, $dtype:expr) => {
        $crate::types::as_limit($operand, $dtype)
    };
    ($other:ident, $operand:expr, $dtype:expr) => {
        $operand
    };
}

/// A formula applied to a tensor and its other operands. `$dtype` gives the result's type from the tensor's.
macro_rules! evaluate {
    ($tensor:expr, $operands:expr, $dtype:expr, |$first:ident $(, $other:ident)*| $formula:expr) => {{
        let tensor: &gpu_core::internal::RawTensor = $tensor;
        tensor.combine($operands, $dtype, |elements| {
            let &[$first $(, $other)*] = elements else { unreachable!("there is an element for each operand") };
            $formula
        })
    }};
}

/// The registry's entry for a formula whose result has its inputs' type.
macro_rules! entry {
    ($types:expr, $summary:literal, $name:ident($first:ident $(, $second:ident)? $(; $($parameter:ident),+)?) = $formula:expr) => {
        $crate::registry::Op::new(
            $crate::elementwise::signature!($name($first $(, $second)? $(; $($parameter),+)?)),
            $types,
            $summary,
            |call| {
                let tensor = call.input(stringify!($first))?;
                let dtype = tensor.dtype();
                let operands = [$(call.operand(stringify!($second), dtype)?,)? $($($crate::elementwise::parameter!($parameter, call.operand(stringify!($parameter), dtype)?, dtype)),+)?];
                Ok(vec![$crate::elementwise::evaluate!(tensor, &operands, dtype, |$first $(, $second)? $($(, $parameter)+)?| $formula)?])
            },
        )
    };
}

/// A trait with a method for each formula, and its implementation.
macro_rules! methods {
    (
        $(#[$docs:meta])* $trait:ident: $bound:ident,
        $($summary:literal $name:ident($first:ident $(, $second:ident)? $(; $($parameter:ident),+)?) = $formula:expr;)*
    ) => {
        $(#[$docs])*
        pub trait $trait<B: gpu_core::Backend, T: $bound>: $crate::sealed::Sealed {$(
            #[doc = $summary]
            /// [Example](Self#example)
            fn $name(
                &self $(, $second: impl gpu_core::Operand<B, T>)? $($(, $parameter: impl gpu_core::Operand<B, T>)+)?
            ) -> gpu_core::Result<gpu_core::Tensor<B, T>>;
        )*}

        impl<B: gpu_core::Backend, T: $bound> $trait<B, T> for gpu_core::Tensor<B, T> {$(
            fn $name(
                &self $(, $second: impl gpu_core::Operand<B, T>)? $($(, $parameter: impl gpu_core::Operand<B, T>)+)?
            ) -> gpu_core::Result<Self> {
                let operands = [$($second.raw_operand()?,)? $($($crate::elementwise::parameter!($parameter, $parameter.raw_operand()?, T::DTYPE)),+)?];
                Self::from_op(stringify!($name), || {
                    $crate::elementwise::evaluate!(self.raw(), &operands, T::DTYPE, |$first $(, $second)? $($(, $parameter)+)?| $formula)
                })
            }
        )*}
    };
}

/// The registry's entries for formulas.
macro_rules! entries {
    ($types:ident, $($summary:literal $name:ident($first:ident $(, $second:ident)? $(; $($parameter:ident),+)?) = $formula:expr;)*) => {
        &[$($crate::elementwise::entry!($types, $summary, $name($first $(, $second)? $(; $($parameter),+)?) = $formula)),*]
    };
}

/// Turns a list of formulas into a trait and the registry's `OPS`.
macro_rules! formulas {
    (
        $(#[$docs:meta])*
        pub trait $trait:ident<B, T: $bound:ident> for $types:ident { $($named:tt)* }
        $(and in Rust alone { $($unnamed:tt)* })?
    ) => {
        $crate::elementwise::methods!($(#[$docs])* $trait: $bound, $($named)* $($($unnamed)*)?);

        pub(crate) const OPS: &[$crate::registry::Op] = $crate::elementwise::entries!($types, $($named)*);
    };
}

use {entries, entry, evaluate, formulas, methods, parameter, signature};
