//! What the names of columns say.

/// The names of an edge's source and of its target.
type Ends = [&'static [&'static str]; 2];

/// Names that mean the ends wherever they stand, the surest first.
pub(super) const SURE_ENDS: [Ends; 3] = [
    [&["source", "src"], &["target", "dst", "tgt", "dest", "destination"]],
    [
        &["source", "src", "from", "sender", "origin"],
        &["target", "dst", "tgt", "dest", "destination", "to", "receiver", "recipient"],
    ],
    [&["1"], &["2"]],
];
/// Names that may also be those of counters.
pub(super) const LETTER_ENDS: Ends = [&["u", "i"], &["v", "j"]];
/// Names that may also be those of times.
const SPAN_ENDS: Ends = [&["start"], &["end"]];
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

pub(super) fn is_among(name: &[u8], words: &[&str]) -> bool {
    end(name).is_some_and(|end| words.contains(&end.trim_end_matches('s')))
}

/// Whether it could name the source, which is side 0, or the target.
pub(super) fn is_end(name: &[u8], side: usize) -> bool {
    SURE_ENDS.iter().chain(&[LETTER_ENDS, SPAN_ENDS]).any(|ends| is_among(name, ends[side]))
}

/// Whether it names what often comes before an edge's ends.
pub(super) fn is_about_edge(name: &[u8]) -> bool {
    matches!(letters(name).trim_start_matches("edge"), "" | "id" | "idx" | "index" | "time" | "timestamp" | "date")
}

pub(super) fn names_both_ends<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
    names.fold((false, false), |(source, target), name| (source || is_end(name, 0), target || is_end(name, 1)))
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
