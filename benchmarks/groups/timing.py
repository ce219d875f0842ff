"""Clocks and peak memory."""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median


def timed(call, count: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - started) / count


def in_turn(repeats: int, *calls) -> list[float]:
    return [median(rates) for rates in zip(*([call() for call in calls] for _ in range(repeats)))]


def apart(function, *arguments):
    """Call it in a new process, which has its own peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def gigabytes(usage) -> str:
    return f"{usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024) / 1e9:.2f} GB"
