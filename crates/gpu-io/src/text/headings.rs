//! What the names of columns say.

const SOURCES: [&str; 9] = ["source", "src", "from", "sender", "start", "origin", "u", "i", "1"];
const TARGETS: [&str; 12] =
    ["target", "dst", "to", "receiver", "end", "destination", "v", "j", "2", "tgt", "dest", "recipient"];
/// Words that only say that a column has nodes.
const FILLERS: [&str; 7] = ["node", "vertex", "index", "idx", "ids", "id", "name"];

/// The letters and digits of a name, in lower case.
fn letters(name: &[u8]) -> String {
    String::from_utf8_lossy(name)
        .chars()
        .filter(|letter| letter.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}

/// What tells one end of an edge from the other: `from` in `FromNodeId`, and `1` in `node_1`.
fn end(name: &[u8]) -> Option<String> {
    let name = letters(name);
    let is_number = name.bytes().all(|byte| byte.is_ascii_digit());
    (!is_number).then(|| FILLERS.iter().fold(name, |name, filler| name.replace(filler, "")))
}

pub(super) fn is_source(name: &[u8]) -> bool {
    end(name).is_some_and(|end| SOURCES.contains(&end.trim_end_matches('s')))
}

pub(super) fn is_target(name: &[u8]) -> bool {
    end(name).is_some_and(|end| TARGETS.contains(&end.trim_end_matches('s')))
}

pub(super) fn names_both_ends<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
    names.fold((false, false), |(source, target), name| (source || is_source(name), target || is_target(name)))
        == (true, true)
}

pub(super) fn is_weight(name: &[u8]) -> bool {
    matches!(letters(name).trim_start_matches("edge"), "weight" | "weights" | "w")
}

/// Whether it names a column of the nodes' own numbers.
pub(super) fn is_node(name: &[u8]) -> bool {
    end(name).is_some_and(|end| end.is_empty())
}

/// Whether pandas or R would write it above the labels of rows.
pub(super) fn is_unnamed(name: &[u8]) -> bool {
    name.is_empty() || name == b"Unnamed: 0"
}

pub(super) fn same(name: &[u8], other: &str) -> bool {
    letters(name) == letters(other.as_bytes())
}
