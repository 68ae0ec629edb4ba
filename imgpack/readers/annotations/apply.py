"""Applies the options for fields: finds what each option points to, reads it, and adds the fields to the views."""

import os
from collections import Counter
from collections.abc import Iterator

from imgpack.dataset import Blobs, FieldStore, Rejection, View
from imgpack.errors import ImgpackError, OptionError, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations import choosing, coco, inner, pictures, tables, yolo
from imgpack.readers.annotations.arrays import ARRAY_SUFFIXES, array_stores
from imgpack.readers.annotations.captions import CAPTION_SUFFIXES, caption_stores, read_caption_files
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions, tree_at
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.fitting import object_stores
from imgpack.readers.annotations.unlisted import warn_of_unlisted
from imgpack.readers.folders.names import IMAGE_SUFFIXES, PICTURE_SUFFIXES
from imgpack.readers.remedies import few_of

Stores = dict[str, FieldStore]  # by part
_SUFFIXES = {"masks": IMAGE_SUFFIXES, "pairs": IMAGE_SUFFIXES, "captions": CAPTION_SUFFIXES, "arrays": ARRAY_SUFFIXES}


class Annotating:
    def __init__(self, options: OpenOptions) -> None:
        self._options = options
        self.has_tables = False  # whether `apply` has read a table
        # Whether objects' classes came from a table or from a column of another tool's files.
        self.has_class_cells = False
        suffixes = _SUFFIXES | ({"pairs": PICTURE_SUFFIXES} if options.is_native else {})
        given = {option: list(options.named(option).values()) for option in _SUFFIXES}
        self._folders = {
            (option, where): Companions(where, tree, suffixes[option])
            for option, places in given.items()
            for where in places
            if (tree := tree_at(where, options))
        }
        self._annotation_folders = {
            where: choosing.AnnotationFolder(where, tree, options.encoding)
            for where in options.annotation_paths
            if (tree := tree_at(where, options))
        }

    @property
    def claimed(self) -> set[str]:
        """The files that are read as annotations.

        A source that holds them must not count them as images or as skipped.
        """
        files = (os.path.abspath(os.path.expanduser(where)) for where in self._options.field_places)
        folders = [*self._folders.values(), *self._annotation_folders.values()]
        return {*files, *(path for folder in folders for path in folder.paths)}

    def apply(self, views: dict[str, View], configs: dict[str, list[str]], is_trial: bool) -> dict[str, View]:
        """Adds the fields.

        `configs` has the parts of each data.yaml that is a source. A trial reads only a few images' annotations.
        """
        offered = ImageCatalogue(views).wanted if is_trial else set()
        if is_trial:
            views = {part: few_of(view) for part, view in views.items()}
        catalogue = ImageCatalogue(views, self._options.drawn_on)
        stores = {part: view.fields for part, view in views.items()}
        for new in self._stores(catalogue, configs):
            stores = {part: stores[part] | new[part] for part in views}
        # Names are matched for all images, so a trial also detects missing entries outside its sample.
        if catalogue.with_entry and (lacking := offered - catalogue.wanted - catalogue.with_entry):
            catalogue.strays.append(Rejection(catalogue.keys[min(lacking)], "it has no file or entry of its own there"))
        done = {part: view.changed(new_fields=stores[part]) for part, view in catalogue.settled().items()}
        for view in done.values():
            _check_names(view)
        return done

    def _stores(self, catalogue: ImageCatalogue, configs: dict[str, list[str]]) -> Iterator[Stores]:
        options = self._options
        found = [yolo.read_by_config(path, catalogue, parts, options) for path, parts in configs.items()]
        found += [drawings for where in options.annotation_paths for drawings in self.drawings(where, catalogue)]
        with_objects = [drawings for drawings in found if drawings.has_objects]
        self.check_options_are_heeded(with_objects)
        if with_objects:
            warn_of_unlisted(with_objects, catalogue, options)
            yield object_stores(with_objects, catalogue)
        for option, stores_of in (("masks", pictures.mask_stores), ("pairs", pictures.pair_stores)):
            for name, where in options.named(option).items():
                yield stores_of(name, where, self._blobs(option, name, where, catalogue), catalogue, options)
        for name, where in options.named("arrays").items():
            yield array_stores(name, where, self._blobs("arrays", name, where, catalogue), catalogue)
        if with_captions := [drawings for drawings in found if drawings.captions]:
            captions = {image: texts for drawings in with_captions for image, texts in drawings.captions.items()}
            yield caption_stores("caption", with_captions[0].name, captions.items(), catalogue)
        for name, where in options.named("captions").items():
            yield caption_stores(name, where, self._captions(name, where, catalogue), catalogue)

    def _blobs(self, option: str, name: str, where: str, catalogue: ImageCatalogue) -> dict[str, Blobs]:
        if folder := self._folders.get((option, where)):
            return pictures.blobs_of_files(name, folder, catalogue, self._options)
        return pictures.blobs_of_column(name, where, catalogue, as_array=option == "arrays")

    def drawings(self, where: str, catalogue: ImageCatalogue) -> Iterator[Drawings]:
        options = self._options
        if folder := self._annotation_folders.get(where):
            yield folder.read(catalogue, options)
            return
        for path, parts in catalogue.files_named(os.path.expanduser(where)):
            if os.path.isfile(path):
                drawings = choosing.read_file(where, path, catalogue, parts, options)
                self.has_tables |= bool(drawings.path)
                self.has_class_cells |= bool(drawings.path)
                yield drawings
            else:
                self.has_class_cells = True
                yield inner.read_inner_boxes(where, catalogue, options)

    def check_options_are_heeded(self, found: list[Drawings]) -> None:
        options = self._options
        if options.drawn_on and not found:
            raise OptionError("--drawn-on describes objects, and these annotations have none. Leave it out.")
        if options.box_format and not any(drawings.takes_box_format for drawings in found):
            of_others = "VOC and LabelMe name their numbers, and YOLO's are cxcywh or xyxy"
            cause = of_others if found else "they have no boxes"
            warn(f"--box-format {options.box_format} is not for these annotations: {cause}. Leave it out.")

    def _captions(self, name: str, where: str, catalogue: ImageCatalogue) -> Iterator[tuple[int, list]]:
        if folder := self._folders.get(("captions", where)):
            yield from read_caption_files(folder, catalogue, self._options.encoding).items()
            return
        for path, parts in catalogue.files_named(os.path.expanduser(where)):
            if not os.path.isfile(path):
                yield from inner.read_inner_captions(where, catalogue)
            elif document := choosing.coco_document(path, self._options.encoding):
                yield from coco.read_coco(path, document, catalogue, parts, None).captions.items()
            else:
                self.has_tables = True
                yield from tables.read_caption_table(path, name, catalogue, parts, self._options).items()


def _check_names(view: View) -> None:
    if view.fields.objects and view.labels.exist:
        cause = "it has both labels of whole images and objects, but only one list of classes"
        raise ImgpackError(f"{view.path}: {cause}. Give --no-labels; a table's columns then become extras.")
    if twice := [name for name, uses in Counter(view.fields.parts).items() if uses > 1]:
        raise ImgpackError(f"{view.path}: its objects have a value called {twice[0]!r}. Give that field another name.")
