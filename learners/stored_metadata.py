"""Reads from a record what every learner needs in order to rebuild a model."""

import functools

import torch

from frame_ecology.configs.frames import FrameSettings
from frame_ecology.configs.validation import validate_section
from frame_ecology.frames import Frame, FrameSpec
from frame_ecology.learners.stored_schema import load_schema
from frame_ecology.learners.table_reader import TableReader
from frame_ecology.records.record import Arrays, Record
from frame_ecology.types import Scale
from frame_ecology.worlds.names import Names


def load_frame_spec(record: Record, frame_class: type[Frame]) -> FrameSpec:
    settings = validate_section(FrameSettings, record.settings["frames"], "frames.")
    shape = record.info["shape"]
    return FrameSpec.from_settings(settings, frame_class, shape["sensors"], shape["actions"])


def load_scale(arrays: Arrays, prefix: str = "") -> Scale:
    return Scale(torch.tensor(arrays[f"{prefix}mean"]), torch.tensor(arrays[f"{prefix}deviation"]))


def load_metadata(
    record: Record, scale: Scale, control_scale: Scale | None = None
) -> tuple[Names, TableReader]:
    """Return the names of the columns, and a reader that parses tables as training did."""
    shape, layout = record.info["shape"], record.load_layout()
    scales = [scale, control_scale] if control_scale else [scale]
    control_dim = len(control_scale.mean) if control_scale else 0
    names = Names.from_layout(layout).fill_defaults(shape["sensors"], shape["actions"], control_dim)
    return names, TableReader(functools.partial(load_schema, record, layout, names, scales))
