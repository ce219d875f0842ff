"""Scores of finished visits, by lane and exposure. Only extrinsic reward reaches here."""

import numpy as np

from epl2rl.maths.jit import Array, kernel

MAX_EXPOSURE = 49  # later exposures are pooled with this one


class Tally:
    """`sums[name]` is [lanes, exposures], and `visits` counts what was summed."""

    saved = ("sums", "visits", "episodes")

    def __init__(self, lanes: int, visits: int, episodes: int) -> None:
        self.visits = np.zeros((lanes, min(visits, MAX_EXPOSURE + 1)))
        self.sums: dict[str, Array] = {}
        # Count, return and length of each episode of a visit, on first and repeat visits.
        self.episodes = np.zeros((2, episodes, 3))

    def add(self, lanes: Array, exposure: Array, totals: dict[str, Array]) -> None:
        """`exposure` and `totals` have a row for every lane; count those of `lanes`."""
        _add(self.visits, lanes, exposure, np.ones(len(exposure)))
        for name, total in totals.items():
            if name not in self.sums:
                self.sums[name] = np.zeros_like(self.visits)
            _add(self.sums[name], lanes, exposure, total)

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
            if len(table) > 1 and table[:, 0].all():
                curves[f"return_by_episode_{name}"] = table[:, 1] / table[:, 0]
                curves[f"actions_by_episode_{name}"] = table[:, 2] / table[:, 0]
        return {name: curve.tolist() for name, curve in curves.items()}


@kernel
def _add(table: Array, lanes: Array, exposure: Array, total: Array) -> None:
    for b in lanes:
        table[b, min(exposure[b], table.shape[1] - 1)] += total[b]
