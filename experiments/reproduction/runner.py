"""Runs one study, and writes its table, figure and result to `studies/`."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from frame_ecology.configs.composing import compose
from frame_ecology.experiments.reproduction.claims import Claim
from frame_ecology.experiments.reproduction.study import Lab, Study
from frame_ecology.frames import get_backend_class, select_devices
from frame_ecology.plots.saving import save_figure
from frame_ecology.plots.style import apply_style
from frame_ecology.records.files import translate_read_errors, write_atomically
from frame_ecology.sweeps.provenance import describe_hardware, describe_software
from frame_ecology.sweeps.torch_settings import use_deterministic_settings


@dataclass(frozen=True)
class Origin:
    command: str
    commit: str
    versions: str
    hardware: str


@dataclass(frozen=True)
class StudyResult:
    """The contents of `studies/NAME.json`."""

    name: str
    stem: str  # The output files' stem: the study's name, with a suffix under `--tiny`.
    title: str
    text: str
    place: int
    claims: list[dict[str, str]]  # The study's rows of `claims.csv`.
    seconds: int
    origin: Origin

    @classmethod
    def from_file(cls, path: Path) -> Self:
        with translate_read_errors(path):
            return TypeAdapter(cls).validate_json(path.read_bytes())

    @property
    def is_tiny(self) -> bool:
        return self.stem != self.name


def run_study(name: str, study: Study, lab: Lab, command: str) -> StudyResult:
    lab, start_time = study.create_lab(lab), time.monotonic()
    stem = lab.out / "studies" / lab.size(name, f"{name}.tiny")
    with apply_style(), use_deterministic_settings():
        table, figure = study.measure(lab)
        save_figure(figure, stem)
    write_atomically(Path(f"{stem}.csv"), table.to_csv(index_label="seed"))

    evaluate_claim = lab.size(Claim.evaluate_table, Claim.summarize_tiny_table)
    rows = [evaluate_claim(claim, table) for claim in study.claims]
    versions = " ".join(sorted(lab.judge_versions))
    result = StudyResult(
        name=name,
        stem=stem.name,
        title=study.title,
        text=study.text,
        place=study.place,
        claims=[{"experiment": name, **row._asdict(), "judge_version": versions} for row in rows],
        seconds=round(time.monotonic() - start_time),
        origin=_describe_origin(lab, command),
    )
    write_atomically(Path(f"{stem}.json"), TypeAdapter(StudyResult).dump_json(result, indent=1))
    return result


def _describe_origin(lab: Lab, command: str) -> Origin:
    settings, software = compose(lab.runtime), describe_software()
    device = select_devices(settings.device, settings.backend)[0]
    backend = get_backend_class(settings.backend, device).name
    return Origin(
        command=command,
        commit=software["commit"] or "unknown",
        versions=", ".join(f"{name} {version}" for name, version in software["versions"].items()),
        hardware=f"{describe_hardware(device)}; {backend} on {device}",
    )
