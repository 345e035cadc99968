//! Each layer against its formula in gathers and segment sums, in its output and in its gradients.

use gpu_nn::*;

use super::*;

const NODES: usize = 5;
/// With a loop, a repeat, and a node that receives nothing.
const SENDERS: [i64; 7] = [3, 0, 1, 1, 2, 4, 0];
const RECEIVERS: [i64; 7] = [0, 2, 1, 0, 3, 0, 2];

struct Edges(Tensor<Cpu, i64>, Tensor<Cpu, i64>);

impl Edges {
    fn new(device: &Device<Cpu>, pairs: impl Iterator<Item = (i64, i64)>) -> Result<Self> {
        let (from, to): (Vec<_>, Vec<_>) = pairs.unzip();
        Ok(Self(Tensor::new(device, &from)?, Tensor::new(device, &to)?))
    }

    fn sent(&self, x: &Floats) -> Result<Floats> {
        x.index_select(0, &self.0)
    }

    fn received(&self, x: &Floats) -> Result<Floats> {
        x.index_select(0, &self.1)
    }

    fn sum(&self, messages: &Floats) -> Result<Floats> {
        messages.segment_reduce(&self.1, NODES, Reduce::Sum)
    }

    /// Of `[edges, heads, 1]` scores and `[edges, heads, d]` messages.
    fn attend(&self, scores: &Floats, messages: &Floats) -> Result<Floats> {
        let powers = scores.exp()?;
        self.sum(&(&powers / self.received(&self.sum(&powers)?)? * messages)?)
    }
}

struct Setting {
    random: Generator<Cpu>,
    graph: Csr<Cpu, f64>,
    edges: Edges,
    /// With exactly one loop at each node.
    looped: Edges,
}

impl Setting {
    fn new() -> Result<Self> {
        let (random, pairs) = (random(), || SENDERS.into_iter().zip(RECEIVERS));
        let device = random.state().device();
        let edges = Edges::new(&device, pairs())?;
        let looped =
            Edges::new(&device, pairs().filter(|(a, b)| a != b).chain((0..NODES as i64).map(|node| (node, node))))?;
        Ok(Self { graph: Csr::from_edges(&edges.0, &edges.1, NODES)?, random, edges, looped })
    }

    fn compare<M: Parameters<Cpu, f64, Owned = M>>(
        &self,
        layer: M,
        forward: impl Fn(&M, &Floats) -> Result<Floats>,
        formula: impl Fn(&M, &Floats) -> Result<Floats>,
    ) -> Result<()> {
        for (_, tensor) in layer.state_dict() {
            tensor.typed::<f64>()?.copy_from(&self.random.normal(tensor.shape())?)?;
        }
        let x = self.random.normal(&[NODES, 3])?;
        let ((got, back), (want, back_by_formula)) =
            (vjp((&layer, &x), |(m, x)| forward(m, x))?, vjp((&layer, &x), |(m, x)| formula(m, x))?);
        assert_close(&got, &want);
        let seed = self.random.normal::<f64>(got.shape())?;
        for ((_, got), (_, want)) in
            back.apply(&seed)?.named_parameters().iter().zip(back_by_formula.apply(&seed)?.named_parameters())
        {
            assert_close(&got.typed()?, &want.typed()?);
        }
        Ok(())
    }
}

fn heads(x: Result<Floats>) -> Result<Floats> {
    x?.reshape(&[-1, 2, 4])
}

#[test]
fn gcn_and_sage() -> Result<()> {
    let setting @ Setting { random, graph, edges, looped } = &Setting::new()?;
    let conv = GcnConv::new(random, 3, 4)?;
    assert_eq!(described(&conv), "bias[4] lin.weight[4, 3]");
    let scale = looped.sum(&Floats::ones(&graph.device(), &[looped.0.len(), 1])?)?.rsqrt()?;
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x),
        |conv, x| looped.sum(&looped.sent(&(conv.lin.forward(x)? * &scale)?)?)? * &scale + conv.bias.as_ref().unwrap(),
    )?;

    let conv = SageConv::new(random, 3, 4)?;
    assert_eq!(described(&conv), "lin_l.bias[4] lin_l.weight[4, 3] lin_r.weight[4, 3]");
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x),
        |conv, x| {
            conv.lin_l.forward(&edges.sent(x)?.segment_reduce(&edges.1, NODES, Reduce::Mean)?)?
                + conv.lin_r.forward(x)?
        },
    )
}

