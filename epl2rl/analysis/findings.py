"""What learners that restart held at the end of their first visit, set against the truth."""

from typing import Any

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.tasks.grid import Grid


def judge(found: dict[str, Array], grid: Grid) -> dict[str, Array]:
    """Scores for each lane. `world` is the task as it stood when the first visits began."""
    scores: dict[str, Array] = {}
    if "q" in found:
        steps = np.array([_greedy_steps(grid, lane, q) for lane, q in enumerate(found["q"])])
        scores["greedy_steps"] = np.minimum(steps, grid.spec.episode_steps or grid.spec.steps)
        scores["greedy_is_shortest"] = steps == grid.scoring.shortest
    if "candidates" in found:
        truth = np.arange(found["candidates"].shape[1]) == grid.key_cells()[:, None]
        scores["claims_subgoal"] = found["candidates"].sum(1) > 0
        scores["names_subgoal"] = (found["candidates"] == truth).all(1) & truth.any(1)
    return {name: values.astype(float) for name, values in scores.items()}


def _greedy_steps(grid: Grid, lane: int, q: Array) -> float:
    """Steps to an end under the greedy policy; inf if it goes round."""
    row = int(grid.row[lane])
    for steps in range(1, grid.tables.leads.shape[1] + 1):
        row = int(grid.tables.leads[lane, row, q[row % len(q)].argmax()])
        if grid.tables.ends[lane, row]:
            return steps
    return np.inf


def describe(found: dict[str, Array]) -> dict[str, Any]:
    """The findings themselves, for result.json."""
    result: dict[str, Any] = {}
    if "replays" in found:
        result["replays_by_episode"] = found["replays"].mean(0).tolist()
    if "candidates" in found:
        result["subgoals"] = [
            {"cells": np.flatnonzero(cells).tolist(), "evidence": float(support.max())}
            for cells, support in zip(found["candidates"], found["evidence"])
        ]
    return result
