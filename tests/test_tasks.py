from functools import cache
from itertools import product

import numpy as np
import pytest

from epl2rl.build import build_stream
from epl2rl.sources import resolve
from epl2rl.tasks.cues import Barcodes
from epl2rl.tasks.recurrence import Bag, Pairings, Twice, Urn
from epl2rl.tasks.references import gittins_table, play_reference, random_actions


def stream_of(preset, lanes=512, **task):
    return build_stream(
        resolve(preset, {"eval.lanes": lanes, "eval.epochs": 1, "task": task}), True
    )


def play(stream, policy):
    while not stream.finished:
        stream.step(policy(stream))
    return stream.tally.curves()


def test_recurrences():
    rng = np.random.default_rng(0)
    urn = Urn(100, alpha=1.0).draw(rng, 4000)
    distinct = np.mean([len(set(lane)) for lane in urn.T])
    assert distinct == pytest.approx(sum(1 / n for n in range(1, 101)), abs=0.1)
    assert np.mean(urn[-1] == urn[0]) == pytest.approx(0.5, abs=0.03)  # 1 / (1 + alpha)
    assert (np.sort(Bag(3, 2).draw(rng, 5), 0).T == [0, 0, 1, 1, 2, 2]).all()
    assert (
        np.sort(Twice(4, 2).draw(rng, 5).reshape(4, 2, 5), 1).reshape(8, 5).T == [0, 1, 2, 3] * 2
    ).all()
    assert set(map(tuple, Pairings(3).draw(rng, 2)[:, 0])) == set(product(range(3), range(3, 6)))


def test_barcodes_are_distinct_even_when_every_code_is_needed():
    codes = Barcodes(3).draw(
        np.random.default_rng(0), np.tile(np.arange(8)[:, None, None], (1, 20, 1))
    )
    assert all(len(np.unique(lane, axis=0)) == 8 for lane in codes[:, :, 0].swapaxes(0, 1))
    assert set(codes.ravel()) == {-1, 1}


def test_exposure_lag_and_cues_follow_the_ids():
    plan = stream_of("barcode", 3, recurrence="urn").plan
    for v, b in np.ndindex(100, 3):
        earlier = np.flatnonzero(plan.ids[:v, b, 0] == plan.ids[v, b, 0])
        assert plan.exposure[v, b] == len(earlier)
        assert plan.lag[v, b, 0] == (v - earlier[-1] if len(earlier) else 0)
        assert (
            np.flatnonzero((plan.cue[:v, b, 0] == plan.cue[v, b, 0]).all(1)).tolist()
            == earlier.tolist()
        )


@cache
def bayes_regret(evidence, pulls):
    """The least expected regret without memory, by dynamic programming on the posterior."""
    if not pulls:
        return 0.0
    belief = 9.0 ** np.array(evidence) / (9.0 ** np.array(evidence)).sum()
    costs = []
    for arm in map(evidence.index, set(evidence)):
        win, cost = 0.1 + 0.8 * belief[arm], 0.8 * (1 - belief[arm])
        for chance, change in ((win, 1), (1 - win, -1)):
            after = (*evidence[:arm], evidence[arm] + change, *evidence[arm + 1 :])
            cost += chance * bayes_regret(tuple(sorted(after)), pulls - 1)
        costs.append(cost)
    return min(costs)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("random", [7.2, 7.2, 7.2]),
        ("thompson", [6.52, 4.21, 2.36]),
        ("posterior", [4.564, 0.85, 0.17]),
    ],
)
def test_reference_policies_reach_their_known_regret(name, expected):
    tally = play_reference(name, stream_of("barcode", 1000, copies=3), np.random.default_rng(0))
    assert tally.curves()["regret_by_exposure"][: len(expected)] == pytest.approx(
        expected, abs=0.08
    )


