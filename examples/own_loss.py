"""An extra loss on h, here one that keeps it small.

epl2rl train barcode --agent.losses=own_loss:quiet
"""

import epl2rl


def quiet(outputs, batch):
    """A scalar to minimise, and metrics to log. A loss with weights of its own is a class instead,
    an `nn.Module` built as `factory(spec, hidden)`."""
    activity = outputs.hidden.square().mean()
    return 0.3 * activity, {"activity": activity}


if __name__ == "__main__":
    run = epl2rl.train("barcode", {"agent.losses": [quiet], "eval.lanes": 16}, steps=200_000)
    print(run.metrics.activity.iloc[-1])
