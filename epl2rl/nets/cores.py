"""What a recurrent core is, and how its carry is handled without knowing what is in it."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor, nn

Carry: TypeAlias = Any  # a tensor, or tuples, lists and dicts of them; each has lanes first


class Core(Protocol):
    """An `nn.Module`, built as `factory(inputs, hidden, reads)`. It may also have:

    - `stored(carry)`: what to write to memory, [B, hidden]. Otherwise that is h.
    - `unroll(carry, x, recalled, fresh)`: h [T, B, hidden] for a whole rollout at once, going
      back to the initial carry where `fresh` [T, B] is true.
    - `opening(carry, x)`: its reinstatement gates at that step, for diagnostics and traces.
    """

    def initial(self, lanes: int) -> Carry:
        """The carry as a visit begins."""

    def step(self, carry: Carry, x: Tensor, recalled: Tensor) -> tuple[Tensor, Carry]:
        """x [B, inputs] and recalled [B, reads * hidden] give h [B, hidden] and the next carry."""


class Cell:
    """A module like torch's LSTMCell, `(h, c) = cell(x, (h, c), recalled)`, as a core."""

    def __init__(self, cell: nn.Module, hidden: int) -> None:
        self._cell = cell
        self._hidden = hidden
        self.opening = getattr(cell, "opening", None)

    def initial(self, lanes: int) -> Carry:
        return torch.zeros(lanes, self._hidden), torch.zeros(lanes, self._hidden)

    def step(self, carry: Carry, x: Tensor, recalled: Tensor) -> tuple[Tensor, Carry]:
        h, c = self._cell(x, carry, recalled)
        return h, (h, c)

    def stored(self, carry: Carry) -> Tensor:
        return carry[1]


class Gru(nn.Module):
    """A plain GRU, with no memory."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(inputs, hidden)

    def initial(self, lanes: int) -> Tensor:
        return torch.zeros(lanes, self.cell.hidden_size)

    def step(self, carry: Tensor, x: Tensor, recalled: Tensor) -> tuple[Tensor, Tensor]:
        h = self.cell(x, carry)
        return h, h


def map_carry(function: Callable[..., Any], carry: Carry, *others: Carry) -> Carry:
    """The same tree, with `function` of each leaf and of the same leaf in the `others`."""
    if isinstance(carry, dict):
        return {key: map_carry(function, carry[key], *(o[key] for o in others)) for key in carry}
    if isinstance(carry, tuple | list):
        parts = [map_carry(function, *branches) for branches in zip(carry, *others, strict=True)]
        return getattr(carry, "_make", type(carry))(parts)
    return None if carry is None else function(carry, *others)


def leaves(carry: Carry) -> list[Any]:
    found: list[Any] = []
    map_carry(found.append, carry)
    return found
