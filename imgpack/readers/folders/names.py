"""What the name of a file or a folder says of it."""

import functools
import re

SPLITS = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
HEIF_SUFFIXES = ("heic", "heif", "hif")
_USUAL_SUFFIXES = "jpg jpeg jpe jfif mpo png apng webp bmp gif tif tiff svs ppm pgm pbm pnm jp2 j2k avif"
IMAGE_SUFFIXES = frozenset((*HEIF_SUFFIXES, *_USUAL_SUFFIXES.split()))
NATIVE_SUFFIXES = frozenset(("dcm", "dicom", "npy"))  # which are images only with pixels="native"
PICTURE_SUFFIXES = IMAGE_SUFFIXES | NATIVE_SUFFIXES
TEXT_SUFFIXES = frozenset(("txt", "csv", "tsv", "json", "jsonl", "xml", "md", "yaml", "yml", "py", "cls"))
NEVER_IMAGES = TEXT_SUFFIXES | {"mat", "npy"}
_SYSTEM_FILES = frozenset((".ds_store", "thumbs.db", "desktop.ini"))
_SYSTEM_FOLDERS = frozenset(("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "lost+found"))

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
# After a word: a separator with a letter somewhere behind it; or a letter after a digit, as in `0001x4`.
_ENDING = re.compile(r"(?<=[^-_. ])(?=[-_. ].*[^\W\d_])|(?<=\d)(?=[^\W\d_])")
_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
# These words name a place for pictures, not what they show. A _STORE word is never a class, but the others may be.
_STORE = re.compile(r"images?|imgs?|photos|pictures|pics|frames|files|jpe?gs?|pngs?|data|datasets?")
_CONTAINER = re.compile(
    _STORE.pattern + r"|(photo|picture|frame|file|sample|rgb|raw|input|original|set|all|unknown|unlabell?ed|part|shard"
    r"|chunk|batch|split|fold|folder|subset|vol|volume|of|train|training|val|valid|validation|test|testing|tr|ts)s?"
)
_NO_LABEL = re.compile(r"unknown|unlabell?ed", re.IGNORECASE)
_ANNOTATION = re.compile(
    r"annot|(^| )(masks?|labels?|anns|gts?|(ground ?)?truths?|seg(ment\w*|s)?|depths?|trimaps?)( |$)"
)
_ONE_OF_A_PAIR = re.compile(
    r"[hl][rq]|low|high|input|output|source|target|noisy|clean|blur\w*|sharp|hazy|clear|left|right|before|after"
    r"|rgb|thermal|ir|edges?|alpha|matte"
)


def suffix(key: str) -> str:
    name = key.rpartition("/")[2]
    return name.rpartition(".")[2].lower() if "." in name else ""


def is_yaml(key: str) -> bool:
    return suffix(key) in ("yaml", "yml")


def is_system_folder(name: str) -> bool:
    return (name.startswith(".") and name != "..") or name in _SYSTEM_FOLDERS


def is_system_file(name: str) -> bool:
    return name.startswith("._") or name.lower() in _SYSTEM_FILES


def is_hidden(key: str) -> bool:
    *folders, name = key.split("/")
    return any(map(is_system_folder, folders)) or is_system_file(name)


def split_in(name: str) -> str | None:
    """Returns the split that a file's or a column's name mentions."""
    words = _SPLIT_WORD.findall(" ".join(_words(name)))
    return words[-1] if words else None


def endings_of(stem: str) -> list[str]:
    """What may have been added to a name, the shortest first: `_ids` and `_fine_ids`, for `7_fine_ids`."""
    name = stem.rpartition("/")[2]
    return [name[match.start() :] for match in _ENDING.finditer(name)][::-1]


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def suggests_a_container(name: str) -> bool:
    """Whether any word of the name is a container word, as in `img_aligned`."""
    return any(map(_CONTAINER.fullmatch, _words(name)))


def is_only_a_container(name: str) -> bool:
    """Whether it has only container words, like `JPEGImages`, `train2017` and `part-003`, but not `cat_photos`."""
    return bool(_words(name)) and all(map(_CONTAINER.fullmatch, _words(name)))


def is_a_store(name: str) -> bool:
    """Whether the name can only mean a place for pictures, like `images` or `data`.

    `raw` and `photo` could be classes.
    """
    return is_only_a_container(name) and any(map(_STORE.fullmatch, _words(name)))


def says_no_label(name: str) -> bool:
    return _NO_LABEL.fullmatch(name) is not None


def is_a_numbered_part(name: str) -> bool:
    """Whether the name ends in a container word and a number, like `skin_images_part_1`."""
    return name[-1:].isdigit() and any(map(_CONTAINER.fullmatch, _words(name)[-1:]))


@functools.lru_cache(4096)  # it is asked for each file of a folder
def suggests_annotations(name: str) -> bool:
    return _ANNOTATION.search(" ".join(_words(name))) is not None


def suggests_a_pair(name: str) -> bool:
    return any(map(_ONE_OF_A_PAIR.fullmatch, _words(name)))
