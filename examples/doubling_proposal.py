"""A custom proposal rule, which halves or doubles the best frame's latent dimension.

Run this file as a script, or run this command in its directory:

    frame-ecology run world=rover ecology.proposal=doubling_proposal.halve_or_double cycles=100
"""

import sys

from numpy.random import Generator

import frame_ecology as fe


def halve_or_double(best: int, rng: Generator) -> int:
    return 2 * best if rng.random() < 0.5 else max(1, best // 2)


if __name__ == "__main__":
    settings = {"world": "rover", "ecology.proposal": halve_or_double, "cycles": 100}
    print(fe.run(settings, *sys.argv[1:]).summary)
