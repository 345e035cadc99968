//! The factors of a product, as a subgroup holds them.

use super::engine::{Accuracy, Engine};
use super::instruction::{Factor, MatrixStep, Role, Slot};
use super::tile::{Cells, Tile};
use super::{Any, compute, turned};
use crate::builder::fail;
use crate::code::Type;
use crate::kind::{Dyn, FloatKind};
use crate::{Value, Var, local_id, subgroup};

/// The bits of an `f32` that TF32 keeps, and half of the last of them.
pub(super) const TF32_BITS: u32 = 0xffff_e000;
const TF32_HALF: u32 = 0x1000;

/// The left factor of a product, in a subgroup's registers.
#[derive(Clone, Debug)]
pub struct Left<T>(pub(super) Lines<T>);

/// The right factor of a product, in a subgroup's registers.
#[derive(Clone, Debug)]
pub struct Right<T>(pub(super) Lines<T>);

/// The rows of a left factor or the columns of a right one.
#[derive(Clone, Debug)]
pub(super) struct Lines<T> {
    pub engine: Engine<T>,
    /// A value that is in scope for as long as they are.
    pub witness: Value<u32>,
    pub count: u32,
    pub terms: u32,
    /// The registers of each of the lane's lines, unless the unit is opaque: their high parts, if they are split.
    pub own: Vec<Vec<Any>>,
    pub low: Vec<Vec<Any>>,
    /// An opaque unit's fragments, by their lines and then their terms.
    pub slots: Vec<Vec<Slot>>,
}

impl<T: FloatKind> Lines<T> {
    pub fn opaque(engine: Engine<T>, [count, terms]: [u32; 2], slots: Vec<Vec<Slot>>) -> Self {
        Self { engine, witness: local_id(), count, terms, own: Vec::new(), low: Vec::new(), slots }
    }

    /// From the lane's terms as memory holds them.
    pub fn held(engine: Engine<T>, size: [u32; 2], own: Vec<Vec<Any>>) -> Self {
        let each = |change: &dyn Fn(Any) -> (Any, Any)| -> (Vec<Vec<_>>, Vec<Vec<_>>) {
            own.iter().map(|line| line.iter().map(|&term| change(term)).unzip()).unzip()
        };
        let (own, low) = match (engine.unit.map(|unit| unit.factor), engine.accuracy) {
            (Some(Factor::Tf32), Accuracy::Tf32) => (each(&|term| (rounded(term), term)).0, Vec::new()),
            (Some(Factor::Tf32), Accuracy::FullIfFinite) => each(&split_finite),
            (Some(Factor::Tf32), _) => each(&split_for_tf32),
            _ => (own, Vec::new()),
        };
        Self { own, low, ..Self::opaque(engine, size, Vec::new()) }
    }
}

/// Carries both factors of a product around a loop, on an engine that is not opaque.
pub struct FactorsVar<T> {
    first: [Lines<T>; 2],
    registers: Vec<Var<Dyn>>,
}

fn registers<T>(factors: &mut [Lines<T>; 2]) -> impl Iterator<Item = &mut Any> {
    factors.iter_mut().flat_map(|lines| lines.own.iter_mut().chain(&mut lines.low).flatten())
}

#[expect(missing_docs, reason = "they are as `Var`'s")]
impl<T: FloatKind> FactorsVar<T> {
    pub fn new((Left(left), Right(right)): (Left<T>, Right<T>)) -> Self {
        if left.engine.is_opaque() {
            fail("opaque factors cannot be carried around a loop");
        }
        let mut first = [left, right];
        Self { registers: registers(&mut first).map(|value| Var::new(*value)).collect(), first }
    }

    pub fn get(&self) -> (Left<T>, Right<T>) {
        let mut factors = self.first.clone();
        registers(&mut factors).zip(&self.registers).for_each(|(value, register)| *value = register.get());
        let [left, right] = factors;
        (Left(left), Right(right))
    }

    pub fn set(&self, (Left(left), Right(right)): (Left<T>, Right<T>)) {
        self.registers.iter().zip(registers(&mut [left, right])).for_each(|(register, value)| register.set(*value));
    }
}

/// What the unit reads as the nearest TF32.
fn rounded(x: Any) -> Any {
    x.is_finite().select((x.bitcast_to(Type::U32) + TF32_HALF).bitcast_to(Type::F32), x)
}

