//! The manual, held against the registry.

use gpu_conformance::described;

#[test]
fn lists_every_op_as_the_registry_has_it() {
    let rows: Vec<_> = include_str!("../../docs/ops.md").lines().filter(|line| line.starts_with("| `")).collect();
    let wanted: Vec<_> = gpu_ops::registry::built_in().map(described).collect();
    for row in &wanted {
        assert!(rows.iter().any(|listed| listed.starts_with(row)), "docs/ops.md lacks {row}; `--op-table` writes it");
    }
    assert_eq!(rows.len(), wanted.len(), "docs/ops.md lists more ops than the registry has");
}
