"""A core whose carry is a cache [lanes, length, width]: attention over the last few steps.

epl2rl train gym --task.env=popgym:popgym-RepeatPreviousEasy-v0 --agent.core=own_cache:Window
"""

import torch
from torch import nn

import epl2rl


class Window(nn.Module):
    def __init__(self, inputs, hidden, reads, length=6):
        super().__init__()
        self.embed, self.query = nn.Linear(inputs, hidden), nn.Linear(inputs, hidden)
        self.recall = nn.Linear(hidden, hidden, bias=False)
        self.recency = nn.Parameter(torch.zeros(length, hidden))

    def initial(self, lanes):
        return torch.zeros(lanes, *self.recency.shape)

    def step(self, cache, x, recalled):
        cache = torch.cat([self.embed(x)[:, None], cache[:, :-1]], 1)
        attention = ((cache + self.recency) * self.query(x)[:, None]).mean(-1).softmax(1)
        h = (attention[..., None] * cache).sum(1)
        return (h + self.recall(recalled)).tanh(), cache


if __name__ == "__main__":
    task = {"arms": 3, "pulls": 6, "tasks": 3, "copies": 3}
    fields = {"agent.core": Window, "agent.hidden": 16, "eval.lanes": 256}
    run = epl2rl.train("barcode", fields, task=task, steps=150_000)
    print(run.result["regret"], "against", run.result["references"]["random"]["regret"])
