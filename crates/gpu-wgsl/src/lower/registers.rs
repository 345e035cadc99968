//! Variables whose scalars are each a variable of the IR, and what they are known to hold.

use std::ops::Range;
use std::rc::Rc;

use gpu_ir::Var;
use gpu_ir::internal::Dyn;

use super::number::Number;

/// Each branch copies and compares what is known, so that is kept in pages which are shared until they change.
const PAGE: usize = 32;

/// What each scalar holds at one point of the code, where that is known.
#[derive(Clone, Default)]
pub struct Knowledge(Vec<Rc<[Option<Number>; PAGE]>>);

impl Knowledge {
    /// What holds where two paths meet, of which either may never get there.
    pub fn join(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        let (mut a, b) = match (a, b) {
            (Some(a), Some(b)) => (a, b),
            (a, b) => return a.or(b),
        };
        a.0.truncate(b.0.len());
        for (a, b) in a.0.iter_mut().zip(&b.0).filter(|(a, b)| !Rc::ptr_eq(a, b)) {
            for (a, b) in Rc::make_mut(a).iter_mut().zip(&**b) {
                *a = a.filter(|&a| b.is_some_and(|b| a.is(b)));
            }
        }
        Some(a)
    }

    fn get(&self, cell: usize) -> Option<Number> {
        self.0.get(cell / PAGE)?[cell % PAGE]
    }

    fn set(&mut self, cell: usize, number: Option<Number>) {
        self.0.resize_with(self.0.len().max(cell / PAGE + 1), Rc::default);
        Rc::make_mut(&mut self.0[cell / PAGE])[cell % PAGE] = number;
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
        for number in initial {
            self.known.set(self.count(), Some(number.rounded()));
            self.cells.push(Var::new(number.get()));
        }
        first..self.count()
    }

    /// Frees all but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.cells.truncate(count);
        self.known.0.truncate(count.div_ceil(PAGE));
    }

    pub fn get(&mut self, cell: usize) -> Number {
        self.known.get(cell).filter(|number| number.is_in_scope()).unwrap_or_else(|| {
            let number = self.cells[cell].get().into();
            self.known.set(cell, Some(number));
            number
        })
    }

    pub fn set(&mut self, cell: usize, number: Number) {
        self.cells[cell].set(number.get());
        self.known.set(cell, Some(number.rounded()));
    }

    pub fn forget(&mut self, cells: Range<usize>) {
        cells.for_each(|cell| self.known.set(cell, None));
    }

    pub fn knowledge(&self) -> Knowledge {
        self.known.clone()
    }

    pub fn assume(&mut self, knowledge: Knowledge) {
        self.known = knowledge;
    }
}
