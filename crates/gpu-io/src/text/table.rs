//! Tables of numbers.

use std::path::Path;

use gpu_core::{Result, refuse, require};

use super::labels::Labels;
use super::layout::{Layout, counted_first_row};
use super::lines::at_line;
use super::numerals::{self, Numerals};
use super::records::Row;
use super::{TextOptions, headings};
use crate::Array;
use crate::file::at;
use crate::number::Number;
use crate::numbers::Numbers;

pub(super) fn read(path: &Path, options: &TextOptions) -> Result<Array> {
    let mut layout = Layout::of(path, &TextOptions { renumber: false, ..options.clone() })?;
    let Some(mut records) = layout.data(path)? else { refuse!("it has no row of numbers") };
    if options.has_node_rows && layout.columns.len() > 1 && layout.name(0).is_some_and(headings::is_node) {
        layout.has_labels = true;
        layout.columns.retain(|&column| column > 0);
    }
    require!(!layout.columns.is_empty(), "line {}: it has no number", layout.sample[0].line);
    layout.check_short_header()?;
    check_empty_columns(&layout)?;

    let mut table = Table { layout: &layout, values: Numbers::default(), numerals: Numerals::default(), integers: 0 };
    let follows_title = layout.above.is_some() && layout.names.is_none();
    let mut empty_row = layout.sample[0].empty_above.filter(|_| !follows_title);
    let (mut rows, mut labels) = (0, Labels::default());
    while let Some(row) = records.next()? {
        if row.is_bare() {
            empty_row = empty_row.or(Some(row.line));
            continue;
        }
        if let Some(line) = empty_row.or(row.empty_above) {
            refuse!("line {line}: its cells are all empty; remove the line, or write NaN in them if it is a row");
        }
        if layout.has_labels && options.has_node_rows {
            labels.push(row)?;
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
    let array = if width == 1 { table.values.into_vector() } else { table.values.into_array(&[rows, width]) }?;
    labels.sort(array, options.node_names.as_deref())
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
        let width = self.layout.columns.len();
        if rows < 2 || options.header.is_some() || !self.layout.counts_columns() {
            return Ok(false);
        }
        match (options.nodes, width > 2, self.integers == width, self.layout.reals_show_header()) {
            (Some(nodes), ..) => Ok(rows > nodes),
            (None, true, true, _) => Ok(true),
            (None, .., Some(true)) if width > 1 => Ok(true),
            // Labels and masks often start so.
            (None, false, false, None) => Ok(false),
            _ => counted_first_row(self.layout),
        }
    }
}

/// Without a header, an empty column between others could be a margin or missing values.
fn check_empty_columns(layout: &Layout) -> Result<()> {
    let gap = layout.columns.windows(2).find(|pair| pair[0] + 1 < pair[1]).filter(|_| layout.names.is_none());
    let Some(pair) = gap else { return Ok(()) };
    refuse!(
        "line {}: column {} is empty in the first rows; remove it, or write NaN in it if its values are missing",
        layout.sample[0].line,
        pair[0] + 2
    )
}
