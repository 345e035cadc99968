//! How a device multiplies matrices of one type.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;

use super::instruction::{Factor, Holding, MatrixStep, MatrixUnit, Role, Slot};
use super::layout::Layout;
use super::{Any, compute};
use crate::builder::{fail, with_builder};
use crate::code::Type;
use crate::kind::{Dyn, FloatKind, Format, Scalar};
use crate::{Target, Value, subgroup, target};

/// Far more than fits any device's registers or workgroup memory.
const LONGEST_SIDE: u32 = 1 << 12;

/// What a product of `f32` may give up for speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Accuracy {
    /// Nothing.
    Full,
    /// A factor that is infinite, or within 2⁻¹¹ of that, may give NaN.
    FullIfFinite,
    /// Nothing, and no matrix unit is used.
    Fma,
    /// All but 11 significant bits of each factor.
    Tf32,
}

/// The way in which this device multiplies matrices of `T`.
///
/// Sums are in `f32`, or for `f64` in that, and `f32` factors keep their accuracy.
#[derive(Clone, Copy, Debug)]
pub struct Engine<T> {
    pub(super) format: Format,
    pub(super) unit: Option<MatrixUnit>,
    pub(super) accuracy: Accuracy,
    lanes: u32,
    kind: PhantomData<T>,
}

impl<T> PartialEq for Engine<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.format, self.unit, self.accuracy, self.lanes) == (other.format, other.unit, other.accuracy, other.lanes)
    }
}

impl<T> Hash for Engine<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.format, self.unit, self.accuracy, self.lanes).hash(state);
    }
}

impl<T: Scalar + FloatKind> Engine<T> {
    /// The engine of the device that the kernel is being built for.
    #[expect(clippy::new_without_default, reason = "it depends on the kernel being built")]
    pub fn new() -> Self {
        let mut target = target();
        let (lanes, taken) = (target.subgroup_size, with_builder(|builder| builder.kernel.opaque_unit).flatten());
        // A kernel has one subgroup width, and one kind of opaque fragment.
        target.matrix_units.retain(|&unit| unit.lanes == lanes && taken.is_none_or(|taken| taken == unit));
        let engine = Engine::of(&target, T::format(), Accuracy::Full);
        engine.enter();
        engine.assume()
    }
}

#[doc(hidden)]
impl Engine<Dyn> {
    /// For the host too. A kernel must [`enter`](Self::enter) it.
    pub fn of(target: &Target, format: Format, accuracy: Accuracy) -> Self {
        let accuracy = if format == Format::Word(Type::F32) { accuracy } else { Accuracy::Full };
        let suits = |unit: &MatrixUnit| match (unit.factor, accuracy) {
            (Factor::Tf32, Accuracy::Fma) => false,
            (Factor::Tf32, Accuracy::Full | Accuracy::FullIfFinite) => target.fast_tf32,
            _ => true,
        };
        let unit = target.matrix_units.iter().copied().find(|unit| unit.factor.format() == format && suits(unit));
        Self { format, unit, accuracy, lanes: unit.map_or(target.subgroup_size, |unit| unit.lanes), kind: PhantomData }
    }
}

impl<T: FloatKind> Engine<T> {
    /// The rows, columns and terms of the smallest product. Each divides 16.
    pub fn shape(self) -> [u32; 3] {
        self.layout().shape
    }

    /// Whether it uses the device's tensor cores.
    pub fn is_native(self) -> bool {
        self.unit.is_some()
    }
}

#[doc(hidden)]
impl<T: FloatKind> Engine<T> {
    /// Gives the kernel this engine's subgroup width. Nothing before it may depend on that.
    pub fn enter(self) {
        with_builder(|builder| {
            let other_unit = self.opaque().zip(builder.kernel.opaque_unit).is_some_and(|(own, taken)| own != taken);
            if other_unit || builder.kernel.subgroup_size.is_some_and(|size| size != self.lanes) {
                builder.fail("the kernel already has another subgroup width or matrix unit");
            }
            builder.target.subgroup_size = self.lanes;
            builder.kernel.opaque_unit = builder.kernel.opaque_unit.or(self.opaque());
        });
        subgroup::pin_size();
    }

