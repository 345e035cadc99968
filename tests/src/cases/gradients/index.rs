//! Gathers, scatters, sorts and selections.

use gpu_ops::prelude::{Indexing, Reductions, Selection, Sorting};
use gpu_ops::{Reduce, grad};

use super::*;

cases![
    rules_match_finite_differences,
    equal_elements_share,
    only_the_duplicate_that_won_has_a_gradient,
    a_product_of_zeros_to_the_third_order,
    empty_tensors_and_scalars,
    refuses_what_would_lose_a_gradient,
];

pub fn samples() -> Vec<Sample> {
    let of = |op| sample(op).floats("x", &[4, 3]);
    let scatter = |op| of(op).indices("index", &[6, 2], 3).floats("src", &[7, 3]).set("dim", 0);
    let segments = |reduce| {
        sample("segment_reduce")
            .floats("src", &[6, 2])
            .indices("index", &[6], 3)
            .set("segments", 4)
            .set("reduce", reduce)
    };
    let reducing = ["sum", "mean", "prod", "max"].into_iter().flat_map(|reduce| {
        [true, false]
            .map(|include_self| scatter("scatter_reduce").set("reduce", reduce).set("include_self", include_self))
    });
    let list = |dtype, values: &[f64]| Host::new(dtype, &[values.len()], values.iter().copied());
    let zeros = sample("scatter_reduce").floats("x", &[2]).with("index", list(I64, &[0.0, 0.0, 0.0, 1.0, 1.0]));
    let others = [
        zeros
            .with("src", list(F64, &[0.0, 2.0, 0.0, 3.0, 0.0]))
            .set("dim", 0)
            .set("reduce", "prod")
            .set("include_self", true),
        of("gather").indices("index", &[6, 2], 4).set("dim", 0),
        of("index_select").indices("index", &[6], 4).set("dim", 0),
        sample("embedding").floats("weight", &[4, 3]).indices("index", &[2, 3], 4),
        of("repeat_interleave").indices("repeats", &[4], 3).set("dim", 0),
        of("index_add").indices("index", &[6], 4).floats("src", &[6, 3]).set("dim", 0),
        sample("scatter").floats("x", &[4]).with("index", list(I64, &[3.0, 1.0])).floats("src", &[3]).set("dim", 0),
        of("scatter_value").indices("index", &[6, 2], 3).set("dim", 0).set("value", 2),
        scatter("scatter_add"),
        of("sort").set("dim", 1),
        of("argsort").set("dim", 1),
        of("topk").set("dim", 1).set("k", 2),
        of("masked_select").mask("mask", &[2, 4, 3]),
        of("unique"),
        of("nonzero"),
        of("histogram").set("bins", 3).set("min", -1).set("max", 1),
        of("searchsorted").with("sorted", list(F64, &[-1.0, 0.5])),
    ];
    reducing.chain(["sum", "mean", "min"].map(segments)).chain(others).collect()
}

fn rules_match_finite_differences(device: &Device) -> Result<()> {
    check_samples(device, samples())
}

/// The zeros that segments start as take no share.
fn equal_elements_share(device: &Device) -> Result<()> {
    let (src, index) = (Tensor::new(device, &[0.0f32, -1.0, 0.0, 5.0])?, Tensor::new(device, &[0i64, 0, 0, 1])?);
    ensure!(grad(&src, |src| src.segment_reduce(&index, 3, Reduce::Max)?.sum(..))?.to_vec()? == [0.5, 0.0, 0.5, 1.0]);
    let x = Tensor::new(device, &[2.0f32, 5.0, 1.0])?;
    let (by_x, by_src) = grad((&x, &src), |(x, src)| x.scatter_reduce(0, &index, src, Reduce::Max, true)?.sum(..))?;
    ensure!(by_x.to_vec()? == [1.0, 0.5, 1.0] && by_src.to_vec()? == [0.0, 0.0, 0.0, 0.5]);
    ensure!(grad(&src, |src| src.unique()?.values.sum(..))?.to_vec()? == [0.5, 1.0, 0.5, 1.0]);
    Ok(())
}

fn only_the_duplicate_that_won_has_a_gradient(device: &Device) -> Result<()> {
    let (src, index) = (Tensor::new(device, &[1.0f32, 2.0, 4.0])?, Tensor::new(device, &[1i64, 0, 1])?);
    let x = Tensor::zeros(device, &[2])?;
    let (sum, by_src) = gpu_ops::value_and_grad(&src, |src| x.scatter(0, &index, src)?.sum(..))?;
    ensure!(sum.item()? == 6.0 && by_src.to_vec()? == [0.0, 1.0, 1.0]);
    Ok(())
}

fn a_product_of_zeros_to_the_third_order(device: &Device) -> Result<()> {
    let (src, index) = (Tensor::new(device, &[0.0f32, 0.0, 0.0, 5.0])?, Tensor::<i64>::zeros(device, &[4])?);
    let x = Tensor::ones(device, &[1])?;
    let first = |src: &Tensor<f32>| {
        grad(src, |src| x.scatter_reduce(0, &index, src, Reduce::Prod, true)?.sum(..))?.select(0, 0)
    };
    let third = grad(&src, |src| grad(src, first)?.select(0, 1))?;
    ensure!(third.to_vec()? == [0.0, 0.0, 5.0, 0.0], "the derivatives are {third}");
    Ok(())
}

fn empty_tensors_and_scalars(device: &Device) -> Result<()> {
    let (x, none) = (Tensor::new(device, &[1.0f32, 2.0])?, Tensor::<i64>::zeros(device, &[0])?);
    ensure!(grad(&x, |x| x.index_select(0, &none)?.sum(..))?.to_vec()? == [0.0; 2]);
    ensure!(grad(&x, |x| x.scatter_add(0, &none, x)?.sum(..))?.to_vec()? == [1.0; 2]);
    ensure!(grad(&x, |x| x.topk(0, 0)?.0.sum(..))?.to_vec()? == [0.0; 2]);
    ensure!(grad(&x, |x| x.masked_select(&Tensor::zeros(device, &[2])?)?.sum(..))?.to_vec()? == [0.0; 2]);
    let (scalar, zero) = (Tensor::full(device, &[], 5.0f32)?, Tensor::<i64>::zeros(device, &[])?);
    let twice = |x: &Tensor<f32>| x.scatter_add(0, &zero, &x.gather(0, &zero)?)?.sort(0).map(|(values, _)| values);
    ensure!(grad(&scalar, twice)?.item()? == 2.0);
    Ok(())
}

fn refuses_what_would_lose_a_gradient(device: &Device) -> Result<()> {
    let (x, index) = (Tensor::new(device, &[1.0f32, 2.0])?, Tensor::new(device, &[1i64, 0])?);
    let total = Tensor::zeros(device, &[2])?;
    let in_place = grad(&x, |x| total.scatter_add_in_place(0, &index, x).and_then(|()| total.sum(..)));
    expect_refusal(in_place, &["scatter_add", "no gradient rule"])?;
    ensure!(total.to_vec()? == [0.0; 2]);
    let changed =
        grad(&x, |x| x.index_select(0, &index).and_then(|picked| index.fill(0).and_then(|()| picked.sum(..))));
    expect_refusal(changed, &["index_select", "changed in place"])
}
