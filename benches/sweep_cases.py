"""The sweep's cases: for each op, seeded shapes, types and layouts, and the same work in PyTorch."""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor
from torch.nn import functional  # type: ignore[import-not-found, unused-ignore]
from torch_geometric import utils as pyg  # type: ignore[import-not-found, import-untyped, unused-ignore]

TYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
FLOATS = ["f32", "f32", "bf16", "f16", "f64"]
NUMBERS = [*FLOATS, "i32", "i64"]
WIDTHS = [1, 3, 7, 10, 16, 40, 64, 100, 128, 257, 768, 1000, 1024, 4097, 32000, 50257]
Peer = Callable[..., Tensor]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: Shape
    range: tuple[float, float] = (-3, 3)
    # Or "transposed" in its last two dims, "sliced" from wider rows, or "sorted".
    layout: str = "plain"


@dataclass(frozen=True)
class Case:
    op: str
    inputs: list[Input]
    peer: Peer
    parameters: dict[str, object] = field(default_factory=dict)
    # From the inputs to the peer's arguments, untimed.
    set_up: Callable[..., tuple[Tensor, ...]] = lambda *inputs: inputs

    def name(self) -> str:
        inputs = (f"{x.dtype}{list(x.shape)}{'' if x.layout == 'plain' else ' ' + x.layout}" for x in self.inputs)
        return " ".join([self.op, *inputs, *(f"{name}={value}" for name, value in self.parameters.items())])


