import ast
from pathlib import Path

import frame_ecology as fe

PACKAGE_DIRECTORY = Path(fe.__file__).parent


def test_every_lazy_module_is_imported_by_the_file_that_lists_it():
    """After a module is renamed, a stale entry would silently make its import eager."""
    stale_entries, file_count = [], 0
    for directory, _, names in PACKAGE_DIRECTORY.walk(follow_symlinks=True):
        for path in (directory / name for name in names if name.endswith(".py")):
            statements = ast.parse(path.read_text()).body
            imported = {node.module for node in statements if isinstance(node, ast.ImportFrom)}
            imports = [node for node in statements if isinstance(node, ast.Import)]
            imported |= {alias.name for node in imports for alias in node.names}
            for node in statements:
                if ast.unparse(node).startswith("__lazy_modules__"):
                    file_count += 1
                    listed = ast.literal_eval(node.value)
                    stale_entries += [(path.name, name) for name in listed if name not in imported]
    assert file_count and not stale_entries


def test_every_public_name_is_defined_in_the_package():
    assert all(getattr(fe, name).__module__.startswith("frame_ecology.") for name in fe.__all__)
