"""One job of a study, and the process that takes jobs from the local launcher."""

import json
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from epl2rl import api
from epl2rl.config import Config
from epl2rl.runs.files import to_json, write_text
from epl2rl.runs.folder import RunFolder
from epl2rl.schema import InputError, RunError
from epl2rl.sources import validate
from epl2rl.studies.expand import Job, slug


def lesion_file(folder: Path, lesion: str) -> Path:
    return folder / "lesions" / f"{slug(lesion)}.json"


def traced_mark(folder: Path) -> Path:
    return folder / "trace" / "done"


def is_done(job: Job) -> bool:
    wanted = [lesion_file(job.folder, lesion) for lesion in job.lesions]
    wanted += [traced_mark(job.folder)] * job.traced
    return RunFolder(job.folder).finished and all(path.exists() for path in wanted)


def as_order(job: Job) -> dict[str, Any]:
    """The job as plain data, for another process or machine."""
    config, folder = job.config.model_dump(mode="json"), str(job.folder.resolve())
    return {"config": config, "folder": folder, "lesions": job.lesions, "traced": job.traced}


def carry_out(order: dict[str, Any]) -> str | None:
    """Do whatever part of a job is not done yet. Returns the cause if it fails."""
    try:
        config = validate(Config, order["config"])
        run = api.train(config, out=order["folder"], progress=False)
        for lesion in order["lesions"]:
            if not (path := lesion_file(run.path, lesion)).exists():
                path.parent.mkdir(exist_ok=True)
                write_text(path, to_json(run.evaluate(lesion)))
        if order["traced"] and not (mark := traced_mark(run.path)).exists():
            mark.parent.mkdir(exist_ok=True)
            run.record().figures(mark.parent)
            mark.touch()
    except (InputError, RunError) as error:
        return str(error)
    except Exception as error:
        return repr(error)
    return None


def serve() -> None:
    """Answer each line of standard input with one of output, and end when the launcher does."""
    replies, orders = os.fdopen(os.dup(1), "w"), SimpleQueue[str]()
    os.dup2(2, 1)  # what users' environments print must not pass for a reply

    def listen() -> None:
        for line in os.fdopen(os.dup(0)):
            orders.put(line)
        os._exit(0)  # at once: a new launcher may want this run's folder, and any moment is safe

    threading.Thread(target=listen, daemon=True).start()
    try:
        while True:
            print(json.dumps(carry_out(json.loads(orders.get()))), file=replies, flush=True)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    serve()
