"""The guide and the notebook run at a reduced size, and the manual's links resolve."""

import re
import shlex
import sys
import types
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]


def reduce_run_size(text):
    return text.replace("cycles=100", "cycles=10").replace("range(1,5)", "range(1,3)")


@pytest.mark.long
def test_guide_commands_and_snippets_run(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := types.ModuleType("__main__"))
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.S)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, block in blocks:
        if language == "python":
            exec(reduce_run_size(block), vars(notebook))
            continue
        for line in reduce_run_size(block).splitlines():
            program, *arguments = shlex.split(line, comments=True)
            size_overrides = ["seed=1,2", "cycles=2"] if arguments[0] == "discover" else []
            status, cli_output = cli(*arguments, *size_overrides)
            assert (program, status) == ("frame-ecology", 0), cli_output
    assert set(notebook.runs.summary.status) == {"done"}
    assert "\nverdict: " in cli_output
    assert Path("curves.pdf").exists() and Path("mine.png").exists()


@pytest.mark.long
def test_tutorial_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    notebook.cells[1].source += "\nSEEDS, CYCLES = range(1, 3), 6"
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert "sin heading: R²" in outputs[-1].text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_exist(page):
    for link in re.findall(r"]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], link
