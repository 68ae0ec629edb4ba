import textwrap

import pytest

from tests.support import python

READ = """
    import os, resource, sys, numpy as np, pytest
    from imgpack.errors import LostFileError
    from imgpack.kernels.ranges import Ranges
    from imgpack.storage import Files
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    paths = [f"{sys.argv[1]}/é{number}" for number in range(int(sys.argv[2]))]
    for number, path in enumerate(paths):
        with open(path, "wb") as file:
            file.write(b"%9d" % number)
    before, files, numbers = len(os.listdir("/dev/fd")), Files(paths), np.arange(len(paths))
    ranges = numbers, np.full(len(paths), 2), np.full(len(paths), 7)
    reader = files.row_reader(Ranges.of(*ranges))
    for _ in range(3):
        reader.read_ahead(numbers)
        chunk = reader.read(numbers)
        assert [int(bytes(chunk.item(at))) for at in numbers] == numbers.tolist()
    print(len(os.listdir("/dev/fd")) - before)
    os.truncate(paths[-1], 3)
    assert reader.read(numbers) is None
    assert paths[-1] in str(pytest.raises(LostFileError, files.read, *ranges).value)
    assert files.changed(numbers) == paths[-1:]
    del files, reader
    import gc; gc.collect()
    assert len(os.listdir("/dev/fd")) == before
"""


@pytest.mark.slow
@pytest.mark.parametrize(("count", "least", "most"), [(25, 25, 25), (300, 25, 33)])
def test_files_stay_open_up_to_a_third_of_the_limit(tmp_path, count, least, most):
    assert least <= int(python(textwrap.dedent(READ), tmp_path, count)) <= most
