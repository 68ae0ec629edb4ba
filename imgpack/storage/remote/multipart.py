"""Copies large objects within S3, in parts that are made side by side and show only when the copy is completed."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

from imgpack.errors import ImgpackError
from imgpack.storage.remote.store import Store

LEAST_FILE = 128 << 20  # a smaller one is copied by one quick request
_LEAST_PART = 64 << 20
_MOST_PARTS = 10_000  # S3's limit


def part_size(file_size: int) -> int:
    return max(_LEAST_PART, -(-file_size // _MOST_PARTS))


@dataclasses.dataclass
class PartCopy:
    store: Store
    old: str
    new: str
    size: int
    upload: str = ""  # its id, while it is unfinished
    tags: dict[int, str] = dataclasses.field(default_factory=dict)  # of the parts, by number

    @property
    def part_numbers(self) -> range:
        return range(1, -(-self.size // part_size(self.size)) + 1)

    def start(self) -> None:
        self.upload = self._request("create_multipart_upload")["UploadId"]

    def copy_part(self, number: int) -> None:
        bucket, key, _ = self.store.call(self.old, lambda fs, path: fs.split_path(path))
        first = (number - 1) * part_size(self.size)
        last = min(first + part_size(self.size), self.size) - 1
        source = {"CopySource": {"Bucket": bucket, "Key": key}, "CopySourceRange": f"bytes={first}-{last}"}
        answer = self._request("upload_part_copy", UploadId=self.upload, PartNumber=number, **source)
        self.tags[number] = answer["CopyPartResult"]["ETag"]

    def complete(self) -> None:
        parts = [{"PartNumber": number, "ETag": self.tags[number]} for number in self.part_numbers]
        self._request("complete_multipart_upload", UploadId=self.upload, MultipartUpload={"Parts": parts})
        self.upload = ""

    def abort(self) -> None:
        """Aborts an unfinished copy. S3 bills for its parts until then."""
        if self.upload:
            with contextlib.suppress(ImgpackError):  # the error that brought us here says more
                self._request("abort_multipart_upload", UploadId=self.upload)

    def _request(self, method: str, **fields: Any) -> Any:
        def request(fs: Any, path: str) -> Any:
            bucket, key, _ = fs.split_path(path)
            return fs.call_s3(method, Bucket=bucket, Key=key, **fields)

        return self.store.call(self.new, request)


@contextlib.contextmanager
def copying(store: Store, new_names: dict[str, str], sizes: dict[str, int]) -> Iterator[dict[str, PartCopy]]:
    """Yields copies of the files in `sizes`, ready to be completed. Leaving aborts any that were not completed."""
    copies = {old: PartCopy(store, old, new_names[old], size) for old, size in sizes.items()}
    try:
        store.map(PartCopy.start, list(copies.values()))
        parts = [(copy, number) for copy in copies.values() for number in copy.part_numbers]
        store.map(lambda part: part[0].copy_part(part[1]), parts)
        yield copies
    finally:
        store.map(PartCopy.abort, list(copies.values()))
