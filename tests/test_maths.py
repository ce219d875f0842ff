import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Categorical as TorchCategorical
from torch.distributions import Normal

from epl2rl.maths.matmul import matmul
from epl2rl.maths.policies import Categorical, Gaussian, epsilon_greedy
from epl2rl.maths.returns import lambda_returns, reward_gradient
from epl2rl.maths.statistics import estimate, holm
from epl2rl.nets.adam import Adam
from epl2rl.nets.kernels import tanh


def test_matmul_equals_numpy_at_every_edge_and_writes_nothing_else():
    rng = np.random.default_rng(0)
    for m, k, n in rng.integers(0, [20, 20, 150], (300, 3)):
        a, b = rng.standard_normal((k, m), "f4").T, rng.standard_normal((k, n), "f4")
        whole, add = np.ones((m + 2, n + 2), "f4"), bool(rng.integers(2))
        expected = whole.copy()
        expected[1:-1, 1:-1] = a @ b + add
        matmul(a, b, whole[1:-1, 1:-1], add)
        np.testing.assert_allclose(whole, expected, atol=1e-4)


def test_fast_tanh_is_accurate_and_keeps_nan():
    x = np.append(np.linspace(-12, 12, 4001), [1e30, -1e30]).astype("f4")
    assert np.abs([tanh(v) for v in x] - np.tanh(x.astype(float))).max() < 5e-7
    assert np.isnan(tanh(np.float32("nan")))


@pytest.mark.parametrize("lam", [0.0, 0.6, 1.0])
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(lam):
    rng = np.random.default_rng(1)
    reward, value, discount = rng.random((3, 7, 5))
    cut, expected = rng.random((7, 5)) < 0.3, np.zeros((7, 5))
    for t, b in np.ndindex(7, 5):
        last = next((s for s in range(t, 7) if cut[s, b]), 6)
        for s in range(t, last + 1):
            earned = sum(reward[u, b] * discount[t:u, b].prod() for u in range(t, s + 1))
            share = lam ** (s - t) * (1 if s == last else 1 - lam)
            expected[t, b] += share * (earned + discount[t : s + 1, b].prod() * value[s, b])
    np.testing.assert_allclose(lambda_returns(reward, discount, value, cut, lam), expected)
    weight, change = rng.random((2, 7, 5))
    moved = lambda_returns(reward + change, discount, value, cut, lam) - expected
    assert (reward_gradient(weight, discount, cut, lam) * change).sum() == pytest.approx(
        (weight * moved).sum()
    )


@pytest.mark.parametrize("policy", [Categorical((4,)), Categorical((2, 3)), Gaussian(2)])
def test_policy_gradients_equal_autograd(policy):
    rng = np.random.default_rng(2)
    outputs, weight = rng.standard_normal((9, policy.width + 2)), rng.standard_normal(9)
    action, x = policy.sample(outputs, rng), torch.tensor(outputs, requires_grad=True)
    if isinstance(policy, Gaussian):
        parts = [Normal(x[:, n], x[:, 2 + n].exp()) for n in range(2)]
    else:
        parts = [TorchCategorical(logits=x[:, a:b]) for a, b in zip(policy.edges, policy.edges[1:])]
    log_prob = sum(p.log_prob(a) for p, a in zip(parts, torch.tensor(action).reshape(9, -1).T))
    (torch.tensor(weight) * log_prob + 0.3 * sum(p.entropy() for p in parts)).sum().backward()
    judged = policy.judge(x, torch.tensor(action))
    torch.testing.assert_close(judged, (log_prob, sum(p.entropy() for p in parts)))
    modes = torch.stack([p.mode for p in parts], 1).detach()
    np.testing.assert_allclose(policy.mode(outputs).reshape(9, -1), modes)
    if isinstance(policy, Categorical):
        np.testing.assert_allclose(policy.log_prob(outputs, action), log_prob.detach())
        np.testing.assert_allclose(policy.gradient(outputs, action, weight, 0.3), x.grad, atol=1e-6)


def test_samplers_draw_the_stated_chances():
    rng, chances = np.random.default_rng(3), np.array([0.1, 0.6, 1e-30, 0.3])
    drawn = Categorical((4,)).sample(np.tile(np.log(chances) + 500, (40_000, 1)), rng)
    np.testing.assert_allclose(np.bincount(drawn) / 40_000, chances, atol=0.01)
    drawn = epsilon_greedy(np.tile([1.0, 0, 1, 0], (40_000, 1)), 0.2, rng.random((2, 40_000)))
    np.testing.assert_allclose(np.bincount(drawn) / 40_000, [0.45, 0.05, 0.45, 0.05], atol=0.01)


@pytest.mark.parametrize("maximize", [False, True])
def test_adam_equals_torch_for_each_learner_alone(maximize):
    ours = torch.randn(2, 5, requires_grad=True)
    theirs = [row.detach().clone().requires_grad_() for row in ours]
    adam = Adam([ours], 1.0, learners=2, maximize=maximize)
    others = [torch.optim.Adam([p], 0.1, maximize=maximize) for p in theirs]
    for _ in range(20):
        ours.grad = torch.randn(2, 5) * torch.tensor([[0.1], [3.0]])
        for p, gradient, other in zip(theirs, ours.grad, others):
            p.grad = gradient.clone()
            torch.nn.utils.clip_grad_norm_(p, 1.0)
            other.step()
        adam.step(0.1)
    torch.testing.assert_close(ours, torch.stack(theirs))


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_intervals_cover_95_percent_of_normal_scores(seeds):
    scores = np.random.default_rng(seeds).normal(2, 3, (4000, seeds))
    assert 0.93 <= np.mean([e.low <= 2 <= e.high for e in map(estimate, scores)]) <= 0.97
    assert estimate(scores[0]).p == pytest.approx(stats.ttest_1samp(scores[0], 0).pvalue)


def test_holm_by_hand():
    np.testing.assert_allclose(holm([0.04, np.nan, 0.01, 0.03]), [0.06, np.nan, 0.03, 0.06])
