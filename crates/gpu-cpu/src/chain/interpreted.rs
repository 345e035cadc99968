//! Chains on any host. Each step combines the *held* value, which is the last one's result and stays in registers,
//! with others from slots.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use gpu_ir::code::{Binary, Compare};

use super::{Chain, Kind, Op};
use crate::registers::{Registers, STRIP, Slot};
use crate::vectors::{Vector, with_baseline};

struct Step {
    op: Op,
    /// What to hold first, unless it is the last step's result.
    first: Option<Slot>,
    /// Which operand is held.
    place: u8,
    others: [Slot; 2],
    /// `None` if only the next step needs the result.
    out: Option<Slot>,
}

pub struct Code {
    steps: Vec<Step>,
}

impl Code {
    pub fn new(chain: &Chain) -> Self {
        let mut steps = Vec::<Step>::new();
        for link in &chain.links {
            let held = steps.last().and_then(|last| last.out);
            let mut sources = link.sources.clone();
            if link.op.commutes() && Some(sources[1].slot) == held {
                sources.swap(0, 1);
            }
            // Rust might order the floats of these differently in code for a second form.
            let has_one_form =
                matches!(link.op, Op::Fma | Op::Binary(Binary::Add | Binary::Mul | Binary::Min | Binary::Max, _));
            let place = sources[..if has_one_form { 1 } else { sources.len() }]
                .iter()
                .position(|source| Some(source.slot) == held);
            let taken = sources.remove(place.unwrap_or(0));
            let is_read_again = taken.next_read.is_some() || sources.iter().any(|other| other.slot == taken.slot);
            if let Some(last) = steps.last_mut().filter(|_| place.is_some() && !is_read_again && !taken.outlives) {
                last.out = None;
            }
            steps.push(Step {
                op: link.op,
                first: place.is_none().then_some(taken.slot),
                place: place.unwrap_or(0) as u8,
                others: [0, 1].map(|other| sources.get(other).unwrap_or(&taken).slot),
                out: Some(link.out.slot),
            });
        }
        Self { steps }
    }

    /// `blocks` are whole strips, or the one block of uniform values.
    pub fn run(&self, registers: Registers<'_>, blocks: Range<usize>) {
        with_baseline!(simd => simd.vectorize(
            #[inline(always)]
            || {
                if blocks.len() == 1 {
                    return run_blocks::<_, 1>(simd, &self.steps, registers, 0);
                }
                for block in blocks.step_by(STRIP) {
                    run_blocks::<_, STRIP>(simd, &self.steps, registers, block);
                }
            }
        ));
    }
}

