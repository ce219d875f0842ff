"""Teaching can make a reward worse, so the trained one must beat the one that it began as."""

from epl2rl.analysis.evaluate import Trial, evaluate, on_cpu
from epl2rl.build.stream import Weights
from epl2rl.config import Config

OTHER_SEEDS = 1 << 40  # added to the run's, for visits that it neither trains nor is scored on


def validate_teaching(
    config: Config, untrained: Weights, trained: Weights, progress: bool
) -> dict[str, float]:
    """The return of learners that each reward teaches, on the same visits to the training task."""
    untouched = config.eval.model_copy(update={"task": {}})
    other = on_cpu(config.model_copy(update={"seed": config.seed + OTHER_SEEDS, "eval": untouched}))
    return {
        name: evaluate(Trial(other, weights, progress=progress))["return"]
        for name, weights in (("untrained", untrained), ("trained", trained))
    }
