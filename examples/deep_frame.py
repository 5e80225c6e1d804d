"""A custom frame with two hidden layers. It is traced, and runs on the compiled kernels.

Run this file as a script, or run this command in its directory:

    frame-ecology run world=rover frames._target_=deep_frame.Deep cycles=5
"""

import sys

from torch import nn

import frame_ecology as fe


class Deep(fe.Frame):
    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        layers = (
            nn.Linear(inputs, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, outputs),
        )
        return nn.Sequential(*layers)


if __name__ == "__main__":
    runs = fe.run({"world": "rover", "frames": Deep, "cycles": 5}, *sys.argv[1:])
    print(fe.load_winner(runs[0], Deep))
