from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import outputs_of, system_of
from test_learning import trained

from epl2rl.memory.replay import Replay, ReplayConfig

MAZE = {
    "task.layout": "S......\n" + 5 * ".......\n" + "......G",
    "task.walls": "random",
    "task.objects.K.detour": 20,
}


def steps_of(system, rollouts):
    return [step for _ in range(rollouts) for step in system.collect().steps]


@pytest.mark.parametrize("method", ["q-learning", "sarsa", "monte-carlo"])
def test_tabular_updates_match_a_scalar_version(method):
    limit = 10**4 if method == "sarsa" else 12  # Sarsa's action after a time limit is never seen
    system = system_of(
        "tabular", lanes=3, agent={"method": method, "epsilon": 0.5}, task={"episode_steps": limit}
    )
    steps = steps_of(system, 6)
    learned = system.agent.q.copy()
    steps += steps_of(system, 1)[:1]
    for lane in range(3):
        q, episode = np.zeros((9, 4)), []
        for step, following in pairwise(steps):
            s = step.before.state[lane]
            a = step.action[lane]
            r = step.reward[lane]
            to = step.state[lane]
            onward = (
                0
                if step.terminated[lane]
                else q[to, following.action[lane]]
                if method == "sarsa"
                else q[to].max()
            )
            episode.append((s, a, float(r)))
            if method != "monte-carlo":
                q[s, a] += 0.1 * (float(r) + 0.9 * onward - q[s, a])
            elif step.episode_end[lane]:
                for t, (s, a, _) in enumerate(episode):
                    rewards = [*(r for _, _, r in episode[t:]), onward]
                    q[s, a] += 0.1 * (sum(0.9**n * r for n, r in enumerate(rewards)) - q[s, a])
                episode = []
        np.testing.assert_allclose(learned[lane], q, atol=1e-7)
    assert learned.any()


