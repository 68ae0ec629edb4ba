"""The reader that class lists, class maps and tables of colours share with label tables."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import ImgpackError
from imgpack.readers.labels.class_map_files import read_class_map
from imgpack.readers.labels.small_tables import read_small_table
from tests.support import encoded, write_files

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
        [["train", ""], ["car", "vehicle"]],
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


@pytest.fixture
def coloured(tmp_path):
    """Opens a mask with a black, a red and a blue stripe under a table of colours."""
    stripes = np.array([[(0, 0, 0), (255, 0, 0), (0, 0, 255)]], np.uint8).repeat(8, 0).repeat(8, 1)
    write_files(tmp_path, {"images/a.png": encoded(stripes, "PNG"), "masks/a.png": encoded(stripes, "PNG")})

    def opened(table):
        (tmp_path / "colours").write_text(table)
        return imgpack.open(tmp_path / "images", masks=tmp_path / "masks", mask_colours=tmp_path / "colours")

    return opened


@pytest.mark.parametrize(
    "table",
    [
        'name,b,g,r\nvoid,0,0,0\n"a, b",0,0,255\nsky,255,0,0\n',
        "# name blue green red\nvoid 0 0 0\na, b 0 0 255\nsky 255 0 0\n",
        "Klasse B G R\nvoid 0 0 0\na, b 0 0 255\nsky 255 0 0\n",
        'class;colour (BGR)\nvoid;(0, 0, 0)\na, b;"(0, 0, 255)"\nsky;(255, 0, 0)\n',
        'void,0.0,0,0\n# old,1,2,3\n"a, b",255.0,0,0\nsky,0.0,0,255\n',
        "Our palette\n\npixels;r;g;b;group;name;id\n7;0;0;255;x;sky;2\n7;0;0;0;x;void;0\n9;255;0;0;y;a, b;1\n",
        ',name,r,g,b\n4,void,0,0,0\n7,"a, b",255,0,0\n9,sky,0,0,255\n',
        "#000000 void\n#FF0000 a, b\n#0000ff sky\n",
        "void (0, 0, 0)\na, b (255, 0, 0)\nsky (0, 0, 255)\n",
        "void\t0\t0\t0\t0\na, b\t255\t0\t0\t255\nsky\t0\t0\t255\t255\n",
        '{"version": 1, "labels": [{"color": [0, 0, 0], "name": "void"}, {"color": [255, 0, 0], "name": "a, b"},'
        '{"color": [0, 0, 255], "name": "sky"}]}',
    ],
)
def test_a_table_of_colours_is_read_by_its_header_and_its_quotes(coloured, table):
    dataset = coloured(table)
    assert dataset.classes == ["void", "a, b", "sky"]
    assert dataset[0].fields["mask"][0, ::8].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("grey,70.5,70,70\nvoid,0,0,0\nred,255,0,0\nblue,0,0,255\n", "line 1: it has no one colour"),
        ("void,0,0,0\nred\nblue,0,0,255\n", "line 2: it has no one colour"),
        ("1,void,0,0,0\n2,red,255,0,0\n3,blue,0,0,255\n", r"ids \(1, 2, 3\) do not count from 0"),
        ("0,void,0,0,0\n5,red,255,0,0\n9,blue,0,0,255\n", r"ids \(0, 5, 9\)"),
        ("void,0,0,0\nred,256,0,0\n", "not colours"),
        ("", "not colours"),
    ],
)
def test_no_line_of_a_table_of_colours_is_passed_over(coloured, table, cause):
    with pytest.raises(ImgpackError, match=cause):
        coloured(table)


@pytest.fixture
def classes_in(tmp_path):
    """The names that a class file gives to the labels 0, 1 and 2."""
    write_files(tmp_path, {f"images/{n}.jpg": None for n in range(3)} | {"t.csv": b"0.jpg,0\n1.jpg,1\n2.jpg,2\n"})

    def names(content):
        (tmp_path / "names").write_text(content)
        return imgpack.open(tmp_path / "images", labels=tmp_path / "t.csv", classes=tmp_path / "names").classes

    return names


@pytest.mark.parametrize(
    "content",
    [
        "train\nbig cat\nold dog\n",
        "class name\ntrain\nbig cat\nold dog\n",
        '"train",,\n"big cat",,\n"old dog",,\n,,\n',
        "Our classes;\n;\nid;name\n2.0;old dog\n0.0;train\n1.0;big cat\n",
        ",id,name\n0,2,old dog\n1,0,train\n2,1,big cat\n",
        "0 | train\n1 | big cat\n2 | old dog\n",
        '[{"id": 1, "name": "big cat"}, {"id": 0, "name": "train"}, {"id": 2, "name": "old dog"}]',
        '{"names": ["train", "big cat", "old dog"]}',
    ],
)
def test_a_class_file_is_read_as_any_other_table(classes_in, content):
    assert classes_in(content) == ["train", "big cat", "old dog"]


def test_spaces_in_a_class_list_are_no_delimiter(classes_in):
    assert classes_in("pickup truck\nboeing 737\nairbus 320\n") == ["pickup truck", "boeing 737", "airbus 320"]
    assert classes_in("class name\nbig cat\nold dog\nwet eel\n") == ["big cat", "old dog", "wet eel"]
    assert classes_in("id,name\n1,tench, Tinca\n0,cat\n2,eel\n") == ["cat", "tench, Tinca", "eel"]
    with pytest.raises(ImgpackError, match="names 'crane' twice"):
        classes_in("id,name\n1,crane\n0,cat\n2,crane\n")


@pytest.mark.parametrize("text", ["old,new\n7,0\n8,1\n", "new_id,old_id\n0,7\n1,8\n"])
def test_a_class_map_follows_its_header(tmp_path, text):
    (tmp_path / "map.csv").write_text(text)
    assert read_class_map(tmp_path / "map.csv", None).entries == {"7": "0", "8": "1"}
