"""`train`, `load` and `Run`: everything that the commands do to one run."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from epl2rl import plugins
from epl2rl.analysis.evaluate import evaluate, on_cpu
from epl2rl.build import build, check
from epl2rl.config import Config
from epl2rl.presets import DEFAULT
from epl2rl.runs.folder import RunFolder, new_folder
from epl2rl.runs.state import restore
from epl2rl.runs.trackers import Progress
from epl2rl.runs.wandb_tracker import check_login, publish_run, track_run
from epl2rl.sources import imports_in, resolve
from epl2rl.training.loop import fit, resume
from epl2rl.training.threads import threads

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
    saved = folder.last_good_checkpoint()
    system = build(config, trained=saved and saved["weights"])
    with closing(system.stream.task), ExitStack() as cleanup:
        clock = resume(system, folder, saved)
        if (source := getattr(config.reward, "load", None)) and not saved:
            trained = RunFolder(source).weights().items()
            own = {k.removeprefix("reward."): v for k, v in trained if k.startswith("reward.")}
            restore(system.weights["reward"], own)
        log.info("%s %s", "Continuing" if clock.env_steps else "Training in", folder.path)
        wandb = None
        if config.wandb.mode != "disabled":
            wandb = cleanup.enter_context(closing(track_run(config, folder)))
        with closing(Progress(config.steps, clock.env_steps)) if progress else nullcontext() as bar:
            fit(system, clock, config, folder, [tracker for tracker in (wandb, bar) if tracker])

        # These bring in matplotlib, which need not delay the start.
        from epl2rl.analysis import run_figures
        from epl2rl.analysis.result import result_of

        result = result_of(config, system, folder.path / "figures") | clock.summary()
        figures = run_figures.draw(config, result, folder.metrics(), folder.path / "figures")
        if wandb:
            publish_run(wandb, folder, result, figures)
    folder.finish(result)
