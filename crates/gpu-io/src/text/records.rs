//! The rows of a file as cells, without its comments and blank lines.

use std::ops::Range;
use std::path::Path;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use gpu_core::{Result, refuse, require};

use super::lines::{Lines, MAX_LINE, at_line};
use super::numerals::{is_missing, is_number};
use crate::file::quoted;
use crate::memory;

const MAX_CELLS: usize = 1 << 22;
const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();
/// What a spreadsheet writes for a formula that failed. Taken for a comment, it would lose a row.
const FAILED_CELLS: [&str; 7] = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"];

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Separator {
    Semicolon = b';',
    Tab = b'\t',
    Comma = b',',
    /// Any run of spaces and tabs.
    Blanks = b' ',
}

/// A row's cells, without the quotes and spaces around them.
#[derive(Clone, Default)]
pub(super) struct Row {
    pub(super) line: usize,
    /// Whether a blank line comes before it.
    pub(super) after_gap: bool,
    /// The line of a row of empty cells just above it. Outside a sample, only a line of tabs counts.
    pub(super) empty_above: Option<usize>,
    /// The last comment between it and the row before, without its mark.
    pub(super) comment: Vec<u8>,
    bytes: Vec<u8>,
    cells: Vec<Range<u32>>,
}

impl Row {
    pub(super) fn len(&self) -> usize {
        self.cells.len()
    }

    /// A cell's text, which is empty past the last.
    pub(super) fn cell(&self, column: usize) -> &[u8] {
        self.cells.get(column).map_or(&[], |cell| &self.bytes[cell.start as usize..cell.end as usize])
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|column| self.cell(column))
    }

    /// The number of cells up to the last that is not empty.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it has separators and nothing else. A lone `""` is how pandas writes a column's missing value.
    pub(super) fn is_bare(&self) -> bool {
        self.width() == 0 && self.len() != 1
    }

    fn push(&mut self, cell: Range<usize>, separator: Separator) -> Result<()> {
        let text = &self.bytes[cell.clone()];
        let mut start = cell.end - text.trim_ascii_start().len();
        let mut end = start + text.trim_ascii().len();
        // After a space, a quote is no longer one to CSV.
        if start > cell.start && matches!(self.bytes[start..end], [b'"', .., b'"']) {
            (start, end) = (start + 1, end - 1);
        }
        if start == end && separator == Separator::Blanks {
            return Ok(());
        }
        memory::push(&mut self.cells, start as u32..end as u32)
    }
}

pub(super) struct Records {
    pub(super) lines: Lines,
    separator: Separator,
    /// Whether some row has had a tab.
    pub(super) has_tabs: bool,
    /// Once the data has begun, whether each of its columns has numbers.
    pub(super) numeric: Vec<bool>,
    csv: Reader,
    /// The line for `csv`, and where it says that the cells end.
    input: Vec<u8>,
    ends: Vec<usize>,
    row: Row,
}

impl Records {
    pub(super) fn open(path: &Path, separator: Separator) -> Result<Self> {
        let (lines, csv) = (Lines::open(path)?, ReaderBuilder::new().delimiter(separator as u8).build());
        Ok(Self {
            lines,
            separator,
            has_tabs: false,
            numeric: Vec::new(),
            csv,
            input: Vec::new(),
            ends: vec![0; 16],
            row: Row::default(),
        })
    }

    pub(super) fn next(&mut self) -> Result<Option<&Row>> {
        self.row.after_gap = false;
        self.row.comment.clear();
        let mut tabs = None;
        loop {
            let Some(line) = self.lines.next()? else { return Ok(None) };
            match line.text.trim_ascii() {
                [] => {
                    self.row.after_gap = true;
                    if self.separator == Separator::Tab
                        && !line.text.is_empty()
                        && line.text.iter().all(|&byte| byte == b'\t')
                    {
                        tabs = Some((line.number, line.text.len()));
                    }
                }
                text @ [b'#' | b'%', comment @ ..] if !is_failed_cell(text) => {
                    check_comment(text, self.separator, &self.numeric).map_err(at_line(line.number))?;
                    comment.clone_into(&mut self.row.comment)
                }
                _ => {
                    self.row.line = line.number;
                    without_comment(line.text).clone_into(&mut self.input);
                    self.split().map_err(at_line(self.row.line))?;
                    self.row.empty_above = tabs.filter(|&(_, count)| count + 1 == self.row.len()).map(|(line, _)| line);
                    return Ok(Some(&self.row));
                }
            }
        }
    }

