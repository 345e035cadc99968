//! A formula as the kernels take it.

use gpu_core::Result;
use gpu_core::internal::{Any, AnyArray, Argument, Binder, Closure, Const, RawTensor, Tracer};
use gpu_ir::{Array, Value};

use super::formula::Formula;
use super::operand::{Matrix, MatrixReader, Side, vector_dividing};

/// The sides on which an entry's position comes from a list.
const LISTED: [Side; 3] = [Side::Column, Side::Edge, Side::Source];
/// The sums that an invocation with few registers can hold, each with its scaled twin.
const CRAMPED_SUMS: usize = 8;

/// A formula with its operands checked, and detached.
pub(super) struct Terms<'a> {
    pub formula: &'a Formula,
    operands: Vec<Matrix>,
    /// For each of [`LISTED`] that an operand is on.
    lists: Vec<Option<&'a RawTensor>>,
    /// The neighbouring features that an invocation takes. It divides the width, and suits every operand's alignment.
    pub vector: u32,
}

impl<'a> Terms<'a> {
    /// No invocation's features straddle a multiple of `head_width`.
    pub fn new(formula: &'a Formula, head_width: Option<usize>) -> Result<Self> {
        let (pattern, width) = (&formula.pattern, formula.width);
        let operands: Vec<_> =
            formula.operands.iter().map(|operand| Matrix::new(operand, pattern, width)).collect::<Result<_>>()?;
        let vector =
            operands.iter().map(Matrix::widest_vector).fold(vector_dividing(head_width.unwrap_or(width)), u32::min);
        let list =
            |side| if operands.iter().any(|matrix| matrix.side == side) { pattern.positions(side) } else { Ok(None) };
        let lists = LISTED.into_iter().map(list).collect::<Result<_>>()?;
        Ok(Self { formula, operands, lists, vector })
    }

    /// For summing each term over the rows. Where registers are few, many terms leave room for fewer features.
    pub fn for_sums(formula: &'a Formula) -> Result<Self> {
        let mut terms = Self::new(formula, None)?;
        if formula.pattern.runtime().target().has_few_registers() {
            terms.vector = terms.vector.min((CRAMPED_SUMS / formula.dtypes.len().next_power_of_two()).max(1) as u32);
        }
        Ok(terms)
    }

    /// The invocations that it takes to cover the width.
    pub fn lanes(&self) -> usize {
        self.formula.width / self.vector as usize
    }

    /// The size of what is read by column, which is the traffic that a cache can save.
    pub fn column_bytes(&self) -> usize {
        let by_column = self.operands.iter().filter(|matrix| matrix.side == Side::Column);
        by_column.map(Matrix::bytes).sum()
    }

    /// How many entries to load at once, of those that a plan wants. Several wide operands leave registers for fewer.
    pub fn in_flight(&self, wanted: u32) -> u32 {
        let is_wide = |matrix: &&Matrix| matrix.is_wide() && !matrix.side.shares_pass(Side::Row);
        if self.operands.iter().filter(is_wide).count() * self.vector as usize > 4 { wanted.min(2) } else { wanted }
    }

    /// For a kernel that goes by entries: their rows, if an operand needs them.
    pub fn row_ids(&self) -> Result<Option<&RawTensor>> {
        self.operands.iter().any(|matrix| matrix.side == Side::Row).then(|| self.formula.pattern.row_ids()).transpose()
    }
}

impl Argument for Terms<'_> {
    type Traced = TermReader;

    fn bind(&self, binder: &mut Binder<'_>) {
        (&self.operands, &self.lists, &self.formula.closure, Const(self.vector)).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> TermReader {
        let (operands, lists, closure) = (&self.operands, &self.lists, &self.formula.closure).trace(tracer);
        let lists = std::array::from_fn(|side| lists[side].map(AnyArray::assume));
        let results = self.formula.closure.result_types().len();
        TermReader { operands, lists, closure, vector: self.vector, results }
    }
}

/// [`Terms`] inside a kernel.
pub(super) struct TermReader {
    operands: Vec<MatrixReader>,
    lists: [Option<Array<u32>>; LISTED.len()],
    closure: Closure,
    pub vector: u32,
    /// How many the closure has.
    pub results: usize,
}

/// What some operands hold for a run of features.
pub(super) type Loaded = Vec<Option<Vec<Any>>>;

impl TermReader {
    /// For a kernel that reads each entry once: what belongs to entries leaves the cache to the rest.
    pub fn streaming(mut self) -> Self {
        for operand in self.operands.iter_mut().filter(|operand| operand.side == Side::Entry) {
            operand.array = operand.array.streaming();
        }
        Self { lists: self.lists.map(|list| list.map(Array::streaming)), ..self }
    }

    /// An entry's row, by [`Terms::row_ids`]. Without those, nothing reads it.
    pub fn row_of(rows: Option<AnyArray>, entry: Value<u32>) -> Value<u32> {
        rows.map_or(entry, |rows| rows.assume().load(entry))
    }

    /// The operands that all of a row's entries share.
    pub fn load_row(&self, row: Value<u32>, feature: Value<usize>) -> Loaded {
        let load = |operand: &MatrixReader| operand.load(row, feature, self.vector);
        self.operands
            .iter()
            .map(|operand| matches!(operand.side, Side::Row | Side::Shared).then(|| load(operand)))
            .collect()
    }

    /// Where each operand has its features for an entry.
    pub fn locate(&self, entry: Value<u32>) -> Vec<Value<u32>> {
        let listed = self.lists.map(|list| list.map_or(entry, |list| list.load(entry)));
        let position = |operand: &MatrixReader| {
            LISTED.iter().position(|&side| side == operand.side).map_or(entry, |side| listed[side])
        };
        self.operands.iter().map(position).collect()
    }

    /// Adds an entry's other operands to those of its row.
    pub fn load_entry(&self, of_row: &Loaded, positions: &[Value<u32>], feature: Value<usize>) -> Vec<Vec<Any>> {
        let operands = self.operands.iter().zip(of_row).zip(positions);
        operands
            .map(|((operand, known), &at)| known.clone().unwrap_or_else(|| operand.load(at, feature, self.vector)))
            .collect()
    }

    /// The closure's results for each of the features.
    pub fn evaluate(&self, operands: &[Vec<Any>]) -> Vec<Vec<Any>> {
        self.evaluate_by(&self.closure, operands)
    }

    /// The same for another closure.
    pub fn evaluate_by(&self, closure: &Closure, operands: &[Vec<Any>]) -> Vec<Vec<Any>> {
        let inputs = |feature: usize| operands.iter().map(|run| run[feature]).collect::<Vec<_>>();
        (0..self.vector as usize).map(|feature| closure.call(&inputs(feature))).collect()
    }
}
