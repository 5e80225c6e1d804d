"""Runs `discover` on public datasets of real systems, and evaluates the claims about them.

    python -m frame_ecology.experiments.real_systems RECORDS OUT [NAME ...]

The datasets are not distributed with the package. RECORDS has one directory per dataset, with the
files as published.
"""

import argparse
import json
import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io

from frame_ecology.analysis.discovery import Discovery, discover
from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.experiments import external_baselines
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.learners.winner import Winner
from frame_ecology.worlds.logs.dataframe_store import store_dataframes

SEEDS = range(201, 206)  # These evaluation seeds are disjoint from those used in development.
MAX_CPU_SECONDS = 600  # Equals five minutes of wall-clock time on two cores.


class System(NamedTuple):
    """A dataset and its goals. Columns whose names start with "u" are controls."""

    # Returns the training table, followed by the test table if the dataset has one.
    load_tables: Callable[[Path], list[pd.DataFrame]]
    true_dim: int | None
    # The RMSE limit in the data's units; if None, the limit is the linear model's RMSE.
    max_rmse: float | None = None


def _build_siso_table(control: Any, observation: Any) -> pd.DataFrame:
    return pd.DataFrame({"u": np.ravel(control), "y": np.ravel(observation)})


def load_silverbox(directory: Path) -> list[pd.DataFrame]:
    multisine = pd.read_csv(directory / "silverbox/SNLS80mV.csv")[40_650:127_400]
    table = _build_siso_table(multisine["V1"], multisine["V2"])
    split_index = len(table) * 3 // 4
    return [table[:split_index], table[split_index:]]


def load_tanks(directory: Path) -> list[pd.DataFrame]:
    table = pd.read_csv(directory / "cascaded_tanks/dataBenchmark.csv")
    return [_build_siso_table(table[f"u{split}"], table[f"y{split}"]) for split in ("Est", "Val")]


def load_wiener_hammerstein(directory: Path) -> list[pd.DataFrame]:
    def load_split(name: str) -> pd.DataFrame:
        files = (directory / f"wiener_hammerstein/{side}_{name}.txt" for side in "XY")
        return _build_siso_table(*map(pd.read_csv, files))

    return [load_split("train")[5200:], load_split("validation")[5200:80_000]]


def load_emps(directory: Path) -> list[pd.DataFrame]:
    files = (
        scipy.io.loadmat(directory / f"emps/DATA_EMPS{suffix}.mat") for suffix in ("", "_PULSES")
    )
    return [_build_siso_table(file["vir"], file["qm"]) for file in files]


def load_stirred_tank(directory: Path) -> list[pd.DataFrame]:
    values = np.loadtxt(directory / "daisy_cstr/cstr.dat")[:, 1:]
    table = pd.DataFrame(values, columns=["u", "concentration", "temperature"])
    return [table[:5000], table[5000:]]


def load_double_pendulum(directory: Path) -> list[pd.DataFrame]:
    name = "double_pendulum_multiarm/DoublePendulumDataForParameterEstimation.mat"
    file = scipy.io.loadmat(directory / name)
    return [
        pd.concat(
            pd.DataFrame({"episode": index, "first": angles[0], "second": angles[1]})
            for index, angles in enumerate(file[split].ravel())
        )
        for split in ("Y_id", "Y_vad")
    ]


def load_glass_furnace(directory: Path) -> list[pd.DataFrame]:
    values = np.loadtxt(directory / "daisy_glassfurnace/glassfurnace.dat")[:, 1:]
    return [pd.DataFrame(values, columns=["u1", "u2", "u3", *(f"y{i}" for i in range(1, 7))])]


def load_tennessee_eastman(directory: Path) -> list[pd.DataFrame]:
    names = [*(f"y{i}" for i in range(1, 42)), *(f"u{i}" for i in range(1, 12))]
    log, test = (
        np.loadtxt(directory / f"tennessee_eastman/d00{suffix}.dat") for suffix in ("", "_te")
    )
    return [pd.DataFrame(values, columns=names) for values in (log.T, test)]


SYSTEMS = {
    "silverbox": System(load_silverbox, 2, 0.33e-3),
    "tanks": System(load_tanks, 2, 0.30),
    "wiener_hammerstein": System(load_wiener_hammerstein, 6, 0.40e-3),
    "emps": System(load_emps, 2, 4.6e-3),
    "stirred_tank": System(load_stirred_tank, 2),
    "double_pendulum": System(load_double_pendulum, 4),
    "glass_furnace": System(load_glass_furnace, None),
    "tennessee_eastman": System(load_tennessee_eastman, None),
}


