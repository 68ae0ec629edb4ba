"""Builds DALI's graph for a recipe, for the CPU or a GPU.

All of a graph's operators see batches of one size. So where an image is made of pictures from anywhere in the dataset,
the graph *forks*: each of those has a copy of all the operations before, whose inputs' names start with its number.
"""

from typing import Any

from nvidia.dali import fn, pipeline_def, types
from nvidia.dali.pipeline import do_not_convert

from imgpack.augment import ops
from imgpack.augment.dali.operators import OPERATORS, Given, Node, op_inputs, resize
from imgpack.augment.ops import Op
from imgpack.augment.recipe import Recipe, outline, statistics


def last_fork(chain: list[Op]) -> int:
    """The index of the last operation that forks the graph; or 0, the first ROI, if none does."""
    forks = (at for at, op in enumerate(chain) if isinstance(op, ops.Gather) and not op.needs_batch)
    return max(forks, default=0)


def pixel_input(op: Op) -> str | None:
    """The name of its input that has a value for each pixel, if it has one."""
    if isinstance(op, ops.Noise):
        return "noise"
    return "stencil" if isinstance(op, ops.Overlay) and op.shares is None else None


@do_not_convert
def _declare(op: Op, name: str) -> Given:
    given = {key: fn.external_source(name=f"{name}.{key}") for key in op_inputs(op, op.sizes)}
    if key := pixel_input(op):
        given[key] = fn.external_source(name=f"{name}.{key}", layout="HWC")
    return given


@do_not_convert
def _apply(images: Node, op: Op, given: Given, on_gpu: bool) -> Node:
    if on_gpu and (name := pixel_input(op)):
        given = {**given, name: given[name].gpu()}
    build, _ = OPERATORS[type(op)]
    return build(images, op, given)


@do_not_convert
def _decode(op: Any, prefix: str, on_gpu: bool) -> Node:
    given = _declare(op, f"{prefix}0")
    images = fn.decoders.image_slice(
        fn.external_source(name=f"{prefix}0.encoded", dtype=types.UINT8),
        start=given["start"],
        shape=given["shape"],
        axes=[0, 1],
        device="mixed" if on_gpu else "cpu",
        output_type=types.RGB,
        jpeg_fancy_upsampling=True,  # as libjpeg-turbo and so torchvision do it
    )
    return resize(images, op, given)


@do_not_convert
def _up_to_last_fork(chain: list[Op], prefix: str, on_gpu: bool) -> Node:
    """The operations before a fork apply to all samples, so there is no condition in here."""
    fork = last_fork(chain)
    op: Any = chain[fork]
    if fork == 0:
        return _decode(op, prefix, on_gpu)
    branches = []
    for partner in range(op.partners.shape[1]):
        before = chain[:fork]
        branch_prefix = f"{prefix}{partner}/"
        images = _up_to_last_fork(before, branch_prefix, on_gpu)
        for number in range(last_fork(before) + 1, fork):
            images = _apply(images, before[number], _declare(before[number], f"{branch_prefix}{number}"), on_gpu)
        branches.append(images)
    return _apply(branches, op, _declare(op, f"{prefix}{fork}"), on_gpu)


@do_not_convert
def _output(images: Node, recipe: Recipe) -> Node:
    layout = "HWC" if recipe.channels_last else "CHW"
    if recipe.dtype == "uint8":
        return images if recipe.channels_last else fn.crop_mirror_normalize(images, dtype=types.UINT8)
    mean, std = ((255 * values).tolist() for values in statistics(recipe))
    dtype = types.FLOAT16 if recipe.dtype == "float16" else types.FLOAT  # DALI has no bfloat16
    return fn.crop_mirror_normalize(images, mean=mean, std=std, dtype=dtype, output_layout=layout)


def _apply_where_active(images: Node, op: Op, number: int, on_gpu: bool) -> Node:
    given = _declare(op, str(number))
    if op.active is None or given["active"]:
        images = _apply(images, op, given, on_gpu)
    return images


def build_pipeline(recipe: Recipe, batch_size: int, threads: int, on_gpu: bool, device_id: int | None) -> Any:
    """An unbuilt pipeline. With `on_gpu` and no `device_id` it can be serialised on a machine without a GPU."""
    plan = outline(recipe)
    first = last_fork(plan.ops) + 1

    def graph() -> Node:
        images = _up_to_last_fork(plan.ops, "", on_gpu)
        for number, op in enumerate(plan.ops[first:], first):
            images = _apply_where_active(images, op, number, on_gpu)
        return _output(images, recipe)

    define = pipeline_def(graph, enable_conditionals=any(op.active is not None for op in plan.ops))
    return define(batch_size=batch_size, num_threads=threads, device_id=device_id, prefetch_queue_depth=1)
