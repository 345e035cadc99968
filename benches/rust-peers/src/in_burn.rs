//! The workloads in Burn, with fusion and autotuning. Its products of f32 are in TF32.

use anyhow::{Result, anyhow, bail};
use burn::backend::{Autodiff, Cuda};
use burn::module::Module;
use burn::nn::loss::CrossEntropyLossConfig;
use burn::nn::{DropoutConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::tensor::activation::{gelu, relu, sigmoid, softmax};
use burn::tensor::backend::Backend;
use burn::tensor::module::{attention, linear};
use burn::tensor::ops::AttentionModuleOptions;
use burn::tensor::{DType, Distribution, IndexingUpdateOp, Int, Tensor, TensorData};

use crate::{CORA, Call, LONG, Library, MESSAGES, MINILM, NODES, TABLE, skewed_ids};

type Floats<const D: usize> = Tensor<Cuda, D>;

pub const LIBRARY: Library = Library {
    name: "Burn",
    workloads: &[
        "add",
        "bias_relu",
        "tanh",
        "unfused_chain",
        "sum_all",
        "sum_rows",
        "sum_cols",
        "argmax_all",
        "softmax",
        "gather",
        "index_select",
        "scatter_add",
        "small_ops",
        "matmul_tf32",
        "matmul_bf16",
        "matmul_f16",
        "gcn_epoch_small",
        "attention_short",
        "attention_long",
        "minilm_f32",
        "minilm_bf16",
        "segment_sum",
    ],
    prepare,
    wait: || <Cuda as Backend>::sync(&Default::default()).map_err(|error| anyhow!("{error}")),
};

fn prepare(workload: &str) -> Result<Call> {
    let places = || Tensor::<Cuda, 2, Int>::random(TABLE, Distribution::Uniform(0.0, 4095.5), &Default::default());
    let rows = || indices::<Cuda>(skewed_ids(MESSAGES, NODES));
    Ok(match workload {
        "add" => call((normal([LONG]), normal([LONG])), |(x, y)| x + y),
        "bias_relu" => call((normal(TABLE), normal([1, TABLE[1]])), |(x, bias)| relu(x + bias)),
        "tanh" => call(normal([LONG]), Tensor::tanh),
        "unfused_chain" => {
            call((normal([LONG]), normal([LONG])), |(x, y)| sigmoid(x.clone() * 1.5 + 0.25) * y + x.abs().sqrt())
        }
        "sum_all" => call(normal([LONG]), Tensor::sum),
        "sum_rows" => call(normal(TABLE), |x| x.sum_dim(1)),
        "sum_cols" => call(normal(TABLE), |x| x.sum_dim(0)),
        "argmax_all" => call(normal([LONG]), |x| x.argmax(0)),
        "softmax" => call(normal(TABLE), |x| softmax(x, 1)),
        "gather" => call((normal(TABLE), places()), |(x, at)| x.gather(1, at)),
        "index_select" => call((normal([NODES, 64]), rows()), |(x, at)| x.select(0, at)),
        "scatter_add" => {
            call((normal(TABLE), places(), normal(TABLE)), |(x, at, src)| x.scatter(1, at, src, IndexingUpdateOp::Add))
        }
        "segment_sum" => call((normal([MESSAGES, 64]), rows()), |(src, at)| sum_rows_into(src, at, NODES)),
        "small_ops" => call((normal([1024]), normal([1024])), |(x, term)| (0..1000).fold(x, |x, _| x + term.clone())),
        "matmul_tf32" => square_product(DType::F32),
        "matmul_bf16" => square_product(DType::BF16),
        "matmul_f16" => square_product(DType::F16),
        "gcn_epoch_small" => gcn_epoch(),
        "attention_short" => attend([64, 12, 512, 64], false),
        "attention_long" => attend([4, 16, 4096, 128], true),
        "minilm_f32" => minilm(DType::F32),
        "minilm_bf16" => minilm(DType::BF16),
        _ => bail!("there is no such workload"),
    })
}

fn call<I: Clone + 'static, O: 'static>(inputs: I, work: impl Fn(I) -> O + 'static) -> Call {
    Box::new(move || Ok(Box::new(work(inputs.clone()))))
}

fn normal<const D: usize>(shape: [usize; D]) -> Floats<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), &Default::default())
}

