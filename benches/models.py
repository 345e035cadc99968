"""The scoreboard's whole models in PyTorch and PyG, each eager and in whichever faster forms it allows."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import torch  # type: ignore[import-not-found, unused-ignore]
from drawing import popular_nodes
from timing import Call, Peers, replayed
from torch import Tensor, nn, randint, randn
from torch.nn import attention, functional  # type: ignore[import-not-found, unused-ignore]
from torch_geometric import nn as pyg_layers  # type: ignore[import-not-found, import-untyped, unused-ignore]
from torch_geometric import utils as pyg  # type: ignore[import-not-found, import-untyped, unused-ignore]

ARXIV = (169_343, 2_315_598, 128, 40)
ATTENTION = [(128, 64, 4), (256, 64, 4), (256, 40, 1)]


def adam_step(parts: Sequence[nn.Module], loss: Callable[[], Tensor], capturable: bool = False) -> Call:
    adam = torch.optim.Adam(nn.ModuleList(parts).parameters(), lr=1e-3, fused=True, capturable=capturable)

    def step() -> None:
        adam.zero_grad()
        loss().backward()
        adam.step()

    return step


def eager_and_compiled(parts: Sequence[nn.Module], loss: Callable[[], Tensor], capturable: bool = False) -> Peers:
    forms = {"PyG": loss, "PyG compiled": torch.compile(loss, dynamic=False)}
    steps = {name: adam_step(parts, form, capturable) for name, form in forms.items()}
    return steps | {f"{name}, replayed": replayed(step) for name, step in steps.items() if capturable}


def classifier(convs: Sequence[nn.Module], hidden: int, sizes: tuple[int, int, int, int], also: str = "") -> Peers:
    nodes, edges, features, classes = sizes
    keys = (popular_nodes(edges, nodes) * nodes + popular_nodes(edges, nodes)).sort().values
    ends, x, labels = torch.stack([keys % nodes, keys // nodes]), randn(nodes, features), randint(classes, (nodes,))
    norms = [nn.BatchNorm1d(hidden) for _ in convs[1:]]
    # Some of PyG's layers ignore the default device.
    nn.ModuleList(convs).to(x.device)

    def loss(graph: Tensor) -> Tensor:
        h = x
        for conv, norm in zip(convs, norms, strict=False):
            h = functional.dropout(norm(conv(h, graph)), 0.5).relu()
        return functional.cross_entropy(convs[-1](h, graph), labels)

    peers = eager_and_compiled([*convs, *norms], lambda: loss(ends), capturable=also == "replayed")
    if also == "csr":
        matrix = pyg.to_torch_csr_tensor(ends.flip(0), size=(nodes, nodes))
        peers["PyG CSR"] = adam_step([*convs, *norms], partial(loss, matrix))
    return peers


def stack(layer: Callable[[int, int], nn.Module], *widths: int) -> list[nn.Module]:
    return [layer(inputs, outputs) for inputs, outputs in pairwise(widths)]


def perceptron(inputs: int, hidden: int, outputs: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), activation, nn.Linear(hidden, outputs))


def molecules(graphs: int, atoms: int, degree: int) -> tuple[Tensor, Tensor, Tensor]:
    """The senders, the receivers, and each atom's graph."""
    receivers = torch.arange(graphs * atoms * degree) // degree
    senders = receivers - receivers % atoms + (receivers + randint(1, atoms, receivers.shape)) % atoms
    return senders, receivers, torch.arange(graphs * atoms) // atoms


def gine_molecules() -> Peers:
    senders, receivers, batch = molecules(256, 25, 2)
    ends, x, edges, wanted = torch.stack([senders, receivers]), randn(6400, 128), randn(12800, 128), randn(256, 1)
    convs, head = [pyg_layers.GINEConv(perceptron(128, 256, 128, nn.ReLU())) for _ in range(5)], nn.Linear(128, 1)

    def loss() -> Tensor:
        h = x
        for conv in convs:
            h = conv(h, ends, edges).relu()
        return functional.mse_loss(head(pyg_layers.global_mean_pool(h, batch, 256)), wanted)

    return eager_and_compiled([*convs, head], loss)


def forces() -> Peers:
    """torch.compile cannot take second derivatives."""
    senders, receivers, _ = molecules(128, 64, 32)
    x, positions, wanted, centres = randn(8192, 128), randn(8192, 3), randn(8192, 3), torch.linspace(0, 5, 32)
    filters = [perceptron(32, 128, 128, nn.SiLU()) for _ in range(3)]
    updates, head = [perceptron(128, 128, 128, nn.SiLU()) for _ in range(3)], nn.Linear(128, 1, bias=False)

    def loss() -> Tensor:
        moving, h = positions.clone().requires_grad_(), x
        distances = torch.linalg.vector_norm(moving[senders] - moving[receivers], dim=1, keepdim=True)
        basis = torch.exp(-torch.square(distances - centres))
        for weigh, update in zip(filters, updates, strict=True):
            h = h + update(pyg.scatter(h[senders] * weigh(basis), receivers, dim_size=len(x)))
        (slopes,) = torch.autograd.grad(head(h).sum(), moving, create_graph=True)
        return functional.mse_loss(-slopes, wanted)

    return {"PyTorch": adam_step([*filters, *updates, head], loss)}


