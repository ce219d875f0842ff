"""The inner learner of Zheng et al. (2020): an actor-critic per lane, with differentiable steps."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from epl2rl.agents import learner_kernels as kernels
from epl2rl.agents.learner_kernels import ACTIVITY, Row, Rule
from epl2rl.agents.learner_network import Shape
from epl2rl.agents.restarting import RecallingConfig, Restarting
from epl2rl.maths.jit import Array, Settled
from epl2rl.maths.policies import Categorical
from epl2rl.schema import RunError
from epl2rl.tasks import Spec, Step, View

MOST_FEATURES = 31  # that are on at once


class LearnerConfig(RecallingConfig):
    """An actor-critic that starts anew on each visit, and that a learned reward can teach."""

    kind: Literal["actor-critic"] = "actor-critic"
    hidden: int = Field(0, ge=0, le=1024)
    """Hidden units beside the linear path from the observation. 0 is a table over states."""
    step_size: PositiveFloat = 2.0
    """Step size of the actor."""
    critic_step: NonNegativeFloat = 0.0
    """Step size of the critic. With 0 the learner is REINFORCE."""
    entropy: NonNegativeFloat = 0.0
    """Weight of the entropy bonus."""
    discount: float = Field(0.9, ge=0, le=1)
    """Discount of the learner's return."""
    objective: Literal["episode", "visit"] = "episode"
    """Whether that return stops at the end of an episode."""
    update_every: int = Field(4, ge=1, le=1000)
    """Steps between updates; the end of an episode also brings one."""
    rollout: PositiveInt = 20
    """Steps through which the meta-gradient flows."""

    def rollout_steps(self, spec: Spec) -> int:
        return self.rollout


class Learner(Restarting):
    """Its log has a row for each step of the rollout, after those still waiting for an update."""

    saved = (*Restarting.saved, "waiting", "log", "active", "t")

    def __init__(
        self,
        config: LearnerConfig,
        spec: Spec,
        lanes: int,
        rng: Generator,
        dtype: type = np.float32,
    ) -> None:
        super().__init__(lanes, rng)
        self.config = config
        self._policy = Categorical(spec.choices)
        self._shape = shape = Shape(
            features=spec.observation if config.hidden else spec.states,
            outputs=spec.actions + 1,
            hidden=config.hidden,
        )
        self._rule = Rule(
            shape=shape,
            at=Row.of(shape),
            step_size=config.step_size,
            critic_step=config.critic_step,
            entropy=config.entropy,
            discount=config.discount,
            every=config.update_every,
        )
        width = shape.outputs + shape.hidden
        size = shape.features * width + shape.hidden * shape.outputs
        self.knowledge = np.zeros((lanes, size), dtype)
        self.waiting = np.zeros(lanes, np.int64)
        self.t = self._carried = config.update_every - 1
        rows = self._carried + config.rollout
        self.log: Array = np.zeros((lanes, rows, self._rule.at.width), dtype)
        most = MOST_FEATURES if config.hidden else 1
        self.active = np.zeros((lanes, rows, 2, 1 + most), np.uint16)
        self._scratch: Array = np.zeros(width, dtype)
        self._act = Settled(kernels.act)
        self._no_state = np.zeros(lanes, np.int64)

    def begin(self) -> None:
        for record in (self.log, self.active):
            record[:, : self._carried] = record[:, self.t - self._carried : self.t]
        self.t = self._carried

    def restart(self, lanes: Array) -> None:
        features, outputs, hidden = self._shape
        self.knowledge[lanes] = 0
        if hidden:
            first = 0.3 * self.rng.standard_normal((len(lanes), features, outputs + hidden), "f4")
            first[..., :outputs] = 0
            self.knowledge[lanes, : first[0].size] = first.reshape(len(lanes), -1)

    def _state(self, seen: View | Step) -> Array:
        return self._no_state if seen.state is None else seen.state

    def choose(self, view: View) -> Array:
        state = self._state(view)
        self._act.call(
            self._shape, self.knowledge, view.inputs, state, self.log, self.active, self.t
        )
        return self._policy.sample(self.log[:, self.t, ACTIVITY:], self.rng)

    def update(self, step: Step, signal: Array, view: View) -> None:
        by_episode = self.config.objective == "episode"
        reached = step if by_episode else view
        finite = kernels.update(
            rule=self._rule,
            weights=self.knowledge,
            inputs=reached.inputs,
            state=self._state(reached),
            action=step.action,
            signal=signal,
            return_ends=step.terminated if by_episode else step.visit_end,
            episode_end=step.episode_end,
            waiting=self.waiting,
            log=self.log,
            active=self.active,
            t=self.t,
            scratch=self._scratch,
        )
        if not finite:
            raise RunError("the learner diverged; lower agent.step_size or agent.critic_step")
        self.t += 1

    def signal_gradient(
        self, action: Array, advantage: Array, ends: Array, entropy: float
    ) -> Array:
        """The meta-gradient: d(sum of advantage * log pi + entropy * H) / d(signal), all [T, B].

        It flows through this rollout's updates, and stops at the `ends` of visits.
        """
        outputs = self.log[:, self._carried :, ACTIVITY : ACTIVITY + self._shape.outputs]
        rows = outputs.swapaxes(0, 1).reshape(action.size, -1)
        d_outputs = self._policy.gradient(rows, action.ravel(), advantage.ravel(), entropy)
        d_outputs = d_outputs.reshape(*action.shape, -1)
        return kernels.pull_back(self._rule, self.knowledge, self.log, self.active, d_outputs, ends)
