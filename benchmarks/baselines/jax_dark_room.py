"""Speed baseline: the default learner's network and updates in JAX, on a Gymnasium Dark Room.

One compiled call acts, and one learns from each minibatch. Lanes keep step, which saves it some
work. Needs `jax` and `optax`. Prints one JSON line; compile time is not in the rate.
"""

import argparse
import json
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax

from epl2rl.tasks.standard import DarkRoom

LANES, ROLLOUT, HIDDEN, MINIBATCHES = 32, 128, 64, 4
ACTIONS, EPISODE, VISIT, COPIES = 5, 20, 40, 4
INPUTS = 2 + 2 * ACTIONS + 4  # place, action, action times reward, reward, end, clock and hit
CRITICS = ((0.97, 0.8), (0.5, 0.5))  # discount and lambda
MATRICES = ("x_gates", "h_gates", "top")


def layer(x, weight, bias):
    return jax.nn.relu(jax.nn.standardize(x @ weight + bias))


def unroll(params, inputs, fresh, recalled, state):
    features = layer(inputs, params["first"], params["first_bias"])

    def step(state, row):
        from_x, is_fresh, memory = row
        h, c = (part * ~is_fresh[:, None] for part in state)
        g, rest = jnp.split(from_x + h @ params["h_gates"] + params["gate_bias"], [HIDDEN], -1)
        i, f, o, r = jnp.split(jax.nn.sigmoid(rest), 4, -1)
        c = f * c + i * jnp.tanh(g) + r * jnp.tanh(memory)
        h = o * jnp.tanh(c)
        return (h, c), h

    state, hidden = jax.lax.scan(step, state, (features @ params["x_gates"], fresh, recalled))
    top = layer(jnp.concatenate([2 * hidden, features], -1), params["top"], params["top_bias"])
    return top @ params["head"] + params["head_bias"], state


@jax.jit
def act(params, inputs, fresh, recalled, state, key):
    (outputs,), state = unroll(params, inputs[None], fresh[None], recalled[None], state)
    key, luck = jax.random.split(key)
    return jax.random.categorical(luck, outputs[:, :ACTIONS]), outputs, state, key


def orthogonalised(gradient):
    x = gradient / (jnp.linalg.norm(gradient) + 1e-12)
    tall = x.shape[0] > x.shape[1]
    x = x.T if tall else x
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return (x.T if tall else x) * 0.2 * max(x.shape) ** 0.5


MUON = optax.chain(
    optax.trace(0.9, nesterov=True),
    optax.stateless_with_tree_map(lambda gradient, _: orthogonalised(gradient)),
    optax.scale(-0.006),
)
OPTIMISER = optax.multi_transform(
    {True: MUON, False: optax.chain(optax.clip_by_global_norm(1.0), optax.adam(0.003))},
    lambda params: {name: name in MATRICES for name in params},
)


def ppo_loss(params, state, inputs, fresh, recalled, action, acted, returns, advantage):
    outputs, _ = unroll(params, inputs, fresh, recalled, state)
    log_pi, before = (jax.nn.log_softmax(own[..., :ACTIONS]) for own in (outputs, acted))
    ratio = jnp.exp(((log_pi - before) * jax.nn.one_hot(action, ACTIONS)).sum(-1))
    gain = jnp.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).mean()
    entropy = -(jnp.exp(log_pi) * log_pi).sum(-1).mean()
    return 0.5 * jnp.square(outputs[..., ACTIONS:] - returns).sum(-1).mean() - gain - 0.05 * entropy


@jax.jit
def learn(params, moments, *minibatch):
    updates, moments = OPTIMISER.update(jax.grad(ppo_loss)(params, *minibatch), moments)
    return optax.apply_updates(params, updates), moments


