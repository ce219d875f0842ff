import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_tasks import play, stream_of

from epl2rl import InputError
from epl2rl.maths.planning import policy_evaluation, value_iteration
from epl2rl.sources import resolve
from epl2rl.tasks.layout import Layout, distances, parse


def oracle(stream):
    """Knows each lane's tables, and walks the shortest way to the best payout."""
    task, value = stream.task, np.zeros(stream.task.tables.pays.shape)
    lanes = np.arange(stream.lanes)
    for _ in range(20):
        entered = np.where(task.tables.ends, task.tables.pays, value) - 1e-7
        value = entered[lanes[:, None, None], task.tables.leads].max(2)
    return entered[lanes[:, None], task.tables.leads[lanes, task.row]].argmax(1)


ONCE = {"recurrence": "never", "tasks": 1, "copies": 1}


@pytest.mark.parametrize(
    ("preset", "task", "ceiling", "slack"),
    [
        ("water-maze", {"tasks": 6}, 7.44, 0.08),
        ("water-maze-7", {"tasks": 2}, 10.68, 0.2),
        ("teacher", {}, 16, 0),
        ("random-abc", {"episodes": 2, "tasks": 20}, 2 * 19 / 48, 0.03),
        ("nonstationary-abc", {"episodes": 6, "swap_every": 2}, 6, 0),
        ("empty-rooms", {"episodes": 3}, 3, 0),
        ("key-box", {"episodes": 2, "tasks": 8}, 2 * 19 / 48, 0.04),
        ("subgoal", {"episodes": 3}, 3000, 0),
    ],
)
def test_legal_actions_reach_each_worlds_optimum(preset, task, ceiling, slack):
    stream = stream_of(preset, 256, **ONCE | task)
    play(stream, oracle)
    means = stream.tally.means()
    assert means["return"] == pytest.approx(ceiling, abs=slack + 1e-6)
    assert means["regret"] == pytest.approx(0, abs=slack if "maze" in preset else 1e-6)
    if "wasted" in means:
        assert (means["wasted"], means["trials_to_best"], means["ends_on_best"]) == (0, 1, 1)


def test_value_iteration_gives_the_tutorials_values():
    task, gamma = stream_of("tabular", 1).task, 0.9
    tables = task.tables.leads[0], task.tables.pays[0], task.tables.ends[0]
    q = value_iteration(*tables, gamma)
    assert (q[7, 1], q[7, 0], q[7].max(), q[4].max()) == (1, gamma * gamma, 1, gamma)
    greedy = np.eye(4)[q.argmax(1)]
    np.testing.assert_allclose(policy_evaluation(*tables, greedy, gamma)[:8], q.max(1)[:8])
    random = policy_evaluation(*tables, np.full((9, 4), 0.25), gamma)
    assert random[7] == pytest.approx((1 + gamma * (random[4] + 2 * random[7])) / 4)


def test_walls_between_cells_leave_the_stated_passages():
    moves = resolve("tabular").task.grid.moves()
    passages = {(a, b) for a, row in enumerate(moves.tolist()) for b in row if a < b}
    assert passages == {(0, 1), (1, 2), (2, 5), (0, 3), (3, 6), (3, 4), (4, 7), (7, 8)}


def test_diagonals_do_not_wrap_or_squeeze_between_walls():
    assert parse(".#\n#.", False).moves(8)[0].tolist() == [0] * 8
    assert parse("..\n..", False).moves(8)[1].tolist() == [1, 1, 3, 0, 1, 1, 2, 1]


def test_payouts_swap_on_time_and_boxes_need_the_key():
    stream, seen = stream_of("nonstationary-abc", 64, episodes=6, swap_every=2, episode_steps=3), []
    for _ in range(6):
        seen.append([stream.step(np.full(64, action)) for action in (0, 0, 3)][-1].reward)  # to A
    assert (np.array(seen) == np.outer([1, 1, -1, -1, 1, 1], seen[0])).all() and set(seen[0]) == {
        -1,
        1,
    }
    task = stream_of("key-box", 64).task
    assert not task.tables.ends[:, :25].any() and (task.tables.ends[:, 25:].sum(1) == 3).all()


def test_random_mazes_are_connected_and_the_subgoal_is_a_detour():
    assert len(Layout(np.full((7, 7), ".")).maze(np.random.default_rng(0)).walls) == 36 - 4
    layout = "S......\n" + 5 * ".......\n" + "......G"
    task = stream_of(
        "subgoal", 30, layout=layout, walls="random", objects={"K": {"detour": 20}}
    ).task
    for moves, key in zip(task.drawn.moves, task.key_cells()):
        there, back = (distances(moves, np.array([end]), np.array([48])) for end in (0, 48))
        assert np.isfinite(back).all() and 0 < there[key] + back[key] - there[48] <= 20


@pytest.mark.parametrize(
    ("layout", "cause"),
    [
        ("..G", "no start"),
        ("S#G", "G at row 1, column 3 is unreachable"),
        ("S.G#S", "unreachable"),
        ("S" + 120 * "." + "G", "within 100 steps"),
        ("S.\n..G", "row 2 has 3 cells"),
        ("S.X.G", "'X' is in the layout"),
        ("S|G", "between"),
        ("", "from 1 to"),
        ("S", "too few floor cells"),
    ],
)
def test_unplayable_layouts_are_refused_with_the_reason(layout, cause):
    with pytest.raises(InputError, match=cause):
        resolve("tabular", {"task.layout": layout, "task.walls": "cells"})


@pytest.mark.parametrize(("clean", "between"), [("S.#\n..G", False), ("S .|.\n-\n. . G", True)])
def test_layouts_read_the_same_indented_with_crlf_and_trailing_spaces(clean, between):
    messy = "\r\n" + "".join(f"    {line}  \r\n" for line in clean.split("\n")) + "  "
    assert (parse(messy, between).moves() == parse(clean, between).moves()).all()


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(
    st.lists(st.text("....S#GK|- é", min_size=3, max_size=3), min_size=1, max_size=3).map(
        "\n".join
    ),
    st.sampled_from(["cells", "between", "random"]),
    st.sampled_from(["marked", "anywhere"]),
)
def test_any_layout_is_refused_or_playable(layout, walls, start):
    try:
        stream = stream_of("subgoal", 8, layout=layout, walls=walls, start=start, episodes=2)
    except InputError:
        return
    floor = stream.task.config.floor
    assert floor[stream.task.state].all() and floor[stream.task.drawn.cells].all()
    assert all(
        len({*cells, at}) == 3 for cells, at in zip(stream.task.drawn.cells, stream.task.state)
    )
    assert min(play(stream, oracle)["return_by_exposure"]) >= 100


def test_goals_must_be_in_reach_of_every_region_within_the_visit_and_in_every_maze():
    for task in ({"layout": "..G#..."}, {"layout": "S....G", "start": "marked", "visit_steps": 3}):
        with pytest.raises(InputError, match="unreachable"):
            resolve("water-maze", {"task": task})
    layout = "S....\n" + 3 * ".....\n" + "....G"
    task = stream_of("tabular", 40, layout=layout, walls="random", episode_steps=10).task
    assert all(
        distances(moves, np.array([0]), np.array([24]))[24] <= 10 for moves in task.drawn.moves
    )
