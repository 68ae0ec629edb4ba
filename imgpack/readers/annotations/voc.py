"""Pascal VOC: an XML file for each image."""

from typing import Any

from defusedxml import ElementTree

from imgpack.errors import DamagedError
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.annotations.drawings import Drawings, Drawn
from imgpack.readers.labels.text import decoded_text

_FLAGS = ("difficult", "truncated", "occluded")


def read_voc(files: Companions, extension: str, catalogue: ImageCatalogue, encoding: str | None) -> Drawings:
    drawings = Drawings(files.where, takes_box_format=False)
    found = files.matched(catalogue, "XML", extension)
    catalogue.with_entry.update(found)
    for image, entry in found.items():
        if image not in catalogue.wanted:
            continue
        try:
            data = files.tree.read_file(entry.key).lstrip()
            root = ElementTree.fromstring(decoded_text(data, encoding) if encoding else data)
            if root.tag.lower() != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, not <annotation>")
            drawings.objects[image] = list(map(_drawn, root.findall("object")))
            width, height = (int(float(root.findtext(f"size/{side}") or 0)) for side in ("width", "height"))
        except (ElementTree.ParseError, ValueError, OverflowError, LookupError, DamagedError) as error:
            remedy = "; name its encoding with --encoding" if "encoding" in str(error) else ""
            catalogue.reject(image, f"{entry.key} cannot be read as Pascal VOC: {error}".rstrip(".") + remedy)
            continue
        if width and height:
            drawings.sizes[image] = width, height
        if root.find("object/part") is not None:
            catalogue.left_out["the objects' parts"] = None
        if any(root.find(f"object/{shape}") is not None for shape in ("polygon", "segmentation", "robndbox")):
            catalogue.left_out["the objects' polygons and turned boxes"] = None
    catalogue.note(f"Pascal VOC's XML in {files.where}", list(drawings.objects))
    return drawings


def _drawn(element: Any) -> Drawn:
    def text(path: str) -> str:
        if not (found := (element.findtext(path) or "").strip()):
            raise ValueError(f"an object has no {path}")
        return found

    left, top, right, bottom = (float(text(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax"))
    flags = {name: (element.findtext(name) or "").strip().lower() for name in _FLAGS}
    numbers: dict[str, Any] = {name: int(flag in ("1", "true")) for name, flag in flags.items() if flag}
    # VOC counts pixels from 1, and a box includes its last pixel.
    return Drawn([left - 1, top - 1, right, bottom], text("name"), numbers)
