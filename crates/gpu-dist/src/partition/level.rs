//! A graph without directions, whose nodes may stand for clusters.

/// What an edge weighs, where its receiver weighs 1. Nodes count a little so that those without edges are shared out too.
const EDGE_WEIGHT: u64 = 64;

pub(super) struct Level {
    /// Where each node's links start.
    pub starts: Vec<usize>,
    /// A neighbour, and the number of edges between the two. A neighbour may come several times.
    pub links: Vec<(u32, u32)>,
    pub weights: Vec<u64>,
}

impl Level {
    pub fn new(nodes: usize, edges: impl Iterator<Item = [u32; 2]> + Clone) -> Self {
        let (mut starts, mut weights) = (vec![0; nodes + 1], vec![1; nodes]);
        edges.clone().for_each(|[_, to]| weights[to as usize] += EDGE_WEIGHT);
        let both_ways = edges.filter(|[from, to]| from != to).flat_map(|[from, to]| [[from, to], [to, from]]);
        both_ways.clone().for_each(|[node, _]| starts[node as usize] += 1);
        (0..nodes).for_each(|node| starts[node + 1] += starts[node]);
        let mut links = vec![(0, 1); starts[nodes]];
        both_ways.for_each(|[node, neighbour]| {
            starts[node as usize] -= 1;
            links[starts[node as usize]].0 = neighbour;
        });
        Self { starts, links, weights }
    }

    pub fn nodes(&self) -> usize {
        self.weights.len()
    }

    pub fn total_weight(&self) -> u64 {
        self.weights.iter().sum()
    }

    pub fn links(&self, node: usize) -> &[(u32, u32)] {
        &self.links[self.starts[node]..self.starts[node + 1]]
    }
}

/// Adds up a node's edges by the cluster or part that they lead to, in a time that follows only their number.
pub(super) struct Tally {
    edges: Vec<u64>,
    groups: Vec<u32>,
}

impl Tally {
    pub fn new(groups: usize) -> Self {
        Self { edges: vec![0; groups], groups: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.groups.drain(..).for_each(|group| self.edges[group as usize] = 0);
    }

    pub fn add(&mut self, links: &[(u32, u32)], group_of: &[u32]) -> &Self {
        for &(neighbour, edges) in links {
            let group = group_of[neighbour as usize];
            if self.edges[group as usize] == 0 {
                self.groups.push(group);
            }
            self.edges[group as usize] += u64::from(edges);
        }
        self
    }

    /// Of these links alone.
    pub fn count(&mut self, links: &[(u32, u32)], group_of: &[u32]) -> &Self {
        self.clear();
        self.add(links, group_of)
    }

    pub fn edges_to(&self, group: u32) -> u64 {
        self.edges[group as usize]
    }

    /// Those that any edge leads to.
    pub fn groups(&self) -> impl Iterator<Item = u32> {
        self.groups.iter().copied()
    }
}
