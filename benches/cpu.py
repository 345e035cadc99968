"""Times the CPU backend against PyTorch's, with the same shapes and threads, and prints a table in Markdown.

One thread is timed by the process's CPU time, and several by the wall clock. Each figure is the quickest of the calls.
"""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor, randn
from torch.nn import functional  # type: ignore[import-not-found, unused-ignore]

Call = Callable[[], object]

# As in src/cpu_times.rs.
LEAST_CALLS, LEAST_SECONDS = 3, 0.1

# An op's figure is the geometric mean of its cases. A case is a function below, and its arguments.
OPS = {
    "add": ["add:2000000", "add:16777216", "add_row:4096x768"],
    "gelu": ["gelu:2000000", "gelu:4096x3072"],
    "sum": ["sum:4000000", "sum:16777216", "sum:4096x1000", "sum_columns:4096x1000"],
    "softmax": ["softmax:16384x128", "softmax:2048x1000", "softmax:64x50257"],
    "layer_norm": ["layer_norm:16384x128", "layer_norm:4096x768", "layer_norm:1024x4096"],
    "matrix-vector": ["matvec:4096x1000", "matvec:4096x4096", "vecmat:2048x2048"],
    "matmul": ["matmul:1024x1024x1024", "matmul:2000x384x1536", "matmul:50000x64x40"],
    "spmm": ["spmm:65536x1048576x64", "spmm:20000x200000x7"],
    "sort": ["sort:1000000", "sort:1024x1000"],
    "knn": ["knn:512x20000x64x10", "knn:2000x10000x3x16"],
    "GCN step": ["gcn_step:2708x13264x1433x16x7", "gcn_step:50000x500000x128x128x40"],
    "MiniLM": ["minilm:1x32", "minilm:8x128"],
}


def given(call: Callable[..., object], *inputs: Tensor) -> Call:
    return lambda: call(*inputs)


def graph(nodes: int, edges: int) -> Tensor:
    return torch.sparse_coo_tensor(torch.randint(nodes, (2, edges)), torch.rand(edges), (nodes, nodes)).to_sparse_csr()


def layer_norm(rows: int, width: int) -> Call:
    x, weight, bias = randn(rows, width), randn(width), randn(width)
    return lambda: functional.layer_norm(x, (width,), weight, bias)


def spmm(nodes: int, edges: int, width: int) -> Call:
    return given(lambda a, x: torch.sparse.mm(a, x, "sum"), graph(nodes, edges), randn(nodes, width))


def knn(queries: int, points: int, dims: int, k: int) -> Call:
    return given(lambda a, b: torch.cdist(a, b).topk(k, largest=False), randn(queries, dims), randn(points, dims))


def gcn_step(nodes: int, edges: int, inputs: int, hidden: int, classes: int) -> Call:
    adjacency, x, labels = graph(nodes, edges), randn(nodes, inputs), torch.randint(classes, (nodes,))
    shapes = [(inputs, hidden), (1, hidden), (hidden, classes), (1, classes)]
    model = [(randn(shape) * 0.01).requires_grad_() for shape in shapes]
    adam = torch.optim.Adam(model, lr=0.01, fused=True)

    def layer(x: Tensor, at: int) -> Tensor:
        return torch.sparse.mm(adjacency, x @ model[at], "sum") + model[at + 1]

    def step() -> None:
        adam.zero_grad()
        torch.autograd.backward(functional.cross_entropy(layer(functional.dropout(layer(x, 0).relu()), 2), labels))
        adam.step()

    return step


def minilm(sentences: int, tokens: int) -> Call:
    layers = [torch.nn.TransformerEncoderLayer(384, 12, 1536, 0.0, "gelu", batch_first=True) for _ in range(6)]
    return given(torch.inference_mode()(torch.nn.Sequential(*layers).eval()), randn(sentences, tokens, 384))


PEERS: dict[str, Callable[..., Call]] = {
    "add": lambda *shape: given(torch.add, randn(shape), randn(shape)),
    "add_row": lambda *shape: given(torch.add, randn(shape), randn(shape[-1])),
    "gelu": lambda *shape: given(functional.gelu, randn(shape)),
    "sum": lambda *shape: given(partial(torch.sum, dim=-1), randn(shape)),
    "sum_columns": lambda *shape: given(partial(torch.sum, dim=0), randn(shape)),
    "softmax": lambda *shape: given(partial(torch.softmax, dim=-1), randn(shape)),
    "layer_norm": layer_norm,
    "matvec": lambda *sizes: given(torch.matmul, randn(sizes), randn(sizes[1])),
    "vecmat": lambda *sizes: given(torch.matmul, randn(sizes[0]), randn(sizes)),
    "matmul": lambda *sizes: given(torch.matmul, randn(sizes[:2]), randn(sizes[1:])),
    "spmm": spmm,
    "sort": lambda *shape: given(torch.sort, randn(shape)),
    "knn": knn,
    "gcn_step": gcn_step,
    "minilm": minilm,
}


def keep_freed_memory() -> None:
    """Our pool reuses memory. Without this, page faults are most of PyTorch's time on large results."""
    trim_threshold, mmap_max = -1, -4
    if sys.platform == "linux":
        library = ctypes.CDLL(None)
        library.mallopt(mmap_max, 0)
        library.mallopt(trim_threshold, 2**31 - 1)


def theirs(case: str, threads: int) -> float:
    op, sizes = case.split(":")
    call = PEERS[op](*map(int, sizes.split("x")))
    clock = time.process_time if threads == 1 else time.perf_counter
    call()
    times: list[float] = []
    while len(times) < LEAST_CALLS or sum(times) < LEAST_SECONDS:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def ours(case: str, threads: int, program: Path | None) -> float:
    manifest = Path(__file__).with_name("Cargo.toml")
    cargo = ["cargo", "run", "--quiet", "--release", f"--manifest-path={manifest}", "--bin=cpu-times", "--"]
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    return float(subprocess.check_output([*([str(program)] if program else cargo), case], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="ops of the table, or other cases such as softmax:512x333")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--program", type=Path, help="a built cpu-times, in place of cargo's release build")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(options.threads)
    keep_freed_memory()

    print("| op | case | ours, ms | PyTorch, ms | speed |\n|---|---|--:|--:|--:|")
    speeds = []
    for op in options.cases or OPS:
        of_op = []
        for case in OPS.get(op, [op]):
            own, peer = ours(case, options.threads, options.program), theirs(case, options.threads)
            of_op.append(peer / own)
            print(f"| {op} | `{case}` | {own * 1e3:.3g} | {peer * 1e3:.3g} | {peer / own:.2f} |", flush=True)
        speeds.append(statistics.geometric_mean(of_op))
    print(f"\nThe ops' geometric mean is {statistics.geometric_mean(speeds):.2f}, and the least {min(speeds):.2f}.")


if __name__ == "__main__":
    main()
