"""A custom selection, which evicts a frame after `strikes` cycles in the worse half.

Run this command in this file's directory:

    frame-ecology run world=rover selection._target_=three_strikes.Strikes +selection.strikes=2
"""

from collections import Counter

import frame_ecology as fe


class Strikes(fe.Selection):
    def __init__(self, settings, strikes=3):  # Set with +selection.strikes=2.
        super().__init__(settings)
        self.strikes = strikes
        self.against = Counter()  # strikes by frame number; attributes are checkpointed

    def evict(self, population: fe.PopulationView, rng):
        ranked = population.ranked(population.mature)
        worse_half = ranked[(len(ranked) + 1) // 2 :]
        self.against.update(population.numbers[worse_half].tolist())
        return [self.against[number] >= self.strikes for number in population.numbers]
