"""Learners: each one prepares the data, chooses the back end, evaluates and loads its models."""

from frame_ecology.learners.base import Learner, get_learner, register_learner
from frame_ecology.learners.one_step.learner import OneStepLearner
from frame_ecology.learners.rollout.learner import RolloutLearner

__all__ = ["Learner", "get_learner", "register_learner"]

register_learner(OneStepLearner())
register_learner(RolloutLearner())
