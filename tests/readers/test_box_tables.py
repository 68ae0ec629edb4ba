"""Tables of boxes and captions follow the rules of label tables, and heed their own evidence."""

import gc
import json
import shutil
import tempfile

import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import encoded, picture, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

IMAGE = encoded(picture(0, 100, 50))
CORNERS = "file,class,xmin,ymin,xmax,ymax\n"
BOX = [10, 5, 30, 25]


@pytest.fixture
def opened(tmp_path):
    """Opens three images, or `names`, with a table."""

    def with_table(text, option="annotations", names=("a.jpg", "b.jpg", "c.jpg"), file="t.csv", **options):
        write_files(tmp_path, {f"images/{name}": IMAGE for name in names} | {file: text.encode()})
        return imgpack.open(tmp_path / "images", **{option: tmp_path / file}, **options)

    return with_table


def of_classes(*classes):
    return CORNERS + "".join(f"{name}.jpg,{each},10,5,30,25\n" for name, each in zip("abc", classes, strict=True))


def names(dataset):
    return [dataset.classes[label] for sample in dataset for label in sample.fields["labels"]]


def boxes(dataset):
    return dataset[0].fields["boxes"].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.1", "1.10", "1.2"], {}, ["1.1", "1.10", "1.2"]),
        (["007", "7", "1e3"], {}, ["007", "7", "1e3"]),
        (["1", "2", "A"], {}, ["1", "2", "A"]),
        (["1.0", "2.0", "2"], {}, ["1", "2", "2"]),
        (["1", "2", "3"], {"label_base": 1}, ["0", "1", "2"]),
        (["1", "2", "2"], {"label_base": 1, "classes": ["cat", "dog"]}, ["cat", "dog", "dog"]),
        (["01", "02", "2"], {"label_type": "class"}, ["1", "2", "2"]),
        (["4001234567", "-1", "5"], {"label_type": "name"}, ["4001234567", "-1", "5"]),
        (["café", "cafe\u0301", "x"], {}, ["café", "café", "x"]),
    ],
)
def test_the_classes_of_boxes_follow_the_rules_for_labels(opened, cells, options, expected):
    assert names(opened(of_classes(*cells), **options)) == expected


def test_doubtful_classes_of_boxes_are_named(opened):
    with pytest.warns(ImgpackWarning, match="'Car' and 'car' look alike"):
        opened(of_classes("car", "Car", "bus"))
    with pytest.warns(ImgpackWarning, match="'NA' becomes a class"):
        opened(of_classes("car", "NA", "bus"))
    with pytest.warns(ImgpackWarning, match=r"'b\.jpg'.*has no class"):
        assert names(opened(of_classes("1", "NA", "2"))) == ["1", "2"]
    with pytest.raises(ImgpackError, match="--label-type name"):
        opened(of_classes("4001234567", "1", "2"))
    with pytest.raises(ImgpackError, match="Drop --label-type number"):
        opened(of_classes("1", "2", "3"), label_type="number")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\na.jpg;100;50;10;5;30;25;1", {}),
        ("file,class,xmin,ymin,xmax,ymax,width,height\na.jpg,1,10,5,30,25,20,20", {}),
        ("file,class,width,height,bbox_x,bbox_y,bbox_width,bbox_height\na.jpg,1,100,50,10,5,20,20", {}),
        ("file;class;x;y;w;h\na.jpg;1;10,000;5;20,0;20", {}),
        ('file,class,x,y,w,h\na.jpg,1,"10,0",5,20,20', {"decimal": ","}),
        ("a.jpg 1 0.2 0.3 0.2 0.4", {"box_format": "cxcywh"}),
        ("file_name,objects\na.jpg,\"{'bbox': [[10, 5, 20, 20]], 'categories': [1]}\"", {}),
        ("id,annotations\na,\"[{'x': 10, 'y': 5, 'width': 20, 'height': 20, 'label': 1}]\"\nb,[]", {}),
        (json.dumps({"file_name": "a.jpg", "objects": [{"bbox": [10, 5, 20, 20], "category": 1}]}), {}),
    ],
)
def test_tables_as_tools_write_them_give_the_box(opened, text, options):
    dataset = opened(text, **options)
    assert boxes(dataset) == [pytest.approx(BOX)] and names(dataset) == ["1"]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ('file,class,x,y,w,h\na.jpg,1,"10,5",5,20,20', "line 2: '10,5' in column 'x'.*--decimal"),
        ("file;class;xmin;ymin;xmax;ymax\na.jpg;1;1.200;950;1.300;990", "'1.200'.*--decimal"),
        ("file,class,bbox,area\na.jpg,1,10 5 30 25,400", "areas are those of two corners. Give --box-format xyxy"),
        ("file,class,bbox\na.jpg,1,60 30 90 45", "Give --box-format xyxy"),
        ('file,objects\na.jpg,"[[10, 5, 20, 20]]"', "none of 'objects' holds boxes"),
        ("file,objects\na.jpg,\"{'bbox': [1, 1, 9, 9]}\"\nb.jpg,[[1]]", "line 3: in column 'objects'"),
        ("file,objects\na.jpg,\"{'bbox': array([1])}\"", "line 2: in column 'objects'"),
    ],
)
def test_a_table_that_speaks_against_its_reading_is_refused_with_the_option(opened, text, remedy):
    with pytest.raises(ImgpackError, match=remedy):
        opened(text)


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("file,class,x,y,w,h\na.jpg,1,0.8,0.8,0.4,0.4", "cxcywh"),
        ("file,class,x,y,w,h\na.jpg,1,60,30,100,50", "xyxy"),
        (CORNERS + "a.jpg,1,60,30,40,20", "xywh"),
    ],
)
def test_columns_whose_names_mislead_get_a_warning(opened, text, form):
    with pytest.warns(ImgpackWarning) as said:
        opened(text)
    assert f"--box-format {form}" in str(said[0].message)
    assert boxes(opened(text, box_format=form)) == [pytest.approx([60, 30, 100, 50])]


