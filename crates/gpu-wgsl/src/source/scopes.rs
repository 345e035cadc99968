//! Which declaration each name in a text stands for.

use std::collections::HashMap;
use std::ops::Range;

use super::tokens::{Tokens, siblings};

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// A mark, a number, a member, or what the text does not declare.
    Other,
    /// The variable, `let`, override or function whose keyword is at this position, or the parameter there.
    Runtime(usize),
    /// The constant, struct or alias whose keyword is at this position.
    Constant(usize),
}

/// The meaning of each token. `is_module` is false for a function's statements, whose names hold only from their
/// declaration on.
pub fn meanings(tokens: &Tokens<'_>, closers: &[usize], is_module: bool) -> Vec<Meaning> {
    let words = &tokens.words;
    let mut names = Names::default();
    if is_module {
        let outermost = siblings(0..words.len(), closers).filter_map(|at| declaration(words, at));
        outermost.for_each(|(name, meaning)| names.declare(words[name], meaning));
    }
    let mut meanings = vec![Meaning::Other; words.len()];
    // The keyword of the header or struct that the next brace opens, and a declaration that has not ended.
    let (mut header, mut pending, mut struct_end) = (None, None, 0);
    for (at, &word) in words.iter().enumerate() {
        if let Some((name, meaning)) = declaration(words, at) {
            meanings[name] = meaning;
            pending = (!is_module || !names.starts.is_empty()).then_some((words[name], meaning));
        }
        let is_label = tokens.has(at + 1, &[":"]);
        match word {
            "fn" | "for" => {
                names.open();
                header = Some(word);
            }
            "struct" => struct_end = closers.get(at + 2).copied().unwrap_or(at),
            "{" if header.take().is_none() => names.open(),
            "}" => names.close(),
            ";" => pending.take().into_iter().for_each(|(name, meaning)| names.declare(name, meaning)),
            _ if is_label && header == Some("fn") => {
                meanings[at] = Meaning::Runtime(at);
                names.declare(word, meanings[at]);
            }
            _ if (is_label && at < struct_end) || (at > 0 && matches!(words[at - 1], "." | "@")) => {}
            _ if meanings[at] == Meaning::Other => meanings[at] = names.find(word),
            _ => {}
        }
    }
    meanings
}

/// The position of the name that a keyword declares, and its meaning.
fn declaration(words: &[&str], keyword: usize) -> Option<(usize, Meaning)> {
    /// The tokens of `var<storage, read,>`.
    const LONGEST_SPACE: usize = 7;
    let (name, meaning) = match words[keyword..] {
        ["const" | "struct" | "alias", ..] => (keyword + 1, Meaning::Constant(keyword)),
        ["var", "<", ..] => (
            keyword + words[keyword..].iter().take(LONGEST_SPACE).position(|&word| word == ">")? + 1,
            Meaning::Runtime(keyword),
        ),
        ["var" | "let" | "override" | "fn", ..] => (keyword + 1, Meaning::Runtime(keyword)),
        _ => return None,
    };
    (name < words.len()).then_some((name, meaning))
}

/// The tokens of the declaration with this keyword.
pub fn extent(words: &[&str], keyword: usize) -> Option<Range<usize>> {
    Some(keyword..keyword + words[keyword..].iter().position(|&word| matches!(word, ";" | "}"))? + 1)
}

#[derive(Default)]
struct Names<'a> {
    /// Each name's meanings, the innermost last.
    meanings: HashMap<&'a str, Vec<Meaning>>,
    declared: Vec<&'a str>,
    /// Where each open scope starts in `declared`.
    starts: Vec<usize>,
}

impl<'a> Names<'a> {
    fn declare(&mut self, name: &'a str, meaning: Meaning) {
        self.meanings.entry(name).or_default().push(meaning);
        self.declared.push(name);
    }

    fn find(&self, name: &str) -> Meaning {
        self.meanings.get(name).and_then(|meanings| meanings.last().copied()).unwrap_or(Meaning::Other)
    }

    fn open(&mut self) {
        self.starts.push(self.declared.len());
    }

    fn close(&mut self) {
        for name in self.declared.split_off(self.starts.pop().unwrap_or(self.declared.len())) {
            self.meanings.entry(name).or_default().pop();
        }
    }
}
