"""The analysis must recover the strategy of scripted agents that play the real task."""

import numpy as np
import pytest
from test_tasks import stream_of

from epl2rl.analysis.two_step import STRATEGIES, TwoStepTrials


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_scripted_strategies_are_recovered(strategy):
    stream, rng, lanes = stream_of("two-step", 300), np.random.default_rng(0), np.arange(300)
    watcher, values, outcomes = TwoStepTrials(stream), np.zeros((300, 2)), np.zeros((100, 300))
    for trial, tag in enumerate(stream.plan.ids[..., 0].copy()):
        lean = values[:, 1] - values[:, 0] if "incremental" in strategy else outcomes[tag, lanes]
        action = (rng.random(300) < 1 / (1 + np.exp(-5 * lean))).astype(int)
        for _ in range(2):
            watcher(step := stream.step(action), step.reward)
        credited = action if "free" in strategy else step.inputs[:, 2].astype(int)
        values[lanes, credited] += 0.6 * (step.reward - 0.5 - values[lanes, credited])
        outcomes[trial] = (2 * credited - 1) * (step.reward - 0.5)
    result = watcher.result()
    assert [result[f"weight_{name}"] for name in STRATEGIES] == pytest.approx(
        [5 * (name == strategy) for name in STRATEGIES], abs=0.4
    )
    if "incremental" in strategy:
        assert result["choice_rate"] == pytest.approx(0.6)
        assert (result["model_based_index_uncued"] > 0.3) == ("based" in strategy)
    else:
        high, low = 1 / (1 + np.exp(-2.5)), 1 / (1 + np.exp(2.5))
        expected = [high, low, low, high] if "based" in strategy else [high, high, low, low]
        assert result["stay"]["episodic"] == pytest.approx(expected, abs=0.04)
    assert (abs(result["model_based_index_episodic"]) > 0.1) == (strategy == "episodic_based")
