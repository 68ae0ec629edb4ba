"""Labels that could be read in several ways, and class lists."""

import gzip
import json
import os
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import cli, encoded, picture, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
NAMES = ["cat", "dog", "eel"]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("images"), {f"im{n}.jpg": None for n in range(12)})


@pytest.fixture
def saved(tmp_path):
    def save(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def labelled(images, saved):
    """Opens as many images as there are cells, with a table of those under this header."""

    def open_with(header, cells, tail="", **options):
        rows = "".join(f"im{n}.jpg{header[4]}{cell}\n" for n, cell in enumerate(cells))
        source = imgpack.open(images)
        keys = source.table["key"].to_pylist()
        chosen = source.subset([keys.index(f"im{n}.jpg") for n in range(len(cells))])
        return imgpack.open(chosen, labels=saved(f"{header}\n{rows}{tail}"), **options)

    return open_with


def of(dataset):
    return dataset.labels.tolist(), dataset.classes


@pytest.mark.parametrize(
    ("header", "cells", "total", "expected"),
    [
        ("file,label", ["cat", "dog"], "4", ([0, 1], ["cat", "dog"])),
        ("file,label", [0, 1], "4", ([0, 1], ["0", "1"])),
        ("file,label", [0, 1], "0.5", ([0, 1], ["0", "1"])),
        ("file,a,b", ["1,1", "0,1"], "1,2", ([[1, 1], [0, 1]], ["a", "b"])),
    ],
)
def test_a_row_that_labels_no_image_makes_no_class(labelled, header, cells, total, expected):
    with pytest.warns(ImgpackWarning) as caught:
        assert of(labelled(header, cells, f"Total,{total}\n")) == expected
    assert "'Total': line 4" in str(caught[-1].message)


def test_rows_that_disagree_make_no_class(labelled):
    with pytest.warns(ImgpackWarning) as caught:
        assert of(labelled("file,label", ["cat", "dog", "cat"], "im2.jpg,ant\n")) == ([0, 1], ["cat", "dog"])
    assert "only rows that label no image have 'ant'" in str(caught[0].message)


def test_columns_that_only_other_rows_have_are_named(labelled):
    with pytest.warns(ImgpackWarning) as caught:
        assert labelled("file,tags", ["b", "c"], "other.jpg,a b\n", label_separator=" ").classes == ["b", "c"]
    assert "only rows that label no image have 'a'" in str(caught[0].message)


def test_a_zip_must_hold_one_table(images, tmp_path):
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "w") as archive:
        archive.writestr("t.csv", PLAIN)
    assert len(imgpack.open(images, labels=tmp_path / "t.csv.zip")) == 12
    with zipfile.ZipFile(tmp_path / "t.csv.zip", "a") as archive:
        archive.writestr("u.csv", PLAIN)
    assert "t.csv, u.csv" in cli("info", images, "--labels", tmp_path / "t.csv.zip", status=1)


@pytest.mark.parametrize(
    ("text", "cells", "expected"),
    [
        ("10 a\n20 b\n30 c", [30, 10], ([2, 0], list("abc"))),
        ("50 cents\n20 euros", [1, 0], ([1, 0], ["50 cents", "20 euros"])),
        ("1 man\n2 men\n3 men", [1, 2], ([1, 2], ["1 man", "2 men", "3 men"])),
        ("label\nlogo\ntext", [0, 1, 2], ([0, 1, 2], ["label", "logo", "text"])),
    ],
)
def test_the_datas_own_numbers_settle_what_a_line_is(labelled, saved, text, cells, expected):
    assert of(labelled("file,label", cells, classes=saved(text, "classes.txt"))) == expected


def test_rows_that_differ_in_other_columns_are_not_dropped_unsaid(labelled):
    with pytest.warns(ImgpackWarning, match="differ in 'x'.*leaves out 2 rows"):
        assert labelled("file,label,x", ["cat,1", "dog,2"], "im0.jpg,cat,5\nim0.jpg,cat,7\n")[0].extras == {"x": 1}


