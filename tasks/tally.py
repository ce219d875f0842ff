"""Scores of finished visits, by lane and exposure. Only extrinsic reward reaches here."""

from collections.abc import Mapping

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.tasks.inputs import Clock

COUNT, RETURN, LENGTH = range(3)  # columns of `Tally.episodes`
MAX_EXPOSURE = 49  # later exposures are pooled with this one


class Tally:
    """`sums[name]` is [lanes, exposures], and `visits` counts what was summed."""

    saved = ("sums", "visits", "episodes", "totals", "episode_return")

    def __init__(self, lanes: int, visits: int, episodes: int) -> None:
        self.visits = np.zeros((lanes, min(visits, MAX_EXPOSURE + 1)))
        self.sums: dict[str, Array] = {}
        self.episodes = np.zeros((2, episodes, 3))  # on first and on repeat visits
        self.totals = {"return": np.zeros(lanes)}  # of the visits under way
        self.episode_return = np.zeros(lanes)

    def measure(self, measures: Mapping[str, Array]) -> None:
        """Add a step's share of each measure."""
        for name, value in measures.items():
            if name not in self.totals:
                self.totals[name] = np.zeros(len(self.visits))
            self.totals[name] += value

    def add_episodes(self, lanes: Array, exposure: Array, clock: Clock) -> None:
        """Count the episodes that have ended in `lanes`. The rest have a row for every lane."""
        _add_episodes(self.episodes, lanes, exposure, clock, self.episode_return)

    def add_visits(self, lanes: Array, exposure: Array) -> None:
        _add(self.visits, lanes, exposure, np.ones(len(exposure)))
        for name, total in self.totals.items():
            if name not in self.sums:
                self.sums[name] = np.zeros_like(self.visits)
            _add(self.sums[name], lanes, exposure, total)

    def forget_visits(self, lanes: Array) -> None:
        for total in self.totals.values():
            total[lanes] = 0

    def clear(self) -> None:
        for array in (self.visits, self.episodes, *self.sums.values()):
            array[:] = 0

    def means(self, per_lane: bool = False) -> dict[str, Array]:
        """Each measure per visit: over all visits, first visits and repeat visits."""
        axis, means = 1 if per_lane else None, dict[str, Array]()
        for suffix, part in (
            ("", np.s_[:, :]),
            ("_first", np.s_[:, :1]),
            ("_repeat", np.s_[:, 1:]),
        ):
            count = self.visits[part].sum(axis)
            if np.all(count):
                means |= {k + suffix: v[part].sum(axis) / count for k, v in self.sums.items()}
        return means

    def lanes_by_exposure(self) -> dict[str, Array]:
        """Each lane's mean as MEASURE@EXPOSURE, for the exposures that every lane reached."""
        reached = np.flatnonzero(self.visits.all(0))
        return {
            f"{k}@{n}": v[:, n] / self.visits[:, n] for k, v in self.sums.items() for n in reached
        }

    def curves(self) -> dict[str, list[float]]:
        """Each measure by exposure, and return and length by episode."""
        count = np.trim_zeros(self.visits.sum(0), "b")
        curves = {f"{k}_by_exposure": v.sum(0)[: len(count)] / count for k, v in self.sums.items()}
        curves["visits_by_exposure"] = count
        for name, table in zip(("first", "repeat"), self.episodes):
            if len(table) > 1 and table[:, COUNT].all():
                curves[f"return_by_episode_{name}"] = table[:, RETURN] / table[:, COUNT]
                curves[f"actions_by_episode_{name}"] = table[:, LENGTH] / table[:, COUNT]
        return {name: curve.tolist() for name, curve in curves.items()}


@kernel
def _add(table: Array, lanes: Array, exposure: Array, total: Array) -> None:
    for b in lanes:
        table[b, min(exposure[b], table.shape[1] - 1)] += total[b]


@kernel
def _add_episodes(table: Array, lanes: Array, exposure: Array, clock: Clock, earned: Array) -> None:
    for b in lanes:
        row = table[min(exposure[b], 1), clock.episodes[b] - 1]
        row[COUNT] += 1
        row[RETURN] += earned[b]
        row[LENGTH] += clock.episode_steps[b]
