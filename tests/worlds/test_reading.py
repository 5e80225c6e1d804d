"""One log, saved in many formats. Reading each must reproduce the original table."""

import datetime
import hashlib
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pyarrow
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import frame_ecology as fe
from frame_ecology.worlds.logs import formats
from frame_ecology.worlds.logs.dates import parse_dates

pytestmark = pytest.mark.filterwarnings("ignore:.*load_merged_cells")  # raised inside pandas

ROWS, GAP = 240, 90
SENSORS = ["pressure", "flow", "rpm"]
SECONDS = np.arange(ROWS) + 3600 * (np.arange(ROWS) >= GAP)
TIMES = pd.Series(pd.Timestamp("2024-03-01 11:59:00") + pd.to_timedelta(SECONDS, "s"))


def simulate_log(seed=0):
    rng = np.random.default_rng(seed)
    actions, state = rng.integers(3, size=ROWS), np.zeros(ROWS, complex)
    for row in range(1, ROWS):
        state[row] = (0.9 + 0.3j) * state[row - 1] + 0.3 * (actions[row - 1] - 1)
    return pd.DataFrame(
        {
            "timestamp": TIMES.dt.strftime("%Y-%m-%dT%H:%M:%S"),
            "action": np.array(["None", "hold", "open"])[actions],
            "pressure": (101_325 + 900 * state.real).round(1),
            "flow": state.imag.round(3),
            "rpm": (1000 + 200 * state.imag).round().astype(int),
        }
    )


CLEAN = simulate_log()
NUMERIC = CLEAN.drop(columns="action").assign(timestamp=SECONDS * 0.5)
RISING = np.cumsum(abs(np.random.default_rng(1).normal(1, 0.5, ROWS))).round(2)


def to_csv(table=CLEAN, **options):
    return table.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def insert_line(index, line, text=None):
    lines = (text or to_csv()).splitlines()
    return "\n".join([*lines[:index], line, *lines[index:]]) + "\n"


def with_time_columns(**columns):
    return pd.concat([pd.DataFrame(columns), CLEAN.drop(columns="timestamp")], axis=1)


@pytest.fixture
def read_content(tmp_path):
    def save_and_read(content, name="log.csv", **options):
        content = to_csv(content) if isinstance(content, pd.DataFrame) else content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fe.read_log(tmp_path / name, options)

    return save_and_read


def get_segment_starts(log):
    return list(np.flatnonzero(~log.follows))


def assert_clean(log, sensors=SENSORS, starts=(0, GAP), actions=True):
    assert log.sensors == sensors
    np.testing.assert_allclose(log.readings, CLEAN[SENSORS], rtol=1e-12)
    assert get_segment_starts(log) == list(starts)
    if actions:
        assert [log.labels[action] for action in log.actions] == list(CLEAN["action"])


