//! Several devices in one thread.

use anyhow::{Context, ensure};
use gpu_core::{AnyTensor, ErrorKind};
use gpu_cpu::Cpu;
use gpu_ops::prelude::*;

use crate::{Csr, Device, Tensor};

#[test]
fn each_device_keeps_its_own_errors_and_settings() -> anyhow::Result<()> {
    let (first, second) = (Device::open(0)?, Device::open(0)?);
    first.set_deterministic(true);
    first.set_memory_limit(Some(1 << 20))?;
    ensure!(!second.is_deterministic() && second.memory_limit().is_none());
    let x = Tensor::full(&first, &[2], 5i64)?;
    let picked = x.gather(0, &x)?;
    second.wait()?;
    ensure!(picked.to_device(&second).is_err_and(|error| error.kind() == ErrorKind::IndexOutOfRange));
    let none_picked = x.gather(0, &x)?.slice(0, 2..)?;
    ensure!(none_picked.to_device(&second).is_err_and(|error| error.kind() == ErrorKind::IndexOutOfRange));
    ensure!(x.slice(0, 2..)?.to_device(&second)?.shape() == [0]);
    Ok(())
}

#[test]
fn a_large_tensor_moves_in_parts() -> anyhow::Result<()> {
    let (first, second) = (Device::open(0)?, Device::open(0)?);
    let values = (0..4099).collect::<Vec<i64>>().repeat(1100);
    let moved = Tensor::from_slice(&first, &[values.len()], &values)?.slice(0, 3..)?.to_device(&second)?;
    drop(first);
    ensure!(moved.to_vec()? == values[3..]);
    Ok(())
}

fn expect_refusal<R>(op: &str, result: Result<R>) -> anyhow::Result<()> {
    let error = result.err().with_context(|| format!("{op} takes operands of two devices"))?;
    ensure!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("device"), "{op}: {error}");
    Ok(())
}

#[test]
fn ops_by_name_refuse_an_input_of_another_device() -> anyhow::Result<()> {
    let (device, other) = (Device::open(0)?, Device::open(0)?);
    let on = |device| Tensor::<f32>::zeros(device, &[2]).map(AnyTensor::from);
    let (near, far) = (on(&device)?, on(&other)?);
    for op in gpu_ops::registry::ops() {
        let parameters: Vec<_> = op.parameters().map(|slot| (slot.name, "1")).collect();
        for stray in op.inputs() {
            let inputs: Vec<_> =
                op.inputs().map(|slot| (slot.name, if slot == stray { &far } else { &near })).collect();
            expect_refusal(op.name(), op.run(&device, &inputs, &parameters))?;
        }
    }
    Ok(())
}

/// One of each kind of operand, for `size` nodes with an edge each.
struct Operands {
    list: Tensor<f32>,
    matrix: Tensor<f32>,
    heads: Tensor<f32>,
    weights: Tensor<f32>,
    ids: Tensor<i64>,
    indptr: Tensor<i64>,
    mask: Tensor<bool>,
    graph: Csr,
    generator: Generator<Cpu>,
}

impl Operands {
    fn new(size: usize) -> Result<Self> {
        let device = &Device::open(0)?;
        let ones = |shape: &[usize]| Tensor::full(device, shape, 1.0);
        let (ids, indptr) = (Tensor::arange(device, size)?, Tensor::arange(device, size + 1)?);
        Ok(Self {
            list: ones(&[size])?,
            matrix: ones(&[size, size])?,
            heads: ones(&[size, 1, 2])?,
            weights: ones(&[1, 2])?,
            graph: Csr::new(&indptr, &ids, None, size)?,
            ids,
            indptr,
            mask: Tensor::full(device, &[size], true)?,
            generator: Generator::new(device, 0)?,
        })
    }
}

/// Each call takes one operand from `b`, and the rest from `a`.
macro_rules! calls {
    (|$a:ident, $b:ident| $($call:expr),* $(,)?) => {
        [$((stringify!($call), (|$a, $b| $call.map(drop)) as fn(&Operands, &Operands) -> Result<()>)),*]
    };
}

#[test]
fn typed_ops_refuse_an_operand_of_another_device() -> anyhow::Result<()> {
    let calls = calls![
        |a, b| &a.list + &b.list,
        a.list.copy_from(&b.list),
        map_into(&a.list, &b.list, |x| x),
        a.mask.where_cond(&b.list, 0.0),
        Tensor::concat(&[&a.list, &b.list], 0),
        lazy_map((&a.list, &b.list), |x, y| x * y)?.sum(..),
        a.matrix.matmul(&b.matrix),
        a.matrix.matmul(&b.list),
        a.matrix.gemm(&a.matrix, &b.matrix, 1.0, 1.0),
        a.matrix.gemm(&b.matrix, &a.matrix, 0.0, 1.0),
        a.matrix.matmul_map(&a.matrix, &b.list, |sum, bias| sum + bias),
        a.matrix.pairwise_sq_distance(&b.matrix),
        a.matrix.knn(&b.matrix, a.list.len().min(1)),
        a.matrix.cross_entropy(&b.ids),
        a.list.gather(0, &b.ids),
        a.matrix.index_select(0, &b.ids),
        a.list.scatter(0, &b.ids, &a.list),
        a.list.scatter_add_in_place(0, &a.ids, &b.list),
        a.matrix.segment_reduce(&b.ids, 8, Reduce::Mean),
        a.list.masked_select(&b.mask),
        a.list.searchsorted(&b.list),
        a.list.dropout(0.5, &b.generator),
        a.list.dropout_backward(&b.list.dropout(0.5, &b.generator)?.1),
        Optimizer::sgd(&[&a.list, &b.list], 0.1, Sgd::default()),
        Optimizer::adam(&[&a.list], 0.1, Adam::default())?.step(&[&b.list]),
        Optimizer::sgd(&[&a.list], 0.1, Sgd::default())?
            .load_state(&Optimizer::sgd(&[&b.list], 0.1, Sgd::default())?.state()),
        Csr::new(&a.indptr, &b.ids, None, 8),
        Csr::new(&a.indptr, &a.ids, Some(&b.list), 8),
        Csr::from_edges(&a.ids, &b.ids, 8),
        Csr::from_coo(&a.ids, &b.ids, &a.list, 8, 8),
        Csr::from_coo(&a.ids, &a.ids, &b.list, 8, 8),
        a.graph.with_values(&b.list),
        a.graph.spmv(&b.list),
        a.graph.spmm(&b.matrix),
        a.graph.sddmm(&b.matrix, &b.matrix),
        a.graph.edge_softmax(&b.list),
        a.graph.edge_softmax_backward(&b.list, &a.list),
        a.graph.gat(&b.heads, &b.weights, &b.weights, 0.2),
        a.graph.gat(&a.heads, &a.weights, &b.weights, 0.2),
        a.graph.gat_backward(&a.heads, &a.weights, &a.weights, &b.heads, 0.2),
        a.graph.select_rows(&b.ids),
        a.graph.subgraph(&b.ids),
        a.graph.sample_neighbors(&a.ids, 1, &b.generator),
    ];
    let mut accepted = Vec::new();
    // Nothing is launched for empty operands, so there no kernel's arguments are checked.
    for size in [8, 0] {
        let (a, b) = (Operands::new(size)?, Operands::new(size)?);
        let failures = calls.iter().filter_map(|(name, call)| expect_refusal(name, call(&a, &b)).err());
        accepted.extend(failures.map(|error| format!("at size {size}, {error}")));
    }
    ensure!(accepted.is_empty(), "{accepted:#?}");
    Ok(())
}
