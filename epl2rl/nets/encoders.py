"""Feed-forward networks: observation encoders, and small networks with weights for each lane."""

from itertools import pairwise
from math import prod

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from epl2rl.maths.jit import Array
from epl2rl.tasks import Spec


def image_encoder(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Convolutions that halve an image [N, C, H, W] to at most 4 x 4, then a linear layer."""
    (height, width, channels), layers = shape, list[nn.Module]()
    while max(height, width) > 4:
        wider = 32 if layers else 16
        layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
        height, width, channels = (height + 1) // 2, (width + 1) // 2, wider
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(height * width * channels, outputs))


class ObservationEncoder(nn.Module):
    """Replaces the observation part of the inputs [..., spec.inputs] with `width` features."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.spec, flat = spec, torch.ones(spec.observation, dtype=torch.bool)
        for offset, shape in spec.images:
            flat[offset : offset + prod(shape)] = False
        self.flat = flat.nonzero()[:, 0]
        self.linear = nn.Linear(len(self.flat), width) if len(self.flat) else None
        self.images = nn.ModuleList(image_encoder(shape, width) for _, shape in spec.images)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, parts = inputs.reshape(-1, inputs.shape[-1]), []
        if self.linear is not None:
            parts.append(self.linear(rows[:, self.flat]))
        for (offset, shape), encode in zip(self.spec.images, self.images):
            image = rows[:, offset : offset + prod(shape)].reshape(-1, *shape)
            parts.append(encode(image.permute(0, 3, 1, 2)))
        features = sum(parts[1:], parts[0]).relu()
        return torch.cat([features, rows[:, self.spec.observation :]], 1).unflatten(
            0, inputs.shape[:-1]
        )


class LaneMLP(nn.Module):
    """Independent ReLU networks, one for each row of `weights`, on inputs [learners, N, width]."""

    def __init__(self, learners: int, widths: list[int], rng: Generator) -> None:
        super().__init__()
        self._shapes = [shape for a, b in pairwise(widths) for shape in ((a, b), (1, b))]
        self._sizes = [prod(shape) for shape in self._shapes]
        self._bounds = np.repeat(np.repeat(widths[:-1], 2) ** -0.5, self._sizes)
        self.weights = nn.Parameter(torch.empty(learners, sum(self._sizes)))
        self.reset(np.arange(learners), rng)

    def reset(self, learners: Array, rng: Generator) -> None:
        """Draw new weights as `nn.Linear` would."""
        luck = rng.random((len(learners), len(self._bounds)), np.float32)
        self.weights.numpy(force=True)[learners] = (2 * luck - 1) * self._bounds

    def forward(self, x: Tensor) -> Tensor:
        parts = [
            p.view(-1, *shape) for p, shape in zip(self.weights.split(self._sizes, 1), self._shapes)
        ]
        for n in range(0, len(parts), 2):
            x = torch.bmm(x.relu() if n else x, parts[n]) + parts[n + 1]
        return x
