//! Dims, positions, ranges and shapes, in whichever integer type a program has them.

use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeInclusive, RangeTo, RangeToInclusive};
use std::rc::Rc;
use std::sync::Arc;

use self::sealed::Position;
use crate::raw::Dims;
use crate::{Few, Result, refuse, require};

/// A dim or a position: a `usize`, `isize`, `i32` or `i64`. A negative one counts from the end.
pub trait Int: Copy + sealed::Int {
    /// One that is too large for any tensor stays so.
    #[doc(hidden)]
    fn signed(self) -> isize {
        self.wide().clamp(isize::MIN as i128, isize::MAX as i128) as isize
    }
}

/// A shape or a list of dims: an array, slice or `Vec` of one [`Int`] type, or a tuple of any: `&(rows, -1)`.
pub trait Ints: sealed::Ints {
    /// As [`Int::signed`] of each.
    #[doc(hidden)]
    fn signed(&self) -> Vec<isize> {
        self.wide().into_iter().map(|item| item.clamp(isize::MIN as i128, isize::MAX as i128) as isize).collect()
    }
}

/// A range of positions, such as `2..5`, `..` or `-3..`, whose bounds have the [`Int`] type `I`.
pub trait Positions<I>: sealed::Positions<I> {}

mod sealed {
    use std::ops::Bound;

    pub trait Int {
        fn wide(self) -> i128;
    }

    #[derive(Clone, Copy)]
    pub struct Position {
        pub value: i128,
        pub has_32_bits: bool,
    }

    pub trait Ints {
        fn wide(&self) -> crate::Few<i128>;
    }

    pub trait Positions<I> {
        fn bounds(&self) -> [Bound<Position>; 2];
    }
}

macro_rules! ints {
    ($($ty:ty),*) => {$(
        impl Int for $ty {}
        impl sealed::Int for $ty {
            fn wide(self) -> i128 {
                self as i128
            }
        }
    )*};
}
ints!(usize, isize, i32, i64);

macro_rules! lists {
    ($([$($generics:tt)*] $ty:ty),* $(,)?) => {$(
        impl<$($generics)*> Ints for $ty {}
        impl<$($generics)*> sealed::Ints for $ty {
            fn wide(&self) -> Few<i128> {
                self.iter().map(|&item| sealed::Int::wide(item)).collect()
            }
        }
    )*};
}
lists!([I: Int] [I], [I: Int] Vec<I>, [I: Int] Box<[I]>, [I: Int] Rc<[I]>, [I: Int] Arc<[I]>, [] Dims);
// Only an array of `usize` may be empty, which gives `&[]` its type.
lists!([const N: usize] [usize; N]);

macro_rules! signed_arrays {
    ($($len:literal)*) => { $(lists!([] [isize; $len], [] [i32; $len], [] [i64; $len]);)* };
}
signed_arrays!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);

impl<L: Ints + ?Sized> Ints for &L {}
impl<L: Ints + ?Sized> sealed::Ints for &L {
    fn wide(&self) -> Few<i128> {
        (**self).wide()
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $(, $rest:ident $rest_value:ident)*) => {
        impl<$first: Int, $($rest: Int),*> Ints for ($first, $($rest,)*) {}
        impl<$first: Int, $($rest: Int),*> sealed::Ints for ($first, $($rest,)*) {
            fn wide(&self) -> Few<i128> {
                let &($first_value, $($rest_value,)*) = self;
                Few::from_slice(&[$first_value.wide(), $($rest_value.wide()),*])
            }
        }
        tuples!($($rest $rest_value),*);
    };
}
tuples!(A a, B b, C c, D d, E e, F f, G g, H h);

fn wide_bounds<I: Int>(range: &impl RangeBounds<I>) -> [Bound<Position>; 2] {
    [range.start_bound(), range.end_bound()].map(|bound| bound.map(|&position| Position::of(position)))
}

impl<R: RangeBounds<usize>> Positions<usize> for R {}
impl<R: RangeBounds<usize>> sealed::Positions<usize> for R {
    fn bounds(&self) -> [Bound<Position>; 2] {
        wide_bounds(self)
    }
}

// `..` is left out, so that it has one type.
macro_rules! signed_ranges {
    ($($ty:ty),*) => {$(
        signed_ranges!(@each $ty: Range<$ty>, RangeFrom<$ty>, RangeTo<$ty>, RangeInclusive<$ty>, RangeToInclusive<$ty>);
        signed_ranges!(@each $ty: (Bound<$ty>, Bound<$ty>));
    )*};
    (@each $ty:ty: $($range:ty),*) => {$(
        impl Positions<$ty> for $range {}
        impl sealed::Positions<$ty> for $range {
            fn bounds(&self) -> [Bound<Position>; 2] {
                wide_bounds::<$ty>(self)
            }
        }
    )*};
}
signed_ranges!(isize, i32, i64);

impl Position {
    fn of<I: Int>(position: I) -> Self {
        Self { value: position.wide(), has_32_bits: size_of::<I>() == 4 }
    }
}

/// A position counted from the start. One past the end is left for the caller to refuse.
fn from_start(Position { value: position, has_32_bits }: Position, size: usize) -> Result<usize> {
    // An untyped `5 << 30` is an `i32`, and drops its high bits without a word from the compiler.
    require!(
        !has_32_bits || position + (1 << 32) > size as i128,
        "position {position} is an i32, and in a dim of size {size} may be one that has wrapped: write it as a usize or an i64"
    );
    let Ok(resolved) = usize::try_from(if position < 0 { position + size as i128 } else { position }) else {
        refuse!("position {position} is out of range for size {size}")
    };
    Ok(resolved)
}

pub(super) fn resolve_position(position: impl Int, size: usize) -> Result<usize> {
    from_start(Position::of(position), size)
}

pub(super) fn resolve_range<I>(range: &impl Positions<I>, size: usize) -> Result<Range<usize>> {
    let [start, end] = range.bounds();
    let start = match start {
        Bound::Included(start) => from_start(start, size)?,
        Bound::Excluded(before) => from_start(before, size)?.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match end {
        Bound::Included(last) => from_start(last, size)?.saturating_add(1),
        Bound::Excluded(end) => from_start(end, size)?,
        Bound::Unbounded => size,
    };
    Ok(start..end)
}

/// A shape for so many elements, in which one size may be -1.
pub(super) fn resolve_shape(shape: &(impl Ints + ?Sized), count: usize) -> Result<Few<usize>> {
    let sizes = shape.wide();
    let resolve = |&size: &i128| {
        if let Ok(size) = usize::try_from(size) {
            return Ok(size);
        }
        require!(size == -1, "the shape {sizes:?} has a negative size other than -1");
        require!(sizes.iter().filter(|&&size| size < 0).count() == 1, "the shape {sizes:?} has several negative sizes");
        let rest = sizes.iter().fold(1i128, |product, size| product.saturating_mul(size.abs()));
        require!(rest > 0, "in the shape {sizes:?}, -1 could be any size");
        require!(count as i128 % rest == 0, "{count} elements do not fill the shape {sizes:?}");
        Ok((count as i128 / rest) as usize)
    };
    sizes.iter().map(resolve).collect()
}
