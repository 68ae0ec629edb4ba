"""Class lists, as users give them."""

import contextlib
import json
import os
from collections import Counter
from collections.abc import Sequence

from imgpack.errors import ImgpackError, OptionError
from imgpack.options import PathLike
from imgpack.readers.labels.text import read_text
from imgpack.readers.pack import read_manifest
from imgpack.storage import LocalPlace


def read_classes(given: PathLike | Sequence[str]) -> list[str]:
    """From a list, a pack, a file with a name on each line or a JSON list, or names between commas."""
    if not isinstance(given, str | os.PathLike):
        names = [str(name) for name in given]
    elif os.path.isdir(given) and (manifest := read_manifest(LocalPlace(os.fspath(given)))):
        return manifest.classes
    elif os.path.isfile(given):
        names = _names_in(str(given), read_text(given).strip())
    elif "," in str(given):
        names = [name.strip() for name in str(given).split(",")]
    else:
        raise ImgpackError(f"{given}: not a pack or a file of class names. Give one, or names between commas.")
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated or not names or "" in names:
        cause = f"names {repeated[0]!r} twice" if repeated else "has an empty entry, which would shift the numbers"
        raise OptionError(f"{given}: the class list {cause}. Give each class once, in order.")
    return names


def _names_in(path: str, text: str) -> list[str]:
    if not path.lower().endswith(".json"):
        return [line.strip() for line in text.splitlines()]
    with contextlib.suppress(ValueError):
        if isinstance(names := json.loads(text), list):
            return [str(name) for name in names]
    raise ImgpackError(f"{path}: expected a JSON list of class names, in order.")
