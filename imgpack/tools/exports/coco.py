"""COCO: a folder of images and a JSON file for each split."""

from typing import Any

from imgpack.dataset import View, contents_of
from imgpack.fields import OUTLINES, Captions
from imgpack.fields.outlines import LEAST_CORNERS, object_areas
from imgpack.tools.coco_file import CocoFile, category_ids_of, outlines_in
from imgpack.tools.exports.export import Export, ExportedImage

_CAPTION = "caption"  # the field that COCO's captions are read into


class CocoExport(Export):
    held_extras = ("image_id",)

    def __init__(self, views: dict[str, View], target: str) -> None:
        fields = next(iter(views.values())).fields.fields
        self._has_captions = any(isinstance(field, Captions) and field.name == _CAPTION for field in fields)
        super().__init__(views, target)
        # pycocotools takes an id that is text for a list of ids.
        self._files = {split: CocoFile(self.objects, [view], id_types=(int,)) for split, view in self.views.items()}

    def held_parts(self) -> list[str]:
        return [*self.objects.parts, OUTLINES, *([_CAPTION] if self._has_captions else [])]

    def image_path(self, split: str, name: str) -> str:
        return f"images/{split}/{name}"

    def add_objects(self, image: ExportedImage) -> None:
        columns = dict(image.columns)
        if "keypoints" in columns:  # COCOeval needs this, and the area
            columns.setdefault("num_keypoints", (columns["keypoints"][..., 2] > 0).sum(axis=1))
        if self.has_outlines and "area" not in columns:
            columns["area"] = object_areas(image.outlines, columns["boxes"], image.size)
        outlines = outlines_in(contents_of(image.sample))
        if outlines is not None:
            outlines = list(map(_without_lines, outlines))
            self.counts["Objects with no outline, on which pycocotools' annToMask fails"] += outlines.count([])
        self._files[image.split].add(image.name, image.size, image.sample.extras, columns, outlines)
        if self._has_captions:
            self._files[image.split].add_captions(image.sample.fields[_CAPTION])

    def write_lists(self) -> tuple[str, dict[str, Any]]:
        names = []
        for split, file in self._files.items():
            names.append(f"annotations/instances_{split}.json")
            self.create(names[-1], file.to_bytes())
            if self._has_captions:
                names.append(f"annotations/captions_{split}.json")
                self.create(names[-1], file.captions_to_bytes())
        options: dict[str, Any] = {"annotations": [f"{self.target}/{name}" for name in names]}
        ids = category_ids_of(self.objects)
        if ids != sorted(ids):  # they are read in the order of their ids
            options |= self.write_class_list()
        return f"{self.target}/images", options

    def notes(self) -> list[str]:
        notes = super().notes()
        if renumbered := dict.fromkeys(what for file in self._files.values() for what in file.renumbered):
            cause = "since their ids are not distinct whole numbers"
            notes.append(f"Numbered anew, {cause}: the {' and the '.join(renumbered)}")
        return notes


def _without_lines(outline: Any) -> Any:
    """A polygon of two points covers nothing, and pycocotools takes it for a box."""
    return (
        [polygon for polygon in outline if len(polygon) >= 2 * LEAST_CORNERS] if isinstance(outline, list) else outline
    )
