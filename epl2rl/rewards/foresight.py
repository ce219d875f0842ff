"""Foresight: a reward for the learned worth of what a visit leaves in memory."""

import numpy as np
from numpy.random import default_rng

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.maths.jit import Array
from epl2rl.rewards.reward import Reward
from epl2rl.rewards.sure_things import SureThings
from epl2rl.tasks import Step
from epl2rl.tasks.recurrence import Recurrence, history
from epl2rl.tasks.rollout import Rollout

MOST_VISITS = 5.0  # that a memory is paid for; by then later visits would have found out anyway
SAMPLE = 100_000  # visits, from which to see how often tasks come back
FADING, GONE = 0.25, 0.5  # shares of the run, between which sure things come to be paid


def visits_to_come(recurrence: Recurrence) -> float:
    """Later visits to the same task, on average: as many as there are earlier ones."""
    lanes = -(-SAMPLE // recurrence.visits)
    ids = np.ascontiguousarray(recurrence.draw(default_rng(0), lanes))
    sightings, _ = history(ids.reshape(recurrence.visits, lanes, -1))
    return min(float(sightings.mean()), MOST_VISITS)


class Foresight(Reward):
    """At a visit's end:  scale * (V(start | memory now) - V(start | memory then)).

    V is the agent's own critic, at the first step of this same visit. It can price a memory only
    once the policy uses memories, so at first the `sure_things` are withheld.
    """

    saved = ("opening", "expected", "sure_things")

    def __init__(self, agent: ActorCritic, scale: float, sure_things: SureThings | None) -> None:
        lanes = agent.recurrent.tape.lanes
        self._agent = agent
        self.scale = scale  # which the collector applies
        self.sure_things = sure_things
        self.opening = np.zeros((lanes, agent.spec.inputs), np.float32)  # a visit's first inputs
        self.expected = np.zeros(lanes)  # and its value then

    def score(self, step: Step) -> Array:
        agent, starting, ending = self._agent, step.before.starting, step.ending
        bonus = np.zeros_like(step.reward)
        if starting.size:
            self.opening[starting] = step.before.inputs[starting]
            self.expected[starting] = agent.value(agent.recurrent.tape.latest().outputs[starting])
        if ending.size:
            opening = agent.prepare(self.opening)
            outputs = agent.recurrent.begin_again(opening, step.before.cue, ending)
            bonus[ending] = agent.value(outputs) - self.expected[ending]
        return bonus

    def learn(self, rollout: Rollout) -> None:
        share = min(1, (GONE - rollout.progress) / (GONE - FADING))
        if self.sure_things and share > 0:
            usual = self.sure_things.usual_rewards(rollout)
            if not self._agent.spec.steps:  # what it pays to go on, or to finish, must stay
                usual -= usual.mean()
            rollout.withheld = np.float32(share) * usual
