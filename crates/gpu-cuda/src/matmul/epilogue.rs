//! A product's epilogue in the kernel that is written by hand. It is built in the IR, for a lane's sums in a piece of
//! its warp's 16 rows, and that code is repeated for each piece. The results then leave as the sums would.

use gpu_core::internal::{Any, Epilogue, Reading};
use gpu_core::{DType, Result};
use gpu_ir::code::{Kernel, Type};
use gpu_ir::internal::{Dyn, Fragment, Options, argument, buffer, build};
use gpu_ir::{Value, Var};

use super::code::{Class, Reg};
use super::output::Destination;
use super::schedule::size;
use crate::architecture::target;
use crate::ptx;

/// Past these, the kernel would be slow to compile or have too many parameters.
const MOST_WEIGHT: usize = 128;
const MOST_ARGUMENTS: usize = 128;

/// The arguments ahead of the sums: the IR's own two, and the matrix, row and column, `m` and `n`.
const PLACE_ARGUMENTS: usize = 2 + 5;

/// What is compiled in.
#[derive(Clone, Debug, Hash)]
pub(super) struct Finishing {
    closure: Fragment,
    inputs: Vec<(DType, Reading)>,
    /// The columns that are read together: 2 if the matrix has an even number.
    width: u32,
}

impl Finishing {
    /// With the values of its parameters, unless the epilogue is too large to fuse. Its inputs are `[batch, m, n]`.
    pub fn of(epilogue: &Epilogue, n: usize) -> Option<(Self, Vec<u64>)> {
        let (closure, inputs, width) = (epilogue.closure()?, epilogue.inputs(), 2 - n as u32 % 2);
        let strides = inputs.iter().flat_map(|input| input.strides().iter().map(|&stride| stride as u64));
        let offsets = inputs.iter().map(|input| input.byte_offset() as u64);
        let captured = closure.captured().iter().map(|&(_, bits)| bits);
        let arguments: Vec<_> = offsets.chain(strides).chain(captured).collect();
        let inputs = inputs.iter().map(|input| (input.dtype(), Reading::of(input, width))).collect();
        (closure.weight() <= MOST_WEIGHT && arguments.len() <= MOST_ARGUMENTS)
            .then(|| (Self { closure: closure.clone(), inputs, width }, arguments))
    }

    /// A bias, an activation and a residual.
    #[cfg(feature = "testing")]
    pub fn sample(dtype: DType) -> Result<Self> {
        let closure = Fragment::trace([Type::F32; 3], |x| [(x[0] + x[1]).gelu() + x[2]])?;
        let inputs = [true, false].map(|one_row| (dtype, Reading { one_row, vectors: true })).into();
        Ok(Self { closure, inputs, width: 2 })
    }

    /// The code for a piece of a tile that has so many columns. All its inputs are read before any is used, so that it
    /// waits for memory once. Past the matrix's edges it reads the last elements again.
    pub fn piece(&self, tile_columns: u32) -> Result<Piece> {
        let columns = if self.inputs.len() <= 2 { tile_columns.min(64) } else { 32 };
        let options = Options { name: "", target: &target(90), workgroup_size: 32, wide: true, checked: false };
        let kernel = build(options, || {
            let [matrix, row, column, m, n] = [(); 5].map(|()| argument(Type::U32).assume::<u32>());
            let sums: Vec<_> = (0..columns / 2).map(|_| argument(Type::F32)).collect();
            let inputs = (0..).zip(&self.inputs).map(|(position, &(dtype, reading))| {
                let [spacing, down, across] = [(); 3].map(|()| argument(Type::U64).assume::<usize>());
                let input = buffer(position, dtype.format(), 0usize.into(), 0usize.into(), false);
                let input = input.skip(matrix.cast::<usize>() * spacing);
                let pair = |below: u32, block: u32| -> Vec<Any> {
                    let at = |next: u32| [(row + below).min(m - 1), (column + (block + next)).min(n - self.width)];
                    let run = |next| reading.run(input, [down, across], at(next).map(Value::cast), self.width);
                    (0..2).step_by(self.width as usize).flat_map(run).collect()
                };
                let block = |block| {
                    let upper = pair(0, block);
                    if reading.one_row { upper.repeat(2) } else { [upper, pair(8, block)].concat() }
                };
                (0..columns).step_by(8).flat_map(block).collect()
            });
            let inputs: Vec<Vec<Any>> = std::iter::once(sums).chain(inputs).collect();
            let captured: Vec<_> = self.closure.captured().iter().map(|&(ty, _)| argument(ty)).collect();
            let finish =
                |own: usize| self.closure.inline(&inputs.iter().map(|input| input[own]).collect::<Vec<_>>(), &captured);
            let results: Vec<_> = (0..columns as usize / 2).flat_map(finish).collect();
            results.into_iter().for_each(|result| _ = Var::<Dyn>::new(result));
        });
        Ok(Piece { kernel: kernel?, columns: columns as usize })
    }
}

pub(super) struct Piece {
    /// Its last variables are the results.
    kernel: Kernel,
    columns: usize,
}

impl Piece {
    /// Those that it adds to the kernel's.
    pub fn parameters(&self) -> Vec<String> {
        ptx::parameters(&self.kernel, PLACE_ARGUMENTS + self.columns / 2)
    }

    /// The results for a warp's sums, in the same order.
    pub fn apply<'c>(&self, to: &Destination<'c>, sums: &[Reg<'c>]) -> Vec<Reg<'c>> {
        let code = to.lane.code;
        let (row, column) = (to.row + (to.lane >> 2), to.column + (to.lane & 3) * 2);
        let [zero, m, n] = [code.word(0), size(code, "m"), size(code, "n")];
        let names = |registers: &[Reg<'_>]| registers.iter().map(Reg::to_string).collect::<Vec<_>>();
        let finish = |(across, sums): (u32, &[Reg<'c>])| {
            let given = [&[zero, zero, to.matrix, row, column + across, m, n], sums].concat();
            let results = code.registers(Class::Word, sums.len() as u32);
            code.line(format_args!("{}", ptx::emit_inline(&self.kernel, 90, &names(&given), &names(&results))));
            results
        };
        (0..).step_by(self.columns).zip(sums.chunks(self.columns / 2)).flat_map(finish).collect()
    }
}
