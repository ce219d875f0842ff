"""The learning-rate schedule."""


def second_half_decay(progress: float) -> float:
    """1 for the first half of a run, then falling linearly to 0."""
    return min(1.0, 2 * (1 - progress))
