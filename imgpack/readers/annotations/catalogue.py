"""The images to which annotations are matched, with a record of everything that is rejected or skipped."""

import functools
import itertools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from imgpack.dataset import Rejection, View
from imgpack.dataset.frames import frames_of
from imgpack.dataset.index import extras_column
from imgpack.errors import ImageError, ImgpackError, listed
from imgpack.images import Frame, turn
from imgpack.readers.folders.names import split_in
from imgpack.readers.labels.matching import Match, Matcher
from imgpack.readers.labels.places import files_in_parts


class ImageCatalogue:
    """Numbers the rows of all the parts' sources consecutively. The rows that the views hold are called *wanted*."""

    def __init__(self, views: dict[str, View], drawn_on: str | None = None) -> None:
        self.views = views
        self.drawn_on = drawn_on
        counts = [len(view.source.index) for view in views.values()]
        ends = np.cumsum(counts).tolist()
        self.numbers = {part: range(end - count, end) for part, count, end in zip(views, counts, ends, strict=True)}
        self.parts = [part for part, numbers in self.numbers.items() for _ in numbers]
        self.keys = [key for view in views.values() for key in View(view.source).keys()]  # noqa: SIM118
        self.wanted = {image for part in views for image in self._of_view(part)}
        self.causes: dict[int, str] = {}  # why images are rejected
        self.with_entry: set[int] = set()  # images, wanted or not, that have their required annotation or mask
        self.strays: list[Rejection] = []  # entries that name no image
        self.skipped: Counter[str] = Counter()
        self.origins: dict[str, dict[str, None]] = defaultdict(dict)  # by part, for Reading
        self.left_out: dict[str, None] = {}
        self.new_extras: dict[int, dict[str, Any]] = defaultdict(dict)
        self.used_extras: set[str] = set()  # the extras that became fields

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def path(self) -> str:
        return " + ".join(dict.fromkeys(view.path for view in self.views.values()))

    def folder_of(self, image: int) -> str:
        return self.views[self.parts[image]].path

    def wanted_in(self, parts: Sequence[str]) -> list[int]:
        return [image for part in parts for image in self.numbers[part] if image in self.wanted]

    def sound(self) -> list[int]:
        """The wanted images that are not rejected."""
        return sorted(self.wanted - self.causes.keys())

    def reject(self, image: int, cause: str) -> None:
        if image in self.wanted:
            self.causes.setdefault(image, cause)

    def note(self, origin: str, images: Sequence[int]) -> None:
        for part in {self.parts[image] for image in images}:
            self.origins[part][origin] = None

    def files_named(self, path: str) -> Iterator[tuple[str, list[str]]]:
        """Each file that a path stands for, and the parts that it is for. A bare name may be one in each split."""
        if inside := files_in_parts(path, self.views):
            yield from inside.items()
            return
        split = split_in(os.path.basename(path)) or split_in(os.path.basename(os.path.dirname(path)))
        yield path, [part for part in self.views if part.endswith(f"/{split}")] or list(self.views)

    def find(self, cells: list[Any], parts: Sequence[str], called: Sequence[str] | None = None) -> list[Match]:
        """The images of these parts that the cells name, by their keys unless they are `called` otherwise."""
        numbers = [image for part in parts for image in self.numbers[part]]
        matcher = Matcher([(self.folder_of(image), (called or self.keys)[image]) for image in numbers])
        return [Match([numbers[at] for at in found], depth) for found, depth in matcher.find_all(cells)]

    def none_found(self, where: str, what: str, examples: Sequence[object]) -> ImgpackError:
        cause = f"none of its {what} ({listed(examples, 3)}) goes with just one image of {self.path}"
        return ImgpackError(f"{where}: {cause} ({listed(self.keys, 3)}). Check both paths.")

    @functools.cached_property
    def frames(self) -> dict[int, Frame]:
        """The frames of the wanted images. An image that cannot be read is rejected."""
        frames = {}
        for part, view in self.views.items():
            found = frames_of(view.source, view.rows(), view.max_pixels)
            for image, frame in zip(self._of_view(part), found, strict=True):
                if isinstance(frame, str):
                    self.reject(image, frame)
                else:
                    frames[image] = frame
        return frames

    def size_drawn_at(self, image: int, stated: tuple[int, int] | None = None, by: str = "") -> tuple[int, int]:
        """Returns the size that objects were drawn at, before or after EXIF rotation.

        `drawn_on` decides, or else the stated size.
        """
        frame = self.frames[image]
        if stated and stated not in (frame.size, turn(*frame)):
            raise ImageError("{} gives its size as {} x {}, but it is {} x {}".format(by, *stated, *frame.size))
        if self.drawn_on:
            return turn(*frame) if self.drawn_on == "stored" else frame.size
        return stated or frame.size

    def extras(self, parts: Sequence[str] = ()) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each wanted image, and its extras. They are parsed as they go by, since all at once may not fit in memory."""
        for part in parts or self.views:
            view = self.views[part]
            first = self.numbers[part].start
            for indices in view.pieces():
                for row, text in zip(view.rows(indices).tolist(), view.extras_texts(indices), strict=True):
                    yield first + row, json.loads(text or "{}")

    def settled(self) -> dict[str, View]:
        """Returns the views without their rejected images, and with the record of what was rejected or skipped."""
        done = {}
        strays = self.strays
        skipped = self.skipped
        for part, view in self.views.items():
            images = self._of_view(part)
            if self.new_extras or self.used_extras:
                view = view.with_extras(extras_column(itertools.starmap(self._settled_extras, self.extras([part]))))
            rejected = [Rejection(self.keys[image], self.causes[image]) for image in images if image in self.causes]
            kept = view.subset(np.flatnonzero([image not in self.causes for image in images])) if rejected else view
            left_out = (*view.reading.left_out, *self.left_out)
            origins = tuple(self.origins[part])
            reading = view.reading._replace(annotations=origins, left_out=left_out)
            done[part] = kept.changed(
                rejected=[*view.rejected, *rejected, *strays], skipped=view.skipped + skipped, reading=reading
            )
            # Only the first part reports these, so that they are counted once.
            strays = []
            skipped = Counter()
        return done

    def _of_view(self, part: str) -> list[int]:
        return (self.views[part].rows() + self.numbers[part].start).tolist()

    def _settled_extras(self, image: int, extras: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in extras.items() if name not in self.used_extras}
        return kept | self.new_extras.get(image, {})
