//! The names of WGSL's types.

use naga::{Scalar, ScalarKind};

/// A scalar type as WGSL spells it.
pub fn spelling(scalar: Scalar) -> String {
    let bits = scalar.width * 8;
    match scalar.kind {
        ScalarKind::Bool => "bool".into(),
        ScalarKind::Float | ScalarKind::AbstractFloat => format!("f{bits}"),
        ScalarKind::Sint | ScalarKind::AbstractInt => format!("i{bits}"),
        ScalarKind::Uint => format!("u{bits}"),
    }
}
