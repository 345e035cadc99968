//! The backward pass at first order: one kernel if teams can hold whole lines, and otherwise sums and then a map.

use gpu_core::internal::{Any, AnyArray, Const, Launch, Out, RawTensor, knob, map_raw_into};
use gpu_core::{DType, Result};
use gpu_ir::{Value, barrier, for_range, group_id, local_id, when, workgroup_size};

use super::moments::Standardizer;
use super::{Kind, lines_in_chunks, lines_in_registers, new_parts};
use crate::collective::{StateVar, tree};
use crate::lines::{Lines, Step, Tile, elements_in_registers, transposed};

/// The most bytes of a line, in registers, that a workgroup holds. It has the gradient and two sums beside each.
const LINE_BYTES: u32 = 32 << 10;

/// The matrices of a backward pass, which are not empty.
pub(super) struct Backward<'a> {
    pub kind: Kind,
    pub x: &'a RawTensor,
    pub grad: &'a RawTensor,
    pub weight: Option<&'a RawTensor>,
    /// The parts of each line's [`Standardizer`].
    pub saved: &'a [RawTensor],
}

impl Backward<'_> {
    /// The gradient by `x`, and if asked for, those by the bias and the weight, each as one row.
    pub fn run(&self, by_affine: bool) -> Result<(RawTensor, Vec<RawTensor>)> {
        let Self { kind, x, grad, .. } = *self;
        let weight = self.weight.map(|weight| weight.expand(x.shape())).transpose()?;
        let by_x = x.new_uninitialized(x.dtype(), x.shape())?;
        let operands: Vec<_> = [x, grad, &by_x].into_iter().chain(&weight).collect();
        let elements = elements_in_registers(x) >> u32::from(by_affine && x.runtime().target().has_few_registers());
        let by_affine = match lines_in_registers(&operands, kind.dim(), elements, LINE_BYTES) {
            Some(lines) => self.in_one_read(&lines, weight.as_ref(), &by_x, by_affine)?,
            None => self.in_two_reads(weight.as_ref(), &by_x, by_affine)?,
        };
        Ok((by_x, by_affine))
    }

    /// The reciprocal of a line's length.
    fn share(&self) -> Any {
        Any::number(self.x.dtype().register(), 1.0 / self.x.shape()[self.kind.dim()] as f64)
    }

    fn in_one_read(
        &self,
        lines: &Lines,
        weight: Option<&RawTensor>,
        by_x: &RawTensor,
        by_affine: bool,
    ) -> Result<Vec<RawTensor>> {
        let Self { kind, x, grad, saved, .. } = *self;
        let (runtime, features) = (x.runtime(), x.shape()[1]);
        // Each workgroup adds up the rows that it takes, so there are few: whole waves of those that fit on a unit.
        let per_unit = knob("norm_groups").unwrap_or(if elements_in_registers(x) >= 32 { 6 } else { 4 });
        let adds_rows = by_affine && kind != Kind::Batch;
        let grid =
            if adds_rows { lines.grid_of(runtime.info().compute_units as usize * per_unit) } else { lines.grid() };
        let parts = if adds_rows { grid.groups } else { 1 };
        let dtype = if parts == 1 { x.dtype() } else { x.dtype().accumulator() };
        let sums = new_parts(x, if by_affine { 2 } else { 0 }, dtype, &[parts, features])?;
        let outputs: Vec<_> = sums.iter().map(Out).collect();
        let plan = Const((kind == Kind::Batch, lines.lines_per_group() as u32));
        let arguments = (lines, (x, grad, Out(by_x), weight), saved, outputs, features, self.share(), plan);
        let launch = Launch::new(runtime, "norm_backward", grid, arguments, |arguments| {
            let (tile, (x, grad, by_x, weight), saved, sums, features, share, (line_is_feature, teams)) = arguments;
            let kernel = Kernel { x, grad, by_x, weight, saved, features, share, step: tile.step(0.into()) };
            if line_is_feature { kernel.over_features(&tile, &sums) } else { kernel.over_rows(&tile, &sums, teams) }
        });
        // SAFETY: a tile stays within the operands of its lines, `saved` has an element for each line, and `sums` a
        // row for each workgroup that adds up rows.
        unsafe { launch.run_unchecked()? };
        if parts == 1 { Ok(sums) } else { add_up(&sums.iter().collect::<Vec<_>>(), None, 0, x.dtype()) }
    }

    fn in_two_reads(&self, weight: Option<&RawTensor>, by_x: &RawTensor, by_affine: bool) -> Result<Vec<RawTensor>> {
        let Self { kind, x, grad, saved, .. } = *self;
        let (line_is_feature, share) = (kind == Kind::Batch, self.share());
        let sums = self.sums(kind.dim(), weight.filter(|_| !line_is_feature), x.dtype().accumulator())?;
        let inputs: Vec<_> = [x, grad].into_iter().chain(&sums).chain(saved).chain(weight).collect();
        map_raw_into(&[by_x], &inputs, |values| {
            let (standardizer, weight) = values[4..].split_at(saved.len());
            let (standardizer, means) =
                (Standardizer::from_values(standardizer), [values[2] * share, values[3] * share]);
            let (mut grad, mut slope) = (values[1], standardizer.slope());
            if let [weight] = *weight {
                *(if line_is_feature { &mut slope } else { &mut grad }) *= weight;
            }
            vec![standardizer.project(standardizer.apply(values[0]), grad, means) * slope]
        })?;
        match (by_affine, line_is_feature) {
            (false, _) => Ok(Vec::new()),
            (true, true) => sums.iter().map(|sum| sum.to_dtype(x.dtype())).collect(),
            (true, false) => self.sums(0, None, x.dtype()),
        }
    }

    /// The sums along `dim` of the gradient times `weight`, and of that times the standardized `x`.
    fn sums(&self, dim: usize, weight: Option<&RawTensor>, dtype: DType) -> Result<Vec<RawTensor>> {
        let saved: Vec<_> = self.saved.iter().map(|part| part.expand(self.x.shape())).collect::<Result<_>>()?;
        let inputs: Vec<_> = [self.x, self.grad].into_iter().chain(&saved).chain(weight).collect();
        add_up(&inputs, Some(saved.len()), dim, dtype)
    }
}

