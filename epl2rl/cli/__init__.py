"""The command line. Heavy imports wait until a command runs, so that --help is instant."""

import argparse
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from epl2rl.cli.flags import parse_flags
from epl2rl.presets import DEFAULT
from epl2rl.schema import InputError, RunError

FIELDS = "Set any config field as --section.field=value; `epl2rl list fields` describes them all."
CHANGES = "Change its task or memory by --task.FIELD=VALUE and --memory.FIELD=VALUE. --threads N."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def parser() -> tuple[Parser, dict[str, Parser]]:
    top = Parser(prog="epl2rl", description="Episodic-memory meta-RL.")
    group = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, epilog: str | None = None) -> Parser:
        return group.add_parser(
            name, help=text, description=text, epilog=epilog, allow_abbrev=False
        )

    train = command(
        "train",
        "Train a run, or continue one.",
        f"--seed N, --steps N, --lanes N, --init RUN. {FIELDS}",
    )
    train.add_argument(
        "source",
        nargs="?",
        metavar="PRESET|FILE.toml",
        help=f"default: {DEFAULT}, or the config of --init",
    )
    train.add_argument("--out", metavar="DIR", help="the run folder; default: a new one in runs/")
    evaluate = command("eval", "Score a trained run.", CHANGES)
    evaluate.add_argument("run", metavar="RUN")
    evaluate.add_argument(
        "--lesion", action="append", metavar="NAME", help="damage the memory; see `epl2rl list`"
    )
    evaluate.add_argument("--lanes", type=int, metavar="N", help="default: the run's eval.lanes")
    evaluate.add_argument("--trace", metavar="DIR", help="also write a trace and its figures here")
    evaluate.add_argument(
        "--video", metavar="FILE.gif", help="also film a first and a repeat visit"
    )
    evaluate.add_argument("--greedy", action="store_true", help="take the likeliest actions")
    evaluate.add_argument("--json", action="store_true", help="print the scores as JSON")
    study = command("study", "Train every arm and seed of a study, and report.", FIELDS)
    tune = command("tune", "Tune every arm of a study alike, and write the tuned study.", FIELDS)
    for sub, usual in ((study, "runs/NAME"), (tune, "runs/NAME-tuning")):
        sub.add_argument("source", metavar="NAME|FILE.toml")
        sub.add_argument("--out", metavar="DIR", help=f"default: {usual}")
        sub.add_argument(
            "--workers", type=int, metavar="N", help="runs at once; default: the cores"
        )
        sub.add_argument("--launcher", choices=["local", "slurm"], default="local")
    study.add_argument("--seeds", metavar="A,B,...", help="instead of the study's own")
    study.add_argument("--dry-run", action="store_true", help="list the runs and estimate the time")
    for sub in (train, evaluate, study, tune):
        sub.add_argument("--trust-code", action="store_true", help="import what a run folder names")
    command("report", "Write a study's page, tables and figures.").add_argument(
        "folder", metavar="DIR"
    )
    check = command("check", "See whether a Gymnasium environment suits recurring tasks.")
    check.add_argument("env", metavar="ENV_ID")
    listing = command("list", "List the presets, studies and lesions, or the config's fields.")
    listing.add_argument("what", nargs="?", choices=["fields"])
    return top, group.choices


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables have ± and users' names, in any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("epl2rl")
    log.addHandler(handler := logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        top, subs = parser()
        overrides: dict[str, Any] = {}
        if words and words[0] in ("train", "eval", "study", "tune", "check"):
            words, overrides = parse_flags(words, subs[words[0]]._option_string_actions)
        args = top.parse_args(words or ["--help"])

        from epl2rl.cli import commands

        return commands.run(args, overrides)
    except (InputError, RunError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError as error:
        print(f"error: out of memory ({error}); use fewer lanes or smaller sizes", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        advice = getattr(stop, "advice", "Stopped. The same command and --out will continue.")
        print(advice, file=sys.stderr)
        return 128 + getattr(stop, "number", signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    finally:
        log.removeHandler(handler)
