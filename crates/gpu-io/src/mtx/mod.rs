//! The Matrix Market format.

mod banner;
mod words;
mod write;

use std::path::Path;

use gpu_core::{Result, refuse, require};

use self::banner::{Banner, EXAMPLE, Field, Layout, Symmetry};
use self::words::{Words, without_comment};
pub use self::write::{write_dense_mtx, write_mtx};
use crate::entries::{Entries, Repeats, check_sides};
use crate::file::quoted;
use crate::memory;
use crate::number::Number;
use crate::numbers::Numbers;
use crate::sparse::{Order, SparseMatrix};
use crate::text::lines::{Line, Lines, at_line};
use crate::text::numerals::{self, Numerals};
use crate::text::{CHOOSE_WEIGHTS, TextOptions, Weights};

/// The banner may follow this many lines of titles.
const TITLE_LINES: usize = 64;

/// Reads a Matrix Market file, plain or gzipped: coordinate or array; real, integer or pattern. Symmetry is expanded and
/// duplicates are summed. A coordinate file's zeros are entries, and an array file's are not.
///
/// # Errors
/// If the file cannot be read, is malformed or holds complex data; or if it has more than 2<sup>26</sup> rows or
/// columns and more than 16 of them an entry.
pub fn read_mtx(path: impl AsRef<Path>) -> Result<SparseMatrix> {
    TextOptions::new().read_mtx(path)
}

pub(crate) fn read(path: &Path, options: &TextOptions) -> Result<SparseMatrix> {
    let mut lines = Lines::open(path)?;
    let mut banner = find_banner(&mut lines)?;
    let skips_values = banner.layout == Layout::Coordinate && options.weights == Some(Weights::None);
    match &options.weights {
        _ if skips_values => banner.field = Field::Pattern,
        Some(Weights::Column(3)) if banner.field == Field::Pattern => banner.field = Field::Real,
        None | Some(Weights::None | Weights::Column(3)) => {}
        Some(_) => refuse!("a Matrix Market file has its values in column 3"),
    }
    let Some(size) = parse_next(&mut lines, |line| Size::parse(line.text, &banner))? else {
        refuse!("the file ends before its size line");
    };

    let values = if banner.field == Field::Real { Numbers::reals() } else { Numbers::default() };
    let (rows, cols, numerals, lost) = Default::default();
    let mut matrix = Matrix { banner: &banner, size: &size, skips_values, rows, cols, values, numerals, lost };
    let listed = size.listed;
    let mut array_places =
        (0..size.cols).flat_map(|col| (banner.symmetry.first_row(col)..size.rows).map(move |row| (row, col)));
    for found in 0..listed {
        let read = parse_next(&mut lines, |line| match banner.layout {
            Layout::Coordinate => matrix.read_coordinate(line),
            Layout::Array => matrix.read_element(line, array_places.next().expect("each place has one value")),
        })?;
        require!(read.is_some(), "the file is cut short: {listed} entries are promised, but it ends after {found}");
    }
    parse_next::<()>(&mut lines, |_| refuse!("there are more than the {listed} entries that the size line promises"))?;
    matrix.finish()
}

fn find_banner(lines: &mut Lines) -> Result<Banner> {
    let mut first = None;
    for _ in 0..=TITLE_LINES {
        let Some(line) = lines.next()? else { break };
        if Banner::starts(line.text) {
            return Banner::parse(line.text).map_err(at_line(line.number));
        }
        first = first.or_else(|| (!line.text.trim_ascii().is_empty()).then(|| (line.number, quoted(line.text))));
    }
    match first {
        Some((number, text)) => refuse!("line {number}: expected {EXAMPLE}, but found {text}"),
        None => refuse!("the file is blank"),
    }
}

/// Parses the next line that is not blank or a comment, and names it in an error.
fn parse_next<T>(lines: &mut Lines, parse: impl FnOnce(Line) -> Result<T>) -> Result<Option<T>> {
    while let Some(Line { text, number }) = lines.next()? {
        if let Some(text) = without_comment(text) {
            return parse(Line { text, number }).map(Some).map_err(at_line(number));
        }
    }
    Ok(None)
}

/// What the size line says.
struct Size {
    rows: u32,
    cols: u32,
    /// How many lines of data follow.
    listed: u64,
    words: Words,
}

impl Size {
    fn parse(line: &[u8], banner: &Banner) -> Result<Self> {
        let words = Words::like(line);
        let (rows, cols, listed) = match banner.layout {
            Layout::Coordinate => {
                let [rows, cols, listed] = words.exactly(line, "rows, columns and the number of entries")?;
                (parse_count(rows)?, parse_count(cols)?, parse_count(listed)?)
            }
            Layout::Array => {
                let [rows, cols] = words.exactly(line, "rows and columns")?;
                let (rows, cols) = (parse_count(rows)?, parse_count(cols)?);
                let all = rows.saturating_mul(cols);
                let listed = match banner.symmetry {
                    Symmetry::General => all,
                    Symmetry::Symmetric => all.saturating_add(rows) / 2,
                    Symmetry::Skew => all.saturating_sub(rows) / 2,
                };
                (rows, cols, listed)
            }
        };
        require!(banner.symmetry == Symmetry::General || rows == cols, "a {rows} x {cols} matrix cannot be symmetric");
        let most = u32::MAX;
        require!(listed <= most.into(), "{listed} entries are promised, and the limit is {most}");
        check_sides(rows, cols, listed)?;
        Ok(Self { rows: rows as u32, cols: cols as u32, listed, words })
    }
}

