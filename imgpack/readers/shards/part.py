"""One folder's or one pack's share of a stream."""

from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.dataset.held import Held
from imgpack.dataset.manifest import MANIFEST, Manifest
from imgpack.dataset.stream import Cursor, Lost, StreamPart
from imgpack.errors import ImageError, ImgpackError, listed, warn
from imgpack.images import frame_of
from imgpack.options import OpenOptions
from imgpack.readers.formats.records import Classes
from imgpack.readers.formats.sidecars import sidecar_classes
from imgpack.readers.shards.items import Description, Item
from imgpack.readers.shards.meaning import Meaning
from imgpack.readers.shards.pack_pieces import PackPieces
from imgpack.readers.shards.pieces import Pieces

_FIRST_SAMPLES = 8  # samples read to learn a stream's labels and fields
_FIRST_WITH_OBJECTS = 32  # the same, for a stream with annotations
_PIECES_TRIED = 4  # pieces searched for those samples, in case the first are damaged


class ShardPart(StreamPart):
    def __init__(self, pieces: Pieces, options: OpenOptions) -> None:
        """In `options`, each table is a local file."""
        self.path = pieces.shards.path
        self.format = pieces.format
        self.is_pack = isinstance(pieces, PackPieces)
        self.names = pieces.shards.names
        self.counts = pieces.counts
        self.piece_bytes = pieces.piece_bytes
        self._pieces = pieces
        if not self.counts.any():
            raise ImgpackError(f"{self.path}: it holds no samples. Check the path, and that the files are whole.")
        first, description = self._first_items(options)
        self.sample_bytes = max(pieces.sample_bytes(), 1)
        pieces.classes = None if description.is_own else description.classes
        manifest = pieces.manifest if isinstance(pieces, PackPieces) else None
        if manifest:
            self.checksums = [manifest.files[name]["crc32c"] for name in manifest.data_files]
        description = self._completed(description, options)
        self.meaning = Meaning(self.path, list(first.values()), description, options, manifest)
        self.specimen = self._specimen(first, options)
        left_out = [name for name in description.left_out if name not in options.field_places]
        if left_out and options.image_key is None:
            cause = f"the columns {listed(map(repr, left_out), 8)} are left out"
            remedy = f"Name them with masks, pairs or arrays. image_key={description.image_column!r} confirms it"
            warn(f"{self.path}: {cause}. {remedy}.")

    def urls(self) -> list[str]:
        return list(map(self._pieces.url, range(len(self.names))))

    def cursor(self, piece: int) -> Cursor:
        return self._pieces.cursor(piece)

    def view(self, records: list[Any]) -> tuple[View, dict[int, Lost]]:
        return self.meaning.view(records)

    def _first_items(self, options: OpenOptions) -> tuple[dict[int, Item], Description]:
        """Returns the first readable items by their sample numbers, and their shard's description."""
        errors = []
        for piece in np.flatnonzero(self.counts)[:_PIECES_TRIED].tolist():
            cursor = self._pieces.probing_cursor(piece)
            count = min(_FIRST_WITH_OBJECTS if options.annotations else _FIRST_SAMPLES, self.counts[piece])
            found = dict(enumerate(cursor.read(list(range(count)), side_by_side=16), self.counts[:piece].sum()))
            if items := {number: item for number, item in found.items() if isinstance(item, Item)}:
                return items, cursor.description
            errors += [lost.error for lost in found.values() if isinstance(lost, Lost)]
        raise errors[0]

    def _completed(self, description: Description, options: OpenOptions) -> Description:
        """Adds the classes that are named in files beside the shards."""
        pieces = self._pieces
        if isinstance(pieces, PackPieces):
            return pieces.description
        description = description._replace(features=description.features or pieces.features)
        if description.is_own and (data := pieces.shards.read_beside(self.names[0], MANIFEST)):
            manifest = Manifest.parse(data, f"{self.path}/{MANIFEST}")  # which also knows the later shards' classes
            return description._replace(classes=Classes(manifest.classes), fields=manifest.fields)
        if description.label_column and not (description.classes and description.classes.names):
            with pieces.shards.with_sidecars(self.names[0], options) as first:
                return description._replace(classes=sidecar_classes(first, description.label_column, options))
        return description

    def _specimen(self, first: dict[int, Item], options: OpenOptions) -> Held:
        view, lost = self.view(list(first.values()))
        numbers = np.delete(list(first), list(lost))
        for at, image in enumerate(view.encoded(np.arange(len(view)))):
            try:
                frame_of(image, options.max_pixels)
            except ImageError:
                continue
            return Held.of(view.subset(np.array([at])), numbers[at : at + 1])
        cause = str(next(iter(lost.values())).error) if lost else "They are no images. Check image_key."
        raise ImgpackError(f"{self.path}: none of its first {len(first)} samples can be used. {cause}")