#[test]
fn gat_and_gatv2() -> Result<()> {
    let setting @ Setting { random, graph, looped, .. } = &Setting::new()?;
    let conv = GatConv::new(random, 3, 4, 2)?;
    assert_eq!(described(&conv), "att_dst[1, 2, 4] att_src[1, 2, 4] bias[8] lin.weight[8, 3]");
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x, Mode::Train),
        |conv, x| {
            let h = heads(conv.lin.forward(x))?;
            let scores = (looped.sent(&h)? * &conv.att_src + (looped.received(&h)? * &conv.att_dst)?)?.sum(Keep(2))?;
            looped.attend(&scores.leaky_relu(0.2)?, &looped.sent(&h)?)?.reshape(&[NODES, 8])?
                + conv.bias.as_ref().unwrap()
        },
    )?;

    let conv = Gatv2Conv::new(random, 3, 4, 2)?.averaged()?;
    assert_eq!(
        described(&conv),
        "att[1, 2, 4] bias[4] lin_l.bias[8] lin_l.weight[8, 3] lin_r.bias[8] lin_r.weight[8, 3]"
    );
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x, Mode::Train),
        |conv, x| {
            let (left, right) =
                (looped.sent(&heads(conv.lin_l.forward(x))?)?, looped.received(&heads(conv.lin_r.forward(x))?)?);
            let scores = ((&left + right)?.leaky_relu(0.2)? * &conv.att)?.sum(Keep(2))?;
            looped.attend(&scores, &left)?.mean(1)? + conv.bias.as_ref().unwrap()
        },
    )
}

#[test]
fn transformer_and_gated() -> Result<()> {
    let setting @ Setting { random, graph, edges, .. } = &Setting::new()?;
    let (conv, data) = (TransformerConv::new(random, 3, 4, 2)?.with_edges(6)?, random.normal(&[SENDERS.len(), 6])?);
    assert_refused(conv.forward(graph, &random.normal(&[NODES, 3])?, None, Mode::Eval), &["with_edges"]);
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x, Some(&data), Mode::Train),
        |conv, x| {
            let e = heads(conv.lin_edge.as_ref().unwrap().forward(&data))?;
            let sent = |layer: &Linear<_, _>| edges.sent(&heads(layer.forward(x))?)? + &e;
            let scores = (edges.received(&heads(conv.lin_query.forward(x))?)? * sent(&conv.lin_key)?)?.sum(Keep(2))?;
            edges.attend(&(scores / 2.0)?, &sent(&conv.lin_value)?)?.reshape(&[NODES, 8])? + conv.lin_skip.forward(x)?
        },
    )?;

    setting.compare(
        ResGatedGraphConv::new(random, 3, 4)?,
        |conv, x| conv.forward(graph, x),
        |conv, x| {
            let gates =
                (edges.received(&conv.lin_key.forward(x)?)? + edges.sent(&conv.lin_query.forward(x)?)?)?.sigmoid()?;
            let sums = edges.sum(&(gates * edges.sent(&conv.lin_value.forward(x)?)?)?)?;
            sums + conv.lin_skip.forward(x)? + conv.bias.as_ref().unwrap()
        },
    )
}

#[test]
fn gin_and_gine() -> Result<()> {
    let setting @ Setting { random, graph, edges, .. } = &Setting::new()?;
    let (mlp, device, data) =
        (|| Mlp::new(random, &[3, 4], Activation::Relu), graph.device(), random.normal(&[SENDERS.len(), 2])?);
    let conv = GinConv::new(&device, mlp()?)?;
    assert_eq!(described(&conv), "eps[1] nn.0.bias[4] nn.0.weight[4, 3]");
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x),
        |conv, x| conv.nn.forward(&(x * (&*conv.eps + 1.0)? + edges.sum(&edges.sent(x)?)?)?),
    )?;

    let conv = GineConv { lin: Some(Linear::new(random, 2, 3)?), ..GineConv::new(&device, mlp()?)? };
    setting.compare(
        conv,
        |conv, x| conv.forward(graph, x, &data),
        |conv, x| {
            let messages = (edges.sent(x)? + conv.lin.as_ref().unwrap().forward(&data)?)?.relu()?;
            conv.nn.forward(&(x * (&*conv.eps + 1.0)? + edges.sum(&messages)?)?)
        },
    )
}

#[test]
fn features_may_be_sparse_or_of_two_sides() -> Result<()> {
    let Setting { random, graph, edges, .. } = &Setting::new()?;
    let words = graph.with_values(&random.normal::<f64>(&[SENDERS.len()])?)?;
    let (conv, x) = (SageConv::new(random, NODES, 4)?, words.spmm(&Floats::eye(&graph.device(), NODES)?)?);
    let whole = conv.forward(graph, &x)?;
    assert_close(&conv.forward(graph, &words)?, &whole);

    let block = Csr::from_bipartite_edges(&edges.0, &edges.1, NODES, 4)?;
    assert_close(&conv.forward(&block, (&x, &x.slice(0, ..4)?))?, &whole.slice(0, ..4)?);
    assert_refused(conv.forward(&block, &x), &["receivers", "[4, features]"]);
    Ok(())
}
