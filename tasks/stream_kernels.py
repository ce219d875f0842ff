"""The stream's loops over lanes. The arrays are `Stream`'s, by the same names."""

import numpy as np

from epl2rl.maths.jit import Array, kernel


@kernel
def advance(
    observation: Array,
    action: Array,
    reward: Array,
    terminated: Array,
    truncated: Array,
    edges: Array,
    limits: Array,
    width: int,
    clock: Array,
    earned: Array,
) -> tuple[Array, Array, Array, bool]:
    """Tick the clocks and build the next inputs. Returns them, and what has ended."""
    steps, episodes, episode_steps, shown = limits[0], limits[1], limits[2], limits[3]
    lanes, seen = observation.shape
    inputs = np.zeros((lanes, width), np.float32)
    episode_end, over, ended = np.zeros(lanes, np.bool_), np.zeros(lanes, np.bool_), False
    for b in range(lanes):
        clock[b, 0] += 1
        clock[b, 2] += 1
        clock[b, 3] += reward[b]
        earned[b] += reward[b]
        end = terminated[b] | truncated[b] | (clock[b, 2] == episode_steps) | (clock[b, 0] == steps)
        clock[b, 1] += end
        episode_end[b], over[b] = end, (clock[b, 0] == steps) | (end & (clock[b, 1] == episodes))
        ended |= end
        for i in range(seen):
            inputs[b, i] = observation[b, i]
        for i in range(action.shape[1]):
            if len(edges):
                inputs[b, edges[i] + int(action[b, i])] = 1
            else:
                inputs[b, seen + i] = min(max(action[b, i], -1), 1)
        inputs[b, width - 3], inputs[b, width - 2] = reward[b] * shown, end
        if steps:
            inputs[b, width - 1] = clock[b, 0] / steps
        else:
            within = 0 if end else clock[b, 2] / (episode_steps or clock[b, 2] + 100)
            inputs[b, width - 1] = (clock[b, 1] + within) / episodes
    return inputs, episode_end, over, ended


@kernel
def restart(
    inputs: Array, observation: Array, resetting: Array, reading: Array, fresh: Array, clock: Array
) -> None:
    for n, b in enumerate(resetting):
        clock[b, 2] = clock[b, 3] = 0
        for i in range(inputs.shape[1] if fresh[b] else 0):
            inputs[b, i] = 0
        for i in range(observation.shape[1]):
            inputs[b, i] = observation[n, i]
    for b in reading:
        clock[b, 0] = clock[b, 1] = inputs[b, -1] = 0


@kernel
def count_episodes(table: Array, lanes: Array, exposure: Array, clock: Array) -> None:
    for b in lanes:
        row = table[min(exposure[b], 1), int(clock[b, 1]) - 1]
        row[0] += 1
        row[1] += clock[b, 3]
        row[2] += clock[b, 2]
