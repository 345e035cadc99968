//! The forward pass: one kernel if teams can hold whole lines, and otherwise their moments and then a map.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Const, Launch, Out, RawTensor, Tracer, map_raw_into};
use gpu_ir::internal::hint_resident_groups;
use gpu_ir::{Value, when};

use super::moments::{Held, Moments, Standardizer};
use super::running::{Running, RunningUpdate};
use super::{Affine, Norm, lines_in_chunks, lines_in_registers, new_parts};
use crate::collective::{State, StateVar, Team, tree};
use crate::lines::{Step, Tile, elements_in_registers};

/// The most bytes of a line, in registers, that a workgroup holds.
const LINE_BYTES: u32 = 64 << 10;

impl Norm {
    /// The result for a matrix, and the parts of each line's [`Standardizer`].
    pub(super) fn forward(
        self,
        x: &RawTensor,
        affine: Affine<'_>,
        running: Option<&Running>,
    ) -> Result<(RawTensor, Vec<RawTensor>)> {
        let (dim, centered) = (self.kind.dim(), self.kind.is_centered());
        let out = x.new_uninitialized(x.dtype(), x.shape())?;
        let saved = new_parts(x, Standardizer::parts(centered), x.dtype().accumulator(), &x.shape().with(dim, 1))?;
        if x.is_empty() {
            return Ok((out, saved));
        }
        let number = |value: f64| Any::number(x.dtype().register(), value);
        let finish = Finish { centered, eps: number(self.eps), floor: number(self.eps.sqrt()), saved: &saved, running };
        let present = affine.map(|part| part.is_some());
        let affine: Vec<_> = affine.iter().flatten().map(|part| part.expand(x.shape())).collect::<Result<_>>()?;
        let operands: Vec<_> = [x, &out].into_iter().chain(&affine).collect();
        if let Some(lines) = lines_in_registers(&operands, dim, elements_in_registers(x), LINE_BYTES) {
            let arguments = (&lines, x, Out(&out), &affine, Const(present), number(x.shape()[dim] as f64), finish);
            let launch = Launch::new(x.runtime(), "norm", lines.grid(), arguments, |arguments| {
                let (tile, x, out, affine, present, count, finish) = arguments;
                let step = tile.step(0.into());
                let values = tile.load(0, x, &step).remove(0);
                let origin = finish.centered.then(|| tile.load_first(0, x)[0]);
                let moments =
                    Moments::of(Held { step: &step, values: &values, team: tile.team(), count, origin }, finish.floor);
                let standardizer = moments.standardizer(finish.eps, finish.centered);
                let affine: Vec<_> = (2..).zip(affine).map(|(operand, part)| tile.load(operand, part, &step)).collect();
                let result = |(i, &x): (usize, &Any)| {
                    scale_and_shift(standardizer.apply(x), present, affine.iter().map(|part| part[0][i]))
                };
                tile.store(1, out, &step, &[values.iter().enumerate().map(result).collect()]);
                tile.once_per_team(|| finish.write(tile.first_line, moments, standardizer));
            });
            // SAFETY: a tile stays within the operands of its lines, and the rest have an element for each line.
            unsafe { launch.run_unchecked()? };
        } else {
            x.runtime().all_or_nothing(|| {
                gather_moments(&[x], dim, finish)?;
                map_raw_into(&[&out], &[x].into_iter().chain(&saved).chain(&affine).collect::<Vec<_>>(), |values| {
                    let (standardizer, affine) = values[1..].split_at(saved.len());
                    let standard = Standardizer::from_values(standardizer).apply(values[0]);
                    vec![scale_and_shift(standard, present, affine.iter().copied())]
                })
            })?;
        }
        Ok((out, saved))
    }
}

/// `affine` gives the weight and the bias, as far as they are `present`.
pub(super) fn scale_and_shift(standard: Any, present: [bool; 2], mut affine: impl Iterator<Item = Any>) -> Any {
    match present.map(|is_present| is_present.then(|| affine.next()).flatten()) {
        [Some(weight), Some(bias)] => standard.fma(weight, bias),
        [Some(weight), None] => standard * weight,
        [None, Some(bias)] => standard + bias,
        [None, None] => standard,
    }
}

