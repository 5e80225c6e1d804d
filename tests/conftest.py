import os

import pytest
import torch
from hypothesis import settings

from frame_ecology.scripts.main import run_command

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
torch.set_num_threads(1)
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command in `tmp_path`, and returns its status and output."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        status = run_command([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    return run_cli


@pytest.fixture(autouse=True)
def require_test_cluster(request):
    """Without this, selecting a `slurm` test would submit jobs to the machine's real cluster."""
    if request.node.get_closest_marker("slurm") and "CLUSTER_DIRECTORY" not in os.environ:
        pytest.skip("needs the private cluster of `make test-slurm`")
