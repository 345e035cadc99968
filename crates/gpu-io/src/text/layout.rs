//! How a file is laid out, as its first rows show: the separator, titles, the header and the columns.

use std::cmp::Reverse;
use std::path::Path;

use gpu_core::{ErrorKind, Result, refuse, require};

use super::lines::at_line;
use super::numerals::{self, is_missing, is_number};
use super::records::{Records, Row, Separator, check_comment};
use super::{CHOOSE_HEADER, TextOptions, headings};
use crate::file::quoted;
use crate::number::Number;

/// The sample ends after this many rows, or after [`FEWEST_ROWS`] once it has [`SAMPLE_CELLS`].
const SAMPLE_ROWS: usize = 64;
const FEWEST_ROWS: usize = 6;
const SAMPLE_CELLS: usize = 1 << 14;

pub(super) struct Layout {
    pub(super) separator: Separator,
    /// Each column's name, if there is a header.
    pub(super) names: Option<Vec<Vec<u8>>>,
    /// Whether the first column has the rows' labels, as pandas and R write them.
    pub(super) has_labels: bool,
    /// The other columns, but for those that are empty.
    pub(super) columns: Vec<usize>,
    /// The first rows of data.
    pub(super) sample: Vec<Row>,
    /// The row just above them.
    pub(super) above: Option<Row>,
    /// Whether no column has numbers, so that a header would look like data.
    pub(super) is_text: bool,
    /// Which columns have numbers.
    numeric: Vec<bool>,
}

impl Layout {
    pub(super) fn of(path: &Path, options: &TextOptions) -> Result<Self> {
        let (separator, mut top) = best_sample(path)?;
        let pattern = Pattern::of(&top, options.renumber);
        let sample = top.split_off(pattern.data_start(&top, options.header)?);
        let titles = &top[..top.len().saturating_sub(usize::from(options.header == Some(true)))];
        if let Some(row) = titles.iter().find(|row| is_split_otherwise(row)) {
            refuse!(
                "line {}: its numbers are not separated like those below; use one separator, or start the line with `# `",
                row.line
            );
        }

        let fitting: Vec<_> = top.iter().filter(|row| pattern.fits(row)).collect();
        // A row of units may follow the names, and a row of groups may come before them.
        let header = fitting.iter().rfind(|row| headings::names_both_ends(row.cells())).or(fitting.last());
        let mut names = header.map(|row| row.cells().map(Vec::from).collect::<Vec<_>>());
        let mut has_labels = header.is_some() && fitting.iter().all(|row| headings::is_unnamed(row.cell(0)));
        if let (None, Some(above)) = (&names, top.last())
            && matches!(separator, Separator::Tab | Separator::Blanks)
            && above.width() + 1 == pattern.width
            && sample.first().is_some_and(|row| !row.after_gap)
            && (!pattern.numeric[0] || pattern.width > 2 && counts_rows(&sample))
        {
            // R leaves out the cell above the labels, and between spaces an empty one does not show.
            (names, has_labels) = (Some([&[][..]].into_iter().chain(above.cells()).map(Vec::from).collect()), true);
        }

        let rows = || sample.iter().chain(header.copied());
        let is_used = |&column: &usize| rows().any(|row| !row.cell(column).is_empty());
        let mut columns: Vec<_> = (0..pattern.length).filter(is_used).collect();
        has_labels &= columns.len() > 1 && columns[0] == 0;
        columns.drain(..usize::from(has_labels));
        let is_text = !pattern.numeric.contains(&true);
        Ok(Self { separator, names, has_labels, columns, above: top.pop(), sample, is_text, numeric: pattern.numeric })
    }

