"""Pascal VOC: one folder of images, an XML file for each, and a list for each split."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImgpackError
from imgpack.images import extension
from imgpack.readers.folders.names import IMAGE_SUFFIXES, SPLITS
from imgpack.tools.exports.export import Export, ExportedImage, crowds_in

_ROOT = "VOCdevkit/VOC2007"  # the only year for which torchvision takes a test split
_FLAGS = ("truncated", "occluded", "difficult")
_EDGES = ("xmin", "ymin", "xmax", "ymax")
_FROM_ONE = (1, 1, 0, 0)  # its pixels count from 1, and a box includes its last
_DECIMALS = 3
_BREAKS_A_LIST = r"""[\s,;]|^[#"]"""
_STARTS_AS_A_SPLIT = f"^({'|'.join(SPLITS)})/"
_ENDS_AS_AN_IMAGE = rf"\.({'|'.join(IMAGE_SUFFIXES)})$"


class VocExport(Export):
    shares_one_folder = True
    unfit_stem = f"(?i){_BREAKS_A_LIST}|{_STARTS_AS_A_SPLIT}|{_ENDS_AS_AN_IMAGE}"

    def __init__(self, views: dict[str, View], target: str) -> None:
        super().__init__(views, target)
        for name in self.objects.classes:
            if not (name and name.isprintable() and name == name.strip()):
                raise ImgpackError(f"VOC's XML cannot hold the class name {name!r}. Rename it with --class-map.")
        self.leave_out_category_ids()
        self._listed: dict[str, list[str]] = {split: [] for split in self.views}

    def held_parts(self) -> list[str]:
        return ["boxes", "labels", "iscrowd", *_FLAGS]

    def image_path(self, split: str, name: str) -> str:
        return f"{_ROOT}/JPEGImages/{name}"

    def name_of(self, stem: str, key: str, data: bytes) -> str:
        self.counts["Images that are no JPEGs, but are called .jpg, as VOC's readers expect"] += (
            extension(data) != "jpg"
        )
        return f"{stem}.jpg"

    def add_objects(self, image: ExportedImage) -> None:
        columns = image.columns
        is_crowd = crowds_in(columns)
        flags = {name: columns[name] != 0 for name in _FLAGS if name in columns}
        flags["difficult"] = flags.get("difficult", False) | is_crowd
        boxes = (columns["boxes"].astype(float) + _FROM_ONE).round(_DECIMALS)
        self.counts["Crowds, which are marked as difficult"] += int(is_crowd.sum())
        self.counts["Boxes with fractions of pixels, which some readers refuse"] += int((boxes % 1).any(axis=1).sum())

        root = ElementTree.Element("annotation")
        _add(root, {"folder": "VOC2007", "filename": image.name})
        _add(root, {"size": {"width": image.size[0], "height": image.size[1], "depth": 3}, "segmented": 0})
        for at, label in enumerate(columns["labels"].tolist()):
            own = {"name": self.objects.classes[label]} | {name: int(values[at]) for name, values in flags.items()}
            edges = (np.format_float_positional(edge, trim="-") for edge in boxes[at])
            _add(root, {"object": own | {"bndbox": dict(zip(_EDGES, edges, strict=True))}})
        ElementTree.indent(root)
        self.create(f"{_ROOT}/Annotations/{image.stem}.xml", ElementTree.tostring(root) + b"\n")
        self._listed[image.split].append(image.stem)

    def write_lists(self) -> tuple[str, dict[str, Any]]:
        lists = dict(self._listed)
        if lists.keys() >= {"train", "val"}:
            lists["trainval"] = lists["train"] + lists["val"]
        for split, stems in lists.items():
            self.create(f"{_ROOT}/ImageSets/Main/{split}.txt", "".join(f"{stem}\n" for stem in sorted(stems)).encode())
        root = f"{self.target}/{_ROOT}"
        options = {"annotations": f"{root}/Annotations"} | self.write_class_list()
        if len(self._listed) > 1:
            options["labels"] = f"{root}/ImageSets/Main/{next(iter(self._listed))}.txt"
        return f"{root}/JPEGImages", options


def _add(parent: ElementTree.Element, children: dict[str, Any]) -> None:
    for tag, content in children.items():
        child = ElementTree.SubElement(parent, tag)
        if isinstance(content, dict):
            _add(child, content)
        else:
            child.text = str(content)
