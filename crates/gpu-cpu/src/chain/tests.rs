//! Seeded random arithmetic, in each of the host's sets of instructions, against plain Rust.

use fastrand::Rng;
use gpu_core::internal::{Const, Grid, Launch, Out, Runtime};
use gpu_core::{Device, Tensor};
use gpu_ir::{Value, Var, local_id, subgroup, when};

use crate::driver::Interpreter;
use crate::vectors::level_within;
use crate::{Cpu, HOST};

/// Not a whole number of strips.
const LANES: usize = 96;
const INPUTS: usize = 8;
const STEPS: usize = 300;
const EDGES: [u32; 10] = [0, 1, 31, 1 << 31, u32::MAX, 0x7F80_0000, 0xFF80_0000, 0x7FC0_0000, 0x7F80_0001, 0x3F80_0000];

type Word = Value<u32>;
/// An op in a kernel, and on the host.
type Op = (fn([Word; 3]) -> Word, fn([u32; 3]) -> u32);

/// Hosts may differ in which NaN or zero they give.
fn settled(x: Value<f32>) -> Word {
    x.is_nan().select(Value::from(7u32), (x + 0.0).bitcast())
}

fn settled_bits(x: f32) -> u32 {
    if x.is_nan() { 7 } else { (x + 0.0).to_bits() }
}

/// Rust's `min` and `max` may give NaN for a signalling one.
fn quiet(x: f32) -> f32 {
    if x.is_nan() { f32::NAN } else { x }
}

macro_rules! ops {
    ($($ty:ty: $finish:expr, $finish_on_host:expr => { $(|$($x:ident),+| $kernel:expr => $host:expr;)+ })+) => {
        &[$($((
            |words| {
                let [$($x,)+ ..] = words.map(Word::bitcast::<$ty>);
                $finish($kernel)
            },
            |words| {
                let [$($x,)+ ..] = words.map(bytemuck::cast::<u32, $ty>);
                $finish_on_host($host)
            },
        ),)+)+]
    };
}

macro_rules! all_ops {
    ($($ty:ty),+) => { ops! {
        u32: Word::from, u32::from => {
            |a, b| a + b => a.wrapping_add(b);
            |a, b| a - b => a.wrapping_sub(b);
            |a, b| a * b => a.wrapping_mul(b);
            |a, b| a & b => a & b;
            |a, b| a | b => a | b;
            |a, b| !a ^ b => !a ^ b;
            |a, b| a << b => a.wrapping_shl(b);
            |a, b| a >> b => a.wrapping_shr(b);
            |a, b| a.min(b) => a.min(b);
            |a, b| a.max(b) => a.max(b);
            |a, b| ((a.cast::<u64>() * b.cast::<u64>()) >> 32u32).cast::<u32>() => ((u64::from(a) * u64::from(b)) >> 32) as u32;
            |a, b| (a.cast::<u64>() * b.cast::<u64>()).cast::<u32>() => a.wrapping_mul(b);
            |a, b, c| (a & 1).eq(1).select(b, c) => if a & 1 == 1 { b } else { c };
            |a, b| {
                let variable = Var::<u32>::new(b);
                when((a & 2).eq(0), || variable.update(|old| old + a));
                variable.get()
            } => if a & 2 == 0 { b.wrapping_add(a) } else { b };
        }
        i32: Value::<i32>::bitcast, i32::cast_unsigned => {
            |a, b| a >> b.bitcast::<u32>() => a.wrapping_shr(b as u32);
            |a, b| a.min(b) => a.min(b);
            |a, b| a.max(b) => a.max(b);
        }
        f32: settled, settled_bits => {
            |a, b| -a + b.abs() => -a + b.abs();
            |a, b| a - b => a - b;
            |a, b| a * b => a * b;
            |a, b| a / b => a / b;
            |a, b| a.min(b) => quiet(a).min(quiet(b));
            |a, b| a.max(b) => quiet(a).max(quiet(b));
            |a, b, c| a.fma(b, c) => a.mul_add(b, c);
        }
        $($ty: Value::<$ty>::bitcast, bytemuck::cast => {
            |a, b, c| a.eq(b).select(c, a) => if a == b { c } else { a };
            |a, b, c| a.ne(b).select(b, c) => if a != b { b } else { c };
            |a, b, c| a.lt(b).select(c, b) => if a < b { c } else { b };
            |a, b, c| a.le(b).select(a, c) => if a <= b { a } else { c };
        })+
    }};
}

