"""Recognizes the format of an annotation file by its content, and gives a remedy for each unsupported format."""

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from imgpack.errors import DamagedError
from imgpack.readers.folders.tree import Tree
from imgpack.readers.labels.text import text_start
from imgpack.readers.remedies import spread

START_BYTES = 1 << 16  # this much of a file's start is read to recognize its format
_LINES_TRIED = 20


class AnnotationKind(NamedTuple):
    name: str
    is_per_image: bool = False  # and so is read a folder at a time
    way: str = ""  # the remedy, if imgpack does not read this format

    @property
    def refusal(self) -> str:
        return f"annotations in the format of {self.name}, which imgpack does not read. {self.way}."


COCO = AnnotationKind("COCO")
YOLO_CONFIG = AnnotationKind("YOLO's data.yaml")
BOX_TABLE = AnnotationKind("a table of boxes")
YOLO = AnnotationKind("YOLO", is_per_image=True)
VOC = AnnotationKind("Pascal VOC", is_per_image=True)
LABELME = AnnotationKind("LabelMe", is_per_image=True)

_EXPORT = "Export them from it as COCO's JSON"
_CONVERT = "Convert them to COCO's JSON, or to one table of boxes with the columns file, class, xmin, ymin, xmax, ymax"
_OUTLINE = "Convert them to COCO's JSON, with each shape's corners as its polygon"
_GEOJSON = AnnotationKind("GeoJSON", way=f"{_OUTLINE}, in pixels")
_RUN_LENGTHS = AnnotationKind("Kaggle's run lengths", way="Save each image's mask as a PNG, and give those as --masks")