def targets(reward, over, values):
    """Returns [T, B, critics], and one advantage. `values` has a row for the step after."""
    discount, lam = np.float32(CRITICS).T
    returns, tail = np.empty_like(values[:-1]), values[-1]
    for t in reversed(range(ROLLOUT)):
        following = (1 - lam) * values[t + 1] + lam * tail
        returns[t] = tail = reward[t, :, None] + discount * (not over[t]) * following
    errors = returns - values[:-1]
    errors = (errors - errors.mean((0, 1))) / (errors.std((0, 1)) + 1e-8)
    return returns, errors @ np.float32([2 / 3, 1 / 3])


def new_params():
    shapes = {
        "first": (INPUTS, HIDDEN),
        "x_gates": (HIDDEN, 5 * HIDDEN),
        "h_gates": (HIDDEN, 5 * HIDDEN),
        "top": (2 * HIDDEN, HIDDEN),
        "head": (HIDDEN, ACTIONS + len(CRITICS)),
    }
    rng = np.random.default_rng(0)
    params = {name: rng.normal(0, own[0] ** -0.5, own) for name, own in shapes.items()}
    params |= {f"{name}_bias": np.zeros(shapes[name][1]) for name in ("first", "top", "head")}
    return jax.tree.map(jnp.float32, params | {"gate_bias": np.zeros(5 * HIDDEN)})


def rollouts():
    """Trains for ever, and yields after each update."""
    envs, rng = [DarkRoom() for _ in range(LANES)], np.random.default_rng(0)
    params, key = new_params(), jax.random.key(0)
    moments, state = OPTIMISER.init(params), (jnp.zeros((LANES, HIDDEN)),) * 2
    inputs, t = np.zeros((LANES, INPUTS), np.float32), 0
    while True:
        start, rows = state, []
        for _ in range(ROLLOUT):
            if t % (COPIES * VISIT) == 0:
                tasks = rng.integers(2**31, size=LANES).tolist()
                recalled = np.zeros((LANES, HIDDEN), np.float32)
            if t % VISIT == 0:
                inputs = np.zeros_like(inputs)
                inputs[:, -1] = t % (COPIES * VISIT) > 0
            if t % EPISODE == 0:
                places = np.array([env.reset(seed=task)[0] for env, task in zip(envs, tasks)])
                inputs[:, :2] = (places - 4) / 2
            fresh = np.full(LANES, t % VISIT == 0)
            action, outputs, state, key = act(params, inputs, fresh, recalled, state, key)
            action = np.asarray(action)
            places, reward, *_ = zip(*[env.step(a) for env, a in zip(envs, action.tolist())])
            reward, t = np.float32(reward), t + 1
            rows.append(
                (inputs, fresh, recalled, action, np.asarray(outputs), reward, t % VISIT == 0)
            )
            taken = np.eye(ACTIONS, dtype=np.float32)[action]
            clock = np.tile([t % EPISODE == 0, t % VISIT / VISIT], (LANES, 1))
            parts = (np.array(places) - 4) / 2, taken, taken * reward[:, None], reward, clock
            inputs = np.column_stack([*parts, inputs[:, -1]]).astype(np.float32)
            if t % VISIT == 0:
                recalled = np.asarray(
                    act(params, inputs, ~np.ones_like(fresh), recalled, state, key)[2][1]
                )
        *seen, outputs, reward, over = map(np.array, zip(*rows))
        ahead = np.asarray(act(params, inputs, ~np.ones_like(fresh), recalled, state, key)[1])
        values = np.concatenate([outputs, ahead[None]])[..., ACTIONS:]
        batch = *seen, outputs, *targets(reward, over, values)
        for lanes in np.split(rng.permutation(LANES), MINIBATCHES):
            began = tuple(np.asarray(part)[lanes] for part in start)
            params, moments = learn(params, moments, began, *(part[:, lanes] for part in batch))
        yield jax.block_until_ready(params)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3.0)
    seconds = parser.parse_args().seconds
    training = rollouts()
    for _ in range(3):
        next(training)
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        next(training)
        count += 1
    print(
        json.dumps({"steps_per_second": count * LANES * ROLLOUT / (time.perf_counter() - started)})
    )
