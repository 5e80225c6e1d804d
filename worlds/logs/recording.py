"""A log that is ready for training: loaded, validated, hashed and described."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.overrides import SettingsInput
from frame_ecology.configs.sources import build_log_settings
from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import dataframe_store
from frame_ecology.worlds.logs.digest import extend_digest
from frame_ecology.worlds.logs.duplicates import find_duplicate_files
from frame_ecology.worlds.logs.formats import PARQUET_SUFFIXES, get_suffix
from frame_ecology.worlds.logs.inference import infer_schema
from frame_ecology.worlds.logs.loading import LogData, load_log
from frame_ecology.worlds.logs.notes import format_missing_counts, format_schema
from frame_ecology.worlds.logs.schema import LogSchema
from frame_ecology.worlds.logs.source import (
    Source,
    check_format_settings,
    convert_dataframes,
    read_source,
)
from frame_ecology.worlds.logs.table import Array, format_list

MIN_TRANSITIONS = 50
ROW_FIELDS = "readings", "controls", "actions", "episodes", "follows", "is_contiguous", "is_test"


@dataclass(frozen=True, repr=False, eq=False)
class Recording:
    """R rows of O sensors and U controls, grouped by episode and oldest first."""

    schema: LogSchema
    readings: Array  # Shape [rows, sensors], as float64 in the log's units; NaN where missing.
    controls: Array  # Shape [rows, controls].
    actions: Array  # The action taken after each row, as an index into `labels`.
    episodes: Array  # Each row's episode index; -1 where the episode label is missing.
    follows: Array  # For each row, whether it forms a complete transition with the previous row.
    # For each row, whether it continues the previous row, even if sensor values are missing.
    is_contiguous: Array
    is_test: Array  # For each row, whether it comes from `world.test`.
    notes: list[str]  # Lines for the user that describe the log's schema and row counts.
    digest: str

    @property
    def sensors(self) -> list[str]:
        return self.schema.sensors

    @property
    def control_names(self) -> list[str]:
        return self.schema.controls

    @property
    def labels(self) -> list[Any]:
        """The action labels; empty if the log has no action column."""
        return self.schema.action_labels

    def __repr__(self) -> str:
        return "\n".join(self.notes)


def read_log(
    source: Any, settings: SettingsInput | Sequence[SettingsInput] | None = None
) -> Recording:
    """Read a log exactly as a run would, without training.

    Args:
        source: A file, a directory or a DataFrame, or a list of files or of DataFrames.
        settings: The log's settings, as for `run`: `{"world.ignore": ["reward"]}` or
            `["world.time=null"]`. In a dictionary, the prefix `world.` is optional.

    Returns:
        The log's R rows, grouped by episode and oldest first. `sensors` names the O sensors,
        `readings` [R, O] has NaN for missing values, and `follows` [R] marks each row that forms
        a transition with the previous one. Printing it shows the inferred schema (`notes`).

    Raises:
        Refused: The source cannot be parsed, is ambiguous or is too small, or a setting is invalid.
    """
    parts = list(source) if isinstance(source, list | tuple) else [source]
    if parts and all(isinstance(part, pd.DataFrame) for part in parts):
        options = build_log_settings(["table"], dataframe_store.store_dataframes(settings))
        tables = convert_dataframes(parts, options)
        check_format_settings(tables, options, set(PARQUET_SUFFIXES))
        log = _build_recording(tables, infer_schema(tables, options))
    elif parts and all(isinstance(part, str | os.PathLike) for part in parts):
        options = build_log_settings(
            [os.fspath(part) for part in parts], dataframe_store.store_dataframes(settings)
        )
        log = read_recording(options)
    else:
        raise Refused(
            f"source has type {type(source).__name__}, which is not a log; "
            "pass a file, a directory or a DataFrame, or a list of files or of DataFrames"
        )
    if options.test:  # The test log is validated and described, but its rows are not returned.
        return replace(log, notes=append_test_log(log, options).notes)
    return log


def read_recording(settings: LogSettings) -> Recording:
    source = read_source(settings)
    check_format_settings(source, settings, set(map(get_suffix, source.file_names)))
    return _build_recording(source, infer_schema(source, settings))


def append_test_log(log: Recording, settings: LogSettings) -> Recording:
    """Append the rows of `settings.test`, which must have the columns and actions of `log`."""
    test_settings = settings.model_copy(update={"path": settings.test, "columns": log.sensors})
    test = read_recording(test_settings)
    unknown = [label for label in test.labels if label not in log.labels]
    if unknown or bool(test.labels) != bool(log.labels) or test.control_names != log.control_names:
        raise Refused(
            f"world.test={settings.test} has actions or controls that differ from those of the "
            f"training log ({test.notes[0]}); use the same columns in both, and only actions that "
            "occur in the log"
        )
    action_indices = np.array([log.labels.index(label) for label in test.labels] or [0])
    test = replace(
        test,
        actions=action_indices[test.actions],
        # Offset by 2, so that a missing episode label (-1) also maps to an unused index.
        episodes=test.episodes + log.episodes.max() + 2,
        is_test=~test.is_test,
    )
    arrays: Any = {key: np.concatenate([vars(log)[key], vars(test)[key]]) for key in ROW_FIELDS}
    is_identical = np.array_equal(test.readings, log.readings, equal_nan=True)
    if is_identical or find_duplicate_files(arrays["readings"], arrays["is_test"].astype(int)):
        raise Refused(
            f"world.test={settings.test} duplicates rows of the log, so exam data would leak into "
            "training; remove world.test, or remove those rows from the log"
        )
    notes = [*log.notes, f"exam: {test.notes[0]}"]
    return replace(log, **arrays, notes=notes, digest=f"{log.digest}+{test.digest}")


def _build_recording(source: Source, schema: LogSchema) -> Recording:
    data = load_log(source, schema)
    readings, actions = data.readings, data.actions
    rows, episodes, same_episode = data.timeline.order
    is_usable = np.isfinite(data.controls).all(1) & (episodes >= 0)
    is_contiguous = same_episode & ~data.is_gap & is_usable & np.roll(is_usable & (actions >= 0), 1)
    is_complete = np.isfinite(readings).all(1) & is_usable
    follows = is_contiguous & is_complete & np.roll(is_complete, 1)

    missing = format_missing_counts(_count_missing(schema, data))
    can_mask = min(is_contiguous.sum(), *np.isfinite(readings).sum(0)) >= MIN_TRANSITIONS
    if follows.sum() < MIN_TRANSITIONS and not can_mask:
        raise Refused(
            f"{source.name} has {follows.sum()} complete transitions, and needs {MIN_TRANSITIONS} "
            f"(missing values: {missing or 'none'}; episodes: {episodes.max() + 1:,}; time gaps: "
            f"{data.is_gap.sum():,}); impute the missing values, or exclude columns with "
            "world.ignore"
        )
    constant = _find_constant_sensors(source, schema, readings[is_usable])
    if pair := find_duplicate_files(readings, source.file_indices[rows]):
        names = " and ".join(source.file_names[index] for index in pair)
        raise Refused(
            f"{names} have the same rows, so exam data could leak into training; remove one of the "
            "files"
        )

    invalid = [f"{len(v):,} in {name}, such as {v[0]:g}" for name, v in data.invalid_values.items()]
    statistics = {
        "constant": format_list(constant),
        "missing": missing and f"{missing}; no transition uses one, unless roll-outs mask it",
        "outliers": f"{format_list(invalid)}; treated as missing (world.wild=null keeps them)"
        if invalid
        else "",
    }
    notes = [f"read {len(rows):,} rows of {source.name}", *source.notes]
    notes += format_schema(schema, data.timeline, actions, statistics)
    digest = source.digest
    if not schema.is_trivial:
        arrays = [readings, actions, episodes, follows]
        digest = extend_digest(digest, arrays, [schema.sensors, schema.action_labels])
    if schema.controls:
        digest = extend_digest(digest, [data.controls, is_contiguous], [schema.controls])
    return Recording(
        schema=schema,
        readings=readings,
        controls=data.controls,
        actions=actions.clip(0),
        episodes=episodes,
        follows=follows,
        is_contiguous=is_contiguous,
        is_test=np.zeros(len(rows), bool),
        notes=notes,
        digest=digest,
    )


def _count_missing(schema: LogSchema, data: LogData) -> dict[str, int]:
    counts = dict(zip(schema.sensors, np.isnan(data.readings).sum(0), strict=True))
    counts |= dict(zip(schema.controls, np.isnan(data.controls).sum(0), strict=True))
    counts["the episode"] = np.sum(data.timeline.order.episodes < 0)
    counts["the action"] = np.sum(data.actions < 0)
    return counts


def _find_constant_sensors(source: Source, schema: LogSchema, readings: Array) -> list[str]:
    """Raise `Refused` if every sensor is constant."""
    spans = np.nanmax(readings, 0) - np.nanmin(readings, 0)
    constant = [name for name, span in zip(schema.sensors, spans, strict=True) if not span]
    if constant == schema.sensors:
        raise Refused(
            f"every sensor in {source.name} is constant ({format_list(constant)}); "
            "record the system while its state changes"
        )
    return constant
