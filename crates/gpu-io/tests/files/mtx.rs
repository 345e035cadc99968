use gpu_core::{DType, Result};
use gpu_io::{Array, SparseMatrix, TextOptions, read_mtx, write_dense_mtx, write_mtx};

use crate::{assert_refused, gzip, read, utf16, written};

fn matrix(kind: &str, body: &str) -> Result<SparseMatrix> {
    read(read_mtx, format!("%%MatrixMarket matrix {kind}\n{body}"))
}

#[track_caller]
fn assert_dense<const COLS: usize>(kind: &str, body: &str, rows: &[[f64; COLS]]) {
    let dense = matrix(kind, body).unwrap().to_dense(DType::F64).unwrap();
    assert_eq!(dense.shape(), [rows.len(), COLS]);
    assert_eq!(bytemuck::pod_collect_to_vec::<u8, f64>(dense.bytes()), rows.as_flattened());
}

#[test]
fn entries_are_sorted_and_duplicates_summed() {
    let matrix = matrix("coordinate real general", "5 3 5\n4 3 1\n2 2 0\n4 1 2.5\n4 3 -4\n2 1 7").unwrap();
    assert_eq!((matrix.rows(), matrix.cols()), (5, 3));
    assert_eq!(matrix.indptr(), [0, 0, 2, 2, 4, 4]);
    assert_eq!(matrix.indices(), [0, 1, 0, 2]);
    assert_eq!(matrix.values(), [7.0, 0.0, 2.5, -3.0]);
}

