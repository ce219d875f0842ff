"""A step-by-step record of a trained agent, joined to what it could not see."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from epl2rl import machine
from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.analysis import trace_figures
from epl2rl.analysis.evaluate import Trial, attach_probe, playing
from epl2rl.maths.jit import Array
from epl2rl.memory.lesions import Probe
from epl2rl.nets.pictures import as_numbers
from epl2rl.schema import InputError
from epl2rl.tasks import Step
from epl2rl.training.system import System


@dataclass
class Trace:
    """`steps` has a row for each step of each lane, and `arrays[name][t, lane]` goes with it.

    `stored` has a row for each write to memory, and `stored_cells` the vectors written.
    """

    steps: pd.DataFrame
    arrays: dict[str, Array]
    stored: pd.DataFrame
    stored_cells: Array

    def figures(self, folder: str | Path) -> list[Path]:
        """Draw gate opening, retrieval precision and the stored cells, where they apply."""
        return trace_figures.draw(self.steps, self.stored, self.stored_cells, Path(folder))


class Recorder:
    def __init__(self, system: System, probe: Probe | None) -> None:
        self._system, self._probe = system, probe
        self.columns, self.stored = defaultdict[str, list[Array]](list), list[tuple[Array, ...]]()
        self._truth = self._locate()
        self._room = machine.memory() / 4
        if probe:
            probe.on_store = self._note_write

    def _note_write(self, lanes: Array, task: Array, cells: Array) -> None:
        epoch, exposure = self._truth["epoch"][lanes], self._truth["exposure"][lanes]
        self.stored.append((lanes, epoch, exposure, task, cells.copy()))

    def _locate(self) -> dict[str, Array]:
        stream = self._system.stream
        place: dict[str, Array] = {
            "epoch": stream.epoch,
            "visit": stream.visit,
            "exposure": stream.exposure,
        }
        place |= {"episode": stream.inputs.clock.episodes, "step": stream.inputs.clock.visit_steps}
        place |= {"task": stream.current(stream.plan.ids), "lag": stream.current(stream.plan.lag)}
        return {name: values.astype(int) for name, values in place.items()}

    def __call__(self, step: Step, signal: Array) -> None:
        system = self._system
        row = self._truth | {"action": step.action, "reward": step.reward}
        row["observation"] = as_numbers(step.before.inputs, system.stream.spec)
        if step.before.state is not None:
            row["state"] = step.before.state
        if system.reward:
            row["intrinsic"] = system.intrinsic(step, signal)
        if recurrent := system.recurrent:
            agent = system.agent
            latest = recurrent.tape.latest()
            if isinstance(agent, ActorCritic):
                row["value"] = agent.value(latest.outputs)
            else:
                row["value"] = latest.outputs[:, -1]
            row["hidden"] = latest.hidden
            row["cell"] = latest.stored
            if latest.gates is not None:
                row["gate"] = latest.gates
        for name in ("task", "age", "distance") if self._probe else ():
            row[f"retrieved_{name}"] = getattr(self._probe, f"retrieved_{name}")
        for name, values in row.items():
            self.columns[name].append(values.copy())
            self._room -= values.nbytes
        if self._room < 0:
            raise InputError("this trace would not fit in memory; record fewer lanes or epochs")
        self._truth = self._locate()


def record(trial: Trial) -> Trace:
    with playing(trial) as system:
        recorder = Recorder(system, attach_probe(system, trial))
        system.watchers.append(recorder)
        system.play_out()
    arrays = {name: np.array(recorder.columns.pop(name)) for name in list(recorder.columns)}
    epochs = system.stream.epochs
    t, lane = np.indices(arrays["reward"].shape)
    columns: dict[str, Any] = {"t": t, "lane": lane}
    for name, values in arrays.items():
        if name == "gate":
            columns[name] = values.mean(-1)
        elif values.ndim == 2:
            columns[name] = values
        elif name not in ("observation", "hidden", "cell"):  # one column for each part
            parts = enumerate(np.moveaxis(values, -1, 0))
            columns |= {f"{name}_{n + 1}" if n else name: part for n, part in parts}
    visits_done = arrays["epoch"] * system.stream.recurrence.visits + arrays["visit"]
    scored = visits_done < system.stream.quota
    steps = pd.DataFrame({name: values[scored] for name, values in columns.items()})
    *labels, cells = [np.concatenate(part) for part in zip(*recorder.stored)] or [np.zeros(0)] * 5
    stored = pd.DataFrame(dict(zip(("lane", "epoch", "exposure", "task"), labels)))
    scored = labels[1] < epochs
    return Trace(steps, arrays, stored[scored].reset_index(drop=True), cells[scored])
