"""Everything that is inferred about a log, in a form that is stored with a run as JSON."""

from typing import Any

from pydantic import BaseModel, ConfigDict

# The `LogSettings` fields that control how a file is parsed.
PARSE_OPTIONS = {"separator", "decimal", "encoding", "skip", "transpose", "ignore", "day_first"}


class FrozenModel(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class Sampling(FrozenModel):
    """A clock's steps, in seconds for dates and in the column's own unit for numbers."""

    period: float  # The typical time between consecutive rows.
    low_step: float  # The 10th percentile of the positive time differences between rows.
    high_step: float  # The 90th percentile of the positive time differences between rows.
    max_step: float  # A larger time difference between consecutive rows is a gap.
    is_uniform: bool
    # True if the timestamp resolution is coarser than `period`, so repeated timestamps are not
    # gaps.
    is_coarse: bool


class ValueRange(FrozenModel):
    """The distribution of one column's values, from which missing values are recognised."""

    low: float  # The 1st percentile of the column's values.
    high: float  # The 99th percentile of the column's values.
    minimum: float  # The smallest value that is neither a sentinel nor an outlier.
    maximum: float
    # The outlier threshold, as a distance from [low, high] in units of high - low; None for no
    # limit.
    max_distance: float | None
    sentinels: list[float] = []  # The missing-value codes, such as -999, that occur in the column.


class LogSchema(FrozenModel):
    """The role of each column of a log, and the rules that identify gaps and missing values."""

    sensors: list[str]
    controls: list[str] = []
    action_column: str | None = None
    action_labels: list[Any] = []
    episode_columns: list[str] = []
    # If True, rows with the same episode label are grouped. If False, a label that reappears starts
    # a new segment, unless the label changes in most rows.
    is_interleaved: bool = False
    time_columns: list[str] = []
    sampling: Sampling | None = None  # None if the sample period is unknown
    # Keyed by sensor or control name; empty if `world.wild` is null.
    value_ranges: dict[str, ValueRange] = {}
    excluded_columns: dict[str, str] = {}  # Maps a column name to the reason for its exclusion.
    parse_options: dict[str, Any] = {}  # The values of the settings listed in `PARSE_OPTIONS`.
    is_trivial: bool = False  # Whether the file's bytes alone identify the data; see `digest.py`.

    def list_columns(self) -> list[str]:
        """Return every column that has a role."""
        names = [*self.sensors, *self.controls, *self.episode_columns, *self.time_columns]
        return [*names, self.action_column] if self.action_column else names
