"""Means and paired differences, with their intervals."""

from collections.abc import Sequence

import pandas as pd

from epl2rl.maths.statistics import ROUNDING, estimate, holm
from epl2rl.studies.gather import Comparison

INTERVAL = ["mean", "low", "high", "n"]


def samples(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Every score that the other tables rest on."""
    rows = [
        (c.task, name, metric, *(unit if c.per_lane else (unit, None)), value)
        for c in comparisons
        for name, arm in c.arms.items()
        for metric in c.metrics
        for unit, value in arm.scores(metric, c.per_lane).items()
    ]
    return pd.DataFrame(rows, columns=["task", "arm", "metric", "seed", "lane", "value"])


def curves(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Every row of every run's metrics."""
    parts = [
        pd.concat(
            [pd.DataFrame({"task": c.task, "arm": name, "seed": seed}, rows.index), rows], axis=1
        )
        for c in comparisons
        for name, arm in c.arms.items()
        for seed, rows in arm.curves.items()
    ]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def summary(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    groups = samples(comparisons).groupby(["task", "arm", "metric"], sort=False).value
    rows = [(*key, *estimate(scores.to_numpy())[:4]) for key, scores in groups]
    return pd.DataFrame(rows, columns=["task", "arm", "metric", *INTERVAL])


def paired(comparison: Comparison, pair: tuple[str, str], metric: str) -> pd.Series:
    """Differences over the units that both arms have, which met the same tasks."""
    one, other = (comparison.arms[name].scores(metric, comparison.per_lane) for name in pair)
    if not len(one) or not len(other):
        return one[:0]
    gaps = (one - other).dropna()
    rounding = ROUNDING * max(one.abs().max(), other.abs().max())
    if gaps.max() - gaps.min() <= rounding:
        gaps = pd.Series(gaps.mean(), gaps.index)
    return gaps.mask(gaps.abs() <= rounding, 0.0)


def differences(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """p_holm is corrected over all the comparisons of one metric on one task."""
    rows = [
        (c.task, *pair, metric, *estimate(gaps.to_numpy()))
        for c in comparisons
        for pair in c.pairs
        for metric in c.metrics
        if len(gaps := paired(c, pair, metric))
    ]
    frame = pd.DataFrame(rows, columns=["task", "arm", "minus", "metric", *INTERVAL, "p"])
    return frame.assign(p_holm=frame.groupby(["task", "metric"]).p.transform(holm))


def normalised(comparisons: Sequence[Comparison]) -> pd.DataFrame:
    """Scores on repeat visits, with a random policy at 0 and the task's optimum at 1."""
    rows = []
    for c in comparisons:
        for name, arm in c.arms.items():
            scores = [
                1 - result["regret_repeat"] / random["regret_repeat"]
                for result in arm.results.values()
                if (random := result.get("references", {}).get("random", {})).get("regret_repeat")
            ]
            if scores:
                rows.append((c.task, name, *estimate(scores)[:4]))
    return pd.DataFrame(rows, columns=["task", "arm", *INTERVAL])
