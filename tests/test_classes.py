import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import system_of, train
from PIL import Image

import epl2rl
from epl2rl.build import build_stream
from epl2rl.build.stream import class_embeddings
from epl2rl.sources import resolve
from epl2rl.tasks.classes import load_classes


@pytest.fixture
def alphabets():
    """Three alphabets of four characters, each drawn five times with heavy noise."""
    rng = np.random.default_rng(0)
    for alphabet, character in np.ndindex(3, 4):
        folder = Path("images", "set", f"alphabet{alphabet}", f"character{character}")
        folder.mkdir(parents=True)
        shape = rng.random((4, 4)).repeat(8, 0).repeat(8, 1)
        for n in range(5):
            Image.fromarray(np.uint8(180 * shape + 75 * rng.random((32, 32)))).save(
                folder / f"{n}.png"
            )
        (folder / "._0.png").write_text("what macOS leaves")
    return Path("images").resolve()


def test_a_zip_and_its_folder_give_the_same_classes_with_an_alphabet_held_out(alphabets):
    archive = shutil.make_archive("images", "zip", alphabets)
    seen, held_out = load_classes(str(alphabets), ())
    assert (seen.shape, held_out.shape) == ((8, 5, 28, 28), (4, 5, 28, 28))
    np.testing.assert_equal(load_classes(archive, ("alphabet2",)), (seen, held_out))
    np.testing.assert_equal(load_classes(archive, ("alphabet0",))[1], seen[:4])
    assert len(load_classes(str(alphabets / "set" / "alphabet0"), ())[1]) == 1  # a folder per class


def test_the_encoder_never_sees_held_out_classes_and_tells_them_apart(alphabets):
    config = resolve("class-bandits", {"task": {"data": alphabets, "tasks": 4, "pretraining": 20}})
    before = class_embeddings(config)
    vectors = before["classes.held_out"].reshape(20, -1)
    assert (
        np.mean((vectors @ vectors.T - 9 * np.eye(20)).argmax(1) // 5 == np.arange(20) // 5) > 0.9
    )
    Image.new("L", (9, 9)).save(alphabets / "set" / "alphabet2" / "character0" / "0.png")
    after = class_embeddings(config)
    assert (after["classes.seen"] == before["classes.seen"]).all()
    assert (after["classes.held_out"] != before["classes.held_out"]).any()


def test_embeddings_show_a_new_example_each_visit_and_the_run_outlives_its_data():
    np.save("vectors.npy", np.moveaxis(np.indices((10, 4)), 0, -1))  # each is (class, example)
    config = resolve("class-bandits", {"task": {"data": "vectors.npy", "tasks": 2, "copies": 4}})
    for held_out, classes in ((False, range(8)), (True, range(8, 10))):
        cues = build_stream(config, held_out).plan.cue[:, :, 0]
        assert set(cues[..., 0].ravel()) == set(classes) and len(np.unique(cues[:, 0], axis=0)) == 8
    result = train("ppo", overrides={"task.data": "vectors.npy"}).result
    Path("vectors.npy").unlink()
    assert epl2rl.load("run").evaluate()["return_by_exposure"] == result["return_by_exposure"]


def test_bad_data_is_named(alphabets):
    np.save("flat.npy", np.zeros((3, 3)))
    cases = [
        ({"data": "flat.npy"}, "shape"),
        ({"data": "absent.zip"}, "No such file"),
        ({"data": alphabets}, "an epoch needs 10"),
    ]
    for task, cause in [*cases, ({"data": alphabets, "held_out": ["alphabet9"]}, "did you mean")]:
        with pytest.raises(epl2rl.InputError, match=cause):
            epl2rl.train("class-bandits", task=task)
    (alphabets / "set" / "alphabet0" / "character0" / "0.png").write_text("not an image")
    with pytest.raises(epl2rl.InputError, match=r"0\.png is not a readable image"):
        epl2rl.train("class-bandits", task={"data": alphabets})


@pytest.mark.parametrize("fused", [True, False])
def test_the_key_encoders_gradient_matches_finite_differences(fused):
    """Over a rollout of two and a half visits, so that each read is held for a while."""
    agent = {"hidden": 4, "rollout": 25, "fused": fused}
    system = system_of("class-bandits", lanes=3, agent=agent, memory={"temperature": 1})
    for _ in range(3):
        system.collect()
    recurrent = system.agent.recurrent
    weight, record = recurrent.memory.dictionary.encoder.weight, recurrent.tape.record()
    d_outputs, direction = torch.randn(recurrent.tape.outputs.shape), torch.randn_like(weight)
    recurrent.unroll().outputs.backward(d_outputs)

    @torch.no_grad()
    def objective(size):
        recalled = torch.tensor(record.frames.recalled)
        weight.add_(size * direction)
        for read in recurrent.memory._learned_reads:
            recalled[read.t :, read.lanes] = read.blend()
        weight.sub_(size * direction)
        outputs = recurrent.tape.replay(record, np.arange(3), recalled).outputs
        return (outputs * d_outputs).double().sum()

    slope = (objective(0.003) - objective(-0.003)) / 0.006
    assert (weight.grad * direction).sum().item() == pytest.approx(slope.item(), rel=0.02)


def test_learned_keys_with_a_core_that_ignores_what_is_recalled():
    class Deaf(torch.nn.LSTMCell):
        def forward(self, x, state, recalled):
            return super().forward(x, state)

    system = system_of("class-bandits", lanes=2, agent={"core": lambda i, h, _: Deaf(i, h)})
    before = system.agent.recurrent.memory.dictionary.encoder.weight.clone()
    for _ in range(4):
        assert system.update(system.collect(), 0.0)["gradient_norm"] > 0
    assert (system.agent.recurrent.memory.dictionary.encoder.weight == before).all()
