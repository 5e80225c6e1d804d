"""The fitness function. It receives frames' outputs, never weights; `frames` cannot import it."""

from frame_ecology.judge.scoring import Judge

__all__ = ["Judge"]
