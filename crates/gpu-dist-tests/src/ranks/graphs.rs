//! Ops and layers on a cut graph, against the same on the whole one, forwards and backwards.

use gpu_auto::Auto;
use gpu_dist::{GraphPart, Partition};
use gpu_nn::{self as nn, Mode};
use gpu_ops::bf16;
use gpu_ops::prelude::*;

use crate::{Comm, Floats, assert_close, assert_fails};

const NODES: usize = 23;
const EDGES: usize = 70;
const WIDTH: usize = 4;

type Graph = Csr<Auto, f32>;

/// A graph with features of its nodes and edges.
struct Inputs {
    graph: Graph,
    nodes: Floats,
    edges: Floats,
}

struct Both<'a> {
    comm: &'a Comm,
    part: GraphPart<Auto>,
    own: Inputs,
    whole: Inputs,
}

/// A directed graph with loops, repeats and nodes without edges: cut well, and with nothing for the last rank.
fn cuts(comm: &Comm) -> Result<Vec<Both<'_>>> {
    let (device, ranks, mut random) = (comm.device(), comm.ranks(), fastrand::Rng::with_seed(1));
    let [src, dst] = [(); 2].map(|()| Vec::from_iter((0..EDGES).map(|_| random.u32(2..NODES as u32))));
    let (src, dst) = ([&src[3..], &[5, 5, src[3]]].concat(), [&dst[3..], &[5, 5, dst[3]]].concat());
    let [nodes, edges] = [NODES, EDGES].map(|rows| Vec::from_iter((0..rows * WIDTH).map(|_| random.f32() * 2.0 - 1.0)));
    let in_turn = |used: usize| Partition::new(&Vec::from_iter((0..NODES).map(|node| (node % used) as u32)), ranks);
    let mut partitions = vec![Partition::balanced(&src, &dst, NODES, ranks)?];
    if ranks > 1 {
        partitions.push(in_turn(ranks - 1)?);
    }
    let both = |partition| {
        let part = GraphPart::new(comm, partition, &src, &dst)?;
        let own = Inputs {
            graph: part.graph().clone(),
            nodes: part.node_tensor(&[NODES, WIDTH], &nodes)?,
            edges: part.edge_tensor(&[EDGES, WIDTH], &edges)?,
        };
        let whole = Inputs {
            graph: Csr::from_edges(&Tensor::new(&device, &src)?, &Tensor::new(&device, &dst)?, NODES)?,
            nodes: Tensor::from_slice(&device, &[NODES, WIDTH], &nodes)?,
            edges: Tensor::from_slice(&device, &[EDGES, WIDTH], &edges)?,
        };
        Ok(Both { comm, part, own, whole })
    };
    partitions.iter().map(both).collect()
}

impl Both<'_> {
    /// `forward` gives a row for each node.
    fn check<M: Parameters<Auto, Owned = M>>(
        &self,
        what: &str,
        model: &M,
        forward: impl Fn(&M, &Graph, &Floats, &Floats) -> Result<Floats>,
    ) -> Result<()> {
        let (comm, part) = (self.comm, &self.part);
        let run = |Inputs { graph, nodes, edges }: &Inputs| {
            let mut out = None;
            let grads = grad((model, nodes, edges), |(model, nodes, edges)| {
                out.insert(forward(model, graph, nodes, edges)?).sin()?.sum(..)
            })?;
            Result::<_>::Ok((out.unwrap(), grads))
        };
        let ((out, (by_model, by_nodes, by_edges)), (whole_out, whole_grads)) = (run(&self.own)?, run(&self.whole)?);
        for (own, whole) in [(&out, &whole_out), (&by_nodes, &whole_grads.1)] {
            let gathered = part.gather(own)?;
            assert_eq!(gathered.is_some(), comm.rank() == 0);
            gathered.map_or(Ok(()), |all| whole.to_vec().map(|whole| assert_close(what, &all, &whole)))?;
        }
        assert_close(
            what,
            &by_edges.to_vec()?,
            &part.edge_tensor(&[EDGES, WIDTH], &whole_grads.2.to_vec()?)?.to_vec()?,
        );

        comm.average_gradients(&by_model)?;
        let joined = |model: &M, factor: usize| {
            let each = model
                .named_parameters()
                .into_iter()
                .map(|(_, tensor)| (tensor.typed::<f32>()? * factor as f32)?.to_vec());
            each.collect::<Result<Vec<_>>>().map(|all| all.concat())
        };
        assert_close(what, &joined(&by_model, comm.ranks())?, &joined(&whole_grads.0, 1)?);
        Ok(())
    }
}

