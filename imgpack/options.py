"""The options of `imgpack.open` and `imgpack.pack`, checked on construction. The command line has the same."""

import dataclasses
import math
import numbers
import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from imgpack.errors import OptionError, check_at_least, check_choice, warn
from imgpack.option_values import check_colour, parse_bands, parse_part, parse_size, parse_split, parse_value_range
from imgpack.tables import as_columns, as_file, has_ids, is_frame, is_table_of_texts

FORMATS = ("webdataset", "lmdb", "hdf5", "tfrecord", "beton", "parquet")
# The presets, as commands and reports name them.
RECIPES = ("few", "training", "extensive", "heavy", "evaluation", "detection", "segmentation", "letterbox", "yolo")
ENCODINGS = ("keep", "lossless", "jpeg", "pixels")
PIXELS = ("rgb", "native")
LABEL_TYPES = ("class", "name", "number")
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
DRAWN_ON = ("upright", "stored")  # the picture after or before its EXIF rotation
MASK_CHANNELS = ("red", "green", "blue", "alpha")
FIELD_NAME = re.compile(r"[a-z][a-z0-9_]{0,39}")  # fits all formats, but beton takes only 15 characters
FIELD_NAMES = {"masks": "mask", "pairs": "pair", "captions": "caption", "arrays": "array"}  # where none is given
# A field cannot have these names, since the formats or our JSON for each sample already use them.
_TAKEN_NAMES = re.compile(
    r"images?|labels?|class(es)?|cls|names|offsets|imgpack|json|txt|key|position|extras|source|schema|blobs|fields_crc"
    r"|objects?|masks|boxes|keypoints|visibility"
)
INNERMOST = -1  # as a class depth: the folder that holds the image
NO_BACKGROUND = "none"
OF_TONES = ("value_range", "background")
OF_GROUPS = ("group_by", "group_duplicates")
RECORDED_IF_GIVEN = (*OF_TONES, *OF_GROUPS)  # so that other packs keep the bytes that they always had
MAX_PIXELS = 178_956_970  # where Pillow, too, suspects a decompression bomb
ANY_SIZE = 2**60  # as a limit on pixels
_OF_A_TABLE = ("id_column", "label_column", "label_separator", "blank_label", "decimal")
_OF_LABELS = ("numeric_classes", "class_depth", "label_column", "label_key", "label_type")

