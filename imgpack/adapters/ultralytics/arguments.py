"""Ultralytics' arguments that bear on data: which are refused, and what `data` stands for."""

import os
from collections.abc import Mapping
from typing import Any

from ultralytics.utils import DEFAULT_CFG_DICT, YAML

import imgpack
from imgpack.dataset import Dataset, view_of
from imgpack.dataset.manifest import WHOLE
from imgpack.errors import OptionError, check_choice, listed
from imgpack.fields import OUTLINES
from imgpack.options import OpenOptions
from imgpack.readers.api import open_splits
from imgpack.readers.steps import config_path
from imgpack.storage import user_cache, without_credentials

Data = dict[str, Any]  # as Ultralytics has it after reading a data.yaml, but with a Dataset for each split
SPLITS = ("train", "val", "test")
_OF_KEYPOINTS = ("kpt_shape", "kpt_names", "kpt_oks_sigmas")
_NOT_IN_TRAINING = {
    "cutmix": "augment.yolo has no CutMix. Use mixup or copy_paste",
    "augmentations": "augment.yolo does not run Albumentations' transforms. Leave them out",
    "rect": "augment.yolo makes square images. Leave it out; validation is rectangular anyway",
}
_FOR_CLASSIFIERS = ("auto_augment", "erasing")
_CLASS_NAMES = {"detect": "Detection", "segment": "Segmentation", "pose": "Pose"}
_DATASET_REPR = "<Dataset "


def check_task(given: Mapping[str, Any], task: str, role: str) -> None:
    """Refuses a model of another task. `YOLO` passes its model's task in `given`."""
    if (other := given.get("task", task)) != task:
        remedy = (
            f"Use {_CLASS_NAMES[other]}{role}" if other in _CLASS_NAMES else f"imgpack has no {role.lower()} for it"
        )
        raise OptionError(f"The model's task is {other!r}, but {_CLASS_NAMES[task]}{role} is for {task!r}. {remedy}.")


def check_training(args: Any) -> None:
    for name, reason in _NOT_IN_TRAINING.items():
        if getattr(args, name, None):
            raise OptionError(f"{name} cannot be honoured: {reason}.")
    for name in _FOR_CLASSIFIERS:
        if getattr(args, name) and getattr(args, name) != DEFAULT_CFG_DICT[name]:
            raise OptionError(f"{name} cannot be honoured: it is for classifiers. Leave it out.")


def recorded(data: Any) -> Any:
    """What checkpoints and args.yaml say of `data`. People share them, so they must hold no credentials."""
    if isinstance(data, Dataset):
        return repr(data)
    if isinstance(data, Mapping):
        return {name: recorded(value) if name in SPLITS else value for name, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(recorded, data))
    if isinstance(data, str) and not data.startswith(_DATASET_REPR) and without_credentials(data) != data:
        return f"{_DATASET_REPR}{without_credentials(data)!r}>"
    if isinstance(data, str | os.PathLike):
        return os.path.abspath(data) if os.path.exists(data) else os.fspath(data)
    return data


def open_data(given: Any, args: Any, needed: tuple[str, ...]) -> Data:
    """A source without splits stands for the first of the `needed` ones."""
    check_choice("split", args.split, SPLITS)
    if _DATASET_REPR in str(given) and recorded(given) == given:
        cause = "The run was given Datasets or URLs with credentials, which its checkpoint does not hold"
        raise OptionError(f"{cause}. Give them as `data` again.")
    splits = _open_splits(given, _cache_dir(args.cache))
    if WHOLE in splits:
        splits = {needed[0]: splits[WHOLE]}
    if lacking := [name for name in needed if name not in splits]:
        remedy = 'Pack it with --split, or give data={"train": ..., "val": ...}'
        raise OptionError(f"{recorded(given)}: it has no {lacking[0]!r} split. {remedy}.")
    splits = {name: splits[name] for name in needed}
    for dataset in splits.values():
        _check_fields(dataset, args.task)

    names = list(dict.fromkeys(name for dataset in splits.values() for name in dataset.classes))
    data: Data = {name: Dataset(view_of(dataset).with_classes(names)) for name, dataset in splits.items()}
    data |= {"names": dict(enumerate(names)), "nc": len(names), "channels": 3}
    stated = _stated_in(given)
    if args.task == "pose":
        data |= _keypoints_of(list(splits.values()), len(names), stated)
    return data


def _cache_dir(cache: bool | str | None) -> str | None:
    if cache and str(cache).lower() != "disk":
        cause = "imgpack keeps no decoded images, and the system keeps a local pack in memory if it fits"
        raise OptionError(f"cache={cache!r} cannot be honoured: {cause}. Leave it out; for a URL, give cache='disk'.")
    return os.path.join(os.path.expanduser(user_cache()), "ultralytics") if cache else None


def _open_splits(given: Any, cache_dir: str | None) -> dict[str, Dataset]:
    if not isinstance(given, Mapping):
        views = open_splits(given, OpenOptions(cache_dir=cache_dir))
        return {name: imgpack.open(Dataset(view)) for name, view in views.items()}  # which warns of rejections
    if unknown := [name for name in given if name not in (*SPLITS, *_OF_KEYPOINTS)]:
        expected = listed(map(repr, (*SPLITS, *_OF_KEYPOINTS)), 6)
        raise OptionError(f"data has the key {unknown[0]!r}; expected {expected}. Give options to imgpack.open.")
    return {name: imgpack.open(given[name], cache_dir=cache_dir) for name in SPLITS if name in given}


def _stated_in(given: Any) -> Mapping[str, Any]:
    """The entries of a dict or of a data.yaml."""
    if isinstance(given, Mapping):
        return given
    config = config_path(given, OpenOptions())
    stated = YAML.load(config) if config else {}
    if stated.get("channels", 3) != 3:
        raise OptionError(f"{config}: `channels` cannot be honoured: imgpack gives RGB images. Leave it out.")
    return stated


def _check_fields(dataset: Dataset, task: str) -> None:
    path = view_of(dataset).path
    view_of(dataset).check_is_rgb("the Ultralytics adapter")
    if "boxes" not in dataset.fields:
        raise OptionError(f"{path} has no objects. Pack it with --annotations, or open it with annotations=.")
    if task == "segment" and OUTLINES not in dataset.fields:
        raise OptionError(f"{path}: its objects have no outlines. Use a model for detection.")
    if task == "pose" and "keypoints" not in dataset.fields:
        raise OptionError(f"{path}: its objects have no keypoints. Use a model for detection.")
    if len(dataset) == 0:
        raise OptionError(f"{path}: the dataset is empty. Check the subset or filter.")


def _keypoints_of(datasets: list[Dataset], classes: int, stated: Mapping[str, Any]) -> Data:
    first, *others = (view_of(dataset).fields.objects for dataset in datasets)
    assert first
    if any(other and first.conflict_with(other) for other in others):
        cause = f"{view_of(datasets[1]).path} has other keypoints than {view_of(datasets[0]).path}"
        raise OptionError(f"{cause}. Give all splits the same keypoints, in the same order.")
    count = len(first.keypoints)
    data: Data = {"kpt_shape": [count, 3], "kpt_names": {number: list(first.keypoints) for number in range(classes)}}
    data |= {name: stated[name] for name in _OF_KEYPOINTS if name in stated}
    if data["kpt_shape"][0] != count:
        raise OptionError(f"kpt_shape is {data['kpt_shape']}, but the objects have {count} keypoints. Leave it out.")
    return data
