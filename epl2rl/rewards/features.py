"""What the reward network sees, and the features of a transition that it puts a price on."""

from typing import NamedTuple

import numpy as np

from epl2rl.maths.jit import Array, kernel
from epl2rl.tasks import Spec
from epl2rl.tasks.inputs import Columns

U = np.uint64  # an index that needs no check for being negative


class Seen(NamedTuple):
    """Where each of the network's inputs starts. The observation comes first."""

    action: int  # of no width unless it is shown
    final_observation: int  # of an episode that has just ended
    reward: int
    episode_end: int
    progress: int
    width: int


class Features(NamedTuple):
    """Where each feature of a transition starts. The next observation comes first."""

    action: int  # of no width unless it is shown
    one: int
    observation: int  # those before this also predict the extrinsic reward
    reward: int
    episode_end: int
    novelty: int
    width: int

    @property
    def outputs(self) -> int:
        """The network gives the reward's coefficients, the prediction's, and then the value."""
        return self.width + self.observation + 1


def layouts(spec: Spec, sees_action: bool) -> tuple[Seen, Features]:
    after_action = spec.observation + (spec.actions if sees_action else 0)
    after_both = after_action + spec.observation
    seen = Seen(
        action=spec.observation,
        final_observation=after_action,
        reward=after_both,
        episode_end=after_both + 1,
        progress=after_both + 2,
        width=after_both + 3,
    )
    features = Features(
        action=spec.observation,
        one=after_action,
        observation=after_action + 1,
        reward=after_both + 1,
        episode_end=after_both + 2,
        novelty=after_both + 3,
        width=after_both + 4,
    )
    return seen, features


@kernel
def network_inputs(
    seen: Seen, columns: Columns, inputs: Array, final: Array, history: bool
) -> Array:
    """From the agent's `inputs`, and the `final` ones before any reset. Without `history` it sees
    the observation alone."""
    rows = np.zeros((len(inputs), seen.width), np.float32)
    for b in range(len(inputs)):
        for i in range(U(seen.final_observation if history else seen.action)):
            rows[b, i] = inputs[b, i]
        if history:
            rows[b, seen.reward] = inputs[b, columns.reward]
            rows[b, seen.episode_end] = inputs[b, columns.episode_end]
            rows[b, seen.progress] = inputs[b, columns.progress]
            if inputs[b, columns.episode_end]:
                for i in range(columns.action):
                    rows[b, seen.final_observation + i] = final[b, i]
    return rows


@kernel
def price(
    at: Features, columns: Columns, outputs: Array, before: Array, after: Array, novelty: Array
) -> tuple[Array, Array]:
    """Each lane's features, and their product with the coefficients in its `outputs`."""
    features = np.empty((len(before), at.width), np.float32)
    product = np.empty(len(before), outputs.dtype)
    for b in range(len(before)):
        for i in range(U(at.one)):
            features[b, i] = after[b, i]
        features[b, at.one] = 1
        for i in range(U(columns.action)):
            features[b, U(at.observation) + i] = before[b, i]
        features[b, at.reward] = after[b, columns.reward]
        features[b, at.episode_end] = after[b, columns.episode_end]
        features[b, at.novelty] = novelty[b]
        total = outputs.dtype.type(0)
        for i in range(U(at.width)):
            total += features[b, i] * outputs[b, i]
        product[b] = total
    return features, product
