"""Parses the options' values that may be given as text, such as sizes and lists of numbers."""

import math
import re
from collections.abc import Sequence
from typing import Any

from imgpack.errors import OptionError


def parse_size(name: str, size: int | str) -> int:
    """Bytes from a number, or from text such as 500MB or 1.5GiB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", str(size).strip().lower())
    value = 0
    if match:
        number, prefix, is_binary = match.groups()
        unit = (1024 if is_binary else 1000) ** " kmgt".index(prefix or " ")
        value = int(float(number) * unit)
    if value < 1:
        raise OptionError(f"{name} is {size!r}; expected a size such as 500MB or 2GiB.")
    return value


def _numbers(given: str | Sequence[float]) -> list[float]:
    """Parses a list of numbers, or text with commas between them. The result is empty if any is not a number."""
    try:
        return [float(number) for number in (given.split(",") if isinstance(given, str) else given)]
    except (ValueError, TypeError):
        return []


def parse_bands(bands: str | Sequence[int]) -> list[int]:
    chosen = _numbers(bands)
    if not (chosen and all(band >= 0 and band % 1 == 0 for band in chosen)):
        raise OptionError(f"bands is {bands!r}; expected the numbers of some bands, from 0, such as 3,2,1.")
    return list(map(int, chosen))


def parse_value_range(value_range: str | Sequence[float]) -> list[float]:
    ends = _numbers(value_range)
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise OptionError(f"value_range is {value_range!r}; expected a low and a higher value, such as 0,4095.")
    return ends


def check_colour(colour: Any) -> None:
    from PIL import ImageColor

    try:
        ImageColor.getrgb(colour)
    except (ValueError, TypeError, AttributeError) as error:
        raise OptionError(f"background is {colour!r}; expected a colour such as white or #808080, or none.") from error


def parse_split(split: str | Sequence[float]) -> list[float]:
    shares = _numbers(split)
    if len(shares) not in (2, 3) or min(shares) <= 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise OptionError(f"split is {split!r}; expected two or three shares that sum to 1, such as 0.9,0.1.")
    return shares


def parse_part(part: str | Sequence[int]) -> tuple[int, int]:
    text = "/".join(map(str, part)) if isinstance(part, tuple | list) else str(part)
    match = re.fullmatch(r"([0-9]+)/([0-9]+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise OptionError(f"part is {part!r}; expected K/N with K from 1 to N, such as 1/8.")
    return int(match[1]), int(match[2])
