//! From sentences to unit vectors, as sentence-transformers does it: tokens, BERT, and their mean.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use gpu_ops::prelude::*;
use serde::de::DeserializeOwned;
use tokenizers::{EncodeOptions, Override, Tokenizer, TruncationParams};

use crate::bert::Bert;

const BATCH: usize = 128;

pub struct Embedder<B: Backend> {
    device: Device<B>,
    tokenizer: Tokenizer,
    options: EncodeOptions,
    bert: Bert<B>,
}

/// What matters here of `sentence_bert_config.json`.
#[derive(serde::Deserialize)]
struct Limits {
    max_seq_length: usize,
}

impl<B: Backend> Embedder<B> {
    pub fn load(device: &Device<B>, folder: &Path) -> Result<Self> {
        let Limits { max_seq_length } = read_json(&folder.join("sentence_bert_config.json"))?;
        let pooling: BTreeMap<String, serde_json::Value> = read_json(&folder.join("1_Pooling/config.json"))?;
        let modes = pooling.iter().filter(|&(name, value)| name.starts_with("pooling_mode") && *value != false);
        let modes: Vec<_> = modes.map(|(name, value)| value.as_str().unwrap_or(name)).collect();
        ensure!(
            matches!(modes[..], ["pooling_mode_mean_tokens" | "mean"]),
            "the model pools by {modes:?}, not by the mean"
        );

        let path = folder.join("tokenizer.json");
        let tokenizer = tokenizers::from_file(&path).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        let mut options = EncodeOptions::default();
        (options.padding, options.truncation) = (Override::Off, TruncationParams::new(max_seq_length).into());
        let bert = Bert::load(device, read_json(&folder.join("config.json"))?, &folder.join("model.safetensors"))?;
        Ok(Self { device: device.clone(), tokenizer, options, bert })
    }

    /// `[sentences, width]`, of at least one sentence.
    pub fn embed(&self, sentences: &[&str]) -> Result<Tensor<B, f32>> {
        let encodings = self.tokenizer.encode(sentences, &self.options).wait().map_err(|error| anyhow!("{error}"))?;
        // Sentences of like length share a batch, which leaves little to pad.
        let mut sorted: Vec<_> = encodings.iter().map(|encoding| encoding.ids()).zip(0u32..).collect();
        sorted.sort_by_key(|(tokens, _)| tokens.len());
        let (tokens, places): (Vec<_>, Vec<_>) = sorted.into_iter().unzip();
        let batches: Vec<_> = tokens.chunks(BATCH).map(|batch| self.embed_batch(batch)).collect::<Result<_>>()?;
        let order = Tensor::from_slice(&self.device, &[places.len()], &places)?.argsort(0)?;
        Ok(Tensor::concat(&batches, 0)?.index_select(0, &order)?)
    }

    fn embed_batch(&self, batch: &[&[u32]]) -> Result<Tensor<B, f32>> {
        let shape = [batch.len(), batch.iter().map(|tokens| tokens.len()).max().unwrap_or(0)];
        let padded = batch.iter().flat_map(|tokens| (0..shape[1]).map(|place| tokens.get(place)));
        let (tokens, is_real): (Vec<_>, Vec<_>) = padded.map(|token| (*token.unwrap_or(&0), token.is_some())).unzip();
        let is_real = Tensor::from_slice(&self.device, &shape, &is_real)?;
        let vectors = self.bert.forward(&Tensor::from_slice(&self.device, &shape, &tokens)?, &is_real)?;
        // The sum points where the mean does.
        let sums = lazy_map((&vectors, &is_real.unsqueeze(2)?), |x, is_real| is_real.select(x, 0.0))?.sum(1)?;
        Ok((&sums / sums.norm(Keep(1))?)?)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
    read().with_context(|| path.display().to_string())
}
