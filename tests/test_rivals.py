"""The two baselines that see the cue and the whole epoch."""

import pytest
import torch
from helpers import system_of
from test_learning import trained

from epl2rl.nets.transformer import Transformer

SHORT = {"arms": 3, "pulls": 2, "tasks": 2, "copies": 3, "bits": 2}


@pytest.mark.parametrize("rollout", [5, 12, 30])
def test_the_transformer_learns_from_what_it_gave_with_its_cache(rollout):
    agent = {"core": "transformer", "hidden": 8, "rollout": rollout}
    system = system_of("barcode", lanes=3, task=SHORT, agent=agent)
    for _ in range(4):
        system.collect()
        again = system.agent.recurrent.unroll().outputs
        torch.testing.assert_close(again, torch.tensor(system.agent.recurrent.tape.outputs))


def test_a_transformer_forgets_what_is_past_its_context():
    core, x = Transformer(3, 8, context=3), torch.randn(9, 2, 3, requires_grad=True)
    whole = core.unroll(core.initial(2), x, None, torch.zeros(9, 2, dtype=torch.bool))
    carry = core.initial(2)
    for t in range(9):
        with torch.no_grad():
            h, carry = core.step(carry, x[t], None)
        torch.testing.assert_close(h, whole[t], atol=1e-5, rtol=1e-4)
    (gradient,) = torch.autograd.grad(whole[6, 0, 0], x)
    two_layers_of_three_steps = [2, 3, 4, 5, 6]
    assert gradient[:, 0].any(1).nonzero().ravel().tolist() == two_layers_of_three_steps


@pytest.mark.parametrize("core", ["lstm-persistent", "transformer"])
def test_a_rollout_is_an_epoch(core):
    rollout = system_of("barcode", lanes=2, task=SHORT, agent={"core": core}).collect()
    assert rollout["visit_end"][:, 0].tolist() == [False] * 11 + [True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("core", "recalls"), [("lstm-persistent", True), ("transformer", True), ("lstm-context", False)]
)
def test_each_rival_learns_to_recall(core, recalls):
    agent = {"core": core, "hidden": 32, "rollout": 12}
    small = {"steps": 100_000, "threads": 1, "eval.lanes": 512, "agent": agent}
    result = trained("bernoulli", small | {"task": SHORT | {"kind": "barcode"}}).result
    assert (result["regret_repeat"] < 0.8 * result["regret_first"]) == recalls


def test_a_gymnasium_epoch_is_as_long_as_its_time_limits_allow():
    task = {"env": "CartPole-v1", "tasks": 1, "copies": 3}
    for limit, steps in (({}, 3 * 500), ({"episode_steps": 20}, 3 * 20)):
        system = system_of("gym", lanes=1, task=task | limit, agent={"core": "lstm-persistent"})
        assert system.rollout_steps == steps
