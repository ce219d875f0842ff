"""Where rows of metrics go besides the run folder: here, the terminal."""

import sys
from time import monotonic
from typing import Any, Protocol

from rich import progress
from rich.console import Console

from epl2rl.tasks import Stream


class Tracker(Protocol):
    def log(self, row: dict[str, Any]) -> None: ...


class Progress:
    """A bar with speed and time left on a terminal, and otherwise a line every few seconds."""

    LINE_SECONDS = 5.0

    def __init__(self, total: int | None, done: int) -> None:
        self._total, self._printed = total, monotonic() - self.LINE_SECONDS
        columns = progress.BarColumn(20), progress.TextColumn("{task.description}")
        self._bar = progress.Progress(*columns, console=Console(stderr=True), auto_refresh=False)
        self._task = self._bar.add_task("starting", total=total, completed=done)
        self._live = sys.stderr.isatty()
        if self._live:
            self._bar.start()

    def log(self, row: dict[str, Any]) -> None:
        steps, speed = row["env_steps"], row["steps_per_second"]
        text = f"{steps / 1e6:.2f}M steps  {speed:,.0f} steps/s"
        if self._total:
            text += f"  {max(0, self._total - steps) / speed:.0f} s left"
        if "return" in row:
            text += f"  return {row['return']:.2f}"
        last = steps >= (self._total or float("inf"))
        if last or monotonic() - self._printed > (0.2 if self._live else self.LINE_SECONDS):
            self._printed = monotonic()
            if self._live:
                self._bar.update(self._task, completed=steps, description=text, refresh=True)
            else:
                print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._live:
            self._bar.stop()


class Ticker:
    """A line every few seconds on how far a stream is through its scored visits."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._printed = monotonic()

    def __call__(self, stream: Stream) -> None:
        if monotonic() - self._printed > Progress.LINE_SECONDS and stream.quota:
            self._printed = monotonic()
            done = int(stream.visits_done.clip(max=stream.quota).sum())
            text = f"{self._title}: {done:,} of {stream.quota * stream.lanes:,} visits"
            print(text, file=sys.stderr, flush=True)
