import re
import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest
from helpers import KINDS, ROOT, train

from epl2rl import reference
from epl2rl.build import check
from epl2rl.cli import parser
from epl2rl.cli.flags import parse_flags
from epl2rl.sources import resolve
from epl2rl.studies.expand import expand
from epl2rl.studies.plan import read_study

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def blocks(page, language):
    """The tutorial's build on each other, and have a test of their own."""
    if page.name == "tutorial.md":
        return []
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run_and_links_lead_somewhere(page):
    names = {}
    for code in blocks(page, "python"):
        exec(re.sub(r"steps=[\d_]+", "steps=20_000", code), names)
    for text in blocks(page, "toml"):
        Path("shown.toml").write_text(text)
        expand(*read_study("shown.toml"), Path("out"), {}) if "[arms" in text else check(
            resolve("shown.toml")
        )
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / link).exists(), link


def test_every_command_shown_is_understood():
    top, subs = parser()
    shown = [text for page in PAGES for text in blocks(page, "sh")] + [
        path.read_text() for path in EXAMPLES
    ]
    commands = re.findall(r"^\s*epl2rl (.*)", "\n".join(shown), re.M)
    assert len(commands) > 15
    for command in commands:
        words = shlex.split(command, comments=True)
        words, overrides = parse_flags(words, subs[words[0]]._option_string_actions)
        args = top.parse_args(words)
        if args.command == "train" and args.source and not args.source.endswith(".toml"):
            resolve(args.source, overrides)


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text("utf-8").strip() == reference.markdown()


@pytest.mark.parametrize("kind", KINDS)
def test_every_logged_key_is_explained(kind):
    run = train(kind)
    patterns = [
        *reference.METRICS,
        *(
            name + end
            for name in reference.MEASURES
            for end in ("", "_first", "_repeat", "_by_exposure")
        ),
    ]
    assert [
        key for key in [*run.result, *run.metrics] if not any(fnmatch(key, p) for p in patterns)
    ] == []
