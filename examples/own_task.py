"""Your own task: open the one right door of several.

epl2rl train barcode --task.kind=own_task:Doors --task.options.doors=6
"""

import numpy as np

import epl2rl
from epl2rl.tasks import Outcome, Spec, Task


class Doors(Task):
    """Array and generator attributes are checkpointed for you."""

    def __init__(self, lanes, rng, doors=4):
        self.spec = Spec(observation=0, choices=(doors,), steps=3)
        self.right = np.zeros(lanes, int)

    def draw(self, rng, lanes, tasks):
        return rng.integers(self.spec.actions, size=(lanes, tasks))

    def begin(self, lanes, truth, ids):
        self.right[lanes] = truth

    def reset(self, lanes):
        return np.zeros((len(lanes), 0), np.float32)

    def step(self, action):
        reward = (action == self.right).astype(np.float32)
        return Outcome(self.reset(action), reward, measures={"regret": 1 - reward})


if __name__ == "__main__":
    run = epl2rl.train("barcode", {"task.kind": Doors, "eval.lanes": 64}, steps=400_000)
    print(run.result["regret_by_exposure"])
