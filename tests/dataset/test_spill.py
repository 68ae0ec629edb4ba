import gc

import numpy as np
import pyarrow as pa
import pytest

from imgpack.dataset import spill
from imgpack.dataset.index import write_index
from imgpack.layouts.arrow_pieces import PiecewiseFile
from imgpack.storage import scratch

OBJECT = pa.struct([("box", pa.list_(pa.float32(), 2)), ("is_crowd", pa.bool_())])
KINDS = {
    "nothing": (pa.null(), lambda n: None),
    "numbers": (pa.int32(), lambda n: n if n % 5 else None),
    "texts": (pa.large_string(), lambda n: "é" * (n % 4) if n % 7 else None),
    "flags": (pa.list_(pa.bool_(), 3), lambda n: [n % 2 == 0, n % 3 == 0, True]),
    "captions": (pa.large_list(pa.large_string()), lambda n: [str(n)] * (n % 3)),
    "objects": (pa.large_list(OBJECT), lambda n: [{"box": [n, k], "is_crowd": k == 1} for k in range(n % 4)]),
}
TABLE = pa.table({name: pa.array(map(cell, range(200)), kind) for name, (kind, cell) in KINDS.items()})
CUTS = [(3, 3), (3, 20), (20, 21), (21, 200)]


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(scratch, "MOST_HELD", 16)
    monkeypatch.setattr(spill, "PIECE_ROWS", 13)


@pytest.mark.slow
def test_pieces_cut_anywhere_make_one_column_that_is_not_in_arrows_memory():
    gc.collect()  # or earlier tests' tables may be freed meanwhile
    before = pa.total_allocated_bytes()
    joined = spill.spilled_table((TABLE[start:stop] for start, stop in CUTS), TABLE.schema)
    assert pa.total_allocated_bytes() == before
    joined.validate(full=True)
    assert joined.equals(TABLE[3:]) and {column.num_chunks for column in joined.columns} == {1}
    rows = np.random.default_rng(0).integers(0, 200, 150)
    assert spill.taken_table(TABLE, rows).equals(TABLE.take(rows))


def test_any_rows_of_a_files_column_can_be_read_alone(tmp_path):
    write_index(TABLE, tmp_path / "index")
    data = pa.py_buffer((tmp_path / "index").read_bytes())
    (batch,) = PiecewiseFile(lambda start, stop: data[start:stop], data.size).batches()
    for start, stop in CUTS:
        assert pa.table({name: column.rows(start, stop) for name, column in batch.items()}).equals(TABLE[start:stop])
