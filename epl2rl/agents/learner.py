"""The inner learner of Zheng et al. (2020): an actor-critic per lane, with differentiable steps."""

from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from epl2rl.agents import learner_kernels as kernels
from epl2rl.agents.restarting import RecallingConfig, Restarting
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Categorical
from epl2rl.schema import RunError
from epl2rl.tasks import Spec, Step, View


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
    """Weights are `first` [B, features, outputs + hidden] and `second` [B, hidden, outputs].

    The log has a row for each step of the rollout, after those still waiting for an update.
    """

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
        self.config, self._spec, self._policy = config, spec, Categorical(spec.choices)
        features, outputs = spec.observation if config.hidden else spec.states, spec.actions + 1
        self._shape = features, outputs, config.hidden
        size = features * (outputs + config.hidden) + config.hidden * outputs
        self.knowledge, self.waiting = np.zeros((lanes, size), dtype), np.zeros(lanes, np.int64)
        self.t = self._carried = config.update_every - 1
        rows = self._carried + config.rollout
        self.log: Array = np.zeros((lanes, rows, kernels.log_width(outputs, config.hidden)), dtype)
        self.active = np.zeros((lanes, rows, 2, 32 if config.hidden else 2), np.uint16)
        rates = config.step_size, config.critic_step, config.entropy, config.discount
        self._rates = (*rates, float(config.update_every))
        self._scratch: Array = np.zeros((config.update_every + 2, outputs + config.hidden), dtype)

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

    def _features(self, inputs: Array, state: Array | None) -> tuple[Array, Array]:
        return inputs, self.waiting[:0] if self.config.hidden or state is None else state

    def choose(self, view: View) -> Array:
        seen = self._features(view.inputs, view.state)
        kernels.act(self.knowledge, self._shape, *seen, self.log, self.active, self.t)
        return self._policy.sample(self.log[:, self.t, kernels.HEADER :], self.rng)

    def update(self, step: Step, signal: Array, view: View) -> None:
        if self.config.objective == "episode":
            seen, over = self._features(step.inputs, step.state), step.terminated
        else:
            seen, over = self._features(view.inputs, view.state), step.visit_end
        finite = kernels.update(
            *(self.knowledge, self._shape, self._rates, *seen, step.action, signal, over),
            *(step.episode_end, self.waiting, self.log, self.active, self.t, self._scratch[0]),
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
        logits = self.log[:, self._carried :, kernels.HEADER :][..., : self._shape[1]]
        flat = logits.swapaxes(0, 1).reshape(action.size, -1)
        direct = self._policy.gradient(flat, action.ravel(), advantage.ravel(), entropy)
        direct = direct.reshape(*action.shape, -1)
        adjoint, result = np.empty_like(self.knowledge[0]), np.zeros(action.shape, direct.dtype)
        kernels.pull_back(
            *(self.knowledge, self._shape, self._rates, self.log, self.active, direct, ends),
            *(adjoint, adjoint[: self._shape[1] * self._shape[2]].copy(), self._scratch, result),
        )
        return result