def test_ucb_earns_what_a_plain_loop_of_its_rule_does():
    rng, regret = np.random.default_rng(0), np.zeros(3)
    for _ in range(400):
        odds, wins, pulls = rng.permutation([0.9] + [0.1] * 9), [0] * 10, [0] * 10
        for t in range(30):
            bound = [w / n + (2 * np.log(t) / n) ** 0.5 if n else 99 for w, n in zip(wins, pulls)]
            arm = np.argmax(bound + 1e-9 * rng.random(10))
            wins[arm] += rng.random() < odds[arm]
            pulls[arm] += 1
            regret[t // 10] += (0.9 - odds[arm]) / 400
    tally = play_reference("ucb", stream_of("barcode", 500, copies=3), rng)
    assert tally.curves()["regret_by_exposure"] == pytest.approx(regret, abs=0.2)
    assert regret[2] < 5  # where random play has 7.2


def test_the_bayes_optimum_and_gittins_indices():
    assert bayes_regret((0,) * 10, 10) == pytest.approx(4.564, abs=5e-4)
    table = gittins_table()  # against the tables of Gittins (1989), discount 0.9
    assert [table[0, 0], table[1, 0], table[0, 1]] == pytest.approx(
        [0.7029, 0.8001, 0.5001], abs=0.002
    )


def test_a_repeated_task_has_the_same_odds_and_new_draws():
    stream = stream_of("barcode", 2000, tasks=1, copies=2)
    good = stream.task.odds.argmax(1)
    rewards = np.array([stream.step(good).reward for _ in range(20)])
    assert [rewards[:10].mean(), rewards[10:].mean()] == pytest.approx([0.9, 0.9], abs=0.01)
    assert np.mean(rewards[:10] == rewards[10:]) == pytest.approx(0.82, abs=0.01)
    assert stream.tally.means()["regret"] == 0


@pytest.mark.parametrize("preset", ["barcode", "teacher"])
def test_one_seed_meets_the_same_tasks_however_it_acts(preset):
    met = []
    for seed in range(2):
        config = resolve(preset, {"lanes": 3, "task.tasks": 2, "task.copies": 2})
        stream, rng, truths = build_stream(config), np.random.default_rng(seed), [[], [], []]
        while min(map(len, truths)) < 14:
            for lane in stream.view.starting:
                truths[lane].append(stream.current(stream.plan.truth)[lane])
            stream.step(random_actions(stream.spec, 3, rng))
        met.append([lane[:14] for lane in truths])
    np.testing.assert_equal(*met)
    assert not np.array_equal(
        build_stream(config).plan.cue[:, 0], build_stream(config, True).plan.cue[:, 0]
    )


def test_contextual_choice_has_its_ceilings_and_hides_rewards():
    def from_evidence(stream):
        assert not stream.view.inputs[:, -3].any()
        return (stream.view.inputs[:, :32].sum(1) > 0).astype(int)

    blind = play(stream_of("contextual-choice", 128), from_evidence)
    assert blind["return_by_exposure"] == pytest.approx([7.5, 7.5], abs=0.05)
    assert blind["noisy_accuracy_by_exposure"] == pytest.approx([0.5, 0.5], abs=0.01)
    told = play(stream_of("contextual-choice", 8), lambda stream: stream.task.positive.astype(int))
    assert told["return_by_exposure"] == [10, 10]


def test_compositional_exposure_counts_familiar_cues_and_the_optimum_is_reachable():
    stream = stream_of("compositional", 1000)
    assert (stream.plan.exposure[0] == 0).all() and (stream.plan.exposure[-1] == 2).all()
    scores = play(stream, lambda stream: stream.task.odds.argmax(1))
    assert scores["regret_by_exposure"] == [0, 0, 0]
    assert stream.tally.means()["return"] == pytest.approx(0.75 * 9 + 0.25 * 1, abs=0.15)


def test_a_two_step_epoch_is_one_visit_whose_cued_trials_repeat_their_reward():
    stream, rng = stream_of("two-step", 200), np.random.default_rng(0)
    tags = stream.plan.ids[..., 0].copy()
    steps = [stream.step(rng.integers(2, size=200)) for _ in range(200)]
    assert [t for t, step in enumerate(steps) if step.visit_end.any()] == [199]
    assert [len(step.ending) for step in steps] == [0, 200] * 100
    action = np.array([step.action for step in steps[::2]])
    reached, reward = np.array([(step.inputs[:, 2], step.reward) for step in steps[1::2]]).swapaxes(
        0, 1
    )
    assert np.mean(action == reached) == pytest.approx(0.9, abs=0.01)
    same = np.take_along_axis(reached, tags, 0) == reached
    assert (np.take_along_axis(reward, tags, 0) == reward)[same].all()
    assert tags[50:75].max() == 24 and tags[75:].min() == 25
