"""The ways in which a file's lines can be read as a list of classes."""

import re
from typing import NamedTuple

from imgpack.errors import ImgpackError
from imgpack.readers.labels.small_tables import SmallTable, TableRow, is_comment, text_table
from imgpack.readers.labels.table import plain

_CLASS_NUMBER = re.compile(r"[0-9]{1,9}(\.0)?")
_NUMBER_AND_NAME = re.compile(r"([0-9]{1,9})\s*[,;|]\s*([^0-9].*)")


class ClassNames(NamedTuple):
    names: list[str]
    numbers: list[int] | None = None  # the numbers that the file gives the names, in ascending order
    is_far_fetched: bool = False  # taken only if the data has these very names

    @property
    def is_sparse(self) -> bool:
        """Whether the numbers may rather be a part of the names, as in "50 cents"."""
        return bool(self.numbers and self.numbers[-1] > 2 * len(self.numbers))


def from_table(table: SmallTable) -> list[ClassNames]:
    """Returns the possible class lists of a JSON or Parquet table."""
    if not table.header and all(len(row.cells) == 1 for row in table.rows):
        return [ClassNames([row.cells[0] for row in table.rows])]
    found = _from_columns(table)
    if not (found and (found[0].numbers or table.header)):
        raise ImgpackError(f"{table.path}: expected a list of class names in order, or an object that numbers them.")
    return found


def from_text(text: str) -> list[ClassNames]:
    """Returns the possible class lists of a text, the likeliest first.

    Each line has a class, perhaps with a number or other columns. Comments and a header may come first.
    """
    table = text_table("", text)
    lines = _lines(text, table)
    columns = _from_columns(table) or _from_columns(_split_after_numbers(table, lines))
    first_words = [line.partition(" ")[0] for line in lines]
    others = [] if all(map(str.isdigit, first_words)) else [ClassNames(first_words, is_far_fetched=True)]
    others.append(ClassNames([line.strip() for line in text.strip().split("\n")], is_far_fetched=True))
    if columns and (columns[0].numbers or (len(table.header) > 1 and table.is_delimited)):
        return [*columns, ClassNames(lines, is_far_fetched=not columns[0].is_sparse), *others]
    return [ClassNames(lines), *(each._replace(is_far_fetched=True) for each in columns), *others]


def _lines(text: str, table: SmallTable) -> list[str]:
    """Returns the unsplit lines of the table's rows. A blank line among them stays, since it may stand for a class."""
    if not table.rows:
        return [""]
    lines = [line.strip() for line in text.split("\n")[table.rows[0].line - 1 : table.rows[-1].line]]
    lines = [line for line in lines if not is_comment(line)] or lines
    cells = [[cell for cell in row.cells if cell] for row in table.rows]
    is_one_column = table.is_delimited and len(cells) == len(lines) and all(len(each) == 1 for each in cells)
    return [each[0] for each in cells] if is_one_column else lines  # without a spreadsheet's quotes and commas


def _split_after_numbers(table: SmallTable, lines: list[str]) -> SmallTable:
    """For lines such as `0,tench, Tinca tinca`, whose names hold the delimiter without quotes."""
    matches = [_NUMBER_AND_NAME.fullmatch(line) for line in lines if line]
    rows = [TableRow(0, list(match.groups())) for match in matches if match]
    return table._replace(rows=rows if len(rows) == len(matches) else [])


def _from_columns(table: SmallTable) -> list[ClassNames]:
    """Returns a class list for each column that could hold the names. There are none if the rows differ in length."""
    rows = [row.cells for row in table.rows]
    if len(set(map(len, rows))) != 1:
        return []
    columns = dict(enumerate(zip(*rows, strict=True)))
    distinct = [at for at, column in columns.items() if len(set(column)) == len(rows) and any(column)]
    numeric = [at for at in distinct if all(map(_CLASS_NUMBER.fullmatch, columns[at]))]
    if not table.is_delimited and len(columns) > 2:  # the rest of a line is one name
        return []
    headings = dict(enumerate(map(plain, table.header)))
    numeric.sort(key=lambda at: headings.get(at) == "")  # pandas' row numbers come last
    numbers = [int(float(cell)) for cell in columns[numeric[0]]] if numeric else None
    named = [at for at in distinct if at not in numeric[:1] and (at not in numeric or headings.get(at) != "")]
    if not named and table.is_delimited:  # a name is repeated, which is then refused
        named = [at for at, column in columns.items() if at not in numeric and any(column)]
    named.sort(key=lambda at: "name" not in headings.get(at, ""))
    order = sorted(range(len(rows)), key=numbers.__getitem__) if numbers else range(len(rows))
    return [ClassNames([columns[at][row] for row in order], numbers and sorted(numbers)) for at in named]
