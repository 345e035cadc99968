//! The workloads in candle. Its fused attention is another crate, and is not used.

use std::sync::LazyLock;

use anyhow::{Result, bail};
use candle_core::{DType, Device, Shape, Tensor, Var};
use candle_nn::ops::{dropout, layer_norm, sigmoid, softmax_last_dim};
use candle_nn::{AdamW, Linear, Module, Optimizer, ParamsAdamW, loss};

use crate::{CORA, Call, LONG, Library, MESSAGES, MINILM, NODES, TABLE, skewed_ids};

type Outcome = candle_core::Result<Tensor>;

static GPU: LazyLock<Device> = LazyLock::new(|| Device::new_cuda(0).expect("candle finds no CUDA device"));

pub const LIBRARY: Library = Library {
    name: "candle",
    workloads: &[
        "add",
        "bias_relu",
        "tanh",
        "unfused_chain",
        "transpose",
        "sum_all",
        "sum_rows",
        "sum_cols",
        "argmax_all",
        "softmax",
        "gather",
        "index_select",
        "scatter_add",
        "small_ops",
        "matmul_f32",
        "matmul_bf16",
        "matmul_f16",
        "matmul_f64",
        "matmul_tall",
        "gcn_epoch_small",
        "minilm_f32",
        "minilm_bf16",
        "segment_sum",
    ],
    prepare,
    wait: || Ok(GPU.synchronize()?),
};

fn prepare(workload: &str) -> Result<Call> {
    let table = || normal(&TABLE);
    let places = || Tensor::rand(0f32, 4095.5, &TABLE, &GPU)?.to_dtype(DType::U32);
    let rows = || Tensor::new(skewed_ids(MESSAGES, NODES), &GPU);
    Ok(match workload {
        "add" => call([normal(LONG)?, normal(LONG)?], |[x, y]| x + y),
        "bias_relu" => call([table()?, normal(TABLE[1])?], |[x, bias]| x.broadcast_add(bias)?.relu()),
        "tanh" => call([normal(LONG)?], |[x]| x.tanh()),
        "unfused_chain" => {
            call([normal(LONG)?, normal(LONG)?], |[x, y]| (sigmoid(&x.affine(1.5, 0.25)?)? * y)? + x.abs()?.sqrt()?)
        }
        "transpose" => call([normal((16384, 16384))?], |[x]| x.t()?.contiguous()),
        "sum_all" => call([normal(LONG)?], |[x]| x.sum_all()),
        "sum_rows" => call([table()?], |[x]| x.sum(1)),
        "sum_cols" => call([table()?], |[x]| x.sum(0)),
        "argmax_all" => call([normal(LONG)?], |[x]| x.argmax(0)),
        "softmax" => call([table()?], |[x]| softmax_last_dim(x)),
        "gather" => call([table()?, places()?], |[x, at]| x.gather(at, 1)),
        "index_select" => call([normal((NODES, 64))?, rows()?], |[x, at]| x.index_select(at, 0)),
        "scatter_add" => call([table()?, places()?, table()?], |[x, at, src]| x.scatter_add(at, src, 1)),
        "segment_sum" => call([normal((MESSAGES, 64))?, rows()?], |[src, at]| sum_rows_into(src, at, NODES)),
        "small_ops" => call([normal(1024)?, normal(1024)?], |[x, term]| (0..1000).try_fold(x.clone(), |x, _| x + term)),
        "matmul_f32" => square_product(DType::F32)?,
        "matmul_bf16" => square_product(DType::BF16)?,
        "matmul_f16" => square_product(DType::F16)?,
        "matmul_f64" => square_product(DType::F64)?,
        "matmul_tall" => call([normal((NODES, 128))?, normal((128, 128))?], |[a, b]| a.matmul(b)),
        "gcn_epoch_small" => gcn_epoch()?,
        "minilm_f32" => minilm(DType::F32)?,
        "minilm_bf16" => minilm(DType::BF16)?,
        _ => bail!("there is no such workload"),
    })
}

