"""Times ordinary shapes, types and layouts of the ops against eager PyTorch, and lists the slowest first.

Needs PyTorch and PyG. docs/performance.md gives the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path

import torch  # type: ignore[import-not-found, unused-ignore]
from sweep_cases import TYPES, Case, Input, draw_cases
from timing import median_ms
from torch import Tensor

# The least speed-up, which products on Vulkan are not held to.
FLOORS = {"cuda": 0.9, "vulkan": 0.7}
PRODUCTS = {"matmul", "gemm", "linear", "attention", "pairwise_sq_distance", "knn"}
# How far a result may be from PyTorch's, as a share of its norm. PyTorch adds up some half types in themselves.
TOLERANCES = {"f16": 2e-2, "bf16": 1e-1}
TOLERANCE = 1e-3


def fractions(count: int, seed: int, device: str) -> Tensor:
    """As in src/workloads/sweep.rs."""
    bits = (torch.arange(count, device=device) + seed * 0x9E3779B9) & 0xFFFFFFFF
    for _ in range(3):
        bits = ((bits ^ (bits >> 16)) * 0x045D9F3B) & 0xFFFFFFFF
    return bits.double() * 2.0**-32


def tensor_of(given: Input, seed: int, device: str) -> Tensor:
    (low, high), dtype = given.range, TYPES[given.dtype]
    values = fractions(torch.Size(given.shape).numel(), seed, device) * (high - low) + low
    values = values if dtype.is_floating_point else values.floor()
    values = (values.sort().values if given.layout == "sorted" else values).to(dtype).reshape(given.shape)
    if given.layout == "sliced":
        return torch.nn.functional.pad(values, (1, 2))[..., 1:-2]
    return values.mT.contiguous().mT if given.layout == "transposed" else values


def run_peer(case: Case, device: str) -> tuple[dict[str, object], float | None]:
    """The case as the scoreboard reads it, and PyTorch's time if it is on a GPU."""
    inputs = case.set_up(*(tensor_of(given, seed, device) for seed, given in enumerate(case.inputs, 1)))
    out = case.peer(*inputs).double().flatten()
    digest = (out * (fractions(len(out), 0, device) - 0.5)).sum().item()
    allowed = max(TOLERANCES.get(given.dtype, TOLERANCE) for given in case.inputs) * out.norm().item()
    described: dict[str, object] = {
        "name": case.name(),
        "op": case.op,
        "inputs": [asdict(given) for given in case.inputs],
        "parameters": {name: str(value).lower() for name, value in case.parameters.items()},
        "want": [len(out), digest, allowed],
    }
    return described, median_ms(partial(case.peer, *inputs)) if device == "cuda" else None


def report(cases: list[Case], theirs: dict[str, float], ours: dict[str, dict[str, float]], backend: str) -> int:
    """Prints a backend's rows, and gives the number that are under its floor."""
    timed = [case for case in cases if backend in ours.get(case.name(), {})]
    speed_ups = {case.name(): theirs[case.name()] / ours[case.name()][backend] for case in timed}
    for name in sorted(speed_ups, key=speed_ups.__getitem__):
        print(f"{backend:7} {speed_ups[name]:6.2f} {ours[name][backend]:8.3f} ms  {name}")
    held = [speed_ups[case.name()] for case in timed if backend == "cuda" or case.op not in PRODUCTS]
    short = sum(speed_up < FLOORS.get(backend, 0) for speed_up in held)
    if timed:
        print(
            f"{backend}: {len(timed)} cases, geometric mean {statistics.geometric_mean(speed_ups.values()):.2f}, {short} short"
        )
    return short


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scoreboard", type=Path, help="the program")
    parser.add_argument("ops", nargs="*", help="the ops to time; all if none is named")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--backend", default="cuda,vulkan", help="without CUDA for PyTorch, results are only compared")
    parser.add_argument("--shrink", type=int, default=1, help="divides the size of each case")
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cases = [case for case in draw_cases(arguments.seed, arguments.shrink) if case.op in (arguments.ops or [case.op])]
    results = [run_peer(case, device) for case in cases]
    torch.cuda.empty_cache()
    with tempfile.TemporaryDirectory() as folder:
        listed, out = Path(folder, "cases.json"), Path(folder, "ours.json")
        listed.write_text(json.dumps([described for described, _ in results]))
        # PyTorch's context keeps the clocks up.
        options = ["--sweep", str(listed), "--backend", arguments.backend, "--warm-up", "0"]
        run = subprocess.run([arguments.scoreboard, out, *options], stdout=subprocess.PIPE, text=True, check=False)
        print(*(line for line in run.stdout.splitlines() if "FAILED" in line or "skipped" in line), sep="\n")
        if device != "cuda" or not out.exists():
            return run.returncode
        ours = json.loads(out.read_text())["ms"]
    theirs = {case.name(): ms for case, (_, ms) in zip(cases, results, strict=True) if ms is not None}
    short = sum(report(cases, theirs, ours, backend) for backend in arguments.backend.split(","))
    return 1 if short else run.returncode


if __name__ == "__main__":
    sys.exit(main())
