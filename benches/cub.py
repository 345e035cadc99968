"""Calls the functions of cub.cu on PyTorch's tensors."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch  # type: ignore[import-not-found, unused-ignore]


@functools.cache
def library() -> ctypes.CDLL:
    """Compiles cub.cu for this machine's GPU."""
    flags = ["-O3", "-arch=native", "--shared", "--compiler-options=-fPIC", "--linker-options=-Bsymbolic"]
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder) / "cub.so"
        subprocess.run(["nvcc", *flags, Path(__file__).with_suffix(".cu"), "-o", built], check=True)
        return ctypes.CDLL(str(built))


def run(name: str, inputs: Sequence[torch.Tensor], *outputs: tuple[int, torch.dtype]) -> list[torch.Tensor]:
    """Allocates outputs of these lengths and types, and queues the function that fills them."""
    results = [inputs[0].new_empty(length, dtype=dtype) for length, dtype in outputs]
    addresses = [ctypes.c_void_p(tensor.data_ptr()) for tensor in (*inputs, *results)]
    needed = ctypes.c_size_t()

    def call(scratch: int | None) -> None:
        function = getattr(library(), name)
        if status := function(ctypes.c_void_p(scratch), ctypes.byref(needed), inputs[0].numel(), *addresses):
            raise RuntimeError(f"CUB's {name} failed with CUDA error {status}")

    call(None)
    scratch = inputs[0].new_empty(needed.value, dtype=torch.uint8)
    call(scratch.data_ptr())
    return results
