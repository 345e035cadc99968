use gpu_ops::prelude::Shaping;

use crate::support::*;

cases![flips, rolls, triangles, pads, fills_by_a_mask, cross_products, repeats, windows, diagonals, outer_and_one_hot];

/// One of each size.
const TYPES: [DType; 4] = [F32, Bf16, I64, Bool];

/// Runs an op on a view of each type, and compares each element with `want` of the input and its place.
fn check(
    device: &Device,
    (op, parameters): (&str, &[(&str, &dyn std::fmt::Display)]),
    shapes: [&[usize]; 2],
    want: impl Fn(&Host, &[usize]) -> f64,
) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    TYPES.into_iter().try_for_each(|dtype| {
        let x = Host::random(&mut rng, dtype, shapes[0]);
        let got = run_one(device, op, &[("x", &x.upload_as_view(device, &mut rng)?)], parameters)?;
        expect_equal(&got, &Host::from_fn(dtype, shapes[1], |at| want(&x, at)))
            .with_context(|| format!("{op} of {dtype}"))
    })
}

fn counting(device: &Device, shape: &[usize]) -> gpu_core::Result<Tensor<i32>> {
    Tensor::arange(device, shape.iter().product())?.reshape(&shape)
}

fn flips(device: &Device) -> Result<()> {
    check(device, ("flip", &[("dims", &"-1,0")]), [&[5, 33, 7]; 2], |x, at| x.at(&[4 - at[0], at[1], 6 - at[2]]))?;
    let x = counting(device, &[2, 3])?;
    ensure!(x.flip(&[0, 1])?.to_vec()? == [5, 4, 3, 2, 1, 0] && x.flip(&[])?.to_vec()? == x.to_vec()?);
    ensure!(x.slice(1, ..0)?.flip(&[1])?.shape() == [2, 0] && counting(device, &[])?.flip(&[0])?.item()? == 0);
    expect_refusal(x.flip(&[0, 2]), &["flip", "dim 2"])?;
    expect_refusal(x.flip(&[1, -1]), &["flip", "twice"])
}

fn rolls(device: &Device) -> Result<()> {
    check(device, ("roll", &[("shift", &-40), ("dim", &1)]), [&[5, 33]; 2], |x, at| x.at(&[at[0], (at[1] + 40) % 33]))?;
    let x = counting(device, &[3])?;
    ensure!(x.roll(6, 0)?.to_vec()? == [0, 1, 2] && x.roll(isize::MIN, -1)?.to_vec()? == [2, 0, 1]);
    ensure!(x.slice(0, ..0)?.roll(1, 0)?.is_empty() && counting(device, &[])?.roll(1, 0)?.item()? == 0);
    expect_refusal(x.roll(1, 1), &["roll", "dim 1"])
}

fn triangles(device: &Device) -> Result<()> {
    check(device, ("tril", &[]), [&[2, 9, 7]; 2], |x, at| if at[2] <= at[1] { x.at(at) } else { 0.0 })?;
    check(
        device,
        ("triu", &[("diagonal", &-3)]),
        [&[9, 7]; 2],
        |x, at| if at[1] + 3 >= at[0] { x.at(at) } else { 0.0 },
    )?;
    let x = Tensor::full(device, &[2, 2], f32::NAN)?;
    ensure!(x.tril(i64::MIN)?.to_vec()? == [0.0; 4] && x.triu(usize::MAX)?.to_vec()? == [0.0; 4]);
    expect_refusal(x.flatten()?.tril(0), &["tril", "two dims"])
}

fn pads(device: &Device) -> Result<()> {
    let padded = |x: &Host, at: &[usize]| {
        if (1..8).contains(&at[2]) && at[1] < 2 { x.at(&[at[0], at[1] + 1, at[2] - 1]) } else { 1.0 }
    };
    check(device, ("pad", &[("pad", &"1,2,-1,3"), ("value", &1)]), [&[2, 3, 7], &[2, 5, 10]], padded)?;
    let x = counting(device, &[2])?;
    ensure!(x.slice(0, ..0)?.pad(&[1, 1], 7)?.to_vec()? == [7, 7] && x.pad(&[-2, 1], 7)?.to_vec()? == [7]);
    expect_refusal(x.pad(&[1], 0), &["pad", "pairs"])?;
    expect_refusal(x.pad(&[1; 4], 0), &["pad", "2 pairs"])?;
    expect_refusal(x.pad(&[-2, -1], 0), &["pad", "cuts more"])?;
    expect_refusal(x.pad(&[isize::MAX; 2], 0), &["pad", "too many elements"])
}

