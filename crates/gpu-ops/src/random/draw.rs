//! One use of a generator, and the kernel that turns its words into a tensor.

use gpu_core::DType::{I64, U32};
use gpu_core::internal::{
    Any, AnyArray, Argument, Binder, Closure, Const, Grid, Launch, Out, RawTensor, Runtime, Tracer, is_repeated, once,
};
use gpu_core::{DType, ErrorKind, Result};
use gpu_ir::internal::Fragment;
use gpu_ir::{Value, branch, global_id, when};

use super::philox::{BLOCK_WORDS, Stream};

/// A generator's seed and counter as they were at one point of the queue. A kernel sees it as a [`Stream`].
#[derive(Clone, Debug)]
pub(crate) struct Draw(RawTensor);

impl Draw {
    /// Gives `make` the next draw, which goes back to the generator if that fails.
    pub(super) fn with_next<R>(state: &RawTensor, make: impl FnOnce(&Self) -> Result<R>) -> Result<R> {
        let draw = Self(once(|| {
            let draw = Self(state.new_uninitialized(I64, &[2])?);
            draw.exchange(state, false).map(|()| draw.0)
        })?);
        if is_repeated() {
            return make(&draw);
        }
        make(&draw).map_err(|error| match draw.exchange(state, true) {
            // What is refused here is one more launch in a recording that is full.
            Err(failure) if failure.kind() != ErrorKind::InvalidInput => state.runtime().lose(&failure),
            _ => error,
        })
    }

    /// Copies and advances the state in one kernel, so no two draws are alike, whichever threads queue them. The same
    /// kernel gives a draw back, unless there has been another since, so that needs no memory and no compiler.
    fn exchange(&self, state: &RawTensor, gives_back: bool) -> Result<()> {
        let (grid, arguments) = (Grid { groups: 1, size: 1 }, (Out(state), Out(&self.0), gives_back));
        Launch::new(state.runtime(), "advance_generator", grid, arguments, |(state, draw, gives_back)| {
            let (seed, counter) = (state.load(0), state.load(1));
            let give_back = || when(counter.eq(draw.load(1) + 1), || state.store(1, counter - 1));
            branch(gives_back, give_back, || {
                draw.store_many(0, &[seed, counter]);
                state.store(1, counter + 1);
            });
        })
        .run()
    }

    pub(crate) fn require_on(&self, runtime: &Runtime) -> Result<()> {
        self.0.require_on(runtime)
    }

    /// A new tensor, filled in row-major order with the elements that `convert` makes of each block: 1, 2 or 4.
    pub(super) fn fill(
        &self,
        dtype: DType,
        shape: &[usize],
        convert: impl FnOnce(&[Value<u32>]) -> Vec<Any>,
    ) -> Result<RawTensor> {
        let closure = Fragment::trace([U32.register(); BLOCK_WORDS], |words| {
            convert(&words.iter().map(|word| word.assume()).collect::<Vec<_>>())
        })?;
        self.run(RawTensor::uninitialized(self.0.runtime(), dtype, shape)?, None, &closure)
    }

    /// A function of each element and a word of its own, which depends on its row-major position alone.
    pub(super) fn map(&self, x: &RawTensor, convert: impl Fn(Any, Value<u32>) -> Any) -> Result<RawTensor> {
        self.require_on(x.runtime())?;
        let types = [[U32.register(); BLOCK_WORDS], [x.dtype().register(); BLOCK_WORDS]].concat();
        let closure = Fragment::trace(types, |values| {
            values[BLOCK_WORDS..]
                .iter()
                .zip(values)
                .map(|(&element, word)| convert(element, word.assume()))
                .collect::<Vec<_>>()
        })?;
        let is_aligned = x.is_contiguous() && x.offset().is_multiple_of(BLOCK_WORDS);
        let x = if is_aligned { x.clone() } else { x.copy()? };
        self.run(x.new_uninitialized(x.dtype(), x.shape())?, Some(&x), &closure)
    }

    fn run(&self, out: RawTensor, x: Option<&RawTensor>, closure: &Fragment) -> Result<RawTensor> {
        let (runtime, width) = (self.0.runtime(), closure.result_types().len());
        let grid = Grid::covering(runtime, out.len().div_ceil(width));
        let arguments = (self, x, closure, Out(&out), out.len(), Const(width as u32));
        // SAFETY: `x` and `out` are contiguous, aligned to a block's elements, and touched only below their length.
        unsafe { Launch::new(runtime, "random", grid, arguments, convert_block).run_unchecked()? };
        Ok(out)
    }
}

fn convert_block(
    (stream, x, closure, out, count, width): (Stream, Option<AnyArray>, Closure, AnyArray, Value<usize>, u32),
) {
    let (words, first) = (stream.block(global_id().cast()).map(Value::erase), global_id() * width);
    let convert = |load: &dyn Fn(AnyArray) -> Vec<Any>| {
        let results = closure.call(&[words.to_vec(), x.map_or(Vec::new(), load)].concat());
        results.iter().map(|result| result.cast_to(out.ty())).collect::<Vec<_>>()
    };
    let ragged_end = || {
        let results = convert(&|x| (0..width).map(|step| x.load((first + step).min(count - 1))).collect());
        for (step, result) in (0u32..).zip(results) {
            when((first + step).lt(count), || out.store(first + step, result));
        }
    };
    branch((first + width).le(count), || out.store_many(first, &convert(&|x| x.load_many(first, width))), ragged_end);
}

impl Argument for Draw {
    type Traced = Stream;

    fn bind(&self, binder: &mut Binder<'_>) {
        self.0.bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Stream {
        Stream::new(self.0.trace(tracer))
    }
}
