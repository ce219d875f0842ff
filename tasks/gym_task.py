"""Any Gymnasium environment as a family of recurring tasks."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.error import Error as GymError
from numpy.random import Generator, default_rng

from epl2rl.maths.jit import Array
from epl2rl.schema import InputError, RunError
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.gym_info import InfoMeasures, Masks
from epl2rl.tasks.spaces import Spaces
from epl2rl.tasks.task import Outcome, Spec, Task
from epl2rl.tasks.wrapper_state import WrapperState

log = logging.getLogger("epl2rl")


class GymTask(Task):
    """An environment for each lane. Its state is a record of each episode so far, to replay."""

    def __init__(
        self,
        config: GymConfig,
        make: Callable[[], Any],
        lanes: int,
        rng: Generator,
        optimum: Callable[[Any], float] | None = None,
        packs: bool = False,
    ) -> None:
        """If it `packs`, large byte images stay bytes, four to a column."""
        self.config = config
        self.rng = rng
        self.distinct = len(config.variants)
        self.envs: list[Any] = []
        with self._blame(InputError), ExitStack() as on_failure:
            on_failure.callback(self.close)
            for _ in range(lanes):
                self.envs.append(make())
            self.spaces = Spaces(self.envs[0], config, packs)
            on_failure.pop_all()
        self.wrappers = [WrapperState(env) for env in self.envs]
        self.spec = Spec(
            observation=self.spaces.observations.width,
            choices=self.spaces.actions.choices,
            controls=self.spaces.actions.controls,
            episodes=config.episodes,
            own_limit=_time_limit(config, self.envs[0]),
            reward_bounds=(-1 / config.reward_scale, 1 / config.reward_scale),
            reward_scale=config.reward_scale,
            one_hots=tuple(self.spaces.observations.one_hots),
            cue=self.spaces.cue_width,
            images=tuple(self.spaces.observations.images),
            packed=tuple(self.spaces.observations.packed),
        )
        self.measures = InfoMeasures(config, lanes, optimum)
        self._masks = Masks(self.envs, self.spec.choices) if config.masks else None
        self.task, self.noise = np.zeros((2, lanes), np.int64)
        # Each lane's episode so far: its wrappers as it began, its actions, and where they led.
        self._began_with: list[dict[str, Array]] = [{} for _ in range(lanes)]
        self._actions = deque[Array]()  # of all lanes, for as long as the oldest episode has lasted
        self._length = np.zeros(lanes, np.int64)
        self._earned = np.zeros(lanes)
        self._latest: list[Any] = [None] * lanes

    @contextmanager
    def _blame(self, kind: type[Exception] = RunError) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            plain = isinstance(error, InputError | RunError | GymError)
            kind = InputError if isinstance(error, InputError) else kind
            raise kind(
                f"environment {self.config.env}: {error if plain else repr(error)}"
            ) from error

    def draw(self, rng: Generator, lanes: int, tasks: int) -> Array:
        return draw_tasks(rng, lanes, tasks, self.distinct)

    def begin(self, lanes: Array, truth: Array, ids: Array) -> None:
        self.task[lanes] = truth

    def reset(self, lanes: Array) -> Array:
        return self.start(lanes, draw_noise(self.rng, len(lanes)))

    def start(self, lanes: Array, noise: Array) -> Array:
        """A reset, with these seeds for all that is not the task."""
        self.noise[lanes] = noise
        with self._blame():
            observation = self.spaces.observations([self._reset(lane) for lane in lanes.tolist()])
        for _ in range(len(self._actions) - self._length.max()):
            self._actions.popleft()
        return observation

    def _reset(self, lane: int) -> Any:
        env = self.envs[lane]
        task = int(self.task[lane])
        noise = int(self.noise[lane])
        self._began_with[lane] = self.wrappers[lane].get()
        config = self.config
        if config.variants:
            seen, info = _reset(env, noise, deepcopy(config.variants[task]))
        elif config.seed_option:
            seen, info = _reset(env, noise, {config.seed_option: task})
        elif config.keep:
            _reset(env, task)
            kept = {name: deepcopy(env.get_wrapper_attr(name)) for name in config.keep}
            seen, info = _reset(env, noise)
            for name, value in kept.items():
                env.set_wrapper_attr(name, value)
        else:
            seen, info = _reset(env, task)
            if config.fresh_noise:
                env.unwrapped.np_random = default_rng(noise)
        self._latest[lane] = seen
        self._length[lane] = 0
        self._earned[lane] = 0
        self.measures.begin(lane, env, info)
        if self._masks:
            self._masks.begin(lane, seen, info)
            self.mask = self._masks.flags
        return seen

    def cue(self, lanes: Array) -> Array | None:
        return self.spaces.cues([self._latest[lane] for lane in lanes])

    def step(self, action: Array) -> Outcome:
        with self._blame():
            results = [env.step(own) for env, own in zip(self.envs, self.spaces.actions(action))]
            if len(results[0]) != 5:
                raise InputError(
                    "its step must give (observation, reward, terminated, truncated, info)"
                )
            seen, rewards, terminated, truncated, infos = zip(*results, strict=True)
            self._latest = list(seen)
            observation = self.spaces.observations(seen)
            reward = _one_each(rewards, np.float32, "reward")
            ended = _one_each(terminated, bool, "terminated flag")
            cut = _one_each(truncated, bool, "truncated flag")
            if not np.isfinite(reward).all():
                raise RunError("it gave a reward that is NaN or infinite")
            self._length += 1
            late = self._length >= self.config.episode_steps
            over = ended | cut | late
            measures = self.measures.step(infos, reward, over)
            if self._masks and self.mask is not None:
                for lane in np.flatnonzero(~over).tolist():
                    self._masks.read(lane, seen[lane], infos[lane])
        self._earned += reward
        self._actions.append(action)
        if self.config.truncation_ends:
            ended |= cut
        return Outcome(observation, reward, ended, truncated=cut | late, measures=measures)

    def render(self, lane: int) -> Array | None:
        with self._blame(InputError), suppress(NotImplementedError):
            return self.envs[lane].render()
        return None

    def statistics(self) -> dict[str, Array]:
        return self.wrappers[0].get()

    def adopt(self, statistics: Mapping[str, Array], frozen: bool) -> None:
        for state in self.wrappers if statistics else ():
            state.adopt(statistics, frozen)

    def state_dict(self) -> dict[str, Any]:
        actions = np.array(self._actions)
        return {
            "rng": self.rng,
            "task": self.task,
            "noise": self.noise,
            "wrappers": self._began_with,
            "taken": [
                actions[-n:, lane] if n else np.zeros(0) for lane, n in enumerate(self._length)
            ],
            "measures": self.measures,
            "earned": self._earned,
            "seen": self.spaces.observations(self._latest),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        if not self.replay(state):
            warn_inexact(self.config.env)

    def replay(self, state: dict[str, Any]) -> bool:
        """Play each lane's saved episode again. Returns whether all went as they had."""
        self.task = state["task"].copy()
        self.noise = state["noise"].copy()
        with self._blame():
            for lane, taken in enumerate(state["taken"]):
                self.wrappers[lane].set(state["wrappers"][lane])
                self._replay(lane, taken)
            self._actions = _side_by_side(state["taken"])
            self.measures.load_state_dict(state["measures"])
            same = self.spaces.observations(self._latest).tobytes() == state["seen"].tobytes()
        return same and not (np.abs(self._earned - state["earned"]) > 0).any()  # NaN: not recorded

    def _replay(self, lane: int, taken: Array) -> None:
        self._reset(lane)
        for action in self.spaces.actions(taken):
            seen, reward, terminated, truncated, info = self.envs[lane].step(action)
            self._latest[lane] = seen
            self._earned[lane] += _one_each([reward], np.float32, "reward")[0]
            if terminated or truncated:  # only where the environment is not deterministic
                self._reset(lane)
            elif self._masks and self.mask is not None:
                self._masks.read(lane, seen, info)
        self._length[lane] = len(taken)

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()


