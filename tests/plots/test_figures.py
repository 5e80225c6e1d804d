import shutil
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image

import frame_ecology as fe
from frame_ecology import run
from frame_ecology.plots import figures, panels, saving, spreads
from frame_ecology.plots.curves import CurveOptions, draw_curves
from frame_ecology.plots.heatmap import draw_heatmap
from frame_ecology.plots.lifetimes import draw_lifetimes
from frame_ecology.plots.panels import Arrangement
from frame_ecology.records.sweep import load

SMALL = "world=knobs3", "schedule.warm_up=2", "schedule.episodes=1", "cycles=8"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    out = tmp_path_factory.mktemp("grid")
    run(*SMALL, "ecology.cap=5,200", "judge.window=2,all", "seed=1,2,3", out=out, quiet=True)
    return out


@pytest.fixture
def saved_figures(monkeypatch):
    """Collect a command's figures by name, instead of saving them."""
    figures_by_name = {}

    def save(figure, stem, formats):
        figures_by_name[stem.name] = figure
        return stem

    monkeypatch.setattr(saving, "save_figure", save)
    return figures_by_name


def get_titles(figure):
    return [axes.get_title() for axes in figure.axes if axes.get_visible()]


@pytest.mark.parametrize(
    "arrangement",
    [
        Arrangement(),
        Arrangement(rows="ecology.cap"),
        Arrangement(colour="judge.window"),
        Arrangement(columns="world"),
        Arrangement(overlay=True),
        Arrangement(rows="judge.window", overlay=True),
    ],
)
def test_runs_with_different_settings_are_not_aggregated(grid, arrangement):
    panel_axes = draw_curves(load(grid), "mature", CurveOptions(arrangement))
    styles = [
        (axes, line.get_color(), line.get_linestyle()) for axes in panel_axes for line in axes.lines
    ]
    assert len(styles) == len(set(styles)) == 4
    for group in panels.group_records(load(grid), arrangement):
        assert len({record.info["setting"] for record in group.records}) == 1


def test_values_with_a_long_common_suffix_get_distinct_labels(tmp_path):
    cycles = ",".join(map(str, range(100, 110)))
    sweep = run(*SMALL, f"world.shift_at=[1,{cycles}],[2,{cycles}]", out=tmp_path, quiet=True)
    first, second = draw_curves(sweep, "population", CurveOptions())
    assert first.get_title() != second.get_title()
    (axes,) = draw_curves(sweep, "population", CurveOptions(Arrangement(overlay=True)))
    assert len({text.get_text() for text in axes.get_legend().texts} - {"the world shifts"}) == 2
    assert sweep.table()["world shift at"].nunique() == 2


@pytest.mark.parametrize(("seed_count", "coverage"), [(2, "50%"), (3, "75%")])
def test_caption_states_coverage_of_band(grid, seed_count, coverage):
    sweep = load(grid).where({"seed": [1, 2, 3][:seed_count]})
    axes = draw_curves(sweep, "population", CurveOptions(Arrangement(overlay=True), bands=True))[0]
    assert axes.get_legend().get_title().get_text().endswith(f"{seed_count} seeds, {coverage} band")


def test_caption_states_range_of_coverages_for_unequal_seed_counts():
    assert spreads.describe_bands([1, 4, 8]) == "bands of 87.5% to 99.2%"


def test_heatmap_pairs_exam_error_with_winner_dimension(grid):
    panel_titles = get_titles(draw_heatmap(load(grid), CurveOptions()))
    assert {"winner size", "exam error"} <= set(panel_titles)
    assert not any("best" in title for title in panel_titles)


def test_curves_show_seeds_median_and_nearby_cap(grid):
    for cap, marks in (5, [[5, 5]]), (200, []):
        sweep = load(grid).where({"ecology.cap": [cap], "judge.window": [2]})
        seeds = [pd.read_csv(record.path / "cycles.csv")["population"].tolist() for record in sweep]
        (axes,) = draw_curves(sweep, "population", CurveOptions())
        assert [line[:, 1].tolist() for line in axes.collections[0].get_segments()] == seeds
        assert [list(line.get_ydata()) for line in axes.lines] == [
            np.sort(seeds, 0)[1].tolist(),
            *marks,
        ]


def test_median_curve_is_truncated_to_shortest_run(grid):
    sweep = load(grid).where({"ecology.cap": [200], "judge.window": [2]})
    sweep[0].cycles = sweep[0].cycles[:5]
    (axes,) = draw_curves(sweep, "population", CurveOptions())
    assert np.isfinite(axes.lines[0].get_ydata()).sum() == 5
    assert axes.get_xlim()[1] >= 8


