//! A part of the suite, for the profiles that take long. A case's name alone decides, so each run takes the same part,
//! and a new case moves no other.

use std::cell::RefCell;
use std::num::NonZero;

use super::{Case, DType, Rng};

/// Each sample has the cases whose names start so.
pub const ALWAYS: &[&str] = &[
    // What an emitter must get right.
    "ir::atomics",
    "ir::memory",
    "ir::numbers",
    "ir::subgroups",
    // The kernels that may not spill registers.
    "dense::tiles::each_tile_with_vectors",
    "sparse::products::multiplies_in_every_type",
    // These once gave wrong answers without an error.
    "index::edges::means_and_products",
    "index::edges::sums_of_any_length",
    "reduce::edges::integers_total_in_i64",
    "reduce::range::statistics_near",
    "scan::integers_total_in_i64",
    "select::count::histogram_rounds_its_limits",
    "sparse::order::only_missing_loops",
    "sparse::order::values_belong",
    "tensor::faults::every_reader",
    "tensor::programs",
    "tensor::recording::only_its_own_thread",
    "tensor::runtime::a_kernel_reads_its_inputs",
    "wgsl::bindings::inputs_are_read",
    "wgsl::bodies::equal_products",
    "wgsl::bodies::inputs_at_i",
    "wgsl::control::a_long_else_if",
    "wgsl::control::many_early_exits",
    "wgsl::lanes",
];
/// How many of a list of types a sampled case gets.
const TYPES: usize = 2;

thread_local! {
    /// Picks the types, if this thread's case is sampled.
    static PICKER: RefCell<Option<Rng>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, clap::Args)]
pub struct Sample {
    /// Runs about one in so many cases besides the essential ones, with two of each list of types. The rest are ignored.
    #[arg(long, value_name = "N")]
    sample: Option<NonZero<u64>>,
    /// Which of the `--sample` parts to run.
    #[arg(long, default_value_t = 0, requires = "sample")]
    part: u64,
}

impl Sample {
    pub fn holds(self, case: &Case) -> bool {
        let is_essential = case.backend.is_some() || ALWAYS.iter().any(|start| case.name().starts_with(start));
        is_essential || self.sample.is_none_or(|parts| lot(case) % parts == self.part % parts)
    }

    /// Readies this thread for a case.
    pub fn begin(self, case: &Case) {
        let has_fewer_types = self.sample.is_some() && !case.name().starts_with("ir::");
        PICKER.set(has_fewer_types.then(|| Rng::with_seed(lot(case) ^ self.part)));
    }
}

fn lot(case: &Case) -> u64 {
    case.name().bytes().fold(0, |lot, byte| Rng::with_seed(lot ^ u64::from(byte)).u64(..))
}

/// Whether this thread's case is run for a sample, and should be quick.
pub fn is_sampled() -> bool {
    PICKER.with_borrow(Option::is_some)
}

/// Leaves the types that this thread's case is to try. They differ from call to call.
pub fn thin_out(dtypes: &mut Vec<DType>) {
    PICKER.with_borrow_mut(|picker| {
        while let Some(picker) = picker.as_mut().filter(|_| dtypes.len() > TYPES) {
            dtypes.remove(picker.usize(..dtypes.len()));
        }
    });
}
