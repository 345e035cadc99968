use crate::support::*;

cases![casts_between_all_types, fills, permutes, concatenates, counts];

fn casts_between_all_types(device: &Device) -> Result<()> {
    let values = [0.0, 1.0, 1.9, 2049.0, 65520.0, 3e9, -1.9, -1e20, f64::INFINITY, f64::NAN];
    for from in supported(device, DType::ALL) {
        // Integer to integer wraps, which a reference in f64 does not.
        let x = Host::new(from, &[values.len()], values.map(|x| if from.is_float() { x } else { x.clamp(0.0, 1e9) }));
        let tensor = x.upload(device)?;
        for to in supported(device, DType::ALL) {
            let got = run_one(device, "cast", &[("x", &tensor)], &[("dtype", &to)])?;
            expect_equal(&got, &Host { dtype: to, ..x.clone() }).with_context(|| format!("{from} to {to}"))?;
        }
    }
    let wide = Tensor::from_slice(device, &[2], &[(1i64 << 32) + 7, -1])?;
    ensure!(wide.cast::<i32>()?.to_vec()? == [7, -1] && wide.cast::<u32>()?.to_vec()? == [7, u32::MAX]);
    Ok(())
}

fn fills(device: &Device) -> Result<()> {
    for dtype in supported(device, DType::ALL) {
        let got = run_one(device, "fill", &[], &[("shape", &"3,7"), ("value", &1), ("dtype", &dtype)])?;
        expect_equal(&got, &Host::from_fn(dtype, &[3, 7], |_| 1.0))?;
    }
    let scalar = run_one(device, "fill", &[], &[("shape", &""), ("value", &"-inf"), ("dtype", &"F32")])?;
    expect_equal(&scalar, &Host::new(F32, &[], [f64::NEG_INFINITY]))
}

fn permutes(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for dtype in supported(device, DType::ALL) {
        let x = Host::random(&mut rng, dtype, &[19, 3, 37]);
        let inputs = [("x", &x.upload(device)?)];
        let swapped = run_one(device, "transpose", &inputs, &[("dim0", &-1), ("dim1", &0)])?;
        expect_equal(&swapped, &Host::from_fn(dtype, &[37, 3, 19], |at| x.at(&[at[2], at[1], at[0]])))?;
        let rotated = run_one(device, "permute", &inputs, &[("dims", &"1,2,0")])?;
        expect_equal(&rotated, &Host::from_fn(dtype, &[3, 37, 19], |at| x.at(&[at[2], at[0], at[1]])))?;
    }
    let scalar = Tensor::full(device, &[], 7i32)?;
    ensure!(scalar.transpose(0, -1)?.item()? == 7);
    expect_refusal(scalar.transpose(0, 1), &["transpose", "rank 0"])
}

fn concatenates(device: &Device) -> Result<()> {
    let mut rng = Rng::with_seed(2);
    for dtype in supported(device, DType::ALL) {
        let (a, b) = (Host::random(&mut rng, dtype, &[3, 5]), Host::random(&mut rng, dtype, &[3, 2]));
        let got = run_one(device, "concat", &[("a", &a.upload(device)?), ("b", &b.upload(device)?)], &[("dim", &-1)])?;
        expect_equal(
            &got,
            &Host::from_fn(dtype, &[3, 7], |at| if at[1] < 5 { a.at(at) } else { b.at(&[at[0], at[1] - 5]) }),
        )?;
    }
    let x = Tensor::<i32>::arange(device, 3)?;
    ensure!(Tensor::concat(&[&x, &x.slice(0, ..0)?, &x.slice_step(0, .., 2)?], 0)?.to_vec()? == [0, 1, 2, 0, 2]);
    let stacked = Tensor::stack(&[&x, &Tensor::ones(device, &[3])?], -2)?;
    ensure!(stacked.shape() == [2, 3] && stacked.to_vec()? == [0, 1, 2, 1, 1, 1]);
    expect_refusal(Tensor::stack(&[&x, &stacked], 0), &["stack", "[3] and [2, 3]"])?;
    expect_refusal(Tensor::concat(&[&x, &x.unsqueeze(0)?], 0), &["concat", "[1, 3]"])?;
    expect_refusal(Tensor::concat(&[x][..0], 0), &["concat", "no tensors"])
}

fn counts(device: &Device) -> Result<()> {
    ensure!(Tensor::<i64>::arange(device, 1000)?.to_vec()?.into_iter().eq(0..1000));
    ensure!(
        Tensor::<f32>::arange(device, 3)?.to_vec()? == [0.0, 1.0, 2.0] && Tensor::<u32>::arange(device, 0)?.is_empty()
    );
    ensure!(Tensor::<i32>::eye(device, 2)?.to_vec()? == [1, 0, 0, 1] && Tensor::<i32>::eye(device, 0)?.is_empty());
    let nested = Tensor::new(device, &[[[true], [false]], [[false], [false]]])?;
    ensure!(nested.shape() == [2, 2, 1] && nested.to_vec()? == [true, false, false, false]);
    Ok(())
}
