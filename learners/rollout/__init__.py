"""The learner whose frames look back over a window and train on multi-step roll-outs."""