/// Two sums along `dim`, which stays. They are of the two inputs, or as [`Backward::sums`] has them if the inputs
/// include a number of `saved` parts.
fn add_up(inputs: &[&RawTensor], saved: Option<usize>, dim: usize, dtype: DType) -> Result<Vec<RawTensor>> {
    let lines = lines_in_chunks(inputs, dim, 16);
    let is_last = lines.chunks() == 1;
    let sums = new_parts(inputs[0], 2, if is_last { dtype } else { dtype.accumulator() }, &lines.chunks_shape())?;
    let arguments = (&lines, inputs, Const(saved), sums.iter().map(Out).collect::<Vec<_>>(), lines.slots());
    let launch = Launch::new(inputs[0].runtime(), "norm_sums", lines.grid(), arguments, |arguments| {
        let (tile, inputs, saved, outputs, slots) = arguments;
        let zero = Any::number(outputs[0].ty(), 0);
        let terms = |values: &Vec<Any>| {
            let Some(parts) = saved else { return values.clone() };
            let grad = values.get(2 + parts).map_or(values[1], |&weight| values[1] * weight);
            vec![grad, grad * Standardizer::from_values(&values[2..2 + parts]).apply(values[0])]
        };
        let add_lines = |a: Vec<Vec<Any>>, b: Vec<Vec<Any>>| a.into_iter().zip(b).map(|(a, b)| add(a, b)).collect();
        let so_far = StateVar::new(vec![vec![zero; 2]; tile.lines()]);
        tile.for_each_step(|step| {
            let of_line = |line: &Vec<Vec<Any>>| {
                let both = transposed(&line.iter().map(terms).collect::<Vec<_>>());
                both.iter().map(|terms| tree(&step.padded(terms, zero), &|a, b| a + b)).collect()
            };
            so_far.set(add_lines(so_far.get(), tile.load_all(&inputs, &step).iter().map(of_line).collect()));
        });
        let totals = tile.team().reduce(so_far.get(), add_lines);
        tile.once_per_team(|| {
            for (sums, slot) in totals.into_iter().zip(tile.slots(&slots)) {
                outputs.iter().zip(sums).for_each(|(output, sum)| output.store(slot, sum));
            }
        });
    });
    // SAFETY: a tile stays within the operands of its lines, and its slots within tensors of the chunks' shape.
    unsafe { launch.run_unchecked()? };
    if is_last { Ok(sums) } else { add_up(&sums.iter().collect::<Vec<_>>(), None, dim, dtype) }
}

fn add(a: Vec<Any>, b: Vec<Any>) -> Vec<Any> {
    a.into_iter().zip(b).map(|(a, b)| a + b).collect()
}

/// The kernel in which a team holds a whole line.
struct Kernel {
    x: AnyArray,
    grad: AnyArray,
    by_x: AnyArray,
    weight: Option<AnyArray>,
    saved: Vec<AnyArray>,
    features: Value<usize>,
    share: Any,
    step: Step,
}

