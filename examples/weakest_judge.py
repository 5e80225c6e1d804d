"""A custom judge, which scores a frame by the larger of its two errors.

Run this file as a script, or run this command in its directory:

    frame-ecology run world=rover judge._target_=weakest_judge.Weakest cycles=100
"""

import sys

from numpy.typing import NDArray

import frame_ecology as fe


class Weakest(fe.Judge):
    def blend(self, averages: NDArray) -> NDArray:
        """Reduce the reconstruction and prediction errors [frames, 2] to one error [frames]."""
        return averages.max(1)


if __name__ == "__main__":
    print(fe.run({"world": "rover", "judge": Weakest, "cycles": 100}, *sys.argv[1:]).summary)
