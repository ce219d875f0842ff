"""Weights & Biases, on a thread of its own so that its failures cannot end or hang a run."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import psutil

from epl2rl.config import Config, WandbConfig
from epl2rl.runs.files import write_text
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError

log = logging.getLogger("epl2rl")


def _wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # on by default, even offline
    import wandb

    return wandb


def check_login(config: WandbConfig) -> None:
    if config.mode == "online" and not _wandb().login(prompt=False, verify=False):
        raise InputError("wandb.mode online needs a login: run `wandb login`, or use offline")


class WandbTracker:
    """One wandb run for one folder, with environment steps on the x-axis."""

    def __init__(
        self,
        config: WandbConfig,
        folder: Path,
        settings: Mapping[str, Any],
        job: str,
        tags: Sequence[str],
    ) -> None:
        self._config, self._folder, self._sent = config, folder.resolve(), -1
        self._wandb, self._job = _wandb(), job
        self._run: Any = None
        id_file = folder / "wandb-id.txt"
        if not id_file.exists():
            write_text(id_file, os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12])
        self._id = id_file.read_text().strip()
        self._calls: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._calls.put(lambda: self._start(dict(settings), [*config.tags, *tags]))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        failed = False
        for call in iter(self._calls.get, None):
            try:
                call()
            except Exception as error:
                if not failed:
                    log.warning(
                        "wandb failed (%s). The run goes on, and its folder is whole.", error
                    )
                failed = True

    def _start(self, settings: dict[str, Any], tags: list[str]) -> None:
        config = self._config
        self._run = run = self._wandb.init(
            mode=config.mode,
            project=config.project,
            entity=config.entity,
            group=config.group,
            name=config.name or self._folder.name,
            tags=[tag[:64] for tag in dict.fromkeys(tags)],
            job_type=self._job,
            config=settings,
            dir=self._folder,
            id=self._id,
            resume="allow" if config.mode == "online" else None,
            reinit="create_new",
            settings=self._wandb.Settings(console="off", silent=True),
        )
        run.define_metric("*", step_metric="env_steps")
        # Online, a resumed run has its history already. Offline it starts a file, and gets it all.
        self._sent = run.summary.get("env_steps", -1)

    def log(self, row: dict[str, Any]) -> None:
        self._calls.put(lambda: row["env_steps"] > self._sent and self._run.log(row))

    def publish(
        self,
        summary: Mapping[str, float],
        tables: Mapping[str, Mapping[str, Sequence[Any]]],
        figures: Sequence[Path],
        files: Sequence[Path],
    ) -> None:
        """Tables are given by column. `files` become one artifact."""

        def send() -> None:
            media = {f"figures/{path.stem}": self._wandb.Image(str(path)) for path in figures}
            for name, table in tables.items():
                rows = [list(row) for row in zip(*table.values())]
                media[f"tables/{name}"] = self._wandb.Table(columns=list(table), data=rows)
            self._run.log(media)
            self._run.summary.update(dict(summary))
            kind = "model" if self._job == "train" else "report"
            artifact = self._wandb.Artifact(f"{kind}-{self._id}", type=kind)
            for path in files:
                artifact.add_file(str(path))
            self._run.log_artifact(artifact)

        self._calls.put(send)

    def close(self) -> None:
        self._calls.put(lambda: self._run.finish())
        self._calls.put(None)
        self._thread.join(self._config.timeout)
        if self._thread.is_alive():
            latest = self._folder / "wandb" / "latest-run"
            log.warning(
                "wandb did not finish in time; upload the rest with `wandb sync %s`", latest
            )
            _stop_helper()


def track_run(config: Config, folder: RunFolder) -> WandbTracker:
    """A run's tracker, with its history so far."""
    kinds = [config.task.kind, config.agent.kind, config.reward.kind]
    settings = config.model_dump(mode="json")
    tracker = WandbTracker(config.wandb, folder.path, settings, "train", kinds)
    for row in folder.metrics():
        tracker.log(row)
    return tracker


def publish_run(
    tracker: WandbTracker, folder: RunFolder, result: dict[str, Any], figures: list[Path]
) -> None:
    summary = {f"eval/{k}": v for k, v in result.items() if isinstance(v, int | float)}
    table = {"exposure": list(range(len(result["return_by_exposure"])))}
    table |= {k.removesuffix("_by_exposure"): v for k, v in result.items() if "_by_exposure" in k}
    tracker.publish(summary, {"exposure": table}, figures, [folder.checkpoint, folder.config_file])


def _stop_helper() -> None:
    """wandb waits for its helper process when Python exits, for ever if the server is away."""
    for child in psutil.Process().children():
        if child.name().startswith("wandb"):
            child.kill()
