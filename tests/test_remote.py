"""Reading from S3 and HTTP."""

import socket

from servers import Proxy, on_s3
from support import files_of


@on_s3
def test_the_test_server_is_cut_off_and_wants_credentials(s3, photos):
    import pytest
    import s3fs

    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    url = s3.upload(photos, "photos")
    with Proxy(s3.port) as proxy:
        through = s3fs.S3FileSystem(**s3.options(proxy))
        through.pipe(f"{url}/copy", through.cat(f"{url}/cat/000.jpg"))
        assert s3.fs.cat(f"{url}/copy") == files_of(photos)["cat/000.jpg"]
        assert {"GET", "PUT"} <= {request.method for request in proxy.requests}
    with pytest.raises(PermissionError):
        s3fs.S3FileSystem(**s3.options() | {"secret": "wrong"}).cat_file(f"{url}/copy")
