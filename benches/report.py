"""Rewrites the measured figures in docs/performance.md and README.md, and draws docs/scoreboard.svg."""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import chart

ROOT = Path(__file__).resolve().parent.parent
BACKENDS = {"cuda": "CUDA", "vulkan": "Vulkan"}
COLUMNS = ["workload", "work", "peer", "its time", "CUDA", "speed-up", "Vulkan", "speed-up"]

# The scoreboard: each workload, with what it does.
GROUPS = {
    "Elementwise": {
        "copy": "2²⁸ elements",
        "add": "2²⁸",
        "bias_relu": "[65536, 4096] plus [4096], then relu",
        "tanh": "2²⁸",
        "fused_chain": "`sigmoid(1.5x + 0.25) * y + sqrt(abs(x))`, 2²⁸",
        "unfused_chain": "the same with plain operators, recorded once and replayed",
        "transpose": "[16384, 16384], made contiguous",
    },
    "Reducing and sorting": {
        "sum_all": "2²⁸",
        "sum_rows": "[65536, 4096], dim 1",
        "sum_cols": "[65536, 4096], dim 0",
        "argmax_all": "2²⁸",
        "softmax": "[65536, 4096], dim 1",
        "cumsum": "2²⁸",
        "histogram": "2²⁸ into 256 bins",
        "sort": "2²⁶, stable, with indices",
        "topk": "[16384, 16384], k of 16",
    },
    "Indexing": {
        "gather": "[65536, 4096], dim 1",
        "index_select": "16 million rows of [2²⁰, 64]",
        "scatter_add": "[65536, 4096], dim 1",
        "segment_sum": "[16 million, 64] into 2²⁰ rows, unsorted",
        "segment_sum_deterministic": "the same, in deterministic mode",
    },
    "Sparse and graph": {
        "spmv": "the graph",
        "spmm_16": "the graph, 16 columns",
        "spmm_40": "40 columns",
        "spmm": "128 columns",
        "spmm_256": "256 columns",
        "sddmm": "the graph, 128 columns",
        "edge_softmax": "the graph, 4 heads",
        "gat": "the graph, 4 heads of 32",
    },
    "Matrix products": {
        "matmul_f32": "4096³",
        "matmul_tf32": "4096³, TF32 asked for",
        "matmul_bf16": "4096³",
        "matmul_bf16_8k": "8192³",
        "matmul_f16": "4096³",
        "matmul_f64": "4096³",
        "matmul_tall": "[2²⁰, 128] by [128, 128]",
        "matmul_long_k": "[2²⁰, 128]ᵀ by [2²⁰, 128]",
        "pairwise": "16384 by 16384 points, 128 dims",
        "knn": "8192 queries, 131072 points, 128 dims, k of 16",
    },
    "Overhead and training": {
        "small_ops": "1,000 dependent adds of 1,024 elements",
        "small_ops_replay": "1,000 such adds in place that cannot fuse, recorded once and replayed",
        "gcn_epoch_small": "one training step of a GCN at Cora's sizes, ours replayed",
        "gcn_epoch_large": "one step on the graph, layers of 128, 128 and 40",
    },
}
# Whole models, whose memory is reported too.
MODELS = {
    "gcn_cora": "two GCN layers with batch norm at Cora's sizes, replayed",
    "sage_arxiv": "three SAGE layers of 256, on 2.3 million edges",
    "gatv2_arxiv": "the same with GATv2, 4 heads of 64",
    "transformer_conv_arxiv": "the same with TransformerConv",
    "gated_arxiv": "the same with ResGatedGraphConv of 128",
    "gine_molecules": "five GINE layers on a new batch of 256 graphs",
    "sage_sampled": "three hops sampled from 124 million edges, and SAGE",
    "forces": "a potential like SchNet, trained on forces",
    "layer_norm_both": "layer norm of [65536, 1024] in bf16, and its gradients",
    "attention_long": "causal attention of [4, 16, 4096, 128] in bf16",
    "attention_short": "attention of [64, 12, 512, 64] in bf16",
    "attention_f32": "attention of [64, 12, 256, 32]",
    "attention_both": "causal attention of [16, 12, 1024, 64] in bf16, and its gradients",
    "minilm_f32": "MiniLM's six layers on 128 x 256 tokens",
    "minilm_bf16": "the same in bf16",
    "minilm_query": "the same on 32 tokens in f32, replayed",
}
# The README's rows.
HEADLINES = {
    "gatv2_arxiv": "a training step of GATv2, 2.3 million edges",
    "sage_arxiv": "the same of GraphSAGE",
    "sage_sampled": "a step of GraphSAGE, with its sampling from 124 million edges",
    "gine_molecules": "a step of GINE on a new batch of molecules",
    "forces": "a step of a potential, trained on forces",
    "minilm_f32": "MiniLM's inference, in f32",
    "minilm_bf16": "the same in bf16",
    "attention_long": "causal attention over 4,096 tokens, in bf16",
    "matmul_bf16": "bf16 matmul, 4096³",
    "sort": "sort",
}
RUST_PEERS = ["Burn", "candle"]
# The README's rows of those.
RUST_HEADLINES = {
    "gcn_epoch_small": "a training step of a GCN at Cora's sizes",
    "minilm_bf16": "MiniLM's inference, in bf16",
    "matmul_bf16": "bf16 matmul, 4096³",
    "unfused_chain": "a chain of eight elementwise operators",
    "softmax": "softmax",
}