    /// The file's records from the first row of data on.
    pub(super) fn data(&self, path: &Path) -> Result<Option<Records>> {
        let Some(first) = self.sample.first() else { return Ok(None) };
        let mut records = Records::open(path, self.separator)?;
        let header_line = self.above.as_ref().filter(|_| self.names.is_some()).map_or(usize::MAX, |row| row.line);
        for number in 1..first.line {
            if let Some(line) = records.lines.next()?.filter(|_| number > header_line) {
                check_comment(line.text, self.separator, &self.numeric).map_err(at_line(number))?;
            }
        }
        records.numeric.clone_from(&self.numeric);
        Ok(Some(records))
    }

    pub(super) fn name(&self, column: usize) -> Option<&[u8]> {
        self.names.as_ref()?.get(column).map(Vec::as_slice)
    }

    /// Whether the first row of data could be the names 0, 1, 2 and so on, which pandas gives to columns.
    pub(super) fn counts_columns(&self) -> bool {
        self.names.is_none() && counts_columns(self.columns.iter().map(|&column| self.sample[0].cell(column)))
    }

    /// If a column has only reals below its first row, whether that is too much to be chance.
    pub(super) fn reals_show_header(&self) -> Option<bool> {
        const MANY: usize = 8;
        let cells = |column| self.sample[1..].iter().map(move |row| row.cell(column)).filter(|cell| !is_missing(cell));
        let is_real = |cell| matches!(numerals::parse(cell), Some(Number::Real(_)));
        let of_reals = self.columns.iter().filter(|&&at| cells(at).next().is_some() && cells(at).all(is_real));
        // What writes 7.0 would not write 0.
        of_reals.map(|&at| cells(at).count() >= MANY || cells(at).any(|cell| cell.ends_with(b".0"))).max()
    }

    /// Refuses a line just above the rows that could be a title, or a header that they have a cell too many for.
    pub(super) fn check_short_header(&self) -> Result<()> {
        let width = self.columns.len();
        let is_short = |above: &&Row| above.len() + 1 == width && !self.sample[0].after_gap && self.names.is_none();
        let Some(above) = self.above.as_ref().filter(is_short) else { return Ok(()) };
        let (line, has_point) = (above.line, |row: &Row| row.cells().any(|cell| cell.contains(&b'.')));
        require!(
            width == 2,
            "line {line}: it has {} names for {width} columns; name them all, or put a blank line under a title",
            above.len()
        );
        require!(
            self.separator != Separator::Comma || self.sample.iter().any(has_point),
            "line {line}: {} heads one column, but the rows have two; if their commas mark decimals, use points",
            quoted(above.cell(0))
        );
        Ok(())
    }

    /// Refuses a row that lacks a column, or has a cell outside them.
    pub(super) fn check_width(&self, row: &Row) -> Result<()> {
        let (labels, width) = (usize::from(self.has_labels), self.columns.last().map_or(0, |last| last + 1));
        let found = if row.len() < width { row.len() } else { row.width().max(width) };
        require!(found == width, "it has {found} cells, and other rows have {width}");
        if labels + self.columns.len() < width {
            let mut unused = (labels..width).filter(|column| self.columns.binary_search(column).is_err());
            if let Some(column) = unused.find(|&column| !row.cell(column).is_empty()) {
                refuse!("column {} has {}, and is empty in the first rows", column + 1, quoted(row.cell(column)));
            }
        }
        Ok(())
    }
}

/// The refusal of a first row that may or may not be pandas' names.
pub(super) fn counted_first_row<T>(layout: &Layout) -> Result<T> {
    let line = layout.sample[0].line;
    refuse!("line {line}: it counts from 0, and could be pandas' names of the columns or data; {CHOOSE_HEADER}")
}

/// Whether a row is all numbers, of which another separator keeps several in one cell.
fn is_split_otherwise(row: &Row) -> bool {
    let pieces = |cell| <[u8]>::split(cell, |byte| b" \t,;".contains(byte)).filter(|piece| !piece.is_empty());
    row.cells().flat_map(pieces).all(is_number)
        && row.cells().any(|cell| !is_missing(cell) && !is_number(cell) && pieces(cell).next().is_some())
}

