"""What a new run takes from others: its parent's weights, and a reward that is loaded."""

import numpy as np

from epl2rl.build.stream import Weights
from epl2rl.config import Config
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, RunError

MAKES_EMBEDDINGS = ("data", "held_out", "pretraining")
INHERITED_STEPS = 4096  # what the statistics of another environment's inputs count for


def borrowed_weights(config: Config) -> Weights:
    weights = _parents(config) if config.init else {}
    if source := config.reward_source:
        trained = RunFolder(source).weights()
        weights |= {name: array for name, array in trained.items() if name.startswith("reward.")}
    return weights


def _parents(config: Config) -> Weights:
    parent = RunFolder(str(config.init))
    try:
        task, weights = parent.config().task, parent.weights()
    except (InputError, RunError) as error:
        raise InputError(f"init: {error}") from error
    trained = "reward" if config.agent.restarts else "policy"
    if config.independent or not any(name.startswith(f"{trained}.") for name in weights):
        raise InputError(f"init: this run and {parent.path} have no trained {trained} in common")

    def same(*names: str) -> bool:
        return all(getattr(task, name, None) == getattr(config.task, name, None) for name in names)

    if not same("kind", "env", "options") and (count := weights.get("scales.inputs.count")):
        for name in ("scales.inputs.count", "scales.inputs.rewarded"):
            weights[name] = np.asarray(weights[name] * min(1, INHERITED_STEPS / count))
        for name in weights:
            if name.endswith(".rollouts"):  # behind the statistics of pictures and of steps
                weights[name] = np.asarray(np.minimum(weights[name], 1))
    dropped = () if same(*MAKES_EMBEDDINGS) else ("classes.",)
    return {name: array for name, array in weights.items() if not name.startswith(dropped)}
