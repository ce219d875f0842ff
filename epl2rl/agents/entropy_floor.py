"""More weight on entropy, for as long as a policy is surer than it should be yet."""

from dataclasses import dataclass

PACE, MOST = 0.005, 0.2  # the weight's greatest change in an update, and its greatest value


@dataclass
class EntropyFloor:
    """Holds the entropy above `share` of its greatest value, a share that falls to 0 over the run.

    No one weight suits both a bandit, whose policy is nearly always right to be sure, and a maze.
    """

    share: float
    weight: float = 0.0

    saved = ("weight",)

    def update(self, entropy: float, greatest: float, progress: float) -> None:
        floor = self.share * greatest * (1 - progress)
        shortfall = max(1 - entropy / floor, -1) if floor > 0 else -1
        self.weight = min(max(self.weight + PACE * shortfall, 0), MOST)
