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


def save_ink(image, path, form):
    """Black ink on white paper, as some program would save it."""
    grey = Image.fromarray(image)
    if form == "transparent":
        black = np.zeros_like(image)
        Image.fromarray(np.dstack([black, black, black, 255 - image])).save(path)
    elif form == "10-bit":
        Image.fromarray(image.astype(np.uint16) * 4).save(path)
    elif form == "16-bit":
        Image.fromarray(image.astype(np.uint16) * 257).save(path)
    elif form == "rotated":
        (exif := Image.Exif())[0x0112] = 6
        grey.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    else:
        grey.save(path)


@pytest.mark.parametrize("form", ["transparent", "10-bit", "16-bit", "rotated", "linked", "strays"])
def test_images_as_people_save_them_load_as_clean_ones_do(form):
    drawings = np.random.default_rng(0).integers(20, 256, (3, 4, 12, 9), np.uint8)
    for top in ("clean", form):
        for which, example in np.ndindex(3, 4):
            Path(top, str(which)).mkdir(parents=True, exist_ok=True)
            save_ink(drawings[which, example], Path(top, str(which), f"{example}.png"), top)
    if form == "linked":
        Path(form, "1").rename("elsewhere")
        Path(form, "1").symlink_to(Path("elsewhere").resolve())
    for name in ("logo.png", "overview.png") if form == "strays" else ():
        Image.new("L", (5, 5)).save(Path(form, name))
    rounding = 2 / 128 if form.endswith("bit") else 0  # only bytes are resized in whole levels
    for loaded, clean in zip(load_classes(form, ()), load_classes("clean", ())):
        np.testing.assert_allclose(loaded, clean, rtol=0, atol=rounding)


def test_a_refusal_names_the_culprit(alphabets):
    vectors = np.random.default_rng(0).random((5, 3, 2))
    broken = vectors.copy()
    broken[3, 1] = np.nan
    for array, cause in (
        (broken, "example 1 of class 3"),
        (vectors * 1j, "complex"),
        (vectors.astype(str), "real numbers"),
        (np.array([{}]), "not one array of numbers"),
    ):
        np.save("odd.npy", array)
        with pytest.raises(epl2rl.InputError, match=rf"odd\.npy.*{cause}"):
            load_classes("odd.npy", ())
    for folder, count in (("a", 9), ("b", 9), ("previews", 2)):
        Path("uneven", folder).mkdir(parents=True)
        for n in range(count):
            Image.new("L", (5, 5)).save(Path("uneven", folder, f"{n}.png"))
    with pytest.raises(epl2rl.InputError, match="previews has 2 images"):
        load_classes("uneven", ())
    for path in list((alphabets / "set" / "alphabet1" / "character2").glob("[0-9].png"))[1:]:
        path.unlink()
    with pytest.raises(epl2rl.InputError, match="alphabet1/character2 has one image"):
        load_classes(str(alphabets), ())


def test_a_file_that_has_changed_is_read_again():
    for seed in range(2):
        np.save("vectors.npy", vectors := np.random.default_rng(seed).random((5, 3, 2), "f4"))
        np.testing.assert_equal(load_classes("vectors.npy", ())[0], vectors[:4])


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
