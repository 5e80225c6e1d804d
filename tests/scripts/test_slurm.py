"""Tests marked `slurm` need a real cluster (`make test-slurm`). The others use fake programs."""

import os
import re
import subprocess
import time
from pathlib import Path

import fault_injection
import pytest
from fault_injection import FAULTY_WORLD, SMALL, read_csv_bytes

import frame_ecology
from frame_ecology.configs.composing import compose_grid
from frame_ecology.errors import Refused
from frame_ecology.scripts.integrations import slurm_queue
from frame_ecology.scripts.integrations.slurm import Shard, SubmittedRun

SLURM_SWEEP = ("run", "-m", "hydra/launcher=slurm", "hydra.launcher.cpus_per_task=1", "out=remote")
DETACH = "hydra.launcher.detach=true"
SBATCH = "+hydra.launcher.sbatch"


def run_program(*arguments):
    return subprocess.check_output(arguments, text=True)


def parse_job_id(output):
    return re.search(r"Slurm job (\d+)", output)[1]


def get_task_states(job_id):
    options = "--noheader", "--array", "--states=all", f"--jobs={job_id}", "--format=%T"
    return sorted(run_program("squeue", *options).split())


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slurm
def test_two_shards_write_the_same_records_as_a_local_sweep(cli):
    overrides = (*SMALL, "cycles=30", "ecology.bar_factor=1,1.5,2", "seed=range(1,9)")
    status, output = cli(*SLURM_SWEEP, *overrides)
    assert status == 0, output
    assert get_task_states(parse_job_id(output)) == ["COMPLETED"] * 2
    frame_ecology.run(*overrides, out="local")
    assert read_csv_bytes("remote") == read_csv_bytes("local")


@pytest.mark.slurm
def test_a_failed_run_fails_only_its_shard(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(fault_injection.__file__).parent), prepend=os.pathsep)
    status, output = cli(*SLURM_SWEEP, *FAULTY_WORLD, "+world.mood=raise,a,b,c")
    assert status == 1
    assert "1 of 4 runs failed: world.mood=raise seed=1" in output
    assert get_task_states(parse_job_id(output)) == ["COMPLETED", "FAILED"]


@pytest.mark.slurm
def test_a_preempted_shard_is_requeued_and_resumes(cli):
    overrides = ("world=knobs3", "cycles=1000", "seed=1,2", "checkpoint_seconds=0.2")
    status, output = cli(*SLURM_SWEEP, *overrides, DETACH, "hydra.launcher.shards=1")
    assert status == 0
    job_id = parse_job_id(output)
    wait_until(lambda: list(Path("remote").rglob("population.safetensors")))
    for signal_name in "TERM", "USR2":  # the signals that Slurm sends on pre-emption
        run_program("scancel", f"--signal={signal_name}", job_id)
    wait_until(lambda: "Restarts=1" in run_program("scontrol", "show", "job", job_id))
    assert 0 < frame_ecology.load("remote")[0].result["cycles"] < 1000
    wait_until(lambda: get_task_states(job_id) == ["COMPLETED"])
    frame_ecology.run(*overrides[:-1], out="local")
    assert read_csv_bytes("remote") == read_csv_bytes("local")
    assert Path("remote/figures/population.png").exists()


@pytest.mark.slurm
def test_a_queued_gpu_sweep_reserves_its_directory(cli):
    overrides = "seed=1,2", "device=cuda", DETACH, f"{SBATCH}.hold=true"
    status, output = cli(*SLURM_SWEEP, *SMALL, *overrides)
    assert status == 0, output
    status, message = cli("run", *SMALL, "out=remote")
    run_program("scancel", parse_job_id(output))
    assert status == 2
    assert f"in use by Slurm job {parse_job_id(output)}" in message


@pytest.mark.slurm
def test_an_sbatch_error_is_reported_in_one_line(cli):
    status, output = cli(*SLURM_SWEEP, *SMALL, "hydra.launcher.partition=nowhere")
    assert (status, output.count("\n")) == (2, 1)
    assert "invalid partition" in output.lower()


def test_a_shard_refuses_runs_that_changed_after_submission(tmp_path):
    [job] = compose_grid([*SMALL, f"out={tmp_path}"])
    with pytest.raises(Refused, match="changed after"):
        Shard([SubmittedRun(job.settings.to_dict(), job.keys, "0123456789ab-seed1")], [])()
    assert not (tmp_path / "runs").exists()


@pytest.fixture
def install_program(tmp_path, monkeypatch):
    """Put fake Slurm programs on PATH, and return a function that replaces one."""

    def install(name, script):
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    (tmp_path / "bin").mkdir()
    install("sbatch", 'cat "$1" > script.txt; env > env.txt; echo "Submitted batch job 7"')
    install("srun", "true")
    install("squeue", "true")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    monkeypatch.setattr(slurm_queue, "MIN_POLL_SECONDS", 0.001)
    monkeypatch.setattr("frame_ecology.scripts.summary.update_figures", lambda *_: [])
    return install


