//! Reads and writes files that the tests make themselves.

mod array;
mod edge_list;
mod graphs;
mod mtx;
mod mutation;
mod npy;
mod npz;
mod safetensors;
mod table;
mod writing;

use std::fmt::Debug;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use gpu_core::{DType, Result};
use gpu_io::Array;

/// Saves bytes as a file named `sample`, and gives it to a reader.
fn read<T>(reader: impl FnOnce(PathBuf) -> Result<T>, bytes: impl AsRef<[u8]>) -> Result<T> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample");
    fs::write(&path, bytes).unwrap();
    reader(path)
}

/// The bytes of the file that a writer makes.
fn written(writer: impl FnOnce(PathBuf) -> Result<()>) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample");
    writer(path.clone()).map(|()| fs::read(path).unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

/// As Excel's "Unicode text" and PowerShell's `>` save it.
fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// A clean table of plain numbers, with commas and LF, as others would save it.
fn saved_otherwise(header: &str, rows: &str) -> Vec<Vec<u8>> {
    let mut texts = Vec::new();
    for clean in [format!("{header}\n{rows}"), format!("{}\n{rows}", header.to_uppercase()), rows.into()] {
        let quoted = format!("\"{}\"", clean.trim_end().replace(',', "\",\"").replace('\n', "\"\n\""));
        texts.extend([";", "\t", " ", ", ", "  ", " ; ", "\u{a0}"].map(|gap| clean.replace(',', gap)));
        texts
            .extend(["\r\n", "\r", " \n\n \t\n", ",\n", "\n# it's \"a, note\n%\n"].map(|end| clean.replace('\n', end)));
        texts.extend(
            ["\u{feff}", "sep=,\n", "My graph\n\n", "Made by,me\nRows:,4\n\n", "Title,,\n,,\n"]
                .map(|top| format!("{top}{clean}")),
        );
        texts.extend([
            clean.replace(',', ";").replace('.', ","),
            clean.replace(',', ",,"),
            quoted.replace(',', " "),
            quoted.replace(',', ", "),
            quoted,
            format!("{clean},,\n,,\n"),
            format!("{} # the last", clean.trim_end()),
            clean,
        ]);
    }
    let numbered = rows.lines().enumerate().map(|(row, line)| format!("{row},{line}\n"));
    texts.push(format!(",{header}\n{}", numbered.collect::<String>()));
    let clean = format!("{header}\n{rows}");
    let (start, rest) = clean.as_bytes().split_at(5);
    texts.into_iter().map(Vec::from).chain([utf16(&clean), [gzip(start), gzip(rest)].concat()]).collect()
}

#[track_caller]
fn assert_refused(result: Result<impl Debug>, cause: &str) {
    let message = result.expect_err(cause).to_string();
    assert!(message.contains("sample: ") && message.contains(cause), "{message:?} lacks the file or {cause:?}");
}

fn random_array(rng: &mut fastrand::Rng, dtype: DType, shape: &[usize]) -> Array {
    let bytes = (0..shape.iter().product::<usize>() * dtype.size()).map(|_| rng.u8(..)).collect();
    Array::from_bytes(dtype, shape, bytes).unwrap()
}

const SHAPES: [&[usize]; 5] = [&[], &[5], &[3, 0], &[2, 3, 4], &[1, 2, 1, 2, 1, 2, 1, 3]];
