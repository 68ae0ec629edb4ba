"""Some of a folder's files: those that a pattern such as `frames/*.color.png` or a list names."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator

from imgpack.readers.folders.tree import Entry, LocalTree
from imgpack.storage import file_stamp

WILDCARD = re.compile(r"[*?[]")
_TOKEN = re.compile(r"\*\*/|\*+|\?|\[!?[^]]+\]|.", re.DOTALL)
_EXPRESSIONS = {"**/": "((?:[^/]+/)*)", "*": "([^/]*)", "?": "([^/])"}


class SelectedFiles(LocalTree):
    def __init__(self, path: str, keys: Iterable[str], selection: str) -> None:
        super().__init__(path)
        self.keys = sorted(set(keys))
        self.selection = selection

    @classmethod
    def matching(cls, pattern: str) -> "SelectedFiles":
        folder, inside = split_pattern(os.path.abspath(os.path.expanduser(pattern)))
        found = glob.glob(inside, root_dir=folder, recursive=True)
        return cls(folder, (key for key in found if not os.path.isdir(f"{folder}/{key}")), inside)

    def walk(self) -> Iterator[Entry]:
        for key in self.keys:
            stamp = file_stamp(f"{self.path}/{key}")
            yield Entry(key, stamp.size) if stamp else Entry(key, problem="there is no such file")


def pattern_under(folder: str, keys: Collection[str], name: str) -> str:
    """Builds a pattern for files like these keys of the folder.

    `name` is the pattern for a name without its extension.
    """
    extensions = {os.path.splitext(key)[1] for key in keys}
    extension = extensions.pop() if len(extensions) == 1 else ".*"
    below = "**/" if any("/" in key for key in keys) else ""
    return f"{folder.rstrip('/')}/{below}{name}{extension}"


def split_pattern(pattern: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the rest."""
    first = WILDCARD.search(pattern)
    cut = pattern.rfind("/", 0, first.start() if first else None)
    return pattern[:cut] or "/", pattern[cut + 1 :]


def expression_of(pattern: str) -> re.Pattern[str]:
    """Converts a glob pattern to a regular expression, with a group for each wildcard."""

    def of_token(token: str) -> str:
        if token.startswith("[") and len(token) > 1:
            return "([" + re.sub("^!", "^", token[1:-1].replace("\\", "\\\\")) + "])"
        return _EXPRESSIONS.get(token if token == "**/" else token[0]) or re.escape(token)

    has_any_extension = pattern.endswith(".*")  # the extension gets no group, since names are matched without it
    tokens = _TOKEN.findall(pattern.removesuffix("*") if has_any_extension else pattern)
    ending = "[^/]*" if has_any_extension else ""
    return re.compile("".join(map(of_token, tokens)) + ending, re.DOTALL)


def wild_part(expression: re.Pattern[str], key: str) -> str:
    """What a pattern's wildcards stand for in this key, as a path."""
    match = expression.fullmatch(key)
    return "/".join(part.strip("/") for part in match.groups() if part) if match else key
