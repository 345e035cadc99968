//! Tables of numbers.

use std::path::Path;

use gpu_core::{Result, refuse, require};

use super::layout::{Layout, counts_columns};
use super::lines::at_line;
use super::numerals::{self, Numerals};
use super::records::{Row, Separator};
use super::{CHOOSE_HEADER, TextOptions, headings};
use crate::Array;
use crate::file::{at, quoted};
use crate::number::{Number, Numbers};

pub(super) fn read(path: &Path, options: &TextOptions) -> Result<Array> {
    let mut layout = Layout::of(path, &TextOptions { renumber: false, ..options.clone() })?;
    let Some(mut records) = layout.data(path)? else { refuse!("it has no row of numbers") };
    if options.nodes.is_some() && layout.columns.len() > 1 && layout.name(0).is_some_and(headings::is_node) {
        layout.has_labels = true;
        layout.columns.retain(|&column| column > 0);
    }
    require!(!layout.columns.is_empty(), "line {}: it has no number", layout.sample[0].line);
    check_short_header(&layout)?;

    let mut table = Table { layout: &layout, values: Numbers::default(), numerals: Numerals::default(), integers: 0 };
    let follows_title = layout.above.is_some() && layout.names.is_none();
    let mut empty_row = layout.sample[0].empty_above.filter(|_| !follows_title);
    let (mut rows, mut first_label) = (0, None);
    while let Some(row) = records.next()? {
        if row.is_bare() {
            empty_row = empty_row.or(Some(row.line));
            continue;
        }
        if let Some(line) = empty_row {
            refuse!("line {line}: its cells are all empty; remove the line, or write NaN in them if it is a row");
        }
        if layout.has_labels && options.nodes.is_some() {
            check_label(row, rows, &mut first_label).map_err(at_line(row.line))?;
        }
        table.push(row).map_err(at_line(row.line))?;
        rows += 1;
    }

    let width = layout.columns.len();
    if table.starts_with_names(rows, options)? {
        table.values.remove_first(width);
        rows -= 1;
    }
    table.numerals.finish()?;
    if let Some(nodes) = options.nodes {
        require!(rows == nodes, "it has {rows} rows for {nodes} nodes");
    }
    if width == 1 { table.values.into_vector() } else { table.values.into_array(&[rows, width]) }
}

struct Table<'a> {
    layout: &'a Layout,
    values: Numbers,
    numerals: Numerals,
    /// How many values were written without a point or an exponent.
    integers: usize,
}

impl Table<'_> {
    fn push(&mut self, row: &Row) -> Result<()> {
        self.layout.check_width(row)?;
        for &column in &self.layout.columns {
            let cell = row.cell(column);
            let number = match numerals::truth(cell) {
                Some(truth) => truth,
                None if numerals::is_missing(cell) => Number::Real(f64::NAN),
                None => self.numerals.read(cell, row.line).map_err(at(format_args!("column {}", column + 1)))?,
            };
            self.integers += usize::from(matches!(number, Number::Integer(_)));
            self.values.push(number)?;
        }
        Ok(())
    }

    /// Whether the first row is the names 0, 1, 2 and so on, which pandas gives to columns, and not data.
    fn starts_with_names(&self, rows: usize, options: &TextOptions) -> Result<bool> {
        let (first, width) = (&self.layout.sample[0], self.layout.columns.len());
        let could_be = rows > 1 && counts_columns(self.layout.columns.iter().map(|&column| first.cell(column)));
        if !could_be || options.header.is_some() || self.layout.names.is_some() {
            return Ok(false);
        }
        match (options.nodes, width > 2, self.integers == width) {
            (Some(nodes), ..) => Ok(rows > nodes),
            (None, true, true) => Ok(true),
            // Labels and masks often start so.
            (None, false, false) => Ok(false),
            _ => refuse!(
                "line {}: it counts from 0, and could be pandas' names of the columns or data; {CHOOSE_HEADER}",
                first.line
            ),
        }
    }
}

/// Refuses a line just above the rows that could be a title, or a header that they have a cell too many for.
fn check_short_header(layout: &Layout) -> Result<()> {
    let width = layout.columns.len();
    let is_short = |above: &&Row| above.len() + 1 == width && !layout.sample[0].after_gap && layout.names.is_none();
    let Some(above) = layout.above.as_ref().filter(is_short) else { return Ok(()) };
    let (line, has_point) = (above.line, |row: &Row| row.cells().any(|cell| cell.contains(&b'.')));
    require!(
        width == 2,
        "line {line}: it has {} names for {width} columns; name them all, or put a blank line under a title",
        above.len()
    );
    require!(
        layout.separator != Separator::Comma || layout.sample.iter().any(has_point),
        "line {line}: {} heads one column, but the rows have two; if their commas mark decimals, use points",
        quoted(above.cell(0))
    );
    Ok(())
}

/// Rows that are labelled with their nodes must come in the nodes' order, from 0 or from 1.
fn check_label(row: &Row, place: usize, first: &mut Option<i64>) -> Result<()> {
    let Some(label) = numerals::parse(row.cell(0)).and_then(Number::whole) else { return Ok(()) };
    let expected = *first.get_or_insert(label.clamp(0, 1)) + place as i64;
    require!(label == expected, "the row of node {label} stands where that of node {expected} should; sort the rows");
    Ok(())
}
