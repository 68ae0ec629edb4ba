"""Tables that say which colour of a mask is which class."""

import re
from typing import NamedTuple

from imgpack.errors import ImgpackError, listed, warn
from imgpack.fields import distinct_names
from imgpack.readers.labels.small_tables import SmallTable, TableRow, read_small_table
from imgpack.readers.labels.table import plain

_HEX = re.compile(r"(#[0-9a-f]{6})(?:ff)?\b", re.IGNORECASE)
_DELIMITER_BESIDE_HEX = re.compile(r"[,;|][ \"]*#[0-9a-f]{6}|#[0-9a-f]{6,8}[ \"]*[,;|]", re.IGNORECASE)
_NUMBER = r"[0-9]{1,9}(?:\.0*)?"  # pandas writes 70 as 70.0
_NUMBERS = re.compile(rf"(?:rgba?)?[(\[ ]*{_NUMBER}(?:[, ]+{_NUMBER})*[)\] ]*")
_NAME_LAST = re.compile(rf"((?:{_NUMBER}(?:,? +|,)){{2,4}}{_NUMBER}) +([^,;|].*)")
_NAME_FIRST = re.compile(rf"(?:({_NUMBER}) +)?(.*?[^,;|: ]) +([(\[]?(?:{_NUMBER}[, ]+){{2}}{_NUMBER}[)\]]?)")
_COLOUR_AFTER_HASH = re.compile(rf"#(?! ).*?((?:{_NUMBER}[,;|\s]+){{2}}{_NUMBER}|#[0-9a-fA-F]{{6}}\b)")
_CHANNEL_HEADING = re.compile(r"(?:colou?r)?(r|g|b|red|green|blue)(?:value)?")
_COLOUR_HEADING = re.compile(r"colou?r|rgb|bgr|hex")
_ID_HEADING = re.compile(r"(class|label|category)?(id|idx|index)")
_NAME_HEADING = re.compile(r"name|^(class|label|category|title)$")
_FORMS = "Give a line for each class, in order, such as `road,128,64,128`, `128 64 128 road` or `road #804080`."


class _ColourRow(NamedTuple):
    name: str
    numbers: list[int]  # the colour's three, maybe after an id or before an alpha


def read_colours(path: str, encoding: str | None) -> tuple[list[str], list[int]]:
    """The classes' names, and their colours as 0xRRGGBB. A class's number is its id, or else its place."""
    table = _without_titles(read_small_table(path, encoding, _is_split_with_colour))
    if hidden := [line for line in table.comments if _COLOUR_AFTER_HASH.match(line)]:
        cause = f"{hidden[0]!r} starts with #, so it is a comment and takes no class number"
        warn(f"{path}: {cause}. If it is a class, put its name in double quotes; if not, put a space after the #.")
    columns = _wanted_columns(table)
    rows = []
    for row in table.rows:
        cells = [row.cells[at] for at in columns if at < len(row.cells)] if columns else row.cells
        if not _has_colour(cells):
            raise ImgpackError(f"{table.where(row)}: it has no one colour. {_FORMS}")
        rows.append(_parsed(cells))
    if _have_ids(rows):
        rows = _in_order_of_ids(path, rows)
    if not rows or any(max(row.numbers) > 255 or row.numbers[3:] not in ([], [0], [255]) for row in rows):
        raise ImgpackError(f"{path}: its lines are not colours, alone or after ids that count from 0. {_FORMS}")
    places = _channel_places(table)
    colours = [int.from_bytes(bytes(row.numbers[at] for at in places), "big") for row in rows]
    if twice := [colour for at, colour in enumerate(colours) if colour in colours[:at]]:
        raise ImgpackError(f"{path}: #{twice[0]:06x} is given twice. Give each class its own colour.")
    return distinct_names([row.name or str(at) for at, row in enumerate(rows)]), colours


def _without_titles(table: SmallTable) -> SmallTable:
    """A row at the top that has no digit cannot be a colour, so it is a title or the header."""
    while len(table.rows) > 1 and not any(re.search("[0-9#]", cell) for cell in table.rows[0].cells):
        table = table._replace(header=table.rows[0].cells, rows=table.rows[1:])
    return table