@pytest.mark.parametrize(
    ("header", "cells", "options", "expected"),
    [
        ("file,label", [1, 3, 2], {"label_base": 1}, ([0, 2, 1], ["0", "1", "2"])),
        ("file,tags", ["1 3", "2"], {"label_base": 1, "label_separator": " "}, ([[1, 0, 1], [0, 1, 0]], list("012"))),
        ("file,a,b", ["1,1", "-1,1"], {}, ([[1, 1], [0, 1]], ["a", "b"])),
        ("file,a,b", ["TRUE,true", "False,True"], {}, ([[1, 1], [0, 1]], ["a", "b"])),
        ("file,a,b", ["1,1", ",1", "1,"], {}, ([[1, 1], [0, 1], [1, 0]], ["a", "b"])),
        ("file,a,b", ["1,", "0,1"], {"blank_label": -1}, ([[1, -1], [0, 1]], ["a", "b"])),
        ("file,label,x", ["cat,1", ",2"], {"blank_label": "none"}, ([0, 1], ["cat", "none"])),
        ("file,class", ["1.1", "1.10", "1.2"], {}, ([0, 1, 2], ["1.1", "1.10", "1.2"])),
        ("file,label", ["1.1", "1.10"], {}, ([0, 1], ["1.1", "1.10"])),
        ("file,label", ["0.5", "1.250", "2"], {}, ([0.5, 1.25, 2], [])),
        ("file,label", ["007", "42"], {"label_type": "name"}, ([0, 1], ["007", "42"])),
        ("file,label", [30, 41], {"label_type": "number"}, ([30, 41], [])),
        ("file;target", ["1.200", "950", "2,5"], {"decimal": ","}, ([1200, 950, 2.5], [])),
        ("file;target", ["1.200", "950", "2,500.5"], {"decimal": "."}, ([1.2, 950, 2500.5], [])),
        ("file;labels", ["['b', 'a']", "[]", "['b']"], {}, ([[1, 1], [0, 0], [0, 1]], ["a", "b"])),
        ("file,labels", ["['b' 'a']", "['b']"], {}, ([[1, 1], [0, 1]], ["a", "b"])),
        ("file,labels", ["[1 1 0]", "[0 1 0]"], {}, ([[1, 1, 0], [0, 1, 0]], list("012"))),
        ("file,label", ["[unk]", "[pad]"], {}, ([1, 0], ["[pad]", "[unk]"])),
        ("file,label", [1, "NA"], {"blank_label": 0}, ([1, 0], ["0", "1"])),
        ("file;labels", ["[2, 2]", "[0]"], {}, ([[0, 0, 1], [1, 0, 0]], list("012"))),
        ("file;labels", ["[0, 2]", "[1, 2]"], {"label_type": "class"}, ([[1, 0, 1], [0, 1, 1]], list("012"))),
        ("file;labels", ["[0, 2]", "[1, 2]"], {"label_type": "number"}, ([[0, 2], [1, 2]], ["0", "1"])),
        ("file;labels", ["[0, 2]", "[1]"], {"classes": NAMES}, ([[1, 0, 1], [0, 1, 0]], NAMES)),
    ],
)
def test_the_one_reading_that_fits_is_taken(labelled, header, cells, options, expected):
    assert of(labelled(header, cells, **options)) == expected


@pytest.mark.parametrize(
    ("header", "cells", "doubt", "labels"),
    [
        ("file,smiling", [-1, 1, -1], "become classes 0 and 1", [0, 1, 0]),
        ("file,label", [-1, 0, 1], "negative", [-1, 0, 1]),
        ("file,section", ["1.1", "1.10"], "'1.1' and '1.10'", [1.1, 1.1]),
        ("file,label", ["cat", "NA"], "'NA' becomes a class", [1, 0]),
        ("file,a,b", ["1,", ",0", "1,1"], "--blank-label", [[1, 0], [0, 0], [1, 1]]),
        ("file,note", list("abcdef"), "nearly one for each image", [0, 1, 2, 3, 4, 5]),
        ("file,price", range(10, 16), "--label-type number", list(range(10, 16))),
    ],
)
def test_a_doubtful_reading_is_warned_of(labelled, header, cells, doubt, labels):
    with pytest.warns(ImgpackWarning, match=doubt):
        assert labelled(header, cells).labels.tolist() == labels


@pytest.mark.parametrize(
    ("header", "cells", "options", "cause"),
    [
        ("file;target", ["1.200", "950"], {}, "line 2: the point of '1.200'.*--decimal"),
        ("file,target", ["1.200", "950"], {}, "--decimal"),
        ("file;label", ["[10, 20]", "[1, 2]"], {}, "--label-type class or --label-type number"),
        ("file,a,b,c", ["1,0,1", "0,#DIV/0!,1"], {}, "'b' holds more than flags.*#DIV/0!"),
        ("file,label", [1, 10**23], {}, "line 3.*too large"),
        ("file,label", [0, 1], {"label_base": 1}, "has a label 0"),
    ],
)
def test_what_could_be_either_stops(labelled, header, cells, options, cause):
    with pytest.raises(ImgpackError, match=cause):
        labelled(header, cells, **options)