def test_heatmap_cells_match_summary_medians(grid):
    medians = pd.read_csv(grid / "summary.csv").pivot_table(
        "exam_error", "judge.window", "ecology.cap", "median"
    )
    for arrangement, expected in (
        (Arrangement(), medians),
        (Arrangement(rows="ecology.cap"), medians.T),
    ):
        axes = draw_heatmap(load(grid), CurveOptions(arrangement)).axes[3]
        assert (
            axes.get_xlabel() == {"ecology.cap": "cap", "judge.window": "K"}[expected.columns.name]
        )
        assert np.allclose(axes.collections[0].get_array(), expected)


def test_heatmap_has_colour_bars_and_anchored_proportion(grid):
    sweep = load(grid)
    for record in sweep:
        record.result["anchored"] = record.settings["seed"] == 1 or record is sweep[1]
    meshes = [axes.collections[0] for axes in draw_heatmap(sweep, CurveOptions()).axes[:4]]
    assert all(mesh.colorbar for mesh in meshes)
    assert np.allclose(3 * meshes[2].get_array(), [[2, 1], [1, 1]])


def test_lifetimes_match_cycles_csv(grid):
    for record in load(grid).where({"ecology.cap": [200]}):
        (axes,) = draw_lifetimes(record).axes
        young, mature = (np.reshape(lines.get_segments(), (-1, 2, 2)) for lines in axes.collections)
        assert list(young[:, 0, 1].round()) == list(record.frames.sort_values("frame")["size"])
        for cycle, count in record.cycles[["cycle", "mature"]].to_numpy()[:-1]:
            assert ((mature[:, 0, 0] <= cycle) & (cycle < mature[:, 1, 0])).sum() == count
        assert axes.lines[0].get_ydata()[0].round() == record.result["best_dim"]
        assert (axes.figure.legends[0].texts[-1].get_text() == "anchor") == record.result[
            "anchored"
        ]


def test_sweep_draws_default_figures_and_plot_command_draws_all_figures(cli, grid, saved_figures):
    figures.update_figures(load(grid), grid)
    assert list(saved_figures) == ["population", "mature", "best_dim", "heat_map"]
    assert cli("plot", grid)[0] == 0
    assert list(saved_figures)[4:] == ["score", "life_lines"]
    sweep, (score, bar) = load(grid), saved_figures["score"].axes[0].lines
    for line, column in (score, "best_score"), (bar, "bar"):
        assert np.allclose(
            line.get_ydata(), np.median([record.cycles[column] for record in sweep.records[:3]], 0)
        )


def test_heatmap_is_drawn_when_panel_limit_is_exceeded(cli, grid, saved_figures, monkeypatch):
    monkeypatch.setattr(panels, "MAX_PANELS", 1)
    assert "no curves" in cli("plot", grid)[1]
    assert list(saved_figures) == ["heat_map", "life_lines"]
    assert cli("plot", grid, "--where", "judge.window=2")[0] == 2


def test_where_filters_runs_from_several_directories(cli, grid, saved_figures):
    run(*SMALL, "ecology.cap=7", "judge.window=all", "seed=2", out="other", quiet=True)
    assert (
        cli("plot", grid, "other", grid, "--where", "judge.window=all", "--where", "seed=2,3")[0]
        == 0
    )
    assert get_titles(saved_figures["mature"]) == [f"cap = {cap}" for cap in (5, 7, 200)]
    assert [
        sum(len(collection.get_segments()) for collection in axes.collections)
        for axes in saved_figures["mature"].axes
    ] == [2, 0, 2]


def test_each_figure_is_saved_as_png_and_pdf(cli, grid, tmp_path):
    status, output = cli("plot", load(grid)[0].path, "--out", "here")
    assert (status, len(output.split())) == (0, 5)
    for path in map(tmp_path.joinpath, output.split()):
        with Image.open(path) as image:
            assert np.ptp(image) > 0
        assert path.with_suffix(".pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--where", "seed=9"], "no run has seed=9"),
        (["--where", "seed"], "KEY=VALUE"),
        (["--where", "seed=interval(1,2)"], "list the values"),
        (["--rows", "window"], "window is not a setting"),
        (["--rows", "seed", "--columns", "seed"], "omit rows or columns"),
        (["--y", "size"], "choose from population"),
        (["--size", "3"], "inches"),
        (["--size", "3,0"], "inches"),
        (["--format", "jpg"], "png, pdf, svg"),
        (["--label", "window=K"], "neither a key nor a column"),
        (["--ylabel", "alive"], "--y COLUMN"),
    ],
)
def test_invalid_option_gives_one_line_error(cli, grid, saved_figures, arguments, cause):
    status, output = cli("plot", grid, *arguments)
    assert (status, output.count("\n"), saved_figures) == (2, 1, {})
    assert cause in output