@pytest.fixture
def submit(cli, install_program):
    """Return a function that submits a sweep and returns sbatch's options and environment."""

    def submit_sweep(*overrides):
        status, output = cli(*SLURM_SWEEP, *SMALL, DETACH, *overrides)
        assert status == 0, output
        options = re.findall(r"#SBATCH (\S+)", Path("script.txt").read_text())
        return options, Path("env.txt").read_text()

    return submit_sweep


def test_a_disabled_flag_is_omitted_from_the_batch_script(submit):
    values = "exclusive=false", "hold=true", "requeue=false", "nice=0"
    options, _ = submit(*(f"{SBATCH}.{value}" for value in values))
    assert {"--hold", "--no-requeue", "--nice=0"} <= set(options)
    assert not [option for option in options if option.startswith(("--exclusive", "--requeue"))]


def test_shards_inherit_the_cluster_but_not_the_resources_of_a_parent_job(submit, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "99")
    monkeypatch.setenv("SLURM_CONF", "own.conf")
    monkeypatch.setenv("SBATCH_ACCOUNT", "default")
    _, environment = submit()
    assert "SLURM_MEM_PER_CPU" not in environment
    assert {"SLURM_CONF=own.conf", "SBATCH_ACCOUNT=default"} <= set(environment.splitlines())
    assert os.environ["SLURM_MEM_PER_CPU"] == "99"


def test_environment_variables_do_not_override_explicit_options(submit, monkeypatch):
    """According to sbatch(1), each of these variables overrides the batch script."""
    for name in "PARTITION", "ACCOUNT", "QOS", "RESERVATION", "CLUSTERS", "TIMELIMIT", "JOB_NAME":
        monkeypatch.setenv(f"SBATCH_{name}", "inherited")
    monkeypatch.setenv("SLURM_CLUSTERS", "inherited")
    values = "account=a", "qos=q", "reserv=r", "cluster=c"  # sbatch accepts abbreviations.
    options, environment = submit(
        "hydra.launcher.partition=p", *(f"{SBATCH}.{value}" for value in values)
    )
    expected = {"--partition=p", "--account=a", "--qos=q", "--reservation=r", "--clusters=c"}
    assert expected <= set(options)
    assert "=inherited" not in environment


def test_sbatch_options_replace_the_launchers_values(submit, install_program, cli):
    options, _ = submit(f"{SBATCH}.job-name=mine", f"{SBATCH}.cpus-per-task=3")
    replaced = [option for option in options if option.startswith(("--job-name", "--cpus"))]
    assert replaced == ["--cpus-per-task=3", "--job-name=mine"]
    assert re.search(r"srun .*--cpus-per-task=3", Path("script.txt").read_text())
    install_program("squeue", 'case "$*" in *--name=mine*) echo 6; echo 7;; esac')
    assert "in use by Slurm job 7" in cli("run", *SMALL, "out=remote")[1]


@pytest.mark.parametrize("variable", [None, "SBATCH_CLUSTERS", "SLURM_CLUSTERS"])
def test_squeue_and_scancel_use_the_cluster_of_the_submission(
    variable, submit, install_program, cli, monkeypatch
):
    with monkeypatch.context() as patch:
        if variable:
            patch.setenv(variable, "west")
        submit(*([] if variable else [f"{SBATCH}.clusters=west"]))
    monkeypatch.setenv("SQUEUE_PARTITION", "other")
    list_job = 'echo "CLUSTER: west"; [ -n "$SQUEUE_PARTITION" ] || echo 7'
    install_program("squeue", f'case "$*" in *--clusters=west*) {list_job};; esac')
    status, output = cli("run", *SMALL, "out=remote")
    assert status == 2
    assert re.search(r"in use by Slurm job 7.*`scancel --clusters=west --name=\S+ 7`", output)

    install_program("squeue", 'echo "CLUSTER: west"')
    assert cli("run", *SMALL, "out=remote")[0] == 0


@pytest.mark.parametrize(
    ("script", "expected"),
    [("echo 'no controller' >&2; exit 1", "no controller"), ("exec sleep 60", "timed out")],
)
def test_persistent_squeue_failure_stops_polling_and_keeps_directory_reserved(
    script, expected, install_program, cli, monkeypatch
):
    if expected == "timed out":
        monkeypatch.setattr(slurm_queue, "SQUEUE_TIMEOUT_SECONDS", 0.01)
    install_program("squeue", script)
    status, output = cli(*SLURM_SWEEP, *SMALL)
    assert status == 1
    assert expected in output and "`scancel 7`" in output
    status, output = cli(*SLURM_SWEEP, *SMALL)
    assert (status, "may be in use by Slurm job 7" in output) == (2, True)


def test_polling_continues_after_intermittent_squeue_failures(install_program, cli):
    """Every other call fails, and the job is listed for the first 30 calls."""
    script = "echo >> calls; n=$(wc -l < calls); [ $((n % 2)) = 0 ] || exit 1"
    install_program("squeue", f"{script}; [ $n -gt 30 ] || echo 7")
    cli(*SLURM_SWEEP, *SMALL)
    assert len(Path("calls").read_text()) == 32
