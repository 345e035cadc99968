//! A BERT encoder, loaded from the files that Hugging Face publishes.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpu_io::Array;
use gpu_nn::{Embedding, LayerNorm, Linear, MultiheadAttention};
use gpu_ops::prelude::*;

/// What matters here of `config.json`.
#[derive(serde::Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
}

pub struct Bert<B: Backend> {
    words: Embedding<B>,
    /// For each position, its embedding plus that of the first token type.
    positions: Tensor<B, f32>,
    norm: LayerNorm<B>,
    layers: Vec<Layer<B>>,
}

struct Layer<B: Backend> {
    attention: MultiheadAttention<B>,
    attention_norm: LayerNorm<B>,
    up: Linear<B>,
    down: Linear<B>,
    output_norm: LayerNorm<B>,
}

impl<B: Backend> Bert<B> {
    pub fn load(device: &Device<B>, config: Config, path: &Path) -> Result<Self> {
        let kind = (&*config.model_type, &*config.hidden_act);
        ensure!(kind == ("bert", "gelu"), "the model is {} with {}, and must be bert with gelu", kind.0, kind.1);
        let weights = Weights { device, arrays: gpu_io::read_safetensors(path)?, config };
        let table = |name: &str| weights.tensor(&format!("embeddings.{name}_embeddings.weight"));
        Ok(Self {
            words: Embedding { weight: table("word")? },
            positions: (table("position")? + table("token_type")?.select(0, 0)?)?,
            norm: weights.norm("embeddings")?,
            layers: (0..weights.config.num_hidden_layers).map(|number| weights.layer(number)).collect::<Result<_>>()?,
        })
    }

    /// A vector for each of `[sentences, length]` tokens. No token sees those that are not real.
    pub fn forward(&self, tokens: &Tensor<B, u32>, is_real: &Tensor<B, bool>) -> Result<Tensor<B, f32>> {
        let embedded = (self.words.forward(tokens)? + self.positions.slice(0, ..tokens.size(1)?)?)?;
        let how = Attend::all().mask(&is_real.unsqueeze(1)?.unsqueeze(1)?);
        let mut x = self.norm.forward(&embedded)?;
        for layer in &self.layers {
            // The biases, the residuals and GELU are all last steps of the products.
            x = layer.attention_norm.forward(&layer.attention.forward_add(&x, how.clone(), &x)?)?;
            x = layer.output_norm.forward(&layer.down.forward_add(&layer.up.forward_map(&x, Value::gelu)?, &x)?)?;
        }
        Ok(x)
    }
}

struct Weights<'a, B: Backend> {
    device: &'a Device<B>,
    arrays: BTreeMap<String, Array>,
    config: Config,
}

impl<B: Backend> Weights<'_, B> {
    fn tensor(&self, name: &str) -> Result<Tensor<B, f32>> {
        let array = self.arrays.get(name).with_context(|| format!("the model's weights lack `{name}`"))?;
        Ok(array.rounded_to(DType::F32)?.to_tensor(self.device)?)
    }

    fn linear(&self, name: &str) -> Result<Linear<B>> {
        Ok(Linear {
            weight: self.tensor(&format!("{name}.weight"))?,
            bias: Some(self.tensor(&format!("{name}.bias"))?),
        })
    }

    fn norm(&self, owner: &str) -> Result<LayerNorm<B>> {
        let Linear { weight, bias } = self.linear(&format!("{owner}.LayerNorm"))?;
        Ok(LayerNorm { weight: Some(weight), bias, eps: self.config.layer_norm_eps })
    }

    fn layer(&self, number: usize) -> Result<Layer<B>> {
        let name = |part: &str| format!("encoder.layer.{number}.{part}");
        let joined = |kind: &str| {
            let part = |role| self.tensor(&name(&format!("attention.self.{role}.{kind}")));
            anyhow::Ok(Tensor::concat(&[part("query")?, part("key")?, part("value")?], 0)?)
        };
        Ok(Layer {
            attention: MultiheadAttention {
                in_proj_weight: joined("weight")?,
                in_proj_bias: Some(joined("bias")?),
                out_proj: self.linear(&name("attention.output.dense"))?,
                heads: self.config.num_attention_heads,
            },
            attention_norm: self.norm(&name("attention.output"))?,
            up: self.linear(&name("intermediate.dense"))?,
            down: self.linear(&name("output.dense"))?,
            output_norm: self.norm(&name("output"))?,
        })
    }
}
