//! Each collective, against what a rank works out on the host from everyone's inputs.

use gpu_auto::Auto;
use gpu_ops::prelude::*;
use gpu_ops::{bf16, f16};

use crate::{Comm, Floats, assert_close, assert_fails};

const WIDTH: usize = 3;

type Fold = fn(f32, f32) -> f32;

/// A rank's elements: from 0 to 4, so that their sums and products are exact in every type.
fn elements(rank: usize, rows: usize) -> Vec<f32> {
    (0..rows * WIDTH).map(|at| ((at * at + 3 * at * rank + rank) % 5) as f32).collect()
}

/// Uneven, and for some ranks none.
fn rows_between(from: usize, to: usize) -> usize {
    (2 * from + to + 2) % 3 * (1 + to)
}

pub fn values(comm: &Comm) -> Result<()> {
    values_of::<f32>(comm)?;
    values_of::<f16>(comm)?;
    values_of::<bf16>(comm)?;
    values_of::<i32>(comm)?;
    values_of::<i64>(comm)?;
    values_of::<u32>(comm)?;
    values_of::<bool>(comm)?;
    if comm.device().info().target.f64 { values_of::<f64>(comm) } else { Ok(()) }
}

fn values_of<T: Element>(comm: &Comm) -> Result<()> {
    let (rank, ranks, dtype) = (comm.rank(), comm.ranks(), T::DTYPE);
    // A view that starts at an odd place.
    let own = |rows: usize| {
        let padded =
            Tensor::from_slice(&comm.device(), &[rows + 1, WIDTH], &[vec![0.0; WIDTH], elements(rank, rows)].concat())?;
        padded.cast::<T>()?.slice(0, 1..)
    };
    let check = |what: &str, given: Tensor<Auto, T>, expected: &[f32]| {
        assert_eq!(given.shape(), [expected.len() / WIDTH, WIDTH], "{what} of {dtype}");
        let expected = Tensor::new(&comm.device(), expected)?.cast::<T>()?;
        assert_eq!(given.to_vec()?, expected.to_vec()?, "{what} of {dtype}");
        Result::<_>::Ok(())
    };

    for rows in [0, 1, 7] {
        let folds: [(_, Fold); 4] = [
            (Reduce::Sum, |a, b| a + b),
            (Reduce::Prod, |a, b| a * b),
            (Reduce::Min, f32::min),
            (Reduce::Max, f32::max),
        ];
        for (reduce, fold) in folds {
            let folded = |a: Vec<f32>, b: Vec<f32>| a.iter().zip(b).map(|(&a, b)| fold(a, b)).collect();
            let (all, share) = ((0..ranks).map(|rank| elements(rank, rows)).reduce(folded).unwrap(), comm.share(rows));
            check("all_reduce", comm.all_reduce(&own(rows)?, reduce)?, &all)?;
            check(
                "reduce_scatter",
                comm.reduce_scatter(&own(rows)?, reduce)?,
                &all[share.start * WIDTH..share.end * WIDTH],
            )?;
        }
        check("broadcast", comm.broadcast(&own(rows)?, rows % ranks)?, &elements(rows % ranks, rows))?;
    }
    for to in 0..2 {
        let all: Vec<_> = (0..ranks).flat_map(|from| elements(from, rows_between(from, to))).collect();
        check("all_gather", comm.all_gather(&own(rows_between(rank, to))?)?, &all)?;
    }

    let sends = |from| Vec::from_iter((0..ranks).map(|to| rows_between(from, to)));
    let (received, counts) = comm.all_to_all(&own(sends(rank).iter().sum())?, &sends(rank))?;
    assert_eq!(counts, Vec::from_iter((0..ranks).map(|from| rows_between(from, rank))));
    let part = |from| {
        elements(from, sends(from)[..=rank].iter().sum()).split_off(sends(from)[..rank].iter().sum::<usize>() * WIDTH)
    };
    check("all_to_all", received, &Vec::from_iter((0..ranks).flat_map(part)))?;
    check("all_to_all", comm.all_to_all(&own(0)?, &vec![0; ranks])?.0, &[])?;
    comm.barrier()
}

