"""Large images among the inputs, from their pixels or bytes to features."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional

from epl2rl.maths.jit import Array, cpu_has
from epl2rl.nets.encoders import image_encoder
from epl2rl.tasks import Spec
from epl2rl.tasks.task import SMALL_IMAGE

# Then the convolutions of byte images take little over half the time, and half the memory.
HAS_BFLOAT16 = cpu_has("avx512bf16")
CHUNK = 64  # images at a time, so that what lies between two layers stays in cache
FEW = 8  # of those at a time, while they are standardised in full precision
SAMPLE = 128  # of a rollout's images, that move the statistics
LIMIT = 10.0  # deviations
LOUDNESS = 4.0  # the length of an image's features, where that of a reading is 1
LEAST_SIDE, MOST_SIDE = 36, 128  # for the network of Mnih et al. (2015)


class Picture(NamedTuple):
    columns: slice
    shape: tuple[int, ...]  # height, width and channels
    packed: bool  # as bytes, four to a column

    def pixels(self, rows: Tensor) -> Tensor:
        """[N, *shape]; bytes come to lie in [0, 1]."""
        own = rows[:, self.columns]
        if self.packed:
            own = own.view(torch.uint8)[:, : prod(self.shape)].float().mul_(1 / 255)
        return own.unflatten(1, self.shape)


def pictures_of(spec: Spec) -> list[Picture]:
    """The images that are too large to be plain readings."""
    found = []
    for start, shape in spec.images:
        packed = start in spec.packed
        width = -(-prod(shape) // 4) if packed else prod(shape)
        if prod(shape) > SMALL_IMAGE:
            found.append(Picture(slice(start, start + width), shape, packed))
    return found


def other_columns(spec: Spec) -> Array:
    """Those of the inputs that are in no picture."""
    outside = np.ones(spec.inputs, bool)
    for picture in pictures_of(spec):
        outside[picture.columns] = False
    return np.flatnonzero(outside)


def as_numbers(inputs: Array, spec: Spec) -> Array:
    """The observations in these rows, with any bytes unpacked."""
    parts, done = [], 0
    for picture in pictures_of(spec):
        pixels = picture.pixels(torch.from_numpy(inputs)).flatten(1).numpy()
        parts += [inputs[:, done : picture.columns.start], pixels]
        done = picture.columns.stop
    return np.concatenate([*parts, inputs[:, done : spec.observation]], 1)


def _convolutions(shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    height, width, channels = shape
    if min(height, width) < LEAST_SIDE or max(height, width) > MOST_SIDE:
        return image_encoder(shape, outputs)
    layers: list[nn.Module] = []
    for wider, size, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        layers += [nn.Conv2d(channels, wider, size, stride), nn.ReLU(inplace=True)]
        height, width = ((side - size) // stride + 1 for side in (height, width))
        channels = wider
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(height * width * channels, outputs))


def _without_keeping(layer: nn.Module, make_input: Callable[[], Tensor]) -> Tensor:
    """The layer's output. Its input is large, and so is made again for the gradient."""
    x = make_input()
    address = x.data_ptr()
    with saved_tensors_hooks(
        pack_hook=lambda saved: None if saved.data_ptr() == address else saved,
        unpack_hook=lambda kept: make_input() if kept is None else kept,
    ):
        return layer(x)


class PictureEncoder(nn.Module):
    """Each pixel less its mean, in the deviations of its channel, through convolutions."""

    rollouts: Tensor
    mean: Tensor
    variance: Tensor  # [channels], since a convolution needs each in one unit

    def __init__(self, picture: Picture, width: int) -> None:
        super().__init__()
        self.picture = picture
        self.layers = _convolutions(picture.shape, width)
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight)
                assert layer.bias is not None
                nn.init.zeros_(layer.bias)
        self.register_buffer("rollouts", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(picture.shape))
        self.register_buffer("variance", torch.ones(picture.shape[2]))

    def observe(self, rows: Tensor) -> None:
        pixels = self.picture.pixels(rows)
        self.rollouts += 1
        share = 1 / float(self.rollouts)
        self.mean.lerp_(pixels.mean(0), share)
        self.variance.lerp_((pixels - self.mean).square().mean((0, 1, 2)), share)

    def forward(self, rows: Tensor) -> Tensor:
        # What has never varied is at its mean, and at the limit when it first does.
        deviation = self.variance.sqrt() + 1e-4 * self.mean.abs().amax((0, 1)) + 1e-20
        factor = (1 / deviation).expand(self.picture.shape).contiguous()
        first, *convolutions, _, linear = self.layers
        quick = self.picture.packed and rows.is_cpu and HAS_BFLOAT16
        kind = torch.bfloat16 if quick else self.mean.dtype

        def standardised(chunk: Tensor) -> Tensor:
            images = chunk.new_empty((len(chunk), *self.picture.shape), dtype=kind)
            for few, place in zip(chunk.split(FEW), images.split(FEW)):
                x = self.picture.pixels(few)
                x = x.sub_(self.mean) if self.picture.packed else x - self.mean
                place.copy_(x.mul_(factor).clamp_(-LIMIT, LIMIT))
            return images.permute(0, 3, 1, 2)

        with torch.autocast("cpu", torch.bfloat16, enabled=quick):
            maps = []
            for chunk in rows.split(CHUNK):
                x = _without_keeping(first, partial(standardised, chunk))
                for layer in convolutions:
                    x = layer(x)
                maps.append(x.permute(0, 2, 3, 1).flatten(1))
            features = linear(torch.cat(maps)).to(rows.dtype)
        width = features.shape[1]
        return LOUDNESS / width**0.5 * functional.layer_norm(features, (width,))


class PictureFeatures(nn.Module):
    """Replaces each picture among the inputs with `width` features."""

    def __init__(self, pictures: list[Picture], width: int) -> None:
        super().__init__()
        self._pictures = pictures
        self.encoders = nn.ModuleList(PictureEncoder(picture, width) for picture in pictures)

    def observe(self, steps: list[Array]) -> None:
        """Take in a rollout's inputs, [B, ...] for each step, by a sample along a diagonal."""
        lanes = len(steps[0])
        when = np.linspace(0, len(steps) - 1, SAMPLE).round().astype(int)
        rows = torch.from_numpy(np.array([steps[t][n % lanes] for n, t in enumerate(when)]))
        for encoder in self.encoders:
            assert isinstance(encoder, PictureEncoder)
            encoder.observe(rows.to(encoder.mean.device))

    def forward(self, inputs: Tensor) -> Tensor:
        rows, parts, done = inputs.flatten(0, -2), [], 0
        for picture, encode in zip(self._pictures, self.encoders):
            parts += [rows[:, done : picture.columns.start], encode(rows)]
            done = picture.columns.stop
        return torch.cat([*parts, rows[:, done:]], 1).unflatten(0, inputs.shape[:-1])
