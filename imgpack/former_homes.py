"""Pickles name the modules of their classes. This lets those of earlier releases find classes that have moved."""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "imgpack.packers.tally": "imgpack.packers.summary",
    "imgpack.readers.archive": "imgpack.readers.folders.archive",
    "imgpack.readers.datafile": "imgpack.readers.formats.datafile",
    "imgpack.readers.folder": "imgpack.readers.folders.listing",
    "imgpack.readers.foreign": "imgpack.readers.formats.source",
    "imgpack.readers.remote_tree": "imgpack.readers.folders.remote",
    "imgpack.readers.tree": "imgpack.readers.folders.tree",
    "imgpack.storage.remote_files": "imgpack.storage.remote.files",
    "imgpack.storage.store": "imgpack.storage.remote.store",
}


class FormerHomes:
    """An entry of `sys.meta_path`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """None asks for an ordinary empty module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = importlib.import_module(_MOVED[module.__name__]).__getattribute__