pub fn edges(comm: &Comm) -> Result<()> {
    let (device, rank, ranks) = (comm.device(), comm.rank(), comm.ranks());
    let of_last = |last: f32, others: f32| Tensor::new(&device, &[if rank == ranks - 1 { last } else { others }]);
    for reduce in [Reduce::Sum, Reduce::Mean, Reduce::Min, Reduce::Max] {
        assert!(comm.all_reduce(&of_last(f32::NAN, 1.0)?, reduce)?.item()?.is_nan());
    }
    // Adding 1 to 256 changes nothing in bf16, so this sum must round only once.
    let sum = comm.all_reduce(&of_last(256.0, 1.0)?.cast::<bf16>()?, Reduce::Sum)?.item()?;
    assert_eq!(sum, bf16::from_f32(255.0 + ranks as f32));
    let sum = comm.all_reduce(&Tensor::new(&device, &[(1i64 << 60) + 1])?, Reduce::Sum)?.item()?;
    assert_eq!(sum, ((1i64 << 60) + 1).wrapping_mul(ranks as i64));

    let number = Tensor::full(&device, &[], rank as f32)?;
    assert_eq!(comm.all_gather(&number)?.to_vec()?, Vec::from_iter((0..ranks).map(|rank| rank as f32)));
    for is_deterministic in [true, false] {
        device.set_deterministic(is_deterministic);
        let mean = comm.all_reduce(&number, Reduce::Mean)?;
        assert_eq!((mean.shape(), mean.item()?), (&[][..], (ranks - 1) as f32 / 2.0));
    }
    let count = if rank == ranks - 1 { 5 } else { 0 };
    assert_eq!(comm.mean(&of_last(7.0, f32::NAN)?, count)?.item()?, 7.0);
    assert!(comm.mean(&of_last(f32::NAN, f32::NAN)?, 0)?.item()?.is_nan());

    // Long enough for the libraries' protocols for large messages, and not contiguous.
    let long = Tensor::<_, i32>::arange(&device, 300_000)?.reshape(&[1000, 300])?.t()?;
    assert!(comm.all_reduce(&long, Reduce::Sum)?.eq(&(&long * ranks as i32)?)?.all(..)?.item()?);

    assert_fails(comm.all_reduce(&long, Reduce::Mean), &["a mean takes floats"]);
    assert_fails(comm.broadcast(&long, ranks), &["`root` is"]);
    assert_fails(comm.reduce_scatter(&number, Reduce::Sum), &["no dims"]);
    assert_fails(comm.all_to_all(&long, &vec![usize::MAX; ranks]), &["the counts add up to"]);
    assert_fails(
        comm.all_reduce(&Floats::ones(&Auto::open_backend("cpu", 0)?, &[1])?, Reduce::Sum),
        &["different devices"],
    );
    comm.barrier()
}

/// Each rank's loss is a function of its result. The reference has all ranks' inputs, and sums all their losses.
pub fn gradients(comm: &Comm) -> Result<()> {
    type Collective<'a> = &'a dyn Fn(&Floats) -> Result<Floats>;
    type Reference<'a> = &'a dyn Fn(&[Floats], usize) -> Result<Floats>;
    let (device, rank, ranks) = (comm.device(), comm.rank(), comm.ranks());
    let loss = |y: Floats, rank: usize| {
        let weights = Floats::arange(&device, y.len())?.reshape(y.shape())?;
        map((&y, &weights), |y, weight| (y * 0.1 + weight + rank as f32).sin())?.sum(..)
    };
    let check = |what: &str, rows: &dyn Fn(usize) -> usize, collective: Collective<'_>, reference: Reference<'_>| {
        let input = |rank| Tensor::from_slice(&device, &[rows(rank), WIDTH], &elements(rank, rows(rank)));
        let all: Vec<_> = (0..ranks).map(input).collect::<Result<_>>()?;
        let total = |losses: Vec<Floats>| Tensor::stack(&Vec::from_iter(&losses), 0)?.sum(..);
        let first = |x: &Floats| grad(x, |x| loss(collective(x)?, rank));
        let all_first = |all: &Vec<Floats>| {
            grad(all, |all| total((0..ranks).map(|rank| loss(reference(all, rank)?, rank)).collect::<Result<_>>()?))
        };
        assert_close(what, &first(&all[rank])?.to_vec()?, &all_first(&all)?[rank].to_vec()?);
        let second = grad(&all[rank], |x| loss(first(x)?, rank))?;
        let all_second = grad(&all, |all| {
            total(all_first(all)?.into_iter().zip(0..).map(|(y, rank)| loss(y, rank)).collect::<Result<_>>()?)
        })?;
        assert_close(&format!("{what}, twice"), &second.to_vec()?, &all_second[rank].to_vec()?);
        Result::<_>::Ok(())
    };
    let stacked = |all: &[Floats]| Tensor::stack(&Vec::from_iter(all), 0);
    let (even, uneven) = (&|_| 2, &|rank| rows_between(rank, 0));

    check("sum", even, &|x| comm.all_reduce(x, Reduce::Sum), &|all, _| stacked(all)?.sum(0))?;
    check("mean", even, &|x| comm.all_reduce(x, Reduce::Mean), &|all, _| stacked(all)?.mean(0))?;
    check("prod", even, &|x| comm.all_reduce(x, Reduce::Prod), &|all, _| stacked(all)?.prod(0))?;
    check("max", even, &|x| comm.all_reduce(x, Reduce::Max), &|all, _| stacked(all)?.max(0))?;
    let share = |rank: usize| if ranks == 1 { 0..2 } else { rank.min(2)..(rank + 1).min(2) };
    check("reduce_scatter", even, &|x| comm.reduce_scatter(x, Reduce::Min), &|all, rank| {
        stacked(all)?.min(0)?.slice(0, share(rank))
    })?;
    check("broadcast", even, &|x| comm.broadcast(x, ranks - 1), &|all, _| Ok(all[ranks - 1].clone()))?;
    let joined = |all: &[Floats]| Tensor::concat(&Vec::from_iter(all), 0);
    check("all_gather", uneven, &|x| comm.all_gather(x), &|all, _| joined(all))?;
    check("weighted mean", uneven, &|x| comm.mean(&x.mean(..)?, x.len()), &|all, _| joined(all)?.mean(..))?;
    let sends = |from| Vec::from_iter((0..ranks).map(|to| rows_between(from, to)));
    check("all_to_all", &|from| sends(from).iter().sum(), &|x| Ok(comm.all_to_all(x, &sends(rank))?.0), &|all, to| {
        let part =
            |from: usize| all[from].slice(0, sends(from)[..to].iter().sum::<usize>()..sends(from)[..=to].iter().sum());
        joined(&(0..ranks).map(part).collect::<Result<Vec<_>>>()?)
    })
}
