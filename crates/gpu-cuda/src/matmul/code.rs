//! Writing PTX by hand: registers with operators, and structured control flow.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};
use std::ops::{Add, BitAnd, BitXor, Div, Mul, Rem, Shl, Shr, Sub};

/// Appends one instruction.
macro_rules! put {
    ($code:expr, $($format:tt)+) => {
        $code.line(format_args!("    {};", format_args!($($format)+)))
    };
}
pub(super) use put;

/// A kernel's body. Its registers and labels are named unlike the IR's, whose code it may hold.
#[derive(Default)]
pub(super) struct Code {
    text: RefCell<String>,
    names: Cell<u32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Predicate,
    Word,
    Long,
}

/// A register. Its operators take it for an unsigned integer, and give a new one.
#[derive(Clone, Copy)]
pub(super) struct Reg<'c> {
    pub code: &'c Code,
    class: Class,
    number: u32,
}

impl Code {
    pub fn line(&self, line: fmt::Arguments<'_>) {
        self.text.borrow_mut().push_str(&format!("{line}\n"));
    }

    /// The declarations and instructions, in braces.
    pub fn finish(self) -> String {
        let (count, text) = (self.names.get(), self.text.take());
        format!("{{\n    .reg .pred %q<{count}>;\n    .reg .b32 %w<{count}>;\n    .reg .b64 %l<{count}>;\n{text}}}\n")
    }

    fn new_name(&self) -> u32 {
        self.names.replace(self.names.get() + 1)
    }

    pub fn register(&self, class: Class) -> Reg<'_> {
        Reg { code: self, class, number: self.new_name() }
    }

    pub fn registers(&self, class: Class, count: u32) -> Vec<Reg<'_>> {
        (0..count).map(|_| self.register(class)).collect()
    }

    /// A new register with an instruction's result.
    pub fn compute(&self, class: Class, instruction: &str, operands: impl Display) -> Reg<'_> {
        let result = self.register(class);
        put!(self, "{instruction} {result}, {operands}");
        result
    }

    /// A new register with a copy of a number, a register or a special register.
    pub fn word(&self, value: impl Display) -> Reg<'_> {
        self.compute(Class::Word, "mov.u32", value)
    }

    pub fn zeros(&self, class: Class, count: u32) -> Vec<Reg<'_>> {
        (0..count).map(|_| self.compute(class, &format!("mov.b{}", class.bits()), 0)).collect()
    }

    pub fn parameter(&self, class: Class, name: &str) -> Reg<'_> {
        self.compute(class, &format!("ld.param.u{}", class.bits()), format_args!("[{name}]"))
    }

    pub fn when(&self, condition: Reg<'_>, body: impl FnOnce()) {
        let end = self.new_name();
        put!(self, "@!{condition} bra $H{end}");
        body();
        self.line(format_args!("$H{end}:"));
    }

    /// Runs `body` once, and again for as long as it gives true.
    pub fn repeat<'c>(&'c self, body: impl FnOnce() -> Reg<'c>) {
        let start = self.new_name();
        self.line(format_args!("$H{start}:\n    .pragma \"nounroll\";"));
        let again = body();
        put!(self, "@{again} bra $H{start}");
    }

    /// A loop over a range that is not empty.
    pub fn for_range<'c>(&'c self, start: impl Display, end: Reg<'c>, step: impl Display, body: impl FnOnce(Reg<'c>)) {
        let counter = self.word(start);
        self.repeat(|| {
            body(counter);
            counter.set(counter + step);
            counter.lt(end)
        });
    }
}

impl Class {
    fn bits(self) -> u32 {
        if self == Self::Long { 64 } else { 32 }
    }
}

impl<'c> Reg<'c> {
    /// An instruction of two operands, with the register's width appended to its name.
    fn binary(self, result: Class, instruction: &str, other: impl Display) -> Self {
        self.code.compute(result, &format!("{instruction}{}", self.class.bits()), format_args!("{self}, {other}"))
    }

    pub fn set(self, value: impl Display) {
        put!(self.code, "mov.b{} {self}, {value}", self.class.bits());
    }

    pub fn min(self, other: impl Display) -> Self {
        self.binary(self.class, "min.u", other)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        self - other.min(self)
    }

    pub fn lt(self, other: impl Display) -> Self {
        self.binary(Class::Predicate, "setp.lt.u", other)
    }

    pub fn gt(self, other: impl Display) -> Self {
        self.binary(Class::Predicate, "setp.gt.u", other)
    }

    pub fn eq(self, other: impl Display) -> Self {
        self.binary(Class::Predicate, "setp.eq.u", other)
    }

    /// Of a predicate: one of two words.
    pub fn select(self, then: impl Display, otherwise: impl Display) -> Self {
        self.code.compute(Class::Word, "selp.b32", format_args!("{then}, {otherwise}, {self}"))
    }

    pub fn widen(self) -> Self {
        self.code.compute(Class::Long, "cvt.u64.u32", self)
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $instruction:literal),*) => {$(
        impl<T: Display> $operator<T> for Reg<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(self.class, $instruction, other)
            }
        }
    )*};
}
operators!(Add add "add.u", Sub sub "sub.u", Mul mul "mul.lo.u", Div div "div.u", Rem rem "rem.u");
operators!(BitAnd bitand "and.b", BitXor bitxor "xor.b", Shl shl "shl.b", Shr shr "shr.u");

impl Display for Reg<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = match self.class {
            Class::Predicate => 'q',
            Class::Word => 'w',
            Class::Long => 'l',
        };
        write!(out, "%{letter}{}", self.number)
    }
}

/// Registers as one vector operand.
pub(super) fn vector(registers: &[Reg<'_>]) -> String {
    format!("{{{}}}", registers.iter().map(Reg::to_string).collect::<Vec<_>>().join(", "))
}
