//! The built-in partitioner, on graphs whose best cut is known.

use gpu_dist::Partition;

type Edges = Vec<(u32, u32)>;

/// The share of the edges that are cut, and the most that a part receives over the mean. The nodes are shuffled first.
fn quality(edges: &Edges, nodes: u32, parts: usize) -> (f64, f64) {
    let mut names = Vec::from_iter(0..nodes);
    fastrand::Rng::with_seed(0).shuffle(&mut names);
    let (src, dst): (Vec<_>, Vec<_>) = edges.iter().map(|&(a, b)| (names[a as usize], names[b as usize])).unzip();
    let partition = Partition::balanced(&src, &dst, nodes as usize, parts).unwrap();
    let (owners, mut loads) = (partition.owners(), vec![0; parts]);
    dst.iter().for_each(|&to| loads[owners[to as usize] as usize] += 1);
    let cut = src.iter().zip(&dst).filter(|&(&a, &b)| owners[a as usize] != owners[b as usize]).count();
    let all = edges.len() as f64;
    (cut as f64 / all, f64::from(loads.into_iter().max().unwrap()) * parts as f64 / all)
}

fn both_ways(pairs: impl Iterator<Item = (u32, u32)>) -> Edges {
    pairs.flat_map(|(a, b)| [(a, b), (b, a)]).collect()
}

#[test]
fn a_mesh_is_cut_along_a_few_lines() {
    let side = 120;
    let across = (0..side * side).filter(|node| node % side > 0).map(|node| (node, node - 1));
    let mesh = both_ways(across.chain((side..side * side).map(|node| (node, node - side))));
    for (parts, lines) in [(2, 1.0), (3, 1.7), (4, 2.0), (16, 6.0)] {
        let (cut, load) = quality(&mesh, side * side, parts);
        let best = lines / f64::from(2 * (side - 1));
        assert!(cut < 1.4 * best && load < 1.035, "{parts} parts: {} of the best cut, a load of {load}", cut / best);
    }
}

#[test]
fn communities_stay_together() {
    let mut random = fastrand::Rng::with_seed(1);
    let friend =
        |node: u32| (node, if random.f32() < 0.9 { random.u32(0..500) * 8 + node % 8 } else { random.u32(0..4000) });
    let (cut, load) = quality(&(0..4000).cycle().take(32_000).map(friend).collect(), 4000, 4);
    assert!(cut < 0.09 && load < 1.035, "a cut of {cut}, a load of {load}");
}

#[test]
fn parts_are_balanced_by_edges_and_not_by_nodes() {
    let mut random = fastrand::Rng::with_seed(2);
    let skewed: Edges = (0..20_000).map(|_| (random.u32(0..5000), (random.f64().powi(3) * 5000.0) as u32)).collect();
    for parts in [3, 7] {
        let (_, load) = quality(&skewed, 6000, parts);
        assert!(load < 1.04, "{parts} parts: a load of {load}");
    }
    let star = both_ways((1..20_000).map(|leaf| (0, leaf)));
    assert!(quality(&star, 20_000, 2).1 < 1.04);
}

#[test]
fn nodes_without_edges_are_shared_out() {
    for (nodes, parts) in [(0, 2), (2, 5), (1000, 3)] {
        let partition = Partition::balanced::<i64>(&[], &[], nodes, parts).unwrap();
        let most =
            (0..parts as u32).map(|part| partition.owners().iter().filter(|&&owner| owner == part).count()).max();
        assert!(partition.owners().len() == nodes && most.unwrap() <= nodes.div_ceil(parts) * 103 / 100);
    }
}

#[test]
fn bad_lists_are_refused() {
    for (result, cause) in [
        (Partition::new(&[0, 2], 2), "`owners[1]` is 2, out of range for 2 parts"),
        (Partition::new(&[0], 0), "0 parts"),
        (Partition::balanced(&[0], &[-1], 2, 2), "`dst[0]` is -1"),
        (Partition::balanced(&[0], &[], 2, 2), "`src` has 1 edges"),
        (Partition::balanced(&[0], &[0], usize::MAX, 2), "the limit is"),
    ] {
        assert!(result.unwrap_err().to_string().contains(cause), "{cause}");
    }
}
