"""Label tables as people really save them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import augment as A
from tests.support import cli, contents, write_files

CLEAN = "file,label\nb/2.jpg,dog\na/1.jpg,cat\nb/x y.jpg,cat\n"
EXPECTED = [("b/2.jpg", "dog"), ("a/1.jpg", "cat"), ("b/x y.jpg", "cat")]


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("images"), dict.fromkeys(key for key, _ in EXPECTED))


@pytest.fixture
def labelled(images, tmp_path):
    def open_with(content, name="labels.csv", source=images, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return imgpack.open(source, labels=tmp_path / name, **options)

    return open_with


def with_values(header, *values):
    return "\n".join([header, *(f"{key}{header[4]}{value}" for (key, _), value in zip(EXPECTED, values, strict=True))])


FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "titles": "My export,\nMade on, Monday\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,\n\n"),
    "header case": CLEAN.replace("file,label", "File Name,LABEL"),
    "unknown header": CLEAN.replace("file,label", "photo,animal"),
    "no header": CLEAN.replace("file,label\n", ""),
    "backslashes": CLEAN.replace("/", "\\"),
    "quotes": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "longer paths": CLEAN.replace("\nb/", "\nC:\\data\\b/").replace("\na/", "\n./a/"),
    "kaggle ids": "id,breed\n2,dog\n1,cat\nx y,cat\n",
    "pandas index": ",file,label\n0,b/2.jpg,dog\n1,a/1.jpg,cat\n2,b/x y.jpg,cat\n",
    "repeated row": CLEAN + "a/1.jpg,cat\n",
    "list": "b/2.jpg dog\na/1.jpg   cat\nb/x y.jpg cat\n",
    "one-hot": "filename, cat, dog\nb/2.jpg, 0, 1\na/1.jpg, 1, 0\nb/x y.jpg, 1, 0\n",
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(labelled, form):
    dataset = labelled(FORMS[form])
    assert [(s.key, dataset.classes[s.label], s.extras) for s in dataset] == [(*pair, {}) for pair in EXPECTED]
    assert dataset.classes == ["cat", "dog"]


def test_json_lines_and_parquet(labelled):
    rows = [{"file_name": key, "label": name, "box": [n, 2]} for n, (key, name) in enumerate(EXPECTED)]
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    for content, name in (
        ("\n".join(map(json.dumps, rows)), "metadata.jsonl"),
        (parquet.getvalue().to_pybytes(), "t.parquet"),
    ):
        assert [(s.label, s.extras) for s in labelled(content, name)] == [
            (n, {"box": [i, 2]}) for i, n in enumerate((1, 0, 0))
        ]


def test_integer_labels_keep_their_values(labelled):
    dataset = labelled(with_values("file,label", 10, 2, 7))
    assert (dataset.labels.tolist(), dataset.classes[10]) == ([10, 2, 7], "10")
    assert labelled(with_values("file,label", "10.0", "2.0", "7.0")).classes == dataset.classes
    assert labelled(with_values("file,age", "10.0", "2.0", "7.0")).labels.dtype == float
    named = labelled(with_values("file,label", 2, 0, 2), classes=["x", "y", "z"])
    assert (named.labels.tolist(), named.classes) == ([2, 0, 2], ["x", "y", "z"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "options", "labels", "classes"),
    [
        (with_values("file;score", "1,5", "-2", "0,25"), {}, [1.5, -2, 0.25], []),
        (
            with_values("file,x,y", "1.5,2", "3,4", "5,6"),
            {"label_column": "y,x"},
            [[2, 1.5], [4, 3], [6, 5]],
            ["y", "x"],
        ),
        (with_values("file,a,b", "1,1", "0,0", "0,1"), {}, [[1, 1], [0, 0], [0, 1]], ["a", "b"]),
        (with_values("file,tags", "b a", "a", "b"), {"label_separator": " "}, [[1, 1], [1, 0], [0, 1]], ["a", "b"]),
    ],
)
def test_float_and_multi_label_targets_reach_the_batch(labelled, tmp_path, format, content, options, labels, classes):
    imgpack.pack(labelled(content, **options), tmp_path / "pack", format)
    dataset = imgpack.open(tmp_path / "pack")
    batch = next(iter(imgpack.Loader(dataset, 3, A.evaluation(8))))
    assert (batch.labels.tolist(), str(batch.labels.dtype), dataset.classes) == (labels, "torch.float32", classes)


@pytest.mark.slow
def test_other_columns_travel_as_extras(labelled, tmp_path, format):
    source = labelled(with_values("file,label,fold,zip,note", "a,0,007,=1+1", "b,1,100,", "a,0,200,é"))
    imgpack.pack(source, tmp_path / "pack", format)
    dataset = imgpack.open(tmp_path / "pack")
    assert contents(dataset) == contents(source)
    assert dataset.table["extras"][0].as_py() == {"fold": 0, "zip": "007", "note": "=1+1"}
    assert next(iter(imgpack.Loader(dataset, 3))).extras["fold"] == [0, 1, 0]


def test_a_pack_is_relabelled_without_a_rewrite(labelled, images, tmp_path):
    imgpack.pack(images, tmp_path / "pack")
    assert contents(labelled(CLEAN, source=tmp_path / "pack")) == contents(labelled(CLEAN))


@pytest.mark.filterwarnings("ignore:.*so those are no classes")
def test_rows_and_images_that_do_not_pair_up_are_rejections(tmp_path):
    write_files(
        tmp_path / "src", dict.fromkeys(["ok.jpg", "twice.jpg", "blank.jpg", "no-row.jpg", "both.jpg", "both.png"])
    )
    (tmp_path / "t.csv").write_text("id,label\ngone,a\nok,a\ntwice,a\ntwice,b\nblank,\nboth,a\n")
    with pytest.warns(imgpack.ImgpackWarning, match="7 left out"):
        summary = imgpack.pack(tmp_path / "src", tmp_path / "dst", labels=tmp_path / "t.csv")
    causes = dict(summary.rejected)
    assert summary.count == 1 and causes["gone"] == "line 2 of t.csv has no image"
    assert causes["twice.jpg"] == "lines 4 and 5 of t.csv give it different labels"
    assert "no row" in causes["no-row.jpg"] and "missing" in causes["blank.jpg"] and "could be" in causes["both"]


def test_each_split_may_have_its_own_table(tmp_path):
    files = {"train/1.jpg": None, "train/2.jpg": None, "valid/1.jpg": None}
    tables = {
        "train/_classes.csv": b"filename, ant, bee\n1.jpg, 1, 0\n2.jpg, 0, 1\n",
        "valid/_classes.csv": b"filename, bee\n1.jpg, 1\n",
    }
    cli("pack", write_files(tmp_path / "src", files | tables), tmp_path / "dst", "--labels", "_classes.csv")
    assert [imgpack.open(tmp_path / "dst" / split).labels.tolist() for split in ("train", "val")] == [[0, 1], [1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_values("file,kind,site", "a,x", "b,y", "a,z"), "'kind', 'site' could each be the label.*--label-column"),
        ("left,right,label\n1,2,a\n2,1,b\n", "'left', 'right' could each name the image.*--id-column"),
        (with_values("file;price", "1,234", "2,500", "3"), "line 2: '1,234'"),
        (with_values("file,label", 1, "2x", 3), "line 3: '2x'"),
        (with_values("file,label", "a", "b,c", "d"), "line 3: the cells do not fit"),
        (with_values("file,label", '"a', "b", "c"), "close every quote"),
        ("file,label\nother.jpg,a\n", "no row pairs"),
        ("", "no row pairs"),
    ],
)
def test_ambiguity_is_named(labelled, content, message):
    with pytest.raises(imgpack.ImgpackError, match=message):
        labelled(content)


def test_names_that_look_alike(labelled):
    assert labelled(with_values("file,label", "\xe9", "e\u0301", "b")).labels.tolist() == [1, 1, 0]
    with pytest.warns(imgpack.ImgpackWarning, match=r"'Cat\.' and 'cat' look alike"):
        labelled(with_values("file,label", "cat", "Cat.", "dog"))


def test_column_options_settle_ambiguity(labelled):
    dataset = labelled("left,right,kind,site\n1,2,a,x\n2,1,b,y\nx y,x y,a,z\n", id_column="Right", label_column="site")
    assert [(sample.key, sample.label) for sample in dataset] == [("b/2.jpg", 0), ("a/1.jpg", 1), ("b/x y.jpg", 2)]
