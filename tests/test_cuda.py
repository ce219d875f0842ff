"""`--device cuda`. These are skipped where there is no GPU."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import KINDS, assert_same_run, system_of, train
from test_runs import die, rollouts_in

import epl2rl
from epl2rl.sources import resolve
from epl2rl.training.threads import threads

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CASES = {kind: (kind, {}) for kind in ("a2c", "ppo", "shaping", "gym")}
CASES["pictures"] = "gym", {"task.env": "test_cuda:Pictures", "steps": 640}
every_case = pytest.mark.parametrize(("kind", "own"), CASES.values(), ids=CASES)


class Pictures(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (24, 24, 3), np.uint8)
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step([0])[0], {}

    def step(self, action):
        seen = self.np_random.integers(256, size=(24, 24, 3), dtype=np.uint8)
        return seen, float(action[0]), bool(seen[0, 0, 0] < 50), False, {}


@every_case
def test_updates_on_the_gpu_are_the_cpus(kind, own):
    preset, small = KINDS[kind]
    weights = {}
    for device in ("cpu", "cuda"):
        with threads(resolve(preset, small | own)):
            system = system_of(preset, small | own, device=device)
            for _ in range(6):
                system.update(system.collect(), 0.0)
        weights[device] = list(system.modules.parameters())
    assert all(weight.is_cuda for weight in weights["cuda"])
    torch.testing.assert_close(*weights.values(), check_device=False, atol=3e-4, rtol=0)


@every_case
def test_a_run_on_the_gpu_resumes_to_the_bit(kind, own, monkeypatch):
    given = {"overrides": own, "device": "cuda", "trust_code": True}
    die(monkeypatch, rollouts_in(train(kind, "whole", **given)) // 2, kind, **given)
    assert_same_run("whole", train(kind, **given).path)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu")])
@pytest.mark.parametrize("kind", ["a2c", "ppo", "shaping"])
def test_a_checkpoint_moves_between_devices(kind, devices, monkeypatch):
    short = {"steps": 400}
    whole = train(kind, "whole", short)
    die(monkeypatch, rollouts_in(whole) // 2, kind, overrides=short, device=devices[0])
    moved = train(kind, overrides=short, device=devices[1])
    torch.testing.assert_close(moved.weights, whole.weights, atol=1e-3, rtol=0)


def test_the_agent_learns_to_recall_on_the_gpu():
    run = epl2rl.train("contextual-choice", device="cuda", progress=False)
    assert run.result["return_repeat"] > 9.5 > run.evaluate("no-read")["return_repeat"] + 1


def test_the_cell_and_dictionary_work_alone_on_the_gpu():
    cell, encoder = epl2rl.EpLSTMCell(3, 8).cuda(), torch.nn.Linear(4, 4)
    memory = epl2rl.DND(2, 4, 8, 10, k=2, miss="nearest", encoder=encoder).cuda()
    x, cues = torch.randn(2, 3).cuda(), torch.randn(3, 2, 4).cuda()
    for cue in cues[:2]:
        memory.write(cue, cell(x + cue[:, :3])[1])
    cell(x, None, memory.read(cues[2]).value)[0].sum().backward()
    assert encoder.weight.grad.is_cuda and np.abs(encoder.weight.grad.cpu().numpy()).sum() > 0
