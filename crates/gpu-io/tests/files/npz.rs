use std::collections::BTreeMap;
use std::io::{Cursor, Write};

use gpu_core::DType;
use gpu_io::{Archive, read_npz, read_sparse_npz, write_npz, write_npz_compressed, write_sparse_npz};
use zip::write::SimpleFileOptions;

use crate::{SHAPES, assert_refused, npy, random_array, read, written};

pub fn archive(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        let options = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
        zip.start_file(format!("{name}.npy"), options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

fn list(numbers: &[i32]) -> Vec<u8> {
    npy::file(1, "'<i4'", "False", &format!("({},)", numbers.len()), bytemuck::cast_slice(numbers))
}

/// The members of a 2 x 3 matrix with the values 5, 6 and 7.
pub fn scipy(format: &str, first: &[i32], second: &[i32]) -> Vec<(&'static str, Vec<u8>)> {
    let names = if format == "coo" { ["row", "col"] } else { ["indptr", "indices"] };
    let format = npy::file(1, "'|S3'", "False", "()", format.as_bytes());
    vec![
        ("format", format),
        ("shape", list(&[2, 3])),
        ("data", list(&[5, 6, 7])),
        (names[0], list(first)),
        (names[1], list(second)),
    ]
}

#[test]
fn every_type_shape_and_name_comes_back() {
    let mut rng = fastrand::Rng::with_seed(6);
    let kinds =
        DType::ALL.iter().filter(|&&dtype| dtype != DType::Bf16).flat_map(|&dtype| SHAPES.map(|shape| (dtype, shape)));
    let arrays: BTreeMap<_, _> = kinds
        .map(|(dtype, shape)| (format!("{dtype}/{shape:?} é.npy"), random_array(&mut rng, dtype, shape)))
        .collect();
    for bytes in [written(|path| write_npz(path, &arrays)), written(|path| write_npz_compressed(path, &arrays))] {
        assert_eq!(read(read_npz, bytes.unwrap()).unwrap(), arrays);
    }
    let array = arrays.values().next().unwrap();
    assert_refused(written(|path| write_npz(path, [("a", array), ("a", array)])), "two arrays are named");
    for name in ["../a", "/a", "", "a\0"] {
        assert_refused(written(|path| write_npz(path, [(name, array)])), "cannot name a member");
    }
}

#[test]
fn an_array_that_is_not_used_stops_no_other() {
    let bytes = archive(&[("meta", npy::file(1, "'|O'", "False", "()", b"\x80\x04")), ("x", list(&[7]))]);
    assert_refused(read(read_npz, &bytes), "array \"meta\": pickled object");
    assert_eq!(read(|path| Archive::open(path)?.read("x"), &bytes).unwrap().to_vec::<i32>().unwrap(), [7]);
    assert_refused(read(|path| Archive::open(path)?.read("y"), &bytes), "no array \"y\"; it has \"meta\", \"x\"");
}

#[test]
fn damage_and_false_promises_are_refused() {
    let bytes = archive(&[("x", list(&[0x5a5a_5a5a]))]);
    let changed = |after: &[u8], offset: usize, new: &[u8]| {
        let (mut bytes, at) = (bytes.clone(), bytes.windows(after.len()).position(|found| found == after).unwrap());
        bytes[at + offset..][..new.len()].copy_from_slice(new);
        read(read_npz, bytes)
    };
    assert_refused(changed(b"ZZZZ", 0, b"Y"), "checksum");
    // The size that the directory gives the unpacked member.
    assert_refused(changed(b"PK\x01\x02", 24, &0xf000_0000u32.to_le_bytes()), "past the limit of 2147483648");
    assert_refused(changed(b"PK\x01\x02", 24, &0x7000_0000u32.to_le_bytes()), "cut short");
    assert_refused(read(read_npz, &bytes[..bytes.len() - 9]), "cut short");
    assert_refused(
        read(read_npz, archive(&[("x", npy::file(1, "'<f8'", "False", "(99999999999,)", &[]))])),
        "cut short",
    );
}

#[test]
fn scipys_formats_give_one_matrix_each_in_its_own_order() {
    for (members, dense, positions) in [
        (scipy("csr", &[0, 2, 3], &[2, 0, 1]), [6, 0, 5, 0, 7, 0], Some(Some(&[1, 0, 2][..]))),
        (scipy("csc", &[0, 1, 2, 3], &[0, 1, 0]), [5, 0, 7, 0, 6, 0], Some(Some(&[0, 2, 1]))),
        (scipy("coo", &[0, 0, 1], &[0, 1, 2]), [5, 6, 0, 0, 0, 7], Some(None)),
        (scipy("coo", &[1, 0, 1], &[2, 0, 2]), [6, 0, 0, 0, 0, 12], None),
    ] {
        let matrix = read(read_sparse_npz, archive(&members)).unwrap();
        assert_eq!(matrix.to_dense(DType::I32).unwrap().to_vec::<i32>().unwrap(), dense);
        assert_eq!(matrix.file_positions().ok(), positions);
        assert_eq!(read(read_sparse_npz, written(|path| write_sparse_npz(path, &matrix)).unwrap()).unwrap(), matrix);
    }
    for (members, cause) in [
        (scipy("bsr", &[], &[]), "the format is \"bsr\""),
        (scipy("csr", &[0, 3, 2], &[0, 1, 2]), "array \"indptr\": it does not rise"),
        (scipy("csr", &[0, 3], &[0, 1, 2]), "array \"indptr\": the shape is [2], and must be [3]"),
        (scipy("csc", &[0, 1, 2, 3], &[0, 2, 0]), "array \"indices\": element 1 is 2"),
        (scipy("coo", &[0, -1, 0], &[0, 1, 2]), "array \"row\": element 1 is -1"),
        (vec![("x", list(&[1]))], "save_npz"),
    ] {
        assert_refused(read(read_sparse_npz, archive(&members)), cause);
    }
}
