"""The scoreboard's way to time a call, for work that PyTorch queues on a CUDA device."""

import statistics
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch  # type: ignore[import-not-found, unused-ignore]

Call = Callable[[], object]
# A workload makes its inputs, and gives the call to time for each peer.
Peers = dict[str, Call]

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


def replayed(call: Call) -> Call:
    """The call as a CUDA graph, which is captured when it is first made."""

    @cache
    def captured() -> torch.cuda.CUDAGraph:
        # What a call sets up at first must not be captured, and must not be on the default stream.
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(UNTIMED_CALLS):
                call()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            call()
        return graph

    return lambda: captured().replay()
