//! Seeded random programs give the same bits and the same errors when replayed as when run.

use gpu_core::internal::{Any, RawTensor, map_one, map_raw, map_raw_into};
use gpu_core::{DeviceKind, ErrorKind, Result as Outcome};
use gpu_ir::{Var, when};

use crate::support::*;

cases![
    replays_give_the_bits_that_running_gives,
    replays_choose_the_same_of_two_nans_or_zeros,
    a_nan_that_is_only_moved_keeps_its_bits
];

const OPS: usize = 24;
/// Every tensor from outside has a multiple of this many rows, which indices stay below.
const ROWS: usize = 4;

/// The tensors from outside.
struct State {
    tensors: Vec<RawTensor>,
    index: RawTensor,
}

impl State {
    fn new(device: &Device, seed: u64) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let (rows, columns) = (ROWS * rng.usize(1..6), [1, 3, 4, 16, 20, 130][rng.usize(..6)]);
        let floats: Vec<_> = FLOATS.iter().copied().filter(|&dtype| dtype != F64 || device.info().target.f64).collect();
        let dtype = [F32, floats[rng.usize(..floats.len())]][rng.usize(..2)];
        let shapes: [&[usize]; 5] = [&[rows, columns], &[rows, columns], &[columns, rows], &[columns], &[rows, 1]];
        let has_odd_values = rng.u8(..3) == 0;
        let tensor = |shape: &&[usize]| {
            let mut bytes = Host::random(&mut rng, dtype, shape).bytes();
            for element in bytes.chunks_mut(dtype.size()).filter(|_| has_odd_values) {
                // Any bits; a NaN with a payload; a negative zero.
                match (rng.u8(..16), element) {
                    (0, element) => element.fill_with(|| rng.u8(..)),
                    (1, [.., high, top]) => (*high, *top) = (*high | 0xf8, *top | 0x7f),
                    (2, [low @ .., top]) => (low.fill(0), *top = 0x80).0,
                    _ => {}
                }
            }
            RawTensor::from_bytes(device.runtime(), dtype, shape, &bytes)
        };
        let tensors = shapes.iter().map(tensor).collect::<Outcome<_>>()?;
        Ok(Self { tensors, index: RawTensor::zeros(device.runtime(), I64, &[ROWS])? })
    }
}

struct Program<'a> {
    device: &'a Device,
    rng: Rng,
    live: Vec<RawTensor>,
    index: &'a RawTensor,
}

