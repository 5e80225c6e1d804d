"""Detect a column that identifies recordings or devices, although it is not named `episode`."""

import itertools
import re

import numpy as np
import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import clocks
from frame_ecology.worlds.logs.columns import Columns
from frame_ecology.worlds.logs.roles import Roles
from frame_ecology.worlds.logs.table import Array, is_integral
from frame_ecology.worlds.logs.timeline import MIN_INTERLEAVED_FRACTION

ID_NAME = (
    r"(?i)(trial|run|traj(ectory)?|rollout|experiment|session|subject|device|node|station|machine"
    r"|robot|vehicle|site)([ _]?(id|index|no|nr|number|name))?|id|\w+[ _]id"
)
# The size of the table sample that is used to detect interleaved devices.
SAMPLE_ROWS, SAMPLE_COLUMNS = 5000, 20


def find_id_column(
    cells: pd.DataFrame, columns: Columns, roles: Roles, clock: clocks.Clock | None
) -> str | None:
    """Return the first text or integer column that identifies recordings or devices."""
    numeric, times = columns.numeric, clock.times if clock else None
    sensors = [name for name in numeric if not clock or name not in clock.columns]
    unassigned = set(roles.unassigned)
    integers = [name for name in sensors if name in unassigned and is_integral(numeric[name])]
    for name in columns.text + integers:
        codes, labels = pd.factorize(cells[name])
        # In a file without a header, a leading column of 1, 2, 3, ... numbers the recordings.
        is_leading = [name] == sensors[:1] and re.fullmatch(r"column\d", name)
        is_numbering = is_leading and list(labels[:3]) in ([0, 1, 2], [1, 2, 3])
        has_id_name = bool(is_numbering or re.fullmatch(ID_NAME, name))
        is_recording_id = not roles.episode and _is_recording_id(codes, has_id_name, times)
        if is_recording_id or _is_device_id(name, codes, numeric, times):
            if len(sensors) == 1 and not has_id_name:
                raise Refused(
                    f"column {name} may contain sensor names (a long-format table); if so, convert "
                    "the table to one column per sensor with DataFrame.pivot, and otherwise set "
                    f"'world.episode={name}'"
                )
            return name
    return None


def _is_recording_id(codes: Array, has_id_name: bool, times: Array | None) -> bool:
    """Require one block of rows per code [R], and an ID name or a time gap between all blocks."""
    changes = np.diff(codes) != 0
    has_one_block_per_code = changes.sum() == codes.max()
    if not has_one_block_per_code or not 0 < changes.sum() <= len(codes) / 3:
        return False
    if has_id_name or times is None:
        return has_id_name
    steps = np.diff(times) * np.sign(np.nanmedian(np.diff(times)))
    is_gap = (steps < 0) | (steps > 1.5 * np.nanquantile(steps, 0.9))
    return bool(is_gap[changes].all())


def _is_device_id(name: str, codes: Array, numeric: dict[str, Array], times: Array | None) -> bool:
    """Return whether `codes` [R] identify devices whose rows are interleaved."""
    codes = pd.factorize(codes[:SAMPLE_ROWS])[0]
    device_count, change_count = codes.max() + 1, np.sum(np.diff(codes) != 0)
    is_text, has_id_name = name not in numeric, bool(re.fullmatch(ID_NAME, name))
    is_counter = re.search(clocks.COUNTER_NAME, name) or re.search(clocks.TIME_LIKE_NAME, name)
    if is_counter and not has_id_name:
        return False
    if not 2 <= device_count <= len(codes) / 5 or change_count < 2 * device_count:
        return False
    has_own_clocks = times is not None and _has_clock_per_device(codes, times[:SAMPLE_ROWS])
    is_cyclic = np.mean(codes[device_count:] == codes[:-device_count]) > 0.9
    is_interleaved = change_count > MIN_INTERLEAVED_FRACTION * len(codes)
    if not (has_own_clocks or has_id_name or (is_interleaved and (is_text or is_cyclic))):
        return False
    sensors = [other for other in itertools.islice(numeric, SAMPLE_COLUMNS) if other != name]
    readings = pd.DataFrame({sensor: numeric[sensor][:SAMPLE_ROWS] for sensor in sensors})
    overall_step = readings.diff().abs().median()
    device_step = readings.groupby(codes).diff().abs().median()
    is_smoother = (device_step < 0.7 * overall_step)[overall_step > 0].mean() >= 0.5
    votes = np.count_nonzero([is_text, has_id_name, is_cyclic, has_own_clocks, is_smoother])
    if votes >= 3 or (has_own_clocks and (is_text or has_id_name)):
        return True
    if votes == 2 and (is_smoother or (is_text and has_id_name)):
        raise Refused(
            f"column {name} may identify several devices; if so, set 'world.episode={name}', and "
            f"otherwise set world.episode=null or 'world.action={name}'"
        )
    return False


def _has_clock_per_device(codes: Array, times: Array) -> bool:
    """Return whether times repeat or are irregular overall, but not within any one device."""
    table = pd.DataFrame({"time": times, "code": codes})
    if table["time"].duplicated().mean() > 0.3 and table.duplicated().mean() < 0.01:
        return True
    if clocks.is_uniform(np.abs(np.diff(times)), 0.1):
        return False
    device_steps = (np.abs(np.diff(times[codes == code])) for code in range(codes.max() + 1))
    return all(len(steps) > 3 and clocks.is_uniform(steps, 0.1) for steps in device_steps)
