"""`run.agent()`: the trained agent in a loop of the user's own."""

import gymnasium as gym
import numpy as np
import pytest
from environments import Door
from gymnasium import spaces
from helpers import train
from test_learning import EASY, trained

import epl2rl
import epl2rl.envs
from epl2rl import InputError


class Lever(gym.Env):
    """A hidden side pays for a push toward it, in Dict observations and a range far from 0."""

    observation_space = spaces.Dict(pushed=spaces.Box(10, 20, (1,)), step=spaces.Discrete(4))
    action_space = spaces.Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.side = 0, self.np_random.choice([-1, 1])
        return {"pushed": np.float32([15]), "step": 0}, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        seen = {"pushed": action, "step": self.t}
        return seen, float(self.side * (action[0] - 15) / 5), False, self.t == 3, {}


@pytest.fixture(scope="module", params=[Door, Lever])
def played(request, tmp_path_factory):
    task = {"env": request.param, "episodes": 2, "tasks": 2, "copies": 2}
    fields = {"task": task, "agent": {"hidden": 16, "rollout": 12}, "eval.lanes": 256}
    out = tmp_path_factory.mktemp("played")
    return request.param, trained("gym", fields | {"steps": 80_000, "threads": 1}, out)


def visit(agent, env, seed, cue, episodes=2):
    total, reward = 0, None
    for episode in range(episodes):
        observation, _ = env.reset(seed=seed)
        action = agent.step(observation, reward, True) if episode else agent.begin(observation, cue)
        while True:
            observation, reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                break
            action = agent.step(observation, reward)
    agent.end(observation, reward)
    return total


@pytest.mark.parametrize("greedy", [False, True])
def test_a_loop_of_ones_own_scores_as_eval_does(played, greedy):
    kind, run = played
    agent, env, returns = run.agent(greedy=greedy), kind(), []
    for pair in range(100):
        agent.forget()
        for _ in range(2):
            returns.append([visit(agent, env, 2 * pair + n, f"task {n}") for n in range(2)])
    result = run.evaluate(greedy=greedy)
    assert result["return_repeat"] > result["return_first"] + 0.4
    for name, own in (("return_first", returns[::2]), ("return_repeat", returns[1::2])):
        assert np.mean(own) == pytest.approx(result[name], abs=3.5 * np.std(own) / 200**0.5 + 0.03)


def test_it_takes_the_very_actions_of_a_greedy_evaluation(played):
    """The trace's observations are flat, so rebuild the environment's own from them."""
    kind, run = played
    trace, env = run.record(lanes=1, greedy=True), kind()
    agent, arrays = run.agent(greedy=True), {k: v[:24, 0] for k, v in trace.arrays.items()}
    seen = [spaces.unflatten(env.observation_space, row) for row in arrays["observation"]]
    for t in range(24):
        if t % 6 == 0:
            action = agent.begin(seen[t], cue=int(arrays["task"][t, 0]))
        else:
            action = agent.step(seen[t], arrays["reward"][t - 1], new_episode=t % 3 == 0)
        taken = arrays["action"][t]
        wanted = taken if kind is Door else 15 + 5 * taken.clip(-1, 1)
        assert action == pytest.approx(wanted, abs=0.1 * (kind is Lever))
        if t % 6 == 5:
            final = seen[t] if kind is Door else {"pushed": action, "step": 3}
            agent.end(final, arrays["reward"][t])


def test_its_memory_outgrows_an_epoch_and_can_be_saved_and_loaded(played):
    kind, run = played
    agent, env, tasks = run.agent(greedy=True), kind(), range(40)
    first = [visit(agent, env, n, f"task {n}") for n in tasks]
    agent.save_memory("memory.npz")
    other = run.agent(greedy=True)
    other.load_memory("memory.npz")
    again, loaded = ([visit(own, env, n, f"task {n}") for n in tasks] for own in (agent, other))
    assert again == loaded and np.mean(again[:10]) > np.mean(first[:10]) + 0.4
    agent.forget()
    assert [visit(agent, env, n, f"task {n}") for n in tasks] == first


