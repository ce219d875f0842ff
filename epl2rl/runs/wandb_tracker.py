"""Weights & Biases, through a process of its own, whose failures cannot end or hang a run."""

import logging
import os
import signal
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import Any, Self

from epl2rl.config import Config, WandbConfig
from epl2rl.runs import wandb_sender
from epl2rl.runs.files import to_json, write_text
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError

log = logging.getLogger("epl2rl")
SENDER = [sys.executable, "-P", wandb_sender.__file__]
SENT = "wandb-sent.txt"  # holds the mode in which the whole of a finished run was taken
SWEEP = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
_given_out: set[str] = set()  # ids from WANDB_RUN_ID, each of which is for one run


def _environment(mode: str) -> dict[str, str]:
    """WANDB_SERVICE names a socket of another process, which may be on another machine."""
    own = {name: value for name, value in os.environ.items() if name != "WANDB_SERVICE"}
    return {"WANDB_ERROR_REPORTING": "false"} | own | {"WANDB_MODE": mode}


def check_login(config: WandbConfig) -> None:
    if config.mode == "online":
        asked = subprocess.run([*SENDER, "login"], env=_environment("online"), capture_output=True)
        if asked.returncode:
            raise InputError("wandb.mode online needs a login: run `wandb login`, or use offline")


def is_unsent(config: WandbConfig, folder: Path) -> bool:
    sent = (folder / SENT).read_text() if (folder / SENT).exists() else None
    return config.mode != "disabled" and sent not in (config.mode, "online")


def _run_id(folder: Path) -> str:
    """A sweep's id goes to the first run that asks, unless the user's own run has it."""
    file = folder / "wandb-id.txt"
    if not file.exists():
        offered = os.environ.get("WANDB_RUN_ID")
        users_own = getattr(getattr(sys.modules.get("wandb"), "run", None), "id", None)
        taken = not offered or offered == users_own or offered in _given_out
        write_text(file, uuid.uuid4().hex[:12] if taken else str(offered))
    _given_out.add(own := file.read_text().strip())
    return own


class WandbTracker:
    """One wandb run for one folder. The way that its `with` block ends is the run's last state."""

    def __init__(
        self,
        config: WandbConfig,
        folder: Path,
        settings: Mapping[str, Any],
        job: str,
        tags: Sequence[str],
    ) -> None:
        self._config = config
        self._folder = folder = folder.resolve()
        self._kind = "model" if job == "train" else "report"
        self._reported = False
        (folder / SENT).unlink(missing_ok=True)
        run_id = _run_id(folder)
        env = _environment(config.mode) | {"WANDB_DATA_DIR": str(folder / "wandb" / "data")}
        if run_id != env.get("WANDB_RUN_ID"):
            env = {name: value for name, value in env.items() if name not in SWEEP}
        tags = [*env.get("WANDB_TAGS", "").split(","), *config.tags, *tags]
        init = {
            "mode": config.mode,
            "project": config.project or env.get("WANDB_PROJECT") or "epl2rl",
            "entity": config.entity,
            "group": config.group,
            "name": config.name or env.get("WANDB_NAME") or folder.name,
            "tags": list(dict.fromkeys(tag.strip()[:64] for tag in tags if tag.strip())),
            "job_type": job,
            "config": dict(settings),
            "dir": str(folder),
            "id": run_id,
            "resume": "allow" if config.mode == "online" else None,
        }
        self._process = subprocess.Popen(
            [*SENDER, str(config.timeout)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=env,
            start_new_session=True,  # Ctrl-C is for the run, which then says that it was stopped
        )
        self._tell(init=init, settings={"x_stats_pid": os.getpid(), "program": sys.argv[0]})

    def _tell(self, **message: Any) -> None:
        assert self._process.stdin
        with suppress(OSError):  # it has failed, which is reported next
            print(to_json(message), file=self._process.stdin, flush=True)
        if self._process.poll():
            self._report_failure()

    def _report_failure(self) -> None:
        assert self._process.stdout
        if self._reported:
            return
        self._reported = True
        if self._process.returncode == wandb_sender.TIMED_OUT:
            latest = quote(str(self._folder / "wandb" / "latest-run"))
            log.warning("wandb did not finish in time; upload the rest with: wandb sync %s", latest)
        else:
            cause = self._process.stdout.readline().strip()
            log.warning("wandb failed (%s). The run's folder is whole without it.", cause)

    def log(self, row: dict[str, Any]) -> None:
        self._tell(row=row)

    def publish(
        self,
        summary: Mapping[str, float],
        tables: Mapping[str, Mapping[str, Sequence[Any]]],
        figures: Mapping[str, Path],
        files: Sequence[Path],
    ) -> None:
        """Tables are given by column. `files` become one artifact."""
        self._tell(
            summary=summary,
            tables=tables,
            figures={name: str(path.resolve()) for name, path in figures.items()},
            kind=self._kind,
            files=[str(path.resolve()) for path in files],
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ending = "finished" if error is None else "crashed"
        if isinstance(error, KeyboardInterrupt):
            by_user = getattr(error, "number", signal.SIGINT) == signal.SIGINT
            ending = "stopped" if by_user else "preempted"
        elif isinstance(error, SystemExit):  # as submitit does before it requeues a job
            ending = "preempted"
        self._tell(ending=ending)
        if self._process.wait():
            self._report_failure()
        elif error is None:
            write_text(self._folder / SENT, self._config.mode)
        with suppress(OSError), self._process:  # closes its pipes
            pass


def track_run(config: Config, folder: RunFolder) -> WandbTracker:
    """A run's tracker, with its history so far."""
    kinds = [config.task.kind, config.agent.kind, config.reward.kind]
    settings = config.model_dump(mode="json")
    rows = folder.metrics()
    tracker = WandbTracker(config.wandb, folder.path, settings, "train", kinds)
    for row in rows:
        tracker.log(row)
    return tracker


def publish_run(tracker: WandbTracker, folder: RunFolder, result: dict[str, Any]) -> None:
    summary = {f"eval/{k}": v for k, v in result.items() if isinstance(v, int | float)}
    table = {"exposure": list(range(len(result["return_by_exposure"])))}
    table |= {k.removesuffix("_by_exposure"): v for k, v in result.items() if "_by_exposure" in k}
    figures = {path.stem: path for path in sorted(folder.path.glob("figures/*.png"))}
    tracker.publish(summary, {"exposure": table}, figures, [folder.checkpoint, folder.config_file])
