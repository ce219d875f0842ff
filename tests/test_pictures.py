"""Byte images, which stay bytes until the encoder."""

import numpy as np
import pytest
import torch
from environments import Side
from gymnasium import spaces
from helpers import system_of

import epl2rl
from epl2rl.nets.pictures import CHUNK, Picture, PictureEncoder, as_numbers


class Lamp(Side):
    """The side is a lit half of a noisy picture, whose bytes do not fill their last column."""

    observation_space = spaces.Dict(
        a=spaces.Box(0, 9, (2,)), b=spaces.Box(0, 255, (3, 37, 39), np.uint8), c=spaces.Discrete(3)
    )

    def show(self):
        picture = self.np_random.integers(128, size=(3, 37, 39), dtype=np.uint8)
        picture[:, :, 20 * self.side :][:, :, :19] += 128
        return {"a": np.float32([self.t, 1]), "b": picture, "c": 1}


SMALL = {"task.env": Lamp, "lanes": 4, "agent.rollout": 8, "agent.hidden": 16, "eval.lanes": 2}


def test_bytes_learn_as_floats_do_in_a_quarter_of_the_room(monkeypatch):
    monkeypatch.setattr("epl2rl.nets.pictures.HAS_BFLOAT16", False)
    packed = system_of("gym", SMALL)
    monkeypatch.setattr("epl2rl.build.stream.keeps_bytes", lambda config: False)
    plain = system_of("gym", SMALL)
    assert packed.stream.spec.inputs < 0.26 * plain.stream.spec.inputs
    for system in (packed, plain):
        for _ in range(2):
            system.update(system.collect(), 0.0)
        system.collect()
    seen = (as_numbers(own.stream.view.inputs, own.stream.spec) for own in (packed, plain))
    np.testing.assert_allclose(*seen, atol=1e-6)
    np.testing.assert_allclose(*(own.recurrent.tape.outputs for own in (packed, plain)), atol=2e-3)


def test_the_gradient_through_images_that_are_made_again_matches_a_finite_difference():
    torch.manual_seed(0)
    encoder = PictureEncoder(Picture(slice(0, 36 * 36), (36, 36, 1), packed=False), 4).double()
    rows, mix = torch.randn(CHUNK + 3, 36 * 36).double(), torch.randn(CHUNK + 3, 4).double()
    encoder.observe(rows)
    weight = encoder.layers[0].weight
    nudge = 1e-8 * torch.randn_like(weight)
    before = (encoder(rows) * mix).sum()
    before.backward()
    with torch.no_grad():
        weight += nudge
        change = (encoder(rows) * mix).sum() - before
    assert float(change) == pytest.approx(float((weight.grad * nudge).sum()), rel=1e-3)


def test_an_agent_trained_on_bytes_plays_in_a_loop_of_ones_own():
    run = epl2rl.train("gym", SMALL, steps=2500, out="run", progress=False)
    assert run.result["return"] > 7.5
    assert run.result["references"]["random"]["return"] == pytest.approx(4, abs=0.7)
    agent, env = run.agent(greedy=True), Lamp()
    for seed in range(6):
        assert agent.begin(env.reset(seed=seed)[0], cue=str(seed)) == env.side


def test_inputs_stacked_as_they_come_learn_the_same(monkeypatch):
    def weights():
        system = system_of("gym", SMALL)
        for _ in range(3):
            system.update(system.collect(), 0.0)
        inputs = system.recurrent.tape.record().frames.inputs
        return system.weights(), np.shares_memory(inputs, system.recurrent.tape.frames[0].inputs)

    apart, shared = weights()
    assert not shared
    monkeypatch.setattr("epl2rl.nets.fused.LARGE", 0)
    stacked, shared = weights()
    assert shared
    np.testing.assert_equal(stacked, apart)
