//! The labels of a table's rows, which say whose row each is.

use std::collections::HashMap;

use gpu_core::{Result, refuse, require};

use super::numerals;
use super::records::Row;
use crate::file::quoted;
use crate::number::Number;
use crate::{Array, memory};

/// Each row's label and line.
#[derive(Default)]
pub(super) struct Labels(Vec<(Box<[u8]>, usize)>);

impl Labels {
    pub(super) fn push(&mut self, row: &Row) -> Result<()> {
        memory::push(&mut self.0, (row.cell(0).into(), row.line))
    }

    /// The table with its rows in the order of their nodes.
    pub(super) fn sort(&self, table: Array, names: Option<&[String]>) -> Result<Array> {
        let Some(nodes) = self.nodes(names)? else { return Ok(table) };
        let mut rows = memory::collect(nodes.iter().map(|_| None))?;
        for (row, (node, (label, line))) in nodes.into_iter().zip(&self.0).enumerate() {
            let Some(place) = node.and_then(|node| rows.get_mut(node)) else {
                refuse!(
                    "line {line}: its label {} is none of the graph's nodes; mend or remove the labels",
                    quoted(label)
                );
            };
            require!(place.replace(row).is_none(), "line {line}: an earlier row has the label {} too", quoted(label));
        }
        let width = table.len() / rows.len();
        let places = (0..table.len()).map(|at| rows[at / width].expect("no node has two rows") * width + at % width);
        table.select(places)?.reshape(table.shape())
    }

    /// The node that each label names, unless the rows are to stay as they are.
    fn nodes(&self, names: Option<&[String]>) -> Result<Option<Vec<Option<usize>>>> {
        let number = |label: &[u8]| usize::try_from(numerals::parse(label).and_then(Number::whole)?).ok();
        let numbers = memory::collect(self.0.iter().map(|(label, _)| number(label)))?;
        let first = usize::from(!numbers.contains(&Some(0)));
        let counts_rows = numbers.iter().zip(first..).all(|(&number, place)| number == Some(place));
        let Some(names) = names else {
            // Text says nothing of nodes that have only numbers.
            if counts_rows || numbers.contains(&None) {
                return Ok(None);
            }
            return memory::collect(numbers.iter().map(|number| number.map(|number| number - first))).map(Some);
        };
        let known: HashMap<_, _> = names.iter().map(String::as_bytes).zip(0..).collect();
        let nodes = memory::collect(self.0.iter().map(|(label, _)| known.get(&**label).copied()))?;
        if counts_rows && (nodes.is_empty() || nodes.contains(&None)) {
            return Ok(None);
        }
        let (rows, named) = (nodes.len(), names.len());
        require!(rows >= named || nodes.contains(&None), "it has {rows} rows for {named} nodes");
        Ok(Some(nodes))
    }
}