DECIMAL_COMMA_CSV = to_csv(sep=";", decimal=",")
LAYOUTS = {
    "comments": "# logger v2\n# site: A, hall 3, line 2, rig 7, bay 1\n" + to_csv(),
    "row numbers": to_csv(index=True),
    "tabs from Windows": "\ufeff" + to_csv(sep="\t", lineterminator="\r\n"),
    "no final newline": to_csv().rstrip(),
    "all quoted": to_csv(quoting=1),
    "spaces after commas": to_csv().replace(",", ", "),
    "trailing commas": to_csv().replace("\n", ",\n"),
    "trailing commas below the header": to_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "aligned": CLEAN.to_string(index=False),
    "extra whitespace in names": to_csv(
        header=[" Timestamp", "ACTION ", "pressure\n", "flow ", "rpm"]
    ),
    "title": "\nPump trial, March\n\n" + to_csv(),
    "title in cells": "Pump trial;;;;\n;;;;\n" + DECIMAL_COMMA_CSV,
    "title above space-separated rows": "Pump trial in hall three\n" + to_csv(sep=" "),
    "metadata": "".join(f"Setting {number},{number}\n" for number in range(30)) + to_csv(),
    "comment among readings": insert_line(50, "# checked, all is well"),
    "comment below the header": insert_line(1, "% started by hand"),
    "# header": "# logger v2\n# " + to_csv(),
    "% header": "%" + to_csv(sep=" "),
    "# header with another separator": "# " + to_csv(sep=" ").replace(" ", ", ", 4),
    "groups": "When,Input,Output,,\n" + to_csv(),
    "units": insert_line(1, "UTC,-,Pa,l/s,1/min"),
    "units in words": insert_line(1, ",,Pascal,litres,[1/min]"),
    "empty rows": insert_line(50, ",,,,") + ",,,,\n" * 30,
    "average": to_csv() + "Average,,101300.5,0.01,1002.1\n",
    "totals in another language": to_csv() + "\nGesamt,,24312000,2.4,240000\nMittel,,1,2,3\n",
    "unlabelled means": to_csv() + ",," + ",".join(map(str, CLEAN[SENSORS].mean())) + "\n",
    "constant in the first row": to_csv(CLEAN.assign(Ts=pd.Series([4.0]))),
    "no-break spaces": CLEAN.to_string(index=False).replace(" ", "\xa0"),
    "truncated last word": to_csv(CLEAN[[*SENSORS, "timestamp", "action"]])
    + "1,1,1,2024-03-01,ope",
    "truncated last number": to_csv() + "2024-03-01T13:03:00,open,101325.0,0.5,101",
    "truncated last line": to_csv() + "2024-03-01T13:03:00,op",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_text_layout_does_not_change_data(read_content, layout):
    assert_clean(read_content(LAYOUTS[layout]))


@pytest.mark.parametrize(
    ("layout", "message"),
    [("average", "'Average'"), ("units", "UTC - Pa"), ("constant in the first row", "Ts (a const")],
)
def test_parser_notes_list_skipped_rows_and_columns(read_content, layout, message):
    assert message in repr(read_content(LAYOUTS[layout]))


@pytest.mark.parametrize("above", ["", "# made by the rig, second try\n"])
@pytest.mark.parametrize("separator", [",", " "])
def test_without_a_header_every_row_is_read(read_content, above, separator):
    log = read_content(above + to_csv(header=False, sep=separator))
    assert_clean(log, ["column2", "column3", "column4"], actions=False)


@pytest.mark.parametrize("index", [False, True])
def test_integer_column_names_are_a_header(read_content, index):
    table = pd.DataFrame(NUMERIC.to_numpy()).assign(action=CLEAN["action"])
    assert_clean(read_content(to_csv(table, index=index)), ["1", "2", "3"])


@pytest.mark.parametrize("above", ["Operator,Bob\n", "Operator,Bob\nRate,100\n", "Pump trial\n"])
def test_metadata_row_with_same_column_count_is_not_parsed_as_header(read_content, above):
    log = read_content(above + to_csv(pd.DataFrame({"t": SECONDS, "V": CLEAN["flow"]})))
    assert log.sensors == ["V"] and get_segment_starts(log) == [0, GAP]


def test_space_separated_names_keep_their_units(read_content):
    text = "t [s]  p (Pa)  flow (l/s)  rpm\n" + to_csv(NUMERIC, sep=" ", header=False)
    assert_clean(read_content(text), ["p (Pa)", "flow (l/s)", "rpm"], actions=False)


def test_short_space_separated_row_is_missing_data(read_content):
    log = read_content(insert_line(51, "24.75 0.5 1000", to_csv(NUMERIC, sep=" ")))
    assert np.isnan(log.readings[50]).all() and {50, 51} < set(get_segment_starts(log))


@pytest.mark.parametrize("summary", ["mean", "sum"])
def test_unlabelled_total_row_is_skipped(read_content, summary):
    text = to_csv(CLEAN[SENSORS]) + ",".join(map(str, CLEAN[SENSORS].agg(summary))) + "\n"
    assert_clean(read_content(text), starts=[0], actions=False)


def test_single_column_name_keeps_its_space(read_content):
    log = read_content(to_csv(CLEAN[["flow"]], header=["flow rate"]))
    assert log.sensors == ["flow rate"] and list(log.readings[:, 0]) == list(CLEAN["flow"])


GROUPED_RPM = CLEAN["rpm"].map("{:,}".format).str.replace(",", ".")
GROUPED_CSV = to_csv(pd.DataFrame({"rpm": GROUPED_RPM, "k": 7}), sep=";")
HOURLY_TIMES = pd.Series(
    pd.Timestamp("2024-03-01") + pd.to_timedelta(SECONDS // 3600 + np.arange(ROWS), "h")
)
AMBIGUOUS_DATES_CSV = to_csv(with_time_columns(when=HOURLY_TIMES.dt.strftime("%d/%m/%Y %H:%M")))


@pytest.mark.parametrize(
    ("content", "cause", "fix"),
    [
        (to_csv().encode("utf-16"), "not UTF-8.*world.encoding", {"encoding": "utf-16"}),
        (to_csv().encode("utf-16-le"), "not UTF-8", {"encoding": "utf-16-le"}),
        (("Höhe\n" + to_csv()).encode("cp1252"), "not UTF-8", {"encoding": "cp1252"}),
        (to_csv(sep=" ", decimal=","), "world.separator", {"separator": " "}),
        (
            to_csv(CLEAN.assign(rpm=CLEAN["rpm"].map("{:,}".format))),
            "decimal separator",
            {"decimal": "."},
        ),
        (
            to_csv(CLEAN.assign(rpm=GROUPED_RPM), sep=";", decimal=","),
            "decimal separator",
            {"decimal": ","},
        ),
        (AMBIGUOUS_DATES_CSV, "day or the month is first", {"day_first": True}),
        (to_csv(CLEAN.T, header=False, index=True), "world.transpose", {"transpose": True}),
    ],
    ids=["utf-16", "utf-16-le", "cp1252", "spaces", "1,000", "1.000", "day first", "transposed"],
)
def test_setting_suggested_by_error_message_resolves_parse_error(read_content, content, cause, fix):
    with pytest.raises(fe.Refused, match=cause):
        read_content(content)
    assert_clean(read_content(content, **fix))


def test_ambiguous_thousands_separator_requires_decimal_setting(read_content):
    with pytest.raises(fe.Refused, match="may be a thousands separator"):
        read_content(GROUPED_CSV)
    assert list(read_content(GROUPED_CSV, decimal=",").readings[:, 0]) == list(CLEAN["rpm"])


def test_header_with_too_few_names_requires_skip_setting(read_content):
    text = "% p f\n" + to_csv(NUMERIC, sep=" ", header=False)
    with pytest.raises(fe.Refused, match=r"not match the file's 4 columns.*world.skip=1"):
        read_content(text)
    assert_clean(read_content(text, skip=1), ["column1", "column2", "column3"], actions=False)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (insert_line(1, "2024-03-01T11:58:59,open,#DIV/0!,1,1"), {}, "'#DIV/0!' in data row 1"),
        (CLEAN.assign(flow=CLEAN["flow"].map("{} kg".format)), {}, "flow is '0.0 kg'"),
        (to_csv(CLEAN[["rpm"]].map("{:,}".format).assign(k=1), sep=";"), {}, "world.decimal"),
        (insert_line(150, "2024-03-01T11:58:59,open,1,1,1,1,1"), {}, "line 151"),
        (CLEAN.assign(action=["Up"] + ["up"] * (ROWS - 1)), {}, "'Up' and 'up'"),
        (CLEAN.assign(action=[f"a{row}" for row in range(ROWS)]), {}, "240 different values"),
        (CLEAN.sample(frac=1, random_state=0), {}, "both increases and decreases"),
        (with_time_columns(when=TIMES.dt.strftime("%d Mär %Y %H:%M:%S")), {}, "not a date"),
        (
            with_time_columns(when=[*CLEAN["timestamp"][:200], *["1/3/2024 9:00"] * 40]),
            {},
            "column's format",
        ),
        (with_time_columns().assign(x=-SECONDS), {}, "x decreases uniformly"),
        (CLEAN.assign(flow=[1, *[None] * 5] * (ROWS // 6)), {}, "200 in flow"),
        (CLEAN.assign(pressure=1, flow=2, rpm=3), {}, "is constant"),
        (CLEAN, {"ignore": ["flows"]}, "did you mean flow"),
        (CLEAN, {"skip": ROWS - 10}, "at least 100"),
        (CLEAN, {"time": "action"}, "neither numbers nor dates"),
        (CLEAN, {"day_first": True}, "no effect"),
        (CLEAN, {"seperator": ";"}, "did you mean world.separator"),
        (to_csv(sep=" ").replace("flow", "flow 2", 1), {}, "not match the file's 5 columns"),
        (CLEAN.to_string(), {}, "not match the file's 6 columns"),
        (to_csv().replace(",-", ",\u2212"), {}, "flow is '\u22120.022'"),
        (with_time_columns(x=TIMES.dt.strftime("%M:%S.%f")), {}, "not a date"),
        (with_time_columns(x=TIMES.dt.strftime("%d Mai %Y")), {}, "not a date"),
        (CLEAN[:0], {}, "no rows"),
        (CLEAN.to_json(orient="records", lines=True), {}, "nor of another known format"),
        ("", {}, "is empty"),
        (bytes(range(256)), {}, "nor of another known format"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_invalid_log_is_refused_in_one_line(read_content, content, options, message):
    with pytest.raises(fe.Refused, match=message) as refusal:
        read_content(content, **options)
    assert "\n" not in str(refusal.value)


def format_times(date_format):
    return TIMES.dt.strftime(date_format)


DATE_FORMATS = [
    "%Y-%m-%d %H:%M:%S.%f+01:00",
    "%Y-%m-%d %H:%M:%S,000",
    "%Y-%m-%d %H:%M:%S CET",
    "%Y/%m/%d %H:%M:%S",
    "%m/%d/%y %I:%M:%S %p",
    "%d.%m.%Y %H:%M:%S",
    "%y-%m-%d %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%B %d, %Y %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%b %d %H:%M:%S",
    "%Y%m%d_%H%M%S",
    "%Y%m%d%H%M%S",
    "%H:%M:%S",
]
JITTER = np.random.default_rng(0).uniform(0, 0.1, ROWS)
CLOCKS = {date_format: {"when": format_times(date_format)} for date_format in DATE_FORMATS} | {
    "date and time": {"Datum": format_times("%d.%m.%Y"), "Uhrzeit": format_times("%H:%M:%S")},
    "calendar": {
        unit: getattr(TIMES.dt, unit)
        for unit in ("year", "month", "day", "hour", "minute", "second")
    },
    "over midnight": {"x": (TIMES + pd.Timedelta("12h")).dt.strftime("%H:%M:%S")},
    "durations": {"x": pd.to_timedelta(SECONDS, "s")},
    "seconds": {"x": SECONDS * 0.01},
    "jittered seconds": {"aika": SECONDS + JITTER},
    "Unix time": {"x": 1_709_283_600_000 + 1000 * SECONDS},
    "spreadsheet days": {"x": (45_352 + SECONDS / 86_400).round(10)},
    "behind row numbers": {"": np.arange(ROWS), "x": SECONDS * 0.5},
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_time_column_is_detected_in_reversed_log(read_content, clock):
    assert_clean(read_content(with_time_columns(**CLOCKS[clock])[::-1]))


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%Y%m%d"])
def test_one_date_format_applies_to_whole_column(read_content, date_format):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(ROWS) + SECONDS // 3600, "D")
    assert_clean(read_content(with_time_columns(when=days.strftime(date_format))[::-1]))


@pytest.mark.parametrize("by", [["episode", "timestamp"], ["timestamp"]])
@pytest.mark.parametrize("restarts", [False, True])
def test_episodes_in_descending_time_order_are_reversed(read_content, by, restarts):
    seconds = SECONDS % 60 if restarts else np.arange(ROWS)
    table = CLEAN.assign(timestamp=seconds, episode=np.arange(ROWS) // 60)
    table = table.sort_values(by, ascending=[name == "episode" for name in by])
    assert_clean(read_content(table), starts=[0, 60, 120, 180])


def test_extra_clocks_and_counters_are_excluded_but_rising_sensors_kept(read_content):
    rows = np.arange(ROWS)
    clocks = {"n": rows % 60, "stamp": 1.7e9 + SECONDS + JITTER, "elapsed": rows // 10, "who": "me"}
    assert_clean(read_content(CLEAN.assign(**clocks, uptime=SECONDS + JITTER, spare=None)))
    assert read_content(CLEAN.assign(**clocks), columns=["n", "flow"]).sensors == ["n", "flow"]
    rising = {"T": RISING, "t_out": 80 - 60 * np.exp(-rows / 90), "sample_mass": RISING * 1.5}
    rising["level"] = np.interp(rows % 60, [0, 48, 60], [0, 1, 0])
    assert read_content(CLEAN.assign(**rising)).sensors == [*SENSORS, *rising]
    for name, values in rising.items():
        assert read_content(with_time_columns(**{name: values})).sensors == [name, *SENSORS]


def test_countdown_column_does_not_reverse_log(read_content):
    log = read_content(
        with_time_columns(time_left=np.arange(ROWS)[::-1], month=3, day=np.arange(ROWS) // 100 + 1)
    )
    assert_clean(log, starts=[0])


def test_row_numbers_do_not_override_descending_timestamps(read_content):
    assert_clean(read_content(CLEAN[::-1].assign(n=np.arange(ROWS))))


def test_nonuniform_time_steps_are_reported_and_dropped_rows_are_gaps(read_content):
    uneven = read_content(
        with_time_columns(time=np.random.default_rng(0).uniform(0.1, 1, ROWS).cumsum())
    )
    assert (
        get_segment_starts(uneven) == [0]
        and "uneven" in repr(uneven)
        and "uneven" not in repr(read_content(CLEAN))
    )
    assert get_segment_starts(read_content(with_time_columns(t=np.arange(ROWS) * 7 // 6))) == list(
        range(0, ROWS, 6)
    )
    assert get_segment_starts(read_content(with_time_columns(time=np.arange(ROWS) // 10))) == [0]


def test_no_transition_crosses_missing_value(read_content):
    table = CLEAN.copy()
    table.loc[10, "flow"], table.loc[20, "pressure"], table.loc[30, "action"] = np.nan, np.inf, None
    table.loc[40, "timestamp"] = None
    assert get_segment_starts(read_content(table)) == [0, 10, 11, 20, 21, 31, GAP]
    untimed = CLEAN[SENSORS].astype(float)
    untimed.iloc[50:60] = np.nan
    assert get_segment_starts(read_content(untimed)) == [0, *range(50, 61)]


@pytest.mark.parametrize("fraction", [0.005, 0.4])
@pytest.mark.parametrize("code", [-9999, -999.9, 65535, 9.9e37])
def test_sentinels_are_missing_values_at_any_frequency(read_content, fraction, code):
    missing = np.random.default_rng(3).random(ROWS) < fraction
    table = CLEAN.assign(flow=CLEAN["flow"].mask(missing, code))
    assert missing.any() and list(np.isnan(read_content(table).readings[:, 1])) == list(missing)
    kept = read_content(table, wild=None).readings[missing, 1]
    np.testing.assert_allclose(kept, code)


def test_recurring_spikes_are_kept_and_single_outlier_is_dropped():
    rows, noise = np.arange(2000), np.random.default_rng(0).normal(0, 0.01, 2000)
    table = pd.DataFrame({"brake": 5 * (rows % 200 == 5) + noise, "bumper": rows == 300})
    table = table.assign(level=np.where(rows == 700, 1234, noise), wide=(1e5 * noise).round())
    table.loc[900, "wide"] = -999
    assert get_segment_starts(fe.read_log(table)) == [0, 700, 701]


@pytest.mark.parametrize(
    ("name", "labels", "delay"),
    [("device", "AB", 0), ("Gerät", "AB", 0.3), ("k", [17, 4], 0), ("node_id", [17, 4], 0.3)],
)
@pytest.mark.parametrize("by", ["t", "block"])
def test_device_id_column_separates_episodes(read_content, name, labels, delay, by):
    other = simulate_log(1).assign(timestamp=SECONDS + delay, **{name: labels[1]})
    table = pd.concat([CLEAN.assign(timestamp=SECONDS, **{name: labels[0]}), other])
    log = read_content(table.sort_values("timestamp", kind="stable") if by == "t" else table)
    assert log.sensors == SENSORS and get_segment_starts(log) == [0, GAP, ROWS, ROWS + GAP]
    np.testing.assert_allclose(log.readings, table[SENSORS])


def test_devices_with_different_sample_rates_are_separated(read_content):
    slow = simulate_log(1)[:30].assign(timestamp=np.arange(30) * 8 + 0.5, who="B")
    table = pd.concat([CLEAN.assign(timestamp=np.arange(ROWS), who="A"), slow])
    log = read_content(table.sort_values("timestamp"))
    assert get_segment_starts(log) == [
        0,
        *range(ROWS, ROWS + 30),
    ] and "crosses: 29" in repr(log)
    np.testing.assert_allclose(log.readings, table[SENSORS])


def test_long_format_table_is_refused(read_content):
    melted = CLEAN.melt("timestamp", SENSORS)
    for table in melted, melted.sort_values("timestamp", kind="stable"):
        with pytest.raises(fe.Refused, match=r"variable may contain sensor names.*pivot"):
            read_content(table)


def test_episode_column_is_detected_without_header(read_content):
    log = read_content(
        to_csv(with_time_columns(t=SECONDS, episode=np.arange(ROWS) // 60 + 1), header=False)
    )
    assert_clean(log, ["column3", "column4", "column5"], [0, 60, GAP, 120, 180], actions=False)


def test_episode_column_groups_rows(read_content):
    table, starts = with_time_columns().assign(episode=np.arange(ROWS) // 60), [0, 60, 120, 180]
    assert_clean(
        read_content(table.iloc[np.argsort(np.arange(ROWS) % 60, kind="stable")]), starts=starts
    )
    assert_clean(read_content(table.rename(columns={"episode": "Trial"})), starts=starts)
    renamed = table.rename(columns={"episode": 0, "action": "valve"})
    assert_clean(read_content(renamed, episode=0, action="valve"), starts=starts)


@pytest.mark.parametrize("suffix", ["gz", "zip"])
def test_compressed_text_is_decompressed(tmp_path, suffix):
    CLEAN.to_csv(tmp_path / f"log.csv.{suffix}", sep=";")
    assert_clean(fe.read_log(tmp_path / f"log.csv.{suffix}"))


def test_dataframe_and_parquet_use_datetime_index(tmp_path):
    table = CLEAN.drop(columns="timestamp").set_index(TIMES.dt.tz_localize("UTC"))[::-1]
    table = table.astype({"action": "category", "rpm": "Int64"})
    before = table.copy()
    assert_clean(fe.read_log(table))
    pd.testing.assert_frame_equal(table, before)
    table.to_parquet(tmp_path / "log.parquet")
    assert_clean(fe.read_log(tmp_path / "log.parquet"))
    for key, value in {"separator": ";", "decimal": ",", "skip": 1, "encoding": "cp1252"}.items():
        with pytest.raises(fe.Refused, match=f"world.{key} has no effect"):
            fe.read_log(tmp_path / "log.parquet", {key: value})


@pytest.mark.parametrize(
    "options",
    [
        {"world.ignore": ["flow"]},
        {"ignore": ("flow",)},
        {"world": {"ignore": ["flow"]}},
        "world.ignore=[flow]",
        ["ignore=[flow]", "world.time=null"],
    ],
)
def test_settings_are_accepted_in_every_syntax(options):
    assert fe.read_log(CLEAN, options).sensors == ["pressure", "rpm"]


def test_workbook_with_multiple_data_sheets_is_rejected(tmp_path):
    path = tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as workbook:
        pd.DataFrame(["Read me"]).to_excel(workbook, sheet_name="notes")
        table = CLEAN.assign(timestamp=TIMES)
        table.to_excel(workbook, sheet_name="data", startrow=2, startcol=1, index=False)
        workbook.sheets["data"]["A1"] = "Pump trial"
        workbook.sheets["data"].append([None, "Total", None, 1, 2, 3])
    assert_clean(fe.read_log(path))
    with pd.ExcelWriter(path, mode="a") as workbook:
        NUMERIC.to_excel(workbook, sheet_name="other")
    with pytest.raises(fe.Refused, match=r"100 rows \(data and other\)"):
        fe.read_log(path)


def test_numpy_and_matlab_arrays_become_columns(tmp_path):
    readings, names = CLEAN[SENSORS].to_numpy(), ["y_0", "y_1", "y_2"]
    np.savez(tmp_path / "a.npz", y=readings, t=SECONDS, actions=CLEAN["action"].to_numpy(str), dt=1)
    assert_clean(fe.read_log(tmp_path / "a.npz"), names)
    np.save(tmp_path / "a.npy", NUMERIC.to_numpy().T)
    log = fe.read_log(tmp_path / "a.npy", {"transpose": True})
    assert_clean(log, ["column1", "column2", "column3"], actions=False)
    scipy.io.savemat(tmp_path / "a.mat", {"t": SECONDS, "y": readings.T, "Ts": 1, "who": "me"})
    assert_clean(fe.read_log(tmp_path / "a.mat", {"transpose": True}), names, actions=False)
    scipy.io.savemat(tmp_path / "b.mat", {"rig": {"t": SECONDS, "y": readings}})
    assert_clean(fe.read_log(tmp_path / "b.mat"), [f"rig.{name}" for name in names], actions=False)
    cells = np.array([readings[:100], readings[100:]], object)
    scipy.io.savemat(tmp_path / "c.mat", {"y": cells})
    with pytest.raises(fe.Refused, match=r"cell arrays or objects \(y\)"):
        fe.read_log(tmp_path / "c.mat")


@pytest.mark.parametrize(("name", "save"), [("log.npz", np.savez), ("log.npy", np.save)])
def test_log_reader_does_not_unpickle_data(tmp_path, name, save):
    save(tmp_path / name, np.array([{}] * ROWS))
    with pytest.raises(fe.Refused, match="pickle"):
        fe.read_log(tmp_path / name)


def test_lerobot_observations_are_sensors_and_actions_are_controls(tmp_path):
    rows, readings = np.arange(ROWS), CLEAN[SENSORS].to_numpy()
    table = pd.DataFrame({"action": list(readings + 1), "observation.state": list(readings)})
    table = table.assign(timestamp=np.float32(rows % 120 / 30), frame_index=rows % 120, index=rows)
    table = table.assign(
        episode_index=rows // 120, task_index=0, **{"next.done": rows % 120 == 119}
    )
    for directory in "meta", "data/chunk-000":
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "meta/info.json").write_text("{}")
    table.to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
    log = fe.read_log(tmp_path)
    assert_clean(log, [f"observation.state_{i}" for i in range(3)], [0, 120], actions=False)
    assert log.labels == [] and log.control_names == ["action_0", "action_1", "action_2"]
    assert len(fe.read_log(tmp_path, {"action": None}).sensors) == 6


def test_continuous_action_column_is_a_control(read_content):
    log = read_content(CLEAN.assign(action=JITTER))
    assert_clean(log, actions=False)
    assert log.labels == [] and log.control_names == ["action"]


@pytest.mark.parametrize(
    "table", [CLEAN, with_time_columns(x=SECONDS / 2)], ids=["dates", "seconds"]
)
def test_each_file_is_read_as_separate_recording(tmp_path, table):
    paths = [tmp_path / f"run{number}.csv" for number in (1, 2, 10)]
    parts = [table[:50], table[50:200][::-1], table[200:][table.columns[::-1]]]
    for path, part in zip(paths, parts, strict=True):
        part.to_csv(path, index=False)
    (tmp_path / "README.txt").write_text("Three runs.")
    for source in tmp_path, paths, parts:
        log = fe.read_log(source)
        assert_clean(log, starts=[0, 50, GAP, 200])
        assert list(np.bincount(log.episodes)) == [50, 150, 40]
    with pytest.raises(fe.Refused, match="twice"):
        fe.read_log([tmp_path, paths[0]])


def test_files_with_duplicate_rows_are_refused(tmp_path):
    CLEAN.to_csv(tmp_path / "a.csv", index=False)
    CLEAN[100:].to_parquet(tmp_path / "b.parquet")
    with pytest.raises(fe.Refused, match=r"a.csv and b.parquet have the same rows"):
        fe.read_log(tmp_path)


@pytest.mark.parametrize(
    ("log", "test"), [(CLEAN, CLEAN[130:]), (CLEAN[:120], CLEAN), ([simulate_log(1), CLEAN], CLEAN)]
)
def test_exam_that_overlaps_training_log_is_refused(log, test):
    with pytest.raises(fe.Refused, match="duplicates rows of the log"):
        fe.read_log(log, {"test": test})


@pytest.mark.parametrize("rows", [120, 1024, 5000])
@pytest.mark.parametrize("switching", [0.5, 0.1])
def test_binary_sensor_files_are_not_duplicates(rows, switching):
    """A binary sensor has 1,024 possible windows, so chance overlap peaks at 1,024 rows."""
    switches = np.random.default_rng(0).random((3, rows)) < switching
    first, second, test = (pd.DataFrame({"on": row.cumsum() % 2}) for row in switches)
    log = fe.read_log([first, second], {"test": test})
    assert len(log.readings) == 2 * rows and log.notes[-1].startswith(f"exam: read {rows:,} rows")


def test_sentinel_in_control_is_missing_but_impulse_is_kept(read_content):
    table = CLEAN.assign(voltage=JITTER)
    table.loc[10, "voltage"], table.loc[20, "voltage"] = -9999, 50
    log = read_content(table, controls=["voltage"])
    assert get_segment_starts(log) == [0, 10, 11, GAP] and log.controls[20, 0] == 50
    assert "1 in voltage, such as -9999" in repr(log)
    assert get_segment_starts(read_content(table, controls=["voltage"], wild=None)) == [0, GAP]


def test_separate_input_and_output_files_are_refused(tmp_path):
    np.savetxt(tmp_path / "X_train.txt", CLEAN["flow"])
    np.savetxt(tmp_path / "Y_train.txt", CLEAN["rpm"])
    with pytest.raises(fe.Refused, match="one recording's input and output"):
        fe.read_log(tmp_path)
    both = [pd.read_csv(path, header=None) for path in sorted(tmp_path.iterdir())]
    np.testing.assert_allclose(
        fe.read_log(pd.concat(both, axis=1)).readings, CLEAN[["flow", "rpm"]]
    )


@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_log_over_size_limit_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(formats, "MAX_BYTES", 8000)
    CLEAN.to_csv(tmp_path / name)
    with pytest.raises(fe.Refused, match="the limit"):
        fe.read_log(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "is_trivial"),
    [
        (to_csv(), True),
        (DECIMAL_COMMA_CSV, True),
        (LAYOUTS["title"], False),
        (to_csv(CLEAN.assign(n=np.arange(ROWS), episode=np.arange(ROWS) // 60)), True),
        (to_csv(with_time_columns(t=np.arange(ROWS))), True),
        (to_csv(with_time_columns(t=SECONDS)), False),
        (to_csv(with_time_columns(t=np.arange(ROWS))[::-1]), False),
        (to_csv(with_time_columns(timestamp=format_times("%d/%m/%Y %H:%M:%S"))), False),
        (to_csv(CLEAN.assign(T=RISING)), False),
        (to_csv(CLEAN.assign(trial=np.arange(ROWS) // 60)), False),
        (to_csv(CLEAN.assign(flow=CLEAN["flow"].mask(SECONDS % 9 == 0, -9999))), False),
        (LAYOUTS["average"], False),
        (LAYOUTS["# header"], False),
    ],
    ids=lambda value: "" if isinstance(value, str) else None,
)
def test_digest_is_file_hash_only_for_trivial_schema(read_content, content, is_trivial):
    file_digest = hashlib.sha256(content.encode()).hexdigest()[:12]
    assert (read_content(content).digest == file_digest) == is_trivial


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    marks=st.sampled_from([",.", ",,", ";.", ";,", "\t.", "\t,", "|,", " ."]),
    above=st.sampled_from(["", "Pump trial\n\n", "# rig 7\n% second try\n", "# "]),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    columns=st.permutations(list(CLEAN)),
    step=st.sampled_from([1, -1]),
)
def test_log_parses_under_combinations_of_separator_header_newline_and_order(
    tmp_path_factory, marks, above, end, columns, step
):
    separator, decimal = marks
    path = tmp_path_factory.mktemp("forms") / "log.txt"
    text = above + to_csv(CLEAN[columns][::step], sep=separator, decimal=decimal)
    path.write_bytes(text.replace("\n", end).encode())
    log = fe.read_log(path)
    assert sorted(log.sensors) == sorted(SENSORS) and get_segment_starts(log) == [0, GAP]
    np.testing.assert_allclose(log.readings, CLEAN[log.sensors])


def test_read_log_does_not_import_torch_or_scipy():
    modules = {"torch", "scipy.io"} if sys.version_info >= (3, 15) else {"torch"}
    code = "import sys, frame_ecology as fe; fe.read_log; "
    code += f"sys.exit(any(sys.modules.keys() & {modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("dates", "expected_days"),
    [
        (["Feb 27", "Feb 28", "Mar 1"], [0, 1, 2]),
        (["Feb 28", "Feb 29", "Mar 1"], [0, 1, 2]),
        (["Mar 01", "Feb 29", "Jan 31"], [30, 29, 0]),
        (["February 28 18:00", "February 29 06:00", "March 1 00:00"], [0.75, 1.25, 2]),
    ],
)
def test_dates_without_year_are_in_leap_year_only_with_29_february(dates, expected_days):
    assert list(parse_dates(pd.Series(dates), None).seconds / 86_400) == expected_days


@pytest.mark.parametrize("year", [2023, 2024])
def test_daily_log_without_year_has_no_gap_at_end_of_february(read_content, year):
    days = pd.date_range(f"{year}-01-01", periods=ROWS)
    assert_clean(read_content(with_time_columns(when=days.strftime("%b %d"))[::-1]), starts=[0])


@pytest.mark.parametrize(("name", "ticks_per_second"), [("header.stamp", 5e4), ("board", 1e6)])
def test_jittery_device_clock_is_not_a_sensor(read_content, name, ticks_per_second):
    steps = np.random.default_rng(0).normal(1, 0.1, ROWS) * (np.arange(ROWS) % 50 > 0)
    ticks = (ticks_per_second * steps).astype(int).cumsum()
    odometer = (37_000 * steps).astype(int).cumsum()
    table = CLEAN.assign(**{name: ticks + 10**10, "odometer": odometer})
    assert read_content(table).sensors == [*SENSORS, "odometer"]


@pytest.mark.parametrize("minutes_per_row", [1, 5.8, 30])
def test_workbook_durations_are_the_clock_and_hidden_sheets_are_skipped(tmp_path, minutes_per_row):
    workbook = openpyxl.Workbook()
    hidden = workbook.create_sheet("lookup")
    hidden.sheet_state = "hidden"
    workbook.active.append(["elapsed", *SENSORS])
    for index, row in enumerate(CLEAN[SENSORS].to_numpy()):
        elapsed = datetime.timedelta(minutes=minutes_per_row * (index + 10 * (index >= GAP)))
        workbook.active.append([elapsed, *row])
    for index in range(2 * ROWS):
        hidden.append([index, index**2])
    workbook.save(tmp_path / "log.xlsx")
    log = fe.read_log(tmp_path / "log.xlsx")
    assert_clean(log, actions=False)
    assert log.schema.sampling.period == pytest.approx(60 * minutes_per_row)


@pytest.mark.parametrize("null_row", [0, 7])
def test_null_list_in_parquet_is_a_missing_row(tmp_path, null_row):
    expected = CLEAN[SENSORS].to_numpy(copy=True)
    lists = [None if index == null_row else list(row) for index, row in enumerate(expected)]
    pd.DataFrame({"state": lists}).to_parquet(path := tmp_path / "log.parquet")
    expected[null_row] = np.nan
    log = fe.read_log(path)
    np.testing.assert_array_equal(log.readings, expected)
    assert log.digest != hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def test_every_parquet_list_element_counts_against_size_limit(tmp_path, monkeypatch):
    table = pd.DataFrame({"state": [np.full(50, flow) for flow in CLEAN["flow"]]})
    table.to_parquet(tmp_path / "log.parquet", row_group_size=100)
    monkeypatch.setattr(formats, "MAX_BYTES", 8 * 50 * ROWS)
    assert len(fe.read_log(tmp_path / "log.parquet").sensors) == 50
    monkeypatch.setattr(formats, "MAX_BYTES", 8 * 50 * ROWS - 1)
    with pytest.raises(fe.Refused, match="exceeds the limit"):
        fe.read_log(tmp_path / "log.parquet")


def test_sparse_matlab_variable_is_read_as_dense(tmp_path):
    spikes = scipy.sparse.random_array((ROWS, 2), density=0.3, rng=0)
    scipy.io.savemat(path := tmp_path / "log.mat", {"x": CLEAN["flow"].to_numpy(), "s": spikes})
    log = fe.read_log(path)
    assert log.sensors == ["x", "s_0", "s_1"]
    np.testing.assert_array_equal(log.readings[:, 1:], spikes.toarray())
    assert fe.read_log(path, {"ignore": ["s"]}).sensors == ["x"]


def test_sparse_matlab_variable_counts_its_dense_size_against_limit(tmp_path):
    scipy.io.savemat(tmp_path / "log.mat", {"s": scipy.sparse.csc_array((10**7, 100))})
    with pytest.raises(fe.Refused, match="exceeds the limit"):
        fe.read_log(tmp_path / "log.mat")


def test_zstandard_file_is_decompressed_within_size_limit(read_content, monkeypatch):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    compressed = pyarrow.compress(to_csv().encode(), "zstd", asbytes=True)
    assert_clean(read_content(compressed, "log.csv.zst"))
    monkeypatch.setattr(formats, "MAX_BYTES", 8000)
    assert len(compressed) < 8000
    with pytest.raises(fe.Refused, match="exceeds the limit"):
        read_content(compressed, "log.csv.zst")