impl Program<'_> {
    /// Gives the tensors that it leaves alive.
    fn run(device: &Device, state: &State, seed: u64) -> Outcome<Vec<RawTensor>> {
        let mut program =
            Program { device, rng: Rng::with_seed(seed), live: state.tensors.clone(), index: &state.index };
        for _ in 0..OPS {
            match program.step() {
                Ok(results) => program.live.extend(results),
                // Operands that do not fit each other are refused alike both times.
                Err(error) if error.kind() == ErrorKind::InvalidInput => {}
                Err(error) => return Err(error),
            }
        }
        let Program { mut rng, mut live, .. } = program;
        let last = live.pop();
        Ok(live.into_iter().filter(|_| rng.u8(..4) == 0).chain(last).collect())
    }

    /// Mostly a recent one, and often a view of it.
    fn operand(&mut self) -> Outcome<RawTensor> {
        let (rng, count) = (&mut self.rng, self.live.len());
        let x = &self.live[if rng.u8(..3) > 0 { count - 1 - rng.usize(..2) } else { rng.usize(..count) }];
        let (dim, choice) = (rng.usize(..2), rng.u8(..20));
        let Some(&size) = x.shape().get(dim) else { return Ok(x.clone()) };
        match choice {
            0 => x.transpose(0, -1),
            1 => x.slice(dim as isize, rng.usize(..size), size, rng.usize(1..3)),
            2 => x.slice(dim as isize, 0, size.div_ceil(2), 1),
            3 => x.select(dim as isize, rng.usize(..size)),
            4 => x.reshape(&x.shape().iter().rev().copied().collect::<Vec<_>>()),
            _ => Ok(x.clone()),
        }
    }

    fn formula(&mut self) -> impl Fn(Any, Any) -> Any + use<> {
        let (choice, number) = (self.rng.u8(..10), [0.0, -0.0, 1.0, -1.0, 0.3, 1e4][self.rng.usize(..6)]);
        move |a: Any, b: Any| {
            let ty = if a.ty().is_float() { a.ty() } else { F32.register() };
            let (a, b) = (a.cast_to(ty), b.cast_to(ty));
            match choice {
                0 => a + b,
                1 => a - b,
                2 | 3 => a * b,
                4 => a * number,
                5 => a + number,
                6 => -a,
                7 => a.lt(b).select(a, b),
                8 => a.abs().sqrt(),
                _ => a.tanh(),
            }
        }
    }

    fn step(&mut self) -> Outcome<Vec<RawTensor>> {
        let (a, b, f, g) = (self.operand()?, self.operand()?, self.formula(), self.formula());
        let (dtype, dim) = ([F32, F16, Bf16, I32, Bool][self.rng.usize(..5)], ["0", "-1"][self.rng.usize(..2)]);
        match self.rng.u8(..20) {
            0..=3 => map_raw(&[&a], &[a.dtype()], |x| vec![f(x[0], x[0])]),
            4..=8 => map_raw(&[&a, &b], &[a.dtype()], |x| vec![f(x[0], x[1])]),
            9 => map_raw(&[&a, &b], &[a.dtype(), dtype], |x| vec![f(x[0], x[1]), g(x[1], x[0])]),
            10 | 11 => map_raw_into(&[&a], &[&a, &b], |x| vec![f(x[0], x[1])]).map(|()| Vec::new()),
            12 => a.copy_from(&b).map(|()| Vec::new()),
            13 => Ok(vec![RawTensor::full(a.runtime(), a.dtype(), a.shape(), Any::number(a.dtype().register(), 2))?]),
            14..=16 => {
                let op = ["sum", "sum", "max", "argmax", "var"][self.rng.usize(..5)];
                let parameters = [("keepdim", "true"), ("dim", dim)];
                let given = self.rng.usize(1..=2);
                by_name(self.device, op, &[("x", &a)], &parameters[..given])
            }
            17 => by_name(self.device, "index_select", &[("x", &a), ("index", self.index)], &[("dim", "0")]),
            18 => by_name(self.device, "matmul", &[("a", &a), ("b", &a.transpose(0, -1)?)], &[]),
            _ => by_name(self.device, "matmul", &[("a", &a), ("b", &b)], &[]),
        }
    }
}

fn by_name(
    device: &Device,
    op: &str,
    inputs: &[(&str, &RawTensor)],
    parameters: &[(&str, &str)],
) -> Outcome<Vec<RawTensor>> {
    let tensors: Vec<_> = inputs.iter().map(|(_, tensor)| AnyTensor::from_raw((*tensor).clone())).collect();
    let inputs: Vec<_> = inputs.iter().map(|&(name, _)| name).zip(&tensors).collect();
    let results = gpu_ops::registry::find(op)?.run(device, &inputs, parameters)?;
    Ok(results.iter().map(|result| result.raw().clone()).collect())
}

fn contents(state: &State, results: &[RawTensor]) -> Vec<Result<Vec<u8>, ErrorKind>> {
    state.tensors.iter().chain(results).map(|tensor| tensor.to_bytes().map_err(|error| error.kind())).collect()
}

fn compare(device: &Device, seed: u64) -> Result<()> {
    let (run, recorded) = (State::new(device, seed)?, State::new(device, seed)?);
    let (recording, results) = device.record(|| Program::run(device, &recorded, seed))?;
    // Each round starts from other values. The second has a bad index, and the third must be rid of it.
    for (round, index) in (1..).zip([[3, 0, 1, 1], [0, 1000, 2, 2], [1i64, 2, 3, 0]]) {
        let fresh = State::new(device, seed)?;
        for state in [&run, &recorded] {
            state.index.copy_from_slice(&index)?;
            for (tensor, fresh) in state.tensors.iter().zip(&fresh.tensors) {
                map_raw_into(&[tensor], &[fresh], |x| vec![x[0].lt(1).select(x[0] * round, x[0])])?;
            }
        }
        let want = contents(&run, &Program::run(device, &run, seed)?);
        recording.replay()?;
        let got = contents(&recorded, &results);
        let wrong = got.iter().zip(&want).position(|(got, want)| got != want);
        ensure!(wrong.is_none(), "in round {round}, {:?}", wrong.map(|at| (at, &got[at], &want[at])));
        // A bad index whose result was dropped is still to be reported.
        _ = device.wait();
    }
    Ok(())
}

