"""The digest of user code follows its behaviour, not its formatting or Python's version."""

import importlib
import sys

import pytest

from frame_ecology.user_code import inspect_user_code

SOURCE = '''
import dataclasses
import math
import frame_ecology as fe

@dataclasses.dataclass
class Weights:
    scale: float = 0.5

def compute_penalty(sizes: list[int]) -> list[float]:
    return [math.log(size) * Weights().scale for size in sizes]

class Penalised(fe.Judge):
    """Adds a penalty."""

    offset: float = 0.25

    def scores(self, averages, knobs):
        return super().scores(averages, knobs) + compute_penalty(knobs) + self.offset
'''


@pytest.fixture
def import_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_and_import(source, name="user_module", should_import=True):
        (tmp_path / f"{name}.py").write_text(source)
        monkeypatch.delitem(sys.modules, name, raising=False)
        importlib.invalidate_caches()
        return importlib.import_module(name) if should_import else None

    yield write_and_import
    for name in "user_module", "user_constants":
        sys.modules.pop(name, None)


def test_digest_is_pinned_across_python_versions(import_source):
    """The value was computed on Python 3.13. If it changes, stored runs cannot be extended."""
    assert inspect_user_code(import_source(SOURCE).Penalised).digest == "971db5d80a714ed7"


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("import math\n", "import math\nimport os\n\n# A comment.\n", True),
        ("Adds a penalty.", "Another\n    docstring.", True),
        ("+ self.offset", "+ (\n self.offset\n)", True),
        ("sizes: list[int]", "sizes: list", True),
        ("math.log", "math.sqrt", False),
        ("0.5", "0.6", False),
        ("0.25", "0.3", False),
        ("+ self.offset", "- self.offset", False),
    ],
)
def test_digest_changes_only_with_behaviour(old, new, is_same, import_source):
    first = inspect_user_code(import_source(SOURCE).Penalised).digest
    second = inspect_user_code(import_source(SOURCE.replace(old, new)).Penalised).digest
    assert (first == second) == is_same


def test_edit_on_disk_is_not_attributed_to_loaded_class(import_source, tmp_path):
    loaded = import_source(SOURCE.replace("math.log", "math.exp"))
    edited_source = SOURCE.replace("math.log", "math.sqrt")
    (tmp_path / "user_module.py").write_text(edited_source)
    digest = inspect_user_code(loaded.Penalised).digest
    assert digest != inspect_user_code(import_source(edited_source).Penalised).digest


@pytest.mark.skipif(sys.version_info < (3, 15), reason="lazy imports need Python 3.15")
@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("lazy import user_constants", "user_constants.FEE"),
        ("lazy from user_constants import FEE", "FEE"),
    ],
)
def test_edit_behind_lazy_import_changes_digest(statement, expression, import_source):
    digests = []
    for fee in 1, 1, 22:
        import_source(f"FEE = {fee}", "user_constants", should_import=False)
        module = import_source(f"{statement}\ndef get_fee(): return {expression}")
        digests.append(inspect_user_code(module.get_fee).digest)
    assert digests[0] == digests[1] != digests[2]
