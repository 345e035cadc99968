//! The bin of a histogram that an element falls in: `floor((x - min) * bins / (max - min))`, computed in f64.
//!
//! Most elements lie far enough from an edge for an estimate in f32 to settle it, so f64 is rarely needed. A device
//! without f64 looks the others up in a list of each bin's least element, which the host computes.

use gpu_core::internal::{Any, AnyArray, Argument, Binder, RawTensor, Tracer};
use gpu_core::{Result, require};
use gpu_ir::internal::Type;
use gpu_ir::{Value, choose};

use super::partition_point;
use crate::types::nearest_in;

/// Adding this to an f32 below 2²² rounds it to a whole number, which the sum's low bits then hold.
const ROUNDER: f32 = 12_582_912.0;

/// Bins of equal width. A kernel sees them as a [`Binner`].
pub(super) struct Bins {
    /// On a device with f64: `min`, `max`, the number of bins and its ratio to the range.
    formula: Option<(f64, f64, f64, f64)>,
    /// On any other: the least element of each bin, and the greatest of the last. They are f32 or i64.
    edges: Option<RawTensor>,
    /// The scale and offset that estimate a bin, and how near its middle an estimate must be to be trusted.
    estimate: (f32, f32, f32),
    count: u32,
}

impl Bins {
    /// For the elements of `x`, to whose type the limits are rounded if it is a float that holds them.
    pub fn new(x: &RawTensor, count: u32, min: f64, max: f64) -> Result<Self> {
        require!(min.is_finite() && max.is_finite(), "`min` is {min} and `max` is {max}, and both must be finite");
        require!(min < max, "`min` is {min}, and must be below `max`, which is {max}");
        let [min, max] =
            [min, max].map(|limit| Some(nearest_in(x.dtype(), limit)).filter(|near| near.is_finite()).unwrap_or(limit));
        require!(min < max, "`min` and `max` are both {min} once rounded to {}", x.dtype());
        let (bins, width) = (f64::from(count), max - min);
        require!(
            (width * bins).is_finite() && (bins / width).is_finite(),
            "f64 cannot cut {min:e}..{max:e} into {count} bins"
        );
        let (scale, offset) = (bins / width, -min * bins / width);
        // Twice what rounding the element, the scale, the offset and the estimate can add up to.
        let error = (offset.abs() + bins + 1.0) * 4.0 * f64::from(f32::EPSILON);
        let trusted = if (1e-30..1e30).contains(&scale) { 0.5 - error } else { 0.0 };
        let formula = x.runtime().target().f64.then_some((min, max, bins, scale));
        let edges = formula.is_none().then(|| edges(x, count, min, max)).transpose()?;
        Ok(Self { formula, edges, estimate: (scale as f32, (offset - 0.5) as f32, trusted as f32), count })
    }
}

fn edges(x: &RawTensor, count: u32, min: f64, max: f64) -> Result<RawTensor> {
    // Elements are numbered in order: a float by its magnitude's bits, with its sign.
    let float = |number: i128| f32::from_bits(number.unsigned_abs() as u32).copysign(number as f32);
    let is_float = x.dtype().is_float();
    let end = if is_float { f32::INFINITY.to_bits().into() } else { i128::from(i64::MAX) + 1 };
    let first_that = |holds: &dyn Fn(f64) -> bool| {
        let (mut low, mut high) = (-end, end);
        while low < high {
            let middle = (low + high) >> 1;
            let element = if is_float { float(middle).into() } else { middle as i64 as f64 };
            (low, high) = if holds(element) { (low, middle) } else { (middle + 1, high) };
        }
        low
    };
    let least = |bin: u32| first_that(&|x| x >= min && (x - min) * f64::from(count) / (max - min) >= f64::from(bin));
    let (numbers, shape) = ((0..count).map(least).chain([first_that(&|x| x > max) - 1]), [count as usize + 1]);
    if is_float {
        return RawTensor::from_slice(x.runtime(), &shape, &numbers.map(float).collect::<Vec<_>>());
    }
    let integers = numbers.map(|number| number.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
    RawTensor::from_slice(x.runtime(), &shape, &integers.collect::<Vec<_>>())
}

impl Argument for Bins {
    type Traced = Binner;

    fn bind(&self, binder: &mut Binder<'_>) {
        (self.formula, &self.edges, self.estimate, self.count).bind(binder);
    }

    fn trace(&self, tracer: &mut Tracer) -> Binner {
        let (formula, edges, (scale, offset, trusted), count) =
            (self.formula, &self.edges, self.estimate, self.count).trace(tracer);
        let formula = formula.map(|(min, max, bins, density)| [min, max, bins, density].map(Value::erase));
        Binner { formula, edges, scale, offset, trusted, count }
    }
}

/// [`Bins`] inside a kernel.
pub(super) struct Binner {
    formula: Option<[Any; 4]>,
    edges: Option<AnyArray>,
    scale: Value<f32>,
    offset: Value<f32>,
    trusted: Value<f32>,
    count: Value<u32>,
}

impl Binner {
    /// For NaN and elements outside the range, a number that is no bin's.
    pub fn bin(&self, element: Any) -> Value<u32> {
        let estimate = element.cast::<f32>().fma(self.scale, self.offset);
        let nearest = estimate + ROUNDER;
        let is_settled = (estimate - (nearest - ROUNDER)).abs().lt(self.trusted);
        choose(!is_settled, || self.exact_bin(element), nearest.bitcast::<u32>() - ROUNDER.to_bits())
    }

    fn exact_bin(&self, element: Any) -> Value<u32> {
        match (self.formula, self.edges) {
            (Some(formula), _) => self.computed_bin(element.cast_to(Type::F64), formula),
            (None, edges) => edges.map_or(self.count, |edges| self.listed_bin(element.cast_to(edges.ty()), edges)),
        }
    }

    fn listed_bin(&self, x: Any, edges: AnyArray) -> Value<u32> {
        let reached = partition_point(self.count.cast(), |bin| edges.load(bin).le(x)).cast::<u32>();
        x.le(edges.load(self.count)).select(reached - 1, self.count)
    }

    fn computed_bin(&self, x: Any, [min, max, bins, density]: [Any; 4]) -> Value<u32> {
        let (width, scaled) = (max - min, (x - min) * bins);
        // Division is slow, and not every device rounds it correctly. The quotient would reach the nearest edge if it
        // lay within half a step below, which the remainder tells.
        let edge = ((x - min) * density + 0.5).max(1).floor();
        let step = edge - (edge.bitcast_to(edge.ty().unsigned()) - 1).bitcast_to(edge.ty());
        let reaches_edge = edge.fma(width, -scaled).le(width * step * 0.5);
        let bin = edge.cast_in_range(Type::U32).assume::<u32>() - (!reaches_edge).cast::<u32>();
        (x.ge(min) & x.le(max)).select(bin.min(self.count - 1), self.count)
    }
}
