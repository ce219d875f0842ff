import numpy as np
import pytest
import torch
from torch import tensor

from epl2rl import DND, InputError


class BruteForce:
    """A list of (key, value) for each lane, from first to be evicted to last."""

    def __init__(self, lanes, capacity, settings):
        self.lanes, self.capacity, self.settings = [[] for _ in range(lanes)], capacity, settings

    def distance(self, a, b):
        if self.settings["metric"] == "l2":
            return ((a - b) ** 2).sum()
        return 1 - a @ b / np.linalg.norm(a) / np.linalg.norm(b)

    def write(self, lane, key, value):
        entries = self.lanes[lane]
        if self.settings["repeat"] == "replace":
            entries[:] = [e for e in entries if self.distance(e[0], key) > 1e-5]
        entries[:] = [*entries, (key, value)][-self.capacity :]

    def read(self, lane, key):
        entries = self.lanes[lane]
        near = sorted(entries, key=lambda e: self.distance(e[0], key))[: self.settings["k"]]
        if self.settings["miss"] == "zeros":
            near = [e for e in near if self.distance(e[0], key) <= 1e-5]
        if self.settings["eviction"] == "lru":
            entries[:] = [e for e in entries if not any(e is n for n in near)] + near
        d = np.array([self.distance(e[0], key) for e in near])
        weights = 1 / (d + 1e-3) if self.settings["kernel"] == "inverse" else np.exp(-d / 2.0)
        return sum((w * e[1] for w, e in zip(weights / weights.sum(), near)), np.zeros(2))


@pytest.mark.parametrize("seed", range(24))
def test_reads_equal_brute_force_under_random_writes_evictions_and_clears(seed):
    rng = np.random.default_rng(seed)
    options = {"metric": ["cosine", "l2"], "kernel": ["inverse", "softmax"], "k": [1, 3]}
    options |= {
        "miss": ["zeros", "nearest"],
        "repeat": ["replace", "append"],
        "eviction": ["lru", "fifo"],
    }
    settings = {name: values[rng.integers(2)] for name, values in options.items()}
    memory, oracle = DND(3, 4, 2, 5, temperature=2.0, **settings), BruteForce(3, 5, settings)
    pool = rng.standard_normal((9, 4))
    for step in range(150):
        lanes = rng.permutation(3)[: rng.integers(1, 4)]
        keys = pool[rng.integers(9, size=len(lanes))]
        if settings["repeat"] == "append":  # equal keys would tie
            keys = keys + 0.1 * rng.standard_normal(keys.shape)
        chance = rng.random()
        if chance < 0.03:
            memory.clear(lanes)
            for lane in lanes:
                oracle.lanes[lane].clear()
        elif chance < 0.5:
            values = rng.standard_normal((len(lanes), 2))
            memory.write(tensor(keys), tensor(values), lanes)
            for row in zip(lanes, keys, values):
                oracle.write(*row)
        else:
            expected = [oracle.read(*row) for row in zip(lanes, keys)]
            np.testing.assert_allclose(memory.read(tensor(keys), lanes).value, expected, atol=1e-4)
            np.testing.assert_allclose(
                memory.recall(keys.astype("f4"), lanes)[0], expected, atol=1e-3
            )
        if step == 75:
            torch.save(memory.state_dict(), "memory.pt")
            memory = DND(3, 4, 2, 5, temperature=2.0, **settings)
            memory.load_state_dict(torch.load("memory.pt", weights_only=True))


def test_a_repeated_key_reads_its_latest_value_even_within_one_call():
    memory, key = DND(1, 2, 1, 4), tensor([[1.0, -1]])
    memory.write(key, tensor([[1.0]]))
    memory.write(key, tensor([[2.0]]))
    assert memory.read(key).value.item() == 2
    slots = memory.write(tensor([[1.0, 1], [0, 1], [1, 1]]), tensor([[3.0], [4], [5]]))
    assert memory.read(tensor([[1.0, 1], [0, 1]])).value.ravel().tolist() == [5, 4]
    assert (memory.sizes[0], slots[0]) == (3, slots[2])


@pytest.mark.parametrize("k", [1, 3])
def test_an_empty_lane_reads_zeros_and_a_miss_reports_its_strength(k):
    memory = DND(2, 10, 3, 4, k=k)
    code = torch.ones(2, 10)
    memory.write(code[:1], torch.ones(1, 3), lanes=[0])
    code[:, 0] = -1
    read = memory.read(code)
    assert not read.value.any() and not read.hit.any()
    assert read.strength.tolist() == pytest.approx([0.8, 0])


@pytest.mark.parametrize(("k", "expected"), [(1, 0), (2, 1), (9, 1)])
def test_weights_are_normalised_over_the_entries_present(k, expected):
    memory = DND(1, 1, 1, 4, k=k, metric="l2", miss="nearest")
    memory.write(tensor([[0.0], [1]]), tensor([[0.0], [10]]))
    assert memory.read(tensor([[0.25]])).value.item() == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("kernel", ["inverse", "softmax"])
