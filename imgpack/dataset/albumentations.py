"""Calls an Albumentations transform on a sample. imgpack never imports that library before its user has."""

import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from imgpack import hashing
from imgpack.dataset.items import CORNERS
from imgpack.dataset.store import FieldStore
from imgpack.dataset.view import Sample, contents_of
from imgpack.errors import OptionError, require, warn
from imgpack.fields import OUTLINES, Mask, Pair, array_fields, boxes_as, class_masks

_LAYOUTS = {"pascal_voc": "XYXY", "albumentations": "XYXY", "coco": "XYWH", "yolo": "CXCYWH"}
_IN_SHARES = ("albumentations", "yolo")
_MARGIN = 1e-6  # of the picture: Albumentations refuses what rounding puts outside
_REPEATING_BORDERS = (2, 3, 4)  # OpenCV's BORDER_REFLECT, BORDER_WRAP and BORDER_REFLECT_101
_MIRRORS = {"HorizontalFlip", "VerticalFlip", "Transpose", "D4"}
_DROPOUTS = {"BaseDropout", "PixelDropout", "MaskDropout"}
_CONVERSIONS = {"Normalize", "ToFloat", "FromFloat", "ToTensorV2"}


def is_albumentations(transform: Any) -> bool:
    return bool(_kinds(transform) & {"BaseCompose", "BasicTransform"})


def _kinds(transform: Any) -> set[str]:
    """The names of Albumentations' classes that it is an instance of."""
    return {kind.__name__ for kind in type(transform).__mro__ if kind.__module__.startswith("albumentations.")}


def _steps(transform: Any) -> Iterator[Any]:
    """Yields every step that may receive a sample's fields, however deeply it is nested."""
    if "BasicTransform" in _kinds(transform):
        yield transform
    elif "SelectiveChannelTransform" not in _kinds(transform):
        for child in getattr(transform, "transforms", ()):
            yield from _steps(child)


def _moves_fields(step: Any) -> bool:
    return "DualTransform" in _kinds(step) and "NoOp" not in _kinds(step)


