//! Histograms, and counts of integers.

use gpu_core::internal::with_knob;
use gpu_ops::prelude::Selection;

use crate::support::*;

cases![
    histogram_of_every_type_and_views,
    histogram_with_any_number_of_bins,
    histogram_at_the_edges_of_bins,
    histogram_leaves_out_what_has_no_bin,
    histogram_rounds_its_limits_to_the_type,
    histogram_refuses_bad_bins,
    bincount_of_every_type_and_size,
    bincount_reports_a_value_outside_the_bins,
];

fn tally(bins: usize, found: impl Iterator<Item = usize>) -> Host {
    let mut counts = vec![0.0; bins];
    found.for_each(|bin| counts[bin] += 1.0);
    Host::reference(I64, &[bins], counts)
}

fn check(device: &Device, (x, tensor): (&Host, &AnyTensor), bins: usize, min: f64, max: f64) -> Result<()> {
    let limits = Host::new(if x.dtype.is_float() { x.dtype } else { F64 }, &[2], [min, max]).data;
    let bin = |x: &f64| (((x - limits[0]) * bins as f64 / (limits[1] - limits[0])) as usize).min(bins - 1);
    let want = tally(bins, x.data.iter().filter(|&x| (limits[0]..=limits[1]).contains(x)).map(bin));
    let got = run_one(device, "histogram", &[("x", tensor)], &[("bins", &bins), ("min", &min), ("max", &max)])?;
    expect_equal(&got, &want).with_context(|| format!("{}{:?} in {bins} bins of {min}..{max}", x.dtype, x.shape))
}

fn histogram_of_every_type_and_views(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for (dtype, rank) in supported(device, NUMBERS).into_iter().zip(0..) {
        let shape = random_shape(&mut rng, rank, 6000);
        let x = Host::random(&mut rng, dtype, &shape);
        let (min, max) = if dtype.is_float() { (-1.5, 1.75) } else { (-7.0, 42.0) };
        check(device, (&x, &x.upload_as_view(device, &mut rng)?), 7 * rng.usize(1..9), min, max)?;
    }
    Ok(())
}

fn histogram_with_any_number_of_bins(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let x = Host::new(F32, &[20_003], (0..20_003).map(|_| f64::from(rng.u32(..1 << 17)) / 2.0 - 100.0));
    let tensor = x.upload(device)?;
    let counted = |bins| with_knob("lines_chunk_steps", 2, || check(device, (&x, &tensor), bins, 0.0, 32_768.0));
    [1, 256, 1023, 1024, 8192, 1 << 17].into_iter().try_for_each(counted)
}

fn histogram_at_the_edges_of_bins(device: &Device) -> Result<()> {
    let ranges =
        [(49, 0.0, 49.0), (10, 0.0, 1.0), (30, -0.3, 0.9), (7, 1e6, 1e6 + 1.0), (3, -3e38, 3e38), (9, 1e-35, 2e-35)];
    for (bins, min, max) in ranges {
        let edges = || (0..=bins).map(|edge| min + (max - min) * edge as f64 / bins as f64);
        let singles = edges().map(|edge| edge as f32).flat_map(|edge| [edge.next_down(), edge, edge.next_up()]);
        let doubles = edges().flat_map(|edge| [edge.next_down(), edge, edge.next_up()]);
        // Subnormals may count as 0.
        let is_kept = |x: &f64| *x == 0.0 || x.abs() >= f64::from(f32::MIN_POSITIVE);
        let values: Vec<_> = singles.map(f64::from).chain(doubles).filter(is_kept).collect();
        for dtype in supported(device, &[F32, F64]) {
            let x = Host::new(dtype, &[values.len()], values.iter().copied());
            check(device, (&x, &x.upload(device)?), bins, min, max)?;
        }
    }
    Ok(())
}

fn histogram_leaves_out_what_has_no_bin(device: &Device) -> Result<()> {
    let values = [0.0, -0.0, 4.0, f32::NAN, -1.0, 5.0, 3.5, f32::INFINITY, f32::NEG_INFINITY, 1e30, -1e30, 1e7, -2e7];
    ensure!(Tensor::from_slice(device, &[values.len()], &values)?.histogram(4, 0.0, 4.0)?.to_vec()? == [2, 0, 0, 2]);
    ensure!(Tensor::<f32>::zeros(device, &[3, 0])?.histogram(2, 0.0, 1.0)?.to_vec()? == [0, 0]);
    Ok(())
}

fn histogram_rounds_its_limits_to_the_type(device: &Device) -> Result<()> {
    for dtype in [F32, F16] {
        let x = Host::new(dtype, &[2], [0.7, 0.8]).upload(device)?;
        let got = run_one(device, "histogram", &[("x", &x)], &[("bins", &1), ("min", &0.7), ("max", &0.8)])?;
        expect_equal(&got, &Host::new(I64, &[1], [2.0]))?;
    }
    // Integers are not rounded, nor are their limits.
    let x = Tensor::new(device, &[1 << 24, (1 << 24) + 1, (1 << 24) + 2, (1 << 24) + 3])?;
    ensure!(x.histogram(2, 16_777_216.5, 16_777_218.5)?.to_vec()? == [1, 1]);
    Ok(())
}

fn histogram_refuses_bad_bins(device: &Device) -> Result<()> {
    let x = Tensor::<f32>::zeros(device, &[3])?;
    expect_refusal(x.histogram(0, 0.0, 1.0), &["histogram", "`bins` is 0"])?;
    expect_refusal(x.histogram(usize::MAX, 0.0, 1.0), &["histogram", "to 2147483648"])?;
    expect_refusal(x.histogram(4, 1.0, 1.0), &["histogram", "below `max`"])?;
    expect_refusal(x.histogram(4, f64::NAN, 1.0), &["histogram", "finite"])?;
    expect_refusal(x.histogram(4, f64::MIN, f64::MAX), &["histogram", "cannot cut"])?;
    expect_refusal(x.histogram(4, 1.0, 1.0 + 1e-12), &["histogram", "rounded to f32"])
}

fn bincount_of_every_type_and_size(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (dtype, shape, bins) in [(I64, [1, 9001], 703), (I32, [37, 50], 1), (U32, [3, 1000], 20_000), (I64, [0, 2], 0)]
    {
        let x = Host::random_indices(&mut rng, dtype, &shape, bins);
        let got = run_one(device, "bincount", &[("x", &x.upload_as_view(device, &mut rng)?)], &[("bins", &bins)])?;
        expect_equal(&got, &tally(bins, x.data.iter().map(|&bin| bin as usize)))?;
    }
    Ok(())
}

fn bincount_reports_a_value_outside_the_bins(device: &Device) -> Result<()> {
    for (bad, bins) in [(7i64, 7), (-1, 7), (1 << 32, 20_000), (0, 0)] {
        let counts = Tensor::from_slice(device, &[3], &[0, bad, 0])?.bincount(bins)?;
        expect_refusal(device.wait(), &["bincount", &bad.to_string()])?;
        expect_refusal(counts.to_vec(), &["bincount", &bad.to_string()])?;
        counts.raw().forget_faults();
        ensure!(counts.to_vec()?.iter().sum::<i64>() == if bins == 0 { 0 } else { 2 });
    }
    Ok(())
}