@dataclass
class Row:
    """A workload's milliseconds: ours by backend, and those of its fastest peer."""

    ours: dict[str, float]
    peer: str
    peer_ms: float

    def speed_ups(self) -> dict[str, float]:
        return {backend: self.peer_ms / ms for backend, ms in self.ours.items()}


@dataclass
class Times:
    """What `scoreboard`, peers.py or `rust-peers` wrote."""

    device: str
    ms: dict[str, dict[str, float]]
    peak_mb: dict[str, dict[str, float]]


def read_times(path: Path) -> Times:
    try:
        report = json.loads(path.read_bytes())
        times = Times(report.get("device", ""), report["ms"], report.get("peak_mb", {}))
        if all(ms > 0 for row in times.ms.values() for ms in row.values()):
            return times
    except (OSError, ValueError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    except (KeyError, TypeError, AttributeError):
        pass
    raise SystemExit(f'{path} is not {{"device": name, "ms": {{workload: {{name: time above 0}}}}, "peak_mb": ...}}')


def join(ours: Times, peers: Times) -> dict[str, Row]:
    """Refuses a partial run, so that no row is left out of the docs unnoticed."""
    if ours.device != peers.device:
        raise SystemExit(f"our times are from {ours.device}, and the peers' from {peers.device}")
    rows = {}
    for name in (name for workloads in [MODELS, *GROUPS.values()] for name in workloads):
        own, others = ours.ms.get(name, {}), peers.ms.get(name, {})
        if not own.keys() >= BACKENDS.keys():
            raise SystemExit(f"the scoreboard's file lacks the time of {name} on {' or '.join(BACKENDS)}")
        if not others:
            raise SystemExit(f"the peers' file lacks {name}")
        fastest = min(others, key=others.__getitem__)
        rows[name] = Row({label: own[backend] for backend, label in BACKENDS.items()}, fastest, others[fastest])
    return rows


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def timings(rows: dict[str, Row], name: str, work: str) -> list[str]:
    row = rows[name]
    cells = [name, work, row.peer, f"{row.peer_ms:.3f}"]
    for backend, speed_up in row.speed_ups().items():
        cells += [f"{row.ours[backend]:.3f}", chart.figure(speed_up)]
    return cells


def scoreboard_table(rows: dict[str, Row]) -> str:
    return table(COLUMNS, (timings(rows, name, work) for works in GROUPS.values() for name, work in works.items()))


def model_table(rows: dict[str, Row], ours: Times, peers: Times) -> str:
    def memory(name: str) -> list[str]:
        return [f"{max(ours.peak_mb[name].values()):.0f}", f"{min(peers.peak_mb[name].values()):.0f}"]

    header = [*COLUMNS, "our MiB", "the leanest peer's"]
    return table(header, (timings(rows, name, work) + memory(name) for name, work in MODELS.items()))


def headline_table(rows: dict[str, Row], ours: Times, peers: Times) -> str:
    def cells(name: str, work: str) -> list[str]:
        share = max(ours.peak_mb[name].values()) / max(1, min(peers.peak_mb[name].values()))
        memory = f"{share:.2f}×" if name in MODELS else ""
        return [work, *(f"{x:.2f}×" for x in rows[name].speed_ups().values()), memory]

    return table(["work", "speed on CUDA", "on Vulkan", "memory"], (cells(*row) for row in HEADLINES.items()))


def rust_table(rows: dict[str, Row], rust: Times, labels: dict[str, str]) -> str:
    def cells(name: str, label: str) -> list[str]:
        theirs = rust.ms.get(name, {})
        return [
            label,
            f"{rows[name].ours['CUDA']:.3f}",
            *(f"{theirs[x]:.3f}" if x in theirs else "-" for x in RUST_PEERS),
        ]

    return table(["milliseconds on CUDA", "ours", *RUST_PEERS], (cells(*row) for row in labels.items()))


def shader_table(ours: Times) -> str:
    def cells(name: str, ms: dict[str, float]) -> list[str]:
        cuda, vulkan = ms["cuda"], ms["vulkan"]
        return [name.removeprefix("shader_"), f"{cuda:.3f}", f"{vulkan:.3f}", f"{cuda / vulkan:.2f}"]

    shaders = {name: ms for name, ms in sorted(ours.ms.items()) if name.startswith("shader_")}
    if not shaders or any(not ms.keys() >= BACKENDS.keys() for ms in shaders.values()):
        raise SystemExit("the scoreboard's file lacks times of the shader_* workloads")
    return table(["shader", "CUDA", "Vulkan", "CUDA over Vulkan"], (cells(*shader) for shader in shaders.items()))


def with_sections(path: Path, **sections: str) -> str:
    """The page, with new text between each `<!-- NAME -->` and `<!-- /NAME -->`."""
    page = path.read_text(encoding="utf-8")
    for name, text in sections.items():
        old = re.search(f"<!-- {name} -->(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not old:
            raise SystemExit(f"{path} has no <!-- {name} --> with a <!-- /{name} --> after it")
        page = f"{page[: old.start(1)]}\n{text}\n{page[old.end(1) :]}"
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ours", type=Path, help="what a whole run of scoreboard wrote")
    parser.add_argument("peers", type=Path, help="what a whole run of peers.py wrote, on the same card")
    parser.add_argument("rust_peers", type=Path, help="what rust-peers wrote, on the same card")
    arguments = parser.parse_args()
    ours, peers, rust = (read_times(arguments.ours), read_times(arguments.peers), read_times(arguments.rust_peers))
    rows = join(ours, peers)

    drawn = {"Whole models": MODELS} | GROUPS
    groups = {heading: {name: rows[name].speed_ups() for name in names} for heading, names in drawn.items()}
    title = f"Speed-up over the fastest of PyTorch, torch.compile, PyG and CUB ({ours.device}, log scale)"
    readme, page = ROOT / "README.md", ROOT / "docs/performance.md"
    # All are made before any is written.
    files = {
        readme: with_sections(
            readme, headlines=headline_table(rows, ours, peers), rust=rust_table(rows, rust, RUST_HEADLINES)
        ),
        page: with_sections(
            page,
            models=model_table(rows, ours, peers),
            scoreboard=scoreboard_table(rows),
            rust=rust_table(rows, rust, {name: name for name in rows if name in rust.ms}),
            shaders=shader_table(ours),
        ),
        ROOT / "docs/scoreboard.svg": chart.draw(title, groups),
    }
    for path, text in files.items():
        path.write_text(text, encoding="utf-8", newline="\n")
        print("wrote", path.relative_to(ROOT))


if __name__ == "__main__":
    main()
