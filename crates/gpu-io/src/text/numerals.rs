//! Numbers as programs, people and spreadsheets write them.

use gpu_core::{Result, refuse, require};

use crate::file::quoted;
use crate::number::Number;

/// Fewer digits than this cannot overflow an i64.
const SAFE_DIGITS: usize = 19;
/// What pandas, R and spreadsheets write where there is no value.
const MISSING: [&str; 7] = ["", "na", "n/a", "#n/a", "<na>", "null", "none"];

/// A number with a decimal point, or none.
pub(crate) fn parse(text: &[u8]) -> Option<Number> {
    if (1..SAFE_DIGITS).contains(&text.len()) && text.iter().all(u8::is_ascii_digit) {
        return Some(Number::Integer(text.iter().fold(0, |value, digit| 10 * value + i64::from(digit - b'0'))));
    }
    let text = str::from_utf8(text).ok()?;
    // Fortran writes a double's exponent with a D, and word processors have a minus sign of their own.
    plain(text).or_else(|| plain(&text.trim().replace(['d', 'D'], "e").replace('\u{2212}', "-")))
}

fn plain(text: &str) -> Option<Number> {
    match text.parse() {
        Ok(0) if text.starts_with('-') => Some(Number::Real(-0.0)),
        Ok(integer) => Some(Number::Integer(integer)),
        Err(_) => text.parse().ok().map(Number::Real),
    }
}

fn with_comma(text: &[u8]) -> Option<Number> {
    let comma = text.iter().position(|&byte| byte == b',')?;
    text.get(comma + 1).filter(|byte| byte.is_ascii_digit())?;
    parse(&[&text[..comma], b".", &text[comma + 1..]].concat())
}

pub(super) fn truth(text: &[u8]) -> Option<Number> {
    [&b"false"[..], b"true"]
        .iter()
        .position(|word| text.eq_ignore_ascii_case(word))
        .map(|at| Number::Integer(at as i64))
}

pub(super) fn is_missing(text: &[u8]) -> bool {
    MISSING.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()))
}

pub(super) fn is_number(text: &[u8]) -> bool {
    parse(text).or_else(|| with_comma(text)).or_else(|| truth(text)).is_some()
}

/// Reads a file's numbers, with a decimal comma if the file as a whole shows that it is one.
#[derive(Default)]
pub(crate) struct Numerals {
    has_point: bool,
    /// The first number with a comma, and its line.
    first_comma: Option<(usize, String)>,
    /// Whether some comma cannot mark thousands.
    comma_is_decimal: bool,
}

impl Numerals {
    pub(crate) fn read(&mut self, text: &[u8], line: usize) -> Result<Number> {
        let number = match parse(text) {
            Some(integer @ Number::Integer(_)) => return Ok(integer),
            Some(real) => real,
            None => {
                let Some(number) = with_comma(text) else {
                    refuse!("{} is not a number like 12, -0.5 or 1e-7", quoted(text));
                };
                self.first_comma.get_or_insert_with(|| (line, quoted(text)));
                self.comma_is_decimal |= !could_mark_thousands(text);
                number
            }
        };
        self.has_point = self.has_point || text.contains(&b'.');
        let overflows = number.to_f64().is_infinite() && text.iter().any(u8::is_ascii_digit);
        require!(!overflows, "{} is too large for f64", quoted(text));
        Ok(number)
    }

    /// Refuses a file whose commas could have meant something else.
    pub(crate) fn finish(self) -> Result<()> {
        let Some((line, text)) = self.first_comma else { return Ok(()) };
        require!(!self.has_point, "line {line}: {text} has a comma, but other numbers have a point; use only points");
        require!(
            self.comma_is_decimal,
            "line {line}: the comma in {text} could mark decimals or thousands; use a point for decimals, and no other mark"
        );
        Ok(())
    }
}

fn could_mark_thousands(text: &[u8]) -> bool {
    let digits = &text[text.iter().take_while(|byte| !byte.is_ascii_digit()).count()..];
    matches!(digits, [b'1'..=b'9', .., b',', _, b'0'..=b'9', _] if digits.len() <= 7)
}