fn heads(x: &Floats) -> Result<Floats> {
    x.reshape(&[x.shape()[0], 2, WIDTH / 2])
}

pub fn ops(comm: &Comm) -> Result<()> {
    let a = &Generator::new(&comm.device(), 0)?.normal::<f32>(&[2, WIDTH / 2])?;
    let weighted = |graph: &Graph, edges: &Floats| graph.with_values(&edges.select(1, 0)?.exp()?);
    for both in cuts(comm)? {
        both.check("spmm", a, |_, graph, x, e| {
            weighted(graph, e)?.scale_columns(&x.select(1, 0)?)?.spmm_reduce(x, Reduce::Max)
        })?;
        both.check("gcn", a, |_, graph, x, e| weighted(graph, e)?.gcn_normalize()?.spmv(&x.select(1, 1)?))?;
        both.check("sddmm", a, |_, graph, x, _| graph.with_values(&graph.edge_softmax(&graph.sddmm(x, x)?)?)?.spmm(x))?;
        both.check("loops", a, |_, graph, x, _| {
            graph.remove_repeats()?.0.remove_self_loops()?.0.add_self_loops()?.spmm(x)
        })?;
        both.check("gat", a, |a, graph, x, _| graph.gat(&heads(x)?, a, &a.cos()?, 0.2))?;
        both.check("gatv2", a, |a, graph, x, _| graph.gatv2(&heads(x)?, &heads(&x.cos()?)?, a, 0.2))?;
        both.check("edge_attention", a, |_, graph, x, e| {
            graph.edge_attention(&heads(x)?, &heads(x)?, &heads(&x.cos()?)?, Some(&heads(e)?), None)
        })?;
        both.check("with_halo", a, |_, graph, x, _| {
            let sent = graph.with_halo(x)?.index_select(0, &graph.col_indices()?)?;
            graph.aggregate(Edge(&sent), Reduce::Mean, |sent| sent)
        })?;
        // Each of these has no elements on a rank without nodes, whose backward pass must still reach the halo.
        both.check("dense", a, |a, graph, x, _| {
            let h = graph.spmm(x)?.layer_norm(&a.flatten()?, None, 1e-2)?.softmax(1)?.cumsum(1)?;
            let rows = Tensor::<_, i64>::arange(&comm.device(), graph.rows())?;
            let h = h.index_select(0, &rows)?.segment_reduce(&rows, graph.rows(), Reduce::Sum)?;
            h.matmul(&a.reshape(&[WIDTH, 1])?)?.logsumexp(1)
        })?;
        // The gradient by the rows with the halo is the caller's own here, and must not be changed in place.
        let (graph, x) = (&both.own.graph, both.own.nodes.cast::<bf16>()?);
        let (all, pullback) = vjp(&x, |x| graph.with_halo(x))?;
        let ones = Tensor::<_, bf16>::ones(&comm.device(), all.shape())?;
        let total = |x: &Tensor<Auto, bf16>| comm.all_reduce(&x.cast::<f32>()?.sum(..)?, Reduce::Sum)?.item();
        assert_eq!(total(&pullback.apply(&ones)?)?, total(&ones)?);
        both.check("second order", a, |_, graph, x, e| {
            let mask = x.gt(0.0)?;
            let energy = |x: &Floats| {
                let inputs = (Sender(x), Receiver(x), Edge(e), Sender(&mask));
                graph.score_edges(inputs, |from, to, e, mask| mask.select((from - to + e).cos(), from * to))?.sum(..)
            };
            grad(x, energy)
        })?;

        let (part, Inputs { graph, nodes, .. }) = (&both.part, &both.own);
        let listed =
            part.rows_of(&[22, 0, 7])?.to_vec()?.iter().map(|&row| part.nodes()[row as usize]).collect::<Vec<_>>();
        assert_eq!(listed, Vec::from_iter([22, 0, 7].into_iter().filter(|node| part.nodes().contains(node))));
        assert_eq!((graph.rows(), graph.entries()), (part.nodes().len(), part.edges().len()));
        if comm.ranks() > 1 {
            let rows = Tensor::<_, i64>::zeros(&comm.device(), &[0])?;
            assert_fails(graph.transpose(), &["cut across ranks"]);
            assert_fails(graph.to_undirected(), &["cut across ranks"]);
            assert_fails(graph.select_rows(&rows), &["cut across ranks"]);
            assert_fails(graph.spmm(&Floats::ones(&comm.device(), &[NODES + 1, 1])?), &["this rank's"]);
        }
        assert_fails(part.node_tensor(&[NODES + 1], &[0; NODES + 1]), &["each of the 23 nodes"]);
        assert_eq!(nodes.shape(), [graph.senders(), WIDTH]);
    }
    Ok(())
}