def test_a_table_for_one_split_is_noticed(opened, tmp_path):
    files = [f"{number}x.jpg" for number in range(20)]
    rows = [f"{name},cat,10,5,30,25\n" for name in files]
    most, rest = CORNERS + "".join(rows[:14]), CORNERS + "".join(rows[14:])
    assert len(opened(most, names=files, file="one/boxes.csv")) == 20  # some images just have no objects
    for text, file, evidence in [
        (rest, "two/boxes.csv", "most of them"),
        (most, "three/train_boxes.csv", "the split 'train'"),
        (rest, "one/more.csv", "boxes.csv has rows for them"),
    ]:
        with pytest.warns(ImgpackWarning, match=f"no row in .*{evidence}.*--labels"):
            opened(text, names=files, file=file)
    both = [tmp_path / "one/boxes.csv", tmp_path / "one/more.csv"]
    assert names(imgpack.open(tmp_path / "images", annotations=both)) == ["cat"] * 20
    chosen = imgpack.open(tmp_path / "images", annotations=both[1], labels=both[1], label_column="class")
    assert [sample.key for sample in chosen] == files[14:] and names(chosen) == ["cat"] * 6
    blanks = rest + "".join(f"{name},,,,,\n" for name in files[:14])
    assert len(opened(blanks, names=files, file="two/boxes.csv")) == 20


@pytest.mark.parametrize("ids", [["12", "7", "0"], ["12.0", "7.0", "0.0"], ["012.jpg", "7.jpg", "0.jpg"]])
def test_ids_that_lost_their_zeros_are_named_and_then_read(opened, ids):
    files = ["0012.jpg", "0007.jpg", "0000.jpg"]
    text = "label,id\n" + "".join(f"{label},{cell}\n" for label, cell in zip((7, 0, 1), ids, strict=True))
    with pytest.raises(ImgpackError, match=r"'0012\.jpg'.*leading zeros.*--id-column 'id'"):
        opened(text, "labels", files)
    dataset = opened(text, "labels", files, id_column="id")
    assert {sample.key: sample.label for sample in dataset} == dict(zip(files, (7, 0, 1), strict=True))


def test_zeros_that_only_some_ids_lost_are_named(opened):
    files, text = ["100.jpg", "099.jpg"], CORNERS + "100,cat,10,5,30,25\n99,dog,10,5,30,25\n"
    with pytest.warns(ImgpackWarning) as said:
        opened(text, names=files)
    assert "'99' name no image" in str(said[0].message)
    assert names(opened(text, names=files, id_column="file")) == ["dog", "cat"]


def test_an_id_that_fits_several_images_is_a_path_from_its_table(opened):
    text = CORNERS + "a.jpg,cat,10,5,30,25\n"
    dataset = opened(text, names=["x/a.jpg", "y/a.jpg"], file="images/y/boxes.csv")
    assert [len(sample.fields["boxes"]) for sample in dataset] == [0, 1]


CAPTIONS = ['" Slow " is painted , twice .', 'He said "hi"', '"Stop']


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"a.jpg#{n}\t{caption}\n" for n, caption in enumerate(CAPTIONS)),
        "image_name| comment_number| comment\n" + "".join(f"a.jpg| {n}| {x}\n" for n, x in enumerate(CAPTIONS)),
        "".join(f"a.jpg#{n} {caption}\n" for n, caption in enumerate(CAPTIONS)),
        "image,caption\n" + "".join('a.jpg,"{}" \n'.format(caption.replace('"', '""')) for caption in CAPTIONS),
        "image,caption\n" + "".join(f"a.jpg,{json.dumps(caption)}\n" for caption in CAPTIONS),
    ],
)
def test_captions_keep_their_quotes(opened, text):
    assert opened(text, "captions", ["a.jpg"])[0].fields["caption"] == CAPTIONS


