"""Your own rule for when to write: remember only the visits that ended well.

epl2rl train barcode --memory.write=own_write_rule:IfRewarded
"""

import epl2rl


class IfRewarded:
    """Called after every step, it says which lanes write. Array attributes are checkpointed."""

    def __init__(self, spec, lanes):
        pass

    def __call__(self, step):
        return step.visit_end & (step.reward > 0)


if __name__ == "__main__":
    run = epl2rl.train("barcode", {"memory.write": IfRewarded, "eval.lanes": 16}, steps=50_000)
    trace = run.record()
    print(len(trace.stored), "writes in", (trace.steps.step == 0).sum(), "visits")