pub fn layers(comm: &Comm) -> Result<()> {
    let (device, mode) = (&comm.device(), Mode::Train);
    for both in cuts(comm)? {
        let random = &Generator::new(device, 0)?;
        let mlp = || nn::Mlp::new(random, &[WIDTH, 5], nn::Activation::Relu);
        let pair = (nn::GcnConv::new(random, WIDTH, 5)?, nn::GcnConv::new(random, 5, 3)?);
        both.check("GcnConv", &pair, |(a, b), graph, x, _| b.forward(graph, &a.forward(graph, x)?.relu()?))?;
        both.check("SageConv", &nn::SageConv::new(random, WIDTH, 5)?, |conv, graph, x, _| conv.forward(graph, x))?;
        both.check("GatConv", &nn::GatConv::new(random, WIDTH, 3, 2)?, |conv, graph, x, _| {
            conv.forward(graph, x, mode)
        })?;
        both.check("Gatv2Conv", &nn::Gatv2Conv::new(random, WIDTH, 3, 2)?, |conv, graph, x, _| {
            conv.forward(graph, x, mode)
        })?;
        let transformer = nn::TransformerConv::new(random, WIDTH, 3, 2)?.with_edges(WIDTH)?;
        both.check("TransformerConv", &transformer, |conv, graph, x, e| conv.forward(graph, x, Some(e), mode))?;
        both.check("GinConv", &nn::GinConv::new(device, mlp()?)?, |conv, graph, x, _| conv.forward(graph, x))?;
        both.check("GineConv", &nn::GineConv::new(device, mlp()?)?, |conv, graph, x, e| conv.forward(graph, x, e))?;
        let norms = [nn::BatchNorm::new(device, WIDTH)?, nn::BatchNorm::new(device, WIDTH)?];
        both.check("batch_norm", &norms[0], |norm, graph, x, _| match std::ptr::eq(graph, &both.own.graph) {
            true => comm.batch_norm(x, &norm.weight, &norm.bias, &norm.running, norm.eps),
            false => x.batch_norm(&norm.weight, &norm.bias, &norms[1].running, norm.eps),
        })?;
        let [own, whole] = norms.map(|norm| norm.running);
        assert_close("running mean", &own.mean.to_vec()?, &whole.mean.to_vec()?);
        assert_close("running variance", &own.var.to_vec()?, &whole.var.to_vec()?);
        assert_eq!(own.batches.item()?, 1);
        both.check("recompute", &nn::ResGatedGraphConv::new(random, WIDTH, 5)?, |conv, graph, x, _| {
            let graph = graph.clone();
            recompute((conv, x), move |(conv, x)| conv.forward(&graph, x))
        })?;
    }
    Ok(())
}
