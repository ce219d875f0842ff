"""The encoder of observations for a network without `layers`."""

from math import prod

import torch
from torch import Tensor, nn

from epl2rl.tasks import Spec

Image = tuple[int, tuple[int, ...]]  # where it starts in the observation, and its shape


def image_encoder(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """Convolutions that halve an image [N, C, H, W] to at most 4 x 4, then a linear layer."""
    (height, width, channels), layers = shape, list[nn.Module]()
    while max(height, width) > 4:
        wider = 32 if layers else 16
        layers += [nn.Conv2d(channels, wider, 3, stride=2, padding=1), nn.ReLU()]
        height, width, channels = (height + 1) // 2, (width + 1) // 2, wider
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(height * width * channels, outputs))


def _channels_first(rows: Tensor, image: Image) -> Tensor:
    start, shape = image
    return rows[:, start : start + prod(shape)].reshape(-1, *shape).permute(0, 3, 1, 2)


class ObservationEncoder(nn.Module):
    """Replaces the observation part of the inputs [..., spec.inputs] with `width` features."""

    def __init__(self, spec: Spec, width: int) -> None:
        super().__init__()
        self.spec = spec
        flat = torch.ones(spec.observation, dtype=torch.bool)
        for offset, shape in spec.images:
            flat[offset : offset + prod(shape)] = False
        self.flat = flat.nonzero()[:, 0]
        self.linear = nn.Linear(len(self.flat), width) if len(self.flat) else None
        self.images = nn.ModuleList(image_encoder(shape, width) for _, shape in spec.images)

    def forward(self, inputs: Tensor) -> Tensor:
        rows, parts = inputs.reshape(-1, inputs.shape[-1]), []
        if self.linear is not None:
            parts.append(self.linear(rows[:, self.flat]))
        for image, encode in zip(self.spec.images, self.images):
            parts.append(encode(_channels_first(rows, image)))
        features = sum(parts[1:], parts[0]).relu()
        joined = torch.cat([features, rows[:, self.spec.observation :]], 1)
        return joined.unflatten(0, inputs.shape[:-1])
