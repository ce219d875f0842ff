"""What each command does and prints."""

import logging
from argparse import Namespace
from pathlib import Path
from shlex import quote
from typing import Any

from numba.core import event

from epl2rl.cli import tables
from epl2rl.maths.jit import CACHED
from epl2rl.presets import PRESETS, STUDIES, describe
from epl2rl.schema import InputError

log = logging.getLogger("epl2rl")


class CompileNotice(event.Listener):
    told = False

    def on_start(self, _: event.Event) -> None:
        if not self.told:
            when = "on first use only" if CACHED else "each time; set NUMBA_CACHE_DIR"
            log.info("Compiling kernels. This takes some seconds, %s.", when)
        self.told = True

    def on_end(self, _: event.Event) -> None:
        pass


def run(args: Namespace, overrides: dict[str, Any]) -> int:
    with event.install_listener("numba:compile", CompileNotice()):
        return COMMANDS[args.command](args, overrides) or 0


def train(args: Namespace, overrides: dict[str, Any]) -> None:
    from epl2rl import api

    done = api.train(args.source, overrides, out=args.out, trust_code=args.trust_code)
    result = done.result
    tables.print_scores({"agent": result, **result["references"]})
    if (paths := done.path / "figures" / "occupancy.png").exists():
        print(f"Where the agent goes: {paths}")
    speed = f"{result['train_seconds']:.1f} s ({result['steps_per_second']:,.0f} a second)"
    print(f"{result['env_steps']:,} steps in {speed}. Results and figures: {done.path}")


def evaluate(args: Namespace, overrides: dict[str, Any]) -> None:
    from epl2rl import api
    from epl2rl.runs.files import replacing, to_json

    loaded = api.load(args.run, trust_code=args.trust_code)
    if args.trace and Path(args.trace, "steps.csv").exists():
        raise InputError(f"{args.trace} already holds a trace; choose another folder")
    lesion, *more = args.lesion or [None]
    if more:
        raise InputError("--lesion takes one name; a study compares several")
    if args.trace:
        try:
            Path(args.trace).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"--trace: cannot make {args.trace}: {error.strerror}") from error
    if args.video:
        loaded.video(args.video, lesion, overrides, greedy=args.greedy)
        log.info("Video: %s", args.video)
    result = loaded.evaluate(lesion, overrides, lanes=args.lanes, greedy=args.greedy)
    if not (loaded.path / "result.json").exists():
        log.warning("%s is unfinished; these are the scores of its last checkpoint.", loaded.path)
    if args.json:
        print(to_json(result))
    elif lesion:
        intact = loaded.evaluate(None, overrides, lanes=args.lanes, greedy=args.greedy)
        tables.print_scores({"intact": intact, lesion: result})
    else:
        tables.print_scores({"agent": result})
    if args.trace:
        trace = loaded.record(lesion, overrides, greedy=args.greedy)
        with replacing(Path(args.trace, "steps.csv")) as file:
            trace.steps.to_csv(file, index=False)
        trace.figures(args.trace)
        log.info("Trace and figures: %s", args.trace)


def study(args: Namespace, overrides: dict[str, Any]) -> int:
    from epl2rl.studies import run as studies
    from epl2rl.studies.dry_run import dry_run

    seeds = args.seeds.strip("[]").split(",") if args.seeds else None
    if not all(seed.strip().isdigit() for seed in seeds or ()):
        raise InputError(f"--seeds takes a list, as in 0,1,2; got {args.seeds!r}")
    given = {
        "out": args.out,
        "workers": args.workers,
        "seeds": seeds,
        "trust_code": args.trust_code,
    }
    if args.dry_run:
        tables.print_frame("Runs", dry_run(args.source, overrides, **given))
        return 0
    outcome = studies.study(args.source, overrides, launcher=args.launcher, **given)
    if outcome.report:
        tables.print_report(outcome.report)
    for name, cause in outcome.failures.items():
        log.error("failed: %s: %s", name, cause)
    return int(bool(outcome.failures))


def tune(args: Namespace, overrides: dict[str, Any]) -> int:
    from epl2rl.tuning.run import tune

    done = tune(
        args.source,
        overrides,
        out=args.out,
        workers=args.workers,
        trust_code=args.trust_code,
        launcher=args.launcher,
    )
    shown = done.best.map(lambda cell: f"{cell:.4g}" if isinstance(cell, float) else cell)
    title = "Scores on the tuning seeds, which flatter the settings that they chose"
    tables.print_frame(title, shown.loc[:, shown.ne("").any()])
    out = Path("runs", f"{Path(args.source).stem}-tuned")
    print(
        f"To report on fresh seeds: epl2rl study {quote(str(done.study))} --out {quote(str(out))}"
    )
    for name, cause in done.failures.items():
        log.error("no trial of %s finished: %s", name, cause)
    return int(bool(done.failures))


def report(args: Namespace, _: dict[str, Any]) -> None:
    from epl2rl.studies.report import report

    tables.print_report(report(args.folder))


def check(args: Namespace, overrides: dict[str, Any]) -> None:
    from epl2rl.analysis.check_env import check_env

    for name, finding in check_env(args.env, overrides).items():
        print(f"{name + ':':<15} {finding}")


def listing(args: Namespace, _: dict[str, Any]) -> None:
    if args.what == "fields":
        from epl2rl.reference import fields_by_section

        for title, fields in fields_by_section().items():
            tables.print_rows(title, ["flag", "default", "meaning"], fields)
        return
    from epl2rl.memory.lesions import LESIONS

    tables.print_rows("Presets: epl2rl train NAME", [], describe(PRESETS).items())
    tables.print_rows("Studies: epl2rl study NAME", [], describe(STUDIES).items())
    print("Lesions: epl2rl eval RUN --lesion NAME\n ", ", ".join(LESIONS))


COMMANDS: dict[str, Any] = {
    "train": train,
    "eval": evaluate,
    "study": study,
    "tune": tune,
    "report": report,
    "check": check,
    "list": listing,
}
