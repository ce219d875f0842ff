"""The default learner does not care about units, sizes or bounds."""

import numpy as np
import pytest
import torch
from environments import Door, Pressure, Side
from gymnasium import spaces
from helpers import slow, system_of, train
from test_learning import trained

import epl2rl
from epl2rl.agents.entropy_floor import EntropyFloor
from epl2rl.nets.dense import Dense
from epl2rl.nets.muon import orthogonalised
from epl2rl.nets.scales import InputScale, ReturnScale
from epl2rl.sources import resolve
from epl2rl.tasks import Spec
from epl2rl.tasks.spaces import Actions, Observations

QUICK = {"steps": 12_000, "lanes": 16, "agent.rollout": 16, "eval.lanes": 8, "agent.hidden": 16}


def learned(env, steps=12_000, **options):
    fields = QUICK | {"steps": steps, "task": {"env": env, "options": options}}
    return epl2rl.train("gym", fields, progress=False).evaluate(greedy=True)


class InOtherUnits(Door):
    """It shows the last door that was tried."""

    def __init__(self, prize=1.0, stretch=1.0, offset=0.0):
        super().__init__(prize)
        self.stretch, self.offset = stretch, offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, **given):
        return super().reset(**given)[0] + self.offset, {}

    def step(self, action):
        return np.float32([action * self.stretch + self.offset]), *super().step(action)[1:]


def test_units_change_nothing_that_is_learned():
    def weights(**options):
        task = {"env": InOtherUnits, "options": options}
        system = system_of("gym", lanes=8, task=task, agent={"rollout": 12, "hidden": 16})
        for _ in range(4):
            system.update(system.collect(), 0.0)
        return list(system.agent.recurrent.network.parameters())

    usual = weights()
    for options in ({"prize": 1e-4}, {"prize": 1e4}, {"stretch": 1e6, "offset": 3e6}):
        torch.testing.assert_close(weights(**options), usual, atol=2e-3, rtol=0)
    assert (weights(prize=-1)[0] - usual[0]).abs().max() > 0.01


@pytest.mark.parametrize(
    "options", [{"prize": 1e-4, "stretch": 1e6, "offset": 3e6}, slow({"prize": 1e4})]
)
def test_it_recalls_in_any_units(options):
    result = learned(InOtherUnits, steps=40_000, **options)
    assert result["return_repeat"] / options["prize"] > 2.5  # without memory the best is 1.5


class Tiles(Side):
    """Small codes in bytes, as in MiniGrid."""

    def __init__(self, side=7):
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)

    def show(self):
        view = np.zeros(self.observation_space.shape, np.uint8)
        view[..., 0] = 1
        view[3, 5] = 5 + self.side, 1, 0
        return view


@pytest.mark.parametrize(
    ("env", "options"), [(Pressure, {}), (Tiles, {}), slow(Tiles, {"side": 19})]
)
def test_raw_readings_and_small_codes(env, options):
    assert learned(env, **options)["return"] > 7.6


class Glimpse(Side):
    """One step. Only the reset shows a reading; the final observation is a filler."""

    observation_space = spaces.Box(0, 2000, (1,))

    def show(self):
        return np.float32([1000 + self.side])

    def step(self, action):
        return np.zeros(1, np.float32), self.pay(action), True, False, {}


def test_a_reading_that_only_a_reset_shows():
    assert learned(Glimpse, steps=6_000)["return"] > 0.95


def test_rare_values_stay_apart():
    scale = InputScale(Spec(observation=1, choices=(2,), steps=1))
    rows = np.zeros((2000, 6), np.float32)
    rows[:3, 0] = 1, 2, 3
    scale.update(rows)
    assert (np.diff(scale.scale(rows)[:3, 0]) > 2).all()


class Aim(Side):
    """The best of each control is `centre` plus or minus 0.5."""

    def __init__(self, low, high, centre=0.0, controls=1):
        self.action_space, self.centre = spaces.Box(low, high, (controls,)), centre

    def pay(self, action):
        assert self.action_space.contains(action)
        return 1 - float(np.abs(action - self.centre - (self.side - 0.5)).mean())


@pytest.mark.parametrize(
    "bounds",
    [
        (5, np.inf, 7),
        slow((-np.inf, 0, -2)),
        slow((-1e6, 1e6, 0)),
        (-3e38, 3e38, 1),
        slow((0, 1e9, 2)),
        slow((100, 104, 102)),
    ],
)
def test_one_sided_and_very_wide_bounds(bounds):
    low, high, centre = (str(x) if np.isinf(x) else x for x in bounds)
    result = learned(lambda: Aim(float(low), float(high), centre), steps=15_000)
    assert result["return"] > 6  # a constant action earns at most 4


@pytest.mark.slow
def test_hundreds_of_controls_improve_on_random_play():
    result = learned(Aim, steps=60_000, low=-1, high=1, controls=100)
    assert result["return"] > 4.2  # random play earns 3, and no constant action more than 4


def test_open_controls_stay_within_their_space():
    space = spaces.Box(np.float32([5, -np.inf, -np.inf, -9]), np.float32([np.inf, -3, np.inf, 1e9]))
    mapped = np.array(Actions(space)(np.float32([[-1e9] * 4, [0] * 4, [1e9] * 4])))
    assert all(map(space.contains, mapped)) and np.isfinite(mapped).all()
    assert mapped[1].tolist() == [6, -4, 0, 0] and (np.diff(mapped, axis=0) > 0).all()


