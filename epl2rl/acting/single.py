"""The trained agent for one environment."""

from typing import Any

from epl2rl.acting.agents import BatchedAgent
from epl2rl.maths.jit import Array


class Agent:
    """A `BatchedAgent` with one lane, and no lane axis."""

    def __init__(self, batched: BatchedAgent) -> None:
        self._batched = batched
        self.forget = batched.forget
        self.save_memory = batched.save_memory
        self.load_memory = batched.load_memory

    def begin(self, observation: Any, cue: Any = None, *, mask: Any = None) -> Any:
        """A visit starts, and its first action is returned. A cue is a vector or any name."""
        return _only(self._batched.begin([observation], _listed(cue), mask=_listed(mask)))

    def step(
        self,
        observation: Any,
        reward: Any,
        new_episode: bool = False,
        *,
        final_observation: Any = None,
        truncated: bool = False,
        mask: Any = None,
    ) -> Any:
        """What the last action led to. With `new_episode`, the observation is the reset's."""
        actions = self._batched.step(
            [observation],
            [reward],
            new_episode,
            final_observation=_listed(final_observation),
            truncated=truncated,
            mask=_listed(mask),
        )
        return _only(actions)

    def end(self, observation: Any, reward: Any, *, truncated: bool = False) -> None:
        """The visit is over, and is remembered."""
        self._batched.end([observation], [reward], truncated=truncated)


def _listed(given: Any) -> list[Any] | None:
    return None if given is None else [given]


def _only(actions: Array) -> Any:
    return actions[0].item() if actions.ndim == 1 and actions.dtype.kind == "i" else actions[0]
