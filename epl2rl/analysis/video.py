"""A GIF of a trained agent's first visit to a task, and of its next one."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from epl2rl.analysis.evaluate import Trial, attach_probe, playing
from epl2rl.maths.jit import Array
from epl2rl.runs.files import replacing
from epl2rl.schema import InputError
from epl2rl.tasks import Step, Stream

MOST_FRAMES = 600  # of each visit; longer ones are thinned
LEAST_WIDTH, MOST_WIDTH, CAPTION = 240, 480, 18  # pixels
FRAME_MS, PAUSE_MS = 120, 1200


class Camera:
    """Films the `visits` of a stream with one lane, each under its title."""

    def __init__(self, stream: Stream, titles: dict[int, str]) -> None:
        self._stream = stream
        self._titles = titles
        self.scenes: dict[int, list[Image.Image]] = {visit: [] for visit in titles}
        self._stride = dict.fromkeys(titles, 1)
        stream.before_reset = self.shoot

    def __call__(self, step: Step, signal: Array) -> None:
        self.shoot()

    def shoot(self) -> None:
        visit = int(self._stream.visits_done[0])
        step = int(self._stream.inputs.clock.visit_steps[0])
        if visit not in self.scenes or step % self._stride[visit]:
            return
        earned = self._stream.tally.totals["return"][0]
        caption = f"{self._titles[visit]}, step {step}, return {earned:.3g}"
        self.scenes[visit].append(_captioned(_picture(self._stream), caption))
        if len(self.scenes[visit]) > MOST_FRAMES:
            self.scenes[visit] = self.scenes[visit][::2]
            self._stride[visit] *= 2


def film(trial: Trial, path: Path) -> None:
    """`trial` has one lane."""
    if path.suffix.lower() != ".gif" or not path.parent.is_dir():
        raise InputError(f"video: name a .gif file in a folder that exists; got {path}")
    with playing(trial, render=True) as system:
        attach_probe(system, trial)
        stream = system.stream
        _picture(stream)
        repeats = np.flatnonzero(stream.plan.exposure[:, 0])
        titles = {0: "first visit"}
        if repeats.size:
            again = int(repeats[0])
            first = again - int(stream.plan.lag[again, 0].max())
            titles = {first: "first visit", again: "repeat visit"}
        camera = Camera(stream, titles)
        camera.shoot()
        system.watchers.append(camera)
        stream.score_only(max(titles) + 1)
        system.play_out()
    frames = [frame for scene in camera.scenes.values() for frame in scene]
    durations = [
        PAUSE_MS if frame is scene[-1] else FRAME_MS
        for scene in camera.scenes.values()
        for frame in scene
    ]
    with replacing(path) as file:
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
        )


def _picture(stream: Stream) -> Any:
    picture = stream.task.render(0)
    if picture is None or np.ndim(picture) not in (2, 3):
        raise InputError("video: this task does not render to an array, as rgb_array does")
    picture = np.asarray(picture)
    return 255.0 * picture if picture.dtype.kind in "fb" and picture.max() <= 1 else picture


def _captioned(picture: Array, caption: str) -> Image.Image:
    image = Image.fromarray(np.asarray(picture, np.uint8)).convert("RGB")
    width = min(max(image.width, LEAST_WIDTH), MOST_WIDTH)
    resampling = Image.Resampling.NEAREST if width > image.width else Image.Resampling.BILINEAR
    image = image.resize((width, max(1, image.height * width // image.width)), resampling)
    page = Image.new("RGB", (width, image.height + CAPTION), "white")
    page.paste(image, (0, CAPTION))
    ImageDraw.Draw(page).text((4, 3), caption, fill="black")
    return page.quantize()
