"""Objects as the annotation readers give them: in pixels, and not yet checked."""

import dataclasses
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from imgpack.errors import listed, warn
from imgpack.fields import distinct_names

MOST_SHARE = 1.5  # of the picture's side; it is over 1 since a box may reach outside
_SIDES = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE = re.compile(r"(?i:left|right)|(?<![A-Za-z])[LRlr](?![a-z])")


class Drawn(NamedTuple):
    """One object."""

    box: Sequence[float]  # x1, y1, x2, y2
    category: int | str  # an id, or a name
    numbers: dict[str, int | float] = {}  # noqa: RUF012
    keypoints: dict[str, list[float]] | None = None  # x, y and visibility, by name
    outline: bytes | None = None  # as COCO's JSON has it


@dataclasses.dataclass
class Drawings:
    """What one file or folder of annotations says, by the catalogue's images."""

    name: str  # for messages
    objects: dict[int, list[Drawn]] = dataclasses.field(default_factory=dict)
    # The pictures' sizes, if the file states them.
    sizes: dict[int, tuple[int, int]] = dataclasses.field(default_factory=dict)
    captions: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    categories: dict[int, str] = dataclasses.field(default_factory=dict)  # all classes by id, if the file lists them
    keypoints: list[str] = dataclasses.field(default_factory=list)
    counterparts: dict[str, str] | None = None  # the keypoint that each one becomes in a flip, if known
    skeleton: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    has_objects: bool = True
    path: str = ""  # of a table
    unlisted: set[int] = dataclasses.field(default_factory=set)  # images with no row in a table, or no YOLO file
    remedy: str = ""  # for boxes that reach outside, if their form was a guess
    is_form_assumed: bool = False  # the box format follows the file format's rule, which some files break
    are_in_shares: bool = False  # boxes were written as fractions, so they fit the picture at any size
    is_by_centres: bool = False  # whether the assumed format starts with the centre, not the top left corner
    takes_box_format: bool = True
    with_stray_outline: set[int] = dataclasses.field(default_factory=set)  # images with an outline outside its box
    folder: str = ""  # of YOLO's files, if the user named it


def class_names(where: str, names: list[str]) -> list[str]:
    """Classes that share a name stay apart, as their numbers do."""
    if twice := [name for name, uses in Counter(names).items() if uses > 1]:
        cause = f"several of its classes are called {listed(map(repr, twice), 3)}, so each gets a number after its name"
        warn(f"{where}: {cause}. Rename them; or if they are one class, merge them with --class-map.")
    return distinct_names(names)


def corners(box: Sequence[Any], form: str) -> list[float]:
    """Converts a box in one of `options.BOX_FORMATS` to x1, y1, x2, y2."""
    x, y, third, fourth = map(float, box)
    if form == "cxcywh":
        return [x - third / 2, y - fourth / 2, x + third / 2, y + fourth / 2]
    return [x, y, x + third, y + fourth] if form == "xywh" else [x, y, third, fourth]


def in_pixels(shares: Sequence[float], size: tuple[int, int]) -> list[float]:
    """Scales alternating x and y values, which run from 0 to 1, to pixels."""
    return [share * size[at % 2] for at, share in enumerate(shares)]


def are_normalised(drawn: Sequence[Drawn]) -> bool:
    """Whether most boxes have such small numbers that they must be fractions of the picture, not pixels."""
    return 2 * sum(max(each.box) <= MOST_SHARE for each in drawn) > len(drawn)


def box_around(points: Sequence[float]) -> list[float]:
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def counterparts_by_name(names: list[str]) -> dict[str, str] | None:
    """Pairs left and right keypoints by name.

    Returns None if no name shows a side, since the pairs are then unknown.
    """

    def other_side(match: re.Match[str]) -> str:
        side = _SIDES[match[0].lower()]
        if match[0].isupper():
            return side.upper()
        return side.title() if match[0].istitle() else side

    swapped = {name: _SIDE.sub(other_side, name) for name in names}
    pairs = {name: other if other in swapped else name for name, other in swapped.items()}
    return pairs if len(names) == 1 or any(name != other for name, other in pairs.items()) else None
