//! The words of a line of a Matrix Market file.

use gpu_core::{Result, refuse};

use crate::file::quoted;

/// Splits lines at blanks, and at the semicolons, quotes and perhaps commas that a spreadsheet puts in.
#[derive(Clone, Copy)]
pub(super) struct Words {
    commas: bool,
}

impl Words {
    pub(super) const WITH_COMMAS: Self = Self { commas: true };

    /// A comma separates words only if the size line has one. Otherwise it marks decimals.
    pub(super) fn like(size_line: &[u8]) -> Self {
        Self { commas: size_line.contains(&b',') }
    }

    pub(super) fn of(self, line: &[u8]) -> impl Iterator<Item = &str> {
        let separates =
            move |letter: char| letter.is_whitespace() || matches!(letter, ';' | '"') || self.commas && letter == ',';
        str::from_utf8(line).unwrap_or("\u{fffd}").split(separates).filter(|word| !word.is_empty())
    }

    /// The line's words, which must be the `N` that `expected` describes.
    pub(super) fn exactly<'a, const N: usize>(self, line: &'a [u8], expected: &str) -> Result<[&'a str; N]> {
        let mut words = self.of(line);
        let found = [(); N].map(|()| words.next().unwrap_or_default());
        if found[N - 1].is_empty() || words.next().is_some() {
            refuse!("expected {expected}, but found {}", quoted(line));
        }
        Ok(found)
    }
}

/// What stands before any comment, unless that is nothing.
pub(super) fn without_comment(line: &[u8]) -> Option<&[u8]> {
    let text = line[..memchr::memchr2(b'%', b'#', line).unwrap_or(line.len())].trim_ascii();
    text.iter().any(|byte| !b" \t,;\"".contains(byte)).then_some(text)
}
