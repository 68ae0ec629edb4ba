"""The same two objects on every picture, written as each tool writes them."""

import json

from tests.support import encoded, picture, write_files

WIDTH, HEIGHT = 100, 50
IMAGE = encoded(picture(0, WIDTH, HEIGHT))
BOXES = [[10, 5, 30, 25], [50, 10, 90, 45]]
NAMES = ["dog", "cat"]
YOLO = "0 0.2 0.3 0.2 0.4\n1 0.7 0.55 0.4 0.7\n"
_OBJECT = (
    "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)
VOC = f"<annotation>{_OBJECT.format('dog', 11, 6, 30, 25)}{_OBJECT.format('cat', 51, 11, 90, 45)}</annotation>"


def coco(files, boxes=BOXES):
    objects = [
        {"image_id": image, "category_id": at + 1, "bbox": [left, top, right - left, bottom - top]}
        for image in range(len(files))
        for at, (left, top, right, bottom) in enumerate(boxes)
    ]
    return {
        "images": [{"id": at, "file_name": name, "width": WIDTH, "height": HEIGHT} for at, name in enumerate(files)],
        "annotations": [{"id": at, "area": x["bbox"][2] * x["bbox"][3]} | x for at, x in enumerate(objects)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(NAMES, 1)],
    }


def shape(label, kind, points, **more):
    return {"label": label, "points": points, "group_id": None, "shape_type": kind, "flags": {}} | more


def labelme(shapes=None):
    if shapes is None:
        shapes = [shape(name, "rectangle", [box[:2], box[2:]]) for name, box in zip(NAMES, BOXES, strict=True)]
    return {"version": "5.4.1", "flags": {}, "shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH}


def write(root, files):
    """A file's content may be bytes, text, or a document to be saved as JSON."""

    def as_bytes(content):
        if isinstance(content, bytes):
            return content
        return (content if isinstance(content, str) else json.dumps(content)).encode()

    return write_files(root, {key: as_bytes(content) for key, content in files.items()})


def each(pattern, content, stems="abc"):
    return {pattern.format(stem): content for stem in stems}


def objects_of(dataset, index=0):
    fields = dataset[index].fields
    return fields["boxes"].round(2).tolist(), [dataset.classes[label] for label in fields["labels"]]