    fn split(&mut self) -> Result<()> {
        let attributes = take_attributes(&mut self.input, self.separator);
        self.unify_blanks();
        let (mut written, mut count) = (0, 0);
        self.row.bytes.clear();
        'lines: loop {
            self.input.push(b'\n');
            memory::reserve(&mut self.row.bytes, self.input.len() + 1)?;
            self.row.bytes.resize(written + self.input.len() + 1, 0);
            let mut input = &self.input[..];
            while !input.is_empty() {
                let (state, read, bytes, cells) =
                    self.csv.read_record(input, &mut self.row.bytes[written..], &mut self.ends[count..]);
                (input, written, count) = (&input[read..], written + bytes, count + cells);
                match state {
                    ReadRecordResult::Record => break 'lines,
                    ReadRecordResult::OutputEndsFull => {
                        require!(count <= MAX_CELLS, "it has more than the limit of {MAX_CELLS} cells");
                        self.ends.resize((2 * count).min(MAX_CELLS + 1), 0);
                    }
                    _ => {}
                }
            }
            // Only within quotes does a line's end become part of a cell.
            if written == 0 {
                break;
            }
            match self.lines.next()? {
                Some(line) if written < MAX_LINE => line.text.clone_into(&mut self.input),
                _ => refuse!("a quote is not closed"),
            }
        }
        self.row.bytes.truncate(written);
        self.row.cells.clear();
        let mut start = 0;
        for &end in &self.ends[..count] {
            self.row.push(std::mem::replace(&mut start, end)..end, self.separator)?;
        }
        if !attributes.is_empty() {
            self.row.bytes.extend_from_slice(&attributes);
            self.row.push(written..written + attributes.len(), self.separator)?;
        }
        Ok(())
    }

    /// People mix spaces and tabs.
    fn unify_blanks(&mut self) {
        let input = &mut self.input;
        match self.separator {
            Separator::Blanks => {
                for at in 0..input.len() {
                    if input[at] == b'\t' {
                        input[at] = b' ';
                    } else if input[at..].starts_with(NO_BREAK_SPACE) {
                        input[at..at + NO_BREAK_SPACE.len()].fill(b' ');
                    }
                }
            }
            Separator::Tab if input.contains(&b'\t') => self.has_tabs = true,
            Separator::Tab if input.iter().all(is_of_numbers) => {
                *input =
                    input.split(|&byte| byte == b' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b'\t');
            }
            _ => {}
        }
    }
}

/// Refuses a comment that could as well be a row, whose first cell is a tag or a spreadsheet's error in any language.
pub(super) fn check_comment(text: &[u8], separator: Separator, numeric: &[bool]) -> Result<()> {
    let [b'#', rest @ ..] = text.trim_ascii() else { return Ok(()) };
    let is_blanks = separator == Separator::Blanks;
    // A spreadsheet fills a cell that is too narrow with marks.
    let is_too_narrow =
        !is_blanks && rest.starts_with(b"#") && rest.iter().find(|&&byte| byte != b'#') == Some(&(separator as u8));
    if !is_too_narrow && !rest.first().is_some_and(|&byte| byte.is_ascii_alphanumeric() || !byte.is_ascii()) {
        return Ok(());
    }
    let cells = || {
        let cells = rest.split(|&byte| byte == separator as u8 || is_blanks && byte == b'\t').map(<[u8]>::trim_ascii);
        cells.filter(|cell| !is_blanks || !cell.is_empty())
    };
    let is_value = |cell: &[u8]| is_number(cell) || is_missing(cell);
    let fits = |(cell, &numeric): (&[u8], &bool)| !numeric || is_value(cell) || cell.starts_with(b"#");
    let is_prose = numeric.first() == Some(&true) && cells().next().is_some_and(|cell| cell.contains(&b' '));
    let is_row = cells().count() == numeric.len() && cells().zip(numeric).skip(1).all(fits) && !is_prose;
    require!(
        !is_row || cells().all(is_value),
        "{} could be a comment or a row; put a space after the # of a comment, or quotes around the cell",
        quoted(text)
    );
    Ok(())
}

fn is_failed_cell(text: &[u8]) -> bool {
    FAILED_CELLS.iter().any(|cell| text.starts_with(cell.as_bytes()))
}

fn is_of_numbers(byte: &u8) -> bool {
    matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-' | b' ' | b'\t' | b',' | b';')
}

/// A comment may follow numbers and a blank. After other text, its mark could be part of a name.
fn without_comment(text: &[u8]) -> &[u8] {
    let Some(mark) = memchr::memchr2(b'#', b'%', text) else { return text };
    let (before, comment) = text.split_at(mark);
    let follows_numbers = matches!(before, [.., b' ' | b'\t']) && before.iter().all(is_of_numbers);
    if follows_numbers && !is_failed_cell(comment) { before.trim_ascii_end() } else { text }
}

/// Takes off the Python dictionary that NetworkX ends a line with, which has separators and no quotes around it.
fn take_attributes(input: &mut Vec<u8>, separator: Separator) -> Vec<u8> {
    if !input.trim_ascii_end().ends_with(b"}") {
        return Vec::new();
    }
    let separates = |byte: u8| byte == separator as u8 || byte == b'\t' && separator == Separator::Blanks;
    let start = input.windows(3).position(|at| separates(at[0]) && matches!(at[1..], [b'{', b'}' | b'\'' | b'"']));
    start.map_or(Vec::new(), |start| input.split_off(start).split_off(1))
}