@pytest.mark.parametrize(
    ("shape", "axes", "picture"),
    [
        ((9, 84, 84), (1, 2), (84, 84, 9)),
        ((84, 80, 12), (0, 1), (84, 80, 12)),
        ((2, 3, 64, 60), (2, 3), (64, 60, 6)),
        ((4, 64, 60, 3), (1, 2), (64, 60, 12)),
        ((7, 7, 3), (0, 1), (7, 7, 3)),
    ],
)
def test_stacked_frames_in_every_layout_keep_each_pixel_together(shape, axes, picture):
    observations = Observations(spaces.Box(0, 255, shape, np.uint8))
    frames = np.zeros(shape, np.uint8)
    np.moveaxis(frames, axes, (0, 1))[2, 5] = 255
    assert observations.images == [(0, picture)]
    image = observations([frames]).reshape(picture)
    assert image[2, 5].all() and image.sum() == picture[2]


def test_the_fused_layer_equals_its_definition():
    for rows, inputs, width in ((1, 3, 5), (70, 33, 64), (600, 128, 19)):
        layer, x = Dense(inputs, width, 0.3, 0.3), torch.randn(2, rows, inputs, requires_grad=True)
        weight, results = torch.randn(2, rows, width), []
        for layer.fused in (False, True):
            y = layer(x)
            results.append([y, *torch.autograd.grad((y * weight).sum(), [x, layer.weight])])
        torch.testing.assert_close(*results, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("env", [Door, "Pendulum-v1"])
def test_the_fused_default_learner_equals_the_plain_one(env):
    weights = []
    for fused in (True, False):
        agent = {"fused": fused, "rollout": 9, "hidden": 16}
        system = system_of("gym", lanes=8, task={"env": env}, agent=agent)
        for _ in range(3):
            system.update(system.collect(), 0.0)
        weights.append(list(system.modules.parameters()))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (300, 400)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_out_their_values(shape):
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised(matrix) @ right.T
    assert (values - values.diagonal().diag()).abs().max() < 1e-3
    assert 0.6 < values.diagonal().min() < values.diagonal().max() < 1.25


def test_input_statistics_are_those_of_all_the_rows_and_spare_one_hots():
    scale = InputScale(Spec(observation=3, choices=(2,), steps=1, one_hots=((2, 3),)))
    rows = np.random.default_rng(0).normal(
        [1e6, 0, 0, 0, 0, 0, 0, 0], [1e4, 1e-6, *[1] * 6], (900, 8)
    )
    rows = rows.astype("f4")
    for part in np.split(rows, [1, 300]):
        scale.update(part)
    expected = (rows[:, :2] - rows[:, :2].mean(0, float)) / rows[:, :2].std(0, float)
    np.testing.assert_allclose(scale.scale(rows)[:, :2], expected, atol=1e-3)
    np.testing.assert_array_equal(scale.scale(rows)[:, 2:5], rows[:, 2:5])


def test_rescaling_the_returns_leaves_the_values_as_they_were():
    scale, head, rng = ReturnScale(2), torch.randn(4, 2), np.random.default_rng(0)
    scale.update(rng.normal(3, 2, (2, 5, 6)), head)
    features = torch.cat([torch.randn(7, 3), torch.ones(7, 1)], 1)
    before = scale.values((features @ head).T[:, None].numpy())
    scale.update(rng.normal(-500, 90, (2, 5, 6)), head)
    assert scale.deviation.min() > 200
    np.testing.assert_allclose(
        scale.values((features @ head).T[:, None].numpy()), before, atol=1e-3
    )


def test_the_entropy_floor_adds_weight_only_while_it_is_not_met():
    floor = EntropyFloor(share=0.2)
    for entropy, progress, weighs in ((0.5, 0, False), (0.1, 0, True), (0.1, 0.9, False)):
        for _ in range(100):
            floor.update(entropy, greatest=2, progress=progress)
        assert (floor.weight > 0) == weighs


def test_statistics_are_saved_frozen_in_evaluation_and_handed_on():
    run = train("gym", overrides={"task.env": Pressure})
    assert run.weights["scales.inputs.mean"][0] == pytest.approx(1000, abs=2)
    alone, together = (run.record(lanes=n, greedy=True).arrays for n in (1, 16))
    for seen in (980, 1020):
        first = [a["value"][::8][a["observation"][::8, :, 0] == seen] for a in (alone, together)]
        assert np.isclose(first[0][:, None], first[1], atol=1e-4).any()
    child = epl2rl.train(init=run, steps=0, progress=False)
    assert child.result["return"] == run.result["return"]


def test_a_config_with_no_preset_has_the_gym_presets_learner(tmp_path):
    (tmp_path / "mine.toml").write_text('task = { kind = "gym", env = "CartPole-v1" }')
    mine, preset = resolve("mine.toml"), resolve("gym", {"task.env": "CartPole-v1"})
    assert (mine.agent, mine.lanes, mine.memory) == (preset.agent, preset.lanes, preset.memory)


def test_a_learned_reward_shapes_a_users_environment_with_no_other_flag():
    run = trained("gym", QUICK | {"steps": 2000, "task.env": Side, "reward.kind": "learned"})
    assert run.metrics.reward_gradient_norm.max() > 0


def test_a_reading_that_is_noise_is_quietened():
    class Noisy(Side):
        observation_space = spaces.Box(-9, 9, (12,))

        def show(self):
            return np.float32([2 * self.side - 1, *self.np_random.normal(size=11)])

    own = {"task.env": Noisy, "agent.rollout": 16, "agent.hidden": 16, "eval.lanes": 4}
    run = epl2rl.train("gym", own, steps=15_000, out="run", progress=False)
    signal, *noise = run.weights["policy.encoder.relevance"]
    assert signal > 0 > max(noise) and run.result["return"] > 7.5
