"""The reader that class lists, class maps and tables of colours share with label tables."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imgpack import ImgpackError
from imgpack.readers.labels.small_tables import read_small_table

NAMED = [["traffic light", "6"], ["car", "13"], ["bus", "15"]]


def read(tmp_path, content, name="table.txt", encoding=None):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_small_table(str(tmp_path / name), encoding)
    return table.header, [row.cells for row in table.rows]


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("traffic light,6\ncar,13\nbus,15", []),
        ("traffic light 6\ncar 13\n\nbus   15\n", []),
        ("traffic light: 6\ncar: 13\nbus: 15\n", []),
        ("traffic light -> 6\ncar -> 13\nbus -> 15\n", []),
        ("# A comment, too\ntraffic light | 6\ncar | 13\n// old | 1\nbus | 15\n", []),
        ('sep=;\r\n"traffic light";"6";;\r\n;;;\r\ncar;13;;\r\nbus;15;;\r\n', []),
        ("Our classes,,\n,,\n,Thing,Number\n,traffic light,6\n,car,13\n,bus,15\n", ["Thing", "Number"]),
        ("from\tto\ntraffic light\t6\ncar\t13\nfrom\tto\nbus\t15\n".encode("utf-16"), ["from", "to"]),
        ("name id\ntraffic light 6\ncar 13\nbus 15\n", ["name", "id"]),
        ('{"traffic light": 6, "car": 13, "bus": 15}', []),
        ('[["traffic light", 6], ["car", 13], ["bus", 15]]', []),
        ('{"a": "traffic light", "b": 6}\n{"a": "car", "b": 13}\n{"a": "bus", "b": 15}\n', ["a", "b"]),
    ],
)
def test_a_small_table_is_read_however_it_is_saved(tmp_path, content, header):
    assert read(tmp_path, content) == (header, NAMED)


def test_a_small_table_may_be_compressed_parquet_or_in_another_encoding(tmp_path):
    assert read(tmp_path, gzip.compress("é,1\nb,2".encode("cp1252")), "t.csv.gz", "cp1252")[1][0] == ["é", "1"]
    pq.write_table(pa.table({"old": [name for name, _ in NAMED], "new": [6, 13, 15]}), tmp_path / "p")
    assert read(tmp_path, (tmp_path / "p").read_bytes()) == (["old", "new"], NAMED)


@pytest.mark.parametrize(
    "rows",
    [
        [["person", ""], ["car", "0"], ["bus", "1"]],
        [["person", "None"], ["car", "0"], ["bus", "1"]],
        [["car", "vehicle"], ["bus", "vehicle"]],
        [["a", "b"], ["b", "a"]],
        [["person", ""], ["stop sign", ""]],
        [["255", "1"]],
    ],
)
def test_a_first_row_of_data_is_no_header(tmp_path, rows):
    assert read(tmp_path, "\n".join(map(",".join, rows))) == ([], rows)


@pytest.mark.parametrize(
    "content", ['{"a": ' + "[" * 5000 + "]" * 5000 + "}", '{"a": [[1]], "b": 2}', '{"a": 1', b"\xff\0"]
)
def test_what_is_no_table_is_refused_by_name(tmp_path, content):
    with pytest.raises(ImgpackError, match=r"table\.txt"):
        read(tmp_path, content)
