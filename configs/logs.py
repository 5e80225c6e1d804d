"""The settings that control how a log is read."""

import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from frame_ecology.configs.sections import AUTO, Flag, Section, integer_field

# Matches the name that replaces a DataFrame in `world.path`: a hash of the DataFrame's contents.
TABLE_NAME_PATTERN = r"table-[0-9a-f]{16}"


def _convert_column_name(name: Any) -> Any:
    """Accept an integer, which is how pandas labels an unnamed column."""
    return str(name) if type(name) is int else name


def _normalize_paths(paths: str | list[str]) -> str | list[str]:
    """A list of one path becomes that path, so that both give the same run id."""
    path_list = [paths] if isinstance(paths, str) else paths
    absolute = [
        path
        if re.fullmatch(TABLE_NAME_PATTERN, path)
        else os.path.abspath(os.path.expanduser(path))
        for path in path_list
    ]
    return absolute[0] if len(absolute) == 1 else absolute


Name = Annotated[str, BeforeValidator(_convert_column_name)]
Column = Annotated[Name | None, Field(description="a column's name, or null")]
Columns = Annotated[
    list[Name] | None, Field(description="a list of names, such as [speed,'oil temp']")
]
Paths = Annotated[str | list[str], Field(min_length=1), AfterValidator(_normalize_paths)]


class LogSettings(Section):
    path: Paths = Field(description="a file, a directory, or a list of them")  # the log's location
    episode: Column = AUTO  # the column that identifies each row's episode
    action: Column = AUTO  # the column of discrete actions
    time: Column = AUTO  # the column of timestamps
    columns: Columns = None  # the sensor columns; null selects every other numeric column
    ignore: Columns = None  # the columns that are not read
    controls: Columns = None  # the columns of continuous inputs
    # The path of a separate log to use as the exam (the test set).
    test: Paths | None = Field(None, description="a file, a directory, a list of them, or null")
    # The outlier threshold: the distance outside a column's 1st-to-99th percentile range, in
    # multiples of that range's width.
    wild: float | None = Field(20.0, gt=0, description="a number above 0, or null")
    # The field delimiter of a text file.
    separator: str = Field(
        AUTO, pattern=r"^(.|auto)$", description="one character, such as ' ', or auto"
    )
    # The decimal separator of a text file.
    decimal: str = Field(AUTO, pattern=r"^([.,]|auto)$", description="'.', ',' or auto")
    # The character encoding of a text file.
    encoding: str = Field("utf-8", description="the name of an encoding, such as cp1252")
    skip: Annotated[int, integer_field(0, 100_000)] = 0  # the number of lines above the header
    # Whether the day precedes the month in a date such as 01/02/2024.
    day_first: bool | None = Field(None, description="true, false or null")
    transpose: Flag = False  # whether the file has a row for each sensor
    length: Annotated[int, integer_field(3, 10_000)] = 40  # the maximum number of rows per segment
