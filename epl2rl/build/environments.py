"""Gymnasium tasks from a config, in this process or shared out among workers."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from statistics import median

import gymnasium as gym
from numpy.random import Generator

from epl2rl import plugins
from epl2rl.processes import Local, Remote
from epl2rl.schema import InputError, RunError
from epl2rl.tasks import Task
from epl2rl.tasks.gym_config import GymConfig
from epl2rl.tasks.gym_maker import GymMaker, Sample, registered
from epl2rl.tasks.gym_pool import GymPool, Host, Share

log = logging.getLogger("epl2rl")
LEAST_STEPS = 10_000  # below which the environment is not even timed
LEAST_SECONDS = 10.0  # of stepping, that repay a worker's start
MOST_SLOWDOWN = 1.5  # of a step while another process steps too
LEAST_SHARE = 0.0003  # seconds of work for each process in each step, that repay the messages


def gym_maker(config: GymConfig, render: bool = False, packs: bool = False) -> GymMaker:
    name = config.env
    factory: Callable | None = None
    if ":" in name:
        factory = plugins.find(name, or_else=False)
        name = name.partition(":")[2]
    if not factory or name in gym.registry:
        factory = registered(name)
    optimum = plugins.find(str(config.optimum)) if ":" in str(config.optimum) else None
    return GymMaker(config, factory, optimum, render, packs)


def shared_out(make: GymMaker, lanes: int, rng: Generator, cores: int, steps: int) -> Task:
    """For about so many `steps`. This process takes a share too, if the workers leave it a core."""
    workers = make.config.workers
    if make.render:
        workers = 0
    elif workers is None:
        workers = _workers_that_pay(make, lanes, cores, steps)
    if not workers:
        return make(lanes, rng)
    helps = workers < min(cores, lanes)
    count = min(workers + helps, lanes)
    sizes = [(lanes + n) // count for n in range(count)]
    with ExitStack() as on_failure:
        hosts: list[Host] = []
        for size in sizes[helps:]:
            hosts.append(Remote(partial(Share, make, size), eager=helps))
            on_failure.callback(hosts[-1].close)
        if helps:
            hosts.insert(0, Local(partial(Share, make, sizes[0])))
            on_failure.callback(hosts[0].close)
        pool = GymPool(hosts, sizes, make.config.env, rng)
        on_failure.pop_all()
    return pool


def _workers_that_pay(make: GymMaker, lanes: int, cores: int, steps: int) -> int:
    """None, unless the environment plays in another process exactly as it does in this one."""
    if min(cores, lanes) < 2 or steps < LEAST_STEPS:
        return 0
    try:
        here = make.sample()
        processes = min(cores, lanes, int(lanes * here.seconds_a_step / LEAST_SHARE))
        if processes < 2 or here.shares_generators or steps * here.seconds_a_step < LEAST_SECONDS:
            return 0
        with closing(Remote(lambda: make, eager=False)) as worker:
            worker.ask("sample", len(here.episodes))
            if worker.answer().episodes != here.episodes:
                reason = "it plays differently there"
            elif median(_slowdown(make, worker, here) for _ in range(3)) > MOST_SLOWDOWN:
                reason = "the other cores are busy"
            else:
                return processes - 1
    except (InputError, RunError) as error:
        reason = str(error)
    log.info("The environment is not stepped in worker processes: %s", reason)
    return 0


def _slowdown(make: GymMaker, worker: Remote, alone: Sample) -> float:
    """Of the slower of two processes that step the environment at once."""
    worker.ask("sample", len(alone.episodes))
    both = make.sample(len(alone.episodes)), worker.answer()
    return max(sample.seconds_a_step for sample in both) / alone.seconds_a_step
