"""How many threads the kernels get, by how fast each number turns out to be.

Threads wait for each other many times in a rollout, so beside a busy process one is far faster
than two. The kernels' results do not depend on the number.
"""

from collections.abc import Callable
from time import perf_counter
from typing import Any, TypeVar

import numba

T = TypeVar("T")
WINDOW = 0.02  # seconds of calls that make one measurement
SOONEST, LATEST = 0.5, 20.0  # seconds before a slower number is tried again
THRIFT = 50  # and how many times the time that it lost, in the better of its last two trials


class Governor:
    """For one kind of call, that always does the same work. It halves `most` down to one,
    and with a `most` of 0 leaves the threads as they are."""

    def __init__(self, most: int = 0, clock: Callable[[], float] = perf_counter) -> None:
        self._clock = clock
        counts = [most >> halvings for halvings in range(most.bit_length())]
        self._seconds = dict.fromkeys(counts, 0.0)  # for a call, as last measured
        self._due = dict.fromkeys(counts, 0.0)  # when each may be tried again
        self._lost = dict.fromkeys(counts, 0.0)  # in its last trial, which may have loaded kernels
        self.count = most
        self._spent = 0.0
        self._calls = 0

    def __call__(self, work: Callable[..., T], *arguments: Any) -> T:
        if not self._seconds:
            return work(*arguments)
        before = numba.get_num_threads()
        numba.set_num_threads(min(self.count, numba.config.NUMBA_NUM_THREADS))
        started = self._clock()
        try:
            return work(*arguments)
        finally:
            self._note(self._clock() - started)
            numba.set_num_threads(before)

    def _note(self, seconds: float) -> None:
        self._spent += seconds
        self._calls += 1
        if self._spent < WINDOW:
            return
        now = self._clock()
        self._seconds[self.count] = self._spent / self._calls
        best = min(self._seconds, key=self._seconds.__getitem__)
        lost = self._spent - self._calls * self._seconds[best]
        wait = THRIFT * min(lost, self._lost[self.count])
        self._lost[self.count] = lost
        self._due[self.count] = now + max(SOONEST, min(wait, LATEST))
        self.count = next((count for count, due in self._due.items() if due <= now), best)
        self._spent = 0.0
        self._calls = 0
