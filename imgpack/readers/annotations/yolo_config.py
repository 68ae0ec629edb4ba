"""YOLO's `data.yaml`: where each split's images are, and what the classes and keypoints are."""

import dataclasses
from typing import Any

import msgspec
import yaml

from imgpack.errors import ImgpackError
from imgpack.readers.annotations.plain_yaml import plain_yaml
from imgpack.readers.folders.names import is_yaml
from imgpack.readers.kinds import START_BYTES, YOLO_CONFIG, kind_of
from imgpack.readers.labels.text import read_start, read_text, uncompressed_name

_Places = str | list[str] | None


@dataclasses.dataclass
class YoloConfig:
    """What else the file holds, such as a script to download the data, is passed over."""

    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    path: str | None = None
    train: _Places = None
    val: _Places = None
    valid: _Places = None
    validation: _Places = None
    test: _Places = None
    kpt_shape: tuple[int, int] | None = None
    flip_idx: list[int] | None = None
    task: str | None = None
    is_from_yaml: bool = False  # a data.yaml would describe any keypoints

    @property
    def categories(self) -> dict[int, str]:
        names = self.names or [str(number) for number in range(min(self.nc or 0, 1 << 20))]
        return dict(enumerate(names)) if isinstance(names, list) else names

    @property
    def splits(self) -> dict[str, list[str]]:
        """The folders and lists of each split that it has."""
        given = {"train": self.train, "val": self.val or self.validation or self.valid, "test": self.test}
        return {name: [places] if isinstance(places, str) else places for name, places in given.items() if places}


def is_config(path: str, encoding: str | None) -> bool:
    """Whether the file is a data.yaml.

    Its name is enough, so that a broken one is reported as one; otherwise its content decides.
    """
    if is_yaml(path):
        return True
    start = read_start(path, START_BYTES, encoding) if uncompressed_name(path) == path else ""
    return "\0" not in start and kind_of(start) == YOLO_CONFIG  # an archive may start with one


def read_config(path: str, encoding: str | None) -> YoloConfig:
    try:
        content: Any = plain_yaml(path, read_text(path, encoding))
        given = {name: value for name, value in content.items() if value not in ("", "null", "Null", "NULL", "~")}
        config = msgspec.convert(given | {"is_from_yaml": True}, YoloConfig, strict=False, str_keys=True)
    except (yaml.YAMLError, msgspec.MsgspecError, AttributeError, RecursionError) as error:
        cause = " ".join(str(error).split()) if not isinstance(error, AttributeError) else "it has no entries"
        raise ImgpackError(f"{path}: it cannot be read as YOLO's data.yaml ({cause}). Mend it.") from error
    points, numbers = config.kpt_shape or (1, 2)
    order = config.flip_idx
    if not config.categories or config.nc not in (None, len(config.categories)):
        raise ImgpackError(f"{path}: its `names` are missing, or are not as many as `nc` says. Mend it.")
    if not (0 < points < 1 << 16 and numbers in (2, 3)):
        raise ImgpackError(f"{path}: its kpt_shape is not [keypoints, 2 or 3]. Mend it.")
    if order and config.kpt_shape and sorted(order) != list(range(points)):
        raise ImgpackError(f"{path}: its flip_idx does not name each of its {points} keypoints once. Mend it.")
    return config