T = TypeVar("T")
PathLike = str | os.PathLike[str]
GivenTable = Any  # a path, a data frame, an Arrow table or a dict
NamedPaths = PathLike | Mapping[str, PathLike]
GivenClassMap = PathLike | Mapping[Any, str | int | None]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OpenOptions:
    labels: PathLike | None = None
    no_labels: bool = False
    id_column: str | None = None
    label_column: str | Sequence[str] | None = None
    label_separator: str | None = None
    label_type: str | None = None
    blank_label: str | float | None = None
    decimal: str | None = None
    encoding: str | None = None
    classes: PathLike | Sequence[str] | None = None
    class_map: GivenClassMap | None = None
    numeric_classes: bool = False
    class_depth: int | None = None
    image_key: str | None = None
    label_key: str | None = None
    label_base: int | None = None
    annotations: PathLike | Sequence[PathLike] | None = None
    box_format: str | None = None
    drawn_on: str | None = None
    masks: NamedPaths | None = None
    mask_colours: PathLike | None = None
    mask_channel: str | None = None
    mask_threshold: float | None = None
    pairs: NamedPaths | None = None
    captions: NamedPaths | None = None
    arrays: NamedPaths | None = None
    drop_fields: str | Sequence[str] | None = None
    pixels: str | None = None
    bands: Sequence[int] | None = None
    nodata: float | None = None
    index_dir: PathLike | None = None
    cache_dir: PathLike | None = None
    cache_size: int | str = "50GB"
    storage_options: dict[str, Any] | None = None
    max_pixels: int = MAX_PIXELS
    verify: bool = True

    def __post_init__(self) -> None:
        self._save_tables_in_memory()
        check_at_least("max_pixels", self.max_pixels, 1)
        check_choice("label_base", self.label_base, (None, 0, 1))
        check_choice("label_type", self.label_type, (None, *LABEL_TYPES))
        check_choice("decimal", self.decimal, (None, ".", ","))
        parse_size("cache_size", self.cache_size)
        if self.class_depth not in (None, INNERMOST):
            check_at_least("class_depth", self.class_depth, 1)
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, TypeError) as error:
            raise OptionError(f"encoding is {self.encoding!r}; expected a name such as cp1252 or utf-16-le.") from error
        check_choice("box_format", self.box_format, (None, *BOX_FORMATS))
        check_choice("drawn_on", self.drawn_on, (None, *DRAWN_ON))
        self._check_pixel_options()
        self._check_field_names()
        self._check_dropped_fields()
        self._check_class_and_mask_options()
        of_labels_alone: tuple[str, ...] = ("label_separator", "blank_label") if self.has_fields else _OF_A_TABLE
        if self.has_fields and not self.annotations:
            of_labels_alone = (*of_labels_alone, "label_column")
        if self.labels is None and (given := self._given(of_labels_alone)):
            raise OptionError(f"{given} describes a label table. Name one with --labels.")
        if self.no_labels and (given := self._given(_OF_LABELS if self.has_fields else ("classes", *_OF_LABELS))):
            raise OptionError(f"--no-labels and {given} exclude each other. Give one of them.")

    def _save_tables_in_memory(self) -> None:
        """Writes tables that were given in memory to temporary files, so that later code sees only paths."""

        def saved(option: str, given: Any) -> Any:
            return as_file(given, option, self.id_column)

        labels = self.labels
        annotations = self.annotations
        captions = self.captions
        if isinstance(labels, Mapping) or (is_frame(labels) and has_ids(labels, self.id_column)):
            labels = saved("labels", labels)
        if annotations is self.labels:
            annotations = labels
        elif isinstance(annotations, list | tuple):
            annotations = [saved("annotations", each) for each in annotations]
        if isinstance(captions, Mapping) and not is_table_of_texts(captions):
            captions = {name: saved("captions", each) for name, each in captions.items()}
        else:
            captions = saved("captions", as_columns(captions, "caption"))
        changed = {"labels": labels, "annotations": saved("annotations", annotations), "captions": captions}
        changed["mask_colours"] = saved("mask_colours", self.mask_colours)
        for option in ("classes", "class_map"):
            if is_frame(getattr(self, option)):
                changed[option] = saved(option, getattr(self, option))
        for name, value in changed.items():
            object.__setattr__(self, name, value)

    def check_describes_annotations(self) -> None:
        """Refuses --box-format or --drawn-on without --annotations. Not for a data.yaml, which has its own."""
        if (given := self._given(("box_format", "drawn_on"))) and not self.annotations:
            raise OptionError(f"{given} describes annotations. Name them with --annotations.")

    @property
    def has_fields(self) -> bool:
        return bool(self.annotations or self.masks or self.pairs or self.captions or self.arrays)

    @property
    def scans_arrays(self) -> bool:
        """Whether `image_key` names a column of arrays. A scanner then gives each as a .npy file, not an image."""
        return self.image_key in self.named("arrays").values()

    @property
    def annotation_paths(self) -> list[str]:
        given = self.annotations or []
        return [os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]

    @property
    def dropped_fields(self) -> list[str]:
        """The fields to drop, by their names in `sample.fields`. Dropping "boxes" drops whole objects."""
        given = self.drop_fields or []
        names = map(str.strip, given.split(",")) if isinstance(given, str) else given
        return list(dict.fromkeys("boxes" if name == "objects" else name for name in names))

    @property
    def lists_annotated(self) -> bool:
        """Whether the label table is a table of boxes too, and so serves only to choose the images."""
        if not isinstance(self.labels, str | os.PathLike) or self.no_labels or self.label_column == "":
            return False
        return os.path.abspath(self.labels) in map(os.path.abspath, self.annotation_paths)

    def named(self, option: str) -> dict[str, str]:
        """Where each of the "masks", "pairs", "captions" or "arrays" is, by its field's name."""
        given = getattr(self, option) or {}
        by_name = given if isinstance(given, Mapping) else {default_name(option, given): given}
        if not all(isinstance(where, str | os.PathLike) for where in by_name.values()):
            raise OptionError(f"{option} is {given!r}; expected a path, or a dict of paths by name.")
        return {name: os.fspath(where) for name, where in by_name.items()}

    @property
    def field_places(self) -> list[str]:
        """Everything that the field options point to: paths, or the names of columns in another tool's files."""
        return [*self.annotation_paths, *(where for option in FIELD_NAMES for where in self.named(option).values())]

    @property
    def inner_columns(self) -> list[str]:
        """The `field_places` that are not paths, URLs or patterns, and so must name columns in another tool's files."""
        return [place for place in self.field_places if not _is_a_path(place)]

    def _check_pixel_options(self) -> None:
        check_choice("pixels", self.pixels, (None, *PIXELS))
        if self.bands is not None:
            object.__setattr__(self, "bands", parse_bands(self.bands))
        if self.nodata is not None:
            if not (isinstance(self.nodata, numbers.Real) and math.isfinite(self.nodata)):
                raise OptionError(f"nodata is {self.nodata!r}; expected a number such as -9999. NaN always counts.")
            object.__setattr__(self, "nodata", float(self.nodata))

    @property
    def is_native(self) -> bool:
        return self.pixels == "native"

    def _check_class_and_mask_options(self) -> None:
        if not isinstance(self.class_map, str | os.PathLike | Mapping | None):
            raise OptionError(f"class_map is {self.class_map!r}; expected a dict, or the path of a table.")
        check_choice("mask_channel", self.mask_channel, (None, *MASK_CHANNELS))
        threshold = self.mask_threshold
        if threshold is not None and not (isinstance(threshold, numbers.Real) and math.isfinite(threshold)):
            raise OptionError(f"mask_threshold is {threshold!r}; expected a number such as 127.")
        if threshold is not None:
            object.__setattr__(self, "mask_threshold", float(threshold))  # a manifest cannot note NumPy's numbers
        if (given := self._given(("mask_colours", "mask_channel"))) and not self.masks:
            raise OptionError(f"{given} describes masks. Name them with --masks.")
        if self.mask_colours and (given := self._given(("mask_channel", "mask_threshold"))):
            raise OptionError(f"--mask-colours and {given} exclude each other. Give one of them.")

    def _check_dropped_fields(self) -> None:
        given = self.drop_fields or []
        if not (isinstance(given, Collection) and all(isinstance(name, str) for name in given)):
            raise OptionError(f"drop_fields is {given!r}; expected the name of a field, or a list of names.")
        if "labels" in self.dropped_fields and "boxes" not in self.dropped_fields:
            remedy = "Drop 'boxes' to leave out whole objects, or give --no-labels for the labels of images."
            raise OptionError(f"--drop-fields cannot drop 'labels' alone. {remedy}")

    def _check_field_names(self) -> None:
        names = [name for option in FIELD_NAMES for name in self.named(option)]
        for name in names:
            check_field_name(name)
            if names.count(name) > 1:
                raise OptionError(f"The name {name!r} is taken by two fields. Give one of them another name.")

    def _given(self, names: tuple[str, ...]) -> str | None:
        """The command-line flag of the first of these options that is set, or None."""
        given = [name for name in names if getattr(self, name) is not None and getattr(self, name) is not False]
        return flag_of(given[0]) if given else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackOptions:
    format: str = "webdataset"
    shuffle: bool = True
    seed: int = 0
    shard_size: int | str | None = None
    short_side: int | None = None
    max_side: int | None = None
    encode: str = "keep"
    quality: int = 90
    rewrite_unusual: bool = False
    value_range: str | Sequence[float] | None = None
    background: str | None = None
    seek_index: bool = True
    split: str | Sequence[float] | None = None
    group_by: str | None = None
    group_duplicates: bool | None = None
    on_error: str | None = None
    append: bool = False
    overwrite: bool = False
    part: str | Sequence[int] | None = None
    ray: str | None = None
    dry_run: bool = False
    workers: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, FORMATS)
        check_choice("encode", self.encode, ENCODINGS)
        check_choice("on_error", self.on_error, (None, "skip", "fail"))
        check_at_least("seed", self.seed, 0)
        for name in ("short_side", "max_side", "workers"):
            if getattr(self, name) is not None:
                check_at_least(name, getattr(self, name), 1)
        if self.encode == "lossless" and (self.short_side or self.max_side):
            remedy = "Give one of them; a JPEG that is shrunk becomes baseline anyway."
            raise OptionError(f"--encode lossless keeps every pixel, and shrinking does not. {remedy}")
        if self.quality not in range(1, 101):
            raise OptionError(f"quality is {self.quality!r}; expected 1 to 100.")
        if self.shard_size is not None:
            object.__setattr__(self, "shard_size", parse_size("shard_size", self.shard_size))
        if self.split is not None:
            object.__setattr__(self, "split", parse_split(self.split))
        object.__setattr__(self, "group_duplicates", bool(self.group_duplicates) or None)  # False is not recorded
        if not self.append:
            self.check_groups()
        if self.value_range is not None:
            object.__setattr__(self, "value_range", parse_value_range(self.value_range))
        if self.background not in (None, NO_BACKGROUND):
            check_colour(self.background)
        if self.part is not None:
            object.__setattr__(self, "part", parse_part(self.part))
        for first, second in (("append", "overwrite"), ("part", "ray"), ("part", "dry_run"), ("ray", "dry_run")):
            if getattr(self, first) and getattr(self, second):
                raise OptionError(f"--{first} and --{second.replace('_', '-')} exclude each other. Give one of them.")

    def check_groups(self) -> None:
        for name in OF_GROUPS:
            if getattr(self, name) is not None and self.split is None:
                raise OptionError(f"{flag_of(name)} keeps each group in one split. Give --split too.")

    def recorded(self) -> dict[str, Any]:
        """The options that shape a pack's bytes."""
        names = "shuffle seed shard_size short_side max_side encode quality rewrite_unusual seek_index split"
        given = [name for name in RECORDED_IF_GIVEN if getattr(self, name) is not None]
        return {name: getattr(self, name) for name in (*names.split(), *given)}


