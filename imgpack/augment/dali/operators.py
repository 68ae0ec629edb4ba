"""Each operation as a part of DALI's graph, and the inputs that a batch feeds that part.

Every parameter comes from outside, so no operator here draws a random number.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from imgpack.augment import ops
from imgpack.augment.ops import Op

Node = Any
Given = dict[str, Any]  # an operation's inputs, by name
_GREY = np.array([0.2989, 0.587, 0.114], np.float32)
_TRUNCATE = 0.499  # DALI rounds where torchvision truncates
_FILTERS = {"nearest": types.INTERP_NN, "bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}


def _bytes(values: Node) -> Node:
    return fn.cast(values, dtype=types.UINT8)


def _chosen(flags: Node, where_set: Node, elsewhere: Node) -> Node:
    return _bytes(flags * where_set + (flags == 0) * elsewhere)


def _slice(images: Node, start: Node, shape: Node, axes: Any = (0, 1), **more: Any) -> Node:
    return fn.slice(images, start=start, shape=shape, axes=list(axes), **more)


def resize(images: Node, op: ops.ResizeRoi, given: Given) -> Node:
    kind = fn.reinterpret(given["filter"], dtype=types.INTERP_TYPE) if op.filter == "random" else _FILTERS[op.filter]
    box = {"roi_start": given["from"], "roi_end": given["to"], "size": given["size"]}
    return fn.resize(images, **box, interp_type=kind, antialias=True)


def _roi(images: Node, op: ops.ResizeRoi, given: Given) -> Node:
    return resize(_slice(images, given["start"], given["shape"]), op, given)


def _canvas(images: Node, op: ops.Canvas, given: Given) -> Node:
    if op.mode == "constant":
        return _slice(images, given["start"], given["shape"], out_of_bounds_policy="pad", fill_values=list(op.fill))
    if op.mode == "edge":
        return fn.warp_affine(images, matrix=given["matrix"], size=given["size"], interp_type=types.INTERP_NN)
    for axis in (0, 1):  # lay mirror images on both sides, then crop
        mirror = fn.flip(images, vertical=1 - axis, horizontal=axis)
        sides = [mirror, mirror]
        if op.mode == "reflect":
            sides = [mirror[:, :-1], mirror[:, 1:]] if axis else [mirror[:-1], mirror[1:]]
        images = fn.cat(sides[0], images, sides[1], axis=axis)
    return _slice(images, given["start"], given["shape"])


def _affine(images: Node, op: ops.Affine, given: Given) -> Node:
    if op.bilinear and images.device == "cpu":  # there, this operator is several times as fast as warp_affine
        matrix = fn.cat(given["matrix"], np.array([[0, 0, 1]], np.float32), axis=0)
        return fn.experimental.warp_perspective(images, matrix=matrix, size=given["size"], fill_value=list(op.fill))
    kind = types.INTERP_LINEAR if op.bilinear else types.INTERP_NN
    settings = {"matrix": given["matrix"], "size": given["size"], "interp_type": kind}
    if len(set(op.fill)) == 1:
        return fn.warp_affine(images, fill_value=op.fill[0], **settings)
    colour = np.array(op.fill, np.float32)  # the operator takes one fill for all channels
    return _bytes(fn.warp_affine(images - colour, fill_value=0, **settings) + colour)


def _warp(images: Node, op: ops.Warp, given: Given) -> Node:
    def warped(source: Node, name: str, border: str) -> Node:
        settings = {"pixel_origin": "center", "interp_type": _FILTERS[name], "border_mode": border}
        return fn.experimental.warp_perspective(source, matrix=given["matrix"], **settings)

    inside = warped(images, "bilinear" if op.filter == "random" else op.filter, "replicate")
    if op.filter == "random":  # the operator takes one filter for a batch
        inside = _chosen(given["cubic"], warped(images, "bicubic", "replicate"), inside)
    ones = fn.reinterpret(_bytes(images >= 0), layout="HWC")
    return _chosen(warped(ones, "nearest", "constant"), inside, np.array(op.fill, np.float32))


def _warp_inputs(op: ops.Warp, before: np.ndarray) -> Given:
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])  # DALI's centres are at whole numbers
    cubic = {"cubic": op.filters == ops.WARP_FILTERS.index("bicubic")} if op.filter == "random" else {}
    return {"matrix": np.linalg.inv(half) @ op.matrices @ half, **cubic}


def _mixture(images: Node, op: ops.Mixture, given: Given) -> Node:
    """A chain's operations are all computed, and then chosen among, since a condition cannot stand in here."""
    total = images * given["fraction0"]
    for number, chain in enumerate(op.chains, 1):
        changed = images
        for place, link in enumerate(chain):
            prefix = f"{number}.{place}."
            inputs = {name.removeprefix(prefix): node for name, node in given.items() if name.startswith(prefix)}
            changed = _chosen(inputs["active"], OPERATORS[type(link)][0](changed, link, inputs), changed)
        total = total + changed * given[f"fraction{number}"]
    return _bytes(total - _TRUNCATE)


