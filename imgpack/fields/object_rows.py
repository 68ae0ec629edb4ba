"""Many pictures' objects as flat arrays, and how they follow the geometry."""

import dataclasses
import itertools

import numpy as np

from imgpack.fields.moves import Move, Route, depths, moved_points

_LEAST_SIDE = 1e-3  # of a box that has something left; a thinner one may round to nothing in float32
BOX_FORMATS = ("XYXY", "XYWH", "CXCYWH")  # as torchvision names them


def boxes_as(format: str, corners: np.ndarray) -> np.ndarray:
    """From x1, y1, x2, y2."""
    if format == "XYXY":
        return corners
    starts = corners[:, :2]
    sides = corners[:, 2:] - starts
    return np.hstack([starts + sides / 2 if format == "CXCYWH" else starts, sides])


@dataclasses.dataclass(frozen=True)
class ObjectRows:
    """Every array has a row for each object."""

    columns: dict[str, np.ndarray]
    owners: np.ndarray  # its picture's place in the batch; they rise
    places: np.ndarray  # among the objects of the sample that it comes from
    tiles: np.ndarray  # the route that it took
    mirrored: list[int] | None = None  # each keypoint's counterpart

    @classmethod
    def of(cls, columns: dict[str, np.ndarray], counts: np.ndarray, mirrored: list[int] | None = None) -> "ObjectRows":
        owners = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        return cls(columns, owners, places, np.zeros_like(owners), mirrored)

    def __getitem__(self, rows: np.ndarray | slice) -> "ObjectRows":
        columns = {name: np.ascontiguousarray(values[rows]) for name, values in self.columns.items()}
        return ObjectRows(columns, self.owners[rows], self.places[rows], self.tiles[rows], self.mirrored)

    def without(self, others: "ObjectRows") -> "ObjectRows":
        """Rows are the same object if they agree in owner, tile and place, wherever their boxes now are."""
        names = np.hstack([(each.owners, each.tiles, each.places) for each in (self, others)])
        numbers = np.ravel_multi_index(tuple(names), names.max(axis=1, initial=0) + 1)
        count = len(self.owners)
        return self[~np.isin(numbers[:count], numbers[count:])]

    def span(self, sample: int) -> slice:
        return slice(*np.searchsorted(self.owners, (sample, sample + 1)).tolist())

    def each(self, count: int) -> list[dict[str, np.ndarray]]:
        """The columns of each of `count` pictures."""
        ends = itertools.pairwise(np.searchsorted(self.owners, np.arange(count + 1)).tolist())
        return [{name: values[start:end] for name, values in self.columns.items()} for start, end in ends]

    def following(self, routes: list[Route]) -> "ObjectRows":
        """Where they end up. Boxes are clipped, and an object whose box has nothing left is dropped."""
        parts = []
        for tile, route in enumerate(routes):
            part = self._taken_by(route.sources, tile)
            for move in route.moves:
                part = part.moved(move)._clipped(move.sizes)
            parts.append(part)
        columns = {name: np.concatenate([part.columns[name] for part in parts]) for name in self.columns}
        owners, places, tiles = np.hstack([(part.owners, part.places, part.tiles) for part in parts])
        whole = ObjectRows(columns, owners, places, tiles, self.mirrored)
        return whole[np.argsort(whole.owners, kind="stable")]

    def moved(self, move: Move) -> "ObjectRows":
        """A box becomes the smallest that holds its four corners."""
        matrices, columns = move.matrices[self.owners], dict(self.columns)
        before = columns["boxes"][:, [[0, 1], [2, 1], [0, 3], [2, 3]]]
        corners = moved_points(before, matrices)
        columns["boxes"] = np.hstack([corners.min(axis=1), corners.max(axis=1)]).astype(np.float32)
        determinants = (np.cross(matrices[:, 0], matrices[:, 1]) * matrices[:, 2]).sum(axis=1)
        growth = determinants / depths(before, matrices).mean(axis=1) ** 3
        if "area" in columns:
            columns["area"] = (columns["area"] * np.abs(growth)).astype(np.float32)
        if "keypoints" in columns:
            points = columns["keypoints"].copy()
            points[..., :2] = moved_points(points[..., :2], matrices) * (points[..., 2:] > 0)
            if self.mirrored:
                points[growth < 0] = points[growth < 0][:, self.mirrored]
            columns["keypoints"] = points
        return dataclasses.replace(self, columns=columns)

    def _clipped(self, sizes: np.ndarray) -> "ObjectRows":
        columns, limits = dict(self.columns), sizes[self.owners].astype(np.float32)
        columns["boxes"] = boxes = np.clip(columns["boxes"], 0, np.hstack([limits, limits]))
        if (points := columns.get("keypoints")) is not None:
            is_inside = ((points[..., :2] >= 0) & (points[..., :2] <= limits[:, None])).all(axis=2)
            columns["keypoints"] = np.where(is_inside[..., None], points, np.float32(0))
        has_area = (boxes[:, 2:] - boxes[:, :2] >= _LEAST_SIDE).all(axis=1)
        return dataclasses.replace(self, columns=columns)[has_area]

    def _taken_by(self, sources: np.ndarray, tile: int) -> "ObjectRows":
        """For each output, the objects of its source."""
        starts = np.searchsorted(self.owners, sources)
        layout = ObjectRows.of({}, np.searchsorted(self.owners, sources, side="right") - starts)
        taken = self[starts[layout.owners] + layout.places]
        return dataclasses.replace(taken, owners=layout.owners, tiles=layout.tiles + tile)
