//! Variables whose scalars are each a variable of the IR, and what they are known to hold.

use std::ops::Range;

use gpu_ir::Var;
use gpu_ir::internal::Dyn;

use super::number::Number;

/// What a scalar holds, where that is known, and its upper bound, which outlasts paths that disagree on the rest.
#[derive(Clone, Copy)]
struct Fact {
    number: Option<Number>,
    bound: u32,
}

impl Fact {
    const NONE: Self = Self { number: None, bound: u32::MAX };

    fn exactly(number: Number) -> Self {
        Self { number: Some(number), bound: number.bound() }
    }

    fn join(self, other: Self) -> Self {
        let number = self.number.filter(|&ours| other.number.is_some_and(|theirs| ours.is(theirs)));
        Self {
            number,
            bound: if gpu_core::internal::knob("wgsl").unwrap_or(0) & 2 == 0 {
                self.bound.max(other.bound)
            } else {
                u32::MAX
            },
        }
    }
}

/// What is known of each scalar at one point of the code.
#[derive(Clone, Default)]
pub struct Knowledge(Vec<Fact>);

impl Knowledge {
    /// What holds where two paths meet, of which either may never get there.
    pub fn join(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        let (Some(a), Some(b)) = (&a, &b) else { return a.or(b) };
        Some(Self(a.0.iter().zip(&b.0).map(|(&a, &b)| a.join(b)).collect()))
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
        self.known.0.extend(initial.iter().copied().map(Fact::exactly));
        first..self.count()
    }

    /// Frees all but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.cells.truncate(count);
        self.known.0.truncate(count);
    }

    pub fn get(&mut self, cell: usize) -> Number {
        let Fact { number, bound } = &mut self.known.0[cell];
        let known = number.filter(|number| number.is_in_scope());
        *number.insert(known.unwrap_or_else(|| Number::from(self.cells[cell].get()).at_most(*bound)))
    }

    pub fn set(&mut self, cell: usize, number: Number) {
        let value = number.get();
        self.cells[cell].set(value);
        self.known.0[cell] = Fact::exactly(if number.ty().is_float() { value.into() } else { number });
    }

    pub fn forget(&mut self, cells: Range<usize>) {
        self.known.0[cells].fill(Fact::NONE);
    }

    pub fn knowledge(&self) -> Knowledge {
        self.known.clone()
    }

    pub fn assume(&mut self, knowledge: Knowledge) {
        self.known = knowledge;
        self.known.0.resize(self.cells.len(), Fact::NONE);
    }
}
