"""`Run`: a run folder, and all that can be done with what it holds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import torch

from epl2rl import plugins
from epl2rl.acting import Agent, BatchedAgent
from epl2rl.analysis import evaluate as evaluation
from epl2rl.analysis.evaluate import Trial, on_cpu
from epl2rl.build import check
from epl2rl.build.system import Misfit
from epl2rl.config import Config
from epl2rl.memory.lesions import Lesion
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError
from epl2rl.sources import check_effect, flat, imports_in, nested, resolve
from epl2rl.training.threads import threads

if TYPE_CHECKING:
    import pandas as pd

    from epl2rl.analysis.traces import Trace

Overrides = Mapping[str, Any] | None


def evaluation_config(config: Config, changes: Mapping[str, Any]) -> Config:
    """The config for playing a trained run, with changes to its task, memory, sizes or threads."""
    overrides = {}
    for field, value in flat(nested(changes)).items():
        section = field.partition(".")[0]
        if section not in ("task", "memory", "eval", "lanes", "epochs", "threads"):
            raise InputError(f"{field} is fixed by training; evaluation can change task and memory")
        by_step = field == "memory.write" and (value == "step") != (config.memory.write == "step")
        if field == "memory.learned_keys" or by_step:
            raise InputError(f"{field} is fixed by training")
        moves = section in ("task", "lanes", "epochs") and not config.epochs
        overrides[f"eval.{field}" if moves else field] = value
    changed = resolve(config, overrides)
    check_effect(changed, config, overrides)
    return on_cpu(changed)


class Run:
    """A run folder. Reading it executes nothing; playing its agent may need `trust_code`.

    Overrides of its task, memory and `threads` are dotted or nested, as for `train`.
    """

    def __init__(self, path: str | Path, trust_code: bool = False) -> None:
        self._folder = RunFolder(path)
        self._trusted = trust_code
        self.path = self._folder.path
        self.config = self._folder.config()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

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
        """The trained networks' parameters and statistics, by name."""
        return {name: torch.from_numpy(array) for name, array in self._folder.weights().items()}

    def evaluate(
        self,
        lesion: str | None = None,
        overrides: Overrides = None,
        *,
        lanes: int | None = None,
        epochs: int | None = None,
        greedy: bool = False,
        references: bool = False,
        progress: bool = True,
        timed: bool = False,
        **fields: Any,
    ) -> dict[str, Any]:
        """Scores on the run's evaluation tasks: the same ones, with or without a lesion."""
        changes = {**(overrides or {}), **fields, "lanes": lanes, "epochs": epochs}
        with self._trial(changes, lesion, greedy) as trial:
            trial = trial._replace(progress=progress, timed=timed)
            result = evaluation.evaluate(trial)
            if references:
                result["references"] = evaluation.references(trial, result)
            return result

    def record(
        self,
        lesion: str | None = None,
        overrides: Overrides = None,
        *,
        lanes: int = 64,
        epochs: int = 1,
        greedy: bool = False,
        **fields: Any,
    ) -> "Trace":
        """Play the evaluation tasks, and keep every step."""
        from epl2rl.analysis.traces import record

        changes = {**(overrides or {}), **fields, "lanes": lanes, "epochs": epochs}
        with self._trial(changes, lesion, greedy) as trial:
            return record(trial)

    def video(
        self,
        path: str | Path,
        lesion: str | None = None,
        overrides: Overrides = None,
        *,
        greedy: bool = False,
        **fields: Any,
    ) -> None:
        """Write a GIF of a first visit to a task and a repeat visit."""
        from epl2rl.analysis.video import film

        changes = {**(overrides or {}), **fields, "lanes": 1, "epochs": 1}
        with self._trial(changes, lesion, greedy) as trial:
            film(trial, Path(path))

    @overload
    def agent(self, *, greedy: bool = ..., seed: int = ..., **fields: Any) -> Agent: ...

    @overload
    def agent(  # type: ignore[overload-cannot-match]
        self, *, lanes: int, greedy: bool = ..., seed: int = ..., **fields: Any
    ) -> BatchedAgent: ...

    def agent(
        self, *, lanes: int | None = None, greedy: bool = False, seed: int = 0, **fields: Any
    ) -> Agent | BatchedAgent:
        """The trained agent with an empty memory, for a loop of your own; batched with `lanes`."""
        if self.config.agent.restarts:
            raise InputError(f"agent.kind {self.config.agent.kind} restarts, and keeps no policy")
        if lanes is not None and not 1 <= lanes <= 65_536:
            raise InputError(f"lanes must be from 1 to 65,536; got {lanes}")
        with self._trial(fields | {"lanes": 1}, None, greedy) as trial:
            config = trial.config.for_evaluation() if "task" in nested(fields) else trial.config
            batched = BatchedAgent(config, trial.weights, lanes or 1, greedy, seed)
        return batched if lanes else Agent(batched)

    @contextmanager
    def _trial(self, changes: dict[str, Any], lesion: str | None, greedy: bool) -> Iterator[Trial]:
        plugins.check_trust(imports_in(self.config.model_dump()), self._trusted)
        if lesion:
            Lesion.parse(lesion)
        sizes = ("lanes", "epochs")
        changes = {k: value for k, value in changes.items() if value is not None or k not in sizes}
        config = evaluation_config(self.config, changes)
        check(config if config.epochs else config.model_copy(update={"lanes": 1}), trained=True)
        try:
            with threads(config):
                yield Trial(config, self._folder.weights(), lesion, greedy)
        except Misfit as error:
            raise InputError(
                f"the weights do not fit config.toml; was it edited? {error}"
            ) from None
