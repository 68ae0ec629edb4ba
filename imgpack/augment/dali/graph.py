"""Builds DALI's graph for a recipe, for the CPU or a GPU, and the inputs that each batch feeds it.

Every parameter comes from outside, so no operator here draws a random number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, math, pipeline_def, types
from nvidia.dali.pipeline import do_not_convert

from imgpack.augment.plan import Op
from imgpack.augment.recipe import Recipe

Node = Any
_GREY = np.array([0.2989, 0.587, 0.114], np.float32)
_TRUNCATE = 0.499  # DALI rounds where torchvision truncates


def _bytes(values: Node) -> Node:
    return fn.cast(values, dtype=types.UINT8)


def _slice(images: Node, start: Node, shape: Node, axes: Any = (0, 1), **more: Any) -> Node:
    return fn.slice(images, start=start, shape=shape, axes=list(axes), **more)


def _resize(images: Node, op: Op, given: dict[str, Node]) -> Node:
    kind = types.INTERP_CUBIC if op.setting else types.INTERP_LINEAR
    box = {"roi_start": given["from"], "roi_end": given["to"], "size": given["size"]}
    return fn.resize(images, **box, interp_type=kind, antialias=True)


def _window(images: Node, op: Op, given: dict[str, Node]) -> Node:
    return _resize(_slice(images, given["start"], given["shape"]), op, given)


def _canvas(images: Node, op: Op, given: dict[str, Node]) -> Node:
    mode, fill = op.setting
    if mode == "constant":
        return _slice(images, given["start"], given["shape"], out_of_bounds_policy="pad", fill_values=list(fill))
    if mode == "edge":
        return fn.warp_affine(images, matrix=given["matrix"], size=given["size"], interp_type=types.INTERP_NN)
    for axis in (0, 1):  # lay mirror images on both sides, then crop
        mirror = fn.flip(images, vertical=1 - axis, horizontal=axis)
        sides = [mirror, mirror]
        if mode == "reflect":
            sides = [mirror[:, :-1], mirror[:, 1:]] if axis else [mirror[:-1], mirror[1:]]
        images = fn.cat(sides[0], images, sides[1], axis=axis)
    return _slice(images, given["start"], given["shape"])


def _affine(images: Node, op: Op, given: dict[str, Node]) -> Node:
    bilinear, fill = op.setting
    kind = types.INTERP_LINEAR if bilinear else types.INTERP_NN
    how = {"matrix": given["matrix"], "size": given["size"], "interp_type": kind}
    if len(set(fill)) == 1:
        return fn.warp_affine(images, fill_value=fill[0], **how)
    colour = np.float32(fill)  # the operator takes one fill for all channels
    return _bytes(fn.warp_affine(images - colour, fill_value=0, **how) + colour)


def _brightness(images: Node, op: Op, given: dict[str, Node]) -> Node:
    return fn.brightness(images, brightness=given["value"], brightness_shift=-_TRUNCATE / 255)


def _contrast(images: Node, op: Op, given: dict[str, Node]) -> Node:
    mean = fn.reductions.sum(fn.reductions.mean(images, axes=[0, 1]) * _GREY) - 0.5
    return _bytes(images * given["value"] + (mean * (1 - given["value"]) - _TRUNCATE))


def _saturation(images: Node, op: Op, given: dict[str, Node]) -> Node:
    return fn.coord_transform(images, MT=given["matrix"], dtype=types.UINT8)


def _hue(images: Node, op: Op, given: dict[str, Node]) -> Node:
    # fn.hue turns in YIQ, which is far from torchvision's HSV.
    r, g, b = (fn.cast(images[:, :, channel], dtype=types.FLOAT) for channel in range(3))
    top = math.max(math.max(r, g), b)
    span = top - math.min(math.min(r, g), b)
    is_red = top == r
    is_green = (top == g) & (top != r)
    sixths = is_red * (g - b) + is_green * (b - r + 2 * span) + ((top != g) & (top != r)) * (r - g + 4 * span)
    hue, planes = sixths / math.max(span, 1.0) + 6 * given["value"], []
    for channel in range(3):
        turn = hue + (5.0 - 2 * channel)
        turn = turn - 6 * math.floor(turn / 6)
        planes.append((top - span * math.clamp(math.min(turn, 4 - turn), 0.0, 1.0)) * (255.999 / 255) - _TRUNCATE)
    return fn.reinterpret(_bytes(fn.stack(*planes, axis=2)), layout="HWC")


def _sharpness(images: Node, op: Op, given: dict[str, Node]) -> Node:
    box = fn.gaussian_blur(images, sigma=1000.0, window_size=3, dtype=types.FLOAT)
    return _bytes(images + (box - images) * (9 / 13 * (1 - given["value"])) - _TRUNCATE)


def _solarize(images: Node, op: Op, given: dict[str, Node]) -> Node:
    return _bytes(images + (images >= given["value"]) * (255.0 - 2.0 * images))


def _autocontrast(images: Node, op: Op, given: dict[str, Node]) -> Node:
    low = fn.cast(fn.reductions.min(images, axes=[0, 1]), dtype=types.FLOAT)
    span = fn.reductions.max(images, axes=[0, 1]) - low
    return _bytes((images - low * (span > 0)) * (255 / (span + 255.0 * (span == 0))) - _TRUNCATE)


def _erase(images: Node, op: Op, given: dict[str, Node]) -> Node:
    return fn.erase(images, anchor=given["anchor"], shape=given["extent"], axes=[0, 1], fill_value=list(op.setting))


_BUILDERS: dict[str, Callable[[Node, Op, dict[str, Node]], Node]] = {
    "window": _window,
    "canvas": _canvas,
    "affine": _affine,
    "brightness": _brightness,
    "contrast": _contrast,
    "saturation": _saturation,
    "hue": _hue,
    "sharpness": _sharpness,
    "posterize": lambda images, op, given: images & given["mask"],
    "solarize": _solarize,
    "autocontrast": _autocontrast,
    "equalize": lambda images, op, given: fn.equalize(images),
    "blur": lambda images, op, given: fn.gaussian_blur(
        images, sigma=given["value"], window_size=list(op.setting[::-1])
    ),
    "noise": lambda images, op, given: _bytes(
        images + fn.transpose(given["noise"], perm=[1, 2, 0], output_layout="HWC")
    ),
    "erase": _erase,
}


def op_inputs(op: Op, before: np.ndarray) -> dict[str, np.ndarray]:
    """An operation's values as DALI's operators take them: y before x. `before` is its input's sizes."""
    values, size = op.values, op.sizes[:, ::-1]
    inputs: dict[str, Any]
    if op.kind == "window":
        axes = values.reshape(-1, 2, 4)[:, ::-1]
        low = axes[..., 2]
        inputs = {"start": low, "shape": axes[..., 3] - low, "from": axes[..., 0] - low, "to": axes[..., 1] - low}
        inputs["size"] = size
    elif op.kind == "canvas" and op.setting[0] == "edge":
        inputs = {"matrix": np.dstack([np.tile(np.eye(2), (len(values), 1, 1)), values]), "size": size}
    elif op.kind == "canvas":
        mirrored = {"constant": 0 * before, "reflect": before - 1, "symmetric": before}[op.setting[0]]
        inputs = {"start": (values + mirrored)[:, ::-1], "shape": size}
    elif op.kind == "affine":
        inputs = {"matrix": values.reshape(-1, 2, 3), "size": size}
    elif op.kind == "saturation":
        factor = values[:, :, None]
        offset = np.repeat((factor - 1) * 0.5 * (factor > 0) - _TRUNCATE, 3, axis=1)  # the grey is truncated, too
        inputs = {"matrix": np.dstack([factor * np.eye(3) + (1 - factor) * _GREY, offset])}
    elif op.kind == "posterize":
        inputs = {"mask": 0xFF00 >> values[:, 0].astype(int) & 0xFF}
    elif op.kind == "erase":
        inputs = {"anchor": values[:, 1::-1], "extent": values[:, 3:1:-1]}
    else:
        inputs = {} if op.kind in ("noise", "autocontrast", "equalize") else {"value": values[:, 0]}
    if op.active is not None:
        inputs["active"] = op.active
    kinds = {"start": np.int32, "shape": np.int32, "mask": np.uint8, "active": np.bool_}
    return {name: np.ascontiguousarray(value, kinds.get(name, np.float32)) for name, value in inputs.items()}


