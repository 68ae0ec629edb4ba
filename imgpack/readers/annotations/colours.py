"""Tables that say which colour of a mask is which class."""

import json
import re
from typing import Any, NamedTuple

from imgpack.errors import ImgpackError
from imgpack.fields import distinct_names
from imgpack.readers.labels.text import read_text

_HEX = re.compile(r"#([0-9a-f]{6})\b", re.IGNORECASE)
_SPACED = re.compile(r"((?:[0-9]+(?: +|$))*)(.*?)((?: +[0-9]+){3})?")  # numbers, a name, numbers
_FORMS = "Give a line for each class, in order, such as `road,128,64,128`, `128 64 128 road` or `road #804080`."


class _ColourLine(NamedTuple):
    name: str
    numbers: list[int]  # the colour's three, maybe after an id or before an alpha


def read_colours(path: str, encoding: str | None) -> tuple[list[str], list[int]]:
    """The classes' names, and their colours as 0xRRGGBB. A class's number is its place."""
    text, lines = read_text(path, encoding).strip(), list[_ColourLine]()
    for number, line in enumerate(_json_lines(path, text) if text.startswith("{") else text.split("\n"), 1):
        if len((found := _parsed(line)).numbers) in (3, 4, 5):
            lines.append(found)
        elif number > 1 and line.strip() and not line.startswith("#"):  # else a header or a comment
            raise ImgpackError(f"{path}, line {number}: it has no one colour. {_FORMS}")
    has_ids = [line.numbers[0] for line in lines] == list(range(len(lines))) and all(x.numbers[3:] for x in lines)
    channels = [line.numbers[has_ids:] for line in lines]
    if not lines or any(max(each) > 255 or each[3:] not in ([], [0], [255]) for each in channels):
        raise ImgpackError(f"{path}: its lines are not colours, alone or after ids that count from 0. {_FORMS}")
    colours = [int.from_bytes(bytes(each[:3]), "big") for each in channels]
    if twice := [colour for at, colour in enumerate(colours) if colour in colours[:at]]:
        raise ImgpackError(f"{path}: #{twice[0]:06x} is given twice. Give each class its own colour.")
    return distinct_names([line.name or str(at) for at, line in enumerate(lines)]), colours


def _parsed(line: str) -> _ColourLine:
    """A number within a name, as in `road 2`, is told from a channel by the separators or by its place."""
    line = _HEX.sub(lambda x: ",{},{},{},".format(*bytes.fromhex(x[1])), line)
    cells = [cell.strip(" \"'()[]") for cell in re.split(r"[,;:\t]", line)]
    if len(cells) == 1 and (parts := _SPACED.fullmatch(cells[0])):
        cells = list(parts.groups(""))
    are_numbers = [re.fullmatch(r"[0-9]{1,9}( +[0-9]{1,9})*", cell.strip()) is not None for cell in cells]
    words = [cell for cell, is_number in zip(cells, are_numbers, strict=True) if cell and not is_number]
    numbers = [int(x) for cell, is_number in zip(cells, are_numbers, strict=True) if is_number for x in cell.split()]
    return _ColourLine(words[0] if words else "", numbers)


def _json_lines(path: str, text: str) -> list[str]:
    try:
        colours: dict[str, Any] = json.loads(text)
    except ValueError as error:
        raise ImgpackError(f"{path}: it is not whole JSON ({error}). {_FORMS}") from error
    return ["", *(f"{name}:{colour}" for name, colour in colours.items())]
