"""The report as one HTML page that needs no other file and runs no script."""

import base64
import itertools
from html import escape
from importlib import resources

from imgpack.bench.reporting import charts
from imgpack.bench.reporting.blocks import Bar, Block, Code, Document, Lines, Section, Table
from imgpack.errors import printable

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_PROSE = 44  # characters; a longer cell may wrap


def _text(text: object) -> str:
    return escape(printable(text))


def html(document: Document) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{_text(document.title)}</title>\n<style>\n{style}</style>\n"
        f"<main>\n<h1>{_text(document.title)}</h1>\n{_sections(document.sections)}</main>\n</html>\n"
    )


def _sections(sections: list[Section]) -> str:
    runs = itertools.groupby(sections, lambda section: section.is_chart)
    drawn = ((are_charts, "".join(map(_section, run))) for are_charts, run in runs)
    return "".join(f'<div class="charts">{text}</div>\n' if are_charts else text for are_charts, text in drawn)


def _section(section: Section) -> str:
    title = f"<h2>{_text(section.title)}</h2>"
    body = "\n".join(map(_block, section.blocks))
    if section.is_folded:
        return f"<details><summary>{title}</summary>\n{body}</details>\n"
    kind = ""
    if section.is_verdict:
        kind = ' class="verdict"'
    elif section.is_warning:
        kind = ' class="warning"'
    return f"<section{kind}>{title}\n{body}</section>\n"


def _block(block: Block) -> str:
    if isinstance(block, Table):
        return _table(block)
    if isinstance(block, Lines):
        return _chart(block)
    return f"<pre>{_text(block.text)}</pre>" if isinstance(block, Code) else f"<p>{_text(block)}</p>"


def _table(table: Table) -> str:
    longest = max((cell.high for row in table.rows for cell in row if isinstance(cell, Bar)), default=0)
    titles = "".join(f"<th>{_text(title)}</th>" for title in table.header)
    lines = [f"<tr>{titles}</tr>"] if any(table.header) else []
    for row in table.rows:
        spans = [1] * (len(row) - 1) + [len(table.header) - len(row) + 1]
        lines.append(f"<tr>{''.join(_cell(cell, span, longest) for cell, span in zip(row, spans, strict=True))}</tr>")
    return '<div class="scroll"><table>\n{}\n</table></div>'.format("\n".join(lines))


def _cell(cell: str | Bar, span: int, longest: float) -> str:
    if isinstance(cell, str):
        spanning = f' colspan="{span}"' if span > 1 else ""
        prose = ' class="prose"' if len(cell) > _PROSE else ""
        return f"<td{spanning}{prose}>{_text(cell)}</td>"
    value, low, high = (100 * part / longest for part in (cell.value, cell.low, cell.high))
    whisker = f'<b style="left:{low:.1f}%;width:{high - low:.1f}%"></b>' if high > low else ""
    drawn = f'<span><i class="{cell.kind}" style="width:{value:.1f}%"></i>{whisker}</span>'
    return f'<td class="bar"><div><em>{_text(cell.text)}</em>{drawn}</div></td>'


def _chart(lines: Lines) -> str:
    if not lines.series:
        return ""
    source = f"data:image/svg+xml;base64,{base64.b64encode(charts.svg(lines)).decode()}"
    return f'<img alt="{_text(f"{lines.y_label} by {lines.x_label}")}" src="{source}">'