def test_lanes_of_the_batched_agent_are_single_agents_that_need_not_keep_step(played):
    kind, run = played
    envs, batched = gym.vector.SyncVectorEnv([kind] * 3), run.agent(lanes=3, greedy=True)
    observations, _ = envs.reset(seed=0)
    actions = batched.begin(observations, cue=["a", "b", "c"])
    assert envs.action_space.contains(actions)
    observations, rewards, *_ = envs.step(actions)
    rows = list(gym.vector.utils.iterate(envs.observation_space, observations))
    batched.end(rows[1:2], rewards[1:2], lanes=[1])
    mixed = batched.step(rows[::2], rewards[::2], lanes=np.array([True, False, True]))
    restarted = batched.begin([kind().reset(seed=1)[0]], cue=["b"], lanes=[1])
    for lane, got in ((0, mixed[0]), (2, mixed[1]), (1, restarted[0])):
        single, first = run.agent(greedy=True), kind().reset(seed=lane)[0]
        single.begin(first, "abc"[lane])
        if lane == 1:
            single.end(rows[1], rewards[1])
        wanted = single.begin(first, "b") if lane == 1 else single.step(rows[lane], rewards[lane])
        assert got == pytest.approx(wanted, abs=1e-4)


def test_it_plays_a_built_in_task_through_gymnasium():
    run = trained("barcode", EASY)
    task = {"arms": 4, "pulls": 3, "tasks": 4, "copies": 4}
    envs, agent = gym.make_vec("epl2rl/barcode-v0", 256, task=task), run.agent(lanes=256)
    (observations, info), total = envs.reset(seed=0), 0
    for _ in range(16):
        actions = agent.begin(observations, info["cue"])
        for t in range(3):
            observations, rewards, _, _, info = envs.step(actions)
            total += rewards.mean()
            actions = agent.step(observations, rewards) if t < 2 else None
        agent.end(info["final_obs"], rewards)
    assert total / 16 == pytest.approx(run.result["return"], abs=0.08)


def test_a_saved_memory_fits_any_capacity_that_holds_it_but_no_other_run():
    run, other = (train("gym", str(seed), {"task.env": Door}, seed=seed) for seed in (0, 1))
    agent, small = run.agent(greedy=True), run.agent(greedy=True, memory={"capacity": 7})
    for n in range(3):
        visit(agent, Door(), n, (n, "a"))
    agent.save_memory("memory.npz")
    small.load_memory("memory.npz")
    visit(small, Door(), 0, (np.int64(0), "a"))
    assert small._batched._dictionary().sizes.tolist() == [3]
    with pytest.raises(InputError, match="another run"):
        other.agent().load_memory("memory.npz")


class Pair(Door):
    observation_space = spaces.Tuple([spaces.Discrete(3)] * 2)

    def reset(self, **given):
        return (0, 0), super().reset(**given)[1]

    def step(self, action):
        return (1, 2), *super().step(action)[1:]


def test_a_tuple_of_rows_and_what_a_write_rule_is_told():
    steps = []

    def noting(spec, lanes):
        return lambda step: (steps.append(step), step.visit_end)[1]

    run = train("gym", overrides={"task.env": Pair, "memory.write": noting, "steps": 0})
    agent = run.agent(lanes=2)
    agent.begin(((0, 1), (2, 2)), cue=["a", "b"])
    agent.step([(0, 0)] * 2, [0, 0], True, final_observation=[(1, 1)] * 2, truncated=[True, False])
    assert steps[-1].before.inputs[:, :6].tolist() == [[1, 0, 0, 0, 1, 0], [0, 0, 1, 0, 0, 1]]
    assert steps[-1].going_on[0, :6].tolist() == [0, 1, 0, 0, 1, 0]
    assert steps[-1].truncated.tolist() == [True, False]


def test_misuse_is_named():
    agent, seen = train("gym", overrides={"task.env": Door}).agent(), np.zeros(1)
    for call, cause in (
        (lambda: agent.step(seen, 0), "call begin first"),
        (lambda: agent.begin(seen), "by its cue"),
        (lambda: agent.begin(seen, cue=np.ones(3)), "10 finite numbers"),
        (lambda: agent.begin(np.zeros(5), cue="a"), "does not fit Box"),
        (lambda: (agent.begin(seen, cue="a"), agent.step(seen, np.nan)), "NaN"),
        (lambda: agent.load_memory("run/checkpoint.npz"), "not a saved memory"),
        (lambda: train("tabular", "table").agent(), "keeps no policy"),
    ):
        with pytest.raises(InputError, match=cause):
            call()
    assert epl2rl.load("run").agent(seed=1).begin(seen, "a") in Door.action_space