def _wanted_columns(table: SmallTable) -> list[int]:
    """The places of the id, the name and the colour. Empty unless the header says where the colour is."""
    headings = list(map(plain, table.header))
    channels = [at for at, heading in enumerate(headings) if _CHANNEL_HEADING.fullmatch(heading)]
    colours = [at for at, heading in enumerate(headings) if _COLOUR_HEADING.search(heading) and "name" not in heading]
    colour = channels if len(channels) == 3 else [at for at in colours if headings[at] == headings[colours[0]]]
    if not colour or not any(_fills(row, headings) for row in table.rows):
        return []
    ids = [at for at, heading in enumerate(headings) if _ID_HEADING.fullmatch(heading)]
    first = next(row.cells for row in table.rows if _fills(row, headings))
    words = [at for at, cell in enumerate(first) if at not in (*colours, *channels) and not _NUMBERS.fullmatch(cell)]
    names = [at for at in words if _NAME_HEADING.search(headings[at])] or words
    # A column of numbers under another heading, before the colour, is taken for ids and must then be ids.
    numbered = [at for at in range(colour[0]) if at not in words and headings[at]]
    return [*(ids or numbered)[:1], *names[:1], *colour]


def _fills(row: TableRow, headings: list[str]) -> bool:
    return len(row.cells) == len(headings)


def _channel_places(table: SmallTable) -> list[int]:
    """Where red, green and blue stand among a colour's three numbers. OpenCV's users write blue first."""
    for text in (" ".join(table.header), *table.comments[:3]):
        words = re.findall("[a-z]+", text.lower())
        channels = [match[1][0] for match in map(_CHANNEL_HEADING.fullmatch, words) if match]
        for order in ("".join(channels), *words):
            if sorted(order) == sorted("rgb"):
                return [order.index(channel) for channel in "rgb"]
    return [0, 1, 2]


def _have_ids(rows: list[_ColourRow]) -> bool:
    """Whether the first of four numbers is an id, and not red with an alpha after blue."""
    if not rows or not all(len(row.numbers) > 3 for row in rows):
        return False
    firsts = sorted(row.numbers[0] for row in rows)
    are_counted = firsts in (list(range(len(rows))), list(range(1, len(rows) + 1)))
    return are_counted or any(row.numbers[3:] not in ([0], [255]) for row in rows) or _has_mixed_alphas(rows)


def _has_mixed_alphas(rows: list[_ColourRow]) -> bool:
    """Only a background is transparent."""
    return 1 < sum(row.numbers[3] == 0 for row in rows) < len(rows)


def _in_order_of_ids(path: str, rows: list[_ColourRow]) -> list[_ColourRow]:
    rows = sorted(rows, key=lambda row: row.numbers[0])
    ids = [row.numbers[0] for row in rows]
    if ids != list(range(len(rows))):
        cause = f"its ids ({listed(ids, 6)}) do not count from 0 without a gap or a repeat"
        raise ImgpackError(f"{path}: {cause}. Add a line for each id, or remove the ids to number the lines in order.")
    return [row._replace(numbers=row.numbers[1:]) for row in rows]


def _is_split_with_colour(cells: list[str]) -> bool:
    """A line that is still in one piece shows its hex colour too, but its name would keep the delimiter."""
    return _has_colour(cells) and not any(map(_DELIMITER_BESIDE_HEX.search, cells))


def _has_colour(cells: list[str]) -> bool:
    return len(_parsed(cells).numbers) in (3, 4, 5)


def _parsed(cells: list[str]) -> _ColourRow:
    """A number within a name, as in `road 2`, is told from a channel by the separators or by its place."""
    cells = [_without_hex(piece.strip()) for cell in cells for piece in _HEX.split(cell)]
    if len(cells) == 1 and not _NUMBERS.fullmatch(cells[0]):
        parts = _NAME_LAST.fullmatch(cells[0]) or _NAME_FIRST.fullmatch(cells[0])
        cells = list(parts.groups("")) if parts else cells
    words = [cell.strip("':= ") for cell in cells if cell and not _NUMBERS.fullmatch(cell)]
    numbers = [int(float(number)) for cell in filter(_NUMBERS.fullmatch, cells) for number in re.findall(_NUMBER, cell)]
    return _ColourRow(words[0] if words else "", numbers)


def _without_hex(cell: str) -> str:
    return " ".join(map(str, bytes.fromhex(cell[1:]))) if _HEX.fullmatch(cell) else cell
