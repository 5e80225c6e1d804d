"""Parse dates, times of day and durations into seconds, with one format per column."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.worlds.logs.table import Array, to_strings

SECONDS_PER_DAY = 86_400
MONTH_PATTERN = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
# H:MM with optional seconds, fraction and UTC offset; group 1 excludes the offset.
TIME_PATTERN = r"(\d+:\d\d(?::\d\d(?:[.,]\d+)?)?)(?: ?[-+]\d\d:?\d\d)?"
DATE_PATTERNS = [
    # A time as H:MM with optional seconds, such as 9:00.
    r"(?:^|[^:\d])\d+:\d\d(?::\d\d)?(?:$|[^:\d])",
    # A numeric date with separators, such as 1/3/24, or YYYY-MM, such as 2024-03.
    r"^\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:$|[^.\d])|^\d{4}-\d\d$",
    r"^(?:19|20)\d{6}(?:[T_ -]?\d{6})?$",  # YYYYMMDD with an optional HHMMSS, such as 20240301.
    # A date with a month name, such as "March 1" or "1 Mai 2024".
    rf"\b(?:{MONTH_PATTERN})[a-z]*\W+\d|^\d\d?\W+\D{{3,9}}\W\d{{2,4}}$",
]
# The strptime formats below apply after a date is normalised to space-separated numbers and
# abbreviated month names.
DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS = ["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"]
YEAR_FIRST_FORMAT, YEARLESS_FORMAT = "%y %m %d", "%b %d"
OTHER_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%d %b %y", YEARLESS_FORMAT, "%b %Y"]
OTHER_FORMATS += ["%Y%m%d", "%Y%m%d %H%M%S", "%Y%m%d%H%M%S", YEAR_FIRST_FORMAT]


class Dates(NamedTuple):
    seconds: Array  # Each row's time in seconds; NaN where the cell is missing or invalid.
    format: str  # The date format: "ISO8601", a strptime format, or "" for times and durations.
    # Each row's time under month-first parsing; None unless the dates are ambiguous.
    month_first_seconds: Array | None = None


def parse_dates(column: pd.Series, day_first: bool | None) -> Dates | None:
    """Return None if the column holds neither dates nor times."""
    kind = column.dtype.kind
    if kind in "mM":
        return Dates(_convert_to_seconds(column), "ISO8601" if kind == "M" else "")
    if kind in "bf" or (kind in "iu" and (column < 19_00_00_00).all()):
        return None
    sample = to_strings(column.iloc[:: max(1, len(column) // 50)]).dropna()
    if sample.empty or sample.str.contains("|".join(DATE_PATTERNS), case=False).mean() < 0.8:
        return None
    strings = to_strings(column)
    # Also test the last row: a spreadsheet writes a day count only in durations of 24 hours or
    # more, which the sample may miss.
    if pd.concat([sample, strings.tail(1)]).str.contains(r"^\d+ days?,? ").any():
        return Dates(_convert_to_seconds(pd.to_timedelta(strings, errors="coerce")), "")
    if kind == "O" and _parse_datetimes(sample, "ISO8601").notna().mean() > 0.9:
        return Dates(_convert_to_seconds(_parse_datetimes(strings, "ISO8601")), "ISO8601")
    dates = _parse_non_iso_dates(strings.fillna("").str.lower(), day_first)
    return dates if kind == "O" or np.isfinite(dates.seconds).all() else None


def _parse_datetimes(cells: pd.Series, date_format: str) -> pd.Series:
    if date_format == YEARLESS_FORMAT:  # strptime needs a year; 29 February needs a leap year.
        year = 2000 if cells.str.fullmatch("feb 29").any() else 2001
        cells, date_format = cells + f" {year}", f"{date_format} %Y"
    return pd.to_datetime(cells, format=date_format, utc=True, errors="coerce")


def _convert_to_seconds(times: pd.Series) -> Array:
    """Convert datetimes or timedeltas to seconds since the earliest."""
    return (times - times.min()).dt.total_seconds().to_numpy(float, na_value=np.nan)


def _parse_non_iso_dates(cells: pd.Series, day_first: bool | None) -> Dates:
    """Parse dates and times of day separately, because each has far fewer unique values."""
    time = _parse_time_of_day(cells)
    codes, unique_dates = pd.factorize(cells.str.replace(TIME_PATTERN, " ", regex=True))
    days = pd.Series([" ".join(re.findall(rf"\d+|{MONTH_PATTERN}", day)) for day in unique_dates])
    if (days == "").all():
        return Dates(time, "")
    time = np.where(cells.str.contains(":"), time, 0)
    formats = [] if day_first is False else [*DAY_FIRST_FORMATS]
    formats += OTHER_FORMATS if day_first else MONTH_FIRST_FORMATS + OTHER_FORMATS
    parsed = {
        date_format: _convert_to_seconds(_parse_datetimes(days, date_format))
        for date_format in formats
    }
    failures = {date_format: np.isnan(parsed[date_format][codes]).sum() for date_format in formats}
    best, *ties = [key for key in formats if failures[key] == min(failures.values())]
    # Prefer the format that gives the shorter time span: 24-03-01 and 24-03-02 are a day apart, not
    # a year.
    year_first_span = np.fmax.reduce(parsed[YEAR_FIRST_FORMAT])
    if YEAR_FIRST_FORMAT in ties and year_first_span < np.fmax.reduce(parsed[best]):
        best = YEAR_FIRST_FORMAT
    swapped = [parsed[key][codes] + time for key in ties if key in MONTH_FIRST_FORMATS]
    month_first_seconds = swapped[0] if swapped and best in DAY_FIRST_FORMATS else None
    return Dates(parsed[best][codes] + time, best, month_first_seconds)


def _parse_time_of_day(cells: pd.Series) -> Array:
    """Return seconds since midnight [R]."""
    codes, times = pd.factorize(cells.str.replace(f"^.*?{TIME_PATTERN}.*$|^.*$", r"\1", regex=True))
    datetimes = _parse_datetimes(pd.Series("1970-01-01 " + times.str.replace(",", ".")), "ISO8601")
    seconds = (datetimes - datetimes.dt.normalize()).dt.total_seconds().to_numpy()[codes]
    half_day = SECONDS_PER_DAY / 2
    seconds = np.where(cells.str.contains(r"[0-9 ][ap]\.?m"), seconds % half_day, seconds)
    return np.where(cells.str.contains(r"[0-9 ]p\.?m"), seconds + half_day, seconds)
