//! The `.safetensors` format. The `safetensors` crate checks the header; the data goes straight to and from arrays.

use std::cmp::Reverse;
use std::fmt::Display;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;

use gpu_core::{DType, Error, ErrorKind, Result, require};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::Array;
use crate::file::{self, Source, io_error, quoted};
use crate::stored::{Stored, unsupported_type};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;
const TYPES: [(Stored, Dtype); 13] = [
    (Stored::As(DType::F32), Dtype::F32),
    (Stored::As(DType::F64), Dtype::F64),
    (Stored::As(DType::F16), Dtype::F16),
    (Stored::As(DType::Bf16), Dtype::BF16),
    (Stored::As(DType::I32), Dtype::I32),
    (Stored::As(DType::I64), Dtype::I64),
    (Stored::As(DType::U32), Dtype::U32),
    (Stored::As(DType::Bool), Dtype::BOOL),
    (Stored::U8, Dtype::U8),
    (Stored::I8, Dtype::I8),
    (Stored::U16, Dtype::U16),
    (Stored::I16, Dtype::I16),
    (Stored::U64, Dtype::U64),
];

/// Writes named arrays as a `.safetensors` file.
///
/// # Errors
/// If the file cannot be written, or a name is repeated or is the format's own `__metadata__`.
pub fn write_safetensors<'a>(
    path: impl AsRef<Path>,
    arrays: impl IntoIterator<Item = (impl AsRef<str>, &'a Array)>,
) -> Result<()> {
    let mut arrays: Vec<_> = arrays.into_iter().map(|(name, array)| (name.as_ref().to_owned(), array)).collect();
    // With the widest type first, every array starts at a multiple of its element's size.
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().size()));
    file::named(path, |path| {
        let header = header_of(&arrays)?;
        file::write(path, |out| {
            out.write_all(&header)?;
            arrays.iter().try_for_each(|(_, array)| out.write_all(array.bytes()))
        })
    })
}

fn header_of(arrays: &[(String, &Array)]) -> Result<Vec<u8>> {
    let mut names = std::collections::BTreeSet::new();
    let (mut infos, mut end) = (Vec::new(), 0);
    for (name, array) in arrays {
        require!(name != "__metadata__", "the format reserves the name {}", quoted(name));
        require!(names.insert(name), "two arrays are named {}", quoted(name));
        let known = TYPES.iter().find(|(ours, _)| *ours == Stored::As(array.dtype()));
        let &(_, dtype) = known.ok_or_else(|| unsupported_type(array.dtype()))?;
        let data_offsets = (end, end + array.bytes().len());
        end = data_offsets.1;
        infos.push((name.clone(), TensorInfo { dtype, shape: array.shape().to_vec(), data_offsets }));
    }
    let mut json = serde_json::to_vec(&Metadata::new(None, infos).map_err(bad_header)?).map_err(bad_header)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    let length = json.len() as u64;
    require!(length <= MAX_HEADER, "the header takes {length} bytes, and the limit is {MAX_HEADER}");
    Ok([&length.to_le_bytes()[..], &json].concat())
}

/// An open file whose header has been checked.
pub(crate) struct Tensors {
    file: File,
    header: Metadata,
    data_start: u64,
}

impl Tensors {
    pub(crate) fn open(mut source: Source<File>) -> Result<Self> {
        let length = source.left();
        let header: Metadata = serde_json::from_slice(&source.take_header(8, MAX_HEADER)?).map_err(bad_header)?;
        source.must_end_after(header.data_len() as u64)?;
        Ok(Self { data_start: length - source.left(), file: source.reader, header })
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.header.tensors().into_keys().collect()
    }

    /// One of the [`names`](Self::names).
    pub(crate) fn read(&mut self, name: &str) -> Result<Array> {
        let info = self.header.info(name).expect("the archive has checked the name");
        let stored = match TYPES.iter().find(|(_, theirs)| *theirs == info.dtype) {
            Some(&(stored, _)) => stored,
            None if info.dtype == Dtype::C64 => return Err(unsupported_type("complex (C64)")),
            None => return Err(unsupported_type(info.dtype)),
        };
        let (start, end) = info.data_offsets;
        let count = (end - start) as u64;
        self.file.seek(SeekFrom::Start(self.data_start + start as u64)).map_err(io_error)?;
        stored.into_array(&info.shape, Source::new(&self.file, count).take(count, "the data")?)
    }
}

fn bad_header(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the header is not valid: {cause}"))
}
