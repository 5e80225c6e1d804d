"""Writes `claims.csv`, `claims.md` and `report.html` from the studies in an output directory."""

import base64
import dataclasses
from collections import Counter
from pathlib import Path

import jinja2
from tabulate import tabulate

from frame_ecology.experiments.reproduction.runner import StudyResult
from frame_ecology.records.files import encode_csv_rows, write_atomically

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("frame_ecology.experiments.reproduction"),
    autoescape=jinja2.select_autoescape(["html.jinja"]),
    trim_blocks=True,
    keep_trailing_newline=True,
)


def write_report(output_directory: Path) -> None:
    """Report every stored study, preferring its full result to its tiny one."""
    stored = list(map(StudyResult.from_file, output_directory.glob("studies/*.json")))
    full_names = {study.name for study in stored if not study.is_tiny}
    studies = [study for study in stored if not (study.is_tiny and study.name in full_names)]
    studies.sort(key=lambda study: (study.place, study.name))
    rows = [row for study in studies for row in study.claims]
    csv_rows = [rows[0], *(row.values() for row in rows)]
    write_atomically(output_directory / "claims.csv", encode_csv_rows(csv_rows))

    def encode_figure(stem: str) -> str:
        path = output_directory / "studies" / f"{stem}.png"
        return base64.b64encode(path.read_bytes()).decode()

    verdict_counts = Counter(row["verdict"] for row in rows)
    origins = dict.fromkeys(study.origin for study in studies)
    for file_name in "report.html", "claims.md":
        content = TEMPLATES.get_template(f"{file_name}.jinja").render(
            studies=studies,
            verdict_counts=sorted(verdict_counts.items(), reverse=True),
            origins=map(dataclasses.asdict, origins),
            encode_figure=encode_figure,
        )
        write_atomically(output_directory / file_name, content)


def format_verdict_table(study: StudyResult) -> str:
    rows = [
        [row["claim"], row["verdict"], row["measured"].replace("; ", "\n")] for row in study.claims
    ]
    return tabulate(rows, ["claim", "verdict", "measured"], disable_numparse=True)