def _mixture_inputs(op: ops.Mixture, before: np.ndarray) -> Given:
    inputs = {f"fraction{number}": fractions for number, fractions in enumerate(op.shares.T)}
    for number, chain in enumerate(op.chains, 1):
        for place, link in enumerate(chain):
            inputs |= {f"{number}.{place}.{name}": values for name, values in op_inputs(link, before).items()}
    return inputs


def _tiles(images: Node, op: ops.Tiles, given: Given) -> Node:
    def tile(number: int) -> Node:
        partners = fn.permute_batch(images, indices=given[f"partner{number}"]) if op.needs_batch else images[number]
        start = given[f"start{number}"]
        shape = given[f"shape{number}"]
        return _slice(partners, start, shape, out_of_bounds_policy="pad", fill_values=list(op.fill))

    framed = fn.cat(fn.cat(tile(0), tile(1), axis=1), fn.cat(tile(2), tile(3), axis=1), axis=0)
    return framed[1:-1, 1:-1]


def _overlay(images: list[Node], op: ops.Overlay, given: Given) -> Node:
    under, over = images
    if op.shares is None:
        return _chosen(given["stencil"], over, under)
    return _bytes(under * given["fraction"] + over * (1 - given["fraction"]))


def _overlay_inputs(op: ops.Overlay, before: np.ndarray) -> Given:
    return {} if op.shares is None else {"fraction": np.where(op.is_laid, op.shares, 1)}


def _brightness(images: Node, op: Op, given: Given) -> Node:
    return fn.brightness(images, brightness=given["amount"], brightness_shift=-_TRUNCATE / 255)


def _contrast(images: Node, op: Op, given: Given) -> Node:
    mean = fn.reductions.sum(fn.reductions.mean(images, axes=[0, 1]) * _GREY) - 0.5
    if images.device == "cpu":  # where arithmetic is slow; on a GPU the mean cannot be an operator's argument
        rounding = {"brightness_shift": -_TRUNCATE / 255}
        return fn.brightness_contrast(images, contrast=given["amount"], contrast_center=mean, **rounding)
    return _bytes(images * given["amount"] + (mean * (1 - given["amount"]) - _TRUNCATE))


def _mix_channels(images: Node, op: Op, given: Given) -> Node:
    return fn.coord_transform(images, MT=given["matrix"], dtype=types.UINT8)


def _grey(images: Node, op: Op, given: Given) -> Node:
    return fn.coord_transform(images, M=[0.299, 0.587, 0.114] * 3, dtype=types.UINT8)


