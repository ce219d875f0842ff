"""The contents of result.json."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from epl2rl.analysis import finding_figures, findings
from epl2rl.analysis.evaluate import Trial, evaluate, on_cpu, references, scores
from epl2rl.build import build_stream
from epl2rl.build.stream import Weights
from epl2rl.config import Config
from epl2rl.tasks.grid import Grid
from epl2rl.training.system import System


def result_of(
    config: Config, system: System, weights: Weights, figures: Path, progress: bool
) -> dict[str, Any]:
    """`system` has finished training, and its task is closed."""
    if config.epochs:
        result = _own_visits(config, system, figures / "findings.png")
    else:
        trial = Trial(on_cpu(config), weights, progress=progress)
        result = evaluate(trial)
        result["references"] = references(trial, result)
    versions = {"python": platform.python_version()}
    for package in ("epl2rl", "torch", "numpy", "numba", "faiss-cpu", "gymnasium"):
        with suppress(PackageNotFoundError):  # run from a checkout, or named otherwise by conda
            versions[package] = version(package)
    return result | {"versions": versions}


def _own_visits(config: Config, system: System, figure: Path) -> dict[str, Any]:
    """Independent learners keep nothing between epochs, so their own visits are the result."""
    tally, found = system.stream.tally, system.agent.findings()
    world = build_stream(config).task
    assert isinstance(world, Grid)
    per_lane = tally.means(per_lane=True) | findings.judge(found, world)
    finding_figures.draw(found, world, getattr(config.agent, "discount", 0.9), figure)
    means = {name: float(values.mean()) for name, values in per_lane.items()}
    per_lane |= tally.lanes_by_exposure()
    described = findings.describe(found)
    return means | scores(tally) | described | {"per_lane": per_lane, "references": {}}
