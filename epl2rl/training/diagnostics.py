"""The signs of how learning is going, averaged between rows of metrics."""

from collections.abc import Mapping

import numpy as np
import torch

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.losses import Outputs, numbers
from epl2rl.maths.jit import Array
from epl2rl.maths.policies import Gaussian
from epl2rl.nets.network import Unrolled
from epl2rl.tasks import Step
from epl2rl.training.system import System

EVERY = 17  # rollouts to each that is examined: a prime, so as not to keep step with epochs
REPLAYED = 8  # lanes on which PPO's KL and clip fraction are measured
SATURATED = 2.5  # beyond this, the slope of tanh is under 0.03


def is_examined(rollout: int, in_a_row: int) -> bool:
    """At least one rollout in each row of metrics is, at a place that moves from row to row."""
    if in_a_row >= EVERY:
        return (rollout + 1) % EVERY == 0
    return (rollout + 1 + rollout // in_a_row) % in_a_row == 0


class Diagnostics:
    saved = ("sums", "counts")

    def __init__(self) -> None:
        self.sums: dict[str, float] = {}
        self.counts: dict[str, int] = {}

    def add(self, figures: Mapping[str, float], count: int = 1) -> None:
        for name, value in figures.items():
            self.sums[name] = self.sums.get(name, 0.0) + count * value
            self.counts[name] = self.counts.get(name, 0) + count

    def take(self) -> dict[str, float]:
        """The means since this was last called."""
        means = {name: total / self.counts[name] for name, total in self.sums.items()}
        self.sums = {}
        self.counts = {}
        return means

    def watch(self, system: System, step: Step, signal: Array) -> None:
        """One step of a rollout that is examined."""
        if system.reward:
            self.add({"intrinsic_size": float(np.abs(system.intrinsic(step, signal)).mean())})
        if recurrent := system.recurrent:
            _, _, cell, gates = recurrent.tape.latest()
            self.add({"saturated": np.count_nonzero(np.abs(cell) > SATURATED) / cell.size})
            if gates is not None:
                self.add({"gate": float(gates.mean())})

    def after_update(self, system: System, examined: bool) -> None:
        if system.recurrent and (memory := system.recurrent.memory).reads:
            self.add({"hit_rate": memory.hits / memory.reads}, count=memory.reads)
        if examined and isinstance(system.agent, ActorCritic):
            self.add(_of_update(system.agent))


@torch.no_grad()
def _of_update(agent: ActorCritic) -> dict[str, float]:
    """Of the rollout just learned from. PPO's KL and clip fraction are after the update."""
    batch, tape = agent.learned_from, agent.recurrent.tape
    if batch is None:
        return {}
    outputs = tape.network.tensor(tape.outputs.copy())
    outputs[..., agent.heads.values] = batch.values
    acted = Outputs(Unrolled(hidden=torch.empty(0), outputs=outputs), agent.heads)
    metrics = dict(agent.loss(acted, batch)[1])
    spread = batch.returns[..., 0].var(correction=0)
    unexplained = (batch.returns - batch.values)[..., 0].var(correction=0)
    metrics["explained_variance"] = 1 - unexplained / spread if spread else 0.0
    if isinstance(agent.policy, Gaussian):
        metrics["action_deviation"] = outputs[..., agent.policy.log_deviations].exp().mean()
    if agent.config.algorithm == "ppo":
        lanes = np.arange(min(tape.lanes, REPLAYED))
        with tape.network.buffers_kept():
            now = Outputs(agent.recurrent.replay(tape.record(), lanes), agent.heads)
        after = agent.loss(now, batch.of(lanes))[1]
        metrics |= {name: after[name] for name in ("kl", "clip_fraction")}
    return numbers(metrics)
