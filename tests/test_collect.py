"""The faults that RL libraries have shipped, at the seams of stream, agent and memory."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import system_of

from epl2rl.nets.network import Unrolled
from epl2rl.runs.state import capture


class Counter(gym.Env):
    """Pays 1 a step, shows the step, and ends after each of `lengths` steps in turn."""

    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, lengths=(3,), truncates=False):
        self.lengths, self.truncates, self.episode = lengths, truncates, -1

    def reset(self, *, seed=None, options=None):
        self.t, self.episode = 0, self.episode + 1
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.lengths[self.episode % len(self.lengths)]
        return (
            np.full(1, self.t, "f4"),
            1.0,
            over and not self.truncates,
            over and self.truncates,
            {},
        )


def counting(rollout, options=None, **fields):
    given = {
        "task.env": Counter,
        "task.options": options or {},
        "agent.rollout": rollout,
        "lanes": 2,
    }
    bare = {"task.recurrence": "never", "agent": {"hidden": 8, "layers": False, "normalise": False}}
    return system_of(
        "gym", given | bare | {f"{k}.{name}": x for k in fields for name, x in fields[k].items()}
    )


def by_definition(agent):
    """The last rollout through the plain torch cell, one step at a time."""
    network, (frames, start, _) = agent.recurrent.network, agent.recurrent.tape.record()
    state, hidden = tuple(map(torch.as_tensor, start)), []
    for inputs, context, recalled, fresh in zip(*map(torch.tensor, frames)):
        x = torch.cat([network.encode(inputs), context], 1)
        state = network.core(x, tuple(part * ~fresh[:, None] for part in state), recalled)
        hidden.append(state[0])
    return Unrolled(
        torch.stack(hidden), network.read_out(torch.stack(hidden), network.encode(frames.inputs))
    )


@pytest.mark.parametrize("fused", [True, False])
def test_a_replay_gives_the_actors_own_outputs(fused):
    system = counting(8, {"lengths": (1, 2, 3, 7)}, agent={"fused": fused})
    for _ in range(4):
        system.collect()
        recurrent = system.agent.recurrent
        acted, record = recurrent.tape.outputs.copy(), recurrent.tape.record()
        for again in (recurrent.unroll(), recurrent.replay(record), by_definition(system.agent)):
            np.testing.assert_allclose(again.outputs.detach(), acted, atol=1e-6)


def test_the_end_of_a_rollout_is_not_the_end_of_a_visit():
    logits = {}
    for size in (8, 20):
        system, outputs = counting(size, {"lengths": (20,)}), []
        for _ in range(24 // size):
            system.agent.batch(system.collect())
            outputs.append(system.agent.recurrent.tape.outputs.copy())
        logits[size] = np.concatenate(outputs)[:20]
        assert system.agent.recurrent.memory.dictionary.sizes.tolist() == [1, 1]
    np.testing.assert_array_equal(logits[8], logits[20])


def test_state_survives_episodes_and_clears_with_the_visit():
    system = counting(18, task={"episodes": 3})
    rollout = system.collect()
    assert np.flatnonzero(rollout["episode_end"][:9, 0]).tolist() == [2, 5, 8]
    frames = system.agent.recurrent.tape.frames
    assert [t for t, frame in enumerate(frames) if frame.fresh[0]] == [0, 9]
    tape = system.agent.recurrent.tape
    for t in (3, 6, 9):
        blank = tape.peek(frames[t]._replace(fresh=np.ones(2, bool)), np.arange(2)).outputs
        assert np.allclose(tape.outputs[t], blank, atol=1e-6) == (t == 9)
    assert not frames[9].inputs.any()


def test_there_is_no_filler_step_at_a_reset():
    system = counting(3)
    assert system.collect()["inputs"][:, 0, 0].tolist() == [1, 2, 3]
    assert system.stream.view.inputs[
        0, 0
    ] == 0 and system.agent.recurrent.memory.dictionary.sizes.tolist() == [1, 1]
    assert system.stream.tally.means()["return"] == 3


class ValueOfObservation(torch.nn.Module):
    """A core whose first unit is twice the observation, but 100 at a reset or after an end."""

    def __init__(self, inputs, hidden, reads):
        super().__init__()

    def forward(self, x, state, recalled):
        observation, episode_end, progress = x[:, 0], x[:, 4], x[:, 5]
        unfamiliar = (observation == 0) | (episode_end == 1) | (progress == 1)
        return torch.where(unfamiliar, 100.0, 2 * observation)[:, None].expand(-1, 8), state[1]


@pytest.mark.parametrize(
    ("truncates", "task", "target"),
    [
        (True, {"truncation_ends": False}, 2.8),
        (False, {}, 1),
        (True, {}, 1),
        (None, {"episode_steps": 1}, 2.8),
    ],
)
def test_a_time_limit_bootstraps_from_the_final_observation(truncates, task, target):
    options = {"lengths": (9,)} if truncates is None else {"lengths": (1,), "truncates": truncates}
    system = counting(3, options, task=task, agent={"core": ValueOfObservation, "discount": 0.9})
    head = system.agent.recurrent.network.head.data.zero_()
    head[0, 2] = 1
    np.testing.assert_allclose(system.agent.batch(system.collect()).returns[..., 0], target, 1e-6)


@pytest.mark.parametrize(("preset", "rollout"), [("barcode", 7), ("two-step", 4)])
def test_the_bootstrap_is_the_next_steps_value_and_disturbs_nothing(preset, rollout):
    system = system_of(preset, lanes=4, agent={"rollout": rollout, "lam": 0, "discount": 0.5})
    agent = system.agent
    for _ in range(30):
        played = system.collect()
    if played["visit_end"][-1].any():
        played = system.collect()
    before = capture(agent)
    target = agent.batch(played).returns[-1, :, 0]
    np.testing.assert_equal(capture(agent), before)
    system.collect()
    np.testing.assert_allclose(
        target, played["reward"][-1] + 0.5 * agent.recurrent.tape.outputs[0, :, -1], atol=1e-7
    )


def test_lanes_do_not_leak():
    outputs = []
    for meddle in (False, True):
        system = system_of("barcode", lanes=2, task={"tasks": 2})
        for _ in range(8):
            if meddle:
                system.agent.recurrent.memory.dictionary.values[0] += 1
                system.stream.task.odds[0] = 1
            system.collect()
        outputs.append(system.agent.recurrent.tape.outputs.copy())
    assert (outputs[0][:, 1] == outputs[1][:, 1]).all() and (
        outputs[0][:, 0] != outputs[1][:, 0]
    ).any()


def test_the_stored_cell_has_seen_the_last_reward():
    stored = []
    for last_odds in (0, 1):
        system = system_of("barcode", lanes=1, agent={"rollout": 1})
        for t in range(10):
            system.stream.task.odds[:] = last_odds if t == 9 else 0
            system.collect()
        stored.append(system.agent.recurrent.memory.dictionary.values[0, 0])
    assert np.abs(stored[0] - stored[1]).max() > 1e-3


def test_memory_is_read_on_repeats_only_and_cleared_with_the_epoch():
    system = system_of("barcode", lanes=8, task={"tasks": 3, "copies": 2})
    for visit in range(12):
        repeat = system.stream.exposure > 0
        system.collect()
        assert (system.agent.recurrent.memory.held.recalled.any(1) == repeat).all()
        assert system.agent.recurrent.memory.dictionary.sizes.any() == (visit % 6 < 5)


@pytest.mark.parametrize(("core", "fresh"), [("lstm", 10), ("lstm-persistent", 2)])
def test_only_the_persistent_core_keeps_its_state_through_an_epoch(core, fresh):
    system = system_of(
        "barcode", lanes=1, task={"tasks": 1, "copies": 5}, agent={"core": core, "rollout": 100}
    )
    system.collect()
    assert sum(frame.fresh[0] for frame in system.agent.recurrent.tape.frames) == fresh


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("barcode", {}),
        ("barcode", {"agent.core": "memory-as-input"}),
        ("class-bandits", {}),
        ("water-maze", {"agent.encoder": 8, "reward.kind": "count"}),
    ],
)
def test_every_parameter_gets_a_gradient_on_a_repeat_visit(preset, overrides):
    system = system_of(preset, overrides, lanes=16, task={"tasks": 2})
    for _ in range(5):
        rollout = system.collect()
    system.agent.learn(rollout, 0.0)
    for p, mean in zip(system.agent.optimiser.parameters, system.agent.optimiser.mean):
        assert (
            mean.reshape(p.shape).any(0).mean() > 0.95
        )  # each column: each gate, action and critic


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_the_update_ascends_the_written_objective(algorithm, fused):
    agent = {
        "algorithm": algorithm,
        "prediction_weight": 0.7,
        "ppo_epochs": 2,
        "ppo_minibatches": 1,
        "learning_rate": 0.1,
        "fused": fused,
    }
    system = system_of("water-maze", lanes=6, reward={"kind": "extrinsic"}, agent=agent)
    agent, rollout, seen = system.agent, system.collect(), []
    config, batch, network = agent.config, agent.batch(rollout), agent.recurrent.network
    step, returns = agent.optimiser.step, batch.returns[..., 0]
    acted = by_definition(agent).outputs.detach()
    old = torch.distributions.Categorical(logits=acted[..., :4]).log_prob(batch.action)
    advantage = returns - acted[..., 4]

    def checked_step(rate):
        outputs = by_definition(agent).outputs
        policy = torch.distributions.Categorical(logits=outputs[..., :4])
        gain = advantage * policy.log_prob(batch.action)
        ratio = (policy.log_prob(batch.action) - old).exp()
        if algorithm == "ppo":
            scaled = (advantage - advantage.mean()) / advantage.std(correction=0)
            gain = torch.minimum(ratio * scaled, ratio.clamp(0.8, 1.2) * scaled)
        features = torch.cat([batch.next_inputs[..., :12], torch.ones(*old.shape, 1)], -1)
        usual = ((batch.reward.sum() + 0.5) / (old.numel() + 1)).logit()
        guess = torch.distributions.Bernoulli(logits=(outputs[..., 5:] * features).sum(-1) + usual)
        objective = gain + config.entropy * policy.entropy() + 0.7 * guess.log_prob(batch.reward)
        objective = (objective - config.value_weight * (returns - outputs[..., 4]) ** 2).mean()
        ascent = torch.autograd.grad(objective, [*network.parameters()])
        for p, expected in zip(network.parameters(), ascent):
            torch.testing.assert_close(-p.grad, expected, atol=1e-5, rtol=1e-3)
        seen.append(float((ratio.detach() - 1).abs().max()))
        return step(rate)

    agent.optimiser.step = checked_step
    agent.learn(rollout, 0.0)
    assert seen[0] < 1e-5 and (algorithm == "a2c" or seen[1] > 0.2)  # so the clip was in play