def build_claims(name: str, system: System, tools: Collection[str] = ()) -> list[Claim]:
    """The claims' table has one row, since `discover` already aggregates the five seeds."""
    _, true_dim, max_rmse = system
    conditions = {
        "size": (f"size == {true_dim or 0}", f"The size is {true_dim or 'withheld'}."),
        "time": (f"seconds <= {MAX_CPU_SECONDS}", f"It takes at most {MAX_CPU_SECONDS} s of CPU."),
    }
    if max_rmse:
        conditions["error"] = f"rmse <= {max_rmse}", f"The free run's RMSE is at most {max_rmse}."
        for tool in tools:
            statement = f"One run is as exact as {tool} is with twice the CPU time."
            conditions[tool] = f"one_rmse <= {tool}_rmse", statement
    elif true_dim:
        conditions["error"] = "share < linear_share", "The free run beats the linear model's."
    return [
        Claim(f"{name}-{topic}", statement, [Check("share", expression, least=1)])
        for topic, (expression, statement) in conditions.items()
    ]


def measure_system(
    system: System, data_directory: Path, output_directory: Path, interpreters: dict[str, str]
) -> dict[str, Any]:
    """The first seed runs alone, since its CPU time sets the external tools' time limit."""
    log, *tests = system.load_tables(data_directory)
    settings: dict[str, Any] = {"world.test": tests[0]} if tests else {}
    if controls := [name for name in log.columns if name.startswith("u")]:
        settings["world.controls"] = controls

    def time_discovery(seeds: range) -> tuple[Discovery, float]:
        start_time = time.process_time()
        overrides = store_dataframes([settings, {"seed": seeds}])
        discovery = discover(store_dataframes(log), overrides, output_directory, quiet=True)
        return discovery, time.process_time() - start_time

    _, one_seconds = time_discovery(SEEDS[:1])
    discovery, remaining_seconds = time_discovery(SEEDS)
    errors = discovery.free_run.groupby("model")[["rmse", "share"]].mean()
    row = {
        "size": discovery.size or 0,
        "sizes": " ".join(map(str, discovery.seeds["size"])),
        "rmse": errors.at["winner", "rmse"],
        "share": errors.at["winner", "share"],
        "linear_rmse": errors.at["linear", "rmse"],
        "linear_share": errors.at["linear", "share"],
        "seconds": one_seconds + remaining_seconds,
        "verdict": discovery.verdict,
    }
    if not system.max_rmse:
        return row
    (test,) = tests

    def compute_test_rmse(winner: Winner) -> float:
        """Run free through the whole test table; `discover` re-encodes after 20,000 rows."""
        predictions = winner.simulate(test, external_baselines.BURN_IN_ROWS)[:, 0].numpy()
        return external_baselines.compute_rmse(predictions, test["y"].values)

    seed_errors = [compute_test_rmse(load_winner(run)) for run in discovery.runs]
    row |= {
        "rmse": compute_test_rmse(discovery.winner),
        "least_rmse": min(seed_errors),
        "most_rmse": max(seed_errors),
        "one_rmse": seed_errors[0],
        "one_seconds": one_seconds,
    }
    data_path = output_directory / "external_baselines.npz"
    np.savez(data_path, u=log["u"], y=log["y"], u_test=test["u"], y_test=test["y"])
    for tool, python in interpreters.items():
        result_path = output_directory / f"{tool}.json"
        arguments = map(str, (tool, data_path, system.true_dim, 2 * one_seconds, result_path))
        command = [python, "-P", external_baselines.__file__, *arguments]
        subprocess.run(command, check=True, capture_output=True)
        measurements = json.loads(result_path.read_text())
        row |= {f"{tool}_{key}": value for key, value in measurements.items()}
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("records", type=Path)
    parser.add_argument("out", type=Path, help="a new directory, since reused runs are not timed")
    parser.add_argument("names", nargs="*", help=", ".join(SYSTEMS))
    for tool in external_baselines.TOOLS:
        flag = f"--{tool.replace('_', '-')}"
        parser.add_argument(flag, metavar="PYTHON", help="the interpreter that has this tool")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SYSTEMS):
        parser.error(f"unknown dataset {unknown.pop()!r}; choose from {', '.join(SYSTEMS)}")
    interpreters = {
        tool: python for tool in external_baselines.TOOLS if (python := getattr(options, tool))
    }
    for name in options.names or SYSTEMS:
        output_directory = options.out / name
        row = measure_system(SYSTEMS[name], options.records, output_directory, interpreters)
        table, claims = pd.DataFrame([row]), build_claims(name, SYSTEMS[name], interpreters)
        rows = pd.DataFrame(claim.evaluate_table(table) for claim in claims)
        table.to_csv(output_directory / "measured.csv", index=False)
        rows.to_csv(output_directory / "claims.csv", index=False)
        print(table.T.to_string(header=False))
        print(rows[["claim", "statement", "verdict"]].to_string(index=False), flush=True)


if __name__ == "__main__":
    main()