fn indices<B: Backend>(ids: Vec<u32>) -> Tensor<B, 1, Int> {
    let count = ids.len();
    Tensor::from_data(TensorData::new(ids, [count]).convert::<i32>(), &Default::default())
}

fn sum_rows_into<B: Backend>(src: Tensor<B, 2>, at: Tensor<B, 1, Int>, rows: usize) -> Tensor<B, 2> {
    Tensor::zeros([rows, src.dims()[1]], &src.device()).select_assign(0, at, src, IndexingUpdateOp::Add)
}

fn square_product(dtype: DType) -> Call {
    call([(); 2].map(|()| normal([4096, 4096]).cast(dtype)), |[a, b]| a.matmul(b))
}

fn attend(shape: [usize; 4], is_causal: bool) -> Call {
    call([(); 3].map(|()| normal(shape).cast(DType::BF16)), move |[q, k, v]| {
        attention(q, k, v, None, None, AttentionModuleOptions { is_causal, ..Default::default() })
    })
}

/// Burn's own encoder does not use its fused attention.
fn minilm(dtype: DType) -> Call {
    let [sentences, tokens, width, heads, hidden, layers] = MINILM;
    let projection = |inputs: usize, outputs: usize| {
        let (weight, bias) = ((normal([inputs, outputs]) * 0.02).cast(dtype), (normal([outputs]) * 0.02).cast(dtype));
        move |x: Floats<3>| linear(x, weight.clone(), Some(bias.clone()))
    };
    let norm = || {
        let mut norm: LayerNorm<Cuda> = LayerNormConfig::new(width).init(&Default::default());
        norm.gamma = norm.gamma.map(|gamma| gamma.cast(dtype));
        norm.beta = norm.beta.map(|beta| beta.map(|beta| beta.cast(dtype)));
        norm
    };
    let layer = |_| {
        let (into_heads, out) = ([(); 3].map(|()| projection(width, width)), projection(width, width));
        let (up, down, norms) = (projection(width, hidden), projection(hidden, width), [norm(), norm()]);
        move |x: Floats<3>| {
            let split = |x: Floats<3>| x.reshape([sentences, tokens, heads, width / heads]).swap_dims(1, 2);
            let [q, k, v] = into_heads.each_ref().map(|project| split(project(x.clone())));
            let attended = attention(q, k, v, None, None, AttentionModuleOptions::default());
            let x = norms[0].forward(out(attended.swap_dims(1, 2).reshape(x.dims())) + x);
            norms[1].forward(down(gelu(up(x.clone()))) + x)
        }
    };
    let layers: Vec<_> = (0..layers).map(layer).collect();
    call(normal([sentences, tokens, width]).cast(dtype), move |x| layers.iter().fold(x, |x, layer| layer(x)))
}

#[derive(Module, Debug)]
struct Gcn<B: Backend> {
    layers: Vec<Linear<B>>,
}

/// Burn has no sparse matrices, so the messages are gathered and scattered.
fn gcn_epoch() -> Call {
    type B = Autodiff<Cuda>;
    let ([nodes, edges, features, hidden, classes], device) = (CORA, Default::default());
    let [senders, receivers] = [(); 2].map(|()| indices::<B>(skewed_ids(edges, nodes)));
    let [x, weights] = [[nodes, features], [edges, 1]].map(|shape| Tensor::random(shape, Distribution::Default, &device));
    let labels = indices::<B>(skewed_ids(nodes, classes));
    let layers = [(features, hidden), (hidden, classes)].map(|(a, b)| LinearConfig::new(a, b).init(&device)).to_vec();
    let (mut model, mut adam) = (Gcn::<B> { layers }, AdamConfig::new().init());
    let (dropout, loss) = (DropoutConfig::new(0.5).init(), CrossEntropyLossConfig::new().init(&device));
    Box::new(move || {
        let convolve = |x: Tensor<B, 2>, layer: &Linear<B>| {
            let messages = dropout.forward(x).matmul(layer.weight.val()).select(0, senders.clone()) * weights.clone();
            let sums = sum_rows_into(messages, receivers.clone(), nodes);
            layer.bias.iter().fold(sums, |sums, bias| sums + bias.val().unsqueeze())
        };
        let logits = convolve(relu(convolve(x.clone(), &model.layers[0])), &model.layers[1]);
        let gradients = GradientsParams::from_grads(loss.forward(logits, labels.clone()).backward(), &model);
        model = adam.step(0.01, model.clone(), gradients);
        Ok(Box::new(()))
    })
}
