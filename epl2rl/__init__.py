"""Episodic-memory meta-RL. Names load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from epl2rl.api import load, train
    from epl2rl.memory import DND
    from epl2rl.nets.cell import EpLSTMCell
    from epl2rl.run import Run
    from epl2rl.schema import InputError, RunError
    from epl2rl.studies.report import report
    from epl2rl.studies.run import study
    from epl2rl.tuning.run import tune

__all__ = [
    "DND",
    "EpLSTMCell",
    "InputError",
    "Run",
    "RunError",
    "load",
    "report",
    "study",
    "train",
    "tune",
]

_HOMES = {
    "api": ("load", "train"),
    "run": ("Run",),
    "memory": ("DND",),
    "nets.cell": ("EpLSTMCell",),
    "schema": ("InputError", "RunError"),
    "studies.report": ("report",),
    "studies.run": ("study",),
    "tuning.run": ("tune",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"epl2rl.{module}"), name)
    raise AttributeError(f"module 'epl2rl' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
