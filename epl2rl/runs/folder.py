"""The run folder: config.toml, metrics.jsonl, checkpoint.npz, figures, and last result.json."""

import json
import logging
import os
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from shlex import quote
from time import strftime
from typing import Any

from epl2rl.config import Config
from epl2rl.migrations import upgrade_checkpoint, upgrade_config, written_by_a_run
from epl2rl.runs.checkpoint import read_checkpoint, write_checkpoint
from epl2rl.runs.files import claimed, is_whole_json, read_json, replacing, to_json, write_text
from epl2rl.schema import InputError, RunError, validate
from epl2rl.sources import differences, nested, read_toml, resolve, to_toml

log = logging.getLogger("epl2rl")


def new_folder(name: str) -> Path:
    """A folder under ./runs that no other run has."""
    stem = f"{name}-{strftime('%Y%m%d-%H%M%S')}"
    for n in count(1):
        path = Path("runs", stem if n == 1 else f"{stem}-{n}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"cannot make {path}: {error.strerror}; pass --out") from error
        break
    return path


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config_file, self.result_file = self.path / "config.toml", self.path / "result.json"
        self.metrics_file = self.path / "metrics.jsonl"
        self.checkpoint = self.path / "checkpoint.npz"
        self._previous = self.path / "checkpoint.previous.npz"
        self._claimed = ""  # config.toml as it was when training began

    def config(self) -> Config:
        if not self.config_file.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no config.toml")
        return resolve(self.config_file, trusted=True)  # reading it imports nothing

    def check(self, config: Config) -> None:
        """Refuse a folder that holds another run, or someone's own config.toml."""
        if not self.config_file.exists():
            return
        stored = [self.config()]
        if self.checkpoint.exists():  # config.toml may have been edited since
            with suppress(RunError):  # a damaged one is dealt with later
                if text := self._read(self.checkpoint)["config"]:
                    table = nested(upgrade_config(tomllib.loads(text)), self.path)
                    stored.append(validate(Config, table))
        elif not written_by_a_run(read_toml(self.config_file)):
            raise InputError(f"{self.config_file} was not written by a run; choose another --out")
        for changes in filter(None, (differences(one, config) for one in stored)):
            listed = "; ".join([*changes.values()][:6]) + ("; and more" if len(changes) > 6 else "")
            own = quote(str(self.path))
            advice = f"choose another --out, or continue that one: epl2rl train {own}/config.toml"
            advice += f" --out {own}"
            if changes.keys() == {"steps"}:
                advice = f"to train it further, use --init {own} with another --out"
            raise InputError(f"{self.path} holds another run ({listed}); {advice}")

    @contextmanager
    def claim(self, config: Config) -> Iterator[None]:
        with claimed(self.path, self.config_file.name):
            self.check(config)
            if not self.config_file.exists():
                write_text(self.config_file, to_toml(config, self.path))
            self._claimed = self.config_file.read_text("utf-8-sig")
            yield

    @property
    def finished(self) -> bool:
        return is_whole_json(self.result_file)

    def result(self) -> dict[str, Any]:
        if not self.finished:
            state = "has a damaged result.json" if self.result_file.exists() else "is unfinished"
            raise InputError(f"{self.path} {state}; run its train command again to complete it")
        return read_json(self.result_file)

    def finish(self, result: dict[str, Any]) -> None:
        write_text(self.result_file, to_json(result) + "\n")
        self._previous.unlink(missing_ok=True)

    def _lines(self) -> list[bytes]:
        """The whole lines: a killed run may have left half of one."""
        return (
            self.metrics_file.read_bytes().split(b"\n")[:-1] if self.metrics_file.exists() else []
        )

    def metrics(self) -> list[dict[str, Any]]:
        try:
            return [json.loads(line) for line in self._lines()]
        except ValueError as error:
            raise RunError(f"{self.metrics_file} is damaged: {error}") from error

    def keep_metrics(self, rows: int) -> None:
        """Drop what was logged after the checkpoint, since it will be logged again."""
        lines = self._lines()[:rows]
        if len(lines) < rows:
            raise RunError(f"{self.metrics_file} has lost rows: {len(lines)} of {rows} are left")
        write_text(self.metrics_file, b"".join(line + b"\n" for line in lines).decode())

    def log(self, row: dict[str, Any]) -> None:
        try:
            with self.metrics_file.open("a") as file:
                file.write(to_json(row) + "\n")
        except OSError as error:
            raise RunError(f"cannot write {self.metrics_file}: {error.strerror}") from error

    def save_checkpoint(self, tree: dict[str, Any]) -> None:
        with self.metrics_file.open("ab") as metrics:  # the checkpoint counts on these rows
            os.fsync(metrics.fileno())
        with replacing(self.checkpoint, keep_as=self._previous) as file:
            write_checkpoint(file, {"config": self._claimed} | tree)

    def _read(self, path: Path) -> dict[str, Any]:
        return upgrade_checkpoint(read_checkpoint(path), self.config().model_dump())

    def steps_saved(self) -> int:
        """0 if there is no whole checkpoint."""
        with suppress(RunError):
            return read_checkpoint(self.checkpoint)["clock"]["env_steps"]
        return 0

    def weights(self) -> dict[str, Any]:
        if not self.checkpoint.exists():
            raise InputError(f"{self.path} has no checkpoint; run its train command again")
        try:
            return self._read(self.checkpoint)["weights"]
        except RunError as error:
            raise RunError(f"{error}; run its train command again to restore it") from error

    def last_good_checkpoint(self) -> dict[str, Any] | None:
        """Training from an earlier point gives the same result, so a damaged one is set aside."""
        for path in filter(Path.exists, (self.checkpoint, self._previous)):
            try:
                return self._read(path)
            except RunError as error:
                log.warning("%s. Going back to an earlier point.", error)
                path.replace(path.with_suffix(".damaged"))
        return None

    def reopen(self) -> None:
        """Make a finished run unfinished, keeping its result under another name."""
        self.result_file.replace(self.path / "result.previous.json")
