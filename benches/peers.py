"""Times the scoreboard's workloads in PyTorch (with cuBLAS and cuSPARSE), torch.compile, PyG and CUB.

Needs an NVIDIA GPU, PyTorch, PyG and nvcc. docs/performance.md gives the method.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cub
import models
import torch  # type: ignore[import-not-found, unused-ignore]
from drawing import popular_nodes
from timing import Peers, median_ms, replayed
from torch import Tensor, rand, randint, randn
from torch.nn import functional  # type: ignore[import-not-found, unused-ignore]
from torch_geometric import nn as pyg_layers  # type: ignore[import-not-found, import-untyped, unused-ignore]
from torch_geometric import utils as pyg  # type: ignore[import-not-found, import-untyped, unused-ignore]

LONG, SORTED = 2**28, 2**26
ROWS, COLUMNS, SIDE = 65536, 4096, 16384
NODES, EDGES, MESSAGES = 2**20, 2**24, 16_000_000
# For a moment after tens of gigabytes are given back to the driver, a copy takes 16% longer.
SETTLING_SECONDS = 0.3


def plain(function: Callable[..., object], *inputs: object, peer: str = "PyTorch") -> Peers:
    return {peer: partial(function, *inputs)}


def also_compiled(function: Callable[..., object], *inputs: Tensor) -> Peers:
    return plain(function, *inputs) | plain(torch.compile(function, dynamic=False), *inputs, peer="torch.compile")


def also_cub(name: str, function: Callable[[Tensor], object], x: Tensor, *outputs: tuple[int, torch.dtype]) -> Peers:
    return plain(function, x) | plain(cub.run, name, [x], *outputs, peer="CUB")


def fused_chain(x: Tensor, y: Tensor) -> Tensor:
    return (1.5 * x + 0.25).sigmoid() * y + x.abs().sqrt()


def sort() -> Peers:
    """CUB is given its positions, and as 32-bit integers, where PyTorch and this library make 64-bit ones."""
    keys, positions = rand(SORTED), torch.arange(SORTED, dtype=torch.int32)
    return {
        "PyTorch": lambda: torch.sort(keys, stable=True),
        "CUB": lambda: cub.run("sort", [keys, positions], (SORTED, torch.float32), (SORTED, torch.int32)),
    }


def segment_sum() -> Peers:
    messages, ids = randn(MESSAGES, 64), popular_nodes(MESSAGES, NODES)
    id_of_each = ids.unsqueeze(1).expand(-1, 64)

    def add_rows() -> Tensor:
        return messages.new_zeros(NODES, 64).index_add_(0, ids, messages)

    return {
        "PyTorch index_add": add_rows,
        "torch.compile": torch.compile(add_rows, dynamic=False),
        "PyTorch scatter_add": lambda: messages.new_zeros(NODES, 64).scatter_add_(0, id_of_each, messages),
    }


def segment_sum_deterministic() -> Peers:
    torch.use_deterministic_algorithms(True)
    # That mode would also fill each new tensor, which is no part of the work.
    torch.utils.deterministic.fill_uninitialized_memory = False
    return {"PyTorch index_add": segment_sum()["PyTorch index_add"]}


@dataclass
class Graph:
    """Weighted edges in order of target and then source, as lists and as a matrix with a row for each target."""

    sources: Tensor
    targets: Tensor
    matrix: Tensor


def random_graph(nodes: int, edges: int) -> Graph:
    cells = (popular_nodes(edges, nodes) * nodes + popular_nodes(edges, nodes)).sort().values
    targets, sources = cells // nodes, cells % nodes
    row_starts = functional.pad(targets.bincount(minlength=nodes).cumsum(0), (1, 0))
    # 32-bit indices are cuSPARSE's faster kind. PyTorch's checks would refuse the repeated edges.
    arrays = row_starts.int(), sources.int(), rand(edges)
    return Graph(sources, targets, torch.sparse_csr_tensor(*arrays, (nodes, nodes), check_invariants=False))


def sparse_product(*columns: int) -> Peers:
    multiply = torch.mm if columns else torch.mv
    return plain(multiply, random_graph(NODES, EDGES).matrix, randn(NODES, *columns), peer="cuSPARSE")


def sddmm() -> Peers:
    pattern, left, right = random_graph(NODES, EDGES).matrix, randn(NODES, 128), randn(NODES, 128)
    return plain(partial(torch.sparse.sampled_addmm, beta=0.0), pattern, left, right.T, peer="cuSPARSE")


def edge_softmax(scores: Tensor, targets: Tensor) -> Tensor:
    return pyg.softmax(scores, targets, num_nodes=NODES)


def gat() -> Peers:
    """The scores, softmax and weighted sum of a layer whose features are already projected."""
    graph = random_graph(NODES, EDGES)

    def attend(features: Tensor, as_source: Tensor, as_target: Tensor) -> Tensor:
        sent, received = (features * as_source).sum(2), (features * as_target).sum(2)
        scores = functional.leaky_relu(sent[graph.sources] + received[graph.targets], negative_slope=0.2)
        messages = features[graph.sources] * edge_softmax(scores, graph.targets).unsqueeze(2)
        return pyg.scatter(messages, graph.targets, dim=0, dim_size=NODES)

    return also_compiled(attend, randn(NODES, 4, 32), randn(4, 32), randn(4, 32))


def product(a: Tensor, b: Tensor, tf32: bool = False) -> Peers:
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    return plain(torch.mm, a, b, peer="cuBLAS")


def square_product(side: int, dtype: torch.dtype, tf32: bool = False) -> Peers:
    return product(randn(side, side, dtype=dtype), randn(side, side, dtype=dtype), tf32)


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """As one product of widened rows, which spares the square root that torch.cdist would take."""
    left = functional.pad(torch.cat([a * -2, (a * a).sum(1, keepdim=True)], 1), (0, 1), value=1)
    right = torch.cat([functional.pad(b, (0, 1), value=1), (b * b).sum(1, keepdim=True)], 1)
    return left @ right.T


def nearest(queries: Tensor, points: Tensor) -> object:
    return squared_distances(queries, points).topk(16, largest=False)


def thousand_adds(total: Tensor, term: Tensor) -> Tensor:
    for _ in range(1000):
        total = total + term
    return total


def adds_into_windows(total: Tensor, term: Tensor) -> None:
    """Into two windows that overlap, in turn, so that neither side fuses them."""
    windows = total[:1024], total[4:]
    for add in range(1000):
        windows[add % 2].add_(term)


def small_ops_replay() -> Peers:
    inputs, recording = (randn(1028), randn(1024)), torch.cuda.CUDAGraph()
    adds_into_windows(*inputs)
    with torch.cuda.graph(recording):
        adds_into_windows(*inputs)
    # The graph holds only the addresses of its inputs, so the call keeps them alive.
    return plain(lambda *_: recording.replay(), *inputs, peer="PyTorch CUDA graph")


def gcn_epoch(nodes: int, edges: int, inputs: int, hidden: int, classes: int) -> Peers:
    """One step of Adam on a two-layer GCN with dropout, over every node."""
    graph, features, labels = random_graph(nodes, edges), rand(nodes, inputs), randint(classes, (nodes,))
    first, second = (pyg_layers.GCNConv(*sizes, normalize=False) for sizes in ((inputs, hidden), (hidden, classes)))
    optimizer = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01, fused=True, capturable=True)

    def loss(*adjacency: Tensor) -> Tensor:
        activations = first(functional.dropout(features), *adjacency).relu()
        return functional.cross_entropy(second(functional.dropout(activations), *adjacency), labels)

    def step(form: Callable[..., Tensor], *adjacency: Tensor) -> None:
        optimizer.zero_grad()
        form(*adjacency).backward()
        optimizer.step()

    edge_list = torch.stack([graph.sources, graph.targets]), graph.matrix.values().clone()
    compiled = partial(step, torch.compile(loss, dynamic=False), *edge_list)
    eager = plain(step, loss, *edge_list, peer="PyG edge list") | plain(step, loss, graph.matrix, peer="PyG CSR")
    return eager | {"PyG compiled": compiled, "PyG compiled, replayed": replayed(compiled)}


def table() -> Tensor:
    return randn(ROWS, COLUMNS)


def places_in_rows() -> Tensor:
    return randint(COLUMNS, (ROWS, COLUMNS))


WORKLOADS: dict[str, Callable[[], Peers]] = {
    "copy": lambda: plain(Tensor.clone, randn(LONG)),
    "add": lambda: plain(Tensor.add, randn(LONG), randn(LONG)),
    "bias_relu": lambda: also_compiled(lambda x, bias: torch.relu(x + bias), table(), randn(COLUMNS)),
    "tanh": lambda: plain(Tensor.tanh, randn(LONG)),
    "fused_chain": lambda: also_compiled(fused_chain, randn(LONG), randn(LONG)),
    "unfused_chain": lambda: also_compiled(fused_chain, randn(LONG), randn(LONG)),
    "transpose": lambda: also_compiled(lambda x: x.T.contiguous(), randn(SIDE, SIDE)),
    "sum_all": lambda: also_cub("sum_all", Tensor.sum, randn(LONG), (1, torch.float32)),
    "sum_rows": lambda: plain(Tensor.sum, table(), 1),
    "sum_cols": lambda: plain(Tensor.sum, table(), 0),
    "argmax_all": lambda: also_cub("argmax_all", Tensor.argmax, randn(LONG), (1, torch.float32), (1, torch.int64)),
    "softmax": lambda: also_compiled(lambda x: torch.softmax(x, 1), table()),
    "cumsum": lambda: also_cub("cumsum", lambda x: torch.cumsum(x, 0), randn(LONG), (LONG, torch.float32)),
    "histogram": lambda: also_cub("histogram", lambda x: torch.histc(x, 256, 0, 1), rand(LONG), (256, torch.int32)),
    "sort": sort,
    "topk": lambda: plain(Tensor.topk, randn(SIDE, SIDE), 16),
    "gather": lambda: also_compiled(lambda x, at: x.gather(1, at), table(), places_in_rows()),
    "index_select": lambda: also_compiled(lambda x, at: x[at], randn(NODES, 64), popular_nodes(MESSAGES, NODES)),
    "scatter_add": lambda: also_compiled(lambda x, *rest: x.scatter_add(1, *rest), table(), places_in_rows(), table()),
    "segment_sum": segment_sum,
    "segment_sum_deterministic": segment_sum_deterministic,
    "spmv": sparse_product,
    "spmm_16": lambda: sparse_product(16),
    "spmm_40": lambda: sparse_product(40),
    "spmm": lambda: sparse_product(128),
    "spmm_256": lambda: sparse_product(256),
    "sddmm": sddmm,
    "edge_softmax": lambda: also_compiled(edge_softmax, randn(EDGES, 4), random_graph(NODES, EDGES).targets),
    "gat": gat,
    "matmul_f32": lambda: square_product(4096, torch.float32),
    "matmul_tf32": lambda: square_product(4096, torch.float32, tf32=True),
    "matmul_bf16": lambda: square_product(4096, torch.bfloat16),
    "matmul_bf16_8k": lambda: square_product(8192, torch.bfloat16),
    "matmul_f16": lambda: square_product(4096, torch.float16),
    "matmul_f64": lambda: square_product(4096, torch.float64),
    "matmul_tall": lambda: product(randn(NODES, 128), randn(128, 128)),
    "matmul_long_k": lambda: product(randn(NODES, 128).T, randn(NODES, 128)),
    "pairwise": lambda: also_compiled(squared_distances, randn(SIDE, 128), randn(SIDE, 128)),
    "knn": lambda: also_compiled(nearest, randn(8192, 128), randn(131072, 128)),
    "small_ops": lambda: plain(thousand_adds, randn(1024), randn(1024)),
    "small_ops_replay": small_ops_replay,
    "gcn_epoch_small": lambda: gcn_epoch(2708, 13264, inputs=1433, hidden=16, classes=7),
    "gcn_epoch_large": lambda: gcn_epoch(NODES, EDGES, inputs=128, hidden=128, classes=40),
    **models.WORKLOADS,
}


def time_peers(workload: str) -> tuple[dict[str, float], dict[str, int]]:
    """Each peer's time, and its peak in MiB above what was held before. It starts from PyTorch's default settings."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(False)
    torch.set_float32_matmul_precision("highest")
    torch.cuda.empty_cache()
    # A default device sends each of PyTorch's calls through a hook in Python, so it is set only to make the inputs.
    with torch.device("cuda"):
        peers = WORKLOADS[workload]()
    time.sleep(SETTLING_SECONDS)
    times, peaks = {}, {}
    for peer, call in peers.items():
        times[peer] = median_ms(call)
        # A replay allocates nothing, so its memory cannot be told.
        if "replayed" not in peer:
            torch.cuda.reset_peak_memory_stats()
            held = torch.cuda.memory_allocated()
            call()
            peaks[peer] = (torch.cuda.max_memory_allocated() - held) >> 20
        print(f"{workload:26} {peer:22} {times[peer]:9.4f} ms {peaks.get(peer, '-'):>6} MiB", flush=True)
    return times, peaks


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help='as {"device": name, "ms": {workload: {peer: ms}}, "peak_mb": ...}')
    parser.add_argument("workloads", nargs="*", help="the workloads to time; all if none is named")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload named {unknown[0]!r}; the workloads are {', '.join(WORKLOADS)}")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no CUDA device")

    chosen, times, peaks = arguments.workloads or WORKLOADS, {}, {}
    for workload in chosen:
        try:
            times[workload], peaks[workload] = time_peers(workload)
        except (RuntimeError, OSError, subprocess.CalledProcessError) as error:
            print(f"{workload:26} FAILED: {error}", flush=True)
        # After each workload, so that an interrupted run keeps what it has.
        report = {"device": torch.cuda.get_device_name(), "ms": times, "peak_mb": peaks}
        arguments.out.write_text(json.dumps(report, indent=2) + "\n")
    return 0 if all(workload in times for workload in chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
