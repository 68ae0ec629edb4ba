"""`unpack --as`: writes images and their objects in the layouts of YOLO, COCO and Pascal VOC."""

from imgpack.tools.exports.coco import CocoExport
from imgpack.tools.exports.export import Export
from imgpack.tools.exports.voc import VocExport
from imgpack.tools.exports.yolo import YoloExport

EXPORTS: dict[str, type[Export]] = {"yolo": YoloExport, "coco": CocoExport, "voc": VocExport}
