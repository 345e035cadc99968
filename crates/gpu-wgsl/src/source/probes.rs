//! What naga does not say, found out by having it parse variations of the text.

use naga::front::wgsl::parse_str;

use super::tokens::{Edits, Tokens};

/// Where a zero value such as `array<f32, N>()` has more than 4 MiB. naga would write it out before it notices that an
/// operator does not take it, and only naga can evaluate `N`. So each is taken from an array of 512 of them, whose
/// size naga checks first.
pub fn oversized_zero(text: &str) -> Option<usize> {
    let tokens = Tokens::new(text).ok()?;
    let (words, closers) = (&tokens.words, tokens.closers());
    let types = tokens.declared_by(&["struct", "alias"]);
    let edits = (0..words.len()).filter_map(|at| {
        let last = if tokens.has(at, &["array", "<"]) {
            closers[at + 1]
        } else {
            types.contains_key(words[at]).then_some(at)?
        };
        tokens.has(last + 1, &["(", ")"]).then(|| {
            let start = tokens.starts[at];
            [(start..start, "array<array<".into()), (tokens.bytes(last + 1, last + 2), ", 512>, 1>()[0][0]".into())]
        })
    });
    let edits = Edits::new(edits.flatten().collect());
    let probe = (!edits.is_empty()).then(|| edits.apply(text))?;
    let is_too_large = parse_str(&probe).is_err_and(|error| error.message() == "type is too large");
    is_too_large.then(|| edits.origin(failing_statement(&probe).unwrap_or(0)))
}

/// A text's module, unless it has a mistake or a zero value that is too large.
pub fn parse_bounded(text: &str) -> Option<naga::Module> {
    oversized_zero(text).is_none().then(|| parse_str(text).ok())?
}

/// The start of the statement or declaration at which naga's parser fails, or which has a type that is too large. It is
/// the last one before which an assertion is still reached.
pub fn failing_statement(text: &str) -> Option<usize> {
    const MOST_TRIED: usize = 32;
    // Naming an array has naga lay out all the types so far.
    const TRIPWIRE: &str = "\nconst_assert array<bool, 1>()[0];";
    let is_reached = |at: usize| {
        let parsed = parse_str(&[&text[..at], TRIPWIRE, &text[at..]].concat());
        parsed.is_err_and(|error| error.message().contains("const_assert"))
    };
    if is_reached(text.len()) {
        return None;
    }
    let declarations = statement_starts(&Tokens::new(text).ok()?);
    let first = declarations.partition_point(|starts| is_reached(starts[0])).checked_sub(1)?;
    // That one fails, or a later function that it calls.
    let breaks_off =
        |starts: &&Vec<usize>| matches!(starts[..], [_, start, .., end] if is_reached(start) && !is_reached(end));
    let Some(function) = declarations[first..].iter().take(MOST_TRIED).find(breaks_off) else {
        return Some(declarations[first][0]);
    };
    Some(function[function[1..].partition_point(|&start| is_reached(start))])
}

/// For each declaration: its offset, and for a function those of its statements and its last brace.
fn statement_starts(tokens: &Tokens<'_>) -> Vec<Vec<usize>> {
    let mut declarations: Vec<Vec<usize>> = Vec::new();
    // For each open bracket, whether statements stand directly in it.
    let (mut open, mut is_list, mut previous) = (Vec::new(), false, ";");
    for (&word, &start) in tokens.words.iter().zip(&tokens.starts) {
        let is_start = matches!(previous, ";" | "{" | "}") && !matches!(word, "}" | ";" | "else" | "enable");
        if is_start || (word == "}" && open == [true]) {
            match open.last() {
                None => declarations.push(vec![start]),
                Some(true) => declarations.last_mut().into_iter().for_each(|starts| starts.push(start)),
                Some(false) => {}
            }
        }
        match word {
            "struct" | "switch" => is_list = true,
            "{" => open.push(!std::mem::take(&mut is_list)),
            "(" => open.push(false),
            "}" | ")" => _ = open.pop(),
            _ => {}
        }
        previous = word;
    }
    declarations
}