/// The entries so far. Memory is set aside as they come, and not on the size line's word.
struct Matrix<'a> {
    banner: &'a Banner,
    size: &'a Size,
    skips_values: bool,
    rows: Vec<u32>,
    cols: Vec<u32>,
    values: Numbers,
    numerals: Numerals,
    /// Why the entries are not the file's lines, one by one.
    lost: Option<&'static str>,
}

impl Matrix<'_> {
    fn read_coordinate(&mut self, line: Line) -> Result<()> {
        let mut words = self.size.words.of(line.text);
        let (row, col, value) = match (self.banner.field, [(); 4].map(|()| words.next())) {
            (Field::Pattern, [Some(row), Some(col), more, _]) if more.is_none() || self.skips_values => {
                (row, col, Number::Integer(1))
            }
            (Field::Pattern, [_, _, Some(_), None]) => {
                refuse!("the banner says \"pattern\", but {} has a value; {CHOOSE_WEIGHTS}", quoted(line.text))
            }
            (Field::Pattern, _) => refuse!("expected a row and a column, but found {}", quoted(line.text)),
            (_, [Some(row), Some(col), Some(value), None]) => (row, col, self.value(value, line.number)?),
            _ => refuse!("expected a row, a column and a value, but found {}", quoted(line.text)),
        };
        let (row, col) = (parse_index(row, "row", self.size.rows)?, parse_index(col, "column", self.size.cols)?);
        require!(
            self.banner.symmetry != Symmetry::Skew || row != col || value.to_f64() == 0.0,
            "a skew-symmetric matrix has zeros on its diagonal, not {value}"
        );
        self.add(row, col, value)
    }

    fn read_element(&mut self, line: Line, (row, col): (u32, u32)) -> Result<()> {
        let [word] = self.size.words.exactly(line.text, "one value")?;
        let value = self.value(word, line.number)?;
        // A negative zero stays, so that the dense form has every bit of the file's.
        if value.to_f64().to_bits() == 0 {
            self.lost = Some("its zeros are no entries");
            return Ok(());
        }
        self.add(row, col, value)
    }

    fn value(&mut self, word: &str, line: usize) -> Result<Number> {
        /// From here on, f64 may have rounded what was written.
        const EXACT: f64 = (1u64 << 53) as f64;
        match (self.banner.field, self.numerals.read(word.as_bytes(), line)?) {
            (Field::Integer, Number::Real(value)) if value.fract() == 0.0 && value.abs() < EXACT => {
                Ok(Number::Integer(value as i64))
            }
            (Field::Integer, Number::Real(_)) => {
                refuse!("the banner says \"integer\", but {} is not one that i64 holds", quoted(word))
            }
            (Field::Real, value) => Ok(Number::Real(value.to_f64())),
            (_, value) => Ok(value),
        }
    }

    /// Adds an entry, and the one that it implies across the diagonal.
    fn add(&mut self, row: u32, col: u32, value: Number) -> Result<()> {
        let symmetry = self.banner.symmetry;
        if symmetry != Symmetry::General && row != col {
            self.lost = Some("it lists one triangle of a symmetric matrix");
            self.push(col, row, if symmetry == Symmetry::Skew { value.negated()? } else { value })?;
        }
        self.push(row, col, value)
    }

    fn push(&mut self, row: u32, col: u32, value: Number) -> Result<()> {
        memory::push(&mut self.rows, row)?;
        memory::push(&mut self.cols, col)?;
        if self.has_values() { self.values.push(value) } else { Ok(()) }
    }

    fn has_values(&self) -> bool {
        self.banner.field != Field::Pattern || self.banner.symmetry == Symmetry::Skew
    }

    fn finish(self) -> Result<SparseMatrix> {
        let values = if self.has_values() { Some(self.values.into_vector()?) } else { None };
        self.numerals.finish()?;
        let entries = Entries { rows: self.rows, cols: self.cols, values };
        let matrix = entries.compress(self.size.rows as usize, self.size.cols as usize, Repeats::Summed)?;
        Ok(match self.lost {
            Some(reason) => matrix.with_order(Order::Lost(reason)),
            None => matrix,
        })
    }
}

fn whole(word: &str) -> Option<i64> {
    numerals::parse(word.as_bytes())?.whole()
}

/// An index counted from 1, as one counted from 0.
fn parse_index(word: &str, what: &str, count: u32) -> Result<u32> {
    match whole(word) {
        Some(index) if (1..=count.into()).contains(&index) => Ok(index as u32 - 1),
        _ => refuse!("the {what} is {}, not a whole number from 1 to {count}", quoted(word)),
    }
}

fn parse_count(word: &str) -> Result<u64> {
    match whole(word).map(u64::try_from) {
        Some(Ok(count)) => Ok(count),
        _ => refuse!("{} is not a size", quoted(word)),
    }
}
