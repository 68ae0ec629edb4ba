"""The names of classes."""

import re
from collections import Counter
from collections.abc import Iterable

from imgpack.errors import ImgpackError, listed

MAX_NUMBERED_CLASSES = 1_000_000  # larger numbers are ids


def is_number(name: str) -> bool:
    return re.fullmatch(r"[0-9]{1,18}", name) is not None


def numbered_classes(largest: int) -> list[str]:
    """Names for integer labels that keep their values."""
    return [str(number) for number in range(largest + 1 if largest < MAX_NUMBERED_CLASSES else 0)]


def are_numbered(classes: list[str]) -> bool:
    return classes == numbered_classes(len(classes) - 1)


def distinct_names(names: list[str]) -> list[str]:
    """ImageNet has two cranes, and classes are matched by name."""
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def check_listed(path: str, names: Iterable[str], classes: list[str]) -> None:
    if missing := sorted(set(names) - set(classes)):
        shown = listed(map(repr, missing), 5)
        raise ImgpackError(f"{path}: --classes lacks {len(missing)} of its classes ({shown}). Add them to the list.")
