"""Refuse, before any work, a run that this machine cannot hold."""

from math import prod

import torch
from numpy.random import default_rng

from epl2rl import machine
from epl2rl.agents.actor_critic_config import ActorCriticConfig
from epl2rl.build.memory import steps_kept
from epl2rl.build.stream import keeps_bytes
from epl2rl.config import Config
from epl2rl.nets.pictures import pictures_of
from epl2rl.rewards.counts import COUNTED_TASKS, counted_places
from epl2rl.rewards.learned_config import LearnedConfig
from epl2rl.rewards.reward import CountConfig
from epl2rl.schema import InputError
from epl2rl.tasks import Task


def check_machine(config: Config, needed: float) -> None:
    on_gpu = config.device != "cpu"
    if on_gpu and (torch.device(config.device).index or 0) >= torch.cuda.device_count():
        raise InputError(f"device: torch finds no GPU for {config.device}; use --device cpu")
    if needed > (available := machine.memory()):
        raise InputError(
            f"this run needs about {needed / 1e9:,.1f} GB of {available / 1e9:.1f}; lower lanes, "
            "eval.lanes, agent.hidden, agent.rollout, memory.capacity, the visits or their length"
        )


def bytes_needed(config: Config, task: Task, task_lanes: int, lanes: int) -> float:
    """A rough estimate of the largest arrays, for `lanes` like the `task_lanes` of `task`."""
    spec, agent, parts = task.spec, config.agent, config.task.parts
    visits = config.task.order().visits
    steps = config.rollout_steps(spec)
    cue = spec.cue or config.task.cues().width
    truth = task.draw(default_rng(0), 1, 1).size
    entries = config.memory.capacity or config.writes_in_an_epoch(spec.episodes)

    if config.memory.write == "step":
        entries = steps_kept(config, spec)
        cue = spec.inputs
    arrays = [x for own in vars(task).values() for x in (own if isinstance(own, tuple) else [own])]
    own_bytes = sum(x.nbytes for x in arrays if getattr(x, "shape", ())[:1] == (task_lanes,))
    per_lane = own_bytes / 4 / task_lanes  # in floats, like the rest
    per_lane += 4 * visits * parts * (cue + 2 * truth + 6)  # the plans
    if config.memory.write == "step" and lanes == config.lanes:
        per_lane += 6 * steps * (entries + steps)  # attention, while learning
    pixels = sum(prod(own.shape) for own in pictures_of(spec)) if keeps_bytes(config) else 0
    inputs = spec.inputs - pixels
    per_lane += 3 * steps * inputs + steps * pixels  # the rollout, and what convolutions keep
    shared = 12.0 * spec.episodes  # the tally

    networks = [config.reward.hidden] if isinstance(config.reward, LearnedConfig) else []
    if isinstance(agent, ActorCriticConfig):
        networks.append(agent.hidden)
        per_lane += entries * agent.write_gradient * (spec.inputs + spec.actions)
        if agent.core == "transformer":  # three copies of its cache, and a rollout's attention
            per_lane += config.epoch_steps(spec) * (12 * agent.hidden + 4 * steps)
        shared += 4 * agent.encoder * (spec.observation - pixels + 5 * agent.hidden)
    else:
        per_lane += agent.floats_per_lane(spec, entries)
    if isinstance(config.reward, CountConfig):
        by_task = config.reward.per == "task"
        per_lane += counted_places(spec, by_task) * (1 + by_task * min(visits, COUNTED_TASKS))
    for hidden in networks:
        per_lane += steps * (10 * hidden + 5 * inputs)  # the tape
        shared += 14 * (inputs + hidden) * 5 * hidden  # the weights and their gradients
        if config.has_memory:
            per_lane += entries * (hidden + 2 * cue + 2 * config.memory.learned_keys)
    return 4 * (shared + lanes * per_lane)