def _in_hsv(images: Node, turns: Node) -> tuple[Node, Node, list[Node]]:
    """Each pixel's greatest value and its span; and with the hue turned, the fraction of it that each channel lacks.

    DALI's own operators turn the hue in YIQ, which is far from HSV.
    """
    r, g, b = (fn.cast(images[:, :, channel], dtype=types.FLOAT) for channel in range(3))
    top = math.max(math.max(r, g), b)
    span = top - math.min(math.min(r, g), b)
    is_red = top == r
    is_green = (top == g) & (top != r)
    sixths = is_red * (g - b) + is_green * (b - r + 2 * span) + ((top != g) & (top != r)) * (r - g + 4 * span)
    hue = sixths / math.max(span, 1.0) + 6 * turns
    lacking = []
    for channel in range(3):
        turn = hue + (5.0 - 2 * channel)
        turn = turn - 6 * math.floor(turn / 6)
        lacking.append(math.clamp(math.min(turn, 4 - turn), 0.0, 1.0))
    return top, span, lacking


def _of_planes(planes: list[Node]) -> Node:
    return fn.reinterpret(_bytes(fn.stack(*planes, axis=2)), layout="HWC")


def _hue(images: Node, op: Op, given: Given) -> Node:
    top, span, lacking = _in_hsv(images, given["amount"])
    return _of_planes([(top - span * fraction) * (255.999 / 255) - _TRUNCATE for fraction in lacking])


def _hsv(images: Node, op: Op, given: Given) -> Node:
    top, span, lacking = _in_hsv(images, given["hue"])
    value = math.min(top * given["value"], 255.0)
    chroma = value * math.min(span / math.max(top, 1.0) * given["saturation"], 1.0)
    return _of_planes([value - chroma * fraction for fraction in lacking])


def _sharpness(images: Node, op: Op, given: Given) -> Node:
    # torchvision's smoothing weighs the centre 5 and its neighbours 1, which is 9/13 of the way to a 3 x 3 mean.
    box = fn.gaussian_blur(images, sigma=1000.0, window_size=3, dtype=types.FLOAT)  # so wide that it is flat
    return _bytes(images + (box - images) * (9 / 13 * (1 - given["amount"])) - _TRUNCATE)


def _posterize(images: Node, op: Op, given: Given) -> Node:
    return images & given["mask"]


def _solarize(images: Node, op: Op, given: Given) -> Node:
    return _bytes(images + (images >= given["amount"]) * (255.0 - 2.0 * images))


def _gamma(images: Node, op: Op, given: Given) -> Node:
    return _bytes(255.999 * math.fpow(images / 255.0, given["amount"]) - _TRUNCATE)


def _lighten(images: Node, op: Op, given: Given) -> Node:
    return _bytes(images + (images < 128) * given["amount"])


def _autocontrast(images: Node, op: Op, given: Given) -> Node:
    low = fn.cast(fn.reductions.min(images, axes=[0, 1]), dtype=types.FLOAT)
    span = fn.reductions.max(images, axes=[0, 1]) - low
    return _bytes((images - low * (span > 0)) * (255 / (span + 255.0 * (span == 0))) - _TRUNCATE)


def _erase(images: Node, op: ops.Erase, given: Given) -> Node:
    return fn.erase(images, anchor=given["anchor"], shape=given["extent"], axes=[0, 1], fill_value=list(op.fill or ()))


def _blur(images: Node, op: ops.Blur, given: Given) -> Node:
    return fn.gaussian_blur(images, sigma=given["sigma"], window_size=[op.down, op.across])


def _noise(images: Node, op: Op, given: Given) -> Node:
    return _bytes(images + given["noise"])


def _roi_inputs(op: ops.ResizeRoi, before: np.ndarray) -> Given:
    start, end, low, high = (op.rois[name][:, ::-1] for name in ("start", "end", "low", "high"))
    inputs = {"start": low, "shape": high - low, "from": start - low, "to": end - low, "size": op.sizes[:, ::-1]}
    if op.filter == "random":
        inputs["filter"] = np.where(op.cubic, int(types.INTERP_CUBIC), int(types.INTERP_LINEAR))
    return inputs


def _canvas_inputs(op: ops.Canvas, before: np.ndarray) -> Given:
    if op.mode == "edge":
        return {"matrix": np.dstack([np.tile(np.eye(2), (len(before), 1, 1)), op.corners]), "size": op.sizes[:, ::-1]}
    mirrored = {"constant": 0, "reflect": before - 1, "symmetric": before}[op.mode]
    return {"start": (op.corners + mirrored)[:, ::-1], "shape": op.sizes[:, ::-1]}


