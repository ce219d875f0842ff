"""A trained agent in a Gymnasium loop of your own."""

import gymnasium as gym

import epl2rl


def visit(agent, env, seed, cue):
    """One episode, and its return."""
    observation, _ = env.reset(seed=seed)
    action, total = agent.begin(observation, cue=cue), 0.0
    while True:
        observation, reward, terminated, truncated, _ = env.step(action)
        total += reward
        if terminated or truncated:
            agent.end(observation, reward)
            return total
        action = agent.step(observation, reward)


if __name__ == "__main__":
    fields = {"task.env": "CartPole-v1", "eval.lanes": 2}
    run = epl2rl.train("gym", fields, steps=100_000)
    agent, env = run.agent(greedy=True), gym.make("CartPole-v1")
    returns = [visit(agent, env, seed, cue=f"pole {seed}") for seed in range(5)]
    print(returns)
