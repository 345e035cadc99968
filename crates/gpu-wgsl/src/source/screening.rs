//! The checks on a text's tokens that keep naga's recursion, time and memory within bounds.

use std::collections::HashMap;
use std::ops::Range;

use super::tokens::{Refusal, Tokens, is_word_character};
use crate::limits::{BRACKET_NESTING, CHAIN_LENGTH, COPIED_TOKENS, EXPANDED_TOKENS};

pub fn check_nesting(Tokens { text, words, starts }: &Tokens<'_>) -> Result<(), Refusal> {
    // Each open bracket's place, the length of the chain that led to it, and the `else`s among that.
    let mut open: Vec<(usize, usize, usize)> = Vec::new();
    let (mut chain, mut elses, mut previous) = (0, 0, "");
    for (&at, &word) in starts.iter().zip(words) {
        let outer_chain = open.last().map_or(0, |&(_, chain, _)| chain);
        match word {
            "(" | "[" | "{" => open.push((at, chain, std::mem::take(&mut elses))),
            ")" | "]" | "}" => match open.pop() {
                Some((start, before, elses_before))
                    if matches!((&text[start..=start], word), ("(", ")") | ("[", "]") | ("{", "}")) =>
                {
                    (chain, elses) = (before + usize::from(word == "]"), elses_before);
                }
                Some((start, ..)) => {
                    return Err((at, format!("this `{word}` comes while a `{}` is open", &text[start..=start])));
                }
                None => return Err((at, format!("this `{word}` closes nothing"))),
            },
            // The conditions before it are no part of its chain.
            "else" => (chain, elses) = (outer_chain + elses + 1, elses + 1),
            _ if previous == "}" || matches!(word, "," | ";") => (chain, elses) = (outer_chain, 0),
            _ if !word.starts_with(is_word_character) => chain += 1,
            _ => {}
        }
        if open.len() > BRACKET_NESTING {
            return Err((at, format!("brackets are nested more than {BRACKET_NESTING} deep")));
        }
        if chain > CHAIN_LENGTH {
            return Err((at, format!("more than {CHAIN_LENGTH} operators or `else`s are chained")));
        }
        previous = word;
    }
    open.pop().map_or(Ok(()), |(at, ..)| Err((at, format!("this `{}` is never closed", &text[at..=at]))))
}

/// naga writes out each constant array or struct wherever it is named, so a few that each name the next twice would
/// take it hours.
pub fn check_expansion(Tokens { words, starts, .. }: &Tokens<'_>) -> Result<(), Refusal> {
    let mut declarations: HashMap<&str, Range<usize>> = HashMap::new();
    let mut open = None;
    for (at, &word) in words.iter().enumerate() {
        match (word, open) {
            ("const" | "struct" | "alias", _) => open = Some(at + 1),
            (";" | "}", Some(name)) if name < at => {
                declarations.insert(words[name], name..at);
                open = None;
            }
            _ => {}
        }
    }
    // Depth first, without recursion. A scalar constant is folded, and so has no size.
    let mut sizes: HashMap<&str, usize> = HashMap::new();
    let mut pending: Vec<_> = words.iter().rev().map(|&word| (word, false)).collect();
    while let Some((name, is_ready)) = pending.pop() {
        let Some(range) = declarations.get(name) else { continue };
        let is_struct = words[range.start - 1] == "struct";
        let mentions = (range.start + 1..range.end).filter(|&at| words.get(at + 1) != Some(&":")).map(|at| words[at]);
        if is_ready {
            let named: usize = mentions.clone().filter_map(|word| sizes.get(word)).sum();
            let is_composite = is_struct || named > 0 || mentions.clone().any(|word| word == "array");
            let size = if is_composite { named + range.len() } else { 0 };
            if size > EXPANDED_TOKENS {
                let message = format!("written out, `{name}` is past the limit of {EXPANDED_TOKENS} tokens");
                return Err((starts[range.start], message));
            }
            sizes.insert(name, size);
        } else if !sizes.contains_key(name) {
            sizes.insert(name, 0);
            pending.push((name, true));
            pending.extend(mentions.map(|word| (word, false)));
        }
    }
    let mut copied = 0;
    for (word, &start) in words.iter().zip(starts) {
        let is_constant = declarations.get(word).is_some_and(|range| words[range.start - 1] == "const");
        copied += sizes.get(word).filter(|_| is_constant).unwrap_or(&0);
        if copied > COPIED_TOKENS {
            let message =
                format!("written out where they are named, constants are past the limit of {COPIED_TOKENS} tokens");
            return Err((start, message));
        }
    }
    Ok(())
}