@do_not_convert
def _declare(op: Op, number: int) -> dict[str, Node]:
    given = {name: fn.external_source(name=f"{number}.{name}") for name in op_inputs(op, op.sizes)}
    if op.kind == "noise":
        given["noise"] = fn.external_source(name=f"{number}.noise", layout="CHW")
    return given


@do_not_convert
def _apply(images: Node, op: Op, given: dict[str, Node], on_gpu: bool) -> Node:
    if on_gpu and "noise" in given:
        given = {**given, "noise": given["noise"].gpu()}
    return _BUILDERS[op.kind](images, op, given)


@do_not_convert
def _decode(op: Op, on_gpu: bool) -> Node:
    given = _declare(op, 0)
    images = fn.decoders.image_slice(
        fn.external_source(name="encoded", dtype=types.UINT8),
        start=given["start"],
        shape=given["shape"],
        axes=[0, 1],
        device="mixed" if on_gpu else "cpu",
        output_type=types.RGB,
        jpeg_fancy_upsampling=True,  # as libjpeg-turbo and so torchvision do it
    )
    return _resize(images, op, given)


@do_not_convert
def _output(images: Node, recipe: Recipe) -> Node:
    layout = "HWC" if recipe.channels_last else "CHW"
    if recipe.dtype == "uint8":
        return images if recipe.channels_last else fn.crop_mirror_normalize(images, dtype=types.UINT8)
    mean, std = ((255 * values).tolist() for values in recipe._statistics())
    dtype = types.FLOAT16 if recipe.dtype == "float16" else types.FLOAT  # DALI has no bfloat16
    return fn.crop_mirror_normalize(images, mean=mean, std=std, dtype=dtype, output_layout=layout)


def _apply_where_active(images: Node, op: Op, number: int, on_gpu: bool) -> Node:
    given = _declare(op, number)
    if op.active is None or given["active"]:
        images = _apply(images, op, given, on_gpu)
    return images


def build_pipeline(recipe: Recipe, batch_size: int, threads: int, on_gpu: bool, device_id: int | None) -> Any:
    """An unbuilt pipeline. With `on_gpu` and no `device_id` it can be serialised on a machine without a GPU."""
    ops = recipe._outline().ops

    def graph() -> Node:
        images = _decode(ops[0], on_gpu)
        for number, op in enumerate(ops[1:], 1):
            images = _apply_where_active(images, op, number, on_gpu)
        return _output(images, recipe)

    define = pipeline_def(graph, enable_conditionals=any(op.active is not None for op in ops))
    return define(batch_size=batch_size, num_threads=threads, device_id=device_id, prefetch_queue_depth=1)
