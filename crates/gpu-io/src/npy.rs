//! NumPy's `.npy` format.
//!
//! The header is parsed here because `npyz` allocates whatever length it claims, and multiplies its sizes unchecked.

use std::io::{Read, Write};
use std::path::Path;

use gpu_core::{DType, Error, ErrorKind, Result, refuse, require};

use crate::array::{Array, byte_count};
use crate::file::{self, Source, quoted};
use crate::memory;
use crate::stored::{Stored, unsupported_type};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER: u64 = u16::MAX as u64;
const TYPE_CODES: [(Stored, &str); 12] = [
    (Stored::As(DType::F32), "f4"),
    (Stored::As(DType::F64), "f8"),
    (Stored::As(DType::F16), "f2"),
    (Stored::As(DType::I32), "i4"),
    (Stored::As(DType::I64), "i8"),
    (Stored::As(DType::U32), "u4"),
    (Stored::As(DType::Bool), "b1"),
    (Stored::U8, "u1"),
    (Stored::I8, "i1"),
    (Stored::U16, "u2"),
    (Stored::I16, "i2"),
    (Stored::U64, "u8"),
];

/// Reads a `.npy` file of format version 1, 2 or 3, in C or Fortran order and of either endianness. Integers of 8 and
/// 16 bits become i32, and u64 becomes i64.
///
/// # Errors
/// If the file cannot be read, is not what its header says, holds anything but real numbers or bools, or has a u64
/// that is too large.
pub fn read_npy(path: impl AsRef<Path>) -> Result<Array> {
    file::named(path, |path| parse(&mut Source::open(path)?))
}

/// Writes a `.npy` file, in C order.
///
/// # Errors
/// If the file cannot be written, or the type is bf16, which the format lacks.
pub fn write_npy(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    file::named(path, |path| {
        let header = header_of(array)?;
        file::write(path, |out| out.write_all(&header).and_then(|()| out.write_all(array.bytes())))
    })
}

pub(crate) fn header_of(array: &Array) -> Result<Vec<u8>> {
    let dtype = array.dtype();
    let Some((_, code)) = TYPE_CODES.iter().find(|(known, _)| *known == Stored::As(dtype)) else {
        return Err(Error::new(ErrorKind::Unsupported, format!(".npy has no {dtype}; write .safetensors, or cast")));
    };
    let order = if dtype.size() == 1 { '|' } else { '<' };
    Ok(header(&format!("{order}{code}"), array.shape()))
}

pub(crate) fn header(descr: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The data starts at a multiple of 64. The limit on the rank keeps the length within version 1's two bytes.
    let start = MAGIC.len() + 4;
    let length = (start + text.len() + 1).next_multiple_of(64) - start;
    let padded = format!("{text:0$}\n", length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), padded.as_bytes()].concat()
}

fn take_header(source: &mut Source<impl Read>) -> Result<String> {
    let start = source.take(source.left().min(8), "the signature")?;
    let length_width = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => 2,
        Some([2 | 3, 0]) => 4,
        Some([major, minor]) => refuse!("format version {major}.{minor} is not one of 1.0, 2.0 and 3.0"),
        _ if start.starts_with(b"PK") => refuse!("this is a zip archive, such as .npz, and not a .npy file"),
        _ => refuse!("this is not a .npy file: it starts with {}", quoted(&start)),
    };
    Ok(String::from_utf8_lossy(&source.take_header(length_width, MAX_HEADER)?).into())
}

/// A file that holds one short word of ASCII, as bytes or as Unicode.
pub(crate) fn parse_word(source: &mut Source<impl Read>) -> Result<String> {
    take_header(source)?;
    let bytes = source.take(source.left().min(64), "the text")?;
    Ok(bytes.into_iter().filter(|&byte| byte != 0).map(char::from).collect())
}

