"""The differentiable part of a read: a weighted mean of the nearest entries."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from epl2rl.maths.jit import Array
from epl2rl.memory.config import MemoryConfig

FLOOR = 1e-3  # added to a distance before it is inverted


class Entries(NamedTuple):
    """Each query's neighbours, [N, K, ...], with zeros where there is none."""

    cues: Array
    values: Array
    present: Array


def weighted_mean(keys: Tensor, entries: Entries, config: MemoryConfig) -> Tensor:
    """`keys` [N, 1 + K, D] are the query's and then its neighbours'. Returns [N, V]."""
    if keys.element_size() < 4:  # half precision cannot hold the constants below
        keys = keys.float()
    scale = 1.0
    if config.metric == "cosine":  # on the unit sphere, 1 - cosine is half the squared distance
        keys = keys * ((keys * keys).sum(-1, keepdim=True) + 1e-24).rsqrt()
        scale = 0.5
    query, neighbours = keys.split([1, keys.shape[1] - 1], 1)
    gaps = neighbours - query
    squared = (gaps * gaps).sum(-1)
    absent = torch.as_tensor(np.where(entries.present, 0, -1e30)).to(squared)
    if config.kernel == "inverse":
        logits = absent - (scale * squared + FLOOR).log()
    else:
        logits = torch.add(absent, squared, alpha=-scale / config.temperature)
    weights = logits.softmax(1)
    return (weights[..., None] * torch.as_tensor(entries.values).to(weights)).sum(1)