# In these three tables, a file is of the first kind whose patterns all occur in it.
_OF_JSON = (
    (AnnotationKind("Label Studio", way=_EXPORT), r'"from_name"\s*:|"(rectangle|polygon|keypoint|brush)labels"\s*:'),
    (AnnotationKind("the VGG Image Annotator (VIA)", way=_EXPORT), r'"shape_attributes"\s*:|"_via_\w+"\s*:'),
    (LABELME, r'"shapes"\s*:\s*\[|"imageData"\s*:', r'"(imagePath|imageData|imageHeight|points)"\s*:'),
    (COCO, r"\A\{", r'"(images|annotations|categories)"\s*:\s*\[\s*\{', r'"(file_name|coco_url|image_id)"\s*:'),
    (AnnotationKind("Supervisely", True, _EXPORT), r'"(geometryType|classTitle)"\s*:'),
    (AnnotationKind("Cityscapes", True, "Give its masks as --masks"), r'"imgHeight"\s*:', r'"objects"\s*:'),
    (AnnotationKind("Create ML", way=_CONVERT), r'"annotations?"\s*:', r'"coordinates"\s*:\s*\{'),
    (AnnotationKind("BDD100K and Scalabel", way=_CONVERT), r'"(box2d|poly2d)"\s*:'),
    (AnnotationKind("Labelbox", way=_CONVERT), r'"(data_row|DataRow ID)"\s*:'),
    (AnnotationKind("V7 Darwin", True, _EXPORT), r'darwin-json|"slot_names"\s*:'),
    (AnnotationKind("VoTT", True, "Export them from it as Pascal VOC"), r'"asset"\s*:', r'"regions"\s*:'),
    (AnnotationKind("Datumaro", way=_EXPORT), r'"dm_format_version"\s*:|"label_id"\s*:', r'"items"\s*:'),
    (AnnotationKind("SageMaker Ground Truth", way=_CONVERT), r'"source-ref"\s*:', r'"annotations"\s*:'),
    (AnnotationKind("CrowdHuman", way=_CONVERT), r'"gtboxes"\s*:'),
    (_GEOJSON, r'"FeatureCollection"'),
    (COCO, r"\A\{", r'"categories"\s*:\s*\[\s*\{', r'"id"\s*:'),  # a long list of categories may come first
    (BOX_TABLE, r'"(bbox|bboxes|boxes|xmin)"\s*:'),
)
_OF_XML = (
    (AnnotationKind("CVAT", way=_EXPORT), r"<annotations\b", r"<(meta|image|track)\b"),
    (AnnotationKind("MIT's LabelMe (XML)", True, _OUTLINE), r"(?s)\A(?!.*<bndbox>)", r"<annotation\b", r"<pt>"),
    (VOC, r"(?i)<annotation\b", r"(?i)<(object|size|filename)\b"),
    (AnnotationKind("dlib", way=_CONVERT), r"<dataset\b", r"<box\s"),
)
_OF_TEXT = (
    (AnnotationKind("the VGG Image Annotator (VIA)", way=_EXPORT), r"\A.*region_shape_attributes"),
    (AnnotationKind("Label Studio", way=_EXPORT), r'""(rectangle|polygon|keypoint|brush)labels""'),
    (YOLO_CONFIG, r"""(?m)^["']?names["']?\s*:"""),
    (YOLO_CONFIG, r"(?m)^nc\s*:", r"(?m)^train\s*:"),
    (AnnotationKind("WIDER FACE", way=_CONVERT), r"\A\S+\.jpg\n[0-9]+\n([0-9]+ ){9}"),
    (BOX_TABLE, r"(?i)\A.{0,500}\b(x_?min|bbox(es|_\w+)?|x1\W+(\w+\.)?y1|left\W+top\W+(right|width))\b"),
    (BOX_TABLE, r"(?i)\A.{0,500}\b(c?x|x_?center)\W+(c?y|y_?center)\W+w(idth)?\W+h(eight)?\b"),
    (_RUN_LENGTHS, r"(?i)\A.{0,500}\b(encoded_?pixels|rle(_\w+)?)\b", r",([0-9]+ ){3}"),
)
_NUMBER = r"[-+]?[0-9.][-+0-9.eE]*"
_WORD = r"[^\W\d]\S*"
# A file is of the first kind whose pattern matches most of its lines.
_OF_LINES = (
    (YOLO, r"[0-9]+([.,]0*)?(\s+[-+0-9.][-+0-9.,eE]*){4,}"),
    (AnnotationKind("DOTA", True, _OUTLINE), rf"({_NUMBER}\s+){{8}}{_WORD}(\s+[0-9])?|(imagesource|gsd):.*"),
    (AnnotationKind("KITTI", True, _CONVERT), rf"{_WORD}(\s+{_NUMBER}){{14,15}}"),
    (AnnotationKind("VisDrone", True, _CONVERT), r"(-?[0-9]+,\s*){7}-?[0-9]+,?"),
    (AnnotationKind("MOTChallenge", True, _CONVERT), rf"({_NUMBER},\s*){{8,9}}{_NUMBER}"),
    (AnnotationKind("ICDAR", True, _OUTLINE), r"(-?[0-9]+,\s*){8}.+"),
    (AnnotationKind("OIDv4 (a name and four numbers)", True, _CONVERT), rf"{_WORD}( {_WORD})*(\s+{_NUMBER}){{4}}"),
    (BOX_TABLE, rf"[^,]+\.\w{{3,4}}(,{_NUMBER}){{4}},[^\W\d][^,]*"),  # with no header
    (AnnotationKind("keras-yolo3", way=_CONVERT), r"\S+(\s+([0-9]+,){4}[0-9]+)+"),
)
VAGUE = {BOX_TABLE, _GEOJSON, *(kind for kind, _ in _OF_LINES)}  # other data looks like these too


def kind_of(start: str) -> AnnotationKind | None:
    """Returns the kind of a file that starts with this text."""
    start = start.lstrip()
    kinds = {"{": _OF_JSON, "[": _OF_JSON, "<": _OF_XML}.get(start[:1], _OF_TEXT)
    for kind, *patterns in kinds:
        if all(re.search(pattern, start) for pattern in patterns):
            return kind
    lines = list(itertools.islice(filter(None, map(str.strip, start.split("\n"))), _LINES_TRIED))
    for kind, pattern in _OF_LINES:
        if 2 * sum(re.fullmatch(pattern, line) is not None for line in lines) > len(lines):
            return kind
    return None


def start_of_file(tree: Tree, key: str, encoding: str | None) -> str:
    """Returns the file's first text, or "" if the file cannot be read."""
    with contextlib.suppress(DamagedError):
        return text_start(tree.read_file(key, START_BYTES), encoding)
    return ""


def kind_of_most(tree: Tree, keys: Sequence[str], encoding: str | None, tried: int) -> AnnotationKind | None:
    """Returns the commonest kind in a sample of `tried` of these files."""
    kinds = Counter(filter(None, (kind_of(start_of_file(tree, key, encoding)) for key in spread(keys, tried))))
    return kinds.most_common(1)[0][0] if kinds else None
