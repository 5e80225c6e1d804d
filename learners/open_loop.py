"""Open-loop prediction: apply the dynamics repeatedly to a latent, without new observations."""

from collections.abc import Callable, Iterator

from torch import Tensor


def roll_out_latents(
    move: Callable[[Tensor, Tensor], Tensor], latents: Tensor, actions: Tensor
) -> Iterator[Tensor]:
    """Yield the latents [..., D] after each of the actions [..., steps]."""
    for action in actions.unbind(-1):
        # Clone the latents, because a frame's dynamics and decoder may modify their input in place.
        latents = move(latents.clone(), action)
        yield latents.clone()
