"""Text files with an image's path on each line, as Ultralytics and Darknet have for their splits."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from imgpack.dataset import View
from imgpack.errors import counted, listed, warn
from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix
from imgpack.readers.folders.patterns import SelectedFiles
from imgpack.readers.labels.text import read_start, read_text
from imgpack.readers.remedies import spread

_LINES_TRIED = 32
_START_BYTES = 4096


class ListedFiles(SelectedFiles):
    """The keys are relative to the folder that holds all the images. `lists` are the files that list them."""

    def __init__(self, paths: Sequence[str], lists: Sequence[str]) -> None:
        folder = os.path.commonpath({os.path.dirname(path) for path in paths or lists})
        self.uses = Counter(path[len(folder) :].lstrip("/") for path in paths)
        super().__init__(folder, self.uses, " ".join(lists))

    def with_repeats(self, view: View, prefix: str) -> View:
        """An image counts as often as it is listed, which is how YOLO's users weight it."""
        keys = view.keys()
        uses = [self.uses[prefix + key] for key in keys]
        if not (repeated := [key for key, count in zip(keys, uses, strict=True) if count > 1]):
            return view
        cause = f"it names {counted(len(repeated), 'image')} ({listed(repeated, 3)}) more than once"
        warn(f"{self.selection}: {cause}, and each time makes a sample. If that is not meant, name each once.")
        return view.subset(np.arange(len(view)).repeat(uses))


def is_path_list(path: str, encoding: str | None) -> bool:
    start = read_start(path, _START_BYTES, encoding)
    lines = list(filter(None, map(str.strip, start.split("\n"))))
    return "\0" not in start and 2 * sum(suffix(line) in PICTURE_SUFFIXES for line in lines) > len(lines)


def listed_paths(file: str, encoding: str | None, root: str | None = None) -> list[str]:
    """A line that starts with `./` is relative to the list, and any other to the working folder, as in Ultralytics.

    If the images are not there, they are looked for beside the list, under `root`, and in the two folders above.
    """
    folder = os.path.dirname(os.path.abspath(file))
    lines = list(filter(None, map(str.strip, read_text(file, encoding).replace("\\", "/").split("\n"))))
    tried = spread([line for line in lines if not line.startswith("./")], _LINES_TRIED)
    bases = [os.getcwd(), folder, root or folder, f"{folder}/..", f"{folder}/../.."]
    # CVAT starts each line with `data/`, the folder that Darknet expects the export to be in.
    ways = [(base, "") for base in bases] + [(folder, "data/")]

    def path_of(line: str, way: tuple[str, str]) -> str:
        base, surplus = way
        return os.path.abspath(os.path.join(folder if line.startswith("./") else base, line.removeprefix(surplus)))

    found = {way: sum(os.path.exists(path_of(line, way)) for line in tried) for way in ways}
    best = max(found, key=found.__getitem__) if any(found.values()) else (folder, "")
    return [path_of(line, best) for line in lines]
