"""A causal transformer over the epoch so far, as a core whose carry is a cache."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

LAYERS = 2
# For each head, the logit lost to each step of age (ALiBi). No weight depends on the context.
SLOPES = (0.0, 1 / 256, 1 / 32, 1 / 2)
HEADS = len(SLOPES)


class Cache(NamedTuple):
    keys: Tensor  # [B, layers, heads, context, width], a ring along `context`
    values: Tensor
    length: Tensor  # [B] steps so far


class Layer(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.projection = nn.Linear(hidden, 3 * hidden)
        self.mix = nn.Linear(hidden, hidden)
        self.mlp = nn.Sequential(
            nn.Linear(hidden, 2 * hidden), nn.ReLU(), nn.Linear(2 * hidden, hidden)
        )

    def project(self, z: Tensor) -> tuple[Tensor, ...]:
        """Queries, keys and values [B, heads, T, width], from z [B, T, hidden]."""
        parts = self.projection(_normed(z)).unflatten(-1, (3, HEADS, -1))
        return parts.permute(2, 0, 3, 1, 4).unbind()

    def forward(
        self, z: Tensor, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor
    ) -> Tensor:
        attended = functional.scaled_dot_product_attention(query, keys, values, bias)
        z = z + self.mix(attended.transpose(1, 2).flatten(2))
        return z + self.mlp(_normed(z))


class Transformer(nn.Module):
    """Each step attends to the last `context` steps, itself among them."""

    slopes: Tensor

    def __init__(self, inputs: int, hidden: int, context: int) -> None:
        super().__init__()
        self._context = context
        self.embedding = nn.Linear(inputs, hidden)
        self.layers = nn.ModuleList(Layer(hidden) for _ in range(LAYERS))
        self.register_buffer("slopes", torch.tensor(SLOPES)[:, None, None], persistent=False)

    def initial(self, lanes: int) -> Cache:
        shape = lanes, LAYERS, HEADS, self._context, self.embedding.out_features // HEADS
        return Cache(torch.zeros(shape), torch.zeros(shape), torch.zeros(lanes, dtype=torch.int64))

    def step(self, carry: Cache, x: Tensor, recalled: Tensor) -> tuple[Tensor, Cache]:
        """It writes to the cache in place."""
        lanes, slot = torch.arange(len(x), device=x.device), carry.length % self._context
        carry = carry._replace(length=carry.length + 1)
        age, filled = self._ages(carry.length)
        bias = self._bias(age[:, None], filled[:, None])
        z = self.embedding(x)[:, None]
        for n, layer in enumerate(self._layers()):
            query, key, value = layer.project(z)
            carry.keys[lanes, n, :, slot] = key[:, :, 0]
            carry.values[lanes, n, :, slot] = value[:, :, 0]
            used = slice(None), n, slice(None), slice(age.shape[1])
            z = layer(z, query, carry.keys[used], carry.values[used], bias)
        return 0.5 * _normed(z)[:, 0], carry

    def unroll(self, carry: Cache, x: Tensor, recalled: Tensor, fresh: Tensor) -> Tensor:
        epoch = fresh.T.cumsum(1)  # [B, T]; 0 is the one that the cache holds
        t = torch.arange(len(x), device=x.device)
        cached_age, filled = self._ages(carry.length * ~fresh[0])
        own_age = (t[:, None] - t).expand(len(epoch), -1, -1)
        age = torch.cat([cached_age[:, None] + t[:, None] + 1, own_age], 2)
        cached = filled[:, None] & (epoch == 0)[:, :, None]
        same = torch.cat([cached, epoch[:, :, None] == epoch[:, None]], 2)
        bias = self._bias(age, same & (age >= 0) & (age < self._context))
        z = self.embedding(x).transpose(0, 1)
        for n, layer in enumerate(self._layers()):
            query, key, value = layer.project(z)
            used = slice(None), n, slice(None), slice(cached_age.shape[1])
            keys = torch.cat([carry.keys[used], key], 2)
            z = layer(z, query, keys, torch.cat([carry.values[used], value], 2), bias)
        return 0.5 * _normed(z).transpose(0, 1)

    def _layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def _ages(self, length: Tensor) -> tuple[Tensor, Tensor]:
        """Of the ring's first slots, [B, N], from 0 for the latest; and which are filled."""
        slots = torch.arange(min(int(length.max()), self._context), device=length.device)
        return (length[:, None] - 1 - slots) % self._context, slots < length[:, None]

    def _bias(self, age: Tensor, visible: Tensor) -> Tensor:
        """[B, heads, T, N], from two arrays [B, T, N]."""
        return torch.where(visible[:, None], -self.slopes * age[:, None], -torch.inf)


def _normed(z: Tensor) -> Tensor:
    return functional.layer_norm(z, z.shape[-1:])