def draw_tasks(rng: Generator, lanes: int, tasks: int, variants: int) -> Array:
    """Each is the number of a variant, or where there are none a seed."""
    if variants:
        return rng.random((lanes, variants)).argsort(1)[:, :tasks]
    return rng.integers(2**31, size=(lanes, tasks))


def draw_noise(rng: Generator, resets: int) -> Array:
    return rng.integers(2**31, size=resets)


def warn_inexact(env: str) -> None:
    log.warning("%s is not deterministic, so this run will not resume exactly.", env)


def _time_limit(config: GymConfig, env: Any) -> int:
    """The environment's or the user's, whichever is less; 0 if neither has set one."""
    limits = [getattr(getattr(env, "spec", None), "max_episode_steps", None)]
    if config.episode_steps != GymConfig.model_fields["episode_steps"].default:
        limits.append(config.episode_steps)
    return min(filter(None, limits), default=0)


def _reset(env: Any, seed: int, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
    given = env.reset(seed=seed) if options is None else env.reset(seed=seed, options=options)
    if not (isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)):
        raise InputError("its reset must give (observation, info), as Gymnasium's does")
    return given


def _side_by_side(taken: list[Array]) -> deque[Array]:
    """Each lane's actions as rows of all lanes', ending together."""
    longest = max(taken, key=len)
    rows = np.zeros((len(longest), len(taken), *longest.shape[1:]), longest.dtype)
    for lane, own in enumerate(taken):
        if len(own):
            rows[-len(own) :, lane] = own
    return deque(rows)


def _one_each(values: Any, kind: type, what: str) -> Array:
    """One number from each lane, though some may come wrapped in an array."""
    try:
        return np.array(values, kind).reshape(len(values))
    except ValueError:
        if any(np.size(value) != 1 for value in values):
            raise InputError(f"its {what} must be one number") from None
        return np.array([np.ravel(value)[0] for value in values], kind)
