use gpu_core::internal::with_knob;

use super::check;
use crate::support::*;

cases![every_op_and_type, tall_wide_and_tiny, random_views_and_dims, long_lines_take_several_passes, many_workgroups];

const OPS: &[(&str, &[DType])] = &[
    ("sum", NUMBERS),
    ("mean", FLOATS),
    ("prod", NUMBERS),
    ("min", NUMBERS),
    ("max", NUMBERS),
    ("logsumexp", FLOATS),
    ("var", FLOATS),
    ("std", &[F32]),
    ("norm", FLOATS),
    ("argmin", NUMBERS),
    ("argmax", NUMBERS),
    ("any", &[Bool]),
    ("all", &[Bool]),
];

/// Values for which the op's result depends on where few of them are, and stays in range.
fn input(rng: &mut Rng, op: &str, dtype: DType, shape: &[usize]) -> Host {
    let count = shape.iter().product::<usize>();
    let rarely = |rng: &mut Rng| rng.usize(..count) < 8;
    match op {
        "prod" => Host::new(dtype, shape, (0..count).map(|_| if rarely(rng) { 2.5 } else { 1.0 })),
        "any" | "all" => Host::new(dtype, shape, (0..count).map(|_| f64::from(rarely(rng) == (op == "any")))),
        _ => Host::random(rng, dtype, shape),
    }
}

fn every_op_and_type(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for &(op, dtypes) in OPS {
        for (dtype, dim) in supported(device, dtypes).into_iter().zip([1, 0, 1, 0, 0, 1, 1]) {
            let x = input(&mut rng, op, dtype, &[20, 48]);
            check(device, op, (&x, &x.upload(device)?), &[dim])?;
        }
    }
    Ok(())
}

fn tall_wide_and_tiny(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let shapes: [&[usize]; 8] = [&[], &[1], &[3], &[5003], &[3001, 3], &[3, 4100], &[300, 132], &[5, 103, 7]];
    for shape in shapes {
        let x = Host::random(&mut rng, F32, shape);
        let tensor = x.upload(device)?;
        check(device, "sum", (&x, &tensor), &(0..shape.len()).collect::<Vec<_>>())?;
        (0..shape.len()).try_for_each(|dim| check(device, "argmax", (&x, &tensor), &[dim]))?;
    }
    Ok(())
}

fn random_views_and_dims(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(3);
    for (&(op, dtypes), rank) in OPS.iter().cycle().zip((1..=8).cycle()).take(22) {
        let dtype = rng.choice(supported(device, dtypes)).context("a type")?;
        let (shape, surely) = (random_shape(&mut rng, rank, 3000), rng.usize(..rank));
        let dims: Vec<_> = (0..rank).filter(|&dim| dim == surely || rng.bool()).collect();
        let x = input(&mut rng, op, dtype, &shape);
        check(device, op, (&x, &x.upload_as_view(device, &mut rng)?), &dims)?;
    }
    Ok(())
}

/// Small steps and chunks stand in for lines of many millions.
fn long_lines_take_several_passes(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(4);
    let shapes: [&[usize]; 2] = [&[9001], &[70, 128]];
    for (op, dtype) in [("mean", F16), ("var", F32), ("prod", F32), ("logsumexp", F32), ("argmin", I32), ("any", Bool)]
    {
        for shape in shapes {
            let x = input(&mut rng, op, dtype, shape);
            let run = || check(device, op, (&x, &x.upload(device)?), &[0]);
            with_knob("lines_elements", 2, || with_knob("lines_chunk_steps", 2, run))?;
        }
    }
    Ok(())
}

fn many_workgroups(device: &Device) -> Result<()> {
    let (rows, width) = (66_000, device.info().target.subgroup_size.max(4) as usize);
    let column = Host::new(I32, &[rows, 1], (0..rows).map(|row| row as f64));
    let x = AnyTensor::from_raw(column.upload(device)?.raw().expand(&[rows, width])?);
    let sum = || run_one(device, "sum", &[("x", &x)], &[("dim", &1)]);
    let got = with_knob("lines_workgroup", width, || with_knob("lines_elements", 1, sum))?;
    expect_equal(&got, &Host::new(I64, &[rows], column.data.iter().map(|row| row * width as f64)))
}
