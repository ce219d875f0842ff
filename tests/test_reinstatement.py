"""Beginning in the recalled state, and the gradient from a read into its write."""

import numpy as np
import pytest
import torch
from helpers import system_of

TASK = {"tasks": 1, "copies": 4, "pulls": 3}


def gradients(system):
    """Of the second visit's h, in a rollout of two visits."""
    recurrent = system.agent.recurrent
    hidden = recurrent.replay(recurrent.tape.record()).hidden
    (hidden[3:] * torch.linspace(-1, 1, 8)).sum().backward()
    return recurrent.network.core.weight.grad


def two_visits(**agent):
    system = system_of("barcode", lanes=3, task=TASK, agent={"hidden": 8, "rollout": 6} | agent)
    return system, system.collect()


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("resumes", [False, True])
@pytest.mark.parametrize("write_gradient", [0, 3, 7])
def test_against_one_graph_through_both_visits(fused, resumes, write_gradient):
    system, rollout = two_visits(fused=fused, resumes=resumes, write_gradient=write_gradient)
    cell = system.agent.recurrent.network.core
    zeros = torch.zeros(3, 8)

    def visit(rows, match, recalled):
        state, steps = (zeros, recalled if resumes else zeros), []
        for row in rows:
            state = cell(
                torch.cat([torch.tensor(row), match * torch.ones(3, 2)], 1), state, recalled
            )
            steps.append(state[0])
        return torch.stack(steps), state[1]

    _, stored = visit([*rollout.seen[:3], rollout["inputs"][2]], 0, zeros)
    hidden, _ = visit(rollout.seen[3:], 1, stored if write_gradient else stored.detach())
    (expected,) = torch.autograd.grad((hidden * torch.linspace(-1, 1, 8)).sum(), cell.weight)
    np.testing.assert_allclose(
        system.agent.recurrent.tape.latest().hidden, hidden[-1].detach(), atol=1e-5
    )
    torch.testing.assert_close(gradients(system), expected, atol=1e-4, rtol=1e-4)


def test_each_changes_the_gradient():
    plain = gradients(two_visits()[0])
    for change in ({"resumes": True}, {"write_gradient": 3}):
        assert (gradients(two_visits(**change)[0]) - plain).abs().max() > 0.01
