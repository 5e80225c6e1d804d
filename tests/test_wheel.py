import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import frame_ecology

ROOT = Path(__file__).parents[1]


@pytest.mark.long
def test_wheel_contains_every_module_and_runs_outside_checkout(tmp_path):
    build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT]
    subprocess.run(build, check=True)
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)

    package = Path(frame_ecology.__file__).parent
    subpackages = [path for path in package.iterdir() if path.is_symlink()]
    files = [
        *package.glob("*.py"),
        *(file for subpackage in subpackages for file in subpackage.rglob("*.*")),
    ]
    expected = {file.relative_to(package) for file in files if file.suffix != ".pyc"}
    expected = {file for file in expected if "__pycache__" not in file.parts}
    assert [file for file in expected if not (site / "frame_ecology" / file).exists()] == []

    sweep = ["run", "-m", "world=knobs3", "seed=1,2", "cycles=2", "out=out"]
    subprocess.run([sys.executable, "-m", "frame_ecology", *sweep], cwd=site, check=True)
    assert (site / "out" / "summary.csv").read_text().count("done") == 2
    print_location = [sys.executable, "-c", "import frame_ecology; print(frame_ecology.__file__)"]
    assert subprocess.check_output(print_location, cwd=site, text=True).startswith(str(site))
