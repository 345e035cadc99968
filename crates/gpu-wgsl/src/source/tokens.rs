//! A text as words and marks, and changes to it that can be traced back.

use std::collections::HashMap;
use std::ops::Range;

/// A byte offset in the text, and what is wrong there.
pub type Refusal = (usize, String);

pub fn is_line_break(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

pub fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The words and the single marks outside comments.
pub struct Tokens<'a> {
    pub text: &'a str,
    pub words: Vec<&'a str>,
    pub starts: Vec<usize>,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Result<Self, Refusal> {
        let (mut tokens, mut at) = (Self { text, words: Vec::new(), starts: Vec::new() }, 0);
        while let Some(first) = text[at..].chars().next() {
            let rest = &text[at..];
            at += if rest.starts_with("//") {
                rest.find(is_line_break).unwrap_or(rest.len())
            } else if rest.starts_with("/*") {
                comment_length(rest.as_bytes()).ok_or((at, "this comment is never closed".to_owned()))?
            } else if first.is_whitespace() {
                first.len_utf8()
            } else {
                let length = rest.find(|c| !is_word_character(c)).unwrap_or(rest.len()).max(first.len_utf8());
                tokens.words.push(&rest[..length]);
                tokens.starts.push(at);
                length
            };
        }
        Ok(tokens)
    }

    /// Whether these words come next from a position on.
    pub fn has(&self, at: usize, words: &[&str]) -> bool {
        self.words.get(at..).is_some_and(|rest| rest.starts_with(words))
    }

    /// The names that these keywords declare, each with its keyword's position.
    pub fn declared_by(&self, keywords: &[&str]) -> HashMap<&'a str, usize> {
        let pairs = self.words.windows(2).enumerate();
        pairs.filter(|(_, two)| keywords.contains(&two[0])).map(|(at, two)| (two[1], at)).collect()
    }

    /// The bytes from the start of one token to the end of another.
    pub fn bytes(&self, first: usize, last: usize) -> Range<usize> {
        self.starts[first]..self.starts[last] + self.words[last].len()
    }

    /// What must follow a token that is written out: a space, unless the next one touches it.
    pub fn gap(&self, at: usize) -> &'static str {
        if self.starts.get(at + 1) == Some(&self.bytes(at, at).end) { "" } else { " " }
    }

    /// For each token, the one that closes it if it opens brackets or a type's parameters, and itself otherwise.
    pub fn closers(&self) -> Vec<usize> {
        let (mut closers, mut open): (Vec<_>, Vec<usize>) = ((0..self.words.len()).collect(), Vec::new());
        let is_generic = |word: &str| ["array", "atomic", "vec", "mat"].iter().any(|start| word.starts_with(start));
        for (at, &word) in self.words.iter().enumerate() {
            if matches!(word, ")" | "]" | "}" | ";") {
                while open.pop_if(|opener| self.words[*opener] == "<").is_some() {}
            }
            let closed = match word {
                ")" | "]" | "}" => open.pop(),
                ">" => open.pop_if(|opener| self.words[*opener] == "<"),
                _ => None,
            };
            closed.into_iter().for_each(|opener| closers[opener] = at);
            let opens_type = word == "<" && at > 0 && is_generic(self.words[at - 1]) && !self.has(at + 1, &["<"]);
            if opens_type || matches!(word, "(" | "[" | "{") {
                open.push(at);
            }
        }
        closers
    }
}

/// The tokens of a range that lie in none of its brackets, and the opening brackets.
pub fn siblings(range: Range<usize>, closers: &[usize]) -> impl Iterator<Item = usize> {
    let positions = std::iter::successors(Some(range.start), |&at| Some(closers.get(at)? + 1));
    positions.take_while(move |&at| at < range.end)
}

/// Block comments nest.
fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match text.get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// A stretch of a text, and what takes its place.
pub type Edit = (Range<usize>, String);

pub struct Edits(Vec<Edit>);

impl Edits {
    /// Of edits that overlap, the first is kept.
    pub fn new(mut edits: Vec<Edit>) -> Self {
        edits.sort_by_key(|(range, _)| range.start);
        edits.dedup_by(|(later, _), (earlier, _)| later.start < earlier.end);
        Self(edits)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&self, text: &str) -> String {
        let (mut edited, mut done) = (String::new(), 0);
        for (range, replacement) in &self.0 {
            edited.extend([&text[done..range.start], replacement]);
            done = range.end;
        }
        edited + &text[done..]
    }

    /// Where an offset of the edited text came from.
    pub fn origin(&self, mut offset: usize) -> usize {
        for (range, replacement) in &self.0 {
            if offset < range.start + replacement.len() {
                return offset.min(range.start);
            }
            offset = offset - replacement.len() + range.len();
        }
        offset
    }
}