/// The first rows, split by the separator that makes the most of them.
fn best_sample(path: &Path) -> Result<(Separator, Vec<Row>)> {
    let mut best = None;
    let mut first_error = None;
    for separator in [Separator::Semicolon, Separator::Tab, Separator::Comma, Separator::Blanks] {
        let mut records = Records::open(path, separator)?;
        match sample(&mut records) {
            Ok(_) if separator == Separator::Tab && !records.has_tabs => {}
            Ok(rows) => {
                let score = score(&rows);
                if best.as_ref().is_none_or(|(highest, _, _)| score > *highest) {
                    best = Some((score, separator, rows));
                }
            }
            Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match (best, first_error) {
        // What one separator could not read, the others have only failed to split.
        (Some((score, ..)), Some(error)) if score == [0; 3] => Err(error),
        (Some((_, separator, rows)), _) => Ok((separator, rows)),
        (None, error) => Err(error.expect("each separator gives rows or an error")),
    }
}

fn sample(records: &mut Records) -> Result<Vec<Row>> {
    let (mut rows, mut cells, mut empty_above) = (Vec::new(), 0, None);
    while rows.len() < FEWEST_ROWS || rows.len() < SAMPLE_ROWS && cells < SAMPLE_CELLS {
        let Some(row) = records.next()? else { break };
        let (line, comment) = (row.line, row.comment.to_ascii_lowercase());
        let is_matrix = comment.strip_prefix(b"%").unwrap_or(&comment).starts_with(b"matrixmarket");
        require!(!is_matrix, "this is a Matrix Market file; end its name in .mtx");
        require!(!row.cell(0).starts_with(&[0]), "line {line}: it has NUL bytes, so this is not UTF-8 text");
        let is_excels_note = rows.is_empty() && row.cell(0).to_ascii_lowercase().starts_with(b"sep=");
        if row.is_bare() {
            empty_above = Some(line);
        }
        if row.is_bare() || is_excels_note {
            continue;
        }
        let mut row = row.clone();
        row.after_gap |= empty_above.is_some();
        row.empty_above = empty_above.take().or(row.empty_above);
        cells += row.len() + row.cells().map(<[u8]>::len).sum::<usize>() / 16;
        rows.push(row);
    }
    Ok(rows)
}

/// Of the rows of the usual length: those that end in NetworkX's attributes; the numbers in those that hold nothing
/// else; and, for text, those that are split with no quote left over.
fn score(rows: &[Row]) -> [usize; 3] {
    let length = usual(rows, Row::len);
    let usual_rows = || rows.iter().filter(|row| row.len() == length);
    let numeric = usual_rows().filter(|row| row.cells().all(|cell| is_missing(cell) || is_number(cell)));
    let split = || usual_rows().filter(|_| length > 1);
    [
        split().filter(|row| matches!(row.cell(length - 1), [b'{', .., b'}'])).count(),
        numeric.map(|row| row.cells().filter(|cell| !cell.is_empty()).count()).sum(),
        split().map(|row| 1 + usize::from(row.cells().all(|cell| !cell.contains(&b'"')))).sum(),
    ]
}

/// The later rows, which titles do not reach.
fn later(rows: &[Row]) -> &[Row] {
    &rows[rows.len() / 2..]
}

/// The commonest measure of the later rows; among equals, of all rows; and then the first row's.
fn usual(rows: &[Row], measure: fn(&Row) -> usize) -> usize {
    let count = |rows: &[Row], size| rows.iter().filter(|row| measure(row) == size).count();
    let sizes = rows.iter().map(measure).enumerate();
    let best = sizes.max_by_key(|&(at, size)| (count(later(rows), size), count(rows, size), Reverse(at)));
    best.map_or(0, |(_, size)| size)
}

/// Whether the first column counts the rows, from 0 or from 1.
fn counts_rows(rows: &[Row]) -> bool {
    let from = |first| rows.iter().zip(first..).all(|(row, number)| row.cell(0) == format!("{number}").as_bytes());
    rows.len() > 2 && (from(0) || from(1))
}

/// Whether these are the names 0, 1, 2 and so on, which pandas gives to columns.
fn counts_columns<'a>(names: impl Iterator<Item = &'a [u8]>) -> bool {
    names.zip(0..).all(|(name, number)| name == format!("{number}").as_bytes())
}

/// What a row of data is like.
struct Pattern {
    /// The number of cells, and of those up to the last that has anything.
    length: usize,
    width: usize,
    /// Which columns have numbers.
    numeric: Vec<bool>,
}

impl Pattern {
    /// Where ids may be text, a column with some text among its numbers is one of text.
    fn of(rows: &[Row], text_ids: bool) -> Self {
        let length = usual(rows, Row::len);
        let is_numeric = |column| {
            let cells = |rows| <[Row]>::iter(rows).map(move |row| row.cell(column)).filter(|cell| !is_missing(cell));
            let numbers = |rows| cells(rows).filter(|cell| is_number(cell)).count();
            if text_ids {
                let mut from_first = cells(rows).skip_while(|cell| !is_number(cell));
                numbers(rows) > 0 && 2 * numbers(rows) >= cells(rows).count() && from_first.all(is_number)
            } else {
                numbers(later(rows)) > 0 && 2 * numbers(later(rows)) >= cells(later(rows)).count()
                    || cells(rows).find(|cell| is_number(cell)).is_some() && numbers(rows) + 1 >= cells(rows).count()
            }
        };
        let usual_rows = rows.iter().filter(|row| row.len() == length);
        let width = usual_rows.map(Row::width).max().unwrap_or(0);
        Self { length, width, numeric: (0..length.max(1)).map(is_numeric).collect() }
    }

    /// Whether a row has a cell for each column. A spreadsheet pads a title to that length too.
    fn fits(&self, row: &Row) -> bool {
        row.width() == self.width
    }

    fn has_number(&self, row: &Row) -> bool {
        row.cells().zip(&self.numeric).any(|(cell, &numeric)| numeric && is_number(cell))
    }

    fn is_data(&self, row: &Row) -> bool {
        let first = row.cell(0);
        if row.len() > 1 && headings::is_unnamed(first) && counts_columns(row.cells().take(row.width()).skip(1)) {
            false
        } else if self.numeric[0] {
            is_number(first) || is_missing(first) && (self.has_number(row) || row.cells().all(is_missing))
        } else {
            row.len() == self.length && self.has_number(row)
        }
    }

    /// How many rows are titles or a header.
    fn data_start(&self, rows: &[Row], header: Option<bool>) -> Result<usize> {
        if header == Some(false) {
            return Ok(0);
        }
        let start = if self.numeric.contains(&true) {
            rows.iter().position(|row| self.is_data(row)).unwrap_or(0)
        } else if let Some(named) = rows.iter().position(|row| self.fits(row) && headings::names_both_ends(row.cells()))
            && rows[..named].iter().all(|row| !self.fits(row) || rows[named].after_gap)
        {
            return Ok(named + 1);
        } else {
            rows.iter().position(|row| self.fits(row)).filter(|&start| rows[start].after_gap).unwrap_or(0)
        };
        if header == Some(true) {
            let found = rows[..start].last().is_some_and(|row| self.fits(row) && !rows[start].after_gap);
            return Ok(if found { start } else { rows.len().min(start + 1) });
        }
        if let Some(above) = rows[..start].last() {
            let is_note = rows[start].after_gap || matches!(above.cell(0), [.., b':' | b'=']);
            let is_mixed = self.fits(above) && self.has_number(above) && !headings::is_unnamed(above.cell(0));
            require!(
                is_note || !is_mixed,
                "line {}: it has numbers beside {}, and could be a header or faulty data; {CHOOSE_HEADER}",
                above.line,
                quoted(above.cell(0))
            );
        }
        Ok(start)
    }
}
