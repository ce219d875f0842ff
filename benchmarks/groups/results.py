"""Seconds to a result: until the last 32 episodes of a POPGym task return 0.9 on average."""

from collections import deque
from functools import partial
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

LEVEL, EPISODES = 0.9, 32
TUNING_SEED, TRIALS = 100, 16
PATIENCE = 120  # seconds


class Settings(NamedTuple):
    lanes: int
    rollout: int
    minibatches: int
    epochs: int
    learning_rate: float
    discount: float
    lam: float


FIRST_GUESS = Settings(32, 32, 2, 4, learning_rate=0.003, discount=0.9, lam=0.8)
# What the group `search` chose for RecurrentPPO, and for us.
TUNED = {
    "RepeatPreviousEasy": (
        Settings(32, 64, 2, 8, learning_rate=0.0118, discount=0.97, lam=0.5),
        Settings(32, 32, 4, 2, learning_rate=0.0122, discount=0.5, lam=0.95),
    ),
    "PositionOnlyCartPoleEasy": (
        Settings(64, 32, 2, 2, learning_rate=0.01, discount=0.97, lam=0.95),
        Settings(32, 32, 2, 4, learning_rate=0.0149, discount=0.9, lam=0.8),
    ),
}


def recurrent_ppo(name: str, settings: Settings, seed: int, most: float = PATIENCE) -> float:
    import gymnasium as gym
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    envs = make_vec_env(lambda: gym.make(f"popgym:popgym-{name}-v0"), settings.lanes)
    network = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        VecNormalize(envs, norm_obs=isinstance(envs.observation_space, gym.spaces.Box)),
        n_steps=settings.rollout,
        batch_size=settings.lanes * settings.rollout // settings.minibatches,
        n_epochs=settings.epochs,
        learning_rate=settings.learning_rate,
        gamma=settings.discount,
        gae_lambda=settings.lam,
        policy_kwargs=network | {"net_arch": [64]},
        stats_window_size=EPISODES,
        seed=seed,
    )
    started = perf_counter()

    def goes_on(*_) -> bool:
        returns = [episode["r"] for episode in model.ep_info_buffer]
        return sum(returns) < EPISODES * LEVEL and perf_counter() - started < most

    model.learn(10**9, callback=goes_on)
    return perf_counter() - started


def ours(name: str, settings: Settings | None, seed: int, most: float = PATIENCE) -> float:
    """With no `settings`, on the defaults."""
    from epl2rl.build import build
    from epl2rl.sources import resolve
    from epl2rl.training.threads import suit_torch, threads

    own = {"task.env": f"popgym:popgym-{name}-v0", "task.recurrence": "never", "agent.core": "lstm"}
    if settings:
        own["lanes"] = settings.lanes
        own["agent.rollout"] = settings.rollout
        own["agent.ppo_minibatches"] = settings.minibatches
        own["agent.ppo_epochs"] = settings.epochs
        own["agent.learning_rate"] = settings.learning_rate
        own["agent.discount"] = settings.discount
        own["agent.lam"] = settings.lam
    config = resolve("gym", own | {"seed": seed})
    earned, returns = np.zeros(config.lanes), deque(maxlen=EPISODES)
    reached_at = []

    def count(step, _signal) -> None:
        earned[:] += step.reward
        if step.episode_end.any():
            returns.extend(earned[step.episode_end])
            earned[step.episode_end] = 0
            if sum(returns) >= EPISODES * LEVEL:
                reached_at.append(perf_counter())

    with threads(config):
        system = build(config)
        suit_torch(config, system.stream.spec)
        started, steps = perf_counter(), 0
        while not reached_at and perf_counter() - started < most:
            rollout = system.acting(system.collect, count)
            system.learning(system.update, rollout, min(steps / config.steps, 0.99))
            steps += config.lanes * system.rollout_steps
    return min(reached_at, default=perf_counter()) - started


def results(repeats: int):
    """Each is the median of five seeds from 0, after a run that loads the code."""
    yield "POPGym", "RecurrentPPO, tuned", "our defaults", "ratio", "ours, tuned", "ratio"
    for name, (their_best, our_best) in TUNED.items():
        runs = (
            partial(recurrent_ppo, name, their_best),
            partial(ours, name, None),
            partial(ours, name, our_best),
        )
        _, *seconds = ([run(seed) for run in runs] for seed in (TUNING_SEED, *range(5)))
        theirs, *own = map(median, zip(*seconds))
        cells = [cell for x in own for cell in (f"{x:.1f} s", f"{theirs / x:.1f}x")]
        yield name, f"{theirs:.1f} s", *cells


def search(repeats: int):
    """The same search for each side. A trial is given up once it is slower than the best so far."""
    yield "POPGym", "side", "seconds", "settings"
    for name in TUNED:
        for side in (recurrent_ppo, ours):
            yield name, side.__name__, *_search(partial(side, name))


def _search(seconds_with) -> tuple[str, str]:
    import optuna

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=6, seed=0))
    study.enqueue_trial(FIRST_GUESS._asdict())

    def seconds(trial: optuna.Trial) -> float:
        settings = Settings(
            lanes=trial.suggest_categorical("lanes", [16, 32, 64]),
            rollout=trial.suggest_categorical("rollout", [16, 32, 64]),
            minibatches=trial.suggest_categorical("minibatches", [1, 2, 4]),
            epochs=trial.suggest_categorical("epochs", [2, 4, 8]),
            learning_rate=trial.suggest_float("learning_rate", 0.001, 0.02, log=True),
            discount=trial.suggest_categorical("discount", [0.5, 0.9, 0.97]),
            lam=trial.suggest_categorical("lam", [0.5, 0.8, 0.95]),
        )
        most = 1.1 * study.best_value if trial.number else PATIENCE
        return seconds_with(settings, TUNING_SEED, most)

    study.optimize(seconds, TRIALS)
    return f"{study.best_value:.1f}", str(Settings(**study.best_params))
