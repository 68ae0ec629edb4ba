"""The pictures' sizes, from an index where there is one, and else from their headers."""

import contextlib

import numpy as np

from imgpack.dataset.source import Source
from imgpack.errors import DamagedError, ImageError, MissingExtraError
from imgpack.images import Frame, extension, frame_of
from imgpack.images.decode import NATIVE_KINDS
from imgpack.images.rasters import frame_of_file
from imgpack.parallel import ordered_map

_HEAD = 1 << 16  # bytes that hold all but a few files' headers
_TASK = 256  # pictures


def frames_of(source: Source, rows: np.ndarray, max_pixels: int) -> list[Frame | str]:
    """Each picture's frame; or for a picture that cannot be read, the reason."""

    def of_one(row: int) -> Frame | str:
        try:
            if source.makes_files and source.column("width") is not None:
                return Frame(*picture_sizes(source, np.array([row]), max_pixels)[0].tolist())
            if not source.in_parts(np.array([row]))[0]:
                head = source.start_of(row, _HEAD)
                if len(head) != _HEAD or extension(head) not in ("tiff", *NATIVE_KINDS):  # whose headers lie anywhere
                    with contextlib.suppress(ImageError):
                        return frame_of(head, max_pixels)
            return frame_of_file(source.file(row), max_pixels)
        except (ImageError, DamagedError, MissingExtraError) as error:
            return str(error).rstrip(".")

    step, threads = (1, 32) if source.is_remote else (_TASK, None)  # remote reads mostly wait
    tasks = (rows[start : start + step].tolist() for start in range(0, len(rows), step))
    by_task = ordered_map(lambda task: list(map(of_one, task)), tasks, threads)
    return [frame for frames in by_task for frame in frames]


def picture_sizes(source: Source, rows: np.ndarray, max_pixels: int, unreadable: int = 1) -> np.ndarray:
    """Width and height. A picture that cannot be read gets `unreadable` for both, and is named when it is loaded."""
    if source.column("width") is not None:
        return np.column_stack([source.values("width", rows), source.values("height", rows)]).astype(np.int64)
    frames = frames_of(source, rows, max_pixels)
    return np.array([(unreadable,) * 2 if isinstance(frame, str) else frame.size for frame in frames])