def test_the_read_is_differentiable_for_k_above_one(metric, kernel):
    query = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    for k in (1, 3):
        memory = DND(2, 3, 2, 8, k=k, metric=metric, kernel=kernel, temperature=1, miss="nearest")
        for _ in range(6):
            memory.write(torch.randn(2, 3), torch.randn(2, 2))
        (gradient,) = torch.autograd.grad(memory.read(query).value.sum(), query)
        assert bool(gradient.any()) == (k > 1)
        assert torch.autograd.gradcheck(lambda q, memory=memory: memory.read(q).value, query)


def test_learned_keys_are_not_stale_after_a_refresh():
    encoder, cues = torch.nn.Linear(4, 3), torch.randn(6, 4)
    memory = DND(1, 4, 1, 6, encoder=encoder)
    memory.write(cues, torch.arange(6.0)[:, None])
    torch.nn.init.normal_(encoder.weight)
    assert not memory.read(cues).hit.any()
    memory.refresh()
    assert memory.read(cues).value.ravel().tolist() == list(range(6))


@pytest.mark.parametrize(
    ("key", "value", "lanes", "cause"),
    [
        ([[1, np.nan]], [[1]], [0], "finite"),
        ([[1, np.inf]], [[1]], [0], "finite"),
        ([[1, 2, 3]], [[1]], [0], "width 2"),
        ([[1, 2]], [[1, 2]], [0], "shape"),
        ([[1, 2]], [[np.nan]], [0], "finite"),
        ([[1, 2]], [[1]], [2], "from 0 to 1"),
        ([[1, 2]], [[1]], [-1], "from 0 to 1"),
        ([[1, 2]], [[1]], None, "lane numbers"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(key, value, lanes, cause):
    memory = DND(2, 2, 1, 4)
    with pytest.raises(InputError, match=cause):
        memory.write(np.array(key), np.array(value), lanes)
    assert not memory.sizes.any()


def test_one_lane_answers_a_large_batch_exactly():
    memory, keys = DND(1, 64, 1, 3000, metric="l2"), 10 * torch.randn(3000, 64)
    memory.write(keys, torch.arange(3000.0)[:, None])
    assert memory.read(keys).value.ravel().tolist() == list(range(3000))


def test_the_approximate_index_replaces_evicts_clears_and_restores():
    def new():
        return DND(2, 8, 1, 5000, index="approximate", eviction="fifo", metric="l2")

    memory, keys, numbers = new(), torch.randn(7000, 8), torch.arange(7000.0)[:, None]
    first, second = np.zeros(7000, int), np.ones(7000, int)
    for part in np.split(np.arange(7000), 7):
        memory.write(keys[part], numbers[part], first[part])
    memory.write(keys[-10:], -numbers[-10:], first[:10])
    memory.write(keys[:3], numbers[:3] + 0.5, second[:3])
    assert len(memory.index.centres) and memory.sizes.tolist() == [5000, 3]
    copy = new()
    copy.load_state_dict(memory.state_dict())
    for each in (memory, copy):
        assert each.read(keys, first).value.ravel().tolist() == [0] * 2000 + [
            *range(2000, 6990),
            *range(-6990, -7000, -1),
        ]
        each.clear([0])
        assert not each.read(keys, first).hit.any()
        assert each.read(keys[:4], second[:4]).value.ravel().tolist() == [0.5, 1.5, 2.5, 0]


@pytest.mark.parametrize("other", [{"metric": "l2"}, {"index": "approximate"}])
def test_a_memory_saved_with_other_settings_is_refused(other):
    with pytest.raises(InputError, match="saved with another"):
        DND(1, 2, 1, 4, **other).load_state_dict(DND(1, 2, 1, 4).state_dict())


@pytest.mark.parametrize("index", ["exact", "approximate"])
def test_a_refresh_finds_every_cue_again_under_a_changed_encoder(index):
    encoder, cues = torch.nn.Linear(8, 8), np.random.default_rng(0).standard_normal((4200, 8))
    memory = DND(1, 8, 1, 5000, encoder=encoder, index=index, metric="l2")
    memory.write(cues, np.arange(4200.0)[:, None])
    encoder.reset_parameters()
    assert not memory.read(cues).hit.any()
    memory.refresh()
    assert memory.read(cues).value.ravel().tolist() == list(range(4200))


@pytest.mark.parametrize("dtype", [torch.half, torch.int64])
def test_half_precision_and_integer_queries_hit_and_miss(dtype):
    memory = DND(2, 2, 1, 4, k=2)
    memory.write(np.ones((1, 2)), np.full((1, 1), 0.5), [0])
    assert memory.read(torch.ones(2, 2, dtype=dtype)).value.ravel().tolist() == [0.5, 0]


@pytest.mark.parametrize("eviction", ["lru", "fifo"])
def test_a_saved_memory_has_no_empty_slots_and_evicts_as_the_original_would(eviction):
    rng = np.random.default_rng(0)
    keys, values = rng.normal(size=(2, 9, 2, 3))
    one, other = (DND(2, 3, 3, capacity=4, eviction=eviction) for _ in range(2))
    for key, value in zip(keys[:5], values):
        one.write(key, value)
    one.clear([1])
    one.write(keys[5], values[5])
    one.read(keys[2])
    assert one.state_dict()["_extra_state"]["values"].shape == (5, 3)
    other.load_state_dict(one.state_dict())
    for key, value in zip(keys[6:], values[6:]):
        np.testing.assert_equal(one.write(key, value), other.write(key, value))
