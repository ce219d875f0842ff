"""Importing this registers each preset's task with Gymnasium, as epl2rl/PRESET-v0.

gym.make("epl2rl.envs:epl2rl/barcode-v0", task={"arms": 5})
gym.make_vec("epl2rl/water-maze-v0", num_envs=256)
"""

from typing import Any

import gymnasium as gym

from epl2rl.build import build_stream
from epl2rl.presets import PRESETS, describe
from epl2rl.sources import resolve
from epl2rl.tasks.gym_views import MakeStream, Visit, Visits

IDS = {f"epl2rl/{name}-v0": name for name in describe(PRESETS) if name != "gym"}


def _streams(preset: str, task: dict[str, Any] | None) -> MakeStream:
    config = resolve(preset, {"task": task or {}, "steps": 0})
    return lambda lanes, seed: build_stream(
        config.model_copy(update={"lanes": lanes, "seed": seed})
    )


class PresetEnv(Visit):
    """A class, since Gymnasium reads the render modes off its entry point."""

    def __init__(self, preset: str, task: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(_streams(preset, task), **options)


def vector(
    preset: str, num_envs: int, task: dict[str, Any] | None = None, **options: Any
) -> Visits:
    return Visits(_streams(preset, task), num_envs, **options)


for _id, _preset in IDS.items():
    gym.register(
        _id,
        f"{__name__}:PresetEnv",
        vector_entry_point=f"{__name__}:vector",
        kwargs={"preset": _preset},
    )
