//! naga evaluates a constant vector wrongly if it holds a shorter one, as `vec4f(vec2f(), 1, 2)` does. A swizzle makes
//! it spell the vector out, provided that the shorter one is no zero value.

use std::collections::HashMap;

use super::tokens::{Edit, Tokens, siblings};
use crate::limits::TYPE_NESTING;

pub fn flatten(tokens: &Tokens<'_>, closers: &[usize]) -> Vec<Edit> {
    let names = Names { words: &tokens.words, declared: tokens.declared_by(&["alias", "struct", "fn"]) };
    let edit = |at: usize| {
        let open = if tokens.has(at + 1, &["<"]) { closers[at + 1] + 1 } else { at + 1 };
        if !tokens.has(open, &["("]) || tokens.has(at.wrapping_sub(1), &["@"]) {
            return None;
        }
        let (ty, close) = (names.resolve(at)?, closers[open]);
        let size = size(tokens.words[ty])?;
        let ending = if close == open + 1 {
            let scalar = tokens.has(ty + 1, &["<"]).then(|| names.resolve(ty + 2)).flatten();
            if scalar.is_some_and(|at| tokens.words[at] == "bool") { "false)".into() } else { "0)".into() }
        } else {
            let commas = siblings(open + 1..close - 1, closers).filter(|&at| tokens.words[at] == ",").count();
            (2..size).contains(&(commas + 1)).then(|| format!(").{}", &"xyzw"[..size]))?
        };
        Some((tokens.bytes(close, close), ending))
    };
    (0..closers.len()).filter_map(edit).collect()
}

/// The components of the vector type with this name.
fn size(name: &str) -> Option<usize> {
    match name.strip_prefix("vec")?.as_bytes() {
        [size @ b'2'..=b'4'] | [size @ b'2'..=b'4', b'f' | b'h' | b'i' | b'u'] => Some((size - b'0').into()),
        _ => None,
    }
}

/// The shader's own aliases, structs and functions, which may hide built-in types.
struct Names<'a> {
    words: &'a [&'a str],
    /// The position of the keyword that declares each.
    declared: HashMap<&'a str, usize>,
}

impl Names<'_> {
    /// Where the built-in name stands that a word means, if it means one.
    fn resolve(&self, mut at: usize) -> Option<usize> {
        for _ in 0..TYPE_NESTING {
            let Some(&keyword) = self.declared.get(self.words.get(at)?) else { return Some(at) };
            at = (self.words[keyword] == "alias").then_some(keyword + 3)?;
        }
        None
    }
}
