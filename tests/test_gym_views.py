"""Built-in tasks as Gymnasium environments."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from epl2rl.envs import IDS


@pytest.mark.parametrize("name", IDS)
def test_gymnasiums_checker_passes_without_a_warning(name):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(name).unwrapped, skip_render_check=True)


@pytest.mark.parametrize("name", ["epl2rl/barcode-v0", "epl2rl/teacher-v0"])
def test_the_env_is_one_lane_of_the_vector_env_and_tasks_recur(name):
    task, rng = {"tasks": 2, "copies": 3}, np.random.default_rng(0)
    single, vector = gym.make(name, task=task), gym.make_vec(name, 1, task=task)
    (seen, info), (row, _) = single.reset(seed=5), vector.reset(seed=5)
    cues = []
    for _ in range(6):
        assert (seen == row[0]).all() and info["exposure"] == cues.count(info["cue"].tolist())
        cues.append(info["cue"].tolist())
        over = False
        while not over:
            action = rng.integers(4, size=1)
            seen, reward, over, _, _ = single.step(action[0])
            row, rewards, ended, _, infos = vector.step(action)
            assert (reward, over) == (rewards[0], ended[0]) and (
                seen == (infos["final_obs"] if over else row)[0]
            ).all()
        seen, info = single.reset()
    with pytest.raises(ValueError, match="not in"):
        single.step(99)


def test_a_grid_renders_the_agent_where_it_is():
    env = gym.make("epl2rl/tabular-v0", render_mode="rgb_array")
    check_env(env.unwrapped)
    env.reset(seed=0)
    before = env.render()
    env.step(2)
    assert (
        before.shape == (72, 72, 3)
        and (env.render()[36, 12] == before[12, 12]).all()
        and (before[36, 12] != before[12, 12]).any()
    )


def test_a_grids_frames_can_be_collected_and_the_last_shows_where_the_visit_ended():
    task = {"episodes": 1, "layout": "S G", "walls": "between"}
    env = gym.make("epl2rl/tabular-v0", render_mode="rgb_array_list", task=task)
    env.reset(seed=0)
    assert env.step(1)[2]
    first, last = env.render()
    assert (last[12, 36] == first[12, 12]).all() and (last[12, 12] != first[12, 12]).any()


def test_a_reset_mask_resets_those_lanes_alone():
    envs = gym.make_vec("epl2rl/barcode-v0", 3)
    envs.reset(seed=0)
    before, *_, info = envs.step(np.ones(3, int))
    after, again = envs.reset(options={"reset_mask": np.array([False, True, False])})
    assert (after[::2] == before[::2]).all() and not after[1].any()
    assert (again["cue"][::2] == info["cue"][::2]).all()
    ends = [envs.step(np.ones(3, int))[2].tolist() for _ in range(10)]
    assert ends[8:] == [[True, False, True], [False, True, False]]


def test_recurrent_ppo_trains_on_a_built_in_task_unmodified():
    from sb3_contrib import RecurrentPPO

    model = RecurrentPPO(
        "MlpLstmPolicy",
        "epl2rl/barcode-v0",
        n_steps=40,
        batch_size=40,
        n_epochs=1,
        policy_kwargs={"lstm_hidden_size": 8},
    )
    assert [episode["l"] for episode in model.learn(80).ep_info_buffer] == [10] * 8
