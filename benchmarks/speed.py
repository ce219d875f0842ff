"""Time epl2rl and its peers in turn, on an idle machine. Prints Markdown tables.

    python benchmarks/speed.py [--repeats 3] [GROUP ...]

Each figure is the median of the repeats, except that whole commands run once.
"""

import argparse
import platform
import resource

from groups import commands, parts, results, training, waits
from groups.timing import apart, gigabytes

ON_A_CPU = [
    waits.learner,
    waits.images,
    results.results,
    training.jax,
    training.avx2,
    training.peers,
    training.cores,
    training.presets,
    training.sizes,
    parts.interfaces,
    parts.corners,
    parts.memory,
    commands.commands,
    commands.release,
    commands.scaling,
    commands.workers,
]
GROUPS = {group.__name__: group for group in (*ON_A_CPU, training.devices, results.search)}


def show(name: str, repeats: int) -> None:
    print(f"\n## {name.capitalize()}\n")
    for n, row in enumerate(GROUPS[name](repeats)):
        print("|", " | ".join(row), "|" + ("" if n else "\n|" + "---|" * len(row)), flush=True)
    if GROUPS[name].__module__ == parts.__name__:  # the other groups give a peak in each row
        print(f"\nPeak memory: {gigabytes(resource.getrusage(resource.RUSAGE_SELF))}.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Groups: {', '.join(GROUPS)}.")
    parser.add_argument("groups", nargs="*", default=[group.__name__ for group in ON_A_CPU])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.groups) - set(GROUPS):
        parser.error(f"no group {unknown.pop()}; choose from {', '.join(GROUPS)}")
    print(platform.machine(), "Python", platform.python_version(), flush=True)
    for group in args.groups:
        apart(show, group, args.repeats)