def sage_sampled() -> Peers:
    """The sampler is plain PyTorch on the GPU, and draws with replacement, which is less work than ours does."""
    nodes, edges = 2_449_029, 123_718_280
    degrees, neighbours = popular_nodes(edges, nodes).bincount(minlength=nodes), popular_nodes(edges, nodes)
    starts, x, labels = degrees.cumsum(0) - degrees, randn(nodes, 100), randint(47, (nodes,))
    convs, places = stack(pyg_layers.SAGEConv, 100, 256, 256, 47), torch.empty_like(degrees)
    count = partial(torch.arange, device=x.device)

    def hop(targets: Tensor, fanout: int) -> tuple[Tensor, Tensor]:
        """The edges into the targets, and the nodes that they join, the targets first."""
        picks = (torch.rand(len(targets), fanout, device=x.device) * degrees[targets, None]).long()
        drawn = neighbours[(starts[targets, None] + picks).clamp(max=edges - 1).view(-1)]
        places[drawn], places[targets] = -1, 0
        joined = torch.cat([targets, drawn[places[drawn] < 0].unique()])
        places[joined] = count(len(joined))
        return torch.stack([places[drawn], count(len(drawn)) // fanout]), joined

    def loss() -> Tensor:
        layers, blocks = [randint(nodes, (1024,), device=x.device).unique()], []
        for fanout in (15, 10, 5):
            block, joined = hop(layers[-1], fanout)
            blocks.append(block)
            layers.append(joined)
        h = x[layers.pop()]
        for conv in convs:
            h = conv((h, h[: len(layers[len(blocks) - 1])]), blocks.pop())
            h = functional.dropout(h, 0.5).relu() if blocks else h
        return functional.cross_entropy(h, labels[layers[0]])

    return {"PyG": adam_step(convs, loss)}


def layer_norm_both() -> Peers:
    x, weight, bias, by_y = (randn(shape, dtype=torch.bfloat16) for shape in [(65536, 1024), 1024, 1024, (65536, 1024)])
    inputs = [tensor.requires_grad_() for tensor in (x, weight, bias)]

    def norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return functional.layer_norm(x, [1024], weight, bias)

    def both_ways(form: Callable[..., Tensor]) -> Call:
        return lambda: torch.autograd.grad(form(*inputs), inputs, by_y)

    return {"PyTorch": both_ways(norm), "torch.compile": both_ways(torch.compile(norm, dynamic=False))}


def attention_alone(shape: tuple[int, ...], dtype: torch.dtype, causal: bool = False, backward: bool = False) -> Peers:
    """Each of PyTorch's fused kernels that takes the type."""
    inputs = [randn(shape, dtype=dtype, requires_grad=backward) for _ in "qkv"]
    by_out, kernels = randn(shape, dtype=dtype), {"PyTorch efficient": attention.SDPBackend.EFFICIENT_ATTENTION}
    if dtype != torch.float32:
        kernels["FlashAttention-2"] = attention.SDPBackend.FLASH_ATTENTION
        kernels["cuDNN"] = attention.SDPBackend.CUDNN_ATTENTION

    def call(kernel: attention.SDPBackend) -> object:
        with attention.sdpa_kernel(kernel):
            out = functional.scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], is_causal=causal)
        return torch.autograd.grad(out, inputs, by_out) if backward else out

    return {name: partial(call, kernel) for name, kernel in kernels.items()}


def minilm(sentences: int, tokens: int, dtype: torch.dtype) -> Peers:
    """The layers' own fast path is off, which lets them reach the fused attention kernels and be compiled."""
    torch.backends.mha.set_fastpath_enabled(False)
    layers = [nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", batch_first=True, dtype=dtype) for _ in range(6)]
    encoder, x = nn.Sequential(*layers).eval().requires_grad_(False), randn(sentences, tokens, 384, dtype=dtype)
    calls: Peers = {"PyTorch": partial(encoder, x), "torch.compile": partial(torch.compile(encoder, dynamic=False), x)}
    return calls | {f"{name}, replayed": replayed(call) for name, call in calls.items()}


def gcn_cora() -> Peers:
    convs = stack(partial(pyg_layers.GCNConv, normalize=False), 1433, 16, 7)
    return classifier(convs, 16, (2708, 13264, 1433, 7), "replayed")


def attending(layer: Callable[[int, int, int], nn.Module]) -> Peers:
    return classifier([layer(*sizes) for sizes in ATTENTION], 256, ARXIV)


WORKLOADS: dict[str, Callable[[], Peers]] = {
    "gcn_cora": gcn_cora,
    "sage_arxiv": lambda: classifier(stack(pyg_layers.SAGEConv, 128, 256, 256, 40), 256, ARXIV, "csr"),
    "forces": forces,
    "layer_norm_both": layer_norm_both,
    "gatv2_arxiv": lambda: attending(partial(pyg_layers.GATv2Conv, add_self_loops=False)),
    "transformer_conv_arxiv": lambda: attending(pyg_layers.TransformerConv),
    "gated_arxiv": lambda: classifier(stack(pyg_layers.ResGatedGraphConv, 128, 128, 128, 40), 128, ARXIV),
    "gine_molecules": gine_molecules,
    "sage_sampled": sage_sampled,
    "attention_long": lambda: attention_alone((4, 16, 4096, 128), torch.bfloat16, causal=True),
    "attention_short": lambda: attention_alone((64, 12, 512, 64), torch.bfloat16),
    "attention_f32": lambda: attention_alone((64, 12, 256, 32), torch.float32),
    "attention_both": lambda: attention_alone((16, 12, 1024, 64), torch.bfloat16, causal=True, backward=True),
    "minilm_f32": lambda: minilm(128, 256, torch.float32),
    "minilm_bf16": lambda: minilm(128, 256, torch.bfloat16),
    "minilm_query": lambda: minilm(1, 32, torch.float32),
}