const OPS: &[Op] = all_ops!(u32, i32, f32);

/// For each step its op and its operands among the earlier values. An op past the last is a shuffle.
fn program(seed: u64) -> Vec<(usize, [usize; 3])> {
    let rng = &mut Rng::with_seed(seed);
    // Near ones stay in registers, and far ones are spilled.
    let operand =
        |rng: &mut Rng, count: usize| count - 1 - rng.usize(..[2, 12, count][rng.clone().usize(..3)].min(count));
    (INPUTS..INPUTS + STEPS).map(|count| (rng.usize(..OPS.len() + 5), [(); 3].map(|()| operand(rng, count)))).collect()
}

/// Most values are never stored.
fn is_kept(value: usize) -> bool {
    value.is_multiple_of(3)
}

#[test]
fn every_instruction_set_agrees_with_plain_rust() {
    for (seed, bits) in (0..20).flat_map(|seed| [128, 256, 512].map(|bits| (seed, bits))) {
        let rng = &mut Rng::with_seed(seed);
        let mut number = || match rng.usize(..3) {
            0 => EDGES[rng.usize(..EDGES.len())],
            1 => rng.u32(..),
            _ => (rng.f32() * 8.0 - 4.0).to_bits(),
        };
        let inputs: Vec<_> = (0..INPUTS * LANES).map(|_| number()).collect();
        // Every other input is uniform.
        let of_input = |input: usize| (0..LANES).map(|lane| inputs[input * LANES + lane * (input % 2)]).collect();
        let mut expected: Vec<Vec<u32>> = (0..INPUTS).map(of_input).collect();
        for (op, operands) in program(seed) {
            let of_lane = |lane: usize| match OPS.get(op) {
                Some((_, on_host)) => on_host(operands.map(|operand| expected[operand][lane])),
                None => expected[operands[0]][lane ^ 1 << (op - OPS.len())],
            };
            expected.push((0..LANES).map(of_lane).collect());
        }

        let device =
            Device::<Cpu>::from_runtime(Runtime::new(Interpreter::new(HOST.clone(), false, level_within(bits))));
        let x = Tensor::from_slice(&device, &[inputs.len()], &inputs).unwrap();
        let out = Tensor::<Cpu, u32>::zeros(&device, &[expected.len() * LANES]).unwrap();
        let (grid, arguments) = (Grid { groups: 1, size: LANES as u32 }, (x.raw(), Out(out.raw()), Const(seed)));
        let launch = Launch::new(device.runtime(), "random", grid, arguments, |(x, out, seed)| {
            let place = |input: usize| if input % 2 == 1 { local_id() } else { 0.into() } + (input * LANES) as u32;
            let mut values: Vec<_> = (0..INPUTS).map(|input| x.assume::<u32>().load(place(input))).collect();
            for (op, operands) in program(seed) {
                values.push(match OPS.get(op) {
                    Some((in_kernel, _)) => in_kernel(operands.map(|operand| values[operand])),
                    None => subgroup::shuffle_xor(values[operands[0]], 1 << (op - OPS.len())),
                });
            }
            // The last first, so that chains are long.
            for (position, &value) in values.iter().enumerate().rev().filter(|&(position, _)| is_kept(position)) {
                out.assume::<u32>().store(local_id() + (position * LANES) as u32, value);
            }
        });
        // SAFETY: this backend checks every access itself.
        unsafe { launch.run_unchecked() }.unwrap();
        for (position, (got, expected)) in out.to_vec().unwrap().chunks(LANES).zip(&expected).enumerate() {
            assert!(!is_kept(position) || got == expected, "value {position} of seed {seed} in {bits} bits");
        }
    }
}