@pytest.mark.slow
def test_a_table_over_a_pack_keeps_its_numbers_and_replaces_labels_only_when_sure(packs, saved):
    source = imgpack.open(packs["lmdb"]).subset([0, 10, 20])

    def over(header, cells, **options):
        rows = "".join(f"{sample.key},{cell}\n" for sample, cell in zip(source, cells, strict=True))
        return imgpack.open(source, labels=saved(f"{header}\n{rows}"), **options)

    assert of(over("key,label", ["owl", "dog", "ant"])) == ([2, 1, 3], ["cat", "dog", "owl", "ant"])
    assert of(over("key,animal", ["owl", "dog", "owl"])) == ([2, 1, 2], ["cat", "dog", "owl"])
    assert of(over("key,label", [1, 1, 2])) == ([1, 1, 2], ["cat", "dog", "owl"])
    with pytest.warns(ImgpackWarning, match="keep their names"):
        assert of(over("key,label", [1, 0, 0])) == ([1, 0, 0], ["cat", "dog", "owl"])
    assert of(over("key,label", [1, 0, 0], classes="no,yes")) == ([1, 0, 0], ["no", "yes"])
    with pytest.warns(ImgpackWarning, match="keeps its labels"):
        kept = over("key,site", ["cat", "y", "z"])
    assert (of(kept), kept[1].extras) == (of(source), {"site": "y"})
    assert of(over("key,site", "xyx", label_column="")) == of(source)
    assert of(over("key,site", "xyx", label_column="site")) == ([0, 1, 0], ["x", "y"])


def test_a_table_over_class_folders_says_that_it_replaces_them(tmp_path, saved):
    root = write_files(tmp_path / "src", dict.fromkeys(["cat/a.jpg", "dog/b.jpg"]))
    table = saved("file,site\na.jpg,north\nb.jpg,north\n")
    with pytest.warns(ImgpackWarning, match="not from the folders"):
        assert imgpack.open(root, labels=table).classes == ["north"]
    assert imgpack.open(root, labels=table, label_column="").classes == ["cat", "dog"]


def test_a_list_of_paths_chooses_images_and_keeps_their_folders_labels(photos, saved):
    dataset = imgpack.open(photos, labels=saved("owl/001\ncat/002.jpg\n", "train.txt"))
    assert ([sample.key for sample in dataset], of(dataset)[0]) == (["owl/001.jpg", "cat/002.jpg"], [2, 0])
    assert "does not list (24)" in cli("info", photos, "--labels", saved("path\nowl/001\ncat/002\n"))


def coco(categories_of):
    pairs = [(n, category) for n, categories in enumerate(categories_of) for category in categories]
    return {
        "images": [{"id": 50 + n, "file_name": f"im{n}.jpg"} for n in range(len(categories_of))],
        "annotations": [{"image_id": 50 + n, "category_id": category} for n, category in pairs],
        "categories": [{"id": 7, "name": "cat"}, {"id": 3, "name": "eel"}, {"id": 9, "name": "dog"}],
    }


ROWS = [(f"im{n}.jpg", NAMES[n % 2]) for n in range(12)]
PLAIN = "file,label\n" + "".join(f"{key},{name}\n" for key, name in ROWS)
FILES = {
    "t.csv.gz": gzip.compress(PLAIN.encode()),
    "short-header.txt": "12\nlabel other\n" + "".join(f"{key} {name} 1\n" for key, name in ROWS),
    "r.csv": '"file","label"\n' + "".join(f'"{n}","{key}","{name}"\n' for n, (key, name) in enumerate(ROWS, 1)),
    "pandas.csv": PLAIN.replace("file", ""),
    "ninth.csv": "label,a,b,c,d,e,f,g,h,file\n" + "".join(f"{name},{'x,' * 8}{key}\n" for key, name in ROWS),
    "long.csv": PLAIN.replace("label", "label,rle").replace("cat\n", "cat," + "12 3 " * 30_000 + "\n", 1),
    "mapping.json": json.dumps(dict(ROWS), indent=1),
    "pairs.json": json.dumps({"labels": ROWS}),
}


@pytest.mark.parametrize("name", FILES)
def test_ordinary_tables_are_read(images, saved, name):
    assert of(imgpack.open(images, labels=saved(FILES[name], name))) == ([0, 1] * 6, ["cat", "dog"])


def test_cocos_layout_gives_classes_in_the_order_of_their_ids(images, saved):
    def opened(document):
        return imgpack.open(images, labels=saved(json.dumps(document), "t.json"))

    assert of(opened(coco([[7], [9]] * 6))) == ([1, 2] * 6, ["eel", "cat", "dog"])
    several = coco([[7, 3], []] * 6)
    assert opened(several).labels[:2].tolist() == [[1, 1, 0], [0, 0, 0]]
    several["annotations"][0]["bbox"] = [0, 0, 1, 1]
    with pytest.raises(ImgpackError, match="boxes"):
        opened(several)
    with pytest.raises(ImgpackError, match="do not fit together"):
        opened(coco([[8]]))