/// The nearest TF32, and the rest.
///
/// A value that would round to infinity is cut short instead. An infinity goes whole into the low part, with ±1 for
/// the high one: there it meets only the other factor's high part, whose sign and zeroness are that factor's own.
pub fn split_for_tf32(x: Any) -> (Any, Any) {
    let (bits, rounds) = (x.bitcast::<u32>(), x.abs().lt(f32::from_bits(0x7f7f_f000)));
    let high = rounds.select(bits + TF32_HALF, bits) & x.is_finite().select(TF32_BITS, (-1f32).to_bits());
    (high.bitcast_to(Type::F32), x - high.bitcast_to(Type::F32))
}

fn split_finite(x: Any) -> (Any, Any) {
    let high = ((x.bitcast::<u32>() + TF32_HALF) & TF32_BITS).bitcast_to(Type::F32);
    (high, x - high)
}

impl<T: FloatKind> Tile<T> {
    /// Reads it as the left factor of a product.
    pub fn left(self) -> Left<T> {
        Left(self.lines(Role::Left))
    }

    /// Reads it as the right factor of a product.
    pub fn right(self) -> Right<T> {
        Right(self.transposed().lines(Role::Right))
    }

    /// Its rows are the factor's lines.
    fn lines(self, role: Role) -> Lines<T> {
        let (engine, layout) = (self.engine, self.engine.layout());
        let [m, n, k] = layout.shape;
        let (what, steps, axes) = match role {
            Role::Left => ("a left factor", [m, k], [layout.rows, layout.left_terms]),
            _ => ("a right factor's transpose", [n, k], [layout.right_columns, layout.right_terms]),
        };
        let cells = self.blocks(what, steps);
        let size = self.as_stored(cells.size);
        if engine.is_opaque() {
            let slots = match role {
                Role::Left => cells.load_slots(role, [m, k], self.is_transposed),
                _ => turned(&cells.load_slots(role, [k, n], !self.is_transposed)),
            };
            return Lines::opaque(engine, size, slots);
        }
        if engine.is_nvidia() && engine.packs() {
            return Lines::held(engine, size, self.load_blocks(cells, role));
        }
        let read = cells.read(self.as_stored(axes));
        let own = match (self.is_transposed, engine.packs()) {
            (false, _) => read,
            (true, false) => turned(&read),
            (true, true) => {
                let halves = |word: &Any| [*word & 0xffffu32, *word >> 16u32];
                let unpaired =
                    |row: Vec<Any>| if axes[0].run > 1 { row.iter().flat_map(halves).collect() } else { row };
                let paired = |line: Vec<Any>| match axes[1].run {
                    1 => line,
                    _ => line.chunks(2).map(|pair| pair[0] | pair[1] << 16u32).collect(),
                };
                turned(&read.into_iter().map(unpaired).collect::<Vec<_>>()).into_iter().map(paired).collect()
            }
        };
        Lines::held(engine, size, own)
    }

    /// A register is a block of 8 lines by 8 terms. They are read four at a time where the size allows, in the order in
    /// which the unit takes them.
    fn load_blocks(self, cells: Cells, role: Role) -> Vec<Vec<Any>> {
        let counts = self.as_stored(cells.size).map(|size| size / 8);
        let [down, across] = counts.map(|count| 2 - count % 2);
        let (lane, spacings) = (subgroup::lane(), if role == Role::Left { [1, down] } else { [across, 1] });
        let [row, column] = self.as_stored([lane / 8 / spacings[0] % down * 8, lane / 8 / spacings[1] % across * 8]);
        let mut cell = cells.cursor(row + lane % 8, column);
        let mut own = vec![Vec::new(); counts[0] as usize];
        for term in (0..counts[1]).step_by(across as usize) {
            for line in (0..counts[0]).step_by(down as usize) {
                let [row, column] = self.as_stored([8 * line, 8 * term]);
                let (cell, transposed) = (cell(row, column).erase(), self.is_transposed);
                let blocks = compute(Type::U32, (down * across) as usize, |builder, results| MatrixStep::LoadBlocks {
                    results,
                    row: cells.place(builder, cell),
                    transposed,
                });
                for below in 0..down {
                    let terms = (0..across).map(|after| blocks[(below * spacings[0] + after * spacings[1]) as usize]);
                    own[(line + below) as usize].extend(terms);
                }
            }
        }
        own
    }
}
