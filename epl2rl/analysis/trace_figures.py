"""Figures of a trace: the gate, retrieval, and what is stored."""

from pathlib import Path

import numpy as np
import pandas as pd

from epl2rl.analysis.canvas import colour, figure, label
from epl2rl.maths.jit import Array


def draw(steps: pd.DataFrame, stored: pd.DataFrame, cells: Array, folder: Path) -> list[Path]:
    paths = []
    if "gate" in steps:
        paths.append(_gate(steps, folder / "gate.png"))
    if "retrieved_task" in steps:
        paths.append(_retrieval(steps[steps.step == 0], folder / "retrieval.png"))
        reads = steps.groupby(["lane", "epoch", "visit"]).retrieved_task
        if (reads.nunique() > 1).any():
            paths.append(_recognition(steps, folder / "recognition.png"))
    if len(stored) > 2 and cells.shape[1] > 1:
        paths.append(_cells(stored, cells, folder / "cells.png"))
    return paths


def _gate(steps: pd.DataFrame, path: Path) -> Path:
    with figure(path) as ((axes,),):
        for repeat, rows in steps.groupby(steps.exposure > 0):
            name = "repeat visits" if repeat else "first visits"
            axes.plot(rows.groupby("step").gate.mean(), marker=".", label=name)
        label(axes, "step of the visit", "reinstatement gate, mean over units")
    return path


def _retrieval(reads: pd.DataFrame, path: Path) -> Path:
    hit, right = reads.retrieved_age.notna(), reads.retrieved_task == reads.task
    with figure(path) as ((axes,),):
        axes.plot(hit.groupby(reads.exposure).mean(), marker="o", label="reads that hit")
        precision = right[hit].groupby(reads.exposure[hit]).mean()
        axes.plot(precision, "x--", label="hits on the right task")
        axes.set_ylim(-0.05, 1.05)
        label(axes, "exposure", "share")
    return path


def _recognition(steps: pd.DataFrame, path: Path) -> Path:
    """For a memory that is read at every step."""
    right = steps.retrieved_task == steps.task
    wrong = steps.retrieved_age.notna() & ~right
    repeat = steps.exposure > 0
    with figure(path) as ((axes,),):
        for name, found, among in (
            ("repeat visits: the right task", right, repeat),
            ("repeat visits: another task", wrong, repeat),
            ("first visits: another task", wrong, ~repeat),
        ):
            axes.plot(found[among].groupby(steps.step[among]).mean(), marker=".", label=name)
        axes.set_ylim(-0.05, 1.05)
        label(axes, "step of the visit", "share of reads that recognise")
    return path


def _cells(stored: pd.DataFrame, cells: Array, path: Path) -> Path:
    """All lanes' cells give the axes; one lane's epoch is coloured, as task ids are its own."""
    centred = np.tanh(cells) - np.tanh(cells).mean(0)
    spread, directions = np.linalg.eigh(centred.T @ centred)
    points, share = centred @ directions[:, [-1, -2]], spread[[-1, -2]] / (spread.sum() + 1e-30)
    shown = stored[(stored.lane == 0) & (stored.epoch == 0)]
    with figure(path) as ((axes,),):
        axes.scatter(*points[:: 1 + len(points) // 3000].T, s=3, color="0.85")
        for n, (task, rows) in enumerate(list(shown.groupby("task"))[:10]):
            axes.plot(*points[rows.index].T, "o", ms=5, color=colour(n), label=f"task {task}")
        label(axes, f"first component ({share[0]:.0%})", f"second component ({share[1]:.0%})")
        axes.set_title("stored cells: one lane by task, all lanes in grey")
    return path
