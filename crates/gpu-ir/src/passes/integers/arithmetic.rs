//! Arithmetic on pairs of words.

use crate::code::Binary::{self, Add, And, Div, Max, Min, Mul, Or, Rem, Shl, Shr, Sub, Xor};
use crate::code::{Compare, Expression, Instruction, Operand, Type, Unary, Variable};

use super::Pair;
use crate::passes::{Writer, word};

const ZERO: Pair = [Operand::Constant(Type::U32, 0); 2];

fn float(number: f32) -> Operand {
    Operand::Constant(Type::F32, number.to_bits().into())
}

impl Writer {
    pub(super) fn bitcast(&mut self, x: Operand, to: Type) -> Operand {
        if self.kernel.type_of(x) == to { x } else { self.define(to, Expression::Bitcast(x)) }
    }

    /// 1 if the words compare so, and otherwise 0.
    fn flag(&mut self, op: Compare, a: Operand, b: Operand) -> Operand {
        let holds = self.compare(op, a, b);
        self.select(holds, word(1), word(0))
    }

    fn each_word(&mut self, op: Binary, a: Pair, b: Pair) -> Pair {
        [0, 1].map(|half| self.binary(op, a[half], b[half]))
    }

    pub(super) fn select_pair(&mut self, condition: Operand, then: Pair, otherwise: Pair) -> Pair {
        [0, 1].map(|half| self.select(condition, then[half], otherwise[half]))
    }

    pub(super) fn compare_pairs(&mut self, op: Compare, a: Pair, b: Pair, signed: bool) -> Operand {
        let ty = if signed { Type::I32 } else { Type::U32 };
        let highs = [a[1], b[1]].map(|high| self.bitcast(high, ty));
        let (by_low, by_high) = (self.compare(op, a[0], b[0]), self.compare(op, highs[0], highs[1]));
        let is_tied = self.compare(Compare::Eq, a[1], b[1]);
        self.select(is_tied, by_low, by_high)
    }

    pub(super) fn combine(&mut self, op: Binary, a: Pair, b: Pair, signed: bool) -> Pair {
        match op {
            Add | Sub => {
                let [low, high] = self.each_word(op, a, b);
                let carry =
                    if op == Add { self.flag(Compare::Lt, low, a[0]) } else { self.flag(Compare::Lt, a[0], b[0]) };
                [low, self.binary(op, high, carry)]
            }
            Mul => {
                let terms = [self.binary(Mul, a[0], b[1]), self.binary(Mul, a[1], b[0])];
                let carried = self.high_product(a[0], b[0]);
                [self.binary(Mul, a[0], b[0]), self.sum(carried, terms)]
            }
            Div if signed => {
                let signs = self.binary(Xor, a[1], b[1]);
                let (a, b) = (self.negate_by(a, a[1]), self.negate_by(b, b[1]));
                let quotient = self.divide(a, b)[0];
                self.negate_by(quotient, signs)
            }
            Div => self.divide(a, b)[0],
            Rem => self.divide(a, b)[1],
            Min | Max => {
                let is_less = self.compare_pairs(Compare::Lt, a, b, signed);
                if op == Min { self.select_pair(is_less, a, b) } else { self.select_pair(is_less, b, a) }
            }
            _ => self.each_word(op, a, b),
        }
    }

    fn sum<const N: usize>(&mut self, first: Operand, others: [Operand; N]) -> Operand {
        others.into_iter().fold(first, |sum, term| self.binary(Add, sum, term))
    }

    fn halves(&mut self, x: Operand) -> [Operand; 2] {
        [self.binary(And, x, word(0xffff)), self.binary(Shr, x, word(16))]
    }

    /// The high word of a product of words.
    fn high_product(&mut self, a: Operand, b: Operand) -> Operand {
        let (a, b) = (self.halves(a), self.halves(b));
        let [low, left, right, high] = [(0, 0), (0, 1), (1, 0), (1, 1)].map(|(i, j)| self.binary(Mul, a[i], b[j]));
        let (low, left) = (self.binary(Shr, low, word(16)), self.halves(left));
        let middle = self.sum(right, [low, left[0]]);
        let carried = self.binary(Shr, middle, word(16));
        self.sum(high, [left[1], carried])
    }

    /// `-x` if the highest bit of the word `sign` is set, and otherwise `x`.
    fn negate_by(&mut self, x: Pair, sign: Operand) -> Pair {
        let (is_negative, negated) =
            (self.compare(Compare::Le, word(1 << 31), sign), self.combine(Sub, ZERO, x, false));
        self.select_pair(is_negative, negated, x)
    }

    fn set(&mut self, variables: [Variable; 2], x: Pair) {
        variables.into_iter().zip(x).for_each(|(variable, half)| self.push(Instruction::Set(variable, half)));
    }

    fn get(&mut self, variables: [Variable; 2]) -> Pair {
        variables.map(|variable| self.define(Type::U32, Expression::Get(variable)))
    }

