//! Message passing: closures over tensors of senders, receivers and edges, with heads that broadcast.

use gpu_core::internal::{Any, RawTensor, common_dtype, trace};
use gpu_core::{DType, Result, refuse, require};
use gpu_ir::internal::Fragment;

use super::attend::{by_head, composed};
use super::formula::Formula;
use super::operand::{Operand, Side};
use super::{Fold, Pattern, require_shape};

/// Drops some elements of a tensor, and scales the others.
pub(super) type DropSome<'a> = &'a dyn Fn(RawTensor) -> Result<RawTensor>;

/// The checked inputs of a call.
pub(super) struct Messages<'a> {
    graph: &'a Pattern,
    dtype: DType,
    /// Each as `[count, heads, d]`, where either of the last two may be 1.
    inputs: Vec<Operand>,
    /// How many of `heads` and `d` the results have as dims, from the last.
    dims: usize,
    heads: usize,
}

impl<'a> Messages<'a> {
    /// A shared input has no dim to count by.
    pub fn new(graph: &'a Pattern, dtype: DType, given: &[Operand]) -> Result<Self> {
        let dims = given.iter().map(|input| features_of(input).len()).max().unwrap_or(0).min(2);
        let (mut inputs, mut heads) = (Vec::new(), 1);
        for (position, input) in given.iter().enumerate() {
            let (shape, features, count) = (input.tensor.shape(), features_of(input), graph.count(input.side));
            let name = || format!("{} has shape {shape:?}", name_of(position, input.side));
            input.tensor.require_on(graph.runtime())?;
            let is_shared = input.side == Side::Shared;
            require!(is_shared || shape.first() == Some(&count), "{}, and must have {count} rows", name());
            require!(features.len() <= 2, "{}, and its features must be at most [heads, d]", name());
            require!(
                is_shared || features.is_empty() || features.len() == dims,
                "{} beside inputs with heads, and must be [{count}, heads, 1] or [{count}, 1, d] to say which it has",
                name()
            );
            let [own_heads, d] = match *features {
                [heads, d] => [heads, d],
                [d] => [1, d],
                _ => [1, 1],
            };
            let Some(common) = broadcast(heads, own_heads) else {
                refuse!("{}, and must have the {heads} heads of the inputs before it, or 1", name())
            };
            heads = common;
            inputs.push(input.side.of(&input.tensor.reshape(&[count, own_heads, d])?));
        }
        Ok(Self { graph, dtype, inputs, dims, heads })
    }

    fn trace(&self, term: impl FnOnce(&[Any]) -> Any) -> Result<Fragment> {
        trace(&self.inputs.iter().map(|input| &input.tensor).collect::<Vec<_>>(), |v| [term(v)])
    }

    /// Some closures over the inputs that they use, and the features of a head that those broadcast to.
    fn formula(&self, closures: &[&Fragment]) -> Result<(Formula, usize)> {
        let uses: Vec<_> = closures.iter().map(|closure| closure.used_parameters()).collect();
        let is_used: Vec<_> = (0..self.inputs.len()).map(|input| uses.iter().any(|used| used[input])).collect();
        let used = || self.inputs.iter().enumerate().filter(|&(position, _)| is_used[position]);
        let d = used().try_fold(1, |d, (position, input)| {
            let (own, name) = (input.tensor.shape()[2], || name_of(position, input.side));
            let Some(common) = broadcast(d, own) else {
                refuse!("{} has {own} features, and must have the {d} of the inputs that it is used with, or 1", name())
            };
            Ok(common)
        })?;
        let operand = |(_, input): (usize, &Operand)| {
            let is_one_head = self.heads > 1 && matches!(**input.tensor.shape(), [_, 1, own] if own > 1);
            Operand { is_one_head, ..input.clone() }
        };
        let formula = Formula::new(self.graph, vec![self.dtype; closures.len()], used().map(operand).collect(), |v| {
            let mut values = v.iter().copied();
            let value = |(input, &is_used): (&Operand, &bool)| {
                is_used
                    .then(|| values.next())
                    .flatten()
                    .unwrap_or_else(|| Any::number(input.tensor.dtype().register(), 1))
            };
            let all: Vec<_> = self.inputs.iter().zip(&is_used).map(value).collect();
            closures.iter().flat_map(|closure| closure.call(&all)).collect()
        })?;
        Ok((Formula { width: self.heads * d, ..formula }, d))
    }

    /// One closure over the inputs that it uses.
    pub fn of(&self, term: impl FnOnce(&[Any]) -> Any) -> Result<Formula> {
        Ok(self.formula(&[&self.trace(term)?])?.0)
    }

    fn by_receiver(&self, result: &RawTensor, d: usize) -> Result<RawTensor> {
        result.reshape(&[&[self.graph.rows()], &[self.heads, d][2 - self.dims..]].concat())
    }

