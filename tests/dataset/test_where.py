import json

import pyarrow.compute as pc
import pytest

import imgpack
from imgpack.dataset import spill
from imgpack.dataset.source import Source
from imgpack.errors import OptionError
from tests.support import encoded, picture
from tests.support.foreign import write_tar

COUNT = 12
F = pc.field


def extras_of(n):
    extras = {"similarity": None if n == 5 else n / 10, "width": 1000 + n, "exif": {"iso": 100 * n}}
    extras |= {"whole at first": n if n < 8 else n + 0.5, "mixed": n if n < 8 else "many", "never": None}
    return {} if n == 6 else extras | ({"late": f"\udcff{n}"} if n >= 9 else {})


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(spill, "PIECE_ROWS", 4)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    root, members = tmp_path_factory.mktemp("where"), {}
    for n in range(COUNT):
        members[f"{n:02d}.jpg"] = encoded(picture(n, 20 + n, 16))
        members[f"{n:02d}.json"] = json.dumps(extras_of(n)).encode()
        members |= {f"{n:02d}.cls": b"%d" % (n % 3), f"{n:02d}.txt": b"a dog" if n % 2 else b"a cat"}
    write_tar(root / "a.tar", members.items())
    tar = imgpack.open(root / "a.tar", captions="txt")
    imgpack.pack(tar, root / "pack")
    pack = imgpack.open(root / "pack")
    return {"tar": tar, "pack": pack, "join": imgpack.open([pack.subset(range(5)), tar.subset(range(5, COUNT))])}


def numbers(dataset):
    return [int(sample.key[:2]) for sample in dataset]


@pytest.mark.parametrize("source", ["tar", "pack", "join"])
@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (F("similarity") > 0.3, [4, 7, 8, 9, 10, 11]),
        (~(F("similarity") > 0.3), [0, 1, 2, 3]),
        (F("similarity").is_null(), [5, 6]),
        ((F("width") >= 30) & (F("height") == 16) & (F("size") > 0), [10, 11]),
        (F("extras", "width") < 1002, [0, 1]),
        (F("exif", "iso") == 900, [9]),
        (pc.match_substring(F("caption"), "dog") & (F("label") == 0), [3, 9]),
        (pc.starts_with(F("key"), "1"), [10, 11]),
        (pc.ends_with(F("late"), "10"), [10]),
        (F("late").is_null() & (F("label") == 2), [2, 5, 8]),
        (F("whole at first") / 2 == 1.5, [3]),
        (F("never") > 1, []),
    ],
)
def test_it_keeps_the_samples_for_which_the_expression_is_true(sources, source, where, expected):
    assert numbers(sources[source].filter(where=where)) == expected


def test_it_combines_with_classes_and_subsets(sources):
    backwards = sources["pack"].subset(range(COUNT)[::-1])
    part = backwards.filter(where=(F("similarity") > 0.3) & (F("label") > 0), classes=[2, 0], relabel=True)
    assert (numbers(part), part.labels.tolist(), part.classes) == ([11, 8], [0, 0], ["2", "0"])
    assert len(backwards.subset([]).filter(where=F("similarity") > 0)) == 0


def test_extras_are_read_only_if_one_is_named_and_in_pieces(sources, monkeypatch):
    asked, read = [], Source.extras_texts
    monkeypatch.setattr(Source, "extras_texts", lambda self, rows: asked.append(len(rows)) or read(self, rows))
    sources["pack"].filter(where=(F("width") > 1) & (F("caption") != "similarity"))
    assert asked == []
    sources["pack"].filter(where=F("similarity") > 0)
    assert asked == [4, 4, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": F("simlarity") > 0}, "no column 'simlarity'.*'caption', 'similarity'"),
        ({"where": F("caption") > 0}, "cannot be applied.*caption is large_string"),
        ({"where": F("size")}, "must give true or false"),
        ({"where": F("mixed") > 0}, "'mixed' do not fit one Arrow type"),
        ({"where": F(0) > 0}, "by its name"),
        ({"where": "similarity > 0"}, "expected an Arrow expression"),
        ({"where": F("size") > 0, "relabel": True}, "relabel goes with classes"),
        ({}, "Give classes, where or both"),
    ],
)
def test_what_cannot_be_applied_is_named(sources, options, message):
    with pytest.raises(OptionError, match=message):
        sources["pack"].filter(**options)