fn call<const N: usize>(inputs: [Tensor; N], work: impl Fn(&[Tensor; N]) -> Outcome + 'static) -> Call {
    Box::new(move || Ok(Box::new(work(&inputs)?)))
}

fn normal(shape: impl Into<Shape>) -> Outcome {
    Tensor::randn(0f32, 1.0, shape, &GPU)
}

fn sum_rows_into(src: &Tensor, at: &Tensor, rows: usize) -> Outcome {
    Tensor::zeros((rows, src.dim(1)?), src.dtype(), &GPU)?.index_add(at, src, 0)
}

fn square_product(dtype: DType) -> Result<Call> {
    let operand = || normal((4096, 4096))?.to_dtype(dtype);
    Ok(call([operand()?, operand()?], |[a, b]| a.matmul(b)))
}

fn minilm(dtype: DType) -> Result<Call> {
    let [sentences, tokens, width, heads, hidden, layers] = MINILM;
    let small = |shape: &[usize]| (normal(shape)? * 0.02)?.to_dtype(dtype);
    let projection = |inputs, outputs| anyhow::Ok(Linear::new(small(&[outputs, inputs])?, Some(small(&[outputs])?)));
    let layer = |_| {
        let (into_heads, out) = (projection(width, 3 * width)?, projection(width, width)?);
        let (up, down) = (projection(width, hidden)?, projection(hidden, width)?);
        let (weight, bias) = (Tensor::ones(width, dtype, &GPU)?, small(&[width])?);
        anyhow::Ok(move |x: Tensor| -> Outcome {
            let parts = into_heads.forward(&x)?.reshape((sentences, tokens, 3, heads, width / heads))?;
            let parts = parts.permute((2, 0, 3, 1, 4))?.contiguous()?;
            let scores = (parts.get(0)? / ((width / heads) as f64).sqrt())?.matmul(&parts.get(1)?.t()?)?;
            let attended = softmax_last_dim(&scores)?.matmul(&parts.get(2)?)?.transpose(1, 2)?.reshape(x.shape())?;
            let x = layer_norm(&(out.forward(&attended)? + x)?, &weight, &bias, 1e-5)?;
            layer_norm(&(down.forward(&up.forward(&x)?.gelu_erf()?)? + x)?, &weight, &bias, 1e-5)
        })
    };
    let layers = (0..layers).map(layer).collect::<Result<Vec<_>>>()?;
    let x = normal((sentences, tokens, width))?.to_dtype(dtype)?;
    Ok(call([x], move |[x]| layers.iter().try_fold(x.clone(), |x, layer| layer(x))))
}

/// candle has no sparse matrices, so the messages are gathered and scattered.
fn gcn_epoch() -> Result<Call> {
    let [nodes, edges, features, hidden, classes] = CORA;
    let ids = |count, end| Tensor::new(skewed_ids(count, end), &GPU);
    let (senders, receivers, labels) = (ids(edges, nodes)?, ids(edges, nodes)?, ids(nodes, classes)?);
    let (x, weights) = (Tensor::rand(0f32, 1.0, (nodes, features), &GPU)?, Tensor::rand(0f32, 1.0, (edges, 1), &GPU)?);
    let shapes = [(features, hidden), (1, hidden), (hidden, classes), (1, classes)];
    let model = shapes.into_iter().map(|shape| Var::rand(-0.05f32, 0.05, shape, &GPU)).collect::<Result<Vec<_>, _>>()?;
    let mut adam = AdamW::new(model.clone(), ParamsAdamW { lr: 0.01, weight_decay: 0.0, ..Default::default() })?;
    Ok(Box::new(move || {
        let convolve = |x: &Tensor, layer: &[Var]| {
            let messages = dropout(x, 0.5)?.matmul(&layer[0])?.index_select(&senders, 0)?.broadcast_mul(&weights)?;
            sum_rows_into(&messages, &receivers, nodes)?.broadcast_add(&layer[1])
        };
        let logits = convolve(&convolve(&x, &model[..2])?.relu()?, &model[2..])?;
        Ok(Box::new(adam.backward_step(&loss::cross_entropy(&logits, &labels)?)?))
    }))
}
