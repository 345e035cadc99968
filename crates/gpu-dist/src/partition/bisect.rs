//! The first cut of a small graph: into two, and each side again.

use std::collections::BinaryHeap;

use super::level::Level;

/// From how many nodes a side is grown, of which the one with the shortest cut is kept.
const TRIES: usize = 12;

pub(super) fn bisect(level: &Level, parts: usize) -> Vec<u32> {
    let mut owners = vec![0; level.nodes()];
    let mut scratch = Scratch { gains: vec![0; level.nodes()], is_taken: vec![false; level.nodes()] };
    let mut pieces = vec![(Vec::from_iter(0..level.nodes()), parts)];
    while let Some((nodes, parts)) = pieces.pop() {
        let Some(&first) = nodes.first().filter(|_| parts > 1) else { continue };
        let total: u64 = nodes.iter().map(|&node| level.weights[node]).sum();
        let (split, seeds) = (parts / 2, nodes.iter().step_by(nodes.len().div_ceil(TRIES)));
        let wanted = (u128::from(total) * split as u128 / parts as u128) as u64;
        let sides = seeds.map(|&seed| scratch.grow(level, &owners, &nodes, seed, wanted));
        let (side, own) = (sides.min_by_key(|&(cut, _)| cut).unwrap_or_default().1, owners[first]);
        side.iter().for_each(|&node| owners[node] = own + (parts - split) as u32);
        pieces.push((nodes.into_iter().filter(|&node| owners[node] == own).collect(), parts - split));
        pieces.push((side, split));
    }
    owners
}

struct Scratch {
    /// By how much taking each node would shorten the cut.
    gains: Vec<i64>,
    is_taken: Vec<bool>,
}

impl Scratch {
    /// Takes the best neighbour of what it has, among the nodes of one part, up to a weight. Gives the cut and the side.
    fn grow(&mut self, level: &Level, owners: &[u32], nodes: &[usize], seed: usize, wanted: u64) -> (i64, Vec<usize>) {
        let inner = |node| level.links(node).iter().filter(|link| owners[link.0 as usize] == owners[seed]);
        for &node in nodes {
            (self.gains[node], self.is_taken[node]) = (-inner(node).map(|link| i64::from(link.1)).sum::<i64>(), false);
        }
        let (mut frontier, mut others) = (BinaryHeap::from([(0, seed)]), nodes.iter().copied());
        let (mut side, mut weight, mut cut) = (Vec::new(), 0, 0);
        while let Some(node) = frontier.pop().map(|(_, node)| node).or_else(|| others.next()) {
            if self.is_taken[node] || weight + level.weights[node] / 2 >= wanted {
                continue;
            }
            (self.is_taken[node], weight, cut) = (true, weight + level.weights[node], cut - self.gains[node]);
            side.push(node);
            for &(neighbour, edges) in inner(node) {
                self.gains[neighbour as usize] += 2 * i64::from(edges);
                frontier.push((self.gains[neighbour as usize], neighbour as usize));
            }
        }
        (cut, side)
    }
}
