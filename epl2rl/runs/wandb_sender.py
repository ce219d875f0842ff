"""The process that talks to wandb for one run, so that nothing else shares its faults or state.

It reads one JSON message from each line of its input, and prints the cause if it fails.
"""

import json
import os
import signal
import sys
import threading
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

import psutil

FAILED, TIMED_OUT = 1, 2
EXIT_CODES = {"finished": 0, "crashed": 1, "preempted": 1, "stopped": 255}
Message = dict[str, Any]


def send(messages: SimpleQueue[Message]) -> None:
    import wandb

    start = messages.get()
    settings = wandb.Settings(console="off", silent=True, **start["settings"])
    run = wandb.init(**start["init"], settings=settings)
    ending = "crashed"
    try:
        run.define_metric("*", step_metric="env_steps")
        # Online, a resumed run has its history already. Offline it starts a file, and gets it all.
        sent = run.summary.get("env_steps", -1)
        while "ending" not in (message := messages.get()):
            if "row" not in message:
                _publish(wandb, run, **message)
            elif message["row"]["env_steps"] > sent:
                run.log(message["row"])
        ending = message["ending"]
        if ending == "preempted":
            run.mark_preempting()
    finally:
        run.finish(exit_code=EXIT_CODES[ending])


def _publish(
    wandb: Any,
    run: Any,
    summary: dict[str, float],
    tables: dict[str, dict[str, list[Any]]],
    figures: dict[str, str],
    kind: str,
    files: list[str],
) -> None:
    media = {f"figures/{name}": wandb.Image(path) for name, path in figures.items()}
    for name, columns in tables.items():
        rows = [list(row) for row in zip(*columns.values())]
        media[f"tables/{name}"] = wandb.Table(columns=list(columns), data=rows)
    run.log(media)
    run.summary.update(summary)
    artifact = wandb.Artifact(f"{kind}-{run.id}", type=kind)
    for path in files:
        artifact.add_file(path, skip_cache=True)
    run.log_artifact(artifact)


def listen(messages: SimpleQueue[Message], timeout: float) -> NoReturn:
    """The run never has to wait for its messages to be taken. If it dies, it has crashed."""
    with suppress(ValueError):  # it died in the middle of a line
        for line in os.fdopen(os.dup(0)):
            messages.put(message := json.loads(line))
            if "ending" in message:
                break
    messages.put({"ending": "crashed"})
    threading.Event().wait(timeout)
    for helper in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            helper.kill()
    os._exit(TIMED_OUT)


def main(task: str) -> int:
    if task == "login":
        import wandb

        return 0 if wandb.login(prompt=False, verify=False) else FAILED
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the run says how it ends
    messages = SimpleQueue[Message]()
    threading.Thread(target=listen, args=(messages, float(task)), daemon=True).start()
    try:
        send(messages)
    except Exception as error:
        print(repr(error)[:500])
        return FAILED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
