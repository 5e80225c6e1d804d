"""The base class of curricula, selections, spawners and policies."""

from collections.abc import Sequence
from typing import Any, ClassVar

from frame_ecology.configs.sections import ComponentSettings
from frame_ecology.configs.settings import Settings


class Component:
    """A replaceable component of a run.

    Args:
        settings: The run's settings. A subclass also receives the keys of its own section, such
            as `+selection.KEY`, as keyword arguments.
    """

    # The name of the learner that the component requires; None accepts any learner.
    learner: ClassVar[str | None] = None
    # The models that declare the settings which the component reads.
    settings_models: ClassVar[Sequence[type[ComponentSettings]]] = ()

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        """Return values, by dotted key, for the entries of `settings` that are `auto`."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return the state to checkpoint: by default, all attributes but settings and functions.

        Returns:
            Numbers, strings, arrays, tensors and containers of those, by name. Modules and
            optimisers are allowed too, and are restored in place.
        """
        return {
            name: value
            for name, value in vars(self).items()
            if name != "settings" and (not callable(value) or hasattr(value, "state_dict"))
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a newly constructed component from a checkpoint.

        Args:
            state: The dictionary that `state_dict` returned.
        """
        vars(self).update(state)