def test_another_encoding_is_asked_for_and_then_read(tmp_path, saved):
    root = write_files(tmp_path / "src", {os.fsdecode(b"\xe9.jpg"): None, "b.jpg": None})
    table = saved("file,label\né.jpg,café\nb.jpg,thé\n".encode("cp1252"))
    assert "line 2: this is not UTF-8 text. Name its encoding with --encoding" in cli(
        "info", root, "--labels", table, status=1
    )
    assert imgpack.open(root, labels=table, encoding="cp1252").classes == ["café", "thé"]
    assert "encoding is 'klingon'" in cli("info", root, "--encoding", "klingon", status=2)


CLASS_FILES = {
    "header.txt": "name\ncat\ndog\neel\n",
    "comments.txt": "# The classes\n\ncat\n#old: cow\ndog\neel\n",
    "table.csv": "id,name\n2,eel\n0,cat\n1,dog\n",
    "wide.csv": "index;wnid;class name\n0;n1;cat\n1;n2;dog\n2;n3;eel\n",
    "any-header.csv": "ClassId,SignName\n0,cat\n1,dog\n2,eel\n",
    "number-last.txt": "; made by hand\neel 2\ncat 0\ndog 1\n",
    "colons.txt": "0: cat\n1: dog\n2: eel\n",
    "tabs.txt": "cat\t0\ndog\t1\neel\t2\n",
    "by-number.json": '{"1": "dog", "0": "cat", "2": "eel"}',
    "by-name.json": '{"eel": 2, "cat": 0, "dog": 1}',
}


@pytest.mark.parametrize("name", CLASS_FILES)
def test_a_class_files_extras_shift_nothing(labelled, saved, name):
    classes = saved(CLASS_FILES[name], name)
    for cells in (["eel", "cat"], [2, 0]):
        assert of(labelled("file,label", cells, classes=classes)) == ([2, 0], NAMES)


def test_a_class_file_numbered_from_one_names_labels_by_its_numbers(labelled, saved):
    classes = saved("1 cat\n2 dog\n3 eel\n", "classes.txt")
    for cells, options in ((["eel", "cat"], {}), ([3, 1], {}), ([3, 1], {"label_base": 1})):
        assert of(labelled("file,label", cells, classes=classes, **options)) == ([2, 0], NAMES)
    with pytest.raises(ImgpackError, match="1 to 3, lack some labels"):
        labelled("file,label", [0, 2], classes=classes)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("label\nlogo\n", ["label", "logo"]),
        ("#1\nb\n", ["#1", "b"]),
        ("1 cat\n2 dog\n", ["1 cat", "2 dog"]),
        ("n1 tench, Tinca\nn2 goldfish\n", ["n1", "n2"]),
    ],
)
def test_the_datas_own_names_settle_what_a_line_is(labelled, saved, text, names):
    assert of(labelled("file,label", names, classes=saved(text, "classes.txt"))) == ([0, 1], names)


@pytest.mark.parametrize("cells", [["cat", "dog"], [0, 1]])
def test_a_first_line_that_may_be_a_header_is_named(labelled, saved, cells):
    with pytest.warns(ImgpackWarning, match="If 'animal' is a header"):
        labelled("file,label", cells, classes=saved("animal\ncat\ndog\n", "classes.txt"))


@pytest.mark.slow
def test_many_classes_for_each_image_are_not_held_dense(tmp_path, saved):
    count, width, jpeg = 2000, 10_000, encoded(picture(0, 8, 8))
    root = write_files(tmp_path / "src", {f"{n}x.jpg": jpeg for n in range(count)})
    table = saved("file,labels\n" + "".join(f"{n}x.jpg,{n} {width - 1 - n}\n" for n in range(count)))
    imgpack.open(root)
    tracemalloc.start()
    dataset = imgpack.open(root, labels=table, label_separator=" ")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count * width  # a quarter of float32
    assert np.flatnonzero(dataset[3].label).tolist() == [3, width - 4]
    imgpack.pack(dataset.subset(range(500)), tmp_path / "pack", "hdf5")  # its index takes two pieces
    assert np.array_equal(imgpack.open(tmp_path / "pack").labels, dataset.labels[:500])
    assert np.shares_memory(dataset.labels, dataset.labels) and len(pickle.dumps(dataset)) < count * width
    assert len(dataset.filter(classes=["7", "9990"])) == 2
