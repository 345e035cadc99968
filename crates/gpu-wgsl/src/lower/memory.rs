//! Variables in buffers, workgroup memory and private memory.

use std::rc::Rc;

use gpu_core::internal::{Any, AnyArray, IndexChecker};
use gpu_ir::internal::{Dyn, Format, Type};
use gpu_ir::{Value, Var, local_id, repeat_while, when, workgroup_size};
use naga::Scalar;

use super::access::Pointer;
use super::number::Number;
use super::plan::Site;
use crate::layout::{Layout, Parts, format, register};

/// The widest access, in bytes.
pub const VECTOR_BYTES: u32 = 16;

pub struct Memory {
    /// The variable as elements of each width that it has scalars of. On the chip, these are separate arrays.
    views: Vec<(u8, AnyArray)>,
    /// The length of its runtime-sized array.
    pub runtime_length: Number,
    has_vectors: bool,
    /// Where a read past that length is reported, if it is a mistake.
    checker: Option<IndexChecker>,
    /// The variable that was hoped to be constant, if this is a table.
    pub table_of: Option<Site>,
}

/// What the scalars of one width are stored as.
fn storage(scalar: Scalar) -> Format {
    if let Format::Word(ty) = format(scalar) { ty.unsigned().into() } else { format(scalar) }
}

impl Memory {
    fn new(layout: &Layout, view: impl Fn(Format, u32) -> AnyArray) -> Self {
        let mut kinds = layout.kinds.clone();
        kinds.sort_by_key(|scalar| scalar.width);
        kinds.dedup_by_key(|scalar| scalar.width);
        let views =
            kinds.iter().map(|&scalar| (scalar.width, view(storage(scalar), layout.bytes / u32::from(scalar.width))));
        Self {
            views: views.collect(),
            runtime_length: Number::index(0),
            has_vectors: false,
            checker: None,
            table_of: None,
        }
    }

    pub fn buffer(
        array: AnyArray,
        runtime_length: Value<u32>,
        layout: &Layout,
        checker: Option<IndexChecker>,
    ) -> Rc<Self> {
        let memory = Self::new(layout, |format, _| array.reinterpret(format));
        Rc::new(Self { runtime_length: runtime_length.into(), has_vectors: true, checker, ..memory })
    }

    pub fn table(array: AnyArray, layout: &Layout, site: Site) -> Self {
        Self { has_vectors: true, table_of: Some(site), ..Self::new(layout, |format, _| array.reinterpret(format)) }
    }

    /// Zeroed once a barrier has followed.
    pub fn workgroup(layout: &Layout) -> Rc<Self> {
        let memory = Self::new(layout, |format, len| AnyArray::workgroup_of(format.register(), len));
        memory.clear(layout, local_id(), workgroup_size());
        Rc::new(Self { has_vectors: !layout.has_atomics, ..memory })
    }

    /// With unspecified contents.
    pub fn private(layout: &Layout) -> Rc<Self> {
        Rc::new(Self::new(layout, |format, len| AnyArray::private_of(format.register(), len)))
    }

    /// Zeroes every `step`th element from `first` on.
    pub fn clear(&self, layout: &Layout, first: Value<u32>, step: u32) {
        for &(width, array) in &self.views {
            // NVIDIA's PTX compiler unrolls a loop with this test, and not `for_range`'s. It holds a short private
            // array in registers, so it would compare each index with every place.
            let at = Var::<u32>::new(first);
            repeat_while(
                || at.get().lt(layout.bytes / u32::from(width)),
                || {
                    array.store(at.get(), Any::number(array.ty(), 0));
                    at.update(|at| at + step);
                },
            );
        }
    }

    fn view(&self, scalar: Scalar) -> AnyArray {
        self.views.iter().find(|&&(width, _)| width == scalar.width).unwrap_or(&self.views[0]).1
    }

