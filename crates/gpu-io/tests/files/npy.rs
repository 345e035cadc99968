use gpu_core::DType;
use gpu_io::{read_npy, write_npy};

use crate::{SHAPES, assert_refused, random_array, read, written};

fn with_header(version: u8, header: &str, data: &[u8]) -> Vec<u8> {
    let length = (header.len() as u32).to_le_bytes();
    [b"\x93NUMPY", &[version, 0][..], &length[..if version == 1 { 2 } else { 4 }], header.as_bytes(), data].concat()
}

pub fn file(version: u8, descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    with_header(version, &format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n"), data)
}

#[test]
fn every_type_and_shape_comes_back() {
    let mut rng = fastrand::Rng::with_seed(1);
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::Bf16) {
        for shape in SHAPES {
            let array = random_array(&mut rng, dtype, shape);
            let bytes = written(|path| write_npy(path, &array)).unwrap();
            assert_eq!((bytes.len() - array.bytes().len()) % 64, 0);
            assert_eq!(read(read_npy, bytes).unwrap(), array);
        }
    }
    assert_refused(written(|path| write_npy(path, &random_array(&mut rng, DType::Bf16, &[2]))), "no bf16");
}

#[test]
fn every_version_order_and_endianness_reads_alike() {
    let row_major: Vec<i32> = (0..24).collect();
    let column_major: Vec<i32> = (0..24).map(|at| at % 2 * 12 + at / 2 % 3 * 4 + at / 6).collect();
    for version in 1..=3 {
        for (order, values) in [("False", &row_major), ("True", &column_major)] {
            for (descr, encode) in [("'<i4'", i32::to_le_bytes as fn(_) -> _), ("'>i4'", i32::to_be_bytes)] {
                let data: Vec<u8> = values.iter().copied().flat_map(encode).collect();
                let array = read(read_npy, file(version, descr, order, "(2, 3, 4)", &data)).unwrap();
                assert_eq!((array.dtype(), array.shape()), (DType::I32, &[2, 3, 4][..]));
                assert_eq!(array.bytes(), bytemuck::cast_slice::<_, u8>(&row_major));
            }
        }
    }
}

#[test]
fn other_writers_headers_are_read() {
    let header = r#"{"shape":(1L,3L),"fortran_order" : False,"descr":"|b1"}"#;
    let array = read(read_npy, with_header(1, header, &[0, 1, 255])).unwrap();
    assert_eq!((array.dtype(), array.shape(), array.bytes()), (DType::Bool, &[1, 3][..], &[0, 1, 1][..]));
}

#[test]
fn narrow_integers_widen_and_u64_must_fit() {
    for (descr, data, want) in [
        ("'|u1'", &[255, 1][..], [255, 1]),
        ("'|i1'", &[255, 1], [-1, 1]),
        ("'<u2'", &[255, 255, 1, 0], [65535, 1]),
        ("'>i2'", &[255, 254, 1, 0], [-2, 256]),
    ] {
        let array = read(read_npy, file(1, descr, "False", "(2,)", data)).unwrap();
        assert_eq!((array.dtype(), array.to_vec::<i32>().unwrap()), (DType::I32, want.into()));
    }
    let unsigned = |value: u64| read(read_npy, file(1, "'<u8'", "False", "()", &value.to_le_bytes()));
    assert_eq!(unsigned(i64::MAX as u64).unwrap(), gpu_io::Array::from_slice(&[], &[i64::MAX]).unwrap());
    assert_refused(unsigned(1 << 63), "9223372036854775808 is too large for i64");
}

#[test]
fn other_types_are_refused_by_name() {
    for (descr, name) in [
        ("'<c8'", "complex64"),
        ("'>c16'", "complex128"),
        ("'<U3'", "string"),
        ("'|O'", "pickled object"),
        ("'<M8[ns]'", "datetime"),
        ("[('shape', '<f4')]", "structured"),
    ] {
        assert_refused(read(read_npy, file(1, descr, "False", "(1,)", &[0; 8])), name);
    }
}

#[test]
fn a_header_must_match_its_file() {
    for (shape, cause) in [
        ("(3,)", "should take 12 bytes, but 8 are left"),
        ("(1,)", "describes 4 bytes of data, but the file holds 8"),
        ("(1000000000, 1000000)", "cut short"),
        ("(4294967296, 4294967296)", "more elements than any memory"),
        ("(0, 4294967296, 4294967296)", "more elements than any memory"),
        ("(-2,)", "not a tuple of sizes"),
        (&format!("({})", "1,".repeat(65)), "the limit is 64"),
    ] {
        assert_refused(read(read_npy, file(1, "'<f4'", "True", shape, &[0; 8])), cause);
    }
    assert_refused(read(read_npy, file(1, "'<f4'", "False", "(2,)", &[0; 8]).repeat(2)), "more arrays follow");
    assert_refused(read(read_npy, b"\x93NUMPY\x02\0\xff\xff\xff\xff{"), "claims 4294967295 bytes");
    assert_refused(read(read_npy, b"\x93NUMPY\x01\0\xff\x00{"), "cut short");
    assert_refused(read(read_npy, b"\x93NUMPY\x04\0"), "version 4.0");
    assert_refused(read(read_npy, b"PK\x03\x04"), ".npz");
    assert_refused(read(read_npy, b"1,2,3"), "not a .npy file");
    assert_refused(read(read_npy, b""), "empty");
}