def is_taken_name(name: str) -> bool:
    return bool(_TAKEN_NAMES.fullmatch(name))


def _is_a_path(place: str) -> bool:
    """Whether it is a path that exists, a URL or a pattern."""
    return os.path.exists(os.path.expanduser(place)) or bool(re.search("://|[*]", place))


def is_field_name(name: object) -> bool:
    return isinstance(name, str) and bool(FIELD_NAME.fullmatch(name)) and not is_taken_name(name)


def check_field_name(name: object) -> None:
    if not (isinstance(name, str) and FIELD_NAME.fullmatch(name)):
        raise OptionError(f"A field is called {name!r}; expected up to 40 small letters, digits or _.")
    if not is_field_name(name):
        raise OptionError(f"The name {name!r} is taken: packs use it for something else. Rename that field.")


def default_name(option: str, where: Any) -> str:
    """The name of a field that was given none. Arrays take their folder's or column's name, if it is valid."""
    own = os.path.basename(str(where).rstrip("/")).removesuffix(".npy")
    return own if option == "arrays" and is_field_name(own) else FIELD_NAMES[option]


def most_bytes(max_pixels: int) -> int:
    """The largest image file that is read: 1 GiB, or what more pixels may need."""
    return max(1 << 30, 6 * max_pixels)


def options_from(kind: type[T], arguments: dict[str, Any]) -> T:
    """Builds the dataclass `kind` from those of the arguments that are its fields."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: arguments[name] for name in names if name in arguments})


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def warn_of_idle(path: str, options: OpenOptions | PackOptions, names: Sequence[str], purpose: str) -> None:
    """Warns that each of the named options has no effect, if it is set to anything but its default."""
    for name in names:
        value = getattr(options, name)
        default = getattr(type(options), name)
        if (value is not None) if default is None else (value != default):
            warn(f"{path}: {flag_of(name)} has no effect here. It is for {purpose}.")


def as_flags(options: Mapping[str, Any]) -> list[str]:
    """The arguments of a command that stand for these keywords."""
    flags = []
    for name, value in options.items():
        flag = flag_of(name)
        if isinstance(value, Mapping):
            value = [f"{field}={where}" for field, where in value.items()]
        for each in value if isinstance(value, list) else [value]:
            flags += [flag] if each is True else [flag, str(each)]
    return flags