pub(crate) fn parse(source: &mut Source<impl Read>) -> Result<Array> {
    let header = take_header(source)?;
    let (stored, big_endian) = parse_type(value_of(&header, "descr")?)?;
    let fortran_order = parse_flag(value_of(&header, "fortran_order")?)?;
    let shape = parse_shape(value_of(&header, "shape")?)?;

    let count = byte_count(stored.size(), &shape)? as u64;
    let held = source.left();
    let mut bytes = source.take(count, "the data")?;
    let after = source.take(source.left().min(MAGIC.len() as u64), "the rest")?;
    require!(after != MAGIC, "more arrays follow the first; save them by name in an .npz file");
    require!(after.is_empty(), "the header describes {count} bytes of data, but the file holds {held}");
    if big_endian {
        bytes.chunks_exact_mut(stored.size()).for_each(<[u8]>::reverse);
    }
    if fortran_order {
        bytes = to_c_order(&bytes, stored.size(), &shape)?;
    }
    stored.into_array(&shape, bytes)
}

/// The header, a Python dictionary, from the start of a key's value on.
fn value_of<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let after_key = header.split_once(key).and_then(|(_, rest)| rest.strip_prefix(['\'', '"']));
    match after_key.and_then(|rest| rest.trim_start().strip_prefix(':')) {
        Some(value) => Ok(value.trim()),
        None => refuse!("the header has no '{key}': {}", quoted(header)),
    }
}

/// The type, and whether it is big-endian.
fn parse_type(value: &str) -> Result<(Stored, bool)> {
    if value.starts_with('[') {
        return Err(unsupported_type("structured"));
    }
    let Some((text, _)) = value.strip_prefix(['\'', '"']).and_then(|rest| rest.split_once(['\'', '"'])) else {
        refuse!("the header's 'descr' is not a string: {}", quoted(value));
    };
    let code = text.strip_prefix(['<', '>', '|', '=']).unwrap_or(text);
    match TYPE_CODES.iter().find(|(_, known)| *known == code) {
        Some(&(stored, _)) => Ok((stored, text.starts_with('>'))),
        None => Err(unsupported_type(format_args!("{} ({})", numpy_name(code), quoted(text)))),
    }
}

/// What NumPy's users call the type with this code.
fn numpy_name(code: &str) -> String {
    let (kind, size) = code.split_at_checked(1).unwrap_or_default();
    let sized =
        |family: &str| size.parse::<u8>().map_or(family.into(), |size| format!("{family}{}", 8 * u32::from(size)));
    match kind {
        "i" => sized("int"),
        "u" => sized("uint"),
        "f" => sized("float"),
        "c" => sized("complex"),
        "S" | "U" => "string".into(),
        "O" => "pickled object".into(),
        "M" => "datetime".into(),
        "m" => "timedelta".into(),
        "V" => "void".into(),
        _ => "unknown".into(),
    }
}

fn parse_flag(value: &str) -> Result<bool> {
    let set = value.starts_with("True");
    require!(set || value.starts_with("False"), "the header's 'fortran_order' is not True or False: {}", quoted(value));
    Ok(set)
}

fn parse_shape(value: &str) -> Result<Vec<usize>> {
    let sizes = value.strip_prefix('(').and_then(|rest| rest.split_once(')')).and_then(|(sizes, _)| {
        // Python 2 ended long integers with an L.
        sizes.trim().split_terminator(',').map(|size| size.trim().trim_end_matches('L').parse().ok()).collect()
    });
    match sizes {
        Some(sizes) => Ok(sizes),
        None => refuse!("the header's 'shape' is not a tuple of sizes: {}", quoted(value)),
    }
}

/// Reorders elements of `size` bytes whose first index runs fastest so that the last one does.
fn to_c_order(bytes: &[u8], size: usize, shape: &[usize]) -> Result<Vec<u8>> {
    let mut strides = vec![size; shape.len()];
    for dim in 1..shape.len() {
        strides[dim] = strides[dim - 1] * shape[dim - 1];
    }
    let mut reordered = memory::with_capacity(bytes.len())?;
    let (mut index, mut offset) = (vec![0; shape.len()], 0);
    while reordered.len() < bytes.len() {
        reordered.extend_from_slice(&bytes[offset..offset + size]);
        for dim in (0..shape.len()).rev() {
            if index[dim] + 1 < shape[dim] {
                index[dim] += 1;
                offset += strides[dim];
                break;
            }
            offset -= std::mem::take(&mut index[dim]) * strides[dim];
        }
    }
    Ok(reordered)
}
