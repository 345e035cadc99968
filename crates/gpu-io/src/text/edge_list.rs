//! Edge lists.

use std::collections::HashMap;
use std::path::Path;

use gpu_core::{Result, refuse, require};

use super::layout::{Layout, counted_first_row};
use super::lines::{Lines, at_line};
use super::numerals::{self, Numerals};
use super::records::{Row, Separator};
use super::{CHOOSE_ENDS, CHOOSE_HEADER, CHOOSE_WEIGHTS, TextOptions, Weights, headings};
use crate::edges::RENUMBER;
use crate::file::quoted;
use crate::number::Number;
use crate::numbers::Numbers;
use crate::{EdgeList, memory};

pub(super) fn read(path: &Path, options: &TextOptions) -> Result<EdgeList> {
    let mut layout = Layout::of(path, options)?;
    let Some(mut records) = layout.data(path)? else {
        let Some(nodes) = options.nodes else { refuse!("it lists no edge") };
        return EdgeList::new(Vec::new(), Vec::new(), None)?.with_nodes(nodes);
    };
    if layout.names.is_none() && options.header != Some(false) {
        layout.names = loose_header(&layout);
    }
    let columns = Columns::choose(&layout, options).map_err(at_line(layout.sample[0].line))?;
    if matches!(columns.weight, Weight::Column(_)) {
        layout.check_short_header()?;
    }
    if layout.columns.len() > 2 && options.header.is_none() && layout.counts_columns() {
        match layout.reals_show_header() {
            Some(true) => drop(records.next()?),
            Some(false) if layout.separator != Separator::Blanks => return counted_first_row(&layout),
            _ => {}
        }
    }
    let is_plain = !options.renumber && layout.columns == [0, 1] && columns.ends == [0, 1];
    let mut edges = Edges::new(&layout, columns, options);
    loop {
        while let Some(ends) = is_plain.then(|| plain_pair(&mut records.lines, layout.separator)).flatten() {
            edges.push_ends(ends)?;
        }
        let Some(row) = records.next()? else { break };
        if row.width() > 0 {
            edges.push(row).map_err(at_line(row.line))?;
        }
    }
    let list = edges.finish()?;
    match options.nodes {
        Some(nodes) => list.with_nodes(nodes),
        None => Ok(list),
    }
}

/// Takes a line of two short numbers and nothing else, as nearly all of a large file are, without making cells of it.
fn plain_pair(lines: &mut Lines, separator: Separator) -> Option<[u32; 2]> {
    const LONGEST: usize = 9;
    fn number(text: &[u8]) -> Option<(u32, &[u8])> {
        let (mut value, mut length) = (0, 0);
        while let Some(&digit @ b'0'..=b'9') = text.get(length).filter(|_| length < LONGEST) {
            (value, length) = (10 * value + u32::from(digit - b'0'), length + 1);
        }
        (length > 0).then(|| (value, &text[length..]))
    }
    let (source, rest) = number(lines.buffered())?;
    let rest = rest.strip_prefix(&[separator as u8])?;
    let (target, [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..]) = number(rest.strip_prefix(b" ").unwrap_or(rest))?
    else {
        return None;
    };
    lines.skip_line(lines.buffered().len() - rest.len());
    Some([source, target])
}

/// The names in a comment just above the data, as SNAP and NumPy write them, or in a line with another separator.
fn loose_header(layout: &Layout) -> Option<Vec<Vec<u8>>> {
    let first = &layout.sample[0];
    let above = layout.above.iter().filter(|_| !first.after_gap).map(|row| row.cells().collect::<Vec<_>>().join(&b' '));
    // In `#,source,target` the mark is a name too.
    let mark = if matches!(first.comment[..], [b',' | b';', ..]) { &b"#"[..] } else { b"" };
    [[mark, &first.comment].concat()].into_iter().chain(above).find_map(|line| {
        let words = || line.split(|byte| b" \t,;".contains(byte)).filter(|word| !word.is_empty());
        (words().count() == first.width() && headings::names_both_ends(words()))
            .then(|| words().map(Vec::from).collect())
    })
}

/// Where a row has its source, its target and its weight.
struct Columns {
    ends: [usize; 2],
    weight: Weight,
    /// Whether the caller has said that no further column counts, so that rows may differ in those.
    is_ragged: bool,
}

enum Weight {
    None,
    Column(usize),
    /// The value of this key in a column of NetworkX's dictionaries, or else 1.
    Attribute(usize, String),
}

