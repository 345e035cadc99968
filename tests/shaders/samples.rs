//! Each shader's inputs, dispatches and reference.

use fastrand::Rng;
use gpu_core::DType::{self, F32, U32};

use super::{Make, Pass, Sample};

macro_rules! samples {
    ($($name:ident),*) => {
        /// Every sample, by its name.
        pub const ALL: &[(&str, Make)] = &[$((stringify!($name), $name)),*];
    };
}
super::with_names!(samples);

type Buffer = (&'static str, DType, Vec<u32>);

fn integers(len: usize, most: u32) -> Vec<u32> {
    let mut rng = Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u32(..=most)).collect()
}

/// Between -1 and 1, as a buffer and for the reference.
fn floats(name: &'static str, len: usize) -> (Buffer, Vec<f64>) {
    let mut rng = Rng::with_seed(name.bytes().map(u64::from).sum());
    let values: Vec<_> = (0..len).map(|_| rng.f32() * 2.0 - 1.0).collect();
    ((name, F32, values.iter().map(|x| x.to_bits()).collect()), values.into_iter().map(f64::from).collect())
}

fn zeros(name: &'static str, dtype: DType, len: usize) -> Buffer {
    (name, dtype, vec![0; len])
}

fn pass(entry: &'static str, groups: [usize; 2], values: &[(&'static str, &dyn ToString)]) -> Pass {
    Pass { entry, groups, values: values.iter().map(|&(name, value)| (name, value.to_string())).collect() }
}

fn particles(elements: usize, _: u32) -> Sample {
    const FRAME: [f64; 9] = [0.5, 0.75, 0.0, -0.75, 0.5, 0.25, 0.125, 0.0, 1.0];
    const GRAVITY: [f64; 3] = [0.0, -10.0, 1.0];
    const SECONDS: f64 = 0.125;
    let count = elements / 2 + 1;
    let (before, data) = floats("before", count * 8);
    let expected = move |at: usize| {
        let (old, axis) = (&data[at / 8 * 8..], at % 4);
        let bounced = [old[4], if old[1] < 0.0 { -old[5] } else { old[5] }, old[6]];
        let velocity =
            || (0..3).map(|k| FRAME[k * 3 + axis] * bounced[k]).sum::<f64>() + GRAVITY[axis] * SECONDS * old[3];
        match at % 8 {
            0..3 => old[axis] + velocity() * SECONDS,
            3 => old[3],
            4..7 => velocity(),
            _ => old[7] + SECONDS,
        }
    };
    let (frame, gravity) = (format!("{FRAME:?}"), format!("{GRAVITY:?}"));
    Sample {
        source: include_str!("particles.wgsl"),
        buffers: vec![before, zeros("after", F32, count * 8)],
        passes: vec![pass(
            "main",
            [count.div_ceil(64), 1],
            &[("frame", &frame), ("gravity", &gravity), ("step.seconds", &SECONDS)],
        )],
        expected: Box::new(expected),
    }
}

fn life(elements: usize, _: u32) -> Sample {
    let (width, height) = (elements.isqrt() + 3, elements.isqrt());
    let cells = integers(width * height, 1);
    Sample {
        source: include_str!("life.wgsl"),
        buffers: vec![("cells", U32, cells.clone()), zeros("next", U32, cells.len())],
        passes: vec![pass("main", [width.div_ceil(16), height.div_ceil(8)], &[("size", &format!("{width},{height}"))])],
        expected: Box::new(move |at| {
            let near = |n: usize| {
                cells[(at / width + height + n / 3 - 1) % height * width + (at % width + width + n % 3 - 1) % width]
            };
            let block: u32 = (0..9).map(near).sum();
            f64::from(block == 3 || block - cells[at] == 3)
        }),
    }
}

fn matmul(source: &'static str, n: usize, pass: Pass) -> Sample {
    let ((a, left), (b, right)) = (floats("a", n * n), floats("b", n * n));
    let expected = move |at| (0..n).map(|k| left[at / n * n + k] * right[k * n + at % n]).sum();
    Sample { source, buffers: vec![a, b, zeros("c", F32, n * n)], passes: vec![pass], expected: Box::new(expected) }
}

fn matmul_tiled(elements: usize, most_invocations: u32) -> Sample {
    let (n, tile) = (elements.isqrt() / 2, if most_invocations < 256 { 8 } else { 16 });
    matmul(include_str!("matmul_tiled.wgsl"), n, pass("main", [n.div_ceil(tile); 2], &[("n", &n), ("TILE", &tile)]))
}

fn matmul_coarse(elements: usize, _: u32) -> Sample {
    let n = elements.isqrt().next_multiple_of(8);
    matmul(include_str!("matmul_coarse.wgsl"), n, pass("main", [n.div_ceil(128), n.div_ceil(64)], &[("n", &n)]))
}

fn histogram(elements: usize, _: u32) -> Sample {
    let (words, mut counts) = (integers(elements * 2, u32::MAX), [0.0; 256]);
    words.iter().flat_map(|word| word.to_le_bytes()).for_each(|byte| counts[usize::from(byte)] += 1.0);
    Sample {
        source: include_str!("histogram.wgsl"),
        buffers: vec![("words", U32, words), zeros("counts", U32, 256)],
        passes: vec![pass("main", [elements.div_ceil(4096), 1], &[])],
        expected: Box::new(move |at| counts[at]),
    }
}

