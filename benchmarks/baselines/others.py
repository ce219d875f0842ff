"""More speed baselines: what a user would write or call instead. Each returns steps a second."""

import random
import time

import gymnasium as gym


def _timed_learning(model, steps: int) -> float:
    model.learn(steps // 4)
    started, before = time.perf_counter(), model.num_timesteps
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


def sb3_dqn(config) -> float:
    """Stable-Baselines3's DQN on the same maze, with the same network, batch and update rate."""
    from stable_baselines3 import DQN

    from epl2rl.build import build_stream

    world = build_stream(config).task

    class Maze(gym.Env):
        observation_space = gym.spaces.Discrete(len(world.tables.leads[0]))
        action_space = gym.spaces.Discrete(4)

        def reset(self, *, seed=None, options=None):
            self.cell = 0
            return 0, {}

        def step(self, action):
            self.cell = int(world.tables.leads[0, self.cell, action])
            return (
                self.cell,
                world.tables.pays[0, self.cell],
                bool(world.tables.ends[0, self.cell]),
                False,
                {},
            )

    agent = config.agent
    sizes = {
        "batch_size": agent.batch,
        "train_freq": agent.rollout,
        "buffer_size": agent.replay_size,
    }
    model = DQN("MlpPolicy", Maze(), policy_kwargs={"net_arch": [agent.hidden]}, **sizes)
    return _timed_learning(model, 4000)


def sb3_recurrent_ppo(config) -> float:
    """RecurrentPPO on the same environment, with the same width, epochs and batch."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    agent, batch = config.agent, config.lanes * config.agent.rollout
    network = {"lstm_hidden_size": agent.hidden, "net_arch": [], "shared_lstm": True}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        make_vec_env(lambda: gym.make(config.task.env), config.lanes),
        n_steps=agent.rollout,
        batch_size=batch // agent.ppo_minibatches,
        n_epochs=agent.ppo_epochs,
        policy_kwargs=network | {"enable_critic_lstm": False},
    )
    return _timed_learning(model, 8 * batch)


def sb3_pictures(config: dict) -> float:
    """RecurrentPPO's CnnLstmPolicy, with one LSTM, and with our passes and batches."""
    from groups.environments import Pictures
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    agent, batch = config["agent"], config["lanes"] * 128
    network = {"lstm_hidden_size": agent["hidden"], "shared_lstm": True}
    model = RecurrentPPO(
        "CnnLstmPolicy",
        make_vec_env(Pictures, config["lanes"]),
        n_steps=128,
        batch_size=batch // agent["ppo_minibatches"],
        n_epochs=agent["ppo_epochs"],
        policy_kwargs=network | {"enable_critic_lstm": False},
    )
    return _timed_learning(model, 2 * batch)


def python_q_learning(config, steps: int = 300_000) -> float:
    """One Q-learner on lists, with random tie-breaking as ours has."""
    moves = config.task.grid.moves().tolist()
    q, cell, goal = [[0.0] * 4 for _ in moves], 0, len(moves) - 1
    started = time.perf_counter()
    for _ in range(steps):
        row, best = q[cell], max(q[cell])
        explore = random.random() < 0.1
        action = random.choice([a for a in range(4) if explore or row[a] == best])
        to = moves[cell][action]
        row[action] += 0.1 * ((1.0 if to == goal else 0.9 * max(q[to])) - row[action])
        cell = 0 if to == goal else to
    return steps / (time.perf_counter() - started)
