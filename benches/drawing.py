"""Random inputs that the peers' workloads share."""

import torch  # type: ignore[import-not-found, unused-ignore]
from torch import Tensor


def popular_nodes(count: int, nodes: int) -> Tensor:
    """Draws nodes as floor(nodes * u²), and shuffles their ids."""
    ranks = torch.rand(count, dtype=torch.float64).square().mul(nodes).long()
    return torch.randperm(nodes)[ranks]
