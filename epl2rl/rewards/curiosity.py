"""Bonuses for prediction error: RND (Burda et al. 2018) and ICM (Pathak et al. 2017)."""

from abc import abstractmethod

import numpy as np
from numpy.random import Generator
from torch import nn

from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical
from epl2rl.nets.adam import Adam
from epl2rl.nets.lane_mlp import LaneMLP
from epl2rl.rewards.reward import CuriosityConfig, Reward
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.inputs import Columns
from epl2rl.tasks.rollout import Rollout, Transitions


class Moments:
    """A running mean and deviation for each learner, of rows [learners, N, width]."""

    def __init__(self, learners: int, width: int) -> None:
        self.count = np.zeros((learners, 1, 1))
        self.mean, self.spread = np.zeros((2, learners, 1, width))

    def add(self, rows: Array, counted: Array) -> None:
        """Take in the rows where `counted` [learners, N] is true; each learner needs one."""
        self.count += counted.sum(1)[:, None, None]
        before = (rows - self.mean) * counted[..., None]
        self.mean += before.sum(1, keepdims=True) / self.count
        self.spread += np.einsum("bnw,bnw->bw", before, rows - self.mean)[:, None]

    def deviation(self) -> Array:
        """Shrunk toward 1 by one pseudo-observation, so that it is sane from the first step."""
        return np.sqrt((self.spread + 1) / (self.count + 1))

    def reset(self, learners: Array) -> None:
        self.count[learners] = self.mean[learners] = self.spread[learners] = 0


class Curiosity(Reward):
    """One set of networks for all lanes, or one for each lane that restarts with its learner."""

    FIXED = 0  # the first networks, which are never trained

    def __init__(
        self,
        config: CuriosityConfig,
        scale: float,
        spec: Spec,
        lanes: int,
        restarts: bool,
        rng: Generator,
    ) -> None:
        self.config, self.spec, self.restarts, self.rng = config, spec, restarts, rng
        self._scale = scale
        self._learners = lanes if restarts else 1
        self._nets = [LaneMLP(self._learners, widths, rng) for widths in self.widths()]
        self.nets = nn.ModuleList(self._nets)
        trained = self.nets[self.FIXED :].parameters()
        self.optimiser = Adam(trained, np.inf, self._learners, maximize=True)
        self.deferred = False  # set for an agent that calls `rescore` on what it replays
        self.begin()

    @abstractmethod
    def widths(self) -> list[list[int]]:
        """The layers of each network."""

    @abstractmethod
    def surprise(self, met: Transitions, weight: Array | None = None) -> Array:
        """[learners, N]. A `weight` for each also sets the gradients of minus the weighted loss."""

    def restart(self, lanes: Array) -> None:
        self.optimiser.reset(lanes)
        for net in self._nets:
            net.reset(lanes, self.rng)

    def begin(self) -> None:
        self._seen: list[Transitions] = []
        self._since = np.zeros((self._learners, 1), int)  # the step of the rollout when each began

    def score(self, step: Step) -> Array:
        if self.restarts and step.before.starting.size:
            self.restart(step.before.starting)
            self._since[step.before.starting] = len(self._seen)
        columns = Columns.of(self.spec)
        parts = (
            step.before.inputs[:, : columns.action],
            step.inputs[:, columns.action : columns.reward],
            step.inputs[:, : columns.action],
        )
        self._seen.append(Transitions(*(x.reshape(self._learners, -1, x.shape[1]) for x in parts)))
        if self.deferred:
            return 0 * step.reward
        return self._scale * self.surprise(self._seen[-1]).ravel()

    def learn(self, rollout: Rollout) -> None:
        met = Transitions(*(np.concatenate(part, 1) for part in [*zip(*self._seen)][:3]))
        own = np.arange(met.after.shape[1]) >= self._since  # not of the visit before a restart
        self.track(met, own)
        if not self.deferred:
            self._train(met, own)

    def track(self, met: Transitions, own: Array) -> None:
        """Keep any running statistics of a rollout's transitions, which are in order of time."""

    def rescore(self, replayed: Transitions) -> Array:
        """The bonuses of these transitions. The networks then take a step on them."""
        return self._train(replayed, np.ones(replayed.after.shape[:2], bool))

    def _train(self, met: Transitions, own: Array) -> Array:
        surprise = self.surprise(met, own / own.sum(1, np.float32, keepdims=True))
        self.optimiser.step(self.config.learning_rate)
        return self._scale * surprise


