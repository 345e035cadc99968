//! Each kernel, forced in turn.

use gpu_core::internal::with_knob;

use super::{laid_out, matmul, product, with_each_tile};
use crate::support::*;

cases![
    each_tile_with_vectors,
    each_tile_with_odd_sizes,
    each_type,
    split_sums,
    long_and_thin,
    sums_in_several_launches
];

fn check(device: &Device, dtype: DType, [m, k, n]: [usize; 3], layouts: usize) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    let (a, b) = (Host::random(&mut rng, dtype, &[m, k]), Host::random(&mut rng, dtype, &[k, n]));
    let got = matmul(device, &laid_out(device, &a, layouts & 1 != 0)?, &laid_out(device, &b, layouts & 2 != 0)?)?;
    expect_close(&got, &product(&a, &b)?).with_context(|| format!("{m} by {k} by {n}, layouts {layouts}"))
}

fn each_tile_with_vectors(device: &Device) -> Result<()> {
    with_each_tile(device, |_| [0, 3].into_iter().try_for_each(|layouts| check(device, F32, [132, 36, 140], layouts)))
}

fn each_tile_with_odd_sizes(device: &Device) -> Result<()> {
    with_each_tile(device, |tile| {
        let sizes = [[131, 35, 133], [3, 3, 3], [5, 17, 3]];
        sizes.into_iter().try_for_each(|sizes| check(device, F32, sizes, 1 + tile % 2))
    })
}

fn each_type(device: &Device) -> Result<()> {
    let dtypes = supported(device, &[F16, F64, Bf16]);
    with_each_tile(device, |tile| {
        let sizes = if tile < 3 { [35, 19, 37] } else { [36, 32, 40] };
        check(device, dtypes[tile % dtypes.len()], sizes, tile % 4)
    })
}

fn split_sums(device: &Device) -> Result<()> {
    with_each_tile(device, |_| with_knob("matmul_splits", 3, || check(device, F32, [20, 100, 24], 0)))
}

fn long_and_thin(device: &Device) -> Result<()> {
    check(device, F32, [70, 1433, 16], 0)?;
    check(device, F32, [45, 1000, 7], 3)
}

fn sums_in_several_launches(device: &Device) -> Result<()> {
    let in_stretches = |dtype| with_knob("matmul_stretch", 32, || check(device, dtype, [20, 100, 24], 0));
    with_knob("matmul_tile", 0, || [F32, F16].into_iter().try_for_each(in_stretches))
}
