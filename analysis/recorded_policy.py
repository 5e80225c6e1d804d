"""Restore a run's policy to its state at the end of the run."""

from collections.abc import Sequence

from frame_ecology.analysis.recorded_frames import load_frames
from frame_ecology.analysis.trust import check_trusted
from frame_ecology.configs.components import BUILT_IN_COMPONENTS, get_constructor_kwargs
from frame_ecology.configs.validation import validate_settings
from frame_ecology.ecology.construction import import_class
from frame_ecology.ecology.policies import Policy, Random
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.records.migrations import is_source_digest
from frame_ecology.records.record import Record
from frame_ecology.sweeps import component_state
from frame_ecology.user_code import inspect_user_code


def load_policy(record: Record, trust: Sequence[str] = ()) -> Policy | None:
    """Return None for the random policy. A custom class is imported only if it is in `trust`."""
    target = record.settings["policy"]["_target_"]
    if target not in BUILT_IN_COMPONENTS:
        check_trusted("policy", target, trust)
    settings = validate_settings(record.settings)
    policy_class = import_class(settings, "policy")
    digest = record.info["sources"].get("policy._target_")
    if digest and is_source_digest(digest) and digest != inspect_user_code(policy_class).digest:
        raise Refused(
            f"the policy class {target} has been edited since {record.path} was trained; "
            "restore its source, or train again"
        )
    policy = policy_class(settings, **get_constructor_kwargs(settings.policy))
    if type(policy) is Random:
        return None
    component_state.restore_state(policy, record.load_checkpoint().state["parts"]["policy"])
    return policy


def load_best_frames(record: Record, frame_class: type[Frame], count: int) -> list[Frame]:
    """Return the `count` best frames, from among the trained ones if there are any."""
    arrays, models = record.load_checkpoint().arrays, load_frames(record, frame_class)
    alive = record.frames.query("cause == 'alive'").set_index("frame")
    trained = alive.loc[arrays["number"][arrays["learned"]]] if arrays["learned"].any() else alive
    ranking = trained["score"].sort_values(kind="stable").index
    return [models[number].frame for number in ranking[:count]]