def test_an_unclosed_quote_swallows_no_rows(opened):
    with pytest.raises(ImgpackError, match="line 2: it has an unclosed quote"):
        opened('file,caption\na.jpg,"one\nb.jpg,two\nc.jpg,three\n', "captions")
    with pytest.raises(ImgpackError, match=r"line 2: .*close every quote"):
        opened('n,file,caption\n1,a.jpg,"one\n2,b.jpg,two"\n3,c.jpg,three\n', "captions", id_column="file")


def test_odd_cells_give_no_traceback(opened):
    assert opened("file,caption\na.jpg,[{[]}]\n", "captions", ["a.jpg"])[0].fields["caption"] == ["[{[]}]"]
    assert boxes(opened("file,objects\na.jpg,\"{'bbox': [(10, 5, 20, 20)], 1.5: [1]}\"")) == [BOX]
    for cell in ("[" * 5000 + "]" * 5000, "[[1, 2], {[]}]", "1234", "[[]]", "[1e999, 1, 1, 1]"):
        with pytest.warns(ImgpackWarning, match="left out"):
            assert len(opened(f'file,bbox,label\na.jpg,"{cell}",x\nb.jpg,10 5 20 20,x\n')) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_tables_are_read_inside_the_archive_that_holds_the_images(kind, tmp_path, monkeypatch):
    files = {"set/classes.csv": b"train/a.jpg,cat\nval/a.jpg,dog\n"}
    for split, name in (("train", "cat"), ("val", "dog")):
        files[f"set/{split}/a.jpg"] = encoded(picture(len(split), 100, 50))
        files[f"set/{split}/boxes.csv"] = f"{CORNERS}a.jpg,{name},10,5,30,25".encode()
        files[f"set/{split}/own.csv"] = f"file,label\na.jpg,{name}".encode()
    archive = shutil.make_archive(tmp_path / "all", kind, write_files(tmp_path / "unpacked", files))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    for table in ("classes.csv", "own.csv", f"{archive}/set/classes.csv"):
        imgpack.pack(archive, tmp_path / "pack", labels=table, classes=["cat", "dog"], overwrite=True)
        assert [imgpack.open(tmp_path / "pack" / split)[0].label for split in ("train", "val")] == [0, 1]
    imgpack.pack(archive, tmp_path / "pack", annotations="boxes.csv", overwrite=True)
    assert names(imgpack.open(tmp_path / "pack/val")) == ["dog"]
    with pytest.raises(ImgpackError, match="no such label file"):
        imgpack.open(archive, labels="../../../classes.csv")
    gc.collect()
    assert not list((tmp_path / "temporary").rglob("*.csv"))


def test_a_pattern_joins_the_tables_that_lie_among_their_images(tmp_path):
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
    for number in (3, 5):
        table = f"{header}a.jpg;100;50;10;5;30;25;{number}\n".encode()
        write_files(tmp_path, {f"{number}/a.jpg": IMAGE, f"{number}/GT-{number}.csv": table})
    pattern = str(tmp_path / "*/GT-*.csv")
    assert imgpack.open(tmp_path, labels=pattern).labels.tolist() == [3, 5]
    dataset = imgpack.open(tmp_path, annotations=pattern)
    assert names(dataset) == ["3", "5"] and boxes(dataset) == [BOX]


def test_caption_files_may_end_in_caption(tmp_path):
    write_files(tmp_path, {"10_pot/a.jpg": IMAGE, "10_pot/a.caption": b"a pot, on a table"})
    pattern = str(tmp_path / "**/*.caption")
    for where in (tmp_path, pattern):
        assert imgpack.open(tmp_path, captions=where, no_labels=True)[0].fields["caption"] == ["a pot, on a table"]
    write_files(tmp_path, {"10_pot/a.txt": b"tags"})
    with pytest.warns(ImgpackWarning, match=r"only its \.txt files are read.*\*\.caption"):
        assert imgpack.open(tmp_path, captions=tmp_path, no_labels=True)[0].fields["caption"] == ["tags"]
    assert imgpack.open(tmp_path, captions=pattern, no_labels=True)[0].fields["caption"] == ["a pot, on a table"]


def test_a_column_that_a_field_hides_is_named(opened, tmp_path):
    imgpack.pack(opened("file,caption\na.jpg,old", "captions", ["a.jpg"]), tmp_path / "pack")
    write_files(tmp_path, {"new.csv": b"file,Caption,site\na.jpg,new,north"})
    with pytest.warns(ImgpackWarning, match="'Caption' only joins the extras"):
        imgpack.edit(tmp_path / "pack", add_columns=tmp_path / "new.csv")
