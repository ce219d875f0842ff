"""A stream as a Gymnasium `VectorEnv` or `Env`. One Gymnasium episode is one visit."""

from collections.abc import Callable
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from epl2rl.maths.jit import Array
from epl2rl.tasks.stream import Stream, View

MakeStream: TypeAlias = Callable[[int, int], Stream]  # from lanes and a seed
Info: TypeAlias = dict[str, Any]
METADATA = {"render_modes": ["rgb_array"], "render_fps": 8}
BOUND = 1e9


class Visits(VectorEnv[Array, Array, Array]):
    """Observations are what a recurrent agent gets, and with `show_cue` the cue too.

    `info` has the cue and exposure. A reset with a seed starts an epoch anew, with new tasks.
    """

    metadata = METADATA | {"autoreset_mode": AutoresetMode.SAME_STEP}

    def __init__(
        self,
        make: MakeStream,
        num_envs: int,
        show_cue: bool = False,
        render_mode: str | None = None,
    ) -> None:
        self._make, self.num_envs, self._show_cue = make, num_envs, show_cue
        self.stream, self.render_mode = make(num_envs, 0), render_mode
        if self.stream.task.render(0) is None:
            self.metadata, self.render_mode = self.metadata | {"render_modes": []}, None
        self._started, self._every = False, np.ones(num_envs, bool)
        width = self._observe(self.stream.view.inputs, self.stream.view).shape[1]
        self.single_observation_space = gym.spaces.Box(-BOUND, BOUND, (width,))
        spec = self.stream.spec
        self.single_action_space = gym.spaces.Discrete(spec.actions)
        if spec.controls:
            self.single_action_space = gym.spaces.Box(-1, 1, (spec.controls,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def _observe(self, inputs: Array, view: View) -> Array:
        return (
            np.hstack([inputs, view.cue.reshape(len(inputs), -1)])
            if self._show_cue
            else inputs.copy()
        )

    def _info(self, view: View, exposure: Array, mask: Array) -> Info:
        cue = view.cue.reshape(self.num_envs, -1).copy()
        return {"cue": cue, "_cue": mask, "exposure": exposure, "_exposure": mask}

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        """Unseeded and between visits, a lane's epoch goes on, so that tasks recur."""
        chosen = np.asarray((options or {}).get("reset_mask", self._every))
        if chosen.shape != self._every.shape or chosen.dtype != bool:
            raise ValueError(f"reset_mask must be {self.num_envs} booleans; got {chosen!r}")
        some = self._started and not chosen.all()
        if some and seed is not None:
            raise ValueError("all lanes share one seed; with reset_mask, pass none")
        super().reset(seed=seed)
        midway = chosen & ~self.stream.view.fresh
        if some and midway.any():
            if self.stream.task.lockstep:
                raise ValueError("this task's lanes begin their visits together; reset them all")
            self.stream.abandon(midway.nonzero()[0])
        elif seed is not None or not self._started or midway.any():
            self.stream = self._make(self.num_envs, int(self.np_random.integers(2**62)))
        self._started = True
        view = self.stream.view
        info = self._info(view, self.stream.exposure.copy(), chosen.copy())
        return self._observe(view.inputs, view), info

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        stream, action = self.stream, np.asarray(actions)
        if stream.spec.controls:  # they are clipped, as Gymnasium's own environments do
            fits = np.isfinite(action).all()
        else:
            fits = (
                action.dtype.kind in "iu"
                and 0 <= action.min() <= action.max() < stream.spec.actions
            )
        if action.shape != self.action_space.shape or not fits:
            raise ValueError(f"{actions!r} is not in {self.action_space}")
        exposure = stream.exposure.copy()
        step = stream.step(action)
        info = self._info(stream.view, stream.exposure.copy(), self._every)
        ended = step.visit_end.copy()
        if step.ending.size and ended.any():
            info |= {"final_obs": self._observe(step.inputs, step.before), "_final_obs": ended}
            info |= {"final_info": self._info(step.before, exposure, ended), "_final_info": ended}
        return (
            self._observe(stream.view.inputs, stream.view),
            step.reward,
            ended,
            ~self._every,
            info,
        )

    def render(self) -> tuple[Any, ...] | None:
        if self.render_mode:
            return tuple(self.stream.task.render(lane) for lane in range(self.num_envs))
        return None


class Visit(gym.Env[Array, Any]):
    """One lane of `Visits`."""

    metadata = METADATA

    def __init__(
        self, make: MakeStream, show_cue: bool = False, render_mode: str | None = None
    ) -> None:
        self._lane = Visits(make, 1, show_cue, render_mode)
        self.metadata = METADATA | {"render_modes": self._lane.metadata["render_modes"]}
        self.render_mode = self._lane.render_mode
        self.observation_space = self._lane.single_observation_space
        self.action_space = self._lane.single_action_space
        self._final_frame: Any = None  # the lane goes on to its next visit at once

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        seen, info = self._lane.reset(seed=seed)
        self._final_frame = None
        if self.render_mode:
            self._lane.stream.before_reset = self._keep_frame
        return seen[0], _first(info)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, Info]:
        seen, reward, ended, _, info = self._lane.step(np.array([action]))
        if ended[0]:
            seen, info = info["final_obs"], info["final_info"]
        else:
            self._final_frame = None
        return seen[0], float(reward[0]), bool(ended[0]), False, _first(info)

    def _keep_frame(self) -> None:
        self._final_frame = None
        self._final_frame = self.render()

    def render(self) -> Any:
        if self._final_frame is not None:
            return self._final_frame.copy()
        frames = self._lane.render()
        return frames and frames[0]


def _first(info: Info) -> Info:
    return {"cue": info["cue"][0], "exposure": int(info["exposure"][0])}