    /// The quotient and the remainder: at once for small numbers, and otherwise a bit at a time.
    fn divide(&mut self, a: Pair, b: Pair) -> [Pair; 2] {
        let [quotient, remainder] = [(); 2].map(|()| [(); 2].map(|()| self.variable(Type::U32)));
        let highs = self.binary(Or, a[1], b[1]);
        let are_small = self.compare(Compare::Eq, highs, word(0));

        self.open();
        // The branch does not run with a zero, which a compiler may still refuse to see as a divisor.
        let divisor = self.binary(Max, b[0], word(1));
        for (variables, op) in [(quotient, Div), (remainder, Rem)] {
            let low = self.binary(op, a[0], divisor);
            self.set(variables, [low, word(0)]);
        }
        let then = self.close();

        self.open();
        let steps = self.variable(Type::U32);
        self.push(Instruction::Set(steps, word(0)));
        self.set(quotient, a);
        self.set(remainder, ZERO);
        self.open();
        self.divide_one_bit(quotient, remainder, b);
        let taken = self.define(Type::U32, Expression::Get(steps));
        let (next, is_last) = (self.binary(Add, taken, word(1)), self.compare(Compare::Eq, taken, word(63)));
        self.push(Instruction::Set(steps, next));
        self.push(Instruction::If { condition: is_last, then: vec![Instruction::Break], otherwise: Vec::new() });
        let body = self.close();
        self.push(Instruction::Loop(body));
        let otherwise = self.close();

        self.push(Instruction::If { condition: are_small, then, otherwise });
        [quotient, remainder].map(|variables| self.get(variables))
    }

    /// The dividend's bits leave `quotient` at the top as the quotient's enter at the bottom. After `n` steps the
    /// remainder is below 2ⁿ, so it never overflows.
    fn divide_one_bit(&mut self, quotient: [Variable; 2], remainder: [Variable; 2], divisor: Pair) {
        let (bits, rest) = (self.get(quotient), self.get(remainder));
        let (top, doubled) = (self.binary(Shr, bits[1], word(31)), self.combine(Add, rest, rest, false));
        let rest = [self.binary(Or, doubled[0], top), doubled[1]];
        let (fits, less) =
            (self.compare_pairs(Compare::Le, divisor, rest, false), self.combine(Sub, rest, divisor, false));
        let (rest, bit) = (self.select_pair(fits, less, rest), self.select(fits, word(1), word(0)));
        let doubled = self.combine(Add, bits, bits, false);
        let bits = [self.binary(Or, doubled[0], bit), doubled[1]];
        self.set(quotient, bits);
        self.set(remainder, rest);
    }

    pub(super) fn shift_word(&mut self, x: Operand, amount: Operand, signed: bool) -> Operand {
        let x = self.bitcast(x, if signed { Type::I32 } else { Type::U32 });
        let shifted = self.binary(Shr, x, amount);
        self.bitcast(shifted, Type::U32)
    }

    /// A shift's amount within a word, whether it also moves a whole word, and the bits that it pushes out of `leaving`,
    /// shifted `back` to their place in the other word.
    fn split_shift(&mut self, amount: Operand, leaving: Operand, back: Binary) -> [Operand; 3] {
        let within = self.binary(And, amount, word(31));
        // In two steps, since a word may not be shifted by 32.
        let (once, rest) = (self.binary(back, leaving, word(1)), self.binary(Xor, within, word(31)));
        [within, self.compare(Compare::Le, word(32), amount), self.binary(back, once, rest)]
    }

    pub(super) fn shift_left(&mut self, x: Pair, amount: Operand) -> Pair {
        let [within, is_far, crossing] = self.split_shift(amount, x[0], Shr);
        let [low, high] = self.each_word(Shl, x, [within; 2]);
        let high = self.binary(Or, high, crossing);
        self.select_pair(is_far, [word(0), low], [low, high])
    }

    pub(super) fn shift_right(&mut self, x: Pair, amount: Operand, signed: bool) -> Pair {
        let [within, is_far, crossing] = self.split_shift(amount, x[1], Shl);
        let (low, high) = (self.binary(Shr, x[0], within), self.shift_word(x[1], within, signed));
        let low = self.binary(Or, low, crossing);
        let fill = if signed { self.shift_word(x[1], word(31), true) } else { word(0) };
        self.select_pair(is_far, [high, fill], [low, high])
    }

    /// Rounds once: the 32 leading bits are converted, with the last of them set if any below are.
    pub(super) fn pair_to_float(&mut self, x: Pair, signed: bool) -> Operand {
        let magnitude = if signed { self.negate_by(x, x[1]) } else { x };
        let zeros = self.define(Type::U32, Expression::Unary(Unary::LeadingZeros, magnitude[1]));
        let [below, leading] = self.shift_left(magnitude, zeros);
        let sticky = self.flag(Compare::Ne, below, word(0));
        let leading = self.binary(Or, leading, sticky);
        let rounded = self.define(Type::F32, Expression::Convert(leading));
        let exponent = self.binary(Sub, word(127 + 32), zeros);
        let (scale, sign) =
            (self.binary(Shl, exponent, word(23)), self.binary(And, x[1], word(u32::from(signed) << 31)));
        let scale = self.binary(Or, scale, sign);
        let scale = self.bitcast(scale, Type::F32);
        self.binary(Mul, rounded, scale)
    }

    /// Each step is exact.
    pub(super) fn float_to_pair(&mut self, x: Operand) -> Pair {
        const WORD: f32 = 4_294_967_296.0;
        let magnitude = self.define(Type::F32, Expression::Unary(Unary::Abs, x));
        let words = self.binary(Mul, magnitude, float(1.0 / WORD));
        let high = self.define(Type::F32, Expression::Unary(Unary::Floor, words));
        let whole = self.binary(Mul, high, float(WORD));
        let low = self.binary(Sub, magnitude, whole);
        let (magnitude, sign) =
            ([low, high].map(|half| self.define(Type::U32, Expression::Convert(half))), self.bitcast(x, Type::U32));
        self.negate_by(magnitude, sign)
    }
}
