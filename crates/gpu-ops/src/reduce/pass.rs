//! One launch of a reduction, which gives a state or a result for each chunk of each line.

use gpu_core::internal::{Again, Any, AnyArray, Closure, Const, Launch, Offsets, Out, RawTensor, fusible_reduction};
use gpu_core::{DType, Result};
use gpu_ir::internal::{Fragment, keep_bits_steady};
use gpu_ir::{Value, choose};

use super::HEADROOM;
use super::reducer::{Batch, Reducer};
use crate::collective::{State, StateVar, tree};
use crate::lines::{Lines, Step, Tile, transposed};

/// What an invocation loads before it needs the first value.
const BYTES_IN_FLIGHT: usize = 64;

/// What a pass reads from its inputs.
#[derive(Clone, Copy)]
pub(crate) enum Reads<'a> {
    /// Elements: those of its one input, or a closure's results over several.
    Elements(Option<&'a Fragment>),
    /// Two floats whose product is the term of a [`Reducer::WideSum`], and may itself overflow.
    Factors,
    /// The states that the pass before it wrote.
    States,
}

/// A reduction over lines of non-empty inputs of one shape.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    pub reducer: Reducer,
    pub inputs: &'a [&'a RawTensor],
    pub reads: Reads<'a>,
    /// The type that the elements are converted to.
    pub dtype: DType,
}

impl Pass<'_> {
    /// Reduces whole lines along `dims`, which stay with size 1. With a `divisor` for [`Reducer::finish`] it gives
    /// the results, and without one the states.
    pub fn run_to_end(self, dims: &[usize], divisor: Option<Any>) -> Result<Vec<RawTensor>> {
        let runtime = self.inputs[0].runtime();
        let bytes: usize = self.inputs.iter().map(|input| input.dtype().size().max(2)).sum();
        let elements = (BYTES_IN_FLIGHT / bytes.next_power_of_two()).max(1) as u32;
        let workgroup = self.reducer.workgroup_size(runtime, self.dtype);
        let lines = Lines::to_fold(self.inputs, dims, workgroup, elements);
        if lines.chunks() == 1 {
            return self.run(&lines, divisor);
        }
        let states = self.run(&lines, None)?;
        Pass { inputs: &states.iter().collect::<Vec<_>>(), reads: Reads::States, ..self }.run_to_end(dims, divisor)
    }

    /// Gives contiguous tensors of [`Lines::chunks_shape`]. The inputs are the first operands of `lines`.
    pub fn run(self, lines: &Lines, divisor: Option<Any>) -> Result<Vec<RawTensor>> {
        let Self { reducer, inputs, reads, dtype } = self;
        let dtypes = if divisor.is_some() { vec![reducer.result_dtype(dtype)] } else { reducer.state_dtypes(dtype) };
        let new_output = |dtype| inputs[0].new_uninitialized(dtype, &lines.chunks_shape());
        let outputs: Vec<_> = dtypes.into_iter().map(new_output).collect::<Result<_>>()?;
        let written = Vec::from_iter(&outputs);
        let launch = || self.launch(lines, &written, divisor);
        let Reads::Elements(closure) = reads else { return launch().map(|()| outputs) };
        let again = || -> Box<Again> {
            let lines = lines.clone();
            Box::new(move |inputs, closure, outputs| {
                let pass = Pass { reducer, inputs, reads: Reads::Elements(Some(closure)), dtype };
                lines.of_other(inputs).map_or(Ok(false), |lines| pass.launch(&lines, outputs, divisor).map(|()| true))
            })
        };
        fusible_reduction(&written, inputs, closure, again, launch).map(|()| outputs)
    }

    fn launch(self, lines: &Lines, outputs: &[&RawTensor], divisor: Option<Any>) -> Result<()> {
        let Self { reducer, inputs, reads, dtype } = self;
        let closure = if let Reads::Elements(closure) = reads { closure } else { None };
        let (reads_states, reads_factors) = (matches!(reads, Reads::States), matches!(reads, Reads::Factors));
        let indices = if matches!(reducer, Reducer::IndexOf(_)) && !reads_states { lines.indices() } else { None };
        let reading =
            (lines, inputs, closure, indices, Const((reducer, [reads_states, reads_factors], dtype.register())));
        let writing = (outputs.iter().copied().map(Out).collect::<Vec<_>>(), lines.slots(), divisor);
        let launch =
            Launch::new(inputs[0].runtime(), "reduce", lines.grid(), (reading, writing), |(reading, writing)| {
                let (tile, inputs, closure, indices, (reducer, [reads_states, reads_factors], ty)) = reading;
                keep_bits_steady();
                let index_type = if reads_states { DType::I64.register() } else { tile.chunk.ty() };
                let identity = reducer.identity(ty, index_type);
                let kernel = Kernel { tile, inputs, closure, indices, reducer, identity };
                kernel.write(&kernel.reduce_chunk(reads_states, reads_factors), writing);
            });
        // SAFETY: a tile stays within the operands of its lines, and its slots within tensors of the chunks' shape.
        unsafe { launch.run_unchecked() }
    }
}

