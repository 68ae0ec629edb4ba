"""Files on a disk or behind a URL: reading byte ranges, writing safely, locking and caching."""

from imgpack.storage.cache import Cache, user_cache
from imgpack.storage.chunks import RowReader
from imgpack.storage.files import Files, file_checksum, file_stamp, read_failure
from imgpack.storage.place import (
    PIECE,
    STAGING,
    LocalPlace,
    Place,
    create_file,
    is_inside,
    is_relative_name,
    is_url,
    join,
    real_path,
    sync,
    without_credentials,
)
