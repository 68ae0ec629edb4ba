"""Errors that a user can cause. Each message names the file, the cause and the remedy."""

import contextlib
import importlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import ModuleType


class ImgpackError(Exception):
    """Base of every error that input, options or the environment can cause."""


class OptionError(ImgpackError, ValueError):
    """An argument is out of range or conflicts with another."""


class DamagedError(ImgpackError):
    """Stored bytes are missing or differ from what was written."""


class LostFileError(DamagedError):
    """A file of many samples went, or changed, after it was opened. A loader may skip them; packing stops."""


class LeftOutError(DamagedError):
    """A streamed sample that opening the whole source would have left out, such as one with no caption."""


class StorageError(ImgpackError):
    """Storage failed or could not be reached. It says nothing about the samples, so none may be skipped for it."""


class ImageError(ImgpackError):
    """Bytes that cannot be decoded as an image."""


class MissingExtraError(ImgpackError, ImportError):
    """An optional dependency is not installed."""


class Unsupported(Exception):
    """A loader in the benchmark cannot run a case. Its row in the report gives the reason."""


class ImgpackWarning(UserWarning):
    """Something that deserves a look but loses no data silently."""


class FallbackWarning(ImgpackWarning):
    """DALI failed on valid images, so Pillow decoded them. Checks and benchmarks of DALI make this an error."""


class MisreadWarning(ImgpackWarning):
    """The data suggests that it is being read wrongly. A command that gives this warning is never suggested."""


_held: ContextVar[list[ImgpackWarning] | None] = ContextVar("held", default=None)


@contextlib.contextmanager
def held_warnings() -> Iterator[list[ImgpackWarning]]:
    """Collect this thread's warnings, and show none. `warnings.catch_warnings` would take other threads' too."""
    held: list[ImgpackWarning] = []
    token = _held.set(held)
    try:
        yield held
    finally:
        _held.reset(token)


def warn(message: str, kind: type[ImgpackWarning] = ImgpackWarning) -> None:
    """Warns with the line of the user's code that called imgpack, however deep in the package the cause is."""
    if (held := _held.get()) is not None:
        held.append(kind(message))
        return
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())]
    ours = itertools.takewhile(lambda module: module.startswith("imgpack."), modules)
    warnings.warn(message, kind, stacklevel=len(list(ours)) + 1)


@contextlib.contextmanager
def explained(path: object, remedy: str) -> Iterator[None]:
    """Turns an OSError into an ImgpackError that names the path and the remedy."""
    try:
        yield
    except OSError as error:
        raise ImgpackError(f"{path}: {error.strerror or error}. {remedy}") from error


EXTRAS = {  # as in pyproject.toml
    "torch": "torch torchvision",
    "dali": "torch torchvision nvidia-dali-cuda120",
    "dali-cuda13": "torch torchvision nvidia-dali-cuda130",
    "bench": "torch torchvision matplotlib nvidia-ml-py psutil webdataset",
    "http": "aiohttp urllib3",
    "s3": "aiohttp urllib3 s3fs",
    "ray": "ray",
    "ultralytics": "torch torchvision ultralytics",
    "bfloat16": "ml-dtypes",
    "heif": "pillow-heif",
    "tiff": "imagecodecs",
    "dicom": "imagecodecs pydicom",
}


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say in one line how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(extra, f"{purpose} needs {module} ({error})") from error


def missing_extra(extra: str, cause: str) -> MissingExtraError:
    """The error names the extra's packages, since imgpack is not on PyPI and `pip install imgpack[...]` would fail."""
    return MissingExtraError(f'{cause}. Install the "{extra}" extra\'s packages: pip install {EXTRAS[extra]}')


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise OptionError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}.")


def check_at_least(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value.__index__() < least:
        raise OptionError(f"{name} is {value!r}; expected a whole number of at least {least}.")


def printable(text: object) -> str:
    """Users' text with control characters and undecodable bytes spelled out, safe for a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def listed(names: Iterable[object], most: int, between: str = ", ") -> str:
    """Joins the first `most` names for a message, and adds "..." if there are more."""
    texts = list(map(str, itertools.islice(names, most + 1)))
    return between.join(texts if len(texts) <= most else [*texts[:most], "..."])


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def inert_cell(text: str) -> str:
    """Escapes a CSV cell, since a spreadsheet would run a formula in it, or start a row at a line break."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
