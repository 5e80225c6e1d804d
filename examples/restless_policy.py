"""A custom policy, which takes the action that is predicted to change the observation most.

Run this file as a script, or run this command in its directory:

    frame-ecology run world=rover policy._target_=restless_policy.Restless policy.epsilon=0.5
"""

import sys

from numpy.random import Generator
from torch import Tensor

import frame_ecology as fe


class Restless(fe.Policy):
    def values(
        self, frames: list[fe.Frame], readings: Tensor, predictions: Tensor, rng: Generator
    ) -> Tensor:
        best_prediction = predictions[0]  # [episodes, actions, sensors]
        return (best_prediction - readings[:, None]).norm(dim=-1)


if __name__ == "__main__":
    runs = fe.run({"world": "rover", "policy": Restless, "policy.epsilon": 0.5}, *sys.argv[1:])
    print(runs.summary)
