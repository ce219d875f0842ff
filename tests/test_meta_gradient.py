"""Meta-gradients against float64 finite differences of the real updates, on fixed rollouts."""

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

from epl2rl.agents.learner import Learner
from epl2rl.agents.learner_kernels import ACTIVITY
from epl2rl.build import build
from epl2rl.nets.torch_tape import TorchTape
from epl2rl.runs.state import capture, restore
from epl2rl.sources import resolve
from epl2rl.training.meta import Teaching

META_ONLY = {
    "reward.value_weight": 0,
    "reward.prediction_weight": 0,
    "reward.outliers": 0,
    "reward.hidden": 6,
}


def in_float64(recurrent):
    network = recurrent.network.double()
    network.head.data.normal_(0, 0.2)  # away from zero, so that arctan bends
    recurrent.tape = TorchTape(network, recurrent.tape.lanes)


def assert_matches(parameters, objective):
    """The stored gradient against central differences, along itself and two random directions."""
    gradient = -parameters_to_vector(p.grad for p in parameters)
    assert gradient.norm() > 0
    for direction in (gradient, *torch.randn(2, len(gradient), dtype=torch.float64)):
        direction, ends = direction / direction.norm(), []
        for size in (1e-5, -2e-5, 1e-5):
            for p, part in zip(parameters, direction.split([p.numel() for p in parameters])):
                p.data += size * part.view_as(p)
            ends.append(objective())
        assert float(gradient @ direction) == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-4)


@pytest.mark.parametrize(
    "learner",
    [
        {"update_every": 1},
        {"update_every": 4, "critic_step": 0.3, "entropy": 0.1},
        {"update_every": 3, "critic_step": 0.3, "objective": "visit"},
        {"update_every": 3, "critic_step": 0.05, "entropy": 0.1, "hidden": 5, "step_size": 0.3},
    ],
    ids=["reinforce", "actor-critic", "visit-objective", "neural"],
)
def test_teaching(learner):
    torch.manual_seed(0)
    short = {"lanes": 6, "task.episodes": 5, "task.episode_steps": 5, "agent.rollout": 17}
    config = resolve("random-abc", {"agent": learner, **short, **META_ONLY})
    system = build(config)
    agent = system.agent = Learner(
        config.agent, system.stream.spec, 6, system.agent.rng, np.float64
    )
    reward = system.reward
    in_float64(reward.recurrent)
    system.collect()  # so that the rollout under test starts with steps waiting for an update
    start = capture([agent, reward])
    rollout = system.collect()
    assert rollout["visit_end"].any()
    advantage = torch.from_numpy(reward.scored(rollout).advantage)
    Teaching(agent, reward).backward(rollout, progress=0.0)

    def objective():
        restore([agent, reward], capture(start))
        agent.begin()
        reward.begin()
        logits = []
        for step, view in zip(
            rollout.steps, [*(s.before for s in rollout.steps[1:]), rollout.after]
        ):
            agent.act(step.before)
            logits.append(agent.log[:, agent.t, ACTIVITY : ACTIVITY + 4].copy())
            agent.observe(step, reward.score(step), view)
        policy = torch.distributions.Categorical(logits=torch.tensor(np.array(logits)))
        log_prob = policy.log_prob(torch.from_numpy(rollout["action"]))
        return float((advantage * log_prob + config.reward.entropy * policy.entropy()).mean())

    assert_matches(reward.optimiser.parameters, objective)


def test_shaping():
    torch.manual_seed(0)
    small = {
        "lanes": 5,
        "agent.hidden": 7,
        "agent.rollout": 13,
        "agent.clip": 1e9,
        "agent.fused": False,
        "reward.scale": 1,
    }
    system = build(resolve("water-maze", {**small, **META_ONLY}))
    agent = system.agent
    reward = system.reward
    shaping = system.update
    adam = system.agent.optimiser
    for recurrent in (agent.recurrent, reward.recurrent):
        in_float64(recurrent)
    adam.__init__(adam.parameters, 1e9)
    for _ in range(9):  # fill the memories, and give Adam some momentum
        agent.learn(system.collect(), 0.0)
    first = system.collect()
    before, ahead = capture([agent.recurrent.network, adam.mean]), agent.batch(first)
    shaping.learn_and_remember(first, 0.0)
    past, scaling = shaping.past, [np.sqrt(v / (1 - 0.999**10)) + 1e-8 for v in adam.square]
    second = system.collect()
    record, batch, critic = agent.recurrent.tape.record(), agent.batch(second), 4
    advantage = batch.returns[..., 0] - torch.tensor(agent.recurrent.tape.outputs[..., critic])
    d_reward = shaping.reward_gradient(past, batch)
    reward.backward(reward.recurrent.replay(past.reward_record), past.scored, d_reward)
    network, bonus = agent.recurrent.network, first.bonus

    def objective():
        """Redo the agent's step under the reward's current weights, then score the next rollout."""
        outputs = reward.recurrent.replay(past.reward_record).outputs.detach().numpy()
        features = past.scored.features
        change = np.arctan((outputs[..., : features.shape[2]] * features).sum(-1)) - bonus
        for t in reversed(range(len(change) - 1)):
            change[t] += 0.9 * 0.8 * ~first["visit_end"][t] * change[t + 1]
        change = torch.tensor(change)
        returns = ahead.returns + torch.stack([0 * change, change], -1)
        restore(network, before[0])
        changed = ahead._replace(returns=returns, advantage=ahead.advantage + change)
        agent.backward(agent.recurrent.replay(past.record), changed)
        for p, g, mean, scale in zip(adam.parameters, adam.take_gradients(), before[1], scaling):
            step = agent.config.learning_rate * (0.9 * mean + 0.1 * g) / (1 - 0.9**10) / scale
            p.data -= torch.from_numpy(step).view_as(p)
        logits = agent.recurrent.replay(record).outputs[..., :critic].detach()
        log_prob = torch.distributions.Categorical(logits=logits).log_prob(batch.action)
        return float((advantage * log_prob).mean())

    assert_matches(reward.optimiser.parameters, objective)
