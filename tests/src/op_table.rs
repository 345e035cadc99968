//! The manual's table of ops: the registry's entries, and the worst error that the cases have met in each.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use gpu_conformance::{FLOATS, described};
use gpu_core::DType;
use gpu_ops::registry::{self, Op};

static WORST: LazyLock<Mutex<HashMap<(&str, DType), f64>>> = LazyLock::new(Mutex::default);

/// Notes the error of an output of an op, as a share of the value plus the output's root mean square.
pub fn record(op: &'static str, dtype: DType, error: f64) {
    let mut worst = WORST.lock().expect("nothing panics while recording");
    let known = worst.entry((op, dtype)).or_default();
    *known = known.max(error);
}

pub fn render() -> String {
    let worst = WORST.lock().expect("nothing panics while recording");
    let row = |op: &Op| {
        let has_float_output = FLOATS.iter().any(|&dtype| worst.contains_key(&(op.name(), dtype)));
        let is_checked = worst.keys().any(|&(name, _)| name == op.name());
        let cell = |&dtype| match worst.get(&(op.name(), dtype)) {
            Some(&error) if error > 0.0 => format!(" {error:.0e} |"),
            None if has_float_output || !is_checked => " - |".into(),
            _ => " 0 |".into(),
        };
        format!("{}{}\n", described(op), FLOATS.iter().map(cell).collect::<String>())
    };
    let head = "| op | what it gives | types | f32 | f64 | f16 | bf16 |\n|---|---|---|---|---|---|---|\n";
    registry::built_in().map(row).fold(head.into(), |table, row| table + &row)
}
