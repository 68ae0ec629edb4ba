"""Runs a plan's operations on a chunk's uint8 images, with one kernel call for each operation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment import noise, ops
from imgpack.augment.cpu import colour, spatial, warp
from imgpack.augment.cpu.blurring import blur
from imgpack.augment.ops import UnfitImage
from imgpack.images.placements import Cells
from imgpack.images.planar import Planar
from imgpack.images.regions import CONSTANT, PADDING_MODES
from imgpack.images.resize.rois import SPOT


class Operands(NamedTuple):
    """What an operation is run on."""

    images: Planar
    rows: np.ndarray  # of the operation, for the images that come out
    active: np.ndarray  # whether it applies to each of those
    out: Planar  # `images` itself, unless the operation makes new ones
    partners: Any = None  # for a Gather: places in `images`, or -1 for a partner that does not show


class _OpRunner(NamedTuple):
    run: Callable[[Any, Operands], None]
    kernel: Any = None  # that it calls, so that it can be compiled ahead


def fill_of(op: Any) -> np.ndarray:
    return np.array(op.fill).astype(np.uint8)


def _roi(op: ops.ResizeRoi, on: Operands) -> None:
    spatial.resize(on.images, op.rois[on.rows], op.cubic[on.rows], np.zeros(1, SPOT), on.out)


def _canvas(op: ops.Canvas, on: Operands) -> None:
    cells = Cells.single(op.corners[on.rows], on.out.sizes)
    spatial.copy_cells(on.images, cells, PADDING_MODES.index(op.mode), fill_of(op), on.out)


def _tiles(op: ops.Tiles, on: Operands) -> None:
    cells = Cells(on.partners, op.corners[on.rows], op.extents[on.rows], op.places[on.rows])
    spatial.copy_cells(on.images, cells, CONSTANT, fill_of(op), on.out)


def _overlay(op: ops.Overlay, on: Operands) -> None:
    stencils = np.empty((0, 0, 0), np.uint8)
    if op.shapes:
        stencils = op.shapes.stencils(op.partners[on.rows, 1], on.out.sizes[0])
    colour.overlay(on.images, on.partners, np.empty(0) if op.shares is None else op.shares[on.rows], stencils, on.out)


def _affine(op: ops.Affine, on: Operands) -> None:
    spatial.affine(on.images, np.ascontiguousarray(op.matrices[on.rows]), on.active, op.bilinear, fill_of(op), on.out)


def _warp(op: ops.Warp, on: Operands) -> None:
    warp.warp(on.images, np.ascontiguousarray(op.matrices[on.rows]), op.filters[on.rows], on.active, fill_of(op))


def _mixture(op: ops.Mixture, on: Operands) -> None:
    length = Planar.bytes_for(on.images.sizes)
    versions = np.tile(on.images.data[:length], (len(op.chains), 1))
    for chain, version in zip(op.chains, versions, strict=True):
        changed = on.images._replace(data=version)
        for link in chain:
            run(link, changed, on.rows, changed)
    colour.mix(on.images, versions.reshape(-1), op.shares[on.rows], on.active)


def _adjusting(kernel: Callable[..., None]) -> _OpRunner:
    return _OpRunner(lambda op, on: kernel(on.images, op.amounts[on.rows], on.active), kernel)


def _without_amounts(kernel: Callable[..., None]) -> _OpRunner:
    return _OpRunner(lambda op, on: kernel(on.images, on.active), kernel)


def _permute(op: ops.Permute, on: Operands) -> None:
    colour.permute(on.images, np.ascontiguousarray(op.orders[on.rows], np.int64), on.active)


def _blur(op: ops.Blur, on: Operands) -> None:
    blur(on.images, op.sigmas[on.rows], on.active, op.across, op.down)


def _noise(op: ops.Noise, on: Operands) -> None:
    noise.add_noise(on.images, op.seeds[on.rows], on.active, noise.quantiles(op.mean, op.sigma, np.int16))


def _erase(op: ops.Erase, on: Operands) -> None:
    spatial.erase(on.images, op.corners[on.rows], op.extents[on.rows], on.active, fill_of(op))


def _call(op: ops.Call, on: Operands) -> None:
    for at in np.flatnonzero(on.active).tolist():
        row = int(on.rows[at])
        image = on.images.image(at)
        given = np.dstack(list(image))
        result = op.result_for(given, row)
        if result.shape != given.shape or result.dtype != np.uint8:
            cause = f"the recipe's function returned {result.dtype} {result.shape}; it must return uint8 {given.shape}"
            raise UnfitImage(row, cause)
        image[...] = result.transpose(2, 0, 1)


RUNNERS: dict[type[ops.Op], _OpRunner] = {
    ops.ResizeRoi: _OpRunner(_roi, spatial.resize),
    ops.Canvas: _OpRunner(_canvas, spatial.copy_cells),
    ops.Tiles: _OpRunner(_tiles, spatial.copy_cells),
    ops.Overlay: _OpRunner(_overlay, colour.overlay),
    ops.Affine: _OpRunner(_affine, spatial.affine),
    ops.Warp: _OpRunner(_warp, warp.warp),
    ops.Mixture: _OpRunner(_mixture, colour.mix),
    ops.Gamma: _adjusting(colour.gamma),
    ops.Lighten: _adjusting(colour.lighten),
    ops.Brightness: _adjusting(colour.brightness),
    ops.Contrast: _adjusting(colour.contrast),
    ops.Saturation: _adjusting(colour.saturation),
    ops.Hue: _adjusting(colour.hue),
    ops.Hsv: _adjusting(colour.hsv),
    ops.Sharpness: _adjusting(colour.sharpness),
    ops.Posterize: _adjusting(colour.posterize),
    ops.Solarize: _adjusting(colour.solarize),
    ops.Grey: _without_amounts(colour.grey),
    ops.Autocontrast: _without_amounts(colour.autocontrast),
    ops.Equalize: _without_amounts(colour.equalize),
    ops.Blur: _OpRunner(_blur, blur),
    ops.Permute: _OpRunner(_permute, colour.permute),
    ops.Noise: _OpRunner(_noise, noise.add_noise),
    ops.Erase: _OpRunner(_erase, spatial.erase),
    ops.Call: _OpRunner(_call),
}


def run(op: ops.Op, images: Planar, rows: np.ndarray, out: Planar, partners: np.ndarray | None = None) -> None:
    active = op.applies(rows)
    if out is not images or op.active is None or np.count_nonzero(active):
        RUNNERS[type(op)].run(op, Operands(images, rows, active, out, partners))
