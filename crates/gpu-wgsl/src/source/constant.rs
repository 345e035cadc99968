//! The built-in functions that naga cannot evaluate, on constants. They compute in f64, and naga rounds the literal.

use gpu_core::f16;
use naga::{Scalar, ScalarKind};

use crate::spelling::spelling;

/// A constant scalar, vector or matrix, of a type that is abstract or has at most 32 bits.
#[derive(Clone)]
pub struct Constant {
    pub scalar: Scalar,
    /// Zero but for a matrix.
    pub columns: usize,
    /// Column by column.
    pub numbers: Vec<f64>,
}

/// Whether a function is one of those here.
pub fn is_lacking(name: &str) -> bool {
    let others =
        ["mix", "smoothstep", "ldexp", "modf", "frexp", "transpose", "determinant", "quantizeToF16", "bitcast"];
    others.contains(&name) || Packing::named(name.strip_prefix("un").unwrap_or(name)).is_some()
}

impl Constant {
    fn vector(scalar: Scalar, numbers: impl IntoIterator<Item = f64>) -> Self {
        Self { scalar, columns: 0, numbers: numbers.into_iter().collect() }
    }

    fn rows(&self) -> usize {
        self.numbers.len() / self.columns.max(1)
    }

    pub fn concrete_scalar(&self) -> Scalar {
        match self.scalar {
            Scalar::ABSTRACT_FLOAT => Scalar::F32,
            Scalar::ABSTRACT_INT => Scalar::I32,
            scalar => scalar,
        }
    }

    /// The type of this shape with such scalars. That of an abstract scalar is empty.
    pub fn type_with(&self, scalar: Scalar) -> String {
        let scalar = (!scalar.is_abstract()).then(|| spelling(scalar));
        let shape = match (self.columns, self.rows()) {
            (0, 1) => return scalar.unwrap_or_default(),
            (0, size) => format!("vec{size}"),
            (columns, rows) => format!("mat{columns}x{rows}"),
        };
        scalar.into_iter().fold(shape, |shape, scalar| format!("{shape}<{scalar}>"))
    }

    /// As WGSL, which has no literal for what is not finite.
    pub fn written(&self) -> Option<String> {
        let is_float = matches!(self.scalar.kind, ScalarKind::Float | ScalarKind::AbstractFloat);
        let literal =
            |x: &f64| x.is_finite().then(|| if is_float { format!("{x:?}") } else { (*x as i64).to_string() });
        let literals: Vec<_> = self.numbers.iter().map(literal).collect::<Option<_>>()?;
        Some(format!("{}({})", self.type_with(self.scalar), literals.join(", ")))
    }

    /// The numbers, if they convert to these scalars with no cast.
    fn converted(&self, scalar: Scalar) -> Option<Vec<f64>> {
        let convert = |&x: &f64| match scalar {
            Scalar::F32 => Some((x as f32).into()),
            Scalar::F16 => Some(f16::from_f64(x).into()),
            Scalar::I32 => (f64::from(x as i32) == x).then_some(x),
            Scalar::U32 => (f64::from(x as u32) == x).then_some(x),
            _ => Some(x),
        };
        self.scalar.automatically_converts_to(scalar).then(|| self.numbers.iter().map(convert).collect())?
    }
}

/// The float type that the arguments share.
fn float_of(arguments: &[Constant]) -> Scalar {
    let mut floats = arguments.iter().map(|argument| argument.scalar).filter(|scalar| scalar.kind == ScalarKind::Float);
    floats.next().unwrap_or(Scalar::ABSTRACT_FLOAT)
}

/// A call's result, unless the arguments do not fit. `bitcast` takes a value of its type last.
pub fn call(name: &str, arguments: &[Constant]) -> Option<Constant> {
    let float = float_of(arguments);
    let has_matrix = arguments.iter().any(|argument| argument.columns > 0);
    let each = |a: &Constant, b: &Constant, c: &Constant, function: fn(f64, f64, f64) -> f64| {
        let (a, b, c) = (a.converted(float)?, b.converted(float)?, c.converted(float)?);
        let fits = a.len() == b.len() && (c.len() == a.len() || (c.len() == 1 && name == "mix"));
        fits.then(|| Constant::vector(float, (0..a.len()).map(|at| function(a[at], b[at], c[at % c.len()]))))
    };
    match (name, arguments) {
        ("transpose", [matrix]) if has_matrix => {
            let rows = matrix.rows();
            let numbers = (0..rows).flat_map(|row| matrix.numbers[row..].iter().step_by(rows).copied()).collect();
            Some(Constant { scalar: float, columns: rows, numbers })
        }
        ("determinant", [matrix]) if matrix.columns == matrix.rows() => {
            Some(Constant::vector(float, [determinant(&matrix.numbers, matrix.columns)]))
        }
        _ if has_matrix => None,
        ("mix", [a, b, t]) => each(a, b, t, |a, b, t| a * (1.0 - t) + b * t),
        ("smoothstep", [low, high, x]) => each(low, high, x, |low, high, x| {
            let t = ((x - low) / (high - low)).clamp(0.0, 1.0);
            t * t * (3.0 - 2.0 * t)
        }),
        ("ldexp", [x, exponent]) if x.numbers.len() == exponent.numbers.len() => {
            let float = if float.is_abstract() && !exponent.scalar.is_abstract() { Scalar::F32 } else { float };
            let pairs = x.converted(float)?.into_iter().zip(exponent.converted(Scalar::I32)?);
            Some(Constant::vector(float, pairs.map(|(x, exponent)| libm::ldexp(x, exponent as i32))))
        }
        ("quantizeToF16", [x]) => {
            Some(Constant::vector(Scalar::F32, x.converted(Scalar::F32)?.into_iter().map(|x| f16::from_f64(x).into())))
        }
        ("bitcast", [x, like]) => bitcast(x, like),
        (_, [x]) => match name.strip_prefix("un") {
            Some(name) => Packing::named(name)?.unpack(x),
            None => Packing::named(name)?.pack(x),
        },
        _ => None,
    }
}

