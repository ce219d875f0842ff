"""Your own core, in plain torch.

epl2rl train barcode --agent.core=own_core:EpGRU
"""

import torch

import epl2rl


class EpGRU(torch.nn.Module):
    """A GRU with a reinstatement gate. It has one state, which serves as both h and c."""

    def __init__(self, inputs, hidden, reads):
        super().__init__()
        self.gru = torch.nn.GRUCell(inputs, hidden)
        self.gate = torch.nn.Linear(inputs + hidden, reads * hidden)

    def forward(self, x, state, recalled):
        h, _ = state
        reinstated = self.gate(torch.cat([x, h], 1)).sigmoid() * recalled.tanh()
        h = self.gru(x, h) + reinstated.unflatten(1, (-1, h.shape[1])).sum(1)
        return h, h


if __name__ == "__main__":
    task = {"arms": 4, "pulls": 3, "tasks": 4, "copies": 4}
    fields = {"agent.core": EpGRU, "agent.hidden": 32, "eval.lanes": 256}
    run = epl2rl.train("barcode", fields, task=task, steps=150_000)
    print(run.result["regret_by_exposure"])