fn prefix_sum(elements: usize, _: u32) -> Sample {
    let (values, blocks, mut sum) = (integers(elements, 99), elements.div_ceil(128), 0);
    let running = values.iter().map(|value| {
        sum += value;
        sum
    });
    let sums: Vec<u32> = running.collect();
    Sample {
        source: include_str!("prefix_sum.wgsl"),
        buffers: vec![("values", U32, values), zeros("totals", U32, blocks), zeros("sums", U32, elements)],
        passes: [("scan_blocks", blocks), ("scan_totals", 1), ("add_totals", blocks)]
            .map(|(entry, x)| pass(entry, [x, 1], &[]))
            .into(),
        expected: Box::new(move |at| sums[at].into()),
    }
}

fn bitonic_sort(elements: usize, _: u32) -> Sample {
    let len = (elements / 4).max(256).next_power_of_two();
    let keys = integers(len, u32::MAX);
    let mut sorted = keys.clone();
    sorted.sort_unstable();
    let passes = (1..=len.ilog2()).flat_map(|run| {
        (7.min(run - 1)..run).rev().map(move |distance| {
            let entry = if distance > 7 { "far" } else { "near" };
            pass(entry, [len / 256, 1], &[("run", &(1u32 << run)), ("distance", &(1u32 << distance))])
        })
    });
    Sample {
        source: include_str!("bitonic_sort.wgsl"),
        buffers: vec![("keys", U32, keys)],
        passes: passes.collect(),
        expected: Box::new(move |at| sorted[at].into()),
    }
}

fn n_body(elements: usize, _: u32) -> Sample {
    const SOFTENING: f64 = 0.25;
    let count = elements.isqrt() * 8;
    let (bodies, data) = floats("bodies", count * 4);
    let expected = move |at: usize| {
        let (here, axis) = (&data[at / 4 * 4..], at % 4);
        let pull = |body: &[f64]| {
            let square = (0..3).map(|k| (body[k] - here[k]).powi(2)).sum::<f64>() + SOFTENING;
            (body[axis] - here[axis]) * body[3] / (square * square.sqrt())
        };
        if axis < 3 { data.chunks(4).map(pull).sum() } else { 0.0 }
    };
    Sample {
        source: include_str!("n_body.wgsl"),
        buffers: vec![bodies, zeros("pulls", F32, count * 4)],
        passes: vec![pass("main", [count.div_ceil(128), 1], &[("softening", &SOFTENING)])],
        expected: Box::new(expected),
    }
}

fn blur(elements: usize, _: u32) -> Sample {
    const BINOMIAL: [f64; 5] = [1.0, 4.0, 6.0, 4.0, 1.0];
    let side = elements.isqrt() / 2;
    let pixels = integers(side * side, u32::MAX);
    Sample {
        source: include_str!("blur.wgsl"),
        buffers: vec![("pixels", U32, pixels.clone()), zeros("blurred", F32, side * side * 4)],
        passes: vec![pass("main", [side.div_ceil(16), side.div_ceil(8)], &[("side", &side)])],
        expected: Box::new(move |at| {
            let near = |centre: usize, tap: usize| (centre + tap).saturating_sub(2).min(side - 1);
            let channel = |x, y| pixels[near(at / 4 / side, y) * side + near(at / 4 % side, x)].to_le_bytes()[at % 4];
            (0..25).map(|n| f64::from(channel(n % 5, n / 5)) * BINOMIAL[n % 5] * BINOMIAL[n / 5]).sum::<f64>()
                / 255.0
                / 256.0
        }),
    }
}

fn softmax(elements: usize, _: u32) -> Sample {
    const WIDTH: usize = 1000;
    let rows = elements.div_ceil(WIDTH) * 2;
    let (scores, data) = floats("scores", rows * WIDTH);
    let totals: Vec<f64> = data.chunks(WIDTH).map(|row| row.iter().map(|x| x.exp()).sum()).collect();
    Sample {
        source: include_str!("softmax.wgsl"),
        buffers: vec![scores, zeros("shares", F32, rows * WIDTH)],
        passes: vec![pass("main", [rows, 1], &[("width", &WIDTH)])],
        expected: Box::new(move |at| data[at].exp() / totals[at / WIDTH]),
    }
}

fn collatz(elements: usize, _: u32) -> Sample {
    let expected = |start: usize| {
        let next = |&n: &u64| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
        let path: Vec<_> = std::iter::successors(Some(start as u64), next).collect();
        if path.iter().any(|&n| n > u32::MAX.into()) { 0.0 } else { path.len() as f64 - 1.0 }
    };
    Sample {
        source: include_str!("collatz.wgsl"),
        buffers: vec![zeros("steps", U32, elements / 4)],
        passes: vec![pass("main", [elements.div_ceil(4 * 64), 1], &[])],
        expected: Box::new(expected),
    }
}

fn random_median(elements: usize, _: u32) -> Sample {
    let expected = |seed: usize| {
        let states = std::iter::successors(Some(seed as u32), |state| {
            Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
        });
        let mut numbers: Vec<_> = states.skip(1).take(25).map(|state| state ^ state >> 15).collect();
        f64::from(*numbers.select_nth_unstable(12).1)
    };
    Sample {
        source: include_str!("random_median.wgsl"),
        buffers: vec![zeros("medians", U32, elements / 4)],
        passes: vec![pass("main", [elements.div_ceil(4 * 128), 1], &[])],
        expected: Box::new(expected),
    }
}
