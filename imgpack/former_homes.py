"""Pickles name the modules of their classes. This lets those of earlier releases find classes that have moved."""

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


class FormerHomes(Loader):
    """An entry of `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_ours = name.startswith("imgpack.") and name.removeprefix("imgpack.") in _MOVED
        return ModuleSpec(name, self) if is_ours else None

    def exec_module(self, module: ModuleType) -> None:
        home = _MOVED[module.__name__.removeprefix("imgpack.")]
        vars(module)["__getattr__"] = lambda name: resolve_name("imgpack." + _RENAMED.get(name, f"{home}:{name}"))
