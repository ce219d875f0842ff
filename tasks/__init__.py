"""Recurring tasks, batched over lanes."""

from epl2rl.tasks.stream import Step, Stream, View
from epl2rl.tasks.task import Outcome, Spec, Task

__all__ = ["Outcome", "Spec", "Step", "Stream", "Task", "View"]
