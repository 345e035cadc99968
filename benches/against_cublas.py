"""Holds CUDA's matrix products against cuBLAS on this machine's GPU: speed over many shapes, and f32's error.

Needs PyTorch with CUDA, NumPy and Matplotlib. Prints both tables, and draws the speeds.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import torch  # type: ignore[import-not-found, unused-ignore]
from matplotlib import pyplot  # type: ignore[import-not-found, unused-ignore]
from timing import median_ms

TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
SIDES = [128, 256, 384, 512, 768, 1000, 1024, 1536, 2048, 3000, 4095, 4096, 4097, 8192]
# Batch x M x K x N, and which operands are transposed.
SHAPES = [
    *(f"1x{side}x{side}x{side}:nn" for side in SIDES),
    *(f"1x{side}x{side}x{side}:{layout}" for side in (1024, 4096) for layout in ("nt", "tn", "tt")),
    *(f"1x{m}x{side}x{side}:{layout}" for m in (1, 16) for side in (4096, 8192) for layout in ("nn", "nt")),
    "1x128x4096x4096:nn",
    "1x4096x4096x16:nn",
    "1x8192x128x8192:nt",
    "1x256x65536x256:tn",
    "1x65536x256x256:nn",
    "8x1024x1024x1024:nn",
    "64x512x64x512:nt",
    "64x512x512x64:nn",
    "512x128x128x128:nn",
    "2048x64x64x64:nn",
]
# M (and N) with K.
ERROR_SHAPES = [(256, 4096), (4096, 4096), (256, 65536), (1024, 65536)]
FLOOR = 0.6


def cublas_ms(product: str) -> float:
    """Times a product that is named as `scoreboard --product` takes it."""
    dtype, sizes, layout = product.split(":")
    batch, m, k, n = map(int, sizes.split("x"))

    def operand(rows: int, columns: int, letter: str) -> torch.Tensor:
        shape = (columns, rows) if letter == "t" else (rows, columns)
        matrices = torch.randn(batch, *shape, dtype=TYPES[dtype], device="cuda").squeeze(0)
        return matrices.mT if letter == "t" else matrices

    a, b = operand(m, k, layout[0]), operand(k, n, layout[1])
    return median_ms(lambda: torch.matmul(a, b))


def compare_speeds(scoreboard: Path, folder: Path) -> dict[str, float]:
    """Each product's speed, as cuBLAS's time over ours."""
    products, report = [f"{dtype}:{shape}" for dtype in TYPES for shape in SHAPES], folder / "times.json"
    flags = [f"--product={product}" for product in products]
    subprocess.run([scoreboard, report, "--backend=cuda", *flags], check=True, stdout=subprocess.DEVNULL)
    times, speeds = json.loads(report.read_text())["ms"], {}
    for product in products:
        ours, theirs = times[product]["cuda"], cublas_ms(product)
        speeds[product] = theirs / ours
        print(f"{product:28} ours {ours:8.4f} ms   cuBLAS {theirs:8.4f} ms   speed {theirs / ours:.2f}")
    return speeds


def compare_errors(gpuops: Path, folder: Path) -> None:
    """Prints the norm of each f32 product's difference from the f64 one, over that one's norm."""
    a_file, b_file, out_file = (folder / f"{name}.npy" for name in ("a", "b", "out"))
    command = [str(gpuops), "run", "matmul", f"a={a_file}", f"b={b_file}", "--backend=cuda", f"--output={out_file}"]
    for data, draw in (("normal", torch.randn), ("positive", torch.rand)):
        for side, k in ERROR_SHAPES:
            a, b = draw(side, k, device="cuda"), draw(k, side, device="cuda")
            np.save(a_file, a.cpu().numpy())
            np.save(b_file, b.cpu().numpy())
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            exact, results = a.double() @ b.double(), (torch.from_numpy(np.load(out_file)).cuda(), a @ b)
            ours, theirs = (float((result - exact).norm() / exact.norm()) for result in results)
            print(f"{data:8} {side}x{k}x{side}: error ours {ours:.2e}   cuBLAS {theirs:.2e}")


def draw_speeds(speeds: dict[str, float], plot: Path) -> None:
    """One row for each shape, with a mark for each type."""
    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7.5, 9), layout="constrained")
    for dtype, marker in zip(TYPES, "os"):
        axes.plot([speeds[f"{dtype}:{shape}"] for shape in SHAPES], SHAPES, marker, label=dtype)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(FLOOR, color="grey", linestyle="--", label=f"{FLOOR} of cuBLAS")
    axes.set(xlabel="cuBLAS's time / ours", ylabel="batch x M x K x N : transposes", title=torch.cuda.get_device_name())
    axes.set(xlim=(0, None), ylim=(len(SHAPES), -1))
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(plot)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder that holds scoreboard and gpuops")
    parser.add_argument("plot", type=Path, help="the picture to write, such as docs/matmul-sweep.svg")
    arguments = parser.parse_args()
    programs = arguments.programs.resolve()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        draw_speeds(compare_speeds(programs / "scoreboard", Path(folder)), arguments.plot)
        compare_errors(programs / "gpuops", Path(folder))


if __name__ == "__main__":
    main()
