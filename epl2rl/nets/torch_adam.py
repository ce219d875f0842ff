"""Torch's Adam, which stays on the device. Its saved state is that of our own."""

from collections.abc import Iterable
from math import isfinite
from typing import Any

import numpy as np
import torch
from torch import Tensor

from epl2rl.nets.adam import diverged


class TorchAdam:
    def __init__(self, parameters: Iterable[Tensor], clip: float) -> None:
        self.parameters = list(parameters)
        self._clip = clip
        self._adam = torch.optim.Adam(self.parameters, foreach=True)
        for p in self.parameters:
            zeros = {name: torch.zeros_like(p) for name in ("exp_avg", "exp_avg_sq")}
            self._adam.state[p] = zeros | {"step": torch.zeros(())}

    def step(self, rate: float) -> float:
        """Descend the gradients and clear them. Returns their norm."""
        for p in self.parameters:
            if p.grad is None:  # so that all have taken the same number of steps
                p.grad = torch.zeros_like(p)
        norm = float(torch.nn.utils.clip_grad_norm_(self.parameters, self._clip, foreach=True))
        if not isfinite(norm):
            raise diverged()
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for p in self.parameters:
            p.grad = None
        return norm

    def state_dict(self) -> dict[str, Any]:
        states = [self._adam.state[p] for p in self.parameters]
        return {
            "mean": [state["exp_avg"].reshape(1, -1) for state in states],
            "square": [state["exp_avg_sq"].reshape(1, -1) for state in states],
            "count": np.array([float(states[0]["step"])]),
        }

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        for p, mean, square in zip(self.parameters, saved["mean"], saved["square"], strict=True):
            state = self._adam.state[p]
            state["exp_avg"].copy_(torch.from_numpy(mean).view(p.shape))
            state["exp_avg_sq"].copy_(torch.from_numpy(square).view(p.shape))
            state["step"].fill_(saved["count"][0])
