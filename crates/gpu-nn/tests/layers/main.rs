//! The layers on the CPU backend. Their kernels have their own cases on every backend.

mod checkpoints;
mod dense;
mod graph;
mod training;

use gpu_cpu::Cpu;
use gpu_ops::prelude::*;

type Floats = Tensor<Cpu, f64>;

fn random() -> Generator<Cpu> {
    Generator::new(&Device::open(0).unwrap(), 1).unwrap()
}

/// As `name[shape]`, in alphabetical order.
fn described<T>(model: &impl Parameters<Cpu, T>) -> String {
    let mut tensors: Vec<_> =
        model.state_dict().iter().map(|(name, tensor)| format!("{name}{:?}", tensor.shape())).collect();
    tensors.sort();
    tensors.join(" ")
}

#[track_caller]
fn assert_close(got: &Floats, want: &Floats) {
    assert_eq!(got.shape(), want.shape());
    let is_close =
        got.to_vec().unwrap().iter().zip(want.to_vec().unwrap()).all(|(got, want)| (got - want).abs() < 1e-10);
    assert!(is_close, "got {got}, want {want}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it is refused").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} lacks one of {words:?}");
}
