//! Overrides, uniforms and push constants, from the text that sets them.

use gpu_core::internal::Any;
use gpu_core::{Result, f16, refuse, require};
use naga::{Scalar, ScalarKind};

use crate::layout::{Layout, Parts, register};
use crate::spelling::spelling;

/// Something that one name sets: a variable, or a struct's member, that is not itself a struct.
#[derive(Clone)]
pub struct Field {
    /// From the variable's name on, with dots.
    pub path: String,
    pub layout: std::sync::Arc<Layout>,
    /// Which of the variable's members it is or lies in, if that is a struct.
    pub member: Option<usize>,
}

/// A variable's fields, in the order of its scalars.
pub fn fields(name: &str, layout: &std::sync::Arc<Layout>) -> Vec<Field> {
    let Parts::Struct(members) = &layout.parts else {
        return vec![Field { path: name.into(), layout: layout.clone(), member: None }];
    };
    let nested = members.iter().enumerate().flat_map(|(position, member)| {
        let inner = fields(&format!("{name}.{}", member.name), &member.layout);
        inner.into_iter().map(move |field| Field { member: Some(position), ..field })
    });
    nested.collect()
}

/// The one of `paths` that a name stands for: itself, or the only one that ends in it, of those that are not bound if
/// there are any.
pub fn resolve<'a>(name: &str, paths: &'a [String], is_bound: impl Fn(&str) -> bool) -> Result<&'a str> {
    let ends_in_name = |path: &&String| path.strip_suffix(name).is_some_and(|start| start.ends_with('.'));
    let (bound, free): (Vec<_>, Vec<_>) = paths.iter().filter(ends_in_name).partition(|path| is_bound(path));
    let matches = if free.is_empty() { bound } else { free };
    match (paths.iter().find(|path| *path == name), &matches[..]) {
        (Some(path), _) | (None, &[path]) => Ok(path),
        (None, []) => refuse!("there is no value `{name}` to set; the shader has {}", list(paths)),
        (None, _) => refuse!("`{name}` could be any of {}; give the whole name", list(matches)),
    }
}

/// Names for a message.
pub fn list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quoted: Vec<_> = names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if quoted.is_empty() { "none".into() } else { quoted.join(", ") }
}

/// A field's scalars, from a list with commas. Square brackets in it mean nothing.
pub fn parse_field(field: &Field, text: &str) -> Result<Vec<Any>> {
    let items: Vec<_> =
        text.split(',').map(|item| item.trim_matches(|c: char| c.is_whitespace() || c == '[' || c == ']')).collect();
    let (path, count) = (&field.path, field.layout.scalars as usize);
    require!(items.len() == count, "`{path}` takes {count} values, and is given {}", items.len());
    items.iter().zip(field.layout.leaves()).map(|(item, (_, scalar))| parse_scalar(path, item, scalar)).collect()
}

/// An override's value, as naga takes it.
pub fn parse_override(name: &str, text: &str, scalar: Scalar) -> Result<f64> {
    let bits = parse_scalar(name, text, scalar)?.known_bits().unwrap_or(0);
    let value = match scalar {
        Scalar::F64 => f64::from_bits(bits),
        Scalar::F32 | Scalar::F16 => f32::from_bits(bits as u32).into(),
        Scalar::I32 => (bits as i32).into(),
        Scalar::I64 => bits as i64 as f64,
        _ => bits as f64,
    };
    require!(value.is_finite(), "the override `{name}` is {text:?}, and must be finite");
    let is_exact = scalar.kind == ScalarKind::Float || parse_integer(text.trim()) == Some(value as i128);
    require!(is_exact, "the override `{name}` is {text:?}, past the 53 bits that one holds; use a uniform");
    Ok(value)
}

fn parse_scalar(name: &str, text: &str, scalar: Scalar) -> Result<Any> {
    let (text, ty) = (text.trim(), register(scalar));
    let number = match scalar.kind {
        ScalarKind::Float => {
            let rounded = match scalar {
                Scalar::F16 => text.parse().map(|x| f16::from_f64(x).to_f64()),
                Scalar::F32 => text.parse::<f32>().map(f64::from),
                _ => text.parse(),
            };
            let has_digits = text.contains(|c: char| c.is_ascii_digit());
            rounded.ok().filter(|x| x.is_finite() || !has_digits).map(|x| Any::number(ty, x))
        }
        kind => {
            let bits = if kind == ScalarKind::Bool { 1 } else { scalar.width * 8 };
            let range = if kind == ScalarKind::Sint { -1 << (bits - 1)..1 << (bits - 1) } else { 0..1 << bits };
            parse_integer(text).filter(|x| range.contains(x)).map(|x| Any::number(ty, x as u64))
        }
    };
    match number {
        Some(number) => Ok(number),
        None => refuse!("`{name}` is {text:?}, which is not a value of {}", spelling(scalar)),
    }
}

/// WGSL's buffers have no `bool`, so integers take `true` and `false` too. Forms such as `1e6` count where exact.
fn parse_integer(text: &str) -> Option<i128> {
    let whole = |x: &f64| x.fract() == 0.0 && x.abs() < 2f64.powi(53);
    let flag = || text.to_ascii_lowercase().parse::<bool>().ok().map(i128::from);
    text.parse().ok().or_else(flag).or_else(|| text.parse().ok().filter(whole).map(|x| x as i128))
}

/// A variable's scalars as they lie in a buffer, in whole words.
pub fn to_bytes(layout: &Layout, numbers: &[Any]) -> Vec<u8> {
    let mut bytes = vec![0; layout.bytes.next_multiple_of(4) as usize];
    for ((offset, scalar), number) in layout.leaves().into_iter().zip(numbers) {
        let mut bits = number.known_bits().unwrap_or(0);
        if scalar == Scalar::F16 {
            bits = f16::from_f32(f32::from_bits(bits as u32)).to_bits().into();
        }
        let width = usize::from(scalar.width);
        bytes[offset as usize..][..width].copy_from_slice(&bits.to_le_bytes()[..width]);
    }
    bytes
}
