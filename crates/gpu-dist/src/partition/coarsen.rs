//! Joining neighbours into clusters.

use std::cmp::Reverse;

use super::level::{Level, Tally};

/// How many nodes of the mean weight a cluster may have.
const GROWTH: u64 = 6;
const ROUNDS: usize = 3;

/// The graph of the clusters, and each node's cluster; unless there are few enough nodes, or hardly any can be joined.
pub(super) fn coarsen(level: &Level, enough: usize) -> Option<(Level, Vec<u32>)> {
    let (nodes, total) = (level.nodes(), level.total_weight());
    if nodes <= enough {
        return None;
    }
    let limit = (GROWTH * total / nodes as u64).min(2 * total / enough as u64);
    let (mut clusters, mut weights) = (Vec::from_iter(0..nodes as u32), level.weights.clone());
    let mut tally = Tally::new(nodes);
    for node in (0..ROUNDS).flat_map(|_| 0..nodes) {
        let (own, weight, tally) = (clusters[node], level.weights[node], tally.count(level.links(node), &clusters));
        let with_room = tally.groups().filter(|&other| other != own && weights[other as usize] + weight <= limit);
        let best = with_room.max_by_key(|&other| (tally.edges_to(other), Reverse(weights[other as usize])));
        if let Some(best) = best.filter(|&best| tally.edges_to(best) > tally.edges_to(own)) {
            weights[own as usize] -= weight;
            weights[best as usize] += weight;
            clusters[node] = best;
        }
    }

    // Nodes that are left alone, as the leaves of a full hub are, join others that lean the same way.
    let (mut open, mut joined) = (vec![None; nodes + 1], clusters.clone());
    for node in 0..nodes {
        let (own, weight) = (clusters[node], level.weights[node]);
        if weights[own as usize] == weight {
            let tally = tally.count(level.links(node), &clusters);
            let leaning =
                tally.groups().max_by_key(|&other| tally.edges_to(other)).map_or(nodes, |other| other as usize);
            match &mut open[leaning] {
                Some((cluster, used)) if *used + weight <= limit => (joined[node], *used) = (*cluster, *used + weight),
                full => *full = Some((own, weight)),
            }
        }
    }

    let (mut numbers, mut count) = (vec![None; nodes], 0);
    for cluster in &mut joined {
        *cluster = *numbers[*cluster as usize].get_or_insert_with(|| {
            count += 1;
            count - 1
        });
    }
    (count as usize <= nodes - nodes / 10).then(|| (contract(level, &joined, count as usize), joined))
}

fn contract(level: &Level, clusters: &[u32], count: usize) -> Level {
    let mut members = Vec::from_iter(0..level.nodes() as u32);
    members.sort_by_key(|&node| clusters[node as usize]);
    let (mut coarser, mut tally) =
        (Level { starts: vec![0], links: Vec::new(), weights: Vec::new() }, Tally::new(count));
    for (own, members) in (0..).zip(members.chunk_by(|&a, &b| clusters[a as usize] == clusters[b as usize])) {
        tally.clear();
        members.iter().for_each(|&node| _ = tally.add(level.links(node as usize), clusters));
        let link = |other| (other, u32::try_from(tally.edges_to(other)).unwrap_or(u32::MAX));
        coarser.links.extend(tally.groups().filter(|&other| other != own).map(link));
        coarser.starts.push(coarser.links.len());
        coarser.weights.push(members.iter().map(|&node| level.weights[node as usize]).sum());
    }
    coarser
}
