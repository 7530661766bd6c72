"""The files of a report: one self-contained HTML page, one JSON file, and a CSV file for each table."""

import math
from collections.abc import Mapping, Sequence

import jinja2

from keyblock.collection.problems import Problem
from keyblock.evaluation.models import Cell, Report, Row
from keyblock.evaluation.report_content import ReportContent, ReportTable
from keyblock.tables import format_csv_line


def render_report_files(content: ReportContent, problems: list[Problem]) -> dict[str, bytes]:
    """Return each file by name. The files depend on neither the time nor the machine."""
    table_sections = (section for section in content.sections if isinstance(section, ReportTable))
    tables = {table.name: list(map(_replace_non_finite, table.rows)) for table in table_sections}
    report = Report(
        name=content.name, title=content.title, setup=content.setup, tables=tables, problems=problems
    )
    files = {f"{content.name}.json": report.model_dump_json().encode()}
    for table_name, rows in tables.items():
        if rows:
            lines = [format_csv_line(rows[0]), *(format_csv_line(row.values()) for row in rows)]
            files[f"{content.name}-{table_name}.csv"] = "".join(lines).encode("utf-8-sig")
    loader = jinja2.PackageLoader("keyblock.evaluation", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["format_cell"] = _format_cell
    page = environment.get_template("report.html", globals={"find_numeric_keys": _find_numeric_keys}).render(
        content=content,
        tables=tables,
        problems=[{"name": problem.name, "reason": problem.reason} for problem in problems],
        file_names=files,
    )
    return {f"{content.name}.html": page.encode()} | files


def _replace_non_finite(row: Mapping[str, Cell]) -> Row:
    return {
        key: (float(cell) if math.isfinite(cell) else None) if isinstance(cell, float) else cell
        for key, cell in row.items()
    }


def _find_numeric_keys(rows: Sequence[Row]) -> set[str]:
    return {key for key in rows[0] if not any(isinstance(row[key], str) for row in rows)}


def _format_cell(cell: Cell) -> str:
    if isinstance(cell, float):
        decimal_count = (abs(cell) < 100) + (abs(cell) < 10) + (abs(cell) <= 1)
        return "<0.001" if 0 < cell < 0.0005 else f"{cell:,.{decimal_count}f}".replace("-", "−")
    return "–" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell
