"""The epLSTM cell of Ritter et al. (2018). This is the definition; `fused.py` is its twin."""

from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

Gate: TypeAlias = Literal["learned", "scalar", "open", "closed"]


class EpLSTMCell(nn.Module):
    """An LSTM with a reinstatement gate r for each of `reads` recalled vectors.

        c = f * c + i * g + sum(r * tanh(recalled))        h = o * tanh(c)

    The rows of `weight` are the input, h and the bias; its columns are g, i, f, o and r.
    A "scalar" gate is shared by all units. With `reads=0` this is a plain LSTM.
    """

    def __init__(
        self,
        inputs: int,
        hidden: int,
        reads: int = 1,
        gate: Gate = "learned",
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.reads = reads
        self.gate = gate
        columns = (
            4 * hidden + reads * {"learned": hidden, "scalar": 1, "open": 0, "closed": 0}[gate]
        )
        weight = torch.randn(inputs + hidden + 1, columns) / (inputs + hidden) ** 0.5
        weight[-1] = 0
        weight[-1, 2 * hidden : 3 * hidden] = forget_bias
        self.weight = nn.Parameter(weight)

    @torch.no_grad()
    def spread_time_scales(self) -> None:
        """Start units forgetting over 2 to 150 steps, the slower ones also taking in less, and
        start the reinstatement gate nearly shut."""
        units = self.hidden
        slowness = torch.linspace(0, 1, units)
        bias = self.weight[-1]
        bias[units : 2 * units] = -3 * slowness
        bias[2 * units : 3 * units] = 5 * slowness
        bias[4 * units :] = -2
        inputs = len(self.weight) - units - 1
        self.weight[:inputs] *= ((inputs + units) / max(inputs, 1)) ** 0.5
        self.weight[inputs:-1] *= 0.5 * ((inputs + units) / units) ** 0.5

    def matrix(self) -> Tensor:
        """`weight` with a column for every unit of every gate."""
        if self.gate == "learned":
            return self.weight
        lstm, shared = self.weight.tensor_split([4 * self.hidden], dim=1)
        if self.gate != "scalar":
            shared = lstm.new_zeros(len(lstm), self.reads)
            shared[-1] = 1e4 if self.gate == "open" else -1e4
        return torch.cat([lstm, shared.repeat_interleave(self.hidden, dim=1)], 1)

    def opening(self, state: tuple[Tensor, Tensor], x: Tensor) -> Tensor:
        """The reinstatement gates of a step from this state, [B, reads * hidden]."""
        weight = self.matrix()[:, 4 * self.hidden :]
        return torch.addmm(weight[-1], torch.cat([x, state[0]], 1), weight[:-1]).sigmoid()

    def forward(
        self, x: Tensor, state: tuple[Tensor, Tensor] | None = None, recalled: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """x [B, inputs], (h, c) [B, hidden] and recalled [B, reads * hidden] give (h, c)."""
        h, c = state or (x.new_zeros(len(x), self.hidden),) * 2
        weight, bias = self.matrix().split([x.shape[1] + self.hidden, 1])
        g, rest = torch.addmm(bias, torch.cat([x, h], 1), weight).tensor_split([self.hidden], 1)
        i, f, o, *gates = rest.sigmoid().split(self.hidden, 1)
        c = torch.addcmul(f * c, i, g.tanh())
        if gates and recalled is not None:
            for r, part in zip(gates, recalled.tanh().split(self.hidden, 1), strict=True):
                c = torch.addcmul(c, r, part)
        return o * c.tanh(), c
