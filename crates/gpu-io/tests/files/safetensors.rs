use std::collections::BTreeMap;

use gpu_core::DType;
use gpu_io::{read_safetensors, write_safetensors};

use crate::{SHAPES, assert_refused, random_array, read, written};

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn one_tensor(dtype: &str, count: u64, bytes: u64, data: &[u8]) -> Vec<u8> {
    let tensor = format!(r#"{{"dtype":"{dtype}","shape":[{count}],"data_offsets":[0,{bytes}]}}"#);
    file(&format!(r#"{{"__metadata__":{{"format":"pt"}},"x":{tensor}}}"#), data)
}

#[test]
fn every_type_shape_and_name_comes_back() {
    let mut rng = fastrand::Rng::with_seed(2);
    let kinds = DType::ALL.iter().flat_map(|&dtype| SHAPES.map(|shape| (dtype, shape)));
    let arrays: BTreeMap<_, _> = kinds
        .map(|(dtype, shape)| (format!("\"{dtype}\"\n{shape:?} é"), random_array(&mut rng, dtype, shape)))
        .collect();
    let bytes = written(|path| write_safetensors(path, &arrays)).unwrap();
    assert_eq!(read(read_safetensors, &bytes).unwrap(), arrays);
    for (name, view) in safetensors::SafeTensors::deserialize(&bytes).unwrap().iter() {
        let array = &arrays[name];
        assert_eq!((view.shape(), view.data()), (array.shape(), array.bytes()));
        assert_eq!(view.dtype().to_string(), array.dtype().to_string().to_uppercase());
        assert_eq!((view.data().as_ptr().addr() - bytes.as_ptr().addr()) % array.dtype().size(), 0);
    }
}

#[test]
fn names_that_would_lose_an_array_are_refused() {
    let array = random_array(&mut fastrand::Rng::with_seed(3), DType::F32, &[2]);
    assert_refused(written(|path| write_safetensors(path, [("a", &array), ("a", &array)])), "two arrays are named");
    assert_refused(written(|path| write_safetensors(path, [("__metadata__", &array)])), "reserves the name");
}

#[test]
fn other_types_are_refused_by_name() {
    assert_refused(read(read_safetensors, one_tensor("C64", 1, 8, &[0; 8])), "tensor \"x\": complex");
    assert_refused(read(read_safetensors, one_tensor("F8_E4M3", 8, 8, &[0; 8])), "tensor \"x\": F8_E4M3");
}

#[test]
fn every_integer_type_is_read() {
    for (dtype, bytes, want) in [("U8", 1, 255), ("I8", 1, -1), ("U16", 2, 65535), ("I16", 2, -1)] {
        let arrays = read(read_safetensors, one_tensor(dtype, 1, bytes, &vec![255; bytes as usize])).unwrap();
        assert_eq!(arrays["x"].bytes(), i32::to_le_bytes(want));
    }
    assert_refused(read(read_safetensors, one_tensor("U64", 1, 8, &[255; 8])), "18446744073709551615 is too large");
}

#[test]
fn a_header_must_match_its_file() {
    assert_eq!(read(read_safetensors, one_tensor("I32", 1, 4, &[7, 0, 0, 0])).unwrap()["x"].bytes(), [7, 0, 0, 0]);
    assert_refused(read(read_safetensors, one_tensor("F32", 1 << 50, 1 << 52, &[0; 8])), "cut short");
    assert_refused(read(read_safetensors, one_tensor("F32", 1, 4, &[0; 8])), "the file holds 8");
    assert_refused(read(read_safetensors, one_tensor("F32", 3, 8, &[0; 8])), "invalid shape");
    assert_refused(read(read_safetensors, one_tensor("F32", u64::MAX, 8, &[0; 8])), "overflow");
    assert_refused(read(read_safetensors, 99_000_000u64.to_le_bytes()), "cut short");
    assert_refused(read(read_safetensors, "some other format"), "another format");
    let deep = format!(r#"{{"x":{}"#, "[".repeat(100_000));
    assert_refused(read(read_safetensors, file(&deep, &[])), "recursion limit");
}
