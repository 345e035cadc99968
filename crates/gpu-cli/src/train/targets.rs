//! Labels and splits, from the shapes and types that they are saved in.

use anyhow::{Result, bail, ensure};
use gpu_io::Array;

/// The label of a node whose class is not known.
pub const UNLABELLED: i64 = -1;

/// Each node's class, from a list, a column or one-hot rows. NaN and a row of zeros are [`UNLABELLED`].
pub fn labels(array: &Array, nodes: usize) -> Result<Vec<i64>> {
    let width = match *array.shape() {
        [rows] | [rows, 1] | [1, rows] if rows == nodes => 1,
        [rows, width] if rows == nodes && width > 0 => width,
        [rows] | [rows, _] => bail!("there are {rows} labels for the {nodes} nodes of the graph"),
        _ => bail!("the shape is {:?}, and must be [{nodes}], [{nodes}, 1] or [{nodes}, classes]", array.shape()),
    };
    let class = |(node, row): (usize, &[f64])| match *row {
        [label] if label.is_nan() => Ok(UNLABELLED),
        [label] if label.fract() != 0.0 => bail!("node {node} has the label {label}, and labels must be integers"),
        [label] if (UNLABELLED as f64..nodes as f64).contains(&label) => Ok(label as i64),
        [label] => bail!("node {node} has the label {label}, out of range for at most {nodes} classes"),
        _ => {
            let mut set = (0..).zip(row).filter(|(_, value)| **value != 0.0);
            match (set.next(), set.next()) {
                (None, _) => Ok(UNLABELLED),
                (Some((class, 1.0)), None) => Ok(class),
                _ => bail!("node {node} has {width} labels, which are not one 1 among zeros"),
            }
        }
    };
    array.to_vec::<f64>()?.chunks(width).enumerate().map(class).collect()
}

/// The nodes that a list of numbers or a mask names. Of masks in rows or in columns, it is number `choice`.
pub fn members(array: &Array, nodes: usize, choice: usize) -> Result<Vec<i64>> {
    let numbers = array.to_vec::<i64>()?;
    let (splits, length, split_step, step) = match *array.shape() {
        [length] | [length, 1] | [1, length] => (1, length, 0, 1),
        [splits, length] if length == nodes => (splits, length, length, 1),
        [length, splits] if length == nodes => (splits, length, 1, splits),
        _ => bail!("the shape is {:?}, and must have one dim, or be masks of {nodes} nodes", array.shape()),
    };
    ensure!(choice < splits, "there is no split {choice}: it has {splits}, counted from 0");
    let numbers: Vec<_> = (0..length).map(|at| numbers[choice * split_step + at * step]).collect();

    let is_binary = numbers.iter().all(|number| matches!(number, 0 | 1));
    // As node numbers, three zeros and ones would repeat a node.
    let members = if array.dtype() == gpu_ops::DType::Bool || is_binary && (length == nodes || length > 2) {
        ensure!(length == nodes, "the mask has {length} elements, and the graph has {nodes} nodes");
        (0..).zip(numbers).filter_map(|(node, chosen)| (chosen == 1).then_some(node)).collect()
    } else {
        numbers
    };
    ensure!(!members.is_empty(), "it names no node");
    let mut seen = vec![false; nodes];
    for &node in &members {
        ensure!((0..nodes as i64).contains(&node), "node {node} is out of range for the {nodes} nodes of the graph");
        let repeats = std::mem::replace(&mut seen[node as usize], true);
        ensure!(!repeats, "it names node {node} twice; list each node once, or give a mask of 0 and 1");
    }
    Ok(members)
}
