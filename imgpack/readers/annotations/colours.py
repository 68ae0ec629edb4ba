"""Tables that say which colour of a mask is which class."""

import json
import re
from typing import Any

from imgpack.errors import ImgpackError
from imgpack.fields import distinct_names
from imgpack.readers.labels.text import read_text

_THREE = re.compile(
    r"(?<![\w.#])([0-9]{1,3})[\s,;]+([0-9]{1,3})[\s,;]+([0-9]{1,3})(?![\w.])(?![\s,;]+[0-9]+\b(?![\s,;]*[a-z]))", re.I
)
_HEX = re.compile(r"#([0-9a-f]{6})\b", re.IGNORECASE)
_FORMS = "Give a line for each class, in order, such as `road,128,64,128`, `128 64 128 road` or `road #804080`."


def read_colours(path: str, encoding: str | None) -> tuple[list[str], list[int]]:
    """The classes' names, and their colours as 0xRRGGBB. A class's number is its place."""
    text = read_text(path, encoding)
    lines = _json_lines(path, text) if text.lstrip().startswith("{") else text.strip().split("\n")
    names, colours = list[str](), list[int]()
    for number, line in enumerate(lines, 1):
        found = _HEX.search(line) or _THREE.search(line)
        if not found and (number == 1 or not line.strip() or line.startswith("#")):  # a header or a comment
            continue
        if not found or (found.re is _THREE and max(map(int, found.groups())) > 255):
            raise ImgpackError(f"{path}, line {number}: it has no colour. {_FORMS}")
        colour = int(found[1], 16) if found.re is _HEX else int.from_bytes(bytes(map(int, found.groups())), "big")
        if colour in colours:
            raise ImgpackError(f"{path}, line {number}: #{colour:06x} is given twice. Give each class its own colour.")
        name = f"{line[: found.start()]} {line[found.end() :]}".strip(" \t,;:\"'()[]")
        names.append(re.sub(r"^[0-9]+[\s,;:]+", "", name) or str(len(colours)))
        colours.append(colour)
    if not colours:
        raise ImgpackError(f"{path}: it has no colours. {_FORMS}")
    return distinct_names(names), colours


def _json_lines(path: str, text: str) -> list[str]:
    try:
        colours: dict[str, Any] = json.loads(text)
    except ValueError as error:
        raise ImgpackError(f"{path}: it is not whole JSON ({error}). {_FORMS}") from error
    return ["", *(f"{name}:{colour}" for name, colour in colours.items())]
