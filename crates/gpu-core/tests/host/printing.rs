//! The expected texts are those of NumPy 2.5, which has no bf16.

use gpu_core::internal::{CheckIndices, Grid, Launch, Out};
use gpu_core::{AnyTensor, Element, ErrorKind, Result, Tensor, bf16, f16};
use gpu_cpu::Cpu;

use crate::cpu;

fn tensor<T: Element>(shape: &[usize], data: &[T]) -> Tensor<Cpu, T> {
    Tensor::from_slice(&cpu(), shape, data).unwrap()
}

fn list<T: Element>(data: &[T]) -> String {
    tensor(&[data.len()], data).to_string()
}

fn counting(shape: &[usize]) -> Tensor<Cpu, i32> {
    tensor(shape, &(0..shape.iter().product::<usize>() as i32).collect::<Vec<_>>())
}

#[test]
fn floats_share_their_digits_and_notation() {
    assert_eq!(list(&[0.1f32, -0.0, 25.0]), "[ 0.1 -0.  25. ]");
    assert_eq!(list(&[1.0f64 / 3.0, 2.0]), "[0.33333333 2.        ]");
    assert_eq!(list(&[1.0f32, 1001.0]), "[1.000e+00 1.001e+03]");
    assert_eq!(list(&[1e-5f64, -1e100]), "[ 1.e-005 -1.e+100]");
    assert_eq!(list(&[f32::NAN, 1.0, f32::NEG_INFINITY]), "[ nan   1. -inf]");
    assert_eq!(list(&[0.1, 3.3].map(f16::from_f32)), "[0.1 3.3]");
    assert_eq!(list(&[0.1, 3.3].map(bf16::from_f32)), "[0.1 3.3]");
    assert_eq!(format!("{:.3}", tensor(&[2], &[0.5f32, 12.34567])), "[ 0.500 12.346]");
}

#[test]
fn scalars_bools_and_nothing() {
    assert_eq!(tensor(&[], &[3.0f32]).to_string(), "3.0");
    assert_eq!(tensor(&[], &[2.5e-7f32]).to_string(), "2.5e-07");
    assert_eq!(format!("{:.2}", tensor(&[], &[1234.5678f64])), "1234.57");
    assert_eq!(tensor(&[], &[true]).to_string(), "True");
    assert_eq!(list(&[true, true]), "[ True  True]");
    assert_eq!(AnyTensor::from(tensor(&[2], &[i64::MIN, 7])).to_string(), format!("[{} {:20}]", i64::MIN, 7));
    assert_eq!(tensor::<f32>(&[2, 0], &[]).to_string(), "[]");
}

#[test]
fn dims_get_lines_and_long_rows_wrap() -> Result<()> {
    let blocks = "[[[0 4]\n  [2 6]]\n\n [[1 5]\n  [3 7]]]";
    assert_eq!(counting(&[2, 2, 2]).transpose(0, 2)?.to_string(), blocks);
    let wrapped = "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n 24 25]";
    assert_eq!(counting(&[26]).to_string(), wrapped);
    Ok(())
}

#[test]
fn a_summary_takes_only_the_edges() -> Result<()> {
    let expected = "\
[[   0    1    2 ...  197  198  199]
 [ 200  201  202 ...  397  398  399]
 [ 400  401  402 ...  597  598  599]
 ...
 [ 800  801  802 ...  997  998  999]
 [1000 1001 1002 ... 1197 1198 1199]
 [1200 1201 1202 ... 1397 1398 1399]]";
    assert_eq!(counting(&[7, 200]).to_string(), expected);
    assert!(!counting(&[1000]).to_string().contains("..."));
    // No memory could hold all of these.
    assert_eq!(tensor(&[1], &[4u32]).expand(&[1 << 50])?.to_string(), "[4 4 4 ... 4 4 4]");
    Ok(())
}

#[test]
fn a_failed_read_is_told_in_the_text() -> Result<()> {
    let x = counting(&[2]);
    let (_, text) = x.device().record(|| Ok(x.to_string()))?;
    assert!(text.starts_with(&format!("<{x:?} cannot be read: printing a tensor cannot be part of a")), "{text}");
    Ok(())
}

#[test]
fn a_bad_index_is_printed_and_left_for_a_wait() -> Result<()> {
    let x = counting(&[2]);
    let (device, arguments) = (x.device(), (Out(x.raw()), 1usize, CheckIndices("probe")));
    Launch::new(device.runtime(), "probe", Grid { groups: 1, size: 1 }, arguments, |(indices, size, checker)| {
        _ = checker.check(indices.load(1), size);
    })
    .run()?;
    assert!(x.to_string().ends_with("cannot be read: probe: index 1 is out of range for size 1>"));
    assert_eq!(device.wait().unwrap_err().kind(), ErrorKind::IndexOutOfRange);
    Ok(())
}
