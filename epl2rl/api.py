"""`train`, `load` and `Run`: everything that the commands do to one run."""

import logging
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numba
import torch

from epl2rl import plugins
from epl2rl.analysis.evaluate import evaluate, references, scores
from epl2rl.build import build, build_stream, check
from epl2rl.config import Config
from epl2rl.presets import DEFAULT
from epl2rl.runs.folder import RunFolder, new_folder
from epl2rl.runs.state import capture, restore
from epl2rl.runs.trackers import Progress, Tracker
from epl2rl.runs.wandb_tracker import WandbTracker, check_login
from epl2rl.sources import imports_in, resolve
from epl2rl.tasks.grid import Grid
from epl2rl.training.loop import fit, resume
from epl2rl.training.system import System

if TYPE_CHECKING:
    import pandas as pd

    from epl2rl.analysis.traces import Trace

log = logging.getLogger("epl2rl")


class Run:
    """A run folder. Reading it executes nothing; playing its agent may need `trust_code`."""

    def __init__(self, path: str | Path, trust_code: bool = False) -> None:
        self._folder, self._trusted = RunFolder(path), trust_code
        self.path, self.config = self._folder.path, self._folder.config()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def result(self) -> dict[str, Any]:
        """The contents of result.json."""
        return self._folder.result()

    @property
    def metrics(self) -> "pd.DataFrame":
        """The rows of metrics.jsonl."""
        import pandas as pd

        return pd.DataFrame(self._folder.metrics())

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        """The trained networks' parameters, by name."""
        return {name: torch.from_numpy(array) for name, array in self._folder.weights().items()}

    def evaluate(
        self, lesion: str | None = None, *, lanes: int | None = None, epochs: int | None = None
    ) -> dict[str, Any]:
        """Scores on held-out tasks: the same tasks, with or without a lesion."""
        with self._playing(lanes, epochs) as config:
            return evaluate(config, self._folder.weights(), lesion)

    def record(self, lesion: str | None = None, *, lanes: int = 64, epochs: int = 1) -> "Trace":
        """Play held-out tasks, and keep every step."""
        from epl2rl.analysis.traces import record

        with self._playing(lanes, epochs) as config:
            return record(config, self._folder.weights(), lesion)

    @contextmanager
    def _playing(self, lanes: int | None, epochs: int | None) -> Iterator[Config]:
        plugins.check_trust(imports_in(self.config.model_dump()), self._trusted)
        prefix = "" if self.config.epochs else "eval."
        sizes = {f"{prefix}lanes": lanes, f"{prefix}epochs": epochs}
        config = on_cpu(resolve(self.config, {k: v for k, v in sizes.items() if v is not None}))
        check(config, trained=True)
        with threads(config):
            yield config


def load(run: str | Path, *, trust_code: bool = False) -> Run:
    """Open a run folder. With `trust_code`, modules that its config names may be imported."""
    return Run(run, trust_code)


def train(
    source: str | Path | Config = DEFAULT,
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    trust_code: bool = False,
    **fields: Any,
) -> Run:
    """Train a preset, a TOML file or a `Config`, or continue the unfinished run in `out`.

    Overrides are dotted or nested: `train("barcode", {"agent.core": "lstm"}, seed=1)`.
    """
    config = resolve(source, {**(overrides or {}), **fields}, trust_code)
    check(config, trained=out is not None and RunFolder(out).checkpoint.exists())
    check_login(config.wandb)
    folder = RunFolder(
        out or new_folder("run" if isinstance(source, Config) else Path(source).stem)
    )
    with folder.claim(config), threads(config):
        if folder.finished:
            log.info("%s is finished already.", folder.path)
        else:
            _complete(config, folder, progress)
    return Run(folder.path, trust_code=True)


def _complete(config: Config, folder: RunFolder, progress: bool) -> None:
    with ExitStack() as cleanup:
        saved = folder.last_good_checkpoint()
        system = build(config, trained=saved and saved["weights"])
        cleanup.callback(system.stream.task.close)
        clock = resume(system, folder, saved)
        if (source := getattr(config.reward, "load", None)) and not saved:
            trained = RunFolder(source).weights().items()
            own = {k.removeprefix("reward."): v for k, v in trained if k.startswith("reward.")}
            restore(system.weights["reward"], own)
        log.info("%s %s", "Continuing" if clock.env_steps else "Training in", folder.path)
        wandb, trackers = None, list[Tracker]()
        if config.wandb.mode != "disabled":
            kinds = [config.task.kind, config.agent.kind, config.reward.kind]
            wandb = WandbTracker(
                config.wandb, folder.path, config.model_dump(mode="json"), "train", kinds
            )
            cleanup.callback(wandb.close)
            trackers.append(wandb)
            for row in folder.metrics():
                wandb.log(row)
        with ExitStack() as display:
            if progress:
                trackers.append(bar := Progress(config.steps, clock.env_steps))
                display.callback(bar.close)
            if not clock.done:
                fit(system, clock, config, folder, trackers)
        result = _result(config, system, folder.path / "figures") | clock.summary()

        from epl2rl.analysis import run_figures

        figures = run_figures.draw(config, result, folder.metrics(), folder.path / "figures")
        if wandb:
            summary = {f"eval/{k}": v for k, v in result.items() if isinstance(v, int | float)}
            curves = {
                k.removesuffix("_by_exposure"): v
                for k, v in result.items()
                if k.endswith("_by_exposure")
            }
            table = {"exposure": range(len(curves["return"])), **curves}
            wandb.publish(
                summary, {"exposure": table}, figures, [folder.checkpoint, folder.config_file]
            )
        cleanup.close()
        folder.finish(result)


def _result(config: Config, system: System, figures: Path) -> dict[str, Any]:
    if config.epochs:  # nothing carries over between epochs, so these tasks were all held out
        from epl2rl.analysis import findings

        tally, found, world = (
            system.stream.tally,
            system.agent.findings(),
            build_stream(config).task,
        )
        assert isinstance(world, Grid)
        per_lane = tally.means(per_lane=True) | findings.judge(found, world)
        result = {name: float(values.mean()) for name, values in per_lane.items()} | scores(tally)
        result |= findings.describe(found) | {"per_lane": per_lane, "references": {}}
        findings.draw(
            found, world, getattr(config.agent, "discount", 0.9), figures / "findings.png"
        )
    else:
        played, weights = on_cpu(config), capture(system.weights)
        result = evaluate(played, weights) | {"references": references(played, weights)}
    packages = ("epl2rl", "torch", "numpy", "numba", "faiss-cpu", "gymnasium")
    versions = {"python": platform.python_version()} | {name: _version(name) for name in packages}
    return result | {"versions": versions}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except ModuleNotFoundError:  # run from a checkout, or installed under another name
        return None


def on_cpu(config: Config) -> Config:
    """Evaluation always takes the fused CPU path, so its scores are the same on any device."""
    agent = config.agent.model_copy(
        update={"fused": True} if hasattr(config.agent, "fused") else {}
    )
    return config.model_copy(update={"device": "cpu", "agent": agent})


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads(config: Config) -> Iterator[None]:
    count, before = (
        config.threads or min(cores(), 4),
        (torch.get_num_threads(), numba.get_num_threads()),
    )
    numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(count)
    try:
        yield
    finally:
        numba.set_num_threads(before[1])
        torch.set_num_threads(before[0])