class Draws(random.Random):
    shrink = 1

    def size(self, least: float = 2e6, most: float = 6e7) -> int:
        return max(2, int(least * (most / least) ** self.random()) // self.shrink)

    def matrix(self, widths: list[int] = WIDTHS, most: float = 6e7) -> Shape:
        size = self.size(most / 30, most)
        width = self.choice([width for width in widths if 2 * width <= size] or widths[:1])
        return max(2, size // width), width

    def table(self, types: list[str], name: str = "x", span: tuple[float, float] = (-3, 3)) -> Input:
        dtype, layout = self.choice(types), self.choice(["plain"] * 4 + ["transposed", "sliced"])
        span = (0, 2) if dtype == "bool" else (span[0] * 300, span[1] * 300) if dtype[0] == "i" else span
        return Input(name, dtype, self.matrix(), span, layout)


def elementwise(draws: Draws) -> Iterator[Case]:
    anywhere = (
        "abs sign floor ceil round trunc square relu neg exp exp2 expm1 sin cos atan sinh cosh tanh erf erfc sigmoid "
        "softplus silu gelu elu isnan isfinite"
    )
    for names, span in [(anywhere, (-3, 3)), ("reciprocal sqrt rsqrt log log2 log10 log1p tan asin acos", (0.1, 0.9))]:
        for op in names.split():
            yield Case(op, [draws.table(FLOATS, span=span)], getattr(torch, op, None) or getattr(functional, op))
    formulas: list[tuple[str, Peer, dict[str, object]]] = [
        ("leaky_relu", partial(functional.leaky_relu, negative_slope=0.2), {"slope": 0.2}),
        ("clamp", lambda x: x.clamp(-1, 2), {"min": -1, "max": 2}),
        ("scale_offset", lambda x: x * 2 + 1, {"scale": 2, "offset": 1}),
        ("cbrt", lambda x: x.abs().pow(1 / 3).copysign(x), {}),
        ("fract", lambda x: x - x.floor(), {}),
        ("step", lambda x: (x >= 1).to(x.dtype), {"edge": 1}),
    ]
    for op, peer, parameters in formulas:
        yield Case(op, [draws.table(FLOATS)], peer, parameters)
    for names, types in [
        ("add add sub mul minimum maximum eq ne lt le gt ge", NUMBERS),
        ("div pow atan2 hypot", FLOATS),
    ]:
        for op in names.split():
            a = draws.table(types, "a", (0.5, 3))
            other = draws.choice([a.shape, a.shape, a.shape[1:], (a.shape[0], 1)])
            yield Case(op, [a, replace(a, name="b", shape=other, layout="plain")], getattr(torch, op))
    for op, types in [("remainder", ["i32", "i64", "f32"]), ("logical_and", ["bool"]), ("logical_or", ["bool"])]:
        a = draws.table(types, "a", (0.5, 3))
        yield Case(op, [a, replace(a, name="b")], getattr(torch, op))
    yield Case("logical_not", [draws.table(["bool"])], torch.logical_not)
    x = draws.table(FLOATS)
    a, b, mask = replace(x, name="a"), replace(x, name="b"), Input("mask", "bool", x.shape, (0, 2))
    yield Case("lerp", [a, b], lambda a, b: a.lerp(b, 0.25), {"t": 0.25})
    yield Case("where", [replace(mask, name="cond"), a, b], torch.where)
    yield Case("masked_fill", [x, mask], lambda x, mask: x.masked_fill(mask, 2), {"value": 2})
    yield Case("silu", [Input("x", "bf16", (max(1, 8191 // draws.shrink), 4097))], functional.silu)


def layouts(draws: Draws) -> Iterator[Case]:
    for dtype in ["f32", "bf16", "i64", "bool"]:
        yield Case("copy", [draws.table([dtype])], lambda x: x.clone(memory_format=torch.contiguous_format))
        yield Case("cast", [draws.table(FLOATS)], partial(Tensor.to, dtype=TYPES[dtype], copy=True), {"dtype": dtype})
        x = replace(draws.table([dtype]), layout="plain")
        yield Case("transpose", [x], lambda x: x.T.clone(memory_format=torch.contiguous_format), {"dim0": 0, "dim1": 1})
    for dims, inner in [((0, 2, 1, 3), (128, 12, 64)), ((0, 2, 3, 1), (3, 56, 56)), ((0, 3, 1, 2), (28, 28, 64))]:
        x = Input("x", draws.choice(FLOATS), (1 + draws.size() // math.prod(inner), *inner))
        yield Case(
            "permute", [x], lambda x, dims=dims: x.permute(dims).contiguous(), {"dims": ",".join(map(str, dims))}
        )
    for dim in (0, 1):
        a = draws.table(NUMBERS, "a")
        yield Case("concat", [a, replace(a, name="b")], lambda a, b, dim=dim: torch.cat([a, b], dim), {"dim": dim})
        yield Case("flip", [draws.table(NUMBERS)], partial(torch.flip, dims=[dim]), {"dims": dim})
        yield Case("roll", [draws.table(NUMBERS)], partial(torch.roll, shifts=5, dims=dim), {"shift": 5, "dim": dim})
    yield from (Case(op, [draws.table(FLOATS)], getattr(torch, op)) for op in ("tril", "triu"))
    yield Case("pad", [draws.table(FLOATS)], lambda x: functional.pad(x, (1, 2, 3, 0)), {"pad": "1,2,3,0"})
    a = Input("a", "f32", draws.matrix([3]))
    yield Case("cross", [a, replace(a, name="b")], torch.linalg.cross)


def reductions(draws: Draws) -> Iterator[Case]:
    peers = {"min": torch.amin, "max": torch.amax, "norm": torch.linalg.vector_norm}
    # Totals of many f16 overflow.
    wide = ["f32", "f32", "bf16", "f64"]
    families = [
        ("sum sum", [*wide, "i32", "i64", "bool"]),
        ("min max argmin argmax", NUMBERS),
        ("mean var std norm logsumexp", wide),
        ("softmax log_softmax", wide),
        ("any all", ["bool"]),
        ("cumsum", ["f32", "f64", "i32", "i64"]),
    ]
    for names, types in families:
        for op in names.split():
            for dim in (0, 1):
                x = draws.table(types)
                x = replace(x, shape=(x.shape[0] // 2 + 2, 2)) if x.shape[1] == 1 else x
                yield Case(op, [x], partial(peers.get(op) or getattr(torch, op), dim=dim), {"dim": dim})
    for op in ("prod", "cumprod"):
        x = Input("x", "f32", draws.matrix(WIDTHS[1:12]), (0.99, 1.01))
        yield Case(op, [x], partial(getattr(torch, op), dim=1), {"dim": 1})
    yield from (
        Case(op, [draws.table(wide, span=(0, 3))], getattr(torch, op)) for op in ("sum", "mean", "max", "argmax", "std")
    )
    for dtype in ("i64", "f32", "bool"):
        x = Input("x", dtype, (2 * 10**7 // draws.shrink,), (0, 2))
        yield Case("cumsum", [x], partial(torch.cumsum, dim=0), {"dim": 0})


def layers(draws: Draws) -> Iterator[Case]:
    for dtype in ("f32", "bf16", "f16"):
        x = Input("x", dtype, draws.matrix(WIDTHS[4:14]))
        weight, bias = (Input(name, dtype, x.shape[1:]) for name in ("weight", "bias"))
        yield Case("layer_norm", [x, weight, bias], lambda x, *rest: functional.layer_norm(x, x.shape[1:], *rest))
        yield Case("rms_norm", [x, weight], lambda x, weight: functional.rms_norm(x, x.shape[1:], weight, 1e-5))
        yield Case("batch_norm", [x, weight, bias], lambda x, *rest: functional.batch_norm(x, None, None, *rest, True))
    for dtype in ("f32", "f32", "bf16"):
        logits = Input("logits", dtype, draws.matrix(WIDTHS[1:]))
        labels = Input("labels", "i64", logits.shape[:1], (0, logits.shape[1]))
        yield Case("cross_entropy", [logits, labels], functional.cross_entropy)
    a = draws.table(["f32"], "a")
    yield Case("mse_loss", [a, replace(a, name="b")], functional.mse_loss)
    pair = [replace(a, name="logits"), replace(a, name="targets", range=(0, 1))]
    yield Case("bce_with_logits", pair, functional.binary_cross_entropy_with_logits)


def products(draws: Draws) -> Iterator[Case]:
    sides = [side for side in (64, 100, 256, 384, 768, 1000, 1536, 3072) if side * draws.shrink < 10**6]
    for dtype in FLOATS:
        (m, k), n = draws.matrix(sides, 2e7), draws.choice(sides)
        b = Input("b", dtype, (k, n), (-1, 1), draws.choice(["plain", "transposed"]))
        yield Case("matmul", [Input("a", dtype, (m, k)), b], torch.matmul)
        (m, k), n = draws.matrix(sides, 2e7), draws.choice(sides)
        inputs = [Input("x", dtype, (m, k)), Input("weight", dtype, (n, k), (-1, 1)), Input("bias", dtype, (n,))]
        yield Case("linear", inputs, functional.linear)
    for dtype in ("f32", "bf16"):
        m, k = draws.matrix(sides)
        yield Case("matmul", [Input("a", dtype, (m, k)), Input("b", dtype, (k,))], torch.matmul)
        batch = 1 + draws.size() // 2**15
        yield Case("matmul", [Input("a", dtype, (batch, 197, 64)), Input("b", dtype, (batch, 64, 197))], torch.matmul)
    for dims in (3, 64):
        a, b = (Input(name, "f32", (20 + draws.size(2e3, 1e4), dims)) for name in "ab")
        yield Case("pairwise_sq_distance", [a, b], lambda a, b: torch.cdist(a, b).square())
        pair = [replace(a, name="queries"), replace(b, name="points")]
        yield Case("knn", pair, lambda a, b: torch.cdist(a, b).topk(10, largest=False).values.square(), {"k": 10})


def segments(src: Tensor, index: Tensor, count: int, reduce: str) -> Tensor:
    out = src.new_zeros(count, src.shape[1])
    if reduce == "sum":
        return out.scatter_add_(0, index[:, None].expand_as(src), src)
    return pyg.scatter(src, index, 0, count, reduce)


def indexing(draws: Draws) -> Iterator[Case]:
    for dim in (0, 1, 0, 1):
        x = replace(draws.table(["f32", "f32", "bf16", "i64"]), shape=draws.matrix(WIDTHS[2:14], 3e7), layout="plain")
        index, src = Input("index", "i64", x.shape, (0, x.shape[dim])), replace(x, name="src")
        rows, along = replace(index, shape=x.shape[dim : dim + 1]), {"dim": dim}
        yield Case("gather", [x, index], lambda x, at, dim=dim: x.gather(dim, at), {**along})
        yield Case("index_select", [x, rows], lambda x, at, dim=dim: x.index_select(dim, at), {**along})
        yield Case("scatter_add", [x, index, src], lambda x, *rest, dim=dim: x.scatter_add(dim, *rest), {**along})
        yield Case("index_add", [x, rows, src], lambda x, *rest, dim=dim: x.index_add(dim, *rest), {**along})
    # Which of several values wins is not defined, so they are equal.
    yield Case("scatter", [x, index, replace(src, range=(5, 5))], lambda x, *rest: x.scatter(1, *rest), {"dim": 1})
    yield Case("scatter_value", [x, index], lambda x, at: x.scatter(1, at, 5), {"dim": 1, "value": 5})
    greatest: dict[str, object] = {"dim": 1, "reduce": "max", "include_self": True}
    yield Case("scatter_reduce", [x, index, src], lambda x, *rest: x.scatter_reduce(1, *rest, "amax"), greatest)
    for dtype in ("f32", "bf16"):
        weight = Input("weight", dtype, draws.matrix(WIDTHS[4:13]))
        tokens = Input("index", "i64", (16, 1 + weight.shape[0] // 16), (0, weight.shape[0]))
        yield Case("embedding", [weight, tokens], lambda weight, at: functional.embedding(at, weight))
    x = Input("x", "f32", draws.matrix(WIDTHS[:9], 1e7))
    repeats = Input("repeats", "i64", x.shape[:1], (0, 6))
    yield Case("repeat_interleave", [x, repeats], partial(torch.repeat_interleave, dim=0), {"dim": 0})
    listed = [(8 * 10**6, 3, 40), (8 * 10**6, 1, 8), (300_000, 128, 3)]
    sums = [((max(2, count // draws.shrink), width), degree, "sum") for count, width, degree in listed]
    kinds = ["sum"] * 4 + ["mean", "mean", "max", "max"]
    for shape, degree, kind in sums + [
        (draws.matrix(WIDTHS[:10]), draws.choice([2, 16, 500, 10**5]), kind) for kind in kinds
    ]:
        count = max(4, shape[0] // degree)
        inputs = [
            Input("src", "f32", shape),
            Input("index", "i64", shape[:1], (0, count), draws.choice(["plain", "plain", "sorted"])),
        ]
        yield Case(
            "segment_reduce", inputs, partial(segments, count=count, reduce=kind), {"segments": count, "reduce": kind}
        )


def ordering(draws: Draws) -> Iterator[Case]:
    for dtype in ("f32", "f64", "i64", "i32", "bf16"):
        x = Input("x", dtype, (draws.size(1e6, 2e7),), (-1e6, 1e6))
        yield Case("sort", [x], lambda x: x.sort(stable=True).values, {"dim": 0})
        x = Input("x", dtype, draws.matrix(WIDTHS[3:], 2e7), (-1e6, 1e6))
        yield Case("argsort", [x], lambda x: x.argsort(stable=True), {"dim": 1})
        x, k = replace(x, shape=draws.matrix(WIDTHS[7:])), draws.choice([1, 5, 10, 50])
        yield Case("topk", [x], lambda x, k=k: x.topk(k).values, {"k": k, "dim": 1})
    for slots in (10, 1000, 10**6):
        x = Input("x", "i64", (draws.size(1e6, 2e7),), (0, slots))
        yield Case("bincount", [x], partial(torch.bincount, minlength=slots), {"bins": slots})
        yield Case("unique", [x], lambda x: x.unique(return_inverse=True, return_counts=True)[0])
        edges = Input("sorted", "f32", (slots,), layout="sorted")
        yield Case("searchsorted", [edges, Input("x", "f32", x.shape)], torch.searchsorted)
    for bins in (16, 4096):
        x = Input("x", "f32", (draws.size(),), (0, 1))
        yield Case("histogram", [x], partial(torch.histc, bins=bins, min=0, max=1), {"bins": bins, "min": 0, "max": 1})
    for share in (0.01, 0.5):
        x = draws.table(["f32", "i64"])
        mask = Input("mask", "bool", x.shape, (0, 1 / (1 - share)))
        yield Case("nonzero", [replace(mask, name="x")], torch.nonzero)
        yield Case("masked_select", [x, mask], torch.masked_select)


def as_matrix(rows: Tensor, columns: Tensor, values: Tensor, nodes: int) -> Tensor:
    starts = torch.searchsorted(rows, torch.arange(nodes + 1, device=rows.device))
    return torch.sparse_csr_tensor(starts.int(), columns.int(), values, (nodes, nodes), check_invariants=False)


def attended(scores: Tensor, messages: Tensor, rows: Tensor, nodes: int) -> Tensor:
    return pyg.scatter(pyg.softmax(scores, rows, num_nodes=nodes)[..., None] * messages, rows, 0, nodes)


def gat(i: Tensor, j: Tensor, h: Tensor, a_src: Tensor, a_dst: Tensor) -> Tensor:
    return attended(functional.leaky_relu((h * a_src).sum(2)[j] + (h * a_dst).sum(2)[i], 0.2), h[j], i, len(h))


def gatv2(i: Tensor, j: Tensor, src: Tensor, dst: Tensor, a: Tensor) -> Tensor:
    sent = src[j]
    return attended((functional.leaky_relu(sent + dst[i], 0.2) * a).sum(2), sent, i, len(dst))


def edge_attention(i: Tensor, j: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attended((q[i] * k[j]).sum(2) / math.sqrt(q.shape[2]), v[j], i, len(q))


def on_graph(draws: Draws, op: str) -> Case:
    edges, dtype = draws.size(3e5, 5e6), draws.choice(["f32", "f32", "f64"])
    nodes, width = max(edges // draws.choice([3, 15, 100]), math.isqrt(edges) + 1), draws.choice(WIDTHS[1:10])
    ends = [Input("rows", "i64", (edges,), (0, nodes), "sorted"), Input("columns", "i64", (edges,), (0, nodes))]

    def case(shapes: list[Shape], peer: Peer) -> Case:
        return Case(op, ends + [Input("x", dtype, shape, (-1, 1)) for shape in shapes], peer, {"nodes": nodes})

    if op in ("spmv", "spmm"):
        product = case([(edges,), (nodes,) if op == "spmv" else (nodes, width)], torch.matmul)
        return replace(product, set_up=lambda i, j, values, x: (as_matrix(i, j, values, nodes), x))
    if op == "sddmm":
        sampled = case([(nodes, width)] * 2, lambda *all_three: torch.sparse.sampled_addmm(*all_three, beta=0).values())
        return replace(sampled, set_up=lambda i, j, a, b: (as_matrix(i, j, a.new_ones(edges), nodes), a, b.T))
    heads = (draws.choice([1, 4, 8]), draws.choice([7, 8, 16]))
    if op == "edge_softmax":
        return case([(edges, heads[0])], lambda i, _, scores: pyg.softmax(scores, i, num_nodes=nodes))
    peer, of_nodes = {"gat": (gat, 1), "gatv2": (gatv2, 2), "edge_attention": (edge_attention, 3)}[op]
    return case([(nodes, *heads)] * of_nodes + [heads] * (3 - of_nodes), peer)


def graphs(draws: Draws) -> Iterator[Case]:
    names = "spmv spmv spmm spmm spmm spmm sddmm sddmm edge_softmax edge_softmax gat gatv2 edge_attention"
    return (on_graph(draws, op) for op in names.split())


def draw_cases(seed: int, shrink: int) -> list[Case]:
    cases: list[Case] = []
    for family in (elementwise, layouts, reductions, layers, products, indexing, ordering, graphs):
        draws = Draws(f"{family.__name__} {seed}")
        draws.shrink = shrink
        cases += family(draws)
    return cases
