"""How an agent solves the episodic two-step task: stay probabilities and a model of its choices."""

from typing import Any, NamedTuple

import numpy as np

from epl2rl.maths.jit import Array
from epl2rl.tasks import Step, Stream

STRATEGIES = ("incremental_free", "incremental_based", "episodic_free", "episodic_based")


class Trials(NamedTuple):
    """[trials, epochs]. Action a usually leads to second state a."""

    action: Array
    reached: Array
    reward: Array
    tag: Array  # the trial that a cued trial recalls; an uncued trial's own number


class TwoStepTrials:
    """Watches an evaluation, and analyses its trials."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._rows = stream, list[Array]()

    def __call__(self, step: Step, signal: Array) -> None:
        if not step.ending.size:
            self._chosen = step.action, self._stream.current(self._stream.plan.ids)[:, 0]
        else:
            action, tag = self._chosen
            self._rows.append(np.array([action, step.inputs[:, 2], step.reward, tag], int))

    def result(self) -> dict[str, Any]:
        length, epochs = self._stream.recurrence.visits, self._stream.epochs or 1
        by_epoch = np.split(np.array(self._rows[: length * epochs]), epochs)
        return analyse(Trials(*np.concatenate(by_epoch, -1).swapaxes(0, 1)))


def analyse(trials: Trials) -> dict[str, Any]:
    count = len(trials.action)
    now = np.broadcast_to(np.arange(count)[:, None], trials.tag.shape)
    cued = trials.tag < now
    stays = {
        "uncued": stay_probabilities(trials, now - 1, ~cued & (now > 0)),
        "cued": stay_probabilities(trials, now - 1, cued),
        "episodic": stay_probabilities(trials, trials.tag, cued),
    }
    indices = {f"model_based_index_{k}": (p[0] - p[1] - p[2] + p[3]) / 2 for k, p in stays.items()}
    return {"stay": stays} | indices | fit_choices(trials, cued)


def stay_probabilities(trials: Trials, earlier: Array, counted: Array) -> list[float]:
    """Chances of repeating an earlier trial's action, if that was: rewarded and common, rewarded
    and rare, unrewarded and common, unrewarded and rare."""
    action, reached, reward = (np.take_along_axis(part, earlier, 0) for part in trials[:3])
    kind = (2 * (1 - reward) + (action != reached))[counted]
    stays = np.bincount(kind, (trials.action == action)[counted], 4)
    return (stays / np.maximum(np.bincount(kind, minlength=4), 1)).tolist()


def fit_choices(trials: Trials, cued: Array) -> dict[str, float]:
    """Maximum-likelihood weights of a softmax over four values, and their learning rate.

    A model-free value credits the action taken, and a model-based one the action that usually
    leads to the state reached. Incremental values follow every trial; episodic ones are the
    outcome of the cued trial alone.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    credited, sign = np.array([trials.action, trials.reached]), 2 * trials.action.ravel() - 1
    outcome = (2 * credited - 1) * (trials.reward - 0.5)
    episodic = np.take_along_axis(outcome, trials.tag[None], 1) * cued
    fits = []
    for rate in np.linspace(0.1, 1, 10):
        values, incremental = np.zeros((2, *credited[:, 0].shape)), np.zeros(credited.shape)
        for t in range(len(cued)):
            incremental[:, t] = values[1] - values[0]
            chosen = credited[:, t] == np.arange(2)[:, None, None]
            values += rate * chosen * (trials.reward[t] - 0.5 - values)
        evidence = np.concatenate([incremental, episodic]).reshape(4, -1) * sign

        def loss(weights: Array, evidence: Array = evidence) -> tuple[float, Array]:
            logit = weights @ evidence
            return -log_expit(logit).mean(), -evidence @ expit(-logit) / len(logit)

        fit = minimize(loss, np.zeros(4), jac=True, method="L-BFGS-B", bounds=4 * [(-50, 50)])
        fits.append((fit.fun, rate, fit.x))
    _, rate, weights = min(fits, key=lambda fit: fit[0])
    named = {f"weight_{k}": float(w) for k, w in zip(STRATEGIES, weights)}
    return named | {"choice_rate": float(rate)}
