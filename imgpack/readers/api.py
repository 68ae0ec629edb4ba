"""`imgpack.open`, and its forms for tools that take every split of a source."""

from collections.abc import Collection, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from imgpack.dataset import Dataset, View
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.mask_survey import mask_values_in, warn_of_mask_values
from imgpack.dataset.stream_dataset import StreamDataset
from imgpack.errors import ImgpackError, warn
from imgpack.options import MAX_PIXELS, GivenClassMap, NamedPaths, OpenOptions, PathLike, options_from
from imgpack.readers.annotations.yolo_splits import source_of_split
from imgpack.readers.folders.saved_listing import open_saved_listing
from imgpack.readers.remedies import Trials, WrongPlaceError
from imgpack.readers.steps import Openable, config_path, each_source, read_splits


def open(
    path: Openable,
    *,
    labels: PathLike | ArrayLike | None = None,
    no_labels: bool = False,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    label_type: Literal["class", "name", "number"] | None = None,
    blank_label: str | float | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    class_map: GivenClassMap | None = None,
    numeric_classes: bool = False,
    class_depth: int | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_base: int | None = None,
    annotations: PathLike | Sequence[PathLike] | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    drawn_on: Literal["upright", "stored"] | None = None,
    masks: NamedPaths | None = None,
    mask_colours: PathLike | None = None,
    mask_channel: Literal["red", "green", "blue", "alpha"] | None = None,
    mask_threshold: float | None = None,
    pairs: NamedPaths | None = None,
    captions: NamedPaths | None = None,
    arrays: NamedPaths | None = None,
    drop_fields: str | Sequence[str] | None = None,
    pixels: Literal["rgb", "native"] | None = None,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    index_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    cache_size: int | str = "50GB",
    storage_options: dict[str, Any] | None = None,
    max_pixels: int = MAX_PIXELS,
    verify: bool = True,
    stream: bool = False,
) -> Dataset:
    """Open a pack, an image folder, an archive of one, another tool's files, a URL, or a list of them.

    A list of image files is one source, in the list's order.

    labels: A label table. id_column, label_column and label_separator say how to read it, where a guess will not do.
        For a list of image files, it may be their labels themselves.
    no_labels: Give the images no labels, whatever the folders or columns say.
    label_type: Whether the labels are numbers of a "class", each a "name", or each a "number" to predict.
    blank_label, decimal, encoding: In a table: what a blank label means, the decimal mark, and the text's encoding.
    classes: The order of the classes: a list of names, a file of them, or a pack.
    class_map: Renames, merges or drops classes and mask values: a dict such as {"car": "vehicle", "person": None} or
        {255: 1}, or a table of two columns. What it does not list stays.
    numeric_classes: A folder called 10 is class 10.
    class_depth: How many folders of an image's path name its class; or -1, for the innermost alone.
    image_key, label_key: In another tool's files, the columns of the images and the labels.
    label_base: The number that the labels in a table, in such files or in masks start from.
    annotations: Objects: COCO's JSON, a VOC, YOLO or LabelMe folder, a data.yaml, a table, a column; or several.
    box_format: What a box's four numbers are, where their names do not say.
    drawn_on: Whether objects fit the "upright" picture, or the "stored" one before its EXIF rotation.
    masks, pairs: A folder, a pattern or a column, with a second picture for each image; or several of those, by name.
    mask_colours: A table of the classes' colours, for masks that are in colour.
    mask_channel: The one channel of the masks' files that holds their numbers.
    mask_threshold: A mask's values above this become 1, and the rest 0.
    captions: A table, a folder of .txt files or a column; or several of those, by name.
    arrays: A folder or a pattern of .npy files, or a column, with an array for each image; or several, by name.
    drop_fields: Fields to leave out, by their names in `sample.fields`. With "boxes", whole objects go.
    pixels: "native" keeps each picture's own bands and numbers, and a pack remembers it. The default is 8-bit "rgb".
    bands, nodata: For native pixels: the bands to read and their order, numbered from 0; and the value that means
        no data, in the place of what the files say.
    index_dir: Where `imgpack index` kept this data's index, if not in the user's cache. It may be a URL, for
        shards at a URL.
    cache_dir, cache_size: Keep what is read from a URL or a slow path on a local disk.
    storage_options: For fsspec; also "retries" and "timeout".
    max_pixels: Larger images are refused. For a TIFF in tiles, it limits only what is decoded at once.
    verify: Check each sample's CRC as it is read.
    stream: Open shards or a pack from their counts alone, for a Loader to read from front to back. Memory does not grow
        with the data, and nothing is copied first. docs/streaming.md says what such a Dataset cannot do.
    """
    options = options_from(OpenOptions, locals())
    if stream or any(isinstance(source, StreamDataset) for source in each_source(path)):
        from imgpack.readers.shards.opening import open_stream

        return StreamDataset(open_stream(each_source(path), options))
    return _open(path, options, takes_first=False)


def first_split(path: Openable, options: OpenOptions) -> Dataset:
    """As `open`, but a source with splits gives its first."""
    return _open(path, options, takes_first=True)


def _open(path: Openable, options: OpenOptions, takes_first: bool) -> Dataset:
    saved = open_saved_listing(path, options)
    splits = open_splits(path, options) if saved is None else {WHOLE: saved}
    if len(splits) > 1 and not takes_first:
        remedy = "Open one of its folders"
        if config := config_path(path, options):
            remedy = f"Open one, as imgpack.open({source_of_split(config, options.encoding)!r}, annotations={config!r})"
        raise ImgpackError(f"{path}: this holds the splits {', '.join(splits)}. {remedy}.")
    view = next(iter(splits.values()))
    if view.rejected:
        key, cause = view.rejected[0]
        message = f"{view.path}: {len(view.rejected)} left out, such as {key!r}: {cause}."
        warn(message + " `imgpack info` lists them.")
    if options.masks:
        warn_of_mask_values(view, mask_values_in(view))
    return Dataset(view)


def open_splits(path: Openable, options: OpenOptions, known: Collection[str] = ()) -> dict[str, View]:
    """Returns a view of each split, or one view under WHOLE. The `known` names are certain to be classes."""
    trials = Trials(_open_few, options)
    try:
        return read_splits(path, options, known, trials)
    except WrongPlaceError as error:
        raise trials.with_remedy(error, path) from None


def _open_few(path: Openable, options: OpenOptions) -> dict[str, View]:
    return read_splits(path, options, (), Trials(None, options))
