from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import popgym
import pytest
from gymnasium import spaces
from helpers import system_of
from test_learning import trained

import epl2rl
from epl2rl.cli import main
from epl2rl.sources import resolve
from epl2rl.tasks import Outcome
from epl2rl.tasks.spaces import Observations


class Anything(gym.Env):
    """Checks its actions, and after `breaks` steps goes wrong in the given way."""

    def __init__(self, seen="box", acts="discrete", breaks=10**9, how=""):
        self.observation_space = SPACES[seen]
        self.action_space = SPACES[acts]
        self.breaks = breaks
        self.how = how

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.breaks -= 1
        how, seen = self.how * (self.breaks < 0), self.observation_space.sample()
        reward = 1 / (how != "raises") * (np.nan if how == "reward" else 1)
        return (
            seen * np.nan if how == "observation" else seen,
            reward,
            self.breaks % 5 == 0,
            False,
            {},
        )


SPACES = {
    "box": spaces.Box(np.float32([[-2, 0, -np.inf]]), np.float32([[3, np.inf, np.inf]])),
    "discrete": spaces.Discrete(3, start=-1),
    "multi-discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    "multi-binary": spaces.MultiBinary([2, 2]),
    "image": spaces.Box(0, 255, (24, 19, 3), np.uint8),
    "channels-first": spaces.Box(0, 255, (2, 8, 8), np.uint8),
    "sequence": spaces.Sequence(spaces.Discrete(2)),
}
SPACES["nested"] = spaces.Dict(
    a=spaces.Tuple([SPACES["discrete"], SPACES["image"]]), b=SPACES["box"], c=spaces.Text(5)
)
SMALL = {"lanes": 2, "agent.rollout": 8, "agent.hidden": 4}


class Match(gym.Env):
    """Shows one of two observations, and pays for actions like that one's own, unless `unpaid`."""

    def __init__(self, seen, acts, unpaid=False):
        self.observation_space, self.action_space = deepcopy(SPACES[seen]), deepcopy(SPACES[acts])
        self.observation_space.seed(0)
        self.views = [self.observation_space.sample() for _ in range(9)]
        flat = [str(view) for view in self.views]
        self.views[1] = self.views[next(n for n in range(9) if flat[n] != flat[0])]
        self.unpaid = unpaid

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.which = int(self.np_random.integers(2))
        return self.views[self.which], {}

    def step(self, action):
        assert self.action_space.contains(action)
        first = np.ravel(action)[0]
        middle = 0.5 + np.ravel(getattr(self.action_space, "start", 0))[0]
        right = (first > middle) == self.which
        return self.views[0], float(right and not self.unpaid), True, False, {"success": right}


@pytest.mark.parametrize(
    ("seen", "acts", "unpaid"),
    [
        ("box", "box", False),
        ("discrete", "multi-discrete", False),
        ("multi-discrete", "multi-binary", False),
        ("multi-binary", "discrete", False),
        ("image", "box", False),
        ("channels-first", "discrete", False),
        ("nested", "discrete", False),
        ("box", "discrete", True),
    ],
)
def test_every_space_learns_if_it_is_paid(seen, acts, unpaid):
    task = {"env": Match, "options": {"seen": seen, "acts": acts, "unpaid": unpaid}}
    agent = {"core": "lstm", "rollout": 4, "hidden": 16, "learning_rate": 0.01}
    system = system_of("gym", lanes=16, task=task, agent=agent)
    for n in range(80):
        system.update(system.collect(), 0.0)
        if n == 74:
            system.stream.tally.clear()
    assert (system.stream.tally.means()["success"] > 0.8) != unpaid
    assert bool(system.stream.spec.images) == (seen in ("image", "channels-first", "nested"))


@pytest.mark.parametrize("name", ["box", "discrete", "multi-discrete", "multi-binary"])
def test_observations_flatten_as_gymnasiums_do(name):
    space = spaces.Tuple([SPACES[name], spaces.Dict(x=spaces.Discrete(2))], seed=0)
    samples = [space.sample() for _ in range(5)]
    np.testing.assert_allclose(
        Observations(space)(samples), [spaces.flatten(space, x) for x in samples]
    )