class AlbumentationsCall:
    """A transform, and the keys by which it takes one dataset's chosen fields.

    Each box and keypoint carries its object's row in a further column, which shows which objects the transform kept.
    """

    def __init__(self, transform: Any, store: FieldStore, parts: list[str], path: str) -> None:
        self.transform = transform
        self._path = path
        self._arrays = array_fields(store.needed_for(parts).fields)  # which it never sees
        self._parts = parts = [part for part in parts if part not in (array.name for array in self._arrays)]
        self._compose = transform if "Compose" in _kinds(transform) else _composed(transform, parts)
        self._of_objects = [part for part in parts if store.objects and part in (*store.objects.parts, OUTLINES)]
        self._keys = self._keys_of_pictures(store)
        processors = self._compose.processors
        self._box_params = processors["bboxes"].params if "bboxes" in processors else None
        self._point_params = processors["keypoints"].params if "keypoints" in processors else None
        for step in _steps(self._compose):
            self._check(step)
        self._warn_of_mirrors(store)

    def __call__(self, image: np.ndarray, sample: Sample, index: int) -> tuple[Any, dict[str, Any]]:
        """The image and its fields: tensors if the transform makes the image one, and else arrays."""
        fields = {part: sample.fields[part] for part in self._parts}
        size = image.shape[1::-1]
        inputs = {"image": image} | {key: fields[name] for name, key in self._keys.items()}
        if len(fields.get(OUTLINES, ())):
            inputs["masks"] = fields[OUTLINES]
        if self._box_params:
            inputs |= self._box_inputs(sample, size)
        if self._point_params:
            inputs |= self._point_inputs(fields.get("keypoints", np.zeros((0, 0, 3))), size)
        self._seed(index)
        outputs = self._compose(**inputs)

        image = outputs["image"]
        fields |= {name: outputs[key] for name, key in self._keys.items()}
        if OUTLINES in fields:
            fields[OUTLINES] = outputs.get("masks", np.zeros((0, *size_of(image)), np.uint8))
        if self._point_params and "keypoints" in fields:
            fields["keypoints"] = self._points_left(fields["keypoints"], outputs["keypoints"])
        if self._box_params and self._of_objects:
            fields |= self._objects_left(fields, outputs["bboxes"], size_of(image)[::-1], sample.key)
        fields = {name: _like(image, value) for name, value in fields.items()}
        for array in self._arrays:
            stored = array.stored(contents_of(sample)[array.name]).copy()
            fields[array.name] = array.typed(stored) if isinstance(image, np.ndarray) else array.tensor(stored)
        return image, fields

    def _seed(self, index: int) -> None:
        """Reseeds the transform. Otherwise every worker would get the same copy of its generators in every epoch."""
        torch = require("torch", "torch", "to_torch")
        seed = self._compose.seed
        if seed is not None and not torch.utils.data.get_worker_info():
            return
        # Ranks often have the same torch seed, so the sample's index goes into the key too.
        key = hashing.derive(int(torch.randint(2**62, (), device="cpu")), index, seed or 0)
        self._compose.set_random_state(np.random.default_rng(key), random.Random(key))

    def _keys_of_pictures(self, store: FieldStore) -> dict[str, str]:
        """Masks and pairs go by the user's `additional_targets`, and get new ones where those run out."""
        chosen = [field for field in store.fields if field.name in self._parts]
        masks = [field.name for field in chosen if isinstance(field, Mask)]
        pairs = [field for field in chosen if isinstance(field, Pair)]
        for pair in pairs:
            if pair.larger != pair.smaller:
                self._refuse(
                    f"Albumentations takes pictures of one size, so it cannot carry {pair.in_words()}", pair.name
                )
        declared = self._compose.additional_targets
        keys = {name: name for name in (*masks, *(pair.name for pair in pairs)) if name in declared}
        class_mask_names = [mask.name for mask in class_masks(chosen)]
        if unplaced := [name for name in (*class_mask_names, *masks) if name not in keys]:
            keys[unplaced[0]] = "mask"  # which transforms such as CropNonEmptyMaskIfExists go by
        for kind, names in (("mask", masks), ("image", [pair.name for pair in pairs])):
            spare = [key for key in declared if declared[key] == kind and key not in keys.values()]
            for name in (name for name in names if name not in keys):
                keys[name] = spare.pop(0) if spare else self._new_target(name, kind)
        return keys

    def _new_target(self, name: str, kind: str) -> str:
        """As under a recipe, a pair is moved and normalised with the image, and its colours are left alone."""
        key = f"imgpack {kind} {name}"
        self._compose.available_keys.add(key)
        for step in _steps(self._compose):
            is_geometry = _moves_fields(step) and not _kinds(step) & _DROPOUTS
            if kind == "mask" or is_geometry or _kinds(step) & _CONVERSIONS:
                step.add_targets({key: kind})
        return key

    def _check(self, step: Any) -> None:
        name = type(step).__name__
        given = {"image", *self._keys.values(), *self._compose.processors, *({OUTLINES} & set(self._parts))}
        needed = [key for key in step.targets_as_params if key not in given]
        if needed or "Transform3D" in _kinds(step):
            cause = f"Albumentations' {name} needs {needed[0] if needed else 'volume'!r}, which the samples do not give"
            raise OptionError(f"{self._path}: {cause}. Leave it out; for mosaics, use imgpack's augment.yolo.")
        if not _moves_fields(step):
            return
        base = next(kind for kind in type(step).__mro__ if kind.__name__ == "DualTransform")
        for part, params, option, method in (
            ("boxes", self._box_params, "bbox_params", "apply_to_bboxes"),
            ("keypoints", self._point_params, "keypoint_params", "apply_to_keypoints"),
        ):
            if part in self._parts and not params:
                self._refuse(
                    f"the Compose has no {option}, so {part} would not follow its {name}", part, f"Give {option}"
                )
            if part in self._parts and getattr(type(step), method) is getattr(base, method):
                self._refuse(f"Albumentations' {name} cannot carry {part}", part, f"Leave {name} out")
        if getattr(step, "border_mode", None) in _REPEATING_BORDERS:
            self._refuse_copies(f"the border_mode of {name} repeats objects", "Use cv2.BORDER_CONSTANT")
        if "RandomGridShuffle" in _kinds(step) and OUTLINES in self._parts:
            self._refuse_copies(f"{name} cuts objects in pieces", f"Leave {name} out")

    def _refuse_copies(self, cause: str, remedy: str) -> None:
        """Each copy of an object gets a box, but nothing tells which pixels and points are that copy's."""
        for part in (OUTLINES, "keypoints"):
            if part in self._parts:
                self._refuse(f"{cause}, whose {part} then fit no one box", part, remedy)

    def _refuse(self, cause: str, part: str, remedy: str = "Use a recipe") -> None:
        raise OptionError(f"{self._path}: {cause}. {remedy}, or leave {part!r} out with `fields=[...]`.")

    def _warn_of_mirrors(self, store: FieldStore) -> None:
        sides = store.objects.mirrored if store.objects and "keypoints" in self._parts else None
        mirrors = [type(step).__name__ for step in _steps(self._compose) if _kinds(step) & _MIRRORS]
        if mirrors and sides and sides != sorted(sides):
            cause = f"Albumentations' {mirrors[0]} does not swap left and right keypoints, so a mirror confuses them"
            warn(f"{self._path}: {cause}. Leave it out, or use a recipe, whose flips swap them.")

    def _box_inputs(self, sample: Sample, size: tuple[int, ...]) -> dict[str, Any]:
        assert self._box_params
        form = self._box_params.format
        boxes = sample.fields["boxes"] if self._of_objects else np.zeros((0, 4))
        labels = sample.fields["labels"] if self._of_objects else np.zeros(0)
        limits = np.tile(size, 2)
        boxes = (boxes / limits).clip(_MARGIN, 1 - _MARGIN) if form in _IN_SHARES else boxes.clip(0, limits)
        # Transforms that go by classes look for them right after the box.
        rows = np.column_stack([boxes_as(_LAYOUTS[form], boxes), labels, np.arange(len(labels))])
        return {"bboxes": rows.astype(np.float32), **dict.fromkeys(self._box_params.label_fields or (), labels)}

    def _objects_left(self, fields: Mapping[str, Any], boxes: Any, size: tuple[int, ...], key: str) -> dict[str, Any]:
        assert self._box_params
        boxes = np.asarray(boxes, np.float32) if len(boxes) else np.zeros((0, 6), np.float32)
        rows = boxes[:, 5].astype(np.int64)
        if len(set(rows.tolist())) < len(rows):
            self._refuse_copies(f"the transform made several boxes of one object of {key}", "Change the transform")
        left = {part: fields[part][rows] for part in self._of_objects}
        if "boxes" in left:
            left["boxes"] = boxes[:, :4].copy()
            if self._box_params.format != "pascal_voc":
                left[CORNERS] = _corners(left["boxes"], self._box_params.format, size)
        return left

    def _point_inputs(self, keypoints: np.ndarray, size: tuple[int, ...]) -> dict[str, Any]:
        """The labelled keypoints of all objects, in one list. Their angle, scale and z are 0."""
        assert self._point_params
        form = self._point_params.format
        objects, places = np.nonzero(keypoints[..., 2] > 0)
        points = keypoints[objects, places, :2].clip(0, np.multiply(size, 1 - _MARGIN))
        rows = np.zeros((len(points), len(form) + 2), np.float32)
        rows[:, [form.index("x"), form.index("y")]] = points
        rows[:, len(form) :] = np.column_stack([objects, places])
        return {"keypoints": rows, **dict.fromkeys(self._point_params.label_fields or (), places)}

    def _points_left(self, before: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """A point that was dropped becomes 0, 0, 0."""
        assert self._point_params
        form = self._point_params.format
        after = np.zeros_like(before)
        if len(rows):
            objects, places = rows[:, len(form) : len(form) + 2].astype(np.int64).T
            after[objects, places, :2] = rows[:, [form.index("x"), form.index("y")]]
            after[objects, places, 2] = before[objects, places, 2]
        return after


def size_of(image: Any) -> tuple[int, ...]:
    """The height and width of an array, whose channels are last, or of a tensor, whose channels are first."""
    return tuple(image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:])