/// Takes the `K` blocks from `block` on through the steps.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn run_blocks<S: Simd, const K: usize>(simd: S, steps: &[Step], registers: Registers<'_>, block: usize) {
    let mut held = [Vector::splat(simd, 0); K];
    for step in steps {
        /// Sets each held vector to `$result`, given itself as `$x` and the other operands in order.
        macro_rules! each {
            ($ty:ident, |$x:ident $(, $other:ident)*| $result:expr) => {
                for i in 0..K {
                    let ($x, [$($other,)* ..]): ($ty<S>, _) = (held[i].bitcast(), step.others);
                    $(let $other: $ty<S> = registers.vector(simd, $other, block + i).bitcast();)*
                    held[i] = $result.bitcast();
                }
            };
        }
        macro_rules! in_order {
            ($ty:ident, |$a:ident, $b:ident| $result:expr) => {
                if step.place == 0 { each!($ty, |$a, $b| $result) } else { each!($ty, |$b, $a| $result) }
            };
        }
        if let Some(first) = step.first {
            for i in 0..K {
                held[i] = registers.vector(simd, first, block + i);
            }
        }
        match step.op {
            Op::Copy => {}
            Op::Binary(op, Kind::Float) => match op {
                Binary::Add => each!(f32x16, |a, b| a + b),
                Binary::Sub => in_order!(f32x16, |a, b| a - b),
                Binary::Mul => each!(f32x16, |a, b| a * b),
                // The hosts' own instructions disagree on NaN.
                Binary::Min => each!(f32x16, |a, b| b.simd_lt(a).select(b, a.is_nan().select(b, a))),
                Binary::Max => each!(f32x16, |a, b| a.simd_lt(b).select(b, a.is_nan().select(b, a))),
                _ => in_order!(f32x16, |a, b| a / b),
            },
            Op::Binary(Binary::Min, Kind::Signed) => each!(i32x16, |a, b| a.min(b)),
            Op::Binary(Binary::Max, Kind::Signed) => each!(i32x16, |a, b| a.max(b)),
            Op::Binary(Binary::Shr, Kind::Signed) => in_order!(i32x16, |a, b| a >> b),
            Op::Binary(op, _) => match op {
                Binary::Add => each!(Vector, |a, b| a + b),
                Binary::Sub => in_order!(Vector, |a, b| a - b),
                Binary::Mul => each!(Vector, |a, b| a * b),
                Binary::Min => each!(Vector, |a, b| a.min(b)),
                Binary::Max => each!(Vector, |a, b| a.max(b)),
                Binary::And => each!(Vector, |a, b| a & b),
                Binary::Or => each!(Vector, |a, b| a | b),
                Binary::Xor => each!(Vector, |a, b| a ^ b),
                Binary::Shl => in_order!(Vector, |a, b| a << b),
                _ => in_order!(Vector, |a, b| a >> b),
            },
            Op::Compare(op, kind) => match (op, kind) {
                (Compare::Eq, Kind::Float) => each!(f32x16, |a, b| a.simd_eq(b).to_vector()),
                (Compare::Ne, Kind::Float) => each!(f32x16, |a, b| (!a.simd_eq(b)).to_vector()),
                (Compare::Lt, Kind::Float) => in_order!(f32x16, |a, b| a.simd_lt(b).to_vector()),
                (Compare::Le, Kind::Float) => in_order!(f32x16, |a, b| a.simd_le(b).to_vector()),
                (Compare::Lt, Kind::Signed) => in_order!(i32x16, |a, b| a.simd_lt(b).to_vector()),
                (Compare::Le, Kind::Signed) => in_order!(i32x16, |a, b| a.simd_le(b).to_vector()),
                (Compare::Eq, _) => each!(Vector, |a, b| a.simd_eq(b).to_vector()),
                (Compare::Ne, _) => each!(Vector, |a, b| a.simd_ne(b).to_vector()),
                (Compare::Lt, _) => in_order!(Vector, |a, b| a.simd_lt(b).to_vector()),
                (Compare::Le, _) => in_order!(Vector, |a, b| a.simd_le(b).to_vector()),
            },
            Op::MulHigh => each!(Vector, |a, b| {
                Vector::from_fn(simd, |lane| ((u64::from(a[lane]) * u64::from(b[lane])) >> 32) as u32)
            }),
            Op::Swap(1) => each!(Vector, |x| Vector::from_fn(simd, |lane| x[lane ^ 1])),
            Op::Swap(2) => each!(Vector, |x| Vector::from_fn(simd, |lane| x[lane ^ 2])),
            Op::Swap(4) => each!(Vector, |x| Vector::from_fn(simd, |lane| x[lane ^ 4])),
            Op::Swap(8) => each!(Vector, |x| Vector::from_fn(simd, |lane| x[lane ^ 8])),
            Op::Swap(_) => {
                for pair in 0..K / 2 {
                    (held[2 * pair], held[2 * pair + 1]) = (held[2 * pair + 1], held[2 * pair]);
                }
            }
            Op::Fma => each!(f32x16, |a, b, c| a.mul_add_precise(b, c)),
            Op::Select if step.place == 0 => each!(Vector, |holds, a, b| holds & a | !holds & b),
            Op::Select if step.place == 1 => each!(Vector, |a, holds, b| holds & a | !holds & b),
            Op::Select => each!(Vector, |b, holds, a| holds & a | !holds & b),
        }
        if let Some(out) = step.out {
            for i in 0..K {
                registers.strip(out, block).set(i, held[i]);
            }
        }
    }
}
