"""Many pictures' objects as flat arrays, and how they follow the geometry."""

import dataclasses
import itertools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from imgpack.fields.moves import Routes
from imgpack.kernels.ragged import ranges

if TYPE_CHECKING:
    from imgpack.fields.outline_table import OutlineTable

BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")  # as torchvision names them


def boxes_as(format: str, corners: np.ndarray) -> np.ndarray:
    """Converts boxes from x1, y1, x2, y2 to this format."""
    if format == "XYXY":
        return corners
    starts = corners[:, :2]
    sides = corners[:, 2:] - starts
    return np.hstack([starts + sides / 2 if format == "CXCYWH" else starts, sides])


@dataclasses.dataclass(frozen=True)
class ObjectRows:
    """Every array has a row for each object. The rows are in the order of their routes, and then of their places."""

    columns: dict[str, np.ndarray]
    owners: np.ndarray  # its image's place in the batch
    routes: np.ndarray  # its row in the batch's Routes
    places: np.ndarray  # among the objects of the sample that it comes from
    mirrored: list[int] | None = None  # each keypoint's counterpart
    visible_shares: np.ndarray | None = None  # once they have moved: how much of each box has not been cut off

    @classmethod
    def of(cls, columns: dict[str, np.ndarray], counts: np.ndarray, mirrored: list[int] | None = None) -> "ObjectRows":
        owners = np.arange(len(counts)).repeat(counts)
        return cls(columns, owners, owners, ranges(0, counts), mirrored)

    def __getitem__(self, rows: np.ndarray | slice) -> "ObjectRows":
        columns = {name: values[rows] for name, values in self.columns.items()}
        fractions = None if self.visible_shares is None else self.visible_shares[rows]
        return ObjectRows(columns, self.owners[rows], self.routes[rows], self.places[rows], self.mirrored, fractions)

    def places_of(self, some: "ObjectRows") -> np.ndarray:
        """Rows are the same object if they agree in route and place, wherever their boxes now are."""
        return np.searchsorted(self._names, some._names)

    def ends(self, count: int) -> np.ndarray:
        """Where the rows of each of `count` images start, and where the last one's end."""
        return np.searchsorted(self.owners, np.arange(count + 1))

    def span(self, image: int) -> slice:
        return slice(*np.searchsorted(self.owners, (image, image + 1)).tolist())

    def each(self, count: int) -> list[dict[str, np.ndarray]]:
        """The columns of each of `count` images."""
        ends = itertools.pairwise(self.ends(count).tolist())
        return [{name: values[start:end] for name, values in self.columns.items()} for start, end in ends]

    def branched(self, parents: np.ndarray, owners: np.ndarray) -> "ObjectRows":
        """Copies the objects onto new routes, each of which continues its parent and leads to its owner."""
        starts = np.searchsorted(self.routes, parents)
        counts = np.searchsorted(self.routes, parents, side="right") - starts
        routes = np.arange(len(parents)).repeat(counts)
        return dataclasses.replace(self[ranges(starts, counts)], owners=owners[routes], routes=routes)

    def following(self, routes: Routes, clips: bool = True) -> "ObjectRows":
        """The objects at the end of their routes.

        Boxes are clipped at each move, and an object whose box has nothing left is dropped.
        """
        from imgpack.fields.following import Shapes, follow

        count = len(self.owners)
        columns = self.columns
        shapes = Shapes(
            boxes=np.array(columns["boxes"], np.float32),
            keypoints=columns["keypoints"].copy() if "keypoints" in columns else np.empty((count, 0, 3), np.float32),
            areas=columns["area"].astype(np.float64) if "area" in columns else np.zeros(count),
            visible_shares=np.empty(count),
        )
        kept = follow(shapes, self.routes, routes, np.array(self.mirrored or (), np.int64), clips)
        moved = {"boxes": shapes.boxes, "keypoints": shapes.keypoints, "area": shapes.areas.astype(np.float32)}
        columns = {name: moved.get(name, values) for name, values in columns.items()}
        return ObjectRows(columns, self.owners, self.routes, self.places, self.mirrored, shapes.visible_shares)[kept]

    def refitted(self, routes: Routes, outlines: "OutlineTable") -> "ObjectRows":
        """For objects at the end of their routes: with each box fitted to what is left of its polygons."""
        from imgpack.fields.refitting import refit

        assert self.visible_shares is not None
        boxes = self.columns["boxes"].copy()
        fractions = self.visible_shares.copy()
        kept = refit(boxes, fractions, self.routes, self.places, routes, outlines)
        return dataclasses.replace(self, columns=self.columns | {"boxes": boxes}, visible_shares=fractions)[kept]

    def outline_kinds(self, routes: Routes, outlines: "OutlineTable") -> tuple[np.ndarray, np.ndarray]:
        """Which have polygons, and which have run lengths. An object may have neither."""
        sources = routes.sources[self.routes]
        rows = outlines.first_objects[sources] + self.places
        starts, ends = np.minimum([rows, rows + 1], outlines.first_objects[sources + 1])
        has_polygons = outlines.first_polygons[starts] < outlines.first_polygons[ends]
        has_runs = outlines.first_runs[starts] < outlines.first_runs[ends]
        return has_polygons, has_runs

    @property
    def _names(self) -> np.ndarray:
        return self.routes << 32 | self.places


class StoredObjects(NamedTuple):
    """All the objects of a source, from which a batch's are taken."""

    columns: dict[str, np.ndarray]
    ends: np.ndarray  # where each sample's start, and where the last one's end
    mirrored: list[int] | None

    def take(self, rows: np.ndarray) -> ObjectRows:
        starts = self.ends[rows]
        counts = self.ends[rows + 1] - starts
        owners = np.arange(len(rows)).repeat(counts)
        places = ranges(0, counts)
        chosen = starts[owners] + places
        columns = {name: values[chosen] for name, values in self.columns.items()}
        return ObjectRows(columns, owners, owners, places, self.mirrored)