@pytest.fixture
def blank_figures(monkeypatch):
    """Save an empty figure in place of each real one, for speed."""
    save = saving.save_figure
    monkeypatch.setattr(saving, "save_figure", lambda _, *args: save(Figure((1, 1)), *args))


@pytest.mark.parametrize("name", ["score.png", "heat_map.pdf"])
def test_plot_overwrites_only_files_with_signature(cli, grid, blank_figures, name):
    Path(name).write_text("mine")
    status, output = cli("plot", load(grid)[0].path, "--out", ".")
    assert (status, name in output) == (2, True)
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]
    Path(name).unlink()
    arguments = "plot", load(grid)[0].path, "--out", ".", "--format", "png,pdf,svg"
    assert [cli(*arguments)[0] for _ in range(2)] == [0, 0]


def test_filtered_plot_writes_to_subdirectory(cli, grid, blank_figures):
    figures_directory = shutil.copytree(grid, Path("a")) / "figures"
    figures_directory.mkdir(exist_ok=True)
    (figures_directory / "population.png").write_text("of the whole sweep")
    assert "figures/seed=1/population.png" in cli("plot", "a", "--where", "seed=1")[1]
    assert f"figures/with_{grid.name}/population.png" in cli("plot", "a", grid)[1]
    assert (figures_directory / "population.png").read_text() == "of the whole sweep"


def test_outdated_standard_figures_are_deleted(grid, tmp_path, blank_figures):
    for name in "heat_map.png", "heat_map.pdf", "score.png", "mine.png":
        (tmp_path / name).write_text("old")
    figures.update_figures(load(grid).where({"judge.window": [2]}), tmp_path)
    assert not list(tmp_path.glob("heat_map*"))
    assert [path.name for path in tmp_path.iterdir() if not saving.has_signature(path)] == [
        "mine.png"
    ]
    assert saving.has_signature(tmp_path / "score.png")


def test_single_column_plot_applies_labels_and_size(cli, grid, saved_figures):
    labels = "--label", "judge.window=window", "--ylabel", "births", "--title", "T"
    arguments = "--y", "born", "--bands", "--colour", "judge.window", "--size", "3.4,2"
    assert cli("plot", grid, *arguments, *labels)[0] == 0
    (figure,) = saved_figures.values()
    assert (figure.axes[0].get_ylabel(), figure.get_suptitle()) == ("births", "T")
    assert [text.get_text() for text in figure.legends[0].texts] == ["window = 2", "window = all"]
    assert list(figure.get_size_inches()) == [3.4, 2]


def test_plot_uses_given_axes_and_rc_params(grid):
    runs = load(grid).where({"ecology.cap": [200]})
    with mpl.rc_context({"axes.prop_cycle": "cycler(color='gmc')", "lines.linewidth": 4}):
        axes = Figure().subplots()
        assert fe.plot(runs, y="best_score", colour="judge.window", bands=True, ax=axes) is axes
    assert [(line.get_color(), line.get_linewidth()) for line in axes.lines] == [("g", 4), ("m", 4)]
    assert [text.get_text() for text in axes.get_legend().texts] == ["K = 2", "K = all"]
    seeds = np.array([record.cycles["best_score"] for record in runs.records[:3]])
    assert np.allclose(axes.lines[0].get_ydata(), np.median(seeds, 0))
    # With three seeds, the band is their range.
    corners = axes.collections[0].get_paths()[0].vertices
    assert set(corners[:, 1]) == {*seeds.min(0), *seeds.max(0)}


def test_sparse_metric_is_drawn_where_it_has_values(grid, tmp_path):
    runs = load(grid)
    for record in runs.records[:3]:
        record.cycles["my_$metric$"] = record.cycles["cycle"].where(lambda cycle: cycle % 4 == 0)
    axes = fe.plot(runs, y="my_$metric$", xlabel="$t$", out=tmp_path / "own.v2.svg")
    pyplot.close(axes.figure)
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[4, 4], [8, 8]]]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("$t$", r"my \$metric\$")
    assert (tmp_path / "own.v2.svg").read_text().startswith("<?xml")