    /// Calls `access` with the array and the index of each stretch of a pointer's scalars that one access covers.
    fn for_each_run(&self, pointer: &Pointer, mut access: impl FnMut(AnyArray, Value<u32>, &[(u32, Scalar)])) {
        let leaves = pointer.layout.leaves();
        let strides = pointer.terms.iter().fold(VECTOR_BYTES, |all, term| all | term.stride);
        let mut rest = &leaves[..];
        while let Some(&(offset, scalar)) = rest.first() {
            let width = u32::from(scalar.width);
            let alignment = 1 << (strides | (pointer.offset + offset)).trailing_zeros();
            let most = if self.has_vectors && scalar != Scalar::BOOL { (alignment / width).clamp(1, 4) } else { 1 };
            let adjacent = (0..most)
                .zip(rest)
                .take_while(|&(n, &(at, next))| at == offset + n * width && next.width == scalar.width);
            let (run, later) = rest.split_at(1 << adjacent.count().ilog2());
            let terms = pointer.terms.iter().map(|term| term.index * Number::index(term.stride / width));
            let index = terms.fold(Number::index((pointer.offset + offset) / width), |sum, term| sum + term);
            access(self.view(scalar), index.get().assume(), run);
            rest = later;
        }
    }

    pub fn load(&self, pointer: &Pointer) -> Vec<Number> {
        if pointer.layout.has_atomics {
            return self.atomic(pointer, |array, index| array.atomic_load(index));
        }
        if let Some((checker, term)) = self.checker.zip(pointer.terms.first()) {
            when(!pointer.valid.condition(), || checker.report(term.index.get(), self.runtime_length.get().cast()));
        }
        guarded(pointer, || {
            let mut values = Vec::new();
            self.for_each_run(pointer, |array, index, run| {
                let loaded = array.load_many(index, run.len() as u32).into_iter().zip(run);
                values.extend(loaded.map(|(bits, &(_, scalar))| bits.bitcast_to(register(scalar))));
            });
            values
        })
    }

    pub fn store(&self, pointer: &Pointer, numbers: &[Number]) {
        if let (Parts::Scalar(_), true) = (&pointer.layout.parts, pointer.layout.has_atomics) {
            self.atomic(pointer, |array, index| {
                array.atomic_store(index, numbers[0].get());
                numbers[0].get()
            });
            return;
        }
        where_valid(pointer, || {
            let mut numbers = numbers.iter();
            self.for_each_run(pointer, |array, index, run| {
                let bits: Vec<_> = numbers.by_ref().take(run.len()).map(|x| x.get().bitcast_to(array.ty())).collect();
                array.store_many(index, &bits);
            });
        });
    }

    /// What `access` gives for the atomic that a pointer leads to.
    pub fn atomic(&self, pointer: &Pointer, access: impl Fn(AnyArray, Value<u32>) -> Any) -> Vec<Number> {
        guarded(pointer, || {
            let mut values = Vec::new();
            self.for_each_run(pointer, |array, index, run| {
                values.push(access(array.bitcast_to(register(run[0].1)), index))
            });
            values
        })
    }
}

fn where_valid(pointer: &Pointer, access: impl FnOnce()) {
    match pointer.valid.known() {
        Some(0) => {}
        Some(_) => access(),
        None => when(pointer.valid.condition(), access),
    }
}

/// What `read` gives where a pointer is within bounds, and zeros elsewhere.
fn guarded(pointer: &Pointer, read: impl FnOnce() -> Vec<Any>) -> Vec<Number> {
    if pointer.valid.known() == Some(1) {
        return read().into_iter().map(Number::from).collect();
    }
    let types: Vec<Type> = pointer.layout.leaves().into_iter().map(|(_, scalar)| register(scalar)).collect();
    let results: Vec<_> = types.into_iter().map(|ty| Var::<Dyn>::new(Any::number(ty, 0))).collect();
    where_valid(pointer, || results.iter().zip(read()).for_each(|(result, value)| result.set(value)));
    results.into_iter().map(|result| result.get().into()).collect()
}
