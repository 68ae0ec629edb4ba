"""Chooses the reader for a file or a folder of objects, by its content."""

import os
from collections import defaultdict

from imgpack.errors import ImgpackError, listed
from imgpack.options import OpenOptions
from imgpack.readers import kinds
from imgpack.readers.annotations import coco, labelme, tables, voc, yolo
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.yolo_config import is_config
from imgpack.readers.folders.names import IMAGE_SUFFIXES, is_hidden, split_in, suffix
from imgpack.readers.folders.tree import LocalTree, Tree
from imgpack.readers.labels.text import read_start, read_text, uncompressed_name
from imgpack.readers.remedies import Alternative, WrongPlaceError

# Used if the content is not recognized; the reader then names each file's fault.
_BY_EXTENSION = {"xml": kinds.VOC, "txt": kinds.YOLO}
_EXTENSIONS_TRIED = 20
_FILES_TRIED = 16  # of each extension


class AnnotationFolder(Companions):
    """A folder, a pattern or an archive of annotations.

    If it holds several kinds, the commonest readable one is read.
    """

    def __init__(self, where: str, tree: Tree, encoding: str | None) -> None:
        by_extension = defaultdict(list)
        for entry in sorted(tree.walk()):
            if not (entry.is_folder or is_hidden(entry.key) or suffix(entry.key) in IMAGE_SUFFIXES):
                by_extension[suffix(entry.key)].append(entry)
        commonest = sorted(by_extension, key=lambda extension: (-len(by_extension[extension]), extension != "xml"))
        known = {}
        for extension in commonest[:_EXTENSIONS_TRIED]:
            filled = [entry.key for entry in by_extension[extension] if entry.size and not entry.problem]
            if kind := kinds.kind_of_most(tree, filled, encoding, _FILES_TRIED):
                known[extension] = kind
        readable = {extension: kind for extension, kind in known.items() if kind.is_per_image and not kind.way}
        guessed = {extension: _BY_EXTENSION[extension] for extension in commonest if extension in _BY_EXTENSION}
        has_only_names = set(known.values()) == {kinds.YOLO_CONFIG}
        found = readable or (guessed if has_only_names else {}) or known or guessed
        self.extension = next(iter(found), "")
        self.kind = found.get(self.extension)
        super().__init__(where, tree, {*_BY_EXTENSION, *list(found)[:1]})

    def read(self, catalogue: ImageCatalogue, options: OpenOptions) -> Drawings:
        if self.kind == kinds.VOC:
            return voc.read_voc(self, self.extension, catalogue, options.encoding)
        if self.kind == kinds.LABELME:
            return labelme.read_labelme(self, self.extension, catalogue, options)
        if self.kind == kinds.YOLO:
            return yolo.read_folder(self, self.extension, catalogue, options)
        if self.kind == kinds.BOX_TABLE and self.tree.selection and not self.tree.is_remote:
            return tables.read_box_table(self.where, catalogue, list(catalogue.views), options)
        if self.kind is None:
            cause = "it has no files of Pascal VOC, YOLO or LabelMe"
            raise ImgpackError(f"{self.where}: {cause}. For COCO, name a .json file; for pictures, give --masks.")
        if self.kind.way:
            raise ImgpackError(f"{self.where}: it holds {self.kind.refusal}")
        raise self._not_per_image(self.kind)

    def _not_per_image(self, kind: kinds.AnnotationKind) -> ImgpackError:
        keys = [entry.key for entry in self.files if suffix(entry.key) == self.extension]
        cause = f"it holds annotations as in {kind.name} ({listed(keys, 3)}), which are given a file at a time"
        if not isinstance(self.tree, LocalTree) and not self.tree.is_remote:
            return ImgpackError(f"{self.where}: {cause}. Unpack the archive, and name the file.")
        paths = [f"{self.tree.path}/{key}" for key in keys]
        has_one_for_each_split = len(set(map(split_in, keys))) == len(keys) > 1
        together = [Alternative(paths)] if has_one_for_each_split else []
        return WrongPlaceError(self.where, cause, "Name the file.", [*together, *map(Alternative, paths)])


def read_file(where: str, path: str, catalogue: ImageCatalogue, parts: list[str], options: OpenOptions) -> Drawings:
    """Reads one annotation file. `where` is the option as the user gave it, and `path` is a file that it stands for."""
    if is_config(path, options.encoding):
        return yolo.read_by_config(path, catalogue, None, options)
    if document := coco_document(path, options.encoding):
        return coco.read_coco(path, document, catalogue, parts, options.box_format)
    try:
        return tables.read_box_table(path, catalogue, parts, options)
    except ImgpackError as error:
        # The kind is checked only after a failure, since a valid table may look like another format.
        kind = _kind_of_file(path, options.encoding)
        if kind and kind.way:
            raise ImgpackError(f"{path}: it holds {kind.refusal}") from error
        if kind and kind.is_per_image:
            cause = f"it is one image's file in the format of {kind.name}, and those are given a folder at a time"
            folder = Alternative(os.path.dirname(os.path.abspath(path)))
            raise WrongPlaceError(where, cause, "Name the folder that holds all such files.", [folder]) from error
        raise


def coco_document(path: str, encoding: str | None) -> coco.Document | None:
    is_json = suffix(uncompressed_name(path)) == "json" or suffix(path) == "zip"
    may_be_coco = is_json or _kind_of_file(path, encoding) == kinds.COCO
    return coco.as_coco(path, read_text(path, encoding)) if may_be_coco else None


def _kind_of_file(path: str, encoding: str | None) -> kinds.AnnotationKind | None:
    return kinds.kind_of(read_start(path, kinds.START_BYTES, encoding))