/// An invocation's share of a line. The gradient is 0 where there is no element.
struct Line {
    standardizer: Standardizer,
    standard: Vec<Any>,
    grad: Vec<Any>,
}

impl Kernel {
    /// A line is a feature, whose two sums are the gradients by its bias and weight.
    fn over_features(&self, tile: &Tile, sums: &[AnyArray]) {
        let weight = self.weight.map_or(self.share.like(1), |weight| tile.load_first(3, weight)[0]);
        let totals = self.store(tile, &self.load(tile), weight);
        tile.once_per_team(|| sums.iter().zip(totals).for_each(|(sum, total)| sum.store(tile.first_line, total)));
    }

    /// A line is a row. An invocation meets the same features in each, and keeps their sums as it goes.
    fn over_rows(&self, tile: &Tile, sums: &[AnyArray], teams: u32) {
        let zeros = vec![self.share.like(0); self.step.positions().len()];
        let so_far = (!sums.is_empty()).then(|| StateVar::new((zeros.clone(), zeros)));
        tile.for_each_turn(|tile| {
            let mut line = self.load(tile);
            if let Some(so_far) = &so_far {
                let (by_bias, by_weight) = so_far.get();
                let terms = line.grad.iter().zip(&line.standard).zip(by_weight);
                let by_weight = terms.map(|((grad, &standard), sum)| grad.fma(standard, sum)).collect();
                so_far.set((add(by_bias, line.grad.clone()), by_weight));
            }
            if let Some(weight) = self.weight {
                line.grad.iter_mut().zip(&tile.load(3, weight, &self.step)[0]).for_each(|(grad, &by)| *grad *= by);
            }
            self.store(tile, &line, self.share.like(1));
        });
        if let Some(so_far) = so_far {
            self.join_teams(so_far.get().into(), sums, teams);
        }
    }

    fn load(&self, tile: &Tile) -> Line {
        let (x, grad) = (tile.load(0, self.x, &self.step).remove(0), tile.load(1, self.grad, &self.step).remove(0));
        let saved: Vec<_> = self.saved.iter().map(|part| part.load(tile.first_line)).collect();
        let standardizer = Standardizer::from_values(&saved);
        let padded = grad.into_iter().zip(self.step.present());
        let grad = padded.map(|(grad, present)| (present & tile.has_lines).select(grad, 0)).collect();
        Line { standardizer, standard: x.into_iter().map(|x| standardizer.apply(x)).collect(), grad }
    }

    /// Writes `factor` times the gradient by a line, and gives the sums of `grad` and of `grad * standard`.
    fn store(&self, tile: &Tile, Line { standardizer, standard, grad }: &Line, factor: Any) -> Vec<Any> {
        let pairs = || grad.iter().zip(standard);
        let products = pairs().fold(factor.like(0), |sum, (grad, &standard)| grad.fma(standard, sum));
        let sums = tile.team().reduce(vec![tree(grad, &|a, b| a + b), products], add);
        let (means, slope) = ([sums[0] * self.share, sums[1] * self.share], standardizer.slope() * factor);
        let by_x = pairs().map(|(&grad, &standard)| standardizer.project(standard, grad, means) * slope);
        tile.store(2, self.by_x, &self.step, &[by_x.collect()]);
        sums
    }

    /// Adds up what the workgroup's teams have for each feature, into its row of each output.
    fn join_teams(&self, rows: [Vec<Any>; 2], outputs: &[AnyArray], teams: u32) {
        let (positions, team_size) = (self.step.positions(), workgroup_size() / teams);
        let span = team_size * positions.len() as u32;
        let board = (teams > 1).then(|| AnyArray::workgroup_of(self.share.ty(), teams * span));
        for (out, values) in outputs.iter().zip(rows) {
            let (out, own) = (out.skip(group_id() * self.features), positions.iter().copied().zip(values));
            let Some(board) = board else {
                own.for_each(|(feature, value)| when(feature.lt(self.features), || out.store(feature, value)));
                continue;
            };
            own.for_each(|(feature, value)| board.store(feature + local_id() / team_size * span, value));
            barrier();
            for_range(local_id().cast::<usize>(), self.features, workgroup_size(), |feature| {
                // Loading them all before the first addition would spill.
                let of_some = |some: &[u32]| {
                    tree(&some.iter().map(|&team| board.load(feature + team * span)).collect::<Vec<_>>(), &|a, b| a + b)
                };
                let parts: Vec<_> = Vec::from_iter(0..teams).chunks(16).map(of_some).collect();
                out.store(feature, tree(&parts, &|a, b| a + b));
            });
            barrier();
        }
    }
}