#[test]
fn every_layout_field_and_symmetry_is_expanded() {
    assert_dense("coordinate real symmetric", "2 2 2\n1 1 3\n2 1 0.5", &[[3.0, 0.5], [0.5, 0.0]]);
    assert_dense("coordinate real hermitian", "2 2 1\n1 2 4", &[[0.0, 4.0], [4.0, 0.0]]);
    assert_dense("coordinate pattern symmetric", "2 2 2\n2 1\n2 2", &[[0.0, 1.0], [1.0, 1.0]]);
    assert_dense("coordinate integer skew-symmetric", "2 2 1\n2 1 5", &[[0.0, -5.0], [5.0, 0.0]]);
    assert_dense("coordinate integer general", "1 1 1\n1 1 9007199254740991", &[[9007199254740991.0]]);
    assert_dense("coordinate real general", "2 1 0", &[[0.0], [0.0]]);
    assert_dense::<3>("array real general", "0 3", &[]);
    assert_dense("array real general", "2 3\n1\n2\n0\n4\n5\n6", &[[1.0, 0.0, 5.0], [2.0, 4.0, 6.0]]);
    assert_dense("array integer symmetric", "2 2\n1\n2\n3", &[[1.0, 2.0], [2.0, 3.0]]);
    assert_dense("array real skew-symmetric", "3 3\n1\n2\n3", &[[0.0, -1.0, -2.0], [1.0, 0.0, -3.0], [2.0, 3.0, 0.0]]);
    assert_eq!(matrix("array real general", "1 3\n0\n8\n0").unwrap().indices(), [1]);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 150\n2 1 0.5\n";
    let expected = read(read_mtx, clean).unwrap();
    for text in [
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into(),
        clean.replace('\n', "  \n\n \t\n  ").into(),
        clean.replace(' ', "\t ").into(),
        clean.replace(' ', "\u{a0}").into(),
        clean.replace("150", "+1.5D+02 % a note").replace("0.5", ".5").into(),
        clean.to_uppercase().into(),
        clean.replace(' ', ",").replace('\n', ",,\n").into(),
        clean.replace(' ', ";").replace("0.5", "0,5").into(),
        clean.replace("1 2 ", "1.0 2e0 ").into(),
        format!("My matrix\n\n{clean}").into(),
        gzip(clean.as_bytes()),
        utf16(clean),
        clean.trim_end().into(),
        clean[1..].into(),
        format!("\u{feff}\n{clean}").into(),
        clean.split('\n').map(str::as_bytes).collect::<Vec<_>>().join(&b"\n% Latin-1: \xe9\n"[..]),
    ] {
        assert_eq!(read(read_mtx, &text).unwrap(), expected, "{}", text.escape_ascii());
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    let general = "coordinate real general";
    for (kind, body, cause) in [
        ("coordinate complex hermitian", "1 1 1\n1 1 1 0", "line 1: complex"),
        ("coordinate real", "1 1 0", "line 1: expected a banner"),
        ("array pattern general", "1 1", "line 1: an array cannot be a pattern"),
        ("coordinate real symmetric", "2 3 0", "line 2: a 2 x 3 matrix cannot be symmetric"),
        ("coordinate real skew-symmetric", "2 2 1\n1 1 3", "line 3: a skew-symmetric matrix has zeros"),
        ("coordinate integer general", "1 1 1\n1 1 1.5", "line 3: the banner says \"integer\""),
        (
            "coordinate pattern general",
            "1 1 1\n1 1 2",
            "line 3: the banner says \"pattern\", but \"1 1 2\" has a value; say",
        ),
        ("array real general", "2 2\n1 2\n3 4", "line 3: expected one value"),
        (general, "% nothing more", "ends before its size line"),
        (general, "2 -2 0", "line 2: \"-2\" is not a size"),
        (general, "2 2 1\r\n\r\n0 1 1", "line 4: the row is \"0\", not a whole number from 1 to 2"),
        (general, "2 2 1\n1 3 1", "line 3: the column is \"3\""),
        (general, "2 2 1\n1 1 1,500", "line 3: the comma in \"1,500\" could mark decimals or thousands"),
        (general, "2 2 1\n1 1 1e999", "line 3: \"1e999\" is too large"),
        ("coordinate integer general", "1 1 2\n1 1 9223372036854775807\n1 1 1", "their sum is too large"),
        (general, "2 2 1\n1 1", "line 3: expected a row, a column and a value"),
        (general, "2 2 2\n1 1 1", "2 entries are promised, but it ends after 1"),
        (general, "2 2 1\n1 1 1\n2 2 1", "line 4: there are more than the 1 entries"),
    ] {
        assert_refused(matrix(kind, body), cause);
    }
    assert_refused(read(read_mtx, b"\x1f\x8b\x08"), "cut short or damaged");
    assert_refused(read(read_mtx, b"PK\x03\x04"), "zip archive");
    assert_refused(read(read_mtx, b"1 2\n"), "line 1: expected a banner");
}

#[test]
fn a_small_file_cannot_ask_for_much_memory() {
    assert_refused(matrix("coordinate real general", "9 9 999999999\n1 1 1"), "cut short");
    assert_refused(matrix("array real general", "9223372036854775807 4000000000\n1"), "the limit is");
    assert_refused(matrix("coordinate real general", "4000000000 1 1\n1 1 1"), "past the limit of 67108864");
    assert_refused(matrix("array real general", "0 99999999999999"), "past the limit");
    let wide = matrix("coordinate real general", "1000 60000000 1\n1 1 1").unwrap();
    assert!(wide.to_dense(DType::F32).unwrap_err().to_string().contains("past the limit of 2147483648 bytes"));
}

#[test]
fn values_are_rounded_but_never_overflow() {
    let matrix = matrix("array real general", "3 1\n0.1\n-inf\n1e5").unwrap();
    let expected = [0.1f32, f32::NEG_INFINITY, 1e5];
    assert_eq!(matrix.values_as(DType::F32).unwrap().bytes(), bytemuck::cast_slice::<_, u8>(&expected));
    let expected = expected.map(half::bf16::from_f32);
    assert_eq!(matrix.values_as(DType::Bf16).unwrap().bytes(), bytemuck::cast_slice::<_, u8>(&expected));
    assert_eq!(matrix.values_as(DType::F16).unwrap_err().to_string(), "the value 1e5 is too large for f16");
    assert!(matrix.values_as(DType::I32).is_err());
}

#[test]
fn integers_are_exact_or_refused() {
    let matrix = matrix("coordinate integer general", "1 2 2\n1 1 16777217\n1 2 9007199254740993").unwrap();
    assert_eq!(matrix.to_dense(DType::I64).unwrap().to_vec::<i64>().unwrap(), [16777217, 9007199254740993]);
    assert_eq!(matrix.values_as(DType::F32).unwrap_err().to_string(), "the value 16777217 is not exact in f32");
    assert!(matrix.to_dense(DType::F64).unwrap_err().to_string().contains("9007199254740993 is not exact"));
}

#[test]
fn a_pattern_with_values_is_read_either_way() {
    let text = "%%MatrixMarket matrix coordinate pattern general\n2 2 1\n2 1 0.5\n";
    assert_eq!(read(|path| TextOptions::new().weight_column(3).read_mtx(path), text).unwrap().values(), [0.5]);
    assert_eq!(read(|path| TextOptions::new().unweighted().read_mtx(path), text).unwrap().values(), [1.0]);
}

#[test]
fn what_is_written_has_the_same_lines() {
    for (kind, body) in [
        ("coordinate real general", "2 3 3\n2 1 0.1\n1 3 -1e-300\n1 1 inf\n"),
        ("coordinate integer general", "1 1 1\n1 1 -9223372036854775808\n"),
        ("coordinate pattern general", "2 2 2\n2 2\n1 2\n"),
    ] {
        let text = written(|path| write_mtx(path, &matrix(kind, body).unwrap())).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), format!("%%MatrixMarket matrix {kind}\n{body}"));
    }
    let dense = Array::from_slice(&[2, 3], &[0.1f32, 0.0, -0.0, 4.0, 5.0, 6.0]).unwrap();
    let text = written(|path| write_dense_mtx(path, &dense)).unwrap();
    assert_eq!(read(read_mtx, text).unwrap().to_dense(DType::F32).unwrap(), dense);
}
