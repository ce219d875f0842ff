"""A recurrent network, and the tape that steps it through a rollout and back."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from epl2rl.maths.jit import Array

State: TypeAlias = tuple[Array, Array]  # h and c, [B, H]


class Frame(NamedTuple):
    """All that enters the network in one step."""

    inputs: Array  # [B, I], for the encoder
    context: Array  # [B, C], straight to the core: match strength, or the cue
    recalled: Array  # [B, reads * H]
    fresh: Array  # [B] start from a zero state

    def of(self, lanes: Array) -> "Frame":
        return self if len(lanes) == len(self.fresh) else Frame(*(part[lanes] for part in self))


class Network(nn.Module):
    """An optional encoder, a core, and a linear head whose last row is its bias."""

    def __init__(
        self, core: nn.Module, hidden: int, outputs: int, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.core, self.hidden = encoder, core, hidden
        self.head = nn.Parameter(0.01 * torch.randn(hidden + 1, outputs))

    def tensor(self, array: Array) -> Tensor:
        return torch.as_tensor(array).to(self.head)

    def forward(
        self, frames: Sequence[Frame], state: State, recalled: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Outputs [T, B, O], and the last h and c. `recalled` stands in for the frames' own."""
        inputs, context, given, fresh = (self.tensor(np.array(part)) for part in zip(*frames))
        inputs = inputs if self.encoder is None else self.encoder(inputs)
        h, c = map(self.tensor, state)
        hidden = []
        for x, memory, keep in zip(
            torch.cat([inputs, context], -1), given if recalled is None else recalled, 1 - fresh
        ):
            h, c = self.core(x, (h * keep[:, None], c * keep[:, None]), memory)
            hidden.append(h)
        return torch.stack(hidden) @ self.head[:-1] + self.head[-1], h, c


class Tape:
    """Runs a network one step at a time on arrays, and remembers enough to go back.

    This plain version serves any core, precision and device, and goes back by autograd.
    """

    def __init__(self, network: Network, steps: int, lanes: int) -> None:
        self.network, self.lanes = network, lanes
        blank = np.zeros((lanes, network.hidden), np.float32)
        self.state: State = (blank, blank)
        self.begin()

    def begin(self, state: State | None = None) -> None:
        """Start a rollout with the current weights, from `state` or where the last one ended."""
        self.state = self.start = state or self.state
        self.frames: list[Frame] = []
        self._outputs: list[Array] = []

    def step(self, frame: Frame) -> Array:
        outputs, self.state = self.peek(frame, np.arange(self.lanes))
        self.frames.append(frame)
        self._outputs.append(outputs)
        return outputs

    def peek(self, frame: Frame, lanes: Array) -> tuple[Array, State]:
        """The step that these lanes would take, without taking it. `frame` has only their rows."""
        with torch.no_grad():
            results = self.network([frame], (self.state[0][lanes], self.state[1][lanes]))
        outputs, h, c = (result.cpu().numpy() for result in results)
        return outputs[0], (h, c)

    @property
    def outputs(self) -> Array:
        """[T, B, O], valid until the next `begin`."""
        return np.array(self._outputs)

    def replay(self, frames: Sequence[Frame], state: State) -> Array:
        self.begin(state)
        for frame in frames:
            self.step(frame)
        return self.outputs

    def backward(self, d_outputs: Array, to_recalled: bool = False) -> Array:
        """Add to each `.grad`. If asked, returns the gradient of what was recalled, [T, B, ...]."""
        recalled = self.network.tensor(np.array([frame.recalled for frame in self.frames]))
        outputs = self.network(self.frames, self.start, recalled.requires_grad_(to_recalled))[0]
        outputs.backward(self.network.tensor(d_outputs))
        if recalled.grad is None:  # not asked for, or the core ignores it
            return np.zeros(recalled.shape, np.float32)
        return recalled.grad.cpu().numpy()
