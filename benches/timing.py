"""The scoreboard's way to time a call, for work that PyTorch queues on a CUDA device."""

import statistics
from collections.abc import Callable
from itertools import pairwise

import torch  # type: ignore[import-not-found, unused-ignore]

Call = Callable[[], object]

# As in src/scoreboard.rs.
UNTIMED_CALLS, TIMED_CALLS = 3, 15


def median_ms(call: Call) -> float:
    """Calls are queued back to back between timestamps, so the host's time counts only where it is the bottleneck."""
    # This call compiles and allocates, as the scoreboard's check of the result does.
    call()
    torch.cuda.synchronize()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(UNTIMED_CALLS + TIMED_CALLS)]
    for mark in marks:
        call()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in pairwise(marks[UNTIMED_CALLS - 1 :])))
