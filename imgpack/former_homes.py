"""Lets pickles from earlier releases find classes whose modules have since moved."""

from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

_MOVED = {
    "packers.tally": "packers.summary",
    "readers.archive": "readers.folders.archive",
    "readers.datafile": "readers.formats.datafile",
    "readers.fields": "readers.formats.records",
    "readers.folder": "readers.folders.listing",
    "readers.foreign": "readers.formats.source",
    "readers.remote_pack": "readers.pack",
    "readers.remote_tree": "readers.folders.remote",
    "readers.tree": "readers.folders.tree",
    "storage.remote_files": "storage.remote.place",
    "storage.store": "storage.remote.store",
}
_RENAMED = {"RemotePackSource": "readers.pack:PackSource", "Folder": "readers.folders.tree:LocalTree"}

# These modules were removed. Old pickled datasets hold objects of their classes, but can do without them.
_GONE = ("augment.backend", "loader.maker", "loader.work")


class Discarded:
    """Stands in for an unpickled object whose class was in one of the removed modules."""

    def __new__(cls, *_: object) -> "Discarded":
        return super().__new__(cls)

    def __init__(self, *_: object) -> None:
        pass


class _DiscardedTuple(tuple[object, ...]):
    """Stands in for a named tuple, which the oldest pickle protocols build as a tuple."""

    def __new__(cls, *_: object) -> "_DiscardedTuple":
        return super().__new__(cls)


class FormerHomes(Loader):
    """An entry of `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_ours = name.startswith("imgpack.") and name.removeprefix("imgpack.") in (*_MOVED, *_GONE)
        return ModuleSpec(name, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        if (home := _MOVED.get(module.__name__.removeprefix("imgpack."))) is None:
            vars(module).update(Maker=Discarded, Setup=Discarded, Making=_DiscardedTuple, Settings=_DiscardedTuple)
            return
        vars(module)["__getattr__"] = lambda name: resolve_name("imgpack." + _RENAMED.get(name, f"{home}:{name}"))