def _tiles_inputs(op: ops.Tiles, before: np.ndarray) -> Given:
    """Each tile gets a pixel more on its outer sides, since `fn.cat` gives a wrong shape when its inputs are empty."""
    starts = op.corners - (1 - ops.QUARTERS)
    parts = {"start": starts[..., ::-1], "shape": op.extents[..., ::-1] + 1}
    if op.needs_batch:
        parts["partner"] = op.partners
    return {f"{name}{number}": values[:, number] for name, values in parts.items() for number in range(4)}


def _saturation_inputs(op: ops.Saturation, before: np.ndarray) -> Given:
    factor = op.amounts[:, None, None]
    offset = np.repeat((factor - 1) * 0.5 * (factor > 0) - _TRUNCATE, 3, axis=1)  # the grey is truncated, too
    return {"matrix": np.dstack([factor * np.eye(3) + (1 - factor) * _GREY, offset])}


def _amounts(op: ops.Adjustment, before: np.ndarray) -> Given:
    return {"amount": op.amounts}


# For each operation: its part of the graph; and a batch's inputs for that part, given the images' sizes before it.
OPERATORS: dict[type[Op], tuple[Callable[[Node, Any, Given], Node], Callable[[Any, np.ndarray], Given]]] = {
    ops.ResizeRoi: (_roi, _roi_inputs),
    ops.Canvas: (_canvas, _canvas_inputs),
    ops.Affine: (_affine, lambda op, _: {"matrix": op.matrices, "size": op.sizes[:, ::-1]}),
    ops.Warp: (_warp, _warp_inputs),
    ops.Mixture: (_mixture, _mixture_inputs),
    ops.Grey: (_grey, lambda *_: {}),
    ops.Gamma: (_gamma, _amounts),
    ops.Lighten: (_lighten, _amounts),
    ops.Tiles: (_tiles, _tiles_inputs),
    ops.Overlay: (_overlay, _overlay_inputs),
    ops.Brightness: (_brightness, _amounts),
    ops.Contrast: (_contrast, _amounts),
    ops.Saturation: (_mix_channels, _saturation_inputs),
    ops.Hue: (_hue, _amounts),
    ops.Hsv: (_hsv, lambda op, _: dict(zip(("hue", "saturation", "value"), op.amounts.T, strict=True))),
    ops.Sharpness: (_sharpness, _amounts),
    ops.Posterize: (_posterize, lambda op, _: {"mask": 0xFF00 >> op.amounts.astype(int) & 0xFF}),
    ops.Solarize: (_solarize, _amounts),
    ops.Autocontrast: (_autocontrast, lambda op, _: {}),
    ops.Equalize: (lambda images, op, given: fn.equalize(images), lambda op, _: {}),
    ops.Permute: (_mix_channels, lambda op, _: {"matrix": np.eye(3, 4)[op.orders]}),
    ops.Blur: (_blur, lambda op, _: {"sigma": op.sigmas}),
    ops.Noise: (_noise, lambda op, _: {}),  # the workers draw its input, a sample at a time
    ops.Erase: (_erase, lambda op, _: {"anchor": op.corners[:, ::-1], "extent": op.extents[:, ::-1]}),
}


def op_inputs(op: Op, before: np.ndarray) -> dict[str, np.ndarray]:
    """An operation's inputs, in the form that DALI's operators take: y before x."""
    _, make_inputs = OPERATORS[type(op)]
    inputs = make_inputs(op, before)
    if op.active is not None:
        inputs["active"] = op.active
    return {name: np.ascontiguousarray(values, _type_of(name)) for name, values in inputs.items()}


def _type_of(name: str) -> type:
    kinds = {"mask": np.uint8, "active": np.bool_} | dict.fromkeys(("start", "shape", "partner", "filter"), np.int32)
    return kinds.get(name.rpartition(".")[2].rstrip("0123"), np.float32)
