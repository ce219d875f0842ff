import numba
import numpy as np
import pytest
import torch

from epl2rl import EpLSTMCell
from epl2rl.nets.fused import FusedTape
from epl2rl.nets.network import Frame, Network
from epl2rl.nets.torch_tape import TorchTape


def test_the_cell_is_torchs_lstm_plus_a_gated_recall():
    cell, lstm = EpLSTMCell(3, 4), torch.nn.LSTMCell(3, 4)
    g, i, f, o, r = cell.weight.detach().split(4, 1)
    weight = torch.cat([i, f, g, o], 1)
    lstm.load_state_dict(
        {
            "weight_ih": weight[:3].T,
            "weight_hh": weight[3:7].T,
            "bias_ih": weight[7],
            "bias_hh": torch.zeros(16),
        }
    )
    x, (h, c, recalled) = torch.randn(5, 3), torch.randn(3, 5, 4)
    torch.testing.assert_close(cell(x, (h, c)), lstm(x, (h, c)))
    row = torch.cat([x, h, torch.ones(5, 1)], 1)
    expected = lstm(x, (h, c))[1] + (row @ r).sigmoid() * recalled.tanh()
    torch.testing.assert_close(
        cell(x, (h, c), recalled), ((row @ o).sigmoid() * expected.tanh(), expected)
    )


def test_fixed_and_scalar_gates():
    x, recalled, gates = torch.randn(5, 3), torch.rand(5, 4) + 0.5, {}
    for gate in ("open", "closed", "scalar"):
        cell = EpLSTMCell(3, 4, gate=gate)
        gates[gate] = (cell(x, None, recalled)[1] - cell(x)[1]) / recalled.tanh()
    assert torch.allclose(gates["open"], torch.ones(1)) and not gates["closed"].any()
    assert gates["scalar"].std(1).max() < 1e-6 < gates["scalar"].std(0).min()


def run(fused, network, frames, state, d_outputs):
    """Act, peek, and go back from h and the outputs; then the same for a replay of some lanes."""
    count, recalled = len(state[0]), torch.tensor(np.array([frame.recalled for frame in frames]))
    tape = FusedTape(network, count, len(frames)) if fused else TorchTape(network, count)
    tape.put(np.arange(count), state)
    tape.begin()
    outputs = [tape.step(frame).copy() for frame in frames]
    lanes = np.arange(count)[::2]
    peeked = tape.peek(frames[0].of(lanes), lanes)
    results = [
        outputs,
        *(x.copy() for x in peeked[:3]),
        *tape.latest()[: 3 + bool(recalled.numel())],
    ]
    recalled.requires_grad_()
    for chosen in (np.s_[:], lanes):
        if chosen is lanes:
            unrolled = tape.replay(tape.record(), lanes, recalled[:, lanes])
        else:
            unrolled = tape.unroll(recalled)
        loss = (unrolled.outputs * torch.tensor(d_outputs[:, chosen])).sum()
        loss = loss + unrolled.hidden.square().sum()
        wanted = [*network.parameters(), *[recalled] * bool(recalled.numel())]
        results += [loss.detach(), *torch.autograd.grad(loss, wanted)]
    return [np.array(np.asarray(x)) for x in results]


def case(lanes, hidden, reads, gate="learned", encoded=False, steps=6):
    rng = np.random.default_rng(0)
    encoder = torch.nn.Linear(5, 5) if encoded else None
    network = Network(EpLSTMCell(7, hidden, reads, gate), hidden, 3, encoder)
    torch.nn.init.normal_(network.head, std=0.3)
    frames = [
        Frame(
            *(rng.standard_normal((lanes, n), "f4") for n in (5, 2, reads * hidden)),
            rng.random(lanes) < 0.3,
        )
        for _ in range(steps)
    ]
    state = tuple(rng.standard_normal((2, lanes, hidden), "f4"))
    return network, frames, state, rng.standard_normal((steps, lanes, 3), "f4")


@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1),
        (5, 7, 0),
        (70, 64, 1),
        (19, 33, 2, "learned", True),
        (300, 16, 1, "scalar"),
        (4, 8, 1, "open"),
        (4, 8, 2, "closed"),
    ],
)
def test_the_fused_tape_equals_the_plain_one_in_outputs_and_gradients(sizes):
    given = case(*sizes)
    for fused, plain in zip(run(True, *given), run(False, *given), strict=True):
        np.testing.assert_allclose(fused, plain, atol=2e-5 * max(1, np.abs(plain).max()))


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")
def test_the_fused_tape_gives_the_same_bits_on_any_number_of_threads():
    given = case(100, 32, 1)
    alone = run(True, *given)
    numba.set_num_threads(2)
    np.testing.assert_equal(run(True, *given), alone)