struct Kernel {
    tile: Tile,
    inputs: Vec<AnyArray>,
    closure: Option<Closure>,
    indices: Option<Offsets>,
    reducer: Reducer,
    identity: Vec<Any>,
}

/// A state for each line that a team holds.
type States = Vec<Vec<Any>>;

impl Kernel {
    fn reduce_chunk(&self, reads_states: bool, reads_factors: bool) -> States {
        let merge = |a: States, b: States| a.into_iter().zip(b).map(|(a, b)| self.reducer.merge(a, b)).collect();
        let origins =
            (matches!(self.reducer, Reducer::Var | Reducer::Std) && !reads_states).then(|| self.first_elements());
        let states = StateVar::new(vec![self.identity.clone(); self.tile.lines()]);
        self.tile.for_each_step(|step| {
            let new = match (reads_states, reads_factors) {
                (true, _) => self.read_states(&step),
                (_, true) => self.read_factors(&step),
                _ => self.read_elements(&step, origins.as_deref()),
            };
            states.set(merge(states.get(), new));
        });
        self.tile.team().reduce(states.get(), merge)
    }

    fn read_states(&self, step: &Step) -> States {
        let merge_line = |states: Vec<Vec<Any>>| {
            let padded =
                states.iter().zip(step.present()).map(|(state, present)| state.only_where(present, &self.identity));
            tree(&padded.collect::<Vec<_>>(), &|a, b| self.reducer.merge(a, b))
        };
        self.tile.load_all(&self.inputs, step).into_iter().map(merge_line).collect()
    }

    fn read_factors(&self, step: &Step) -> States {
        let sum_line = |pairs: Vec<Vec<Any>>| {
            let sum = |term: fn(&Vec<Any>) -> Any| {
                tree(&step.padded(&Vec::from_iter(pairs.iter().map(term)), self.identity[0]), &|a, b| a + b)
            };
            let plain = sum(|x| x[0] * x[1]);
            let scaled = || sum(|x| x[0] * HEADROOM.recip() * x[1]);
            vec![plain, choose(!plain.is_finite(), scaled, plain * HEADROOM.recip())]
        };
        self.tile.load_all(&self.inputs, step).into_iter().map(sum_line).collect()
    }

    fn read_elements(&self, step: &Step, origins: Option<&[Any]>) -> States {
        let index = |indices: &Offsets| step.positions().iter().map(|&position| indices.at(position)[0]).collect();
        let indices: Option<Vec<_>> = self.indices.as_ref().map(index);
        let summarize_line = |(line, elements): (usize, Vec<Vec<Any>>)| {
            let values = elements.iter().map(|inputs| self.element(inputs)).collect();
            let origin = origins.map(|origins| origins[line]);
            self.reducer.summarize(Batch { step, values, indices: indices.as_deref(), origin }, &self.identity)
        };
        self.tile.load_all(&self.inputs, step).into_iter().enumerate().map(summarize_line).collect()
    }

    fn first_elements(&self) -> Vec<Any> {
        let inputs = self.inputs.iter().enumerate();
        let loaded: Vec<_> = inputs.map(|(operand, &input)| self.tile.load_first(operand, input)).collect();
        transposed(&loaded).iter().map(|inputs| self.element(inputs)).collect()
    }

    fn element(&self, inputs: &[Any]) -> Any {
        self.closure.as_ref().map_or(inputs[0], |closure| closure.call(inputs)[0]).cast_to(self.identity[0].ty())
    }

    fn write(&self, states: &States, (outputs, slots, divisor): (Vec<AnyArray>, (Offsets, Value<usize>), Option<Any>)) {
        self.tile.once_per_team(|| {
            for (state, slot) in states.iter().zip(self.tile.slots(&slots)) {
                let values = divisor.map_or_else(|| state.clone(), |divisor| vec![self.reducer.finish(state, divisor)]);
                outputs.iter().zip(values).for_each(|(output, value)| output.store(slot, value.cast_to(output.ty())));
            }
        });
    }
}