/// Merges along `dim` the elements of one input, or the parts of the moments that an earlier launch wrote.
fn gather_moments(inputs: &[&RawTensor], dim: usize, finish: Finish<'_>) -> Result<()> {
    let lines = lines_in_chunks(inputs, dim, if inputs.len() == 1 { 32 } else { 8 });
    let is_last = lines.chunks() == 1;
    let count = if is_last { 0 } else { Moments::PARTS };
    let parts = new_parts(inputs[0], count, inputs[0].dtype().accumulator(), &lines.chunks_shape())?;
    let arguments = (&lines, inputs, parts.iter().map(Out).collect::<Vec<_>>(), lines.slots(), finish);
    let launch = Launch::new(inputs[0].runtime(), "moments", lines.grid(), arguments, |arguments| {
        let (tile, inputs, parts, slots, finish) = arguments;
        hint_resident_groups(2);
        let merge = |a: Vec<Moments>, b: Vec<Moments>| a.into_iter().zip(b).map(|(a, b)| a.merge(b)).collect();
        let so_far = StateVar::new(vec![Moments::none(finish.eps.ty()); tile.lines()]);
        tile.for_each_step(|step| so_far.set(merge(so_far.get(), moments_of_step(&tile, &inputs, &step, &finish))));
        let totals = tile.team().reduce(so_far.get(), merge);
        tile.once_per_team(|| {
            for (moments, slot) in totals.into_iter().zip(tile.slots(&slots)) {
                if parts.is_empty() {
                    finish.write(slot, moments, moments.standardizer(finish.eps, finish.centered));
                }
                parts.iter().zip(moments.values()).for_each(|(part, value)| part.store(slot, value));
            }
        });
    });
    // SAFETY: a tile stays within the operands of its lines, and its slots within tensors of the chunks' shape.
    unsafe { launch.run_unchecked()? };
    if is_last { Ok(()) } else { gather_moments(&parts.iter().collect::<Vec<_>>(), dim, finish) }
}

/// Of this invocation's elements in each line.
fn moments_of_step(tile: &Tile, inputs: &[AnyArray], step: &Step, finish: &Finishing) -> Vec<Moments> {
    let (none, zero) = (Moments::none(finish.eps.ty()), finish.eps.like(0));
    if let [x] = *inputs {
        let count = step.present().iter().fold(zero, |count, present| count + present.select(zero.like(1), 0));
        let of_line = |values: &Vec<Any>| {
            let origin = finish.centered.then(|| values[0]);
            Moments::of(Held { step, values, team: Team::of(1), count, origin }, finish.floor)
        };
        return tile.load(0, x, step).iter().map(of_line).collect();
    }
    let of_line = |states: Vec<Vec<Any>>| {
        let padded = |(parts, present): (Vec<Any>, _)| none.with_values(parts).only_where(present, &none);
        tree(&states.into_iter().zip(step.present()).map(padded).collect::<Vec<_>>(), &Moments::merge)
    };
    tile.load_all(inputs, step).into_iter().map(of_line).collect()
}

/// What becomes of the moments of whole lines. A kernel sees it as [`Finishing`].
#[derive(Clone, Copy)]
struct Finish<'a> {
    centered: bool,
    eps: Any,
    /// The root of `eps`. In a smaller unit that could overflow.
    floor: Any,
    saved: &'a [RawTensor],
    running: Option<&'a Running>,
}

struct Finishing {
    centered: bool,
    eps: Any,
    floor: Any,
    saved: Vec<AnyArray>,
    running: Option<RunningUpdate>,
}

impl Finish<'_> {
    fn arguments(&self) -> (Const<bool>, Any, Any, Vec<Out<'_>>, Option<&Running>) {
        (Const(self.centered), self.eps, self.floor, self.saved.iter().map(Out).collect(), self.running)
    }
}

impl Argument for Finish<'_> {
    type Traced = Finishing;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.arguments().bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Finishing {
        let (centered, eps, floor, saved, running) = self.arguments().trace(tracer);
        Finishing { centered, eps, floor, saved, running }
    }
}

impl Finishing {
    fn write(&self, line: Value<usize>, moments: Moments, standardizer: Standardizer) {
        self.saved.iter().zip(standardizer.values()).for_each(|(part, value)| part.store(line, value));
        if let Some(running) = &self.running {
            running.blend(line, [moments.mean(), moments.unbiased_variance()]);
            when(line.eq(0), || running.count_batch());
        }
    }
}
