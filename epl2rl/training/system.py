"""A stream, an agent and a reward, and the two halves of a training step."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol, TypeAlias

from torch import nn

from epl2rl.agents.agent import Agent
from epl2rl.maths.jit import Array
from epl2rl.nets.recurrent import Recurrent
from epl2rl.rewards.reward import Reward
from epl2rl.rewards.unit import RewardUnit
from epl2rl.runs.state import capture
from epl2rl.tasks import Step, Stream
from epl2rl.tasks.rollout import Rollout
from epl2rl.training.governor import Governor

Watcher: TypeAlias = Callable[[Step, Array], object]  # sees each step, and the reward trained on
ENVIRONMENT = "environment."  # among the weights, the prefix of the task's own statistics


class Update(Protocol):
    """Who learns what from a rollout: `Plain`, `Teaching` or `Shaping`."""

    @property
    def settled(self) -> bool:
        """Whether a checkpoint now would hold everything."""

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]: ...


@dataclass
class Plain:
    """The agent and a bonus each learn on their own. Either may be frozen, and so left out."""

    agent: Agent | None
    reward: Reward | None
    settled = True

    def __call__(self, rollout: Rollout, progress: float) -> dict[str, float]:
        if self.reward:
            rollout.progress = progress
            self.reward.learn(rollout)
        return self.agent.learn(rollout, progress) if self.agent else {}


@dataclass
class System:
    stream: Stream
    agent: Agent
    reward: Reward | None
    update: Update
    rollout_steps: int
    unit: RewardUnit | None = None  # in which the intrinsic reward is
    bonus_weight: float = 1.0  # or else, of a bonus that its critic learns unweighted
    taught: bool = False  # the agent learns from the intrinsic reward alone
    modules: nn.ModuleDict = field(default_factory=nn.ModuleDict)  # all that outlives an epoch
    # The weights that teaching began with.
    untrained: dict[str, Array] = field(default_factory=dict)
    watchers: list[Watcher] = field(default_factory=list)  # for analyses
    task_seconds: float = 0.0
    acting: Governor = field(default_factory=Governor)
    learning: Governor = field(default_factory=Governor)

    saved = ("stream", "agent", "reward", "unit", "untrained")

    @property
    def recurrent(self) -> Recurrent | None:
        """The agent's recurrent network, or else its teacher's."""
        return getattr(self.agent, "recurrent", None) or getattr(self.reward, "recurrent", None)

    def weights(self) -> dict[str, Array]:
        """All that a trained system is made from."""
        statistics = self.stream.task.statistics().items()
        return capture(self.modules) | {ENVIRONMENT + name: value for name, value in statistics}

    def intrinsic(self, step: Step, signal: Array) -> Array:
        return signal if self.taught else signal - step.reward

    def collect(self, *watchers: Watcher) -> Rollout:
        stream, agent, reward = self.stream, self.agent, self.reward
        watchers = (*self.watchers, *watchers)
        agent.begin()
        weight = self.unit.size if self.unit else self.bonus_weight
        if reward:
            reward.begin()
        steps, signals = [], []
        for _ in range(self.rollout_steps):
            action = agent.act(stream.view)
            started = perf_counter()
            step = stream.step(action)
            self.task_seconds += perf_counter() - started
            agent.remember(step)
            signal = step.reward
            if reward:
                bonus = reward.score(step)
                signal = bonus if self.taught else signal + weight * bonus
            agent.observe(step, signal, stream.view)
            for watch in watchers:
                watch(step, signal)
            steps.append(step)
            signals.append(signal)
        rollout = Rollout(steps, signals, stream.view, bonus_weight=weight if reward else 0.0)
        if self.unit:
            self.unit.observe(rollout["reward"] * stream.spec.reward_scale)
        return rollout

    def play_out(self, report: Callable[[Stream], object] | None = None) -> int:
        """Run to the end of the stream's scored visits. Returns the steps, over all lanes."""
        steps = 0
        while not self.stream.finished:
            self.learning(self.update, self.acting(self.collect), 0.0)
            steps += self.rollout_steps * self.stream.lanes
            if report:
                report(self.stream)
        return steps