/// The members of the struct that `modf` or `frexp` gives.
pub fn members(name: &str, arguments: &[Constant]) -> Option<[(&'static str, Constant); 2]> {
    let ([x @ Constant { columns: 0, .. }], float) = (arguments, float_of(arguments)) else { return None };
    let numbers = x.converted(float)?;
    let each = |scalar, function: fn(f64) -> f64| Constant::vector(scalar, numbers.iter().copied().map(function));
    let integer = if float.is_abstract() { Scalar::ABSTRACT_INT } else { Scalar::I32 };
    match name {
        "modf" => Some([("fract", each(float, f64::fract)), ("whole", each(float, f64::trunc))]),
        "frexp" => {
            Some([("fract", each(float, |x| libm::frexp(x).0)), ("exp", each(integer, |x| libm::frexp(x).1.into()))])
        }
        _ => None,
    }
}

fn determinant(matrix: &[f64], side: usize) -> f64 {
    let term = |row: usize| {
        let minor: Vec<_> = (side..side * side).filter(|at| at % side != row).map(|at| matrix[at]).collect();
        (-1f64).powi(row as i32) * matrix[row] * determinant(&minor, side - 1)
    };
    if side == 0 { 1.0 } else { (0..side).map(term).sum() }
}

fn bitcast(x: &Constant, like: &Constant) -> Option<Constant> {
    let is_past_i32 = x.scalar == Scalar::ABSTRACT_INT && x.converted(Scalar::I32).is_none();
    let from = if is_past_i32 { Scalar::U32 } else { x.concrete_scalar() };
    let encode = |x: f64| match from {
        Scalar::F16 => f16::from_f64(x).to_le_bytes().to_vec(),
        Scalar::F32 => (x as f32).to_le_bytes().to_vec(),
        _ => (x as i64 as u32).to_le_bytes().to_vec(),
    };
    let bytes: Vec<_> = x.converted(from)?.into_iter().flat_map(encode).collect();
    let decode = |bytes: &[u8]| {
        let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte));
        match like.scalar {
            Scalar::F16 => f16::from_bits(bits as u16).into(),
            Scalar::F32 => f32::from_bits(bits).into(),
            Scalar::I32 => (bits as i32).into(),
            _ => f64::from(bits),
        }
    };
    let width = usize::from(like.scalar.width);
    (bytes.len() == width * like.numbers.len()).then(|| Constant::vector(like.scalar, bytes.chunks(width).map(decode)))
}

/// How a vector lies in a word.
struct Packing {
    bits: u32,
    is_signed: bool,
    field: Field,
}

#[derive(PartialEq)]
enum Field {
    Fraction,
    Half,
    Wrapped,
    Clamped,
}

impl Packing {
    fn named(name: &str) -> Option<Self> {
        let (bits, is_signed, field) = match name.strip_prefix("pack")? {
            "4x8snorm" => (8, true, Field::Fraction),
            "4x8unorm" => (8, false, Field::Fraction),
            "2x16snorm" => (16, true, Field::Fraction),
            "2x16unorm" => (16, false, Field::Fraction),
            "2x16float" => (16, false, Field::Half),
            "4xI8" => (8, true, Field::Wrapped),
            "4xU8" => (8, false, Field::Wrapped),
            "4xI8Clamp" => (8, true, Field::Clamped),
            "4xU8Clamp" => (8, false, Field::Clamped),
            _ => return None,
        };
        Some(Self { bits, is_signed, field })
    }

    fn scalar(&self) -> Scalar {
        match self.field {
            Field::Fraction | Field::Half => Scalar::F32,
            _ if self.is_signed => Scalar::I32,
            _ => Scalar::U32,
        }
    }

    fn most(&self) -> f64 {
        ((1 << (self.bits - u32::from(self.is_signed))) - 1).into()
    }

    fn pack(&self, vector: &Constant) -> Option<Constant> {
        let least = -f64::from(self.is_signed);
        let field = |x: f64| match self.field {
            Field::Fraction => (0.5 + self.most() * x.clamp(least, 1.0)).floor(),
            Field::Half => f16::from_f64(x).to_bits().into(),
            Field::Wrapped => x,
            Field::Clamped => x.clamp(least * (self.most() + 1.0), self.most()),
        };
        let fields = vector.converted(self.scalar()).filter(|all| all.len() == (32 / self.bits) as usize)?;
        let word =
            fields.into_iter().rev().fold(0, |word, x| word << self.bits | field(x) as i64 & ((1 << self.bits) - 1));
        Some(Constant::vector(Scalar::U32, [word as f64]))
    }

    fn unpack(&self, word: &Constant) -> Option<Constant> {
        let &[word] = &word.converted(Scalar::U32).filter(|_| self.field != Field::Clamped)?[..] else { return None };
        let numbers = (1..=32 / self.bits).map(|count| {
            let (high, shift) = ((word as u32) << (32 - count * self.bits), 32 - self.bits);
            let field = if self.is_signed { f64::from(high as i32 >> shift) } else { f64::from(high >> shift) };
            match self.field {
                Field::Fraction => (field / self.most()).max(-1.0),
                Field::Half => f16::from_bits(field as u16).into(),
                _ => field,
            }
        });
        Some(Constant::vector(self.scalar(), numbers))
    }
}
