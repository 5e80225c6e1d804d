"""Rules that propose a new frame's latent dimension, given that of the `best` frame.

The first three function names are the values of `ecology.proposal`.
"""

from numpy.random import Generator


def nearby(best: int, rng: Generator) -> int:
    """Usually `best` plus or minus 1; one time in four, uniform from 1 to `best + 3`."""
    if rng.random() < 0.75:
        return max(1, best + (-1, 1)[rng.integers(2)])
    return int(rng.integers(1, best + 3, endpoint=True))


def climbing(best: int, rng: Generator) -> int:
    """Usually `best` plus 1 or 2; one time in four, `best` plus 1 to 4."""
    return best + int(rng.integers(1, 2 if rng.random() < 0.75 else 4, endpoint=True))


def leaping(best: int, rng: Generator) -> int:
    """`best` plus or minus a distance that is log-uniform from 2 to `best / 2`."""
    distance = round(2 * max(1, best / 4) ** rng.random())
    return max(1, best + distance * (-1, 1)[rng.integers(2)])


def propose_for_unmapped(best: int | None, rng: Generator) -> int:
    """Propose for a frame that is created on an unmapped observation; `best` is None at first."""
    minimum, maximum = (2, 5) if best is None else (best - 1, best + 1)
    return max(1, int(rng.integers(minimum, maximum, endpoint=True)))