impl Columns {
    fn choose(layout: &Layout, options: &TextOptions) -> Result<Self> {
        let named = |is: &dyn Fn(&[u8]) -> bool| {
            layout.columns.iter().copied().find(|&column| layout.name(column).is_some_and(is))
        };
        let first = &layout.sample[0];
        let attributes = layout.columns.get(2).copied().filter(|&at| matches!(first.cell(at), [b'{', .., b'}']));
        let weight = match (&options.weights, attributes) {
            (Some(Weights::None), _) => Weight::None,
            (Some(Weights::Named(key)), Some(column)) => Weight::Attribute(column, key.clone()),
            (None | Some(Weights::Column(3)), Some(column)) => Weight::Attribute(column, "weight".into()),
            (None, None) => named(&headings::is_weight).map_or(Weight::None, Weight::Column),
            (Some(Weights::Column(number)), _) => {
                require!(layout.columns.contains(&number.wrapping_sub(1)), "it has no column {number} of weights");
                Weight::Column(number - 1)
            }
            (Some(Weights::Named(name)), None) => match named(&|other| headings::same(other, name)) {
                Some(column) => Weight::Column(column),
                None => refuse!("no header names a column {}", quoted(name)),
            },
        };

        let weight_column =
            if let Weight::Column(column) | Weight::Attribute(column, _) = weight { Some(column) } else { None };
        let mut others: Vec<_> = layout.columns.iter().copied().filter(|&at| Some(at) != weight_column).collect();
        require!(
            others.len() > 1,
            "expected two nodes, but found {}",
            quoted(first.cells().collect::<Vec<_>>().join(&b' '))
        );
        let ends = match options.ends {
            Some(numbers) => {
                let ends = numbers.map(|number| number.wrapping_sub(1));
                let are_free = ends[0] != ends[1] && ends.iter().all(|end| others.contains(end));
                require!(are_free, "the columns {numbers:?} are not two that could have the nodes");
                ends
            }
            None => find_ends(layout, &others)?,
        };
        others.retain(|at| !ends.contains(at));
        if let (Weight::None, None, Some(&further)) = (&weight, &options.weights, others.first()) {
            let name = layout.name(further).map_or(String::new(), |name| format!(", {},", quoted(name)));
            refuse!("column {}{name} could be a weight, a time or something else; {CHOOSE_WEIGHTS}", further + 1);
        }
        Ok(Self { ends, weight, is_ragged: options.weights == Some(Weights::None) })
    }
}

/// The source's and the target's column, among two or more.
fn find_ends(layout: &Layout, columns: &[usize]) -> Result<[usize; 2]> {
    let name = |column| layout.name(column).unwrap_or_default();
    let pair = |columns: &[usize], ends: [&[&str]; 2]| {
        let [source, target] =
            ends.map(|words| columns.iter().copied().find(|&at| headings::is_among(name(at), words)));
        Some([source?, target?])
    };
    let sure = headings::SURE_ENDS.into_iter().find_map(|ends| pair(columns, ends));
    if let Some(ends) = sure.or_else(|| pair(&columns[..2], headings::LETTER_ENDS)) {
        return Ok(ends);
    }
    if layout.names.is_some() {
        let is_weight = |&column: &usize| headings::is_weight(name(column));
        let free: Vec<_> = columns.iter().copied().filter(|column| !is_weight(column)).collect();
        // The usual order is the two nodes, the weight, and then anything.
        let is_unusual = layout.columns.iter().position(is_weight).is_some_and(|place| place != 2);
        let is_named_later = |&column: &usize| (0..2).any(|side| headings::is_end(name(column), side));
        let starts_otherwise = headings::is_about_edge(name(columns[0]));
        let later_pair = free.iter().skip(1).filter(|column| is_named_later(column)).count() > 1;
        require!(
            free.len() <= 2 || !(is_unusual || starts_otherwise || later_pair),
            "the header does not say which two of {} columns have the nodes; {CHOOSE_ENDS}",
            free.len()
        );
    }
    let [first, second] = [columns[0], columns[1]];
    let is_reversed = headings::is_end(name(first), 1) || headings::is_end(name(second), 0);
    let is_forward = headings::is_end(name(first), 0) || headings::is_end(name(second), 1);
    Ok(if is_reversed && !is_forward { [second, first] } else { [first, second] })
}

/// The edges so far.
struct Edges<'a> {
    layout: &'a Layout,
    options: &'a TextOptions,
    columns: Columns,
    ends: [Vec<u32>; 2],
    weights: Numbers,
    has_weights: bool,
    numerals: Numerals,
    /// Each id's number, in the order of first appearance.
    ids: HashMap<Box<str>, u32>,
}

impl<'a> Edges<'a> {
    fn new(layout: &'a Layout, columns: Columns, options: &'a TextOptions) -> Self {
        let (ends, weights, numerals, ids) = Default::default();
        Self { layout, options, columns, ends, weights, has_weights: false, numerals, ids }
    }

    fn push_ends(&mut self, [source, target]: [u32; 2]) -> Result<()> {
        memory::push(&mut self.ends[0], source)?;
        memory::push(&mut self.ends[1], target)
    }