class Rnd(Curiosity):
    """The error of a predictor of a fixed random network, over the deviation of its return."""

    saved = ("rng", "nets", "optimiser", "observed", "returns", "running")
    FIXED = 1
    DISCOUNT = 0.99

    def __init__(
        self,
        config: CuriosityConfig,
        scale: float,
        spec: Spec,
        lanes: int,
        restarts: bool,
        rng: Generator,
    ) -> None:
        super().__init__(config, scale, spec, lanes, restarts, rng)
        self._target, self._predictor = self._nets
        self.observed = Moments(self._learners, spec.observation)
        self.returns, self.running = Moments(self._learners, 1), np.zeros(lanes)

    def widths(self) -> list[list[int]]:
        return 2 * [[self.spec.observation, self.config.hidden, self.config.hidden]]

    def errors(self, after: Array, weight: Array | None = None) -> Array:
        x = after - self.observed.mean.astype("f4")
        x /= self.observed.deviation().astype("f4")
        activity = self._predictor(x.clip(-5, 5, x))
        gap = self._target(x)[-1] - activity[-1]
        if weight is not None:
            self._predictor.backward(activity, 2 / self.config.hidden * weight[..., None] * gap)
        return np.einsum("bnh,bnh->bn", gap, gap) / self.config.hidden

    def surprise(self, met: Transitions, weight: Array | None = None) -> Array:
        return self.errors(met.after, weight) / self.returns.deviation()[..., 0].astype("f4")

    def restart(self, lanes: Array) -> None:
        super().restart(lanes)
        self.observed.reset(lanes)
        self.returns.reset(lanes)
        self.running[lanes] = 0

    def track(self, met: Transitions, own: Array) -> None:
        self.observed.add(met.after, own)
        errors, returns = self.errors(met.after) * own, []
        for error in errors.reshape(self._learners, len(self._seen), -1).swapaxes(0, 1):
            self.running = self.DISCOUNT * self.running + error.ravel()
            returns.append(self.running.reshape(self._learners, -1, 1))
        self.returns.add(np.concatenate(returns, 1), own)


class Icm(Curiosity):
    """The error of a forward model, in features that are trained to tell the action.

    The loss is 0.8 of the action's cross-entropy (or squared error) and 0.2 of that surprise.
    """

    saved = ("rng", "nets", "optimiser")

    def widths(self) -> list[list[int]]:
        spec, width = self.spec, self.config.hidden
        return [
            [spec.observation, width],
            [2 * width, width, spec.actions],
            [width + spec.actions, width, width],
        ]

    def surprise(self, met: Transitions, weight: Array | None = None) -> Array:
        encode, inverse, forward = self._nets
        encoding = encode(np.concatenate([met.before, met.after], 1))
        features = np.tanh(encoding[-1])
        now, then = np.split(features, 2, 1)
        forecast = forward(np.concatenate([now, met.action], 2))
        gap = then - forecast[-1]
        if weight is not None:
            forward.backward(forecast, 0.2 * weight[..., None] * gap)
            guess = inverse(np.concatenate([now, then], 2))
            d_guess = 0.8 * weight[..., None] * self._toward(met.action, guess[-1])
            d_features = np.split(inverse.backward(guess, d_guess, onward=True), 2, 2)
            encode.backward(encoding, np.concatenate(d_features, 1) * (1 - features**2))
        return np.einsum("bnh,bnh->bn", gap, gap) / 2

    def _toward(self, action: Array, guess: Array) -> Array:
        """Minus the gradient of the inverse model's loss."""
        if self.spec.controls:
            return 2 * (action - guess)
        policy, logits = Categorical(self.spec.choices), guess.reshape(-1, guess.shape[2])
        taken = action.nonzero()[2].reshape(len(logits), -1) - policy.edges[:-1]
        return policy.gradient(logits, taken, np.ones(len(logits), "f4"), 0.0).reshape(guess.shape)