fn replays_give_the_bits_that_running_gives(device: &Device) -> Result<()> {
    // Each program has dozens of new kernels to compile.
    let few = if device.info().kind == DeviceKind::Software { 2 } else { 8 };
    let programs = if sample::is_sampled() { few } else { 8 * few };
    (0..programs).try_for_each(|seed| compare(device, seed).with_context(|| format!("program {seed}")))
}

/// Each is a NaN with a sign and payload of its own, or else each is a zero of either sign.
fn ties(device: &Device, dtype: DType, shape: &[usize], rng: &mut Rng, are_nans: bool) -> Outcome<RawTensor> {
    let mut bytes = vec![0; shape.iter().product::<usize>() * dtype.size()];
    for element in bytes.chunks_mut(dtype.size()) {
        let last = element.len() - 1;
        if are_nans {
            element.fill_with(|| rng.u8(..));
            (element[last - 1], element[last]) = (element[last - 1] | 0xf8, 0x7f);
        }
        element[last] |= rng.u8(..2) << 7;
    }
    RawTensor::from_bytes(device.runtime(), dtype, shape, &bytes)
}

/// IEEE 754 lets a compiler swap the operands, and with them which of the two comes out.
fn replays_choose_the_same_of_two_nans_or_zeros(device: &Device) -> Result<()> {
    let all = |x: &[Any]| vec![x[0] + x[1], x[0] * x[1], x[0].fma(x[1], x[1]), x[0].max(x[1]), x[1].min(x[0])];
    let bytes = |tensors: &[RawTensor]| tensors.iter().map(RawTensor::to_bytes).collect::<Outcome<Vec<_>>>();
    for dtype in supported(device, &[F32, F64]) {
        for (are_nans, other) in [(true, [1, 1]), (true, [16, 16]), (false, [1, 1]), (false, [16, 16])] {
            let mut rng = Rng::with_seed(1);
            let a = ties(device, dtype, &[16, 16], &mut rng, are_nans)?;
            let b = ties(device, dtype, &other, &mut rng, are_nans)?;
            let negated = |x: &RawTensor| map_one(&[x], dtype, |x| -x[0]);
            let run = || {
                let pairs = map_raw(&[&negated(&a)?, &b], &[dtype; 5], all)?;
                let mut results = pairs.iter().map(negated).collect::<Outcome<Vec<_>>>()?;
                for op in ["sum", "max"] {
                    let terms = map_one(&[&a, &b], dtype, |x| x[0] * x[1])?;
                    results.extend(by_name(device, op, &[("x", &terms)], &[("dim", "-1")])?);
                }
                let product = by_name(device, "matmul", &[("a", &a), ("b", &a)], &[])?;
                results.push(map_one(&[&product[0], &b], dtype, |x| x[0] + x[1])?);
                Ok(results)
            };
            let want = bytes(&run()?)?;
            let (recording, results) = device.record(run)?;
            recording.replay()?;
            let wrong = bytes(&results)?.iter().zip(&want).position(|(got, want)| got != want);
            ensure!(wrong.is_none(), "{dtype} with {other:?}, NaNs: {are_nans}: result {wrong:?} differs");
        }
    }
    Ok(())
}

fn a_nan_that_is_only_moved_keeps_its_bits(device: &Device) -> Result<()> {
    for dtype in supported(device, &[F32, F64]) {
        let nans = ties(device, dtype, &[64], &mut Rng::with_seed(2), true)?;
        let moved = map_raw(&[&nans], &[dtype; 2], |x| {
            let (never, square) = (x[0].lt(0), x[0] * x[0]);
            let variable = Var::new(x[0]);
            when(never, || variable.set(square));
            vec![never.select(square, x[0]), variable.get()]
        })?;
        for moved in moved {
            ensure!(moved.to_bytes()? == nans.to_bytes()?, "in {dtype}");
        }
    }
    Ok(())
}