@pytest.mark.parametrize(
    "env",
    [
        *(f"popgym:{spec['id']}" for spec in popgym.envs.ALL.values()),
        "minigrid:MiniGrid-MemoryS7-v0",
    ],
)
def test_outside_environments_reach_the_agent_as_they_are(env):
    """A second copy, given the same seed and actions, is the oracle."""
    task = {"env": env, "fresh_noise": False}
    system = system_of("gym", SMALL | {"lanes": 1}, task=task)
    twin, task = gym.make(env), system.stream.task
    rollout = system.collect()
    length = min(8, 1 + np.argmax([*rollout["episode_end"][:, 0], True]))
    twin.reset(seed=int(system.stream.planner[0].truth[0, 0]))
    for t, action in enumerate(task.spaces.actions(rollout["action"][:length, 0])):
        seen, reward, terminated, truncated, _ = twin.step(action)
        assert rollout["reward"][t, 0] == pytest.approx(reward)
        assert rollout["episode_end"][t, 0] == (terminated or truncated)
        if "minigrid" in env:
            wanted = (seen["image"] / 255).ravel()
            start = system.stream.spec.images[0][0]
        else:
            wanted, start = spaces.flatten(twin.observation_space, seen), 0
        np.testing.assert_allclose(
            rollout["inputs"][t, 0, start : start + len(wanted)], wanted, atol=1e-6
        )
    system.update(rollout, 0.0)
    assert 0 < system.update(system.collect(), 0.0)["gradient_norm"] < 1e4


class Coin(gym.Env):
    """A hidden bias, drawn at the reset or given by its options, and a flip each step."""

    observation_space = spaces.Dict(hint=spaces.Box(0, 1, (2,)), flip=spaces.Discrete(2))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hint = np.float32([(options or {}).get("bias", self.np_random.uniform(0.3, 0.7)), 1])
        return {"hint": self.hint, "flip": 0}, {}

    def step(self, action):
        flip = int(self.np_random.random() < self.hint[0])
        return {"hint": self.hint, "flip": flip}, flip, False, False, {}


@pytest.mark.parametrize(
    "task",
    [{}, {"cue": "observation"}, {"cue_key": "hint"}, {"variants": [{"bias": 0.4}, {"bias": 0.6}]}],
)
def test_a_task_comes_back_with_its_cue_and_fresh_noise(task):
    given = {"env": Coin, "tasks": 1, "copies": 2, "episode_steps": 30} | task
    system = system_of("gym", lanes=8, task=given, agent={"rollout": 30})
    first, second = system.collect(), system.collect()
    assert system.agent.recurrent.memory.held.recalled.any(1).all()
    assert (first["inputs"][..., 0] == second["inputs"][..., 0]).all() and len(
        set(first["inputs"][0, :, 0])
    ) > 1
    assert (first["reward"] != second["reward"]).any(0).all()


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raises", "ZeroDivisionError"),
        ("reward", "reward that is NaN"),
        ("observation", "observation that is NaN"),
    ],
)
def test_a_failing_environment_is_named_and_the_checkpoint_kept(how, cause):
    task = {"env": Anything, "options": {"breaks": 30, "how": how}}
    with pytest.raises(epl2rl.RunError, match=f"environment test_gym:Anything: .*{cause}"):
        trained("gym", SMALL | {"task": task, "checkpoint_seconds": 0})
    assert all(weight.isfinite().all() for weight in epl2rl.load("run").weights.values())


@pytest.mark.parametrize("options", [{"seen": "sequence"}, {"acts": "nested"}])
def test_an_unsupported_space_is_refused_before_any_work(options):
    with pytest.raises(
        epl2rl.InputError,
        match=r"test_gym:Anything: the \w+ space (Sequence|Dict) is not supported",
    ):
        trained("gym", {"task.env": Anything, "task.options": options})
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "findings"),
    [
        ("test_gym:Coin", ["32 distinct from 32 seeds", "fresh on each visit", "yes, given"]),
        ("test_collect:Counter", ["1 distinct from 32 seeds", "nothing to remember"]),
        ("test_gym:Anything", ["no, so runs"]),
        ("popgym:popgym-MultiarmedBanditEasy-v0", ["32 distinct from 32", "keep the barcode"]),
    ],
)
def test_check_counts_the_tasks_that_seeds_really_give(words, findings, capsys, monkeypatch):
    monkeypatch.setattr("epl2rl.analysis.check_env.SECONDS", 1)
    assert main(["check", words]) == 0
    said = capsys.readouterr().out
    assert all(finding in said for finding in findings), said


def test_two_closures_are_two_configs_and_cues_that_differ_in_length_are_two_tasks():
    one, other = (resolve("gym", {"task.env": lambda n=n: n}) for n in range(2))
    assert one.task.env != other.task.env
    memory = system_of(
        "gym", SMALL, task={"env": Coin, "cue": "observation"}
    ).agent.recurrent.memory.dictionary
    cue = np.ones((2, memory.key_width), "f4")
    memory.write(cue, np.ones((2, 4)))
    assert (memory.search(2 * cue, np.arange(2)).slots == -1).all()


@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_task_that_gives_the_wrong_shape_is_named(method):
    stream = system_of("barcode", lanes=2, task={"pulls": 1}).stream
    wide, reward = np.zeros((2, 99), "f4"), np.zeros(2, "f4")
    setattr(stream.task, method, lambda _: wide if method == "reset" else Outcome(wide, reward))
    with pytest.raises(epl2rl.RunError, match=f"Bandit.{method} must give"):
        stream.step(np.zeros(2, int))
