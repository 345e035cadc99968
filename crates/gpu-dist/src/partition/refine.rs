//! Moving nodes between parts: out of those that are too heavy, and then wherever that shortens the cut.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::level::{Level, Tally};

const PASSES: usize = 8;
/// A pass gives up after so many moves that bring no shorter cut.
const PATIENCE: usize = 2000;
/// How often a pass may read each link on average, which bounds its time on graphs with hubs.
const READS: usize = 4;
/// The links that any pass may read, so that a small graph is searched well.
const LEAST_READS: usize = 1 << 16;

/// Leaves no part above `limit`, as far as the nodes' weights allow.
pub(super) fn refine(level: &Level, owners: &mut [u32], parts: usize, limit: u64) {
    let mut loads = vec![0; parts];
    owners.iter().zip(&level.weights).for_each(|(&owner, weight)| loads[owner as usize] += weight);
    let mut cut = Cut { level, owners, loads, limit, tally: Tally::new(parts), reads: 0 };
    cut.balance();
    for _ in 0..PASSES {
        if !cut.shorten() {
            break;
        }
    }
}

struct Cut<'a> {
    level: &'a Level,
    owners: &'a mut [u32],
    loads: Vec<u64>,
    limit: u64,
    tally: Tally,
    reads: usize,
}

impl Cut<'_> {
    /// By how much the cut gets shorter, and the part, among its neighbours' and `spare`, that has room for a node.
    fn best_move(&mut self, node: usize, spare: Option<u32>) -> Option<(i64, u32)> {
        let (own, weight, links) = (self.owners[node], self.level.weights[node], self.level.links(node));
        self.reads += links.len();
        let (tally, loads) = (self.tally.count(links, self.owners), &self.loads);
        let with_room = tally.groups().filter(|&part| part != own && loads[part as usize] + weight <= self.limit);
        let spare = spare.filter(|&part| loads[part as usize] + weight < loads[own as usize]);
        let best = with_room.max_by_key(|&part| (tally.edges_to(part), Reverse(loads[part as usize]))).or(spare)?;
        Some((tally.edges_to(best) as i64 - tally.edges_to(own) as i64, best))
    }

    /// Gives the part that the node was in.
    fn shift(&mut self, node: usize, to: u32) -> u32 {
        let from = std::mem::replace(&mut self.owners[node], to);
        self.loads[from as usize] -= self.level.weights[node];
        self.loads[to as usize] += self.level.weights[node];
        from
    }

    fn is_crowded(&self, node: usize) -> bool {
        self.loads[self.owners[node] as usize] > self.limit
    }

    fn lightest(&self) -> Option<u32> {
        (0..self.loads.len() as u32).min_by_key(|&part| self.loads[part as usize])
    }

    fn balance(&mut self) {
        for _ in 0..PASSES {
            let (mut lightest, mut queue) = (self.lightest(), BinaryHeap::new());
            for node in 0..self.level.nodes() {
                if self.is_crowded(node) {
                    queue.extend(self.best_move(node, lightest).map(|(gain, _)| (gain, node)));
                }
            }
            if queue.is_empty() {
                return;
            }
            let last_read = self.reads + READS * self.level.links.len();
            while let Some((_, node)) = queue.pop() {
                let Some((_, to)) = self.is_crowded(node).then(|| self.best_move(node, lightest)).flatten() else {
                    continue;
                };
                self.shift(node, to);
                lightest = self.lightest();
                for neighbour in self.level.links(node).iter().map(|link| link.0 as usize) {
                    if self.reads < last_read && self.is_crowded(neighbour) {
                        queue.extend(self.best_move(neighbour, lightest).map(|(gain, _)| (gain, neighbour)));
                    }
                }
            }
        }
    }

    /// Fiduccia and Mattheyses's pass: makes the best move that is left even if it is a loss, and at the end goes back to
    /// the shortest cut that it saw. Tells whether that is shorter than the first.
    fn shorten(&mut self) -> bool {
        let level = self.level;
        let mut queue = BinaryHeap::new();
        // Among equal gains the latest goes first, which follows one stretch of the cut to its end.
        let mut clock = 0usize;
        for node in 0..level.nodes() {
            if level.links(node).iter().any(|link| self.owners[link.0 as usize] != self.owners[node]) {
                queue.extend(self.best_move(node, None).map(|(gain, _)| (gain, clock, node)));
            }
        }
        let (mut has_moved, mut since_best, mut gained) = (vec![false; level.nodes()], Vec::new(), 0);
        let (last_read, mut is_shorter) = (self.reads + LEAST_READS.max(READS * level.links.len()), false);
        while let Some((promised, _, node)) =
            queue.pop().filter(|_| since_best.len() < PATIENCE && self.reads < last_read)
        {
            let Some((gain, to)) = (!has_moved[node]).then(|| self.best_move(node, None)).flatten() else { continue };
            if gain < promised {
                queue.push((gain, clock, node));
                continue;
            }
            since_best.push((node, self.shift(node, to)));
            (has_moved[node], gained, clock) = (true, gained + gain, clock + 1);
            if gained > 0 {
                since_best.clear();
                (gained, is_shorter) = (0, true);
            }
            for neighbour in level.links(node).iter().map(|link| link.0 as usize) {
                // A hub's gain hardly changes with one neighbour, and takes long to find.
                if !has_moved[neighbour] && level.links(neighbour).len() <= 8 * level.links(node).len().max(8) {
                    queue.extend(self.best_move(neighbour, None).map(|(gain, _)| (gain, clock, neighbour)));
                }
            }
        }
        since_best.into_iter().rev().for_each(|(node, from)| _ = self.shift(node, from));
        is_shorter
    }
}
