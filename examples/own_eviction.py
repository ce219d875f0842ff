"""Your own eviction rule.

epl2rl train barcode --memory.capacity=4 --memory.eviction=own_eviction:Unread
"""

import numpy as np

import epl2rl


class Unread:
    """Evict the entry that has been read least since it was written."""

    def __init__(self, lanes, capacity):
        self.reads = np.zeros((lanes, capacity))

    def wrote(self, lanes, slots):
        self.reads[lanes, slots] = 0

    def read(self, lanes, slots):
        np.add.at(self.reads, (lanes, slots), 1)

    def victims(self, lanes):
        """Training on barcodes writes once per lane in a call, so no lane is repeated."""
        return self.reads[lanes].argmin(1)


if __name__ == "__main__":
    memory = {"capacity": 4, "eviction": Unread, "repeat": "append"}
    run = epl2rl.train("barcode", {"eval.lanes": 16}, memory=memory, steps=50_000)
    print(run.record().steps.retrieved_age.describe())