    /// The width of its subgroups.
    pub fn lanes(self) -> u32 {
        self.lanes
    }

    /// Whether sums pass through workgroup memory to become elements.
    pub fn is_opaque(self) -> bool {
        self.opaque().is_some()
    }

    /// Whether each `f32` is multiplied as a high and a low TF32.
    pub fn splits(self) -> bool {
        self.unit.is_some_and(|unit| unit.factor == Factor::Tf32) && self.accuracy != Accuracy::Tf32
    }

    /// A lane's columns come in aligned runs of so many neighbours.
    pub fn run(self) -> u32 {
        self.layout().columns.run
    }

    /// The places of a lane's rows, in sums that have so many.
    pub fn own_rows(self, rows: u32) -> Vec<Value<u32>> {
        self.layout().rows.positions(rows)
    }

    /// The places of a lane's columns, in sums that have so many.
    pub fn own_columns(self, columns: u32) -> Vec<Value<u32>> {
        self.layout().columns.positions(columns)
    }

    /// Combines a value over the lanes that hold the same rows.
    pub fn across_row(self, value: Value<T>, combine: impl Fn(Value<T>, Value<T>) -> Value<T>) -> Value<T> {
        let columns = self.layout().columns;
        let masks = (0..columns.lanes.ilog2()).map(|bit| columns.spacing << bit);
        masks.fold(value, |total, mask| combine(total, subgroup::shuffle_xor(total, mask)))
    }
}

impl<T: FloatKind> Engine<T> {
    pub(super) fn assume<U>(self) -> Engine<U> {
        let Self { format, unit, accuracy, lanes, kind: _ } = self;
        Engine { format, unit, accuracy, lanes, kind: PhantomData }
    }

    pub(super) fn layout(self) -> Layout {
        self.unit.map_or_else(|| Layout::plain(self.lanes), Layout::of)
    }

    pub(super) fn opaque(self) -> Option<MatrixUnit> {
        self.unit.filter(|unit| unit.holding == Holding::Opaque)
    }

    pub(super) fn is_nvidia(self) -> bool {
        self.unit.is_some_and(|unit| unit.holding == Holding::Nvidia)
    }

    /// The type of sums.
    pub(super) fn ty(self) -> Type {
        self.format.register()
    }

    /// Whether factors are kept as their 16 bits.
    pub(super) fn packs(self) -> bool {
        self.is_native() && self.format.bytes() == 2
    }

    /// Two values as 16-bit factors in a word.
    pub(super) fn pack(self, low: Any, high: Any) -> Any {
        match self.unit {
            Some(MatrixUnit { factor, .. }) if self.is_nvidia() && target().bf16_conversion => {
                compute(Type::U32, 1, |builder, results| {
                    let [low, high] = [low, high].map(|value| builder.operand(value.node));
                    MatrixStep::Pack { result: results[0], factor, low, high }
                })[0]
            }
            _ => low.encode(self.format) | high.encode(self.format) << 16u32,
        }
    }

    /// The size, or after failing the kernel one that is a whole number of `steps`, so that building can go on.
    pub(super) fn whole(self, what: &str, size: [u32; 2], steps: [u32; 2]) -> [u32; 2] {
        if self.lanes != subgroup::size() {
            fail("a matrix engine is used outside the kernel that made it");
        }
        if (0..2).all(|dim| (1..=LONGEST_SIDE).contains(&size[dim]) && size[dim].is_multiple_of(steps[dim])) {
            return size;
        }
        fail(format!("the size of {what} is {size:?}, and must be multiples of {steps:?} up to {LONGEST_SIDE}"));
        steps
    }
}

/// A new opaque fragment.
pub(super) fn new_slot(role: Role) -> Slot {
    let slot = with_builder(|builder| {
        builder.kernel.slots.push(role);
        builder.kernel.slots.len() as u32 - 1
    });
    Slot(slot.unwrap_or(0))
}
