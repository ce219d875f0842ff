"""Bonuses for prediction error: RND (Burda et al. 2018) and ICM (Pathak et al. 2017)."""

from abc import abstractmethod
from typing import cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from epl2rl.maths.jit import Array
from epl2rl.nets.adam import Adam
from epl2rl.nets.encoders import LaneMLP
from epl2rl.rewards.reward import CuriosityConfig, Reward
from epl2rl.tasks import Spec, Step
from epl2rl.tasks.rollout import Rollout, Transitions


class Moments:
    """A running mean and deviation for each learner, of rows [learners, N, width]."""

    def __init__(self, learners: int, width: int) -> None:
        self.count = np.zeros((learners, 1, 1))
        self.mean, self.spread = np.zeros((2, learners, 1, width))

    def add(self, rows: Array) -> None:
        self.count += rows.shape[1]
        before = rows - self.mean
        self.mean += before.sum(1, keepdims=True) / self.count
        self.spread += (before * (rows - self.mean)).sum(1, keepdims=True)

    def deviation(self) -> Array:
        """Shrunk toward 1 by one pseudo-observation, so that it is sane from the first step."""
        return np.sqrt((self.spread + 1) / (self.count + 1))

    def reset(self, learners: Array) -> None:
        self.count[learners] = self.mean[learners] = self.spread[learners] = 0


class Curiosity(Reward):
    """One set of networks for all lanes, or one for each lane that restarts with its learner."""

    def __init__(
        self, config: CuriosityConfig, spec: Spec, lanes: int, restarts: bool, rng: Generator
    ) -> None:
        self.config, self.spec, self.restarts, self.rng = config, spec, restarts, rng
        self._learners = lanes if restarts else 1
        self.nets = nn.ModuleList(LaneMLP(self._learners, widths, rng) for widths in self.widths())
        self.optimiser = Adam(self.nets.parameters(), np.inf, self._learners)
        self.deferred = False  # set for an agent that calls `train` on what it replays
        self._seen: list[Transitions] = []

    @abstractmethod
    def widths(self) -> list[list[int]]:
        """The layers of each network."""

    @abstractmethod
    def errors(self, before: Tensor, action: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        """The surprise and the loss of each transition."""

    def bonus(self, transitions: Transitions) -> Array:
        with torch.no_grad():
            return (
                self.config.scale * self.errors(*map(torch.from_numpy, transitions[:3]))[0].numpy()
            )

    def restart(self, lanes: Array) -> None:
        self.optimiser.reset(lanes)
        for net in self.nets:
            cast(LaneMLP, net).reset(lanes, self.rng)

    def begin(self) -> None:
        self._seen = []

    def score(self, step: Step) -> Array:
        if self.restarts and step.before.reading.size:
            self.restart(step.before.reading)
        seen, acted = self.spec.observation, self.spec.observation + self.spec.actions
        parts = step.before.inputs[:, :seen], step.inputs[:, seen:acted], step.inputs[:, :seen]
        self._seen.append(Transitions(*(x.reshape(self._learners, -1, x.shape[1]) for x in parts)))
        return 0 * step.reward if self.deferred else self.bonus(self._seen[-1]).ravel()

    def learn(self, rollout: Rollout) -> None:
        met = Transitions(*(np.concatenate(part, 1) for part in [*zip(*self._seen)][:3]))
        self.track(met)
        if not self.deferred:
            self.train(met)

    def track(self, met: Transitions) -> None:
        """Keep any running statistics of a rollout's transitions, which are in order of time."""

    def train(self, transitions: Transitions) -> Array:
        """One step of the networks. Returns the bonuses from before it."""
        surprise, loss = self.errors(*map(torch.from_numpy, transitions[:3]))
        loss.backward(torch.full_like(loss, -1 / loss.shape[1]))
        self.optimiser.step(self.config.learning_rate)
        return self.config.scale * surprise.numpy(force=True)


class Rnd(Curiosity):
    """The error of a predictor of a fixed random network, over the deviation of its return."""

    saved = ("rng", "nets", "optimiser", "observed", "returns", "running")
    DISCOUNT = 0.99

    def __init__(
        self, config: CuriosityConfig, spec: Spec, lanes: int, restarts: bool, rng: Generator
    ) -> None:
        super().__init__(config, spec, lanes, restarts, rng)
        self._target, self._predictor = self.nets[0].requires_grad_(False), self.nets[1]
        self.optimiser = Adam(self._predictor.parameters(), np.inf, self._learners)
        self.observed = Moments(self._learners, spec.observation)
        self.returns, self.running = Moments(self._learners, 1), np.zeros(lanes)

    def widths(self) -> list[list[int]]:
        return 2 * [[self.spec.observation, self.config.hidden, self.config.hidden]]

    def errors(self, before: Tensor, action: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        mean, deviation = self.observed.mean.astype("f4"), self.observed.deviation().astype("f4")
        x = torch.from_numpy(((after.numpy() - mean) / deviation).clip(-5, 5))
        error = (self._predictor(x) - self._target(x)).square().mean(-1)
        return error / torch.from_numpy(self.returns.deviation()[..., 0].astype("f4")), error

    def restart(self, lanes: Array) -> None:
        super().restart(lanes)
        self.observed.reset(lanes)
        self.returns.reset(lanes)
        self.running[lanes] = 0

    @torch.no_grad()
    def track(self, met: Transitions) -> None:
        self.observed.add(met.after)
        errors, returns = self.errors(*map(torch.from_numpy, met[:3]))[1].numpy(), []
        for error in np.split(errors, errors.size // len(self.running), 1):  # step by step
            self.running = self.DISCOUNT * self.running + error.ravel()
            returns.append(self.running.reshape(self._learners, -1, 1))
        self.returns.add(np.concatenate(returns, 1))


class Icm(Curiosity):
    """The error of a forward model, in features that are trained to tell the action."""

    saved = ("rng", "nets", "optimiser")

    def widths(self) -> list[list[int]]:
        spec, width = self.spec, self.config.hidden
        return [
            [spec.observation, width],
            [2 * width, width, spec.actions],
            [width + spec.actions, width, width],
        ]

    def errors(self, before: Tensor, action: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
        encode, inverse, forward = self.nets
        now, then = encode(before).tanh(), encode(after).tanh()
        surprise = (forward(torch.cat([now.detach(), action], -1)) - then.detach()).square().sum(
            -1
        ) / 2
        if not torch.is_grad_enabled():
            return surprise, surprise
        guess = inverse(torch.cat([now, then], -1))
        if self.spec.controls:
            mistake = (guess - action).square().sum(-1)
        else:
            parts = [part.log_softmax(-1) for part in guess.split(self.spec.choices, -1)]
            mistake = -(torch.cat(parts, -1) * action).sum(-1)
        return surprise, 0.8 * mistake + 0.2 * surprise
