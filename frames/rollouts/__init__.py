"""Frames with an observation window and continuous controls, trained on open-loop roll-outs."""
