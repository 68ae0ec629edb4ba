"""Reports the files of a tree that are not read as images, if they may be the data that the user meant."""

import contextlib
import posixpath
from collections import Counter
from collections.abc import Iterator

from imgpack.errors import DamagedError, ImgpackError, listed, warn
from imgpack.readers.folders.listing import NOT_FILES, Listing
from imgpack.readers.folders.names import TEXT_SUFFIXES, suffix
from imgpack.readers.formats.registry import SHARD_NAME
from imgpack.signatures import TELLING_BYTES, Signature, refusal, unread_format

_KINDS_TRIED = 20


def check_leftovers(listing: Listing) -> None:
    path = listing.path
    others = [key for key, kind in listing.skipped if kind not in NOT_FILES]
    if not listing.images:
        for key, signature in _unread(listing, others):
            raise ImgpackError(f"{path}: no images found. Of {key!r}: {refusal(signature)}")
        kinds = listed((kind for kind, _ in Counter(kind for _, kind in listing.skipped).most_common()), 5)
        remedy = "Give its archives as the source." if "zip" in map(suffix, others) else "Check the path."
        raise ImgpackError(f"{path}: no images found among its files ({kinds or 'it has none'}). {remedy}")
    if shards := sorted(filter(SHARD_NAME.search, others)):
        message = (
            f"{path}: it has images, so it is read as an image folder. To read {shards[0]} and similar files instead,"
        )
        warn(f"{message} name them with a pattern.")
    for key, signature in _unread(listing, others):
        if signature.is_picture and not _has_twin(listing, key):
            warn(f"{path}: {key!r} and similar files are skipped: {refusal(signature)}")


def _unread(listing: Listing, keys: list[str]) -> Iterator[tuple[str, Signature]]:
    """Yields a file of each extension whose format is recognized but unsupported, the commonest first."""
    examples = {suffix(key): key for key in sorted(keys, reverse=True)}
    kinds = Counter(kind for kind in map(suffix, keys) if kind not in TEXT_SUFFIXES)
    for kind, _ in kinds.most_common(_KINDS_TRIED):
        key = examples[kind]
        head = b""
        with contextlib.suppress(DamagedError):
            head = listing.tree.read_file(posixpath.normpath(listing.prefix + key), TELLING_BYTES)
        if signature := unread_format(head, key):
            yield key, signature


def _has_twin(listing: Listing, key: str) -> bool:
    """Whether an image of the same stem lies beside the file, as a JPEG does beside a camera's raw file."""
    stem = posixpath.splitext(key)[0] + "."
    return any(image.key.startswith(stem) for image in listing.by_folder.get(posixpath.dirname(key), []))