def test_the_actor_critic_learners_step_matches_autograd():
    agent = {
        "hidden": 5,
        "update_every": 3,
        "rollout": 3,
        "critic_step": 0.1,
        "discount": 0.9,
        "entropy": 0.2,
        "step_size": 0.3,
    }
    system = system_of("key-box", lanes=1, agent=agent, reward={"kind": "count", "scale": 1})
    system.collect()
    weights = torch.tensor(system.agent.knowledge[0], requires_grad=True)
    width = system.stream.spec.observation
    rollout = system.collect()
    seen = torch.tensor(
        np.array([s.before.inputs for s in rollout.steps] + [rollout.after.inputs])[:, 0, :width]
    )
    linear, hidden = (seen @ weights[:-25].view(width, 10)).split(5, 1)
    outputs = linear + hidden.clamp(0, 1) @ weights[-25:].view(5, 5)
    signal = np.ravel(rollout.signals)
    returns = [
        sum(0.9**n * r for n, r in enumerate([*signal[t:], outputs[3, 4].item()])) for t in range(3)
    ]
    error = torch.tensor(returns) - outputs[:3, 4]
    policy = torch.distributions.Categorical(logits=outputs[:3, :4])
    actor = (
        error.detach() * policy.log_prob(torch.tensor(rollout["action"][:, 0]))
        + 0.2 * policy.entropy()
    )
    (0.3 * actor - 0.1 * error**2 / 2).sum().backward()
    np.testing.assert_allclose(
        system.agent.knowledge[0], (weights + weights.grad).detach(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("agent", "low", "high"),
    [
        ({"method": "q-learning"}, 1, 1),
        ({"method": "sarsa"}, 1, 1),
        ({"method": "monte-carlo"}, 0.95, 1),
        ({"discount": 0}, 0, 0),
    ],
)
def test_tabular_methods_reach_the_shortest_path_unless_they_cannot_see_ahead(agent, low, high):
    assert low <= trained("tabular", {"agent": agent}).result["greedy_is_shortest"] <= high


@pytest.mark.parametrize(("rate", "low", "high"), [(0.003, 4, 6), (1e-9, 15, 30)])
def test_dqn_finds_the_goal_unless_it_cannot_learn(rate, low, high):
    dqn = {"kind": "dqn", "learning_rate": rate, "discount": 0.8}
    task = {"episodes": 120, "episode_steps": 30}
    result = trained("tabular", {"agent": dqn, "task": task, "lanes": 8}).result
    assert low <= np.mean(result["actions_by_episode_first"][-10:]) <= high


@pytest.mark.parametrize(("optimism", "low", "high"), [(0.3, 20, 22), (-0.3, 90, 100)])
def test_an_optimistic_table_explores_a_maze_with_no_random_actions(optimism, low, high):
    agent = {"hidden": 0, "optimism": optimism, "epsilon": 0, "replay": "prioritised"}
    agent |= {"discount": 0.98, "target_every": 1}
    task, reward = {"episodes": 40, "episode_steps": 100}, {"kind": "extrinsic"}
    result = trained(
        "curious-dqn", {"agent": agent, "task": task, "reward": reward, "lanes": 4}
    ).result
    assert low <= np.mean(result["actions_by_episode_first"][-5:]) <= high


def test_a_greedy_route_that_goes_round_counts_as_the_time_limit():
    result = trained("tabular", {"agent.discount": 0, "lanes": 3, "task.episode_steps": 4}).result
    assert (result["greedy_steps"], result["greedy_is_shortest"]) == (4, 0)


def test_dqn_ascends_the_huber_loss_of_its_td_error(monkeypatch):
    settings = {"kind": "dqn", "optimism": 1.1, "discount": 0.1, "replay": "prioritised"}
    system = system_of("tabular", lanes=2, agent=settings | {"hidden": 5, "target_every": 99})
    agent, draws = system.agent, []
    for _ in range(30):
        system.update(system.collect(), 0.0)
    sample = agent.replay.sample
    monkeypatch.setattr(agent.replay, "sample", lambda *a: draws.append(sample(*a)) or draws[0])
    monkeypatch.setattr(agent.optimiser, "step", lambda rate: None)
    system.update(system.collect(), 0.0)
    ours, agent.online.weights.grad = agent.online.weights.grad, None

    met = {name: torch.tensor(rows) for name, rows in draws[0].fields.items()}
    values, following = (
        1.1 + outputs_of(net, [9, 5, 4], met[name].float())
        for net, name in ((agent.online, "before"), (agent.target, "after"))
    )
    target = met["reward"] + 0.1 * ~met["terminated"] * following.detach().amax(-1)
    chosen = values.gather(2, met["action"][..., None])[..., 0]
    assert 0 < ((chosen - target).abs() > 1).sum() < 40  # both parts of the loss are in play
    loss = torch.nn.functional.huber_loss(chosen, target, reduction="none")
    (torch.tensor(draws[0].weights) * loss).mean(1).sum().backward()
    torch.testing.assert_close(ours, -agent.online.weights.grad)


def filled(lengths, **settings):
    replay = Replay(ReplayConfig(replay_size=20, **settings), 1, 5)
    for t in range(sum(lengths)):
        replay.add(np.array([t + 1 in np.cumsum(lengths)]), t=np.array([t]))
    return replay


@pytest.mark.parametrize(
    ("settings", "window"),
    [
        ({}, 20),
        ({"replay": "recent"}, 12),
        ({"replay": "shrinking", "replay_final": 4}, 8),
        ({"replay": "prioritised"}, 20),
    ],
)
def test_each_replay_rule_draws_from_its_window(settings, window):
    replay = filled([16, 10, 4], **settings)
    drawn = replay.sample(2000, np.random.default_rng(0)).fields["t"][0]
    assert set(drawn) == set(range(30 - window, 30))
    assert (
        replay.replays[0].tolist()
        == np.bincount(np.digitize(drawn, [16, 26]), minlength=5).tolist()
    )


def test_prioritised_replay_draws_in_proportion_and_corrects_for_it():
    replay = filled([3], replay="prioritised", replay_alpha=0.5, replay_beta=1)
    replay.prioritise(np.array([[0, 1, 2]]), np.array([[1.0, -4, 25]]))
    sample = replay.sample(20_000, np.random.default_rng(0))
    np.testing.assert_allclose(
        np.bincount(sample.slots[0]) / 20_000, [1 / 8, 2 / 8, 5 / 8], atol=0.01
    )
    np.testing.assert_allclose(sample.weights, np.array([1, 1 / 2, 1 / 5])[sample.slots], rtol=1e-3)


@pytest.mark.parametrize(("noise", "least"), [(0, 1), (100, 0.95)])
def test_discovery_names_the_subgoal_and_takes_the_best_route(noise, least):
    result = trained(
        "subgoal",
        MAZE
        | {
            "lanes": 20,
            "task.episodes": 100,
            "task.episode_steps": 300,
            "task.reward_noise": noise,
        },
    ).result
    assert min(result["names_subgoal"], result["ends_on_best"]) >= least


def test_q_learning_misses_the_subgoal_and_discovery_invents_none():
    plain = trained("subgoal", {"agent": {"kind": "tabular", "epsilon": 0.01}}, "plain").result
    assert plain["greedy_steps"] == 4 and plain["ends_on_best"] < 0.05
    none = {"task.objects.G.pays_with_key": 100, "task.reward_noise": 100, "lanes": 200}
    assert trained("subgoal", none, "none").result["claims_subgoal"] <= 0.05


@pytest.mark.parametrize("preset", ["tabular", "subgoal"])
@pytest.mark.parametrize("recall", [True, False])
def test_recall_makes_a_repeat_visit_start_on_the_best_route(preset, recall):
    again = {
        "task.recurrence": "bag",
        "task.tasks": 2,
        "task.copies": 2,
        "task.episodes": 40,
        "agent.recall": recall,
    }
    result = trained(preset, again).result
    assert (result["trials_to_best_repeat"] < 1.7) == recall
