"""`train` and `load`."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path
from typing import Any

from epl2rl.analysis.validation import validate_teaching
from epl2rl.build import build, check
from epl2rl.build.borrowed import borrowed_weights
from epl2rl.build.checks import check_evaluation_opens
from epl2rl.build.system import load_weights
from epl2rl.config import Config
from epl2rl.presets import DEFAULT
from epl2rl.run import Run
from epl2rl.runs.folder import RunFolder, new_folder
from epl2rl.runs.trackers import Progress, Tracker
from epl2rl.runs.wandb_tracker import check_login, is_unsent, publish_run, track_run
from epl2rl.sources import check_effect, nested, resolve
from epl2rl.training.loop import Clock, fit, resume, save
from epl2rl.training.system import System
from epl2rl.training.threads import threads

log = logging.getLogger("epl2rl")


def load(run: str | Path, *, trust_code: bool = False) -> Run:
    """Open a run folder. With `trust_code`, modules that its config names may be imported."""
    return Run(run, trust_code)


def train(
    source: str | Path | Config | None = None,
    overrides: Mapping[str, Any] | None = None,
    /,
    *,
    out: str | Path | None = None,
    progress: bool = True,
    trust_code: bool = False,
    until: float | None = None,
    **fields: Any,
) -> Run:
    """Train a preset, a TOML file or a `Config`, or continue the unfinished run in `out`.

    Overrides are dotted or nested: `train("barcode", {"agent.core": "lstm"}, seed=1)`. With no
    source it is the default preset, or with `init` that run's own config. With `until`, the run
    pauses, unfinished, after that share of its steps.
    """
    changes = {**(overrides or {}), **fields}
    parent = nested(changes).get("init")
    name = "run" if isinstance(source, Config) else Path(source or parent or DEFAULT).stem
    if source is None:
        source = load(parent).path / "config.toml" if parent else DEFAULT
    config = resolve(source, changes, trust_code)
    check_effect(config, source, changes)
    trained = out is not None and RunFolder(out).checkpoint.exists()
    check(config, trained)
    if not trained:
        check_evaluation_opens(config)
    check_login(config.wandb)
    folder = RunFolder(out or new_folder(name))
    with folder.claim(config), threads(config):
        saved = folder.last_good_checkpoint()
        if folder.finished and saved and saved["clock"]["done"]:
            log.info("%s is finished already.", folder.path)
            if is_unsent(config.wandb, folder.path):
                with track_run(config, folder) as tracker:
                    publish_run(tracker, folder, folder.result())
        else:
            pause = until * config.steps if until and config.steps else inf
            _complete(config, folder, saved, progress, pause)
    return Run(folder.path, trust_code=True)


def _complete(
    config: Config, folder: RunFolder, saved: dict[str, Any] | None, progress: bool, pause: float
) -> None:
    system = build(config, weights=saved["weights"] if saved else borrowed_weights(config))
    with ExitStack() as tracking:
        with closing(system.stream.task), ExitStack() as training:
            if folder.finished:
                log.warning("%s has lost its last checkpoint, so it is trained again.", folder.path)
                folder.reopen()
            clock = resume(system, folder, saved)
            log.info("%s %s", "Continuing" if clock.env_steps else "Training in", folder.path)
            trackers: list[Tracker] = []
            wandb = None
            if config.wandb.mode != "disabled":
                trackers.append(wandb := tracking.enter_context(track_run(config, folder)))
            if progress:
                bar = Progress(config.steps, clock.env_steps)
                trackers.append(training.enter_context(closing(bar)))
            fit(system, clock, config, folder, trackers, pause)
            if not clock.done:
                return
            training.close()
            if system.untrained and not clock.validation:
                _keep_the_better_reward(config, system, clock, progress)
                save(system, clock, folder)
            weights = system.weights()

        # These bring in matplotlib, which need not delay the start.
        from epl2rl.analysis import run_figures
        from epl2rl.analysis.result import result_of

        figures = folder.path / "figures"
        result = result_of(config, system, weights, figures, progress) | clock.summary()
        if clock.validation:
            result["validation"] = clock.validation
        for name in set(getattr(config.task, "measures", ())) - result.keys():
            log.warning("task.measures: no info had %r in evaluation.", name)
        run_figures.draw(config, result, folder.metrics(), figures)
        folder.finish(result)
        if wandb:
            publish_run(wandb, folder, result)


def _keep_the_better_reward(config: Config, system: System, clock: Clock, progress: bool) -> None:
    clock.validation = returns = validate_teaching(
        config, system.untrained, system.weights(), progress
    )
    if returns["trained"] < returns["untrained"]:
        load_weights(system.modules, system.untrained)
        log.warning(
            "On validation visits the trained reward earns %.3g and the untrained one %.3g, "
            "so the run keeps the untrained one.",
            returns["trained"],
            returns["untrained"],
        )