    fn push(&mut self, row: &Row) -> Result<()> {
        if !self.columns.is_ragged {
            self.layout.check_width(row)?;
        }
        let [source, target] = self.columns.ends;
        let ends = [self.node(row.cell(source))?, self.node(row.cell(target))?];
        self.push_ends(ends)?;
        let text = match &self.columns.weight {
            Weight::None => return Ok(()),
            Weight::Column(column) => Some(row.cell(*column)),
            Weight::Attribute(column, key) => attribute(row.cell(*column), key)?,
        };
        require!(text != Some(b""), "the weight is missing");
        self.has_weights |= text.is_some();
        self.weights.push(text.map_or(Ok(Number::Integer(1)), |text| self.numerals.read(text, row.line))?)
    }

    fn node(&mut self, id: &[u8]) -> Result<u32> {
        require!(!id.is_empty(), "a node is missing");
        if !self.options.renumber {
            return match numerals::parse(id).and_then(Number::whole).map(u32::try_from) {
                Some(Ok(node)) => Ok(node),
                _ => refuse!("the node {} is not a whole number from 0 and below 2^32; {RENUMBER}", quoted(id)),
            };
        }
        let Ok(id) = str::from_utf8(id) else { refuse!("the node {} is not UTF-8; save the file so", quoted(id)) };
        if let Some(&node) = self.ids.get(id) {
            return Ok(node);
        }
        let node = self.ids.len();
        require!(node < u32::MAX as usize && self.ids.try_reserve(1).is_ok(), "there is no room for {node} ids");
        self.ids.insert(id.into(), node as u32);
        Ok(node as u32)
    }

    /// Among text ids, a header shows only in that its names never come again.
    fn check_first_row(&self) -> Result<()> {
        if self.options.header.is_some() || self.layout.has_labels {
            return Ok(());
        }
        let mut names = self.columns.ends.iter().filter_map(|&column| str::from_utf8(self.layout.name(column)?).ok());
        if let (Some(above), Some(name)) = (&self.layout.above, names.find(|&name| self.ids.contains_key(name))) {
            let (line, name) = (above.line, quoted(name));
            refuse!("line {line}: {name} is a node further on, so this could be a header or an edge; {CHOOSE_HEADER}");
        }
        let could_be_header =
            self.layout.is_text && self.layout.names.is_none() && self.layout.separator != Separator::Blanks;
        let first_ids = self.ends[1][0] + 1;
        require!(
            !could_be_header || self.ends.iter().any(|ends| ends[1..].iter().any(|&node| node < first_ids)),
            "line {}: its ids are in no other edge, so it could be a header or an edge; {CHOOSE_HEADER}",
            self.layout.sample[0].line
        );
        Ok(())
    }

    fn finish(mut self) -> Result<EdgeList> {
        if let (Some(Weights::Named(name)), false) = (&self.options.weights, self.has_weights) {
            refuse!("no edge has the attribute {}", quoted(name));
        }
        let mut names = None;
        if !self.ids.is_empty() {
            self.check_first_row()?;
            names = Some(sort_ids(self.ids, &mut self.ends)?);
        }
        self.numerals.finish()?;
        let [sources, targets] = self.ends;
        let weights = self.has_weights.then(|| self.weights.into_vector()).transpose()?;
        Ok(EdgeList { names, ..EdgeList::new(sources, targets, weights)? })
    }
}

/// Numbers the nodes in the order of their ids, so that the order of the lines does not matter, and gives the ids.
fn sort_ids(ids: HashMap<Box<str>, u32>, ends: &mut [Vec<u32>; 2]) -> Result<Vec<String>> {
    let mut ids = memory::collect(ids.into_iter())?;
    ids.sort_unstable();
    if ids.iter().all(|(id, _)| id.parse::<i128>().is_ok()) {
        ids.sort_by_key(|(id, _)| id.parse::<i128>().ok());
    }
    let mut numbers = memory::zeroed::<u32>(ids.len())?;
    ids.iter().zip(0..).for_each(|(&(_, old), new)| numbers[old as usize] = new);
    ends.iter_mut().flatten().for_each(|node| *node = numbers[*node as usize]);
    memory::collect(ids.into_iter().map(|(id, _)| id.into()))
}

/// The text of a key's value in a dictionary like `{'weight': np.float64(0.5), 'colour': 'red'}`.
fn attribute<'a>(cell: &'a [u8], key: &str) -> Result<Option<&'a [u8]>> {
    let [b'{', items @ .., b'}'] = cell else { refuse!("expected attributes in braces, but found {}", quoted(cell)) };
    let (mut quote, mut depth) = (None, 0usize);
    let ends_item = |&byte: &u8| {
        match (quote, byte) {
            (Some(open), _) => quote = (byte != open).then_some(open),
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b'{' | b'[' | b'(') => depth += 1,
            (None, b'}' | b']' | b')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        byte == b',' && quote.is_none() && depth == 0
    };
    Ok(items.split(ends_item).find_map(|item| {
        let (name, value) = item.split_at(item.iter().position(|&byte| byte == b':')?);
        let value = value[1..].trim_ascii();
        let wrapped = value.strip_prefix(b"np.").and_then(|call| call.split(|byte| b"()".contains(byte)).nth(1));
        headings::same(name, key).then(|| wrapped.unwrap_or(value))
    }))
}
