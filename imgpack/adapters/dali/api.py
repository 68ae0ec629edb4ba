"""The public functions. They import DALI only when they are called."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, Literal

from numpy.typing import ArrayLike

from imgpack.adapters.dali.options import BoxOptions, ReaderOptions
from imgpack.dataset import Dataset
from imgpack.errors import require
from imgpack.options import PathLike


def reader(
    file_root: PathLike | Dataset,
    *,
    file_list: PathLike | None = None,
    annotations_file: PathLike | None = None,
    name: str | None = None,
    shard_id: int = 0,
    num_shards: int = 1,
    random_shuffle: bool | Literal["block"] = False,
    shuffle_after_epoch: bool = False,
    weights: Literal["balanced"] | ArrayLike | None = None,
    seed: int = 0,
    pad_last_batch: bool = False,
    prefetch_queue_depth: int | None = None,
    ratio: bool = False,
    ltrb: bool = False,
    size_threshold: float = 0.1,
    include_iscrowd: bool = True,
    avoid_class_remapping: bool = False,
    skip_empty: bool = False,
    image_ids: bool = False,
    indices: bool = False,
    **others: Any,
) -> list[Any]:
    """Inside a pipeline's definition: encoded images and labels; or, of a dataset with objects, images, boxes, labels.

    file_root: A Dataset, or any path or URL that `imgpack.open` takes.
    file_list, annotations_file: With a path, the `labels` and `annotations` of `imgpack.open`.
    name: For an iterator's `reader_name`, and for `pipeline.epoch_size` and `reader_meta`.
    shard_id, num_shards: This rank, and how many there are.
    random_shuffle, shuffle_after_epoch: Either gives a full shuffle in each epoch. "block" suits remote storage.
    weights: As the Loader's.
    seed: It decides the order, and must be the same on every rank. The pipeline's own seed does not.
    pad_last_batch: Fill an epoch's last batch with its last sample, and not with the epoch's first samples.
    prefetch_queue_depth: Batches that are read ahead, each by a thread.
    ratio, ltrb: Boxes are shares of the picture, and not pixels; they are corners, and not x, y, width and height.
    size_threshold, include_iscrowd: Which objects are kept.
    avoid_class_remapping: Objects' labels are the source's category ids, and do not count from 1.
    skip_empty: Leave out the images that keep no object.
    image_ids, indices: Further outputs: COCO's image id; the sample's number in the dataset, or -1 for a filler.
    """
    options = ReaderOptions(
        source=file_root,
        file_list=file_list,
        annotations_file=annotations_file,
        name=name,
        shard_id=shard_id,
        num_shards=num_shards,
        shuffle=random_shuffle or shuffle_after_epoch,
        weights=weights,
        seed=seed,
        pad_last_batch=pad_last_batch,
        prefetch_queue_depth=prefetch_queue_depth,
        boxes=BoxOptions(ratio, ltrb, size_threshold, include_iscrowd, avoid_class_remapping, skip_empty),
        image_ids=image_ids,
        indices=indices,
        others=others,
    )
    return _pipelines().add_reader(options)


def state_dict(pipeline: Any, name: str | None = None) -> dict[str, Any]:
    """The state of a pipeline's reader, or of an iterator's. It counts the batches handed out, and none prefetched.

    It is the same on every rank, and a Loader can load it too. `name` chooses among several readers.
    """
    return _pipelines().pipeline_of(pipeline).reader_state(name)


def load_state_dict(pipeline: Any, state: Mapping[str, Any], name: str | None = None) -> None:
    """Go on at the very next sample, with any batch size and shards. Call it before the pipeline gets an iterator."""
    _pipelines().pipeline_of(pipeline).load_reader_state(state, name)


def _pipelines() -> ModuleType:
    require("nvidia.dali", "dali", "A reader for DALI")
    from imgpack.adapters.dali import pipelines

    return pipelines
