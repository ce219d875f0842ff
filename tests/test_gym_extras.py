"""Masks, measures, optima and fresh starts in users' environments."""

import gymnasium as gym
import numpy as np
import pytest
from environments import Door, Side
from gymnasium import spaces
from helpers import assert_same_run, slow, system_of, train
from test_runs import die

from epl2rl import InputError, RunError


class Slots(gym.Env):
    """Fill six slots, and never one that is taken."""

    action_space = spaces.Discrete(6)

    def __init__(self, form):
        self.form = form
        self.observation_space = spaces.Dict({self.key: spaces.MultiBinary(6)})
        if form == "method":
            self.action_masks = lambda: self.free.astype(bool).tolist()

    @property
    def key(self):
        return "action_mask" if self.form == "observation" else "free"

    def show(self):
        return {self.key: self.free.copy()}, {
            "action_mask": self.free
        } if self.form == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.free = np.ones(6, "i1")
        return self.show()

    def step(self, action):
        if not self.free[action]:
            raise ValueError("that slot is taken")
        self.free[action] = 0
        seen, info = self.show()
        return seen, float(action == 6 - self.free.sum() - 1), not self.free.any(), False, info


@pytest.mark.parametrize("form", ["observation", slow("info"), slow("method")])
def test_a_mask_is_obeyed_in_training_evaluation_and_a_users_loop(form, monkeypatch):
    own = {"task": {"env": Slots, "options.form": form}, "agent.hidden": 16, "steps": 6000}
    run = train("gym", "whole", own)
    assert run.result["return"] > 5 and run.result["references"]["random"]["return"] < 2
    assert run.metrics.entropy.max() < np.log(720 * 720 * 360) / 16  # the most in 16 steps
    die(monkeypatch, 85, "gym", overrides=own)
    assert_same_run(train("gym", overrides=own).path, "whole")
    agent, env = train("gym", "new", own | {"steps": 0}).agent(), Slots(form)
    seen, _ = env.reset()
    if form != "observation":
        with pytest.raises(InputError, match="pass mask="):
            agent.begin(seen, "a")
    mask = None if form == "observation" else env.free
    action = agent.begin(seen, "a", mask=mask)
    for _ in range(5):
        action = agent.step(*env.step(action)[:2], mask=mask)
    assert env.step(action)[2]


class TwoParts(Side):
    action_space = spaces.MultiDiscrete([2, 3])

    def __init__(self, second=(0, 1, 1)):
        self.second = second

    def action_masks(self):
        return np.array([1, 0]), np.array(self.second)

    def pay(self, action):
        return float(action[1])


def test_a_mask_for_each_part_and_one_that_allows_nothing():
    actions = system_of("gym", lanes=2, task={"env": TwoParts}).collect()["action"]
    assert set(map(tuple, actions.reshape(-1, 2).tolist())) == {(0, 1), (0, 2)}
    with pytest.raises(RunError, match="allows none"):
        system_of("gym", lanes=2, task={"env": TwoParts, "options.second": [0, 0, 0]})


class Reports(Door):
    """Of its three steps it succeeds on one, and it always moves 2 metres."""

    def __init__(self, key="success", when=3):
        super().__init__()
        self.key, self.when = key, when

    def reset(self, **given):
        return super().reset(**given)[0], {"best": 3}

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {self.key: self.t == self.when, "metres": np.float32(2), "note": "text"}


@pytest.mark.parametrize(
    ("key", "when", "share"),
    [("success", 1, 1), ("success", 9, 0), ("is_success", 3, 1), ("is_success", 1, 0)],
)
def test_success_and_named_keys_become_measures(key, when, share):
    task = {"env": Reports, "options": {"key": key, "when": when}, "episodes": 2}
    run = train("gym", overrides={"task": task | {"measures": ["metres"]}, "steps": 200})
    assert (run.result["success"], run.result["metres_repeat"]) == (share, 12)
    assert run.metrics.success.iloc[-1] == share


@pytest.mark.parametrize(("name", "cause"), [("note", "finite number"), ("meters", "'metres'")])
def test_a_measure_that_is_not_there_or_no_number_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        train("gym", overrides={"task.env": Reports, "task.measures": [name]})


@pytest.mark.parametrize("optimum", ["3", "best", lambda env: 3 * env.prize])
def test_an_optimum_gives_regret(optimum):
    task = {"env": Reports, "episodes": 2, "optimum": optimum}
    result = train("gym", overrides={"task": task, "steps": 0}).result
    assert result["regret"] == pytest.approx(6 - result["return"])


def test_an_optimum_in_info_is_refused_where_it_would_be_another_tasks():
    with pytest.raises(InputError, match="another task's"):
        train("gym", overrides={"task": {"env": Reports, "keep": ["good"], "optimum": "best"}})


class StartAndGoal(gym.Env):
    """It shows its start, and pays its goal."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = (np.random.default_rng(options["task"]) if options else self.np_random).random()
        return self.np_random.random(1, "f4"), {}

    def step(self, action):
        return np.zeros(1, "f4"), self.goal, True, False, {}


@pytest.mark.parametrize("way", [{}, {"keep": ["goal"]}, {"seed_option": "task"}])
def test_a_task_can_stay_while_its_start_is_drawn_afresh(way):
    task = {"env": StartAndGoal, "tasks": 1, "copies": 4} | way
    rollout = system_of("gym", lanes=3, task=task, agent={"rollout": 4}).collect()
    assert len(np.unique(rollout["reward"])) == 3 and not np.ptp(rollout["reward"], 0).any()
    assert len(np.unique(rollout.seen[..., 0])) == (12 if way else 3)