    pub fn aggregate(&self, fold: Fold, message: impl FnOnce(&[Any]) -> Any) -> Result<RawTensor> {
        let (messages, d) = self.formula(&[&self.trace(message)?])?;
        self.by_receiver(&messages.fold("aggregate", fold)?, d)
    }

    pub fn score_edges(&self, score: impl FnOnce(&[Any]) -> Any) -> Result<RawTensor> {
        let scores = self.of(score)?.sum("score_edges", Side::Edge, self.heads)?;
        if self.dims == 2 { Ok(scores) } else { scores.flatten() }
    }

    pub fn attend(
        &self,
        score: impl FnOnce(&[Any]) -> Any,
        message: impl FnOnce(&[Any]) -> Any,
        dropout: Option<DropSome<'_>>,
    ) -> Result<RawTensor> {
        let (score, message) = (&self.trace(score)?, &self.trace(message)?);
        let ((scores, score_d), (messages, d)) = (self.formula(&[score])?, self.formula(&[message])?);
        let ones = || super::ones(self.graph.runtime(), self.dtype.accumulator(), &[self.graph.entries(), self.heads]);
        let factors = dropout.map(|dropout| dropout(ones()?)).transpose()?;
        // Dropping a weight is dropping its message.
        let with_dropout = |formula: Formula| match &factors {
            Some(factors) => formula.with(Side::Entry.of(factors), |message, factor| message * factor),
            None => Ok(formula),
        };
        let both = || with_dropout(self.formula(&[score, message])?.0);
        let out = if score_d == 1 {
            by_head(&both()?, &scores, &with_dropout(messages)?)?
        } else if score_d == d {
            both()?.attend(self.heads)?
        } else {
            composed(&scores, &with_dropout(messages)?, self.heads)?
        };
        self.by_receiver(&out, d)
    }
}

fn features_of(input: &Operand) -> &[usize] {
    input.tensor.shape().get(usize::from(input.side != Side::Shared)..).unwrap_or(&[])
}

fn broadcast(a: usize, b: usize) -> Option<usize> {
    if a == 1 { Some(b) } else { (b == 1 || a == b).then_some(a) }
}

fn name_of(position: usize, side: Side) -> String {
    let role = match side {
        Side::Column => "Sender",
        Side::Row => "Receiver",
        Side::Shared => "Shared",
        Side::Edge | Side::Entry | Side::Source => "Edge",
    };
    format!("input {position}, a `{role}`,")
}

impl Pattern {
    pub fn gatv2(&self, src: &RawTensor, dst: &RawTensor, a: &RawTensor, slope: f64) -> Result<RawTensor> {
        require_shape("src", src, &[Some(self.cols()), None, None], "senders, heads, features")?;
        let [heads, d] = [1, 2].map(|dim| Some(src.shape()[dim]));
        require_shape("dst", dst, &[Some(self.rows()), heads, d], "receivers, heads, features")?;
        require_shape("a", a, &[heads, d], "heads, features")?;
        let inputs = [Side::Column.of(src), Side::Row.of(dst), Side::Shared.of(a)];
        let messages = Messages::new(self, common_dtype(src, &[dst, a])?, &inputs)?;
        messages.attend(|v| v[2] * (v[0] + v[1]).leaky_relu(slope), |v| v[0], None)
    }

    pub fn edge_attention(
        &self,
        [q, k, v]: [&RawTensor; 3],
        edge: Option<&RawTensor>,
        scale: Option<f64>,
    ) -> Result<RawTensor> {
        require_shape("q", q, &[Some(self.rows()), None, None], "receivers, heads, features")?;
        let [heads, d] = [1, 2].map(|dim| Some(q.shape()[dim]));
        require_shape("k", k, &[Some(self.cols()), heads, d], "senders, heads, features")?;
        require_shape("v", v, &[Some(self.cols()), heads, edge.and(d)], "senders, heads, features")?;
        let mut inputs = vec![Side::Row.of(q), Side::Column.of(k), Side::Column.of(v)];
        if let Some(edge) = edge {
            require_shape("edge", edge, &[Some(self.entries()), heads, d], "edges, heads, features")?;
            inputs.push(Side::Edge.of(edge));
        }
        let dtype = common_dtype(q, &[k, v, edge.unwrap_or(q)])?;
        let scale = scale.unwrap_or_else(|| (q.shape()[2] as f64).sqrt().recip());
        let with_edge = |v: &[Any], input: usize| v.get(3).map_or(v[input], |&edge| v[input] + edge);
        Messages::new(self, dtype, &inputs)?.attend(|v| v[0] * scale * with_edge(v, 1), |v| with_edge(v, 2), None)
    }
}
