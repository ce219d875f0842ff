"""Scores on held-out tasks, intact or lesioned, and those of the reference policies."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
from numpy.random import default_rng

from epl2rl.agents.restarting import Restarting
from epl2rl.analysis.maps import GridMaps
from epl2rl.analysis.two_step import TwoStepTrials
from epl2rl.build import build, build_stream
from epl2rl.build.stream import Weights, build_task, seeds
from epl2rl.config import Config
from epl2rl.memory import DND
from epl2rl.memory.lesions import Lesion, Probe
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.recurrent import Recurrent
from epl2rl.schema import InputError
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.references import play_reference, references_for
from epl2rl.tasks.tally import Tally
from epl2rl.tasks.two_step import TwoStep
from epl2rl.training.system import System


def on_cpu(config: Config) -> Config:
    """Evaluation always takes the fused CPU path, so its scores are the same on any device."""
    agent = config.agent.model_copy(
        update={"fused": True} if hasattr(config.agent, "fused") else {}
    )
    return config.model_copy(update={"device": "cpu", "agent": agent})


@contextmanager
def held_out(config: Config, weights: Weights) -> Iterator[System]:
    """A run set by `epochs` trains nothing that lasts, so its own tasks are the held-out ones."""
    system = build(config, not config.epochs, weights)
    with closing(system.stream.task):
        yield system


def recurrent_of(system: System) -> Recurrent | None:
    """The agent's recurrent network, or else its teacher's."""
    return getattr(system.agent, "recurrent", None) or getattr(system.reward, "recurrent", None)


def attach_probe(
    system: System, config: Config, weights: Weights, lesion: str | None
) -> Probe | None:
    """Put a probe, with any lesion, on the agent's dictionary or else on its teacher's."""
    damage, stream = Lesion.parse(lesion) if lesion else Lesion(""), system.stream
    agent = system.agent
    owner = agent if isinstance(agent, Restarting) and agent.memory else recurrent_of(system)
    if owner is None or not isinstance(owner.memory, DND):
        if lesion:
            raise InputError("this run has no memory to lesion")
        return None
    rng, silenced = default_rng(seeds(config, "analysis")), None
    if damage.name.endswith("-units"):
        ranked = _units_by_gate(config, weights)
        ranked = ranked if damage.name == "top-units" else rng.permutation(ranked)
        silenced = ranked[: round(damage.amount * len(ranked))]

    def where() -> tuple[np.ndarray, np.ndarray]:
        return stream.current(stream.plan.ids), stream.visit

    owner.memory = probe = Probe(
        owner.memory, where, stream.recurrence.visits, damage, rng, silenced
    )
    return probe


def _units_by_gate(config: Config, weights: Weights) -> np.ndarray:
    """Units from most to least open on repeat visits, measured on other tasks than are scored."""
    small = config.eval.model_copy(update={"lanes": 64, "epochs": 1})
    with held_out(
        config.model_copy(update={"seed": config.seed + 1, "eval": small}), weights
    ) as system:
        recurrent = recurrent_of(system)
        if (
            recurrent is None
            or not isinstance(recurrent.tape, FusedTape)
            or not recurrent.recalled.size
        ):
            raise InputError("lesions of units need the eplstm core's reinstatement gate")
        tape, total = recurrent.tape, np.zeros(recurrent.recalled.shape[1])
        system.watchers.append(
            lambda *_: np.add(total, (system.stream.exposure > 0) @ tape.reinstatement(), total)
        )
        system.play_out()
    return np.argsort(-total.reshape(-1, recurrent.network.hidden).sum(0), kind="stable")


def scores(tally: Tally) -> dict[str, Any]:
    return tally.curves() | {name: float(mean) for name, mean in tally.means().items()}


def evaluate(config: Config, weights: Weights, lesion: str | None = None) -> dict[str, Any]:
    with held_out(config, weights) as system:
        if lesion:
            attach_probe(system, config, weights, lesion)
        task, analyses = system.stream.task, list[GridMaps | TwoStepTrials]()
        if isinstance(task, TwoStep):
            analyses.append(TwoStepTrials(system.stream))
        if isinstance(task, Grid) and GridMaps.suits(task) and not lesion:
            analyses.append(GridMaps(system.stream, task, system.taught))
        system.watchers += analyses
        system.play_out()
    result = scores(tally := system.stream.tally)
    if config.epochs:
        result["per_lane"] = tally.means(per_lane=True) | tally.lanes_by_exposure()
    for analysis in analyses:
        result |= analysis.result()
    return result


def references(config: Config, weights: Weights) -> dict[str, dict[str, Any]]:
    """Reference policies' scores on the very tasks that the agent is evaluated on."""
    with closing(build_task(config.task, 1, default_rng(0))) as task:
        names = references_for(task)
    results = {}
    for name in names:
        stream, rng = build_stream(config, True, weights), default_rng(seeds(config, "analysis"))
        with closing(stream.task):
            results[name] = scores(play_reference(name, stream, rng))
    return results
