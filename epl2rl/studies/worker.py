"""One job of a study, in a process of its own."""

import os
from pathlib import Path
from typing import Any

from epl2rl import api, plugins
from epl2rl.config import Config
from epl2rl.memory.lesions import LESIONS
from epl2rl.runs.files import is_whole_json, read_json, to_json, write_text
from epl2rl.runs.folder import RunFolder
from epl2rl.runs.wandb_tracker import is_unsent
from epl2rl.schema import InputError, RunError, validate
from epl2rl.sources import Table, imports_in
from epl2rl.studies.expand import Job, slug


def evaluation_file(folder: Path, name: str) -> Path:
    kind = "lesions" if name.partition(":")[0] in LESIONS else "evaluations"
    return folder / kind / f"{slug(name)}.json"


def traced_mark(folder: Path) -> Path:
    return folder / "trace" / "done"


def _is_evaluated(folder: Path, name: str, asked: Table) -> bool:
    """A named evaluation is played again if what it asks for has changed."""
    path = evaluation_file(folder, name)
    return is_whole_json(path) and read_json(path).get("evaluation", {"lesion": name}) == asked


def is_done(job: Job) -> bool:
    return (
        RunFolder(job.folder).finished
        and all(_is_evaluated(job.folder, *named) for named in job.evaluations.items())
        and (not job.traced or traced_mark(job.folder).exists())
        and not is_unsent(job.config.wandb, job.folder)
    )


def as_order(job: Job) -> dict[str, Any]:
    """The job for another process or machine, with any parts that were passed from Python."""
    config = job.config.model_dump(mode="json")
    return {
        "config": config,
        "given": plugins.given(imports_in(config)),
        "folder": str(job.folder.resolve()),
        "evaluations": job.evaluations,
        "traced": job.traced,
        "until": job.until,
    }


def carry_out(order: dict[str, Any]) -> str | None:
    """Do whatever part of a job is not done yet. Returns the cause if it fails."""
    os.environ.pop("WANDB_RUN_ID", None)  # a sweep's id is for the study's summary
    plugins.give(order["given"])
    try:
        config = validate(Config, order["config"])
        run = api.train(config, out=order["folder"], progress=False, until=order["until"])
        for name, asked in order["evaluations"].items():
            if not _is_evaluated(run.path, name, asked):
                result = run.evaluate(
                    **asked,
                    threads=config.threads,
                    references="task" in asked,
                    progress=False,
                    timed=True,
                )
                path = evaluation_file(run.path, name)
                path.parent.mkdir(exist_ok=True)
                write_text(path, to_json(result | {"evaluation": asked}))
        if order["traced"] and not (mark := traced_mark(run.path)).exists():
            mark.parent.mkdir(exist_ok=True)
            run.record(threads=config.threads).figures(mark.parent)
            mark.touch()
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:
        return repr(error)
    return None