fn fills_by_a_mask(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let mask = Host::random(&mut rng, Bool, &[13]);
    TYPES.into_iter().try_for_each(|dtype| {
        let x = Host::random(&mut rng, dtype, &[3, 13]);
        let got = run_one(
            device,
            "masked_fill",
            &[("x", &x.upload(device)?), ("mask", &mask.upload(device)?)],
            &[("value", &1)],
        )?;
        expect_equal(&got, &Host::from_fn(dtype, &[3, 13], |at| if mask.at(at) == 1.0 { 1.0 } else { x.at(at) }))
    })
}

fn cross_products(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for dtype in [F32, Bf16, I64] {
        let (a, b) = (Host::random(&mut rng, dtype, &[2, 50, 3]), Host::random(&mut rng, dtype, &[50, 3]));
        let got =
            run_one(device, "cross", &[("a", &a.upload_as_view(device, &mut rng)?), ("b", &b.upload(device)?)], &[])?;
        let term =
            |at: &[usize], i: usize, j: usize| a.at(&[at[0], at[1], (at[2] + i) % 3]) * b.at(&[at[1], (at[2] + j) % 3]);
        expect_close(&got, &Host::from_fn(dtype, &[2, 50, 3], |at| term(at, 1, 2) - term(at, 2, 1)))?;
    }
    let (none, one) = (counting(device, &[0, 3])?, counting(device, &[3])?);
    ensure!(
        none.cross(&one)?.shape() == [0, 3]
            && one.cross(&counting(device, &[2, 3])?)?.to_vec()? == [0, 0, 0, -3, 6, -3]
    );
    let x = counting(device, &[2, 4])?;
    expect_refusal(x.cross(&x), &["cross", "end in 3"])
}

fn repeats(device: &Device) -> Result<()> {
    let x = counting(device, &[2, 1])?;
    let tiled = x.repeat(&[2, 2, 3])?;
    ensure!(tiled.shape() == [2, 4, 3] && tiled.to_vec()? == [0, 0, 0, 1, 1, 1].repeat(4));
    for counts in [[1, 1], [1, 2]] {
        x.repeat(&counts)?.fill(9)?;
    }
    ensure!(x.to_vec()? == [0, 1] && x.repeat(&[0, 2])?.shape() == [0, 2]);
    expect_refusal(x.repeat(&[2]), &["repeat", "2 dims"])?;
    expect_refusal(x.repeat(&[2, -1]), &["repeat", "negative"])
}

fn windows(device: &Device) -> Result<()> {
    let x = counting(device, &[6, 2])?;
    let windows = x.unfold(0, 3, 2)?;
    ensure!(windows.shape() == [2, 2, 3] && windows.to_vec()? == [0, 2, 4, 1, 3, 5, 4, 6, 8, 5, 7, 9]);
    expect_refusal(windows.fill(0), &["overlaps itself"])?;
    x.unfold(0, 1, 5)?.fill(-1)?;
    ensure!(x.select(1, 0)?.to_vec()? == [-1, 2, 4, 6, 8, -1] && x.unfold(-1, 0, usize::MAX)?.shape() == [6, 1, 0]);
    expect_refusal(x.unfold(1, 3, 1), &["unfold", "size 2"])?;
    expect_refusal(x.unfold(1, 1, 0), &["unfold", "step"])
}

fn diagonals(device: &Device) -> Result<()> {
    let x = counting(device, &[3, 4])?;
    for (diagonal, want) in [(0, &[0, 5, 10][..]), (2, &[2, 7]), (-2, &[8]), (4, &[]), (-9, &[])] {
        ensure!(x.diag(diagonal)?.to_vec()? == want, "diagonal {diagonal}");
    }
    let pair = Tensor::new(device, &[1, 2])?;
    ensure!(pair.diag(1)?.to_vec()? == [0, 1, 0, 0, 0, 2, 0, 0, 0]);
    ensure!(pair.diag(-1)?.to_vec()? == [0, 0, 0, 1, 0, 0, 0, 2, 0] && pair.slice(0, ..0)?.diag(-1)?.to_vec()? == [0]);
    expect_refusal(x.unsqueeze(0)?.diag(0), &["diag", "a vector or a matrix"])?;
    expect_refusal(pair.diag(i64::MAX), &["diag", "too many elements"])
}

fn outer_and_one_hot(device: &Device) -> Result<()> {
    let (a, b) = (Tensor::new(device, &[2, 1])?, counting(device, &[3])?);
    ensure!(a.outer(&b)?.shape() == [2, 3] && a.outer(&b)?.to_vec()? == [0, 2, 4, 0, 1, 2]);
    expect_refusal(a.outer(&b.unsqueeze(0)?), &["outer", "vectors"])?;
    let classes = a.unsqueeze(0)?.one_hot(3)?;
    ensure!(classes.shape() == [1, 2, 3] && classes.to_vec()? == [0, 0, 1, 0, 1, 0]);
    expect_refusal(a.one_hot(2)?.to_vec(), &["one_hot: index 2"])
}
