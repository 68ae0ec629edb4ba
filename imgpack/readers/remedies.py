"""Tries a way of reading a source on a few of its images, before a message offers it as the remedy.

A remedy works if it gives those images readable fields, rejects no image, and causes no `MisreadWarning`.
"""

import dataclasses
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.frames import frames_of
from imgpack.errors import ImgpackError, MisreadWarning, held_warnings
from imgpack.options import FIELD_NAMES, OpenOptions, as_flags

_IMAGES_TRIED = 64  # of each split
_IMAGES_DECODED = 4  # of those, since masks take long
_MOST_ALTERNATIVES = 6
# The user's options that any command for the same files needs too.
_OF_ANY_COMMAND = ("encoding", "max_pixels", "pixels", "image_key", "index_dir", "cache_dir", "cache_size")
_Opener = Callable[[Any, OpenOptions], dict[str, View]]


class Command(NamedTuple):
    source: str
    options: dict[str, Any]

    def quoted(self, destination: str = "packed") -> str:
        return f"`{shlex.join(['imgpack', 'pack', self.source, destination, *as_flags(self.options)])}`"


class Tried(NamedTuple):
    command: Command
    failure: str = ""  # why it does not work
    images: frozenset[str] = frozenset()  # the paths of all that it would pack


class Alternative(NamedTuple):
    """What to give in the place of a path that an option names."""

    where: str | list[str]
    source: str | None = None  # set if the source must change too


class WrongPlaceError(ImgpackError):
    """An option's path cannot be read as it is, but one of the `alternatives` may be."""

    def __init__(self, where: str, cause: str, remedy: str, alternatives: Iterable[Alternative]) -> None:
        super().__init__(f"{where}: {cause}. {remedy}")
        self.where = where
        self.cause = cause
        self.alternatives = list(alternatives)[:_MOST_ALTERNATIVES]


class Trials:
    def __init__(self, open_few: _Opener | None, options: OpenOptions) -> None:
        """`open_few` opens a source's splits, narrowed by `few_of`; within a trial it is None, so trials do not nest.

        The `options` are the user's.
        """
        self._open_few = open_few
        self._options = options

    @property
    def is_within_one(self) -> bool:
        return self._open_few is None

    def of(self, command: Command) -> list[Tried]:
        """Tries the command.

        If it fails and its error proposes alternatives that work, returns their trials instead.
        """
        given = {name: getattr(self._options, name) for name in _OF_ANY_COMMAND}
        needed = {name: value for name, value in given.items() if value != getattr(OpenOptions, name)}
        command = Command(command.source, command.options | needed)
        try:
            return [self._trial(command)]
        except WrongPlaceError as error:
            others = (
                Command(each.source or command.source, command.options | _replaced(command.options, error.where, each))
                for each in error.alternatives
            )
            return self._working(others) or [_failed(command, error)]
        except ImgpackError as error:
            return [_failed(command, error)]

    def with_remedy(self, error: WrongPlaceError, source: Any) -> ImgpackError:
        """Returns the error to show the user. It offers the alternatives that work with the user's other options."""
        given = {option: getattr(self._options, option) for option in ("annotations", *FIELD_NAMES)}
        ways = []
        for each in error.alternatives:
            changes = _replaced(given, error.where, each)
            try:
                self._images_read(each.source or source, dataclasses.replace(self._options, **changes))
            except ImgpackError:
                continue
            with_source = f" for the source {shlex.quote(each.source)}" if each.source else ""
            ways.append(shlex.join(as_flags(changes)) + with_source)
        return ImgpackError(f"{error.where}: {error.cause}. Give {'; or '.join(ways)}" if ways else str(error))

    def _working(self, commands: Iterable[Command]) -> list[Tried]:
        working = []
        for command in commands:
            try:
                working.append(self._trial(command))
            except ImgpackError:
                continue
        return working

    def _trial(self, command: Command) -> Tried:
        options = OpenOptions(**command.options, storage_options=self._options.storage_options)
        return Tried(command, images=self._images_read(command.source, options))

    def _images_read(self, source: Any, options: OpenOptions) -> frozenset[str]:
        """Returns the paths of the images that these options would read. Raises if they do not work."""
        if self._open_few is None:
            raise ImgpackError("it was not tried.")
        with held_warnings() as held, warnings.catch_warnings():
            # What libraries say of files that the user has not asked for is noise. Some say it in other threads.
            warnings.filterwarnings("ignore", module=r"(PIL|pycocotools)\.")
            views = list(self._open_few(source, options).values())
            for view in views:
                _check_fields(view)
        for warning in held:
            if isinstance(warning, MisreadWarning):
                raise ImgpackError(str(warning))
        return frozenset(f"{view.path}/{key}" for view in views for key in View(view.source).keys())  # noqa: SIM118


def few_of(view: View) -> View:
    """Returns a small, evenly spread sample of the view.

    Damaged images are left out, since they would fail any remedy.
    """
    indices = view.spread(_IMAGES_TRIED)
    frames = frames_of(view.source, view.rows(indices), view.max_pixels)
    is_sound = np.array([not isinstance(frame, str) for frame in frames], bool)
    return view.subset(indices[is_sound]).alone()


def spread(items: Sequence[Any], most: int) -> list[Any]:
    """Returns up to `most` items at even steps, from the first to the last."""
    return [items[round(at)] for at in np.linspace(0, len(items) - 1, min(len(items), most))]


def _failed(command: Command, error: ImgpackError) -> Tried:
    """Backticks are replaced, since a message uses them only for commands that work."""
    return Tried(command, str(error).replace("`", "'"))


def _check_fields(view: View) -> None:
    if view.rejected:
        raise ImgpackError("{!r} would be left out: {}.".format(*view.rejected[0]))
    if not (view.fields and len(view)):
        raise ImgpackError(f"no image of {view.path} would get any.")
    for sample in view.read(view.spread(_IMAGES_DECODED)):
        dict(sample.fields)


def _replaced(options: Mapping[str, Any], old: str, new: Alternative) -> dict[str, Any]:
    """Returns the options that name the path `old`, with the alternative in place of that path."""
    places = [new.where] if isinstance(new.where, str) else new.where
    changes: dict[str, Any] = {}
    for option, given in options.items():
        if isinstance(given, Mapping) and old in map(str, given.values()):
            changes[option] = {name: new.where if str(where) == old else where for name, where in given.items()}
        elif isinstance(given, list | tuple) and old in map(str, given):
            changes[option] = []
            for where in given:
                changes[option].extend(places if str(where) == old else [where])
        elif str(given) == old:
            changes[option] = new.where
    return changes
