"""What NumPy and torch spell differently, for formulas that are written once for both.

An agent acts on arrays, where a small operation costs a third as much, and learns on tensors.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Either: TypeAlias = Any  # an array or a tensor
ABSENT = np.float32(-1e9)  # the logit of what a softmax is to leave out


def softmax(logits: Either) -> Either:
    if isinstance(logits, Tensor):
        return logits.softmax(-1)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def sigmoid(x: Either) -> Either:
    return x.sigmoid() if isinstance(x, Tensor) else 0.5 + 0.5 * np.tanh(0.5 * x)


def joined(parts: Sequence[Either]) -> Either:
    """Along the last axis."""
    return torch.cat(list(parts), -1) if isinstance(parts[0], Tensor) else np.concatenate(parts, -1)
