//! The spans of the `tracing` feature.

/// Enters a span until the end of the block. Without the feature it is nothing, and its fields are not evaluated.
macro_rules! span {
    ($level:ident, $name:literal $($fields:tt)*) => {
        #[cfg(feature = "tracing")]
        let _entered = tracing::span!(target: "gpu_ops", tracing::Level::$level, $name $($fields)*).entered();
    };
}

pub(crate) use span;
