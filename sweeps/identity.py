"""Compute a run's id and its initial run.json."""

from typing import Any

from frame_ecology.configs.identity import MODEL_VERSION, select_identity_settings
from frame_ecology.configs.settings import Settings, hash_json
from frame_ecology.ecology.construction import import_class, import_named_objects
from frame_ecology.ecology.run import Run
from frame_ecology.judge import exam
from frame_ecology.user_code import inspect_user_code


def compute_code_digests(settings: Settings) -> dict[str, str]:
    """Map each key that names a user's class or function to the digest of its code."""
    digests = {
        key: inspect_user_code(code).digest for key, code in import_named_objects(settings).items()
    }
    return {key: digest for key, digest in digests.items() if digest}


def build_run_info(
    settings: Settings, keys: tuple[str, ...], sources: dict[str, str], run: Run | None
) -> dict[str, Any]:
    """Return the initial run.json. Its `setting` id is shared by runs that differ only in seed."""
    values = settings.to_dict()
    versions = {"judge_version": run.judge.version if run else None, "exam_version": exam.VERSION}
    model_version = {"model_version": MODEL_VERSION}
    shape, notes, shifts, id_values = {}, [], [], values
    if run:
        world = run.episodes.world
        shape, notes = {"sensors": world.sensors, "actions": world.actions}, list(world.notes)
        digests = {"world.data": world.data_digest, "world.code": world.code_digest()}
        sources = sources | {key: digest for key, digest in digests.items() if digest}
        changes = run.episodes.changes
        shifts = changes.shift_cycles
        # The run id omits `ChangeSettings` keys that have default values, even for a user's world
        # class.
        at_default = changes.model_fields_set - changes.model_dump(exclude_defaults=True).keys()
        world_values = {
            key: value for key, value in settings.world.items() if key not in at_default
        }
        id_values = values | {"world": world_values}
    id_versions = versions if MODEL_VERSION == 1 else versions | model_version
    setting_id = hash_json([select_identity_settings(id_values), id_versions, sources])[:12]
    return {
        "status": "unfinished",
        "launch": settings.launch,
        "setting": setting_id,
        "keys": [key for key in keys if key not in ("out", "launch")],
        "settings": {key: value for key, value in values.items() if key not in ("out", "launch")},
        "learner": import_class(settings, "curriculum").learner,
        "sources": sources,
        "shape": shape,
        "notes": notes,
        **({"shifts": shifts} if shifts else {}),
        "result": versions | model_version,
        "provenance": [],
    }
