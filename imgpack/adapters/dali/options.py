"""The reader's options, checked on construction."""

import dataclasses
from typing import Any, NamedTuple

from imgpack.dataset import Dataset, View, view_of
from imgpack.errors import OptionError, check_at_least, check_choice
from imgpack.loader.checks import check_dataset
from imgpack.options import PathLike
from imgpack.readers import api

_CHOOSING = "Open the data with imgpack.open, choose with its subset or filter, and give that Dataset"
_NO_MASKS = "It gives no masks; imgpack.Loader does, on the dali back end too"
_TUNING = "It tunes DALI's own reading, so leave it out"
# Options of DALI's readers that have no counterpart here.
_REMEDIES = {
    **dict.fromkeys(["files", "images", "file_filters", "dir_filters", "case_sensitive_filter"], _CHOOSING),
    "labels": "Give them to imgpack.open, and give the Dataset that it returns",
    **dict.fromkeys(["polygon_masks", "pixelwise_masks", "masks"], _NO_MASKS),
    **dict.fromkeys(["read_ahead", "dont_use_mmap", "lazy_init", "tensor_init_bytes"], _TUNING),
    **dict.fromkeys(["bytes_per_sample_hint", "skip_cached_images", "preserve"], _TUNING),
    **dict.fromkeys(["preprocessed_annotations", "save_preprocessed_annotations"], "Pack the data instead"),
    "initial_fill": "It shuffles the whole dataset and needs no buffer, so leave it out",
    "stick_to_shard": "Each epoch is dealt out to the ranks anew, so leave it out",
    "shuffle_after_epoch_seed": "Give it as seed",
    "device": "Encoded images are on the CPU, so leave it out",
}


class BoxOptions(NamedTuple):
    """As `fn.readers.coco` names them."""

    ratio: bool = False
    ltrb: bool = False
    size_threshold: float = 0.1
    include_iscrowd: bool = True
    avoid_class_remapping: bool = False
    skip_empty: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReaderOptions:
    source: PathLike | Dataset
    file_list: PathLike | None
    annotations_file: PathLike | None
    name: str | None
    shard_id: int
    num_shards: int
    shuffle: bool | str
    weights: Any
    seed: int
    pad_last_batch: bool
    prefetch_queue_depth: int | None
    boxes: BoxOptions
    image_ids: bool
    indices: bool
    others: dict[str, Any]

    def __post_init__(self) -> None:
        for name, value in self.others.items():
            is_off = name in _REMEDIES and (value is None or value is False)
            if not is_off:
                remedy = _REMEDIES.get(name, "docs/dali.md lists those that it has")
                raise OptionError(f"imgpack's DALI reader has no option {name}. {remedy}.")
        check_at_least("shard_id", self.shard_id, 0)
        check_at_least("num_shards", self.num_shards, self.shard_id + 1)
        check_at_least("seed", self.seed, 0)
        check_choice("random_shuffle", self.shuffle, (False, True, "block"))
        if self.prefetch_queue_depth is not None:
            check_at_least("prefetch_queue_depth", self.prefetch_queue_depth, 1)
        if isinstance(self.source, Dataset) and (self.file_list or self.annotations_file):
            raise OptionError("file_list and annotations_file go with a path. Give them to imgpack.open instead.")

    def open(self) -> View:
        dataset = self.source
        if not isinstance(dataset, Dataset):
            dataset = api.open(dataset, labels=self.file_list, annotations=self.annotations_file)
        check_dataset(dataset)
        view_of(dataset).check_is_rgb("DALI's reader")
        return view_of(dataset)
