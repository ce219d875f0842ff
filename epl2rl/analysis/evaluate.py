"""Scores of a trained system, intact or lesioned, and those of the reference policies."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.random import default_rng

from epl2rl.agents.actor_critic import ActorCritic
from epl2rl.agents.restarting import Restarting
from epl2rl.analysis.maps import GridMaps
from epl2rl.analysis.two_step import TwoStepTrials
from epl2rl.build import build, build_stream
from epl2rl.build.stream import Weights, build_task, seeds
from epl2rl.config import Config
from epl2rl.maths.jit import Array
from epl2rl.memory import DND
from epl2rl.memory.lesions import Lesion, Probe
from epl2rl.nets import within_visit
from epl2rl.nets.memory_policy import MemoryPolicy
from epl2rl.nets.within_visit import WithinVisit
from epl2rl.runs.trackers import Ticker
from epl2rl.schema import InputError, unknown
from epl2rl.tasks import Step
from epl2rl.tasks.grid import Grid
from epl2rl.tasks.references import play_reference, references_for
from epl2rl.tasks.tally import Tally
from epl2rl.tasks.two_step import TwoStep
from epl2rl.training.system import System
from epl2rl.training.threads import suit_torch

log = logging.getLogger("epl2rl")


class Trial(NamedTuple):
    """A trained system, and how it is to be played."""

    config: Config
    weights: Weights
    lesion: str | None = None
    greedy: bool = False
    progress: bool = False
    timed: bool = False


def on_cpu(config: Config) -> Config:
    """Evaluation always takes the fused CPU path, so its scores are the same on any device."""
    agent = config.agent.model_copy(
        update={"fused": True} if hasattr(config.agent, "fused") else {}
    )
    return config.model_copy(update={"device": "cpu", "agent": agent})


@contextmanager
def playing(trial: Trial, render: bool = False) -> Iterator[System]:
    """A run set by `epochs` trains nothing that lasts, so it plays its own tasks again."""
    config = trial.config
    system = build(config, evaluating=not config.epochs, weights=trial.weights, render=render)
    with closing(system.stream.task):
        suit_torch(config, system.stream.spec)
        if isinstance(system.agent, ActorCritic):
            system.agent.greedy = trial.greedy
        elif trial.greedy:
            raise InputError("greedy is for agent.kind recurrent; a fresh learner has to explore")
        yield system


def attach_probe(system: System, trial: Trial) -> Probe | None:
    """Put a probe, with any lesion, on the agent's dictionary or else on its teacher's."""
    damage = Lesion.parse(trial.lesion) if trial.lesion else Lesion("")
    stream = system.stream
    owner: Restarting | MemoryPolicy | None = system.recurrent.memory if system.recurrent else None
    if isinstance(system.agent, Restarting) and system.agent.memory:
        owner = system.agent
    if isinstance(owner, WithinVisit) and trial.lesion:
        if damage.name not in within_visit.LESIONS:
            raise unknown("lesion of a memory of steps", damage.name, within_visit.LESIONS)
        owner.lesion = damage.name
        return None
    if owner is None or not isinstance(owner.memory, DND):
        if trial.lesion:
            raise InputError("this run has no memory to lesion")
        return None
    rng = default_rng(seeds(trial.config, "analysis"))
    silenced = None
    if damage.name.endswith("-units"):
        ranked = _units_by_gate(trial)
        ranked = ranked if damage.name == "top-units" else rng.permutation(ranked)
        silenced = ranked[: round(damage.amount * len(ranked))]

    def where() -> tuple[Array, Array]:
        return stream.current(stream.plan.ids), stream.visit

    owner.memory = probe = Probe(
        owner.memory, where, stream.recurrence.visits, damage, rng, silenced
    )
    return probe


def _units_by_gate(trial: Trial) -> Array:
    """Units from most to least open on repeat visits, measured on other tasks than are scored."""
    config = trial.config
    small = config.eval.model_copy(update={"lanes": 64, "epochs": 1})
    other = config.model_copy(update={"seed": config.seed + 1, "eval": small})
    with playing(trial._replace(config=other)) as system:
        recurrent, openings = system.recurrent, []

        def watch(step: Step, signal: Array) -> None:
            gates = recurrent.tape.latest().gates if recurrent else None
            if gates is None:
                raise InputError("lesions of units need the eplstm core's reinstatement gate")
            openings.append((system.stream.exposure > 0) @ gates)

        system.watchers.append(watch)
        system.play_out()
    assert recurrent
    total = np.sum(openings, 0, float).reshape(-1, recurrent.network.hidden).sum(0)
    return np.argsort(-total, kind="stable")


def scores(tally: Tally) -> dict[str, Any]:
    return tally.curves() | {name: float(mean) for name, mean in tally.means().items()}


def evaluate(trial: Trial) -> dict[str, Any]:
    with playing(trial) as system:
        if trial.lesion:
            attach_probe(system, trial)
        stream = system.stream
        analyses: list[GridMaps | TwoStepTrials] = []
        if isinstance(stream.task, TwoStep):
            analyses.append(TwoStepTrials(stream))
        if isinstance(stream.task, Grid) and GridMaps.suits(stream.task) and not trial.lesion:
            analyses.append(GridMaps(stream, stream.task, system.taught))
        system.watchers += analyses
        planned = stream.quota
        started = perf_counter()
        steps = system.play_out(Ticker("Evaluating") if trial.progress else None)
        seconds = perf_counter() - started
    if stream.quota != planned:
        log.warning(
            "Episodes are long, so each lane was scored on %s of its %s visits. "
            "Shorten them with task.episode_steps, or raise eval.steps.",
            stream.quota,
            planned,
        )
    result = scores(stream.tally)
    if trial.timed:
        result["microseconds_per_step"] = 1e6 * seconds / steps
    if trial.config.epochs:
        result["per_lane"] = stream.tally.means(per_lane=True) | stream.tally.lanes_by_exposure()
    else:
        result["evaluated_on"] = trial.config.evaluated_on
    for analysis in analyses:
        result |= analysis.result()
    return result


def references(trial: Trial, result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Reference policies' scores on the very visits that gave the agent's `result`."""
    config = trial.config
    if config.epochs:
        return {}
    with closing(build_task(config.for_evaluation().task, 1, default_rng(0))) as task:
        names = references_for(task)
    results = {}
    for name in names:
        stream = build_stream(config, evaluating=True, weights=trial.weights)
        stream.score_only(round(sum(result["visits_by_exposure"])) // stream.lanes)
        rng = default_rng(seeds(config, "analysis"))
        ticker = Ticker(f"Playing {name}") if trial.progress else None
        with closing(stream.task):
            results[name] = scores(play_reference(name, stream, rng, ticker))
    return results
