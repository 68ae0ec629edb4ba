"""The report as Markdown and on a terminal, and the rows as CSV."""

import csv as csv_module
import io
import re

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from imgpack.bench.reporting.blocks import Code, Document, Lines, Table
from imgpack.bench.results import METRICS, Case, Results
from imgpack.errors import inert_cell, printable


def _cells(table: Table) -> list[list[str]]:
    return [[printable(cell) for cell in row] + [""] * (len(table.header) - len(row)) for row in table.rows]


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$]|^[#=+-])", r"\\\1", printable(text))


def markdown(document: Document) -> str:
    parts = [f"# {_escaped(document.title)}"]
    for section in document.sections:
        kinds = set(map(type, section.blocks))
        if Lines in kinds and Table not in kinds:
            continue  # a table further down has its figures
        parts.append(f"## {_escaped(section.title)}")
        for block in section.blocks:
            if isinstance(block, str):
                parts.append(_escaped(block))
            elif isinstance(block, Code):
                parts.append(f"    {printable(block.text)}")
            elif isinstance(block, Table):
                lines = [f"| {' | '.join(map(_escaped, row))} |" for row in (block.header, *_cells(block))]
                parts.append("\n".join([lines[0], "|---" * len(block.header) + "|", *lines[1:]]))
    return "\n\n".join(parts) + "\n"


def print_summary(document: Document) -> None:
    """The verdict comes last, where a terminal leaves it in view."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 120
    for section in sorted(document.sections, key=lambda section: section.is_verdict or section.is_warning):
        if not section.in_terminal:
            continue
        console.print(Text(f"\n{printable(section.title)}", "bold"))
        for block in section.blocks:
            if isinstance(block, str):
                console.print(Text(printable(block)))
            elif isinstance(block, Code):
                console.print(Text(f"  {printable(block.text)}"), soft_wrap=True)
            elif isinstance(block, Table):
                table = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False)
                for place, title in enumerate(block.header):
                    table.add_column(Text(printable(title)), justify="right" if place else "left", overflow="fold")
                for row in _cells(block):
                    table.add_row(*map(Text, row))
                console.print(table)


def csv(runs: dict[str, Results]) -> str:
    out = io.StringIO()
    writer = csv_module.writer(out, lineterminator="\n")
    writer.writerow(["run", "source", *Case._fields, "status", "repeats", "rate_low", "rate_high", *METRICS, "note"])
    for letter, results in runs.items():
        for row in results.rows:
            figures = [*(row.range if row.rate else (None, None)), *map(row.median, METRICS)]
            rounded = [None if figure is None else round(figure, 4) for figure in figures]
            cells = [letter, results.source["name"], *row.case, row.status, len(row.runs), *rounded]
            cells.append(row.reason or row.note)
            writer.writerow(inert_cell(cell) if isinstance(cell, str) else cell for cell in cells)
    return out.getvalue()
