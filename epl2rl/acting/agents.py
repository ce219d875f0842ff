"""The agent of training and evaluation, told what happens by its user instead of by a stream."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import default_rng

from epl2rl.acting.names import Names
from epl2rl.acting.translation import Translation
from epl2rl.build.actor import build_actor
from epl2rl.build.memory import Arena, build_dictionary
from epl2rl.build.stream import Weights, build_cues, build_task
from epl2rl.build.system import load_weights
from epl2rl.config import Config
from epl2rl.maths.jit import Array
from epl2rl.memory import DND
from epl2rl.nets.kernels import count_shards
from epl2rl.nets.memory_policy import Sight
from epl2rl.runs.checkpoint import read_checkpoint, write_checkpoint
from epl2rl.runs.files import replacing
from epl2rl.runs.state import capture, restore
from epl2rl.schema import InputError, RunError
from epl2rl.tasks import Step, View
from epl2rl.tasks.gym_task import GymTask
from epl2rl.tasks.inputs import Inputs
from epl2rl.tasks.stream import NOBODY
from epl2rl.training.governor import Governor
from epl2rl.training.threads import thread_count


class BatchedAgent:
    """Each lane has its own visit and its own memory.

    Arguments have a row for each lane, or for each of `lanes` (numbers in ascending order, or a
    flag for each), and then the other lanes wait. `mask` gives the actions that are allowed.
    """

    def __init__(
        self, config: Config, weights: Weights, lanes: int, greedy: bool, seed: int
    ) -> None:
        with closing(build_task(config.task, 1, default_rng(0))) as task:
            self._arena = Arena(task.spec, build_cues(config, task, False, weights), lanes)
            if isinstance(task, GymTask):
                task.reset(np.arange(1))  # which shows whether it has masks
        spec = task.spec
        self.lanes = lanes
        self._config = config
        self._translation = Translation(task)
        self._actor, modules = build_actor(config, self._arena, default_rng(seed), learns=False)
        load_weights(modules, weights)
        self._actor.greedy = greedy
        self._recurrent = self._actor.recurrent
        self._recurrent.begin()  # which takes up the weights
        self._memory = self._recurrent.memory
        self._governor = Governor(thread_count(config) if count_shards(lanes) > 1 else 1)
        self._names = Names(self._arena.cues.width)
        self._inputs = Inputs(spec, lanes)
        self._bootstraps = not getattr(config.task, "truncation_ends", False)
        self._needs_a_cue = config.uses_cue and config.task.cue != "absent"
        self._network_mark = _digest(weights)
        self._unbroken = spec.trials or config.spans_epoch

        self._rows = np.zeros((lanes, spec.inputs), np.float32)
        self._cue = np.zeros((lanes, config.task.parts, self._names.width), np.float32)
        self._action = self._actor.choose(np.zeros((lanes, self._actor.policy.width), np.float32))
        self._visiting = np.zeros(lanes, bool)
        self._continuing = np.zeros(lanes, bool)  # its state outlives a visit

    def begin(
        self, observation: Any, cue: Any = None, *, mask: Any = None, lanes: Any = None
    ) -> Array:
        """Visits start, and their first actions are returned. A cue is a vector or any name."""
        lanes = self._chosen(lanes)
        given = self._translation.rows(observation, len(lanes))
        seen = self._translation.observations(given)
        self._cue[lanes] = self._cues(cue, given)
        fresh = self._flags(lanes) & ~self._continuing
        self._inputs.begin_visits(self._rows, lanes)
        self._inputs.begin_episodes(self._rows, lanes, seen, fresh)
        self._visiting[lanes] = True
        return self._act(lanes, lanes, fresh, self._translation.masks(given, mask))

    def step(
        self,
        observation: Any,
        reward: Any,
        new_episode: Any = False,
        *,
        final_observation: Any = None,
        truncated: Any = False,
        mask: Any = None,
        lanes: Any = None,
    ) -> Array:
        """What the last actions led to. With `new_episode`, the observation is a reset's."""
        lanes = self._chosen(lanes)
        given = self._translation.rows(observation, len(lanes))
        allowed = self._translation.masks(given, mask)
        final = given
        if final_observation is not None:
            final = self._translation.rows(final_observation, len(lanes))
        seen = self._observe(lanes, final, reward, new_episode, truncated, visit_over=False)
        if final is not given:
            seen = self._translation.observations(given)
        again = self._rows[lanes, self._inputs.columns.episode_end] > 0
        self._inputs.begin_episodes(self._rows, lanes[again], seen[again], self._flags(NOBODY))
        return self._act(lanes, NOBODY, self._flags(NOBODY), allowed)

    def end(
        self, observation: Any, reward: Any, *, truncated: Any = False, lanes: Any = None
    ) -> None:
        """The visits are over, and are remembered."""
        lanes = self._chosen(lanes)
        given = self._translation.rows(observation, len(lanes))
        self._observe(lanes, given, reward, episode_end=True, truncated=truncated, visit_over=True)
        self._visiting[lanes] = False
        self._continuing[lanes] = self._unbroken

    def forget(self, *, lanes: Any = None) -> None:
        """Empty the memory."""
        lanes = self._chosen(lanes)
        self._memory.forget(lanes)
        self._continuing[lanes] = False

    def save_memory(self, path: str | Path) -> None:
        dictionary = self._dictionary()
        state = {
            "memory": dictionary.get_extra_state(),
            "names": list(self._names.codes.items()),
            "weights": self._network_mark,
        }
        with replacing(Path(path)) as file:
            write_checkpoint(file, capture(state))

    def load_memory(self, path: str | Path) -> None:
        """Replace the memory with one that an agent of the same run, with as many lanes, saved."""
        own = self._dictionary()
        try:
            saved = read_checkpoint(Path(path))
            lanes, capacity = len(saved["memory"]["index.sizes"]), int(saved["memory"]["capacity"])
        except (RunError, KeyError) as error:
            raise InputError(f"{path} is not a saved memory: {error}") from error
        if lanes != self.lanes:
            raise InputError(f"{path} is the memory of {lanes} lanes, and there are {self.lanes}")
        if saved.get("weights") != self._network_mark:
            raise InputError(f"{path} is the memory of another run's agent")
        loaded = self._empty_dictionary(capacity)
        restore(loaded, capture(own) | {"_extra_state": saved["memory"]})
        wanted = self._config.memory.capacity or capacity
        if loaded.sizes.max() > wanted:
            raise InputError(f"{path} has {loaded.sizes.max()} entries, past memory.capacity")
        if wanted != capacity:
            loaded = self._resized(loaded, wanted)
        self._memory.memory = self._memory.dictionary = loaded
        self._names.load(dict(saved["names"]))

    def _dictionary(self) -> DND:
        if self._memory.dictionary is None:
            raise InputError("this agent has no memory of visits")
        return self._memory.dictionary

    def _empty_dictionary(self, capacity: int) -> DND:
        memory = self._config.memory.model_copy(update={"capacity": capacity})
        config = self._config.model_copy(update={"memory": memory})
        hidden = self._recurrent.network.hidden
        return build_dictionary(config, self._arena, hidden, memory.learned_keys)

    def _make_room(self) -> None:
        """Unless a capacity was set, nothing is ever evicted: training's epochs always fitted."""
        old = self._memory.dictionary
        if old is None or self._config.memory.capacity:
            return
        if old.sizes.max() + self._config.task.parts > old.capacity:
            self._memory.memory = self._memory.dictionary = self._resized(old, 2 * old.capacity)

    def _resized(self, old: DND, capacity: int) -> DND:
        new = self._empty_dictionary(capacity)
        if old.encoder is not None and new.encoder is not None:
            new.encoder.load_state_dict(old.encoder.state_dict())
        lanes, slots = np.nonzero(np.arange(old.capacity) < old.sizes[:, None])
        new.store(old.cues[lanes, slots], old.values[lanes, slots], lanes)
        return new

    def _chosen(self, lanes: Any) -> Array:
        every = np.arange(self.lanes)
        if lanes is None:
            return every
        lanes = np.asarray(lanes)
        if lanes.dtype == bool and lanes.shape == every.shape:
            return every[lanes]
        if lanes.dtype == bool or not np.array_equal(lanes, np.intersect1d(lanes, every)):
            raise InputError(f"lanes is a flag for each, or ascending numbers below {self.lanes}")
        return lanes.astype(np.int64)

    def _flags(self, lanes: Array) -> Array:
        flags = np.zeros(self.lanes, bool)
        flags[lanes] = True
        return flags

    def _cues(self, cue: Any, observations: Sequence[Any]) -> Array | float:
        if not len(observations) or not self._needs_a_cue:
            return 0.0
        if cue is None:
            own = self._translation.cues(observations)
            if own is None:
                raise InputError("this agent knows a task by its cue: pass a vector or any name")
            return own[:, None]
        if isinstance(cue, str) or not hasattr(cue, "__len__") or len(cue) != len(observations):
            raise InputError(f"give a cue for each of the {len(observations)} lanes")
        return np.array([self._names.vectors(own, self._config.task.parts) for own in cue])

    def _observe(
        self,
        lanes: Array,
        given: Sequence[Any],
        reward: Any,
        episode_end: Any,
        truncated: Any,
        visit_over: bool,
    ) -> Array:
        """Assemble these lanes' inputs, and write any memories. Returns their observations."""
        if not self._visiting[lanes].all():
            raise InputError("no visit is under way; call begin first")
        seen = self._translation.observations(given)
        reward = np.array(reward, np.float32).ravel()
        ended = np.array(episode_end, bool).ravel()
        cut = np.array(truncated, bool).ravel()
        if len(reward) != len(lanes) or {len(ended), len(cut)} - {1, len(lanes)}:
            raise InputError(f"give a reward, and any flag, for each of the {len(lanes)} lanes")
        if not np.isfinite(reward).all():
            raise InputError("a reward is NaN or infinite")
        ended = np.broadcast_to(ended, len(lanes)).copy()
        before = View(self._rows, None, self._cue, self._flags(NOBODY), NOBODY)
        self._rows = self._rows.copy()
        self._rows[lanes] = self._inputs.after_step(lanes, seen, self._action[lanes], reward, ended)
        if seen.shape[1] == self._rows.shape[1]:  # a Gymnasium view has assembled them already
            self._rows[lanes] = seen
            ended = seen[:, self._inputs.columns.episode_end] > 0
        if visit_over or self._memory.rule is not None:
            rewards = np.zeros(self.lanes, np.float32)
            rewards[lanes] = reward
            ending = lanes if visit_over else NOBODY
            step = Step(
                before=before,
                action=self._action,
                reward=rewards,
                inputs=self._rows,
                state=None,
                terminated=self._flags(lanes[ended & ~(cut & self._bootstraps)]),
                truncated=self._flags(lanes[ended & cut]),
                going_on=self._inputs.as_if_going_on(self._rows, lanes[ended]),
                episode_end=self._flags(lanes[ended]),
                visit_end=self._flags(ending),
                ending=ending,
                epoch_ending=NOBODY,
            )
            self._make_room()
            self._recurrent.write(
                self._actor.outcome(step),
                self._cue,
                np.intersect1d(self._memory.writers(step), lanes),
            )
        return seen

    def _act(self, lanes: Array, starting: Array, fresh: Array, allowed: Array | None) -> Array:
        if lanes.size:
            inputs = self._actor.prepare(self._rows)
            if starting.size or self._memory.every_step:
                self._memory.begin()
                self._memory.read(Sight(inputs, self._cue, lanes, starting), t=0)
            taken = self._governor(self._recurrent.peek, inputs, lanes, fresh)
            self._recurrent.tape.put(lanes, taken.carry)
            self._action[lanes] = self._actor.choose(taken.outputs, allowed)
        return self._translation.actions(self._action[lanes])


def _digest(weights: Weights) -> str:
    return hashlib.sha256(b"".join(weights[name].tobytes() for name in sorted(weights))).hexdigest()
