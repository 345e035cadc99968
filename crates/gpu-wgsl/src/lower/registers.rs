//! Variables whose scalars are each a variable of the IR, and what they are known to hold.

use std::ops::Range;

use gpu_ir::Var;
use gpu_ir::internal::Dyn;

use super::number::Number;

/// What each scalar holds at one point of the code, where that is known.
#[derive(Clone, Default)]
pub struct Knowledge(Vec<Option<Number>>);

impl Knowledge {
    /// What holds where two paths meet, of which either may never get there.
    pub fn join(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        let (Some(a), Some(b)) = (&a, &b) else { return a.or(b) };
        Some(Self(a.0.iter().zip(&b.0).map(|(&a, &b)| a.filter(|&a| b.is_some_and(|b| a.is(b)))).collect()))
    }
}

#[derive(Default)]
pub struct Registers {
    cells: Vec<Var<Dyn>>,
    known: Knowledge,
}

impl Registers {
    pub fn count(&self) -> usize {
        self.cells.len()
    }

    pub fn allocate(&mut self, initial: &[Number]) -> Range<usize> {
        let first = self.count();
        self.cells.extend(initial.iter().map(|number| Var::new(number.get())));
        self.known.0.extend(initial.iter().copied().map(Some));
        first..self.count()
    }

    /// Frees all but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.cells.truncate(count);
        self.known.0.truncate(count);
    }

    pub fn get(&mut self, cell: usize) -> Number {
        let known = self.known.0[cell].filter(|number| number.is_in_scope());
        *self.known.0[cell].insert(known.unwrap_or_else(|| self.cells[cell].get().into()))
    }

    pub fn set(&mut self, cell: usize, number: Number) {
        let value = number.get();
        self.cells[cell].set(value);
        self.known.0[cell] = Some(if number.ty().is_float() { value.into() } else { number });
    }

    pub fn forget(&mut self, cells: Range<usize>) {
        self.known.0[cells].fill(None);
    }

    pub fn knowledge(&self) -> Knowledge {
        self.known.clone()
    }

    pub fn assume(&mut self, knowledge: Knowledge) {
        self.known = knowledge;
        self.known.0.resize(self.cells.len(), None);
    }
}
