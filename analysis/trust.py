"""Import a custom class that a record names only if the user has passed it to `--trust`."""

from collections.abc import Sequence

from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.ecology.import_utils import import_object
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.records.record import Record


def check_trusted(component: str, target: str, trust: Sequence[str]) -> None:
    if target not in trust:
        raise Refused(
            f"this run's {component} is the custom class {target}; to import the class, add "
            f"--trust {target}"
        )


def load_frame_class(record: Record, trust: Sequence[str]) -> type[Frame]:
    target = record.settings["frames"]["_target_"]
    if target != BUILT_IN_FRAME:
        check_trusted("frame", target, trust)
    return import_object("frames._target_", target, Frame)
