"""One module per study. For example, `fair_judge.py` defines the study `fair-judge`."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from frame_ecology.experiments.reproduction.study import Study


def list_study_names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load_study(name: str) -> "Study":
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").STUDY