def _composed(transform: Any, parts: list[str]) -> Any:
    """Only a Compose converts and filters boxes and keypoints."""
    import albumentations

    params = {}
    if any(map(_moves_fields, _steps(transform))):
        if "boxes" in parts:
            params["bbox_params"] = albumentations.BboxParams("pascal_voc")
        if "keypoints" in parts:
            params["keypoint_params"] = albumentations.KeypointParams("xy")
    return albumentations.Compose([transform], seed=transform.seed, **params)


def _corners(boxes: np.ndarray, form: str, size: tuple[int, ...]) -> np.ndarray:
    """From one of Albumentations' forms to x1, y1, x2, y2 in pixels."""
    starts = boxes[:, :2] - boxes[:, 2:] / 2 if form == "yolo" else boxes[:, :2]
    ends = boxes[:, 2:] if _LAYOUTS[form] == "XYXY" else starts + boxes[:, 2:]
    scale = np.tile(size, 2) if form in _IN_SHARES else 1
    return (np.hstack([starts, ends]) * scale).astype(np.float32)


def _like(image: Any, value: Any) -> Any:
    if isinstance(value, list):  # of captions
        return value
    value = np.asarray(value)
    if value.dtype == np.uint16:  # torch does little with those
        value = value.astype(np.int32)
    return value if isinstance(image, np.ndarray) else require("torch", "torch", "to_torch").from_numpy(value)
