"""Masks, pairs and captions: beside the images, or in another tool's files."""

import io
import json
import tarfile

import h5py
import numpy as np
import pytest
from PIL import Image

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack import augment as A
from imgpack.dataset import view_of
from tests.support import cli, encoded, peer, picture, python, shapes, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
IMAGE, NUMBERS = encoded(picture(0, 24, 20)), np.random.default_rng(0).integers(0, 4, (20, 24), np.uint8)
COLOURS = np.array([(0, 0, 0), (128, 64, 128), (0, 0, 192), (7, 7, 7)], np.uint8)


def png(values):
    return encoded(values, "PNG")


def with_palette(values, palette, **settings):
    image = Image.fromarray(values)
    image.putpalette(palette.tobytes())
    return encoded(image, "PNG", **settings)


MASKS = {
    "grey.png": (png(NUMBERS), NUMBERS),
    "palette.png": (with_palette(NUMBERS, COLOURS), NUMBERS),
    "palette-8.png": (with_palette(NUMBERS, np.tile(COLOURS, (64, 1)), transparency=0), NUMBERS),
    "grey-as-rgb.png": (png(np.dstack([NUMBERS] * 3)), NUMBERS),
    "alpha.png": (png(np.dstack([NUMBERS * 0] * 3 + [NUMBERS])), NUMBERS),
    "one-bit.png": (png(NUMBERS > 1), (NUMBERS > 1).astype(np.uint8)),
    "deep.png": (png(NUMBERS * np.uint16(21845)), NUMBERS * np.uint16(21845)),
    "deep.pgm": (encoded(NUMBERS * np.uint16(300), "PPM"), NUMBERS * np.uint16(300)),
    "ids.tif": (encoded(NUMBERS * np.int32(-70000), "TIFF"), NUMBERS * np.int32(-70000)),
    "metres.tif": (encoded(NUMBERS * np.float32(0.3), "TIFF"), NUMBERS * np.float32(0.3)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MASKS)
def test_a_masks_numbers_are_the_files_own_all_the_way(name, tmp_path):
    content, expected = MASKS[name]
    write_files(tmp_path, {"images/a.jpg": IMAGE, f"masks/a.{name.partition('.')[2]}": content})
    dataset = imgpack.open(tmp_path / "images", masks=tmp_path / "masks")
    found = dataset[0].fields["mask"]
    assert found.dtype == expected.dtype and np.array_equal(found, expected)
    (batch,) = imgpack.Loader(dataset, 1, A.Recipe([A.Resize(40)]))
    assert np.array_equal(batch.fields["mask"][0], expected.repeat(2, 0).repeat(2, 1))
    imgpack.pack(dataset, tmp_path / "pack", short_side=10)
    assert np.array_equal(imgpack.open(tmp_path / "pack")[0].fields["mask"], expected[1::2, 1::2])


@pytest.mark.parametrize(
    "table",
    [
        "name,r,g,b\nvoid,0,0,0\nroad 2,128,64,128\ncar,0,0,192\nsky,7,7,7",
        "0 0 0\tvoid\n128 64 128\troad 2\n0 0 192\tcar\n7 7 7\tsky\n",
        "# label:color_rgb:parts:actions\nvoid:0,0,0::\nroad 2:128,64,128::\ncar:0,0,192::\nsky:7,7,7::",
        "id,name,r,g,b\n0,void,0,0,0\n1,road 2,128,64,128\n2,car,0,0,192\n3,sky,7,7,7",
        "0 0 0 0 void\n1 128 64 128 road 2\n2 0 0 192 car\n3 7 7 7 sky",
        '{"void": [0, 0, 0], "road 2": "#804080", "car": [0, 0, 192], "sky": "#070707"}',
    ],
)
def test_masks_in_colour_take_a_table(table, tmp_path):
    files = {"masks/a.png": png(COLOURS[NUMBERS]), "masks/b.png": with_palette(3 - NUMBERS, COLOURS[::-1])}
    files |= {"masks/c.png": png(COLOURS[NUMBERS] + 1), "colours.txt": table.encode()}
    write_files(tmp_path, files | {f"images/{name}.jpg": IMAGE for name in "abc"})
    with pytest.raises(ImgpackError, match=r"masks are in colour. Give --mask-colours"):
        imgpack.open(tmp_path / "images", masks=tmp_path / "masks")
    with pytest.warns(ImgpackWarning, match=r"c\.jpg: its mask cannot be used: its colour #\w{6} is not in the table"):
        imgpack.pack(
            tmp_path / "images", tmp_path / "pack", masks=tmp_path / "masks", mask_colours=tmp_path / "colours.txt"
        )
    dataset = imgpack.open(tmp_path / "pack")
    assert dataset.classes == ["void", "road 2", "car", "sky"]
    assert [sample.fields["mask"].tolist() for sample in dataset] == [NUMBERS.tolist()] * 2
    reordered = imgpack.open(tmp_path / "pack", classes=dataset.classes[::-1])
    assert reordered[0].fields["mask"].tolist() == (3 - NUMBERS).tolist()


def marks(dataset, name="mask"):
    return {sample.key: int(sample.fields[name].max()) for sample in dataset}


def marked(number):
    return png(np.full((20, 24), number, np.uint8))


@pytest.mark.parametrize(
    ("images", "masks", "source", "where"),
    [
        (["i/x/1.jpg", "i/y/1.jpg"], ["m/x/1.png", "m/y/1.png"], "i", "m"),
        (["d/1.a.jpg", "d/1.b.jpg"], ["d/masks/1.a.png", "d/masks/1.b.png"], "d", "d/masks"),
        (["f/1.color.png", "f/2.color.png"], ["f/1.depth.png", "f/2.depth.png"], "f/*.color.png", "f/*.depth.png"),
        (["f/1.jpg", "f/2.jpg"], ["f/1_mask.png", "f/2_mask.png"], "f", "f/*_mask.png"),
        (["l/x/1_l.png", "l/y/z/1_l.png"], ["g/x/1_g.png", "g/y/z/1_g.png"], "l/**/*_l.png", "g/**/*_g.png"),
        (["i/val/1.jpg", "i/val/2.jpg"], ["m/val/1.png", "m/val/2.png", "m/train/1.png"], "i/val", "m"),
    ],
)
def test_masks_are_matched_by_path_or_by_what_the_star_stands_for(images, masks, source, where, tmp_path):
    write_files(tmp_path, dict.fromkeys(images, IMAGE) | {name: marked(n) for n, name in enumerate(masks)})
    assert list(marks(imgpack.open(tmp_path / source, masks=tmp_path / where)).values()) == [0, 1]


def test_nothing_unmatched_goes_unsaid(tmp_path):
    files = {f"images/val/{name}.jpg": IMAGE for name in "abcde"} | {"masks/train/b.png": marked(9)}
    files |= {f"masks/val/{name}": marked(1) for name in ("a.png", "c.png", "c.bmp", "z.png")}
    write_files(tmp_path, files | {"masks/val/d.png": png(NUMBERS[:9]), "masks/val/e.png": marked(1)[:48]})
    with pytest.warns(ImgpackWarning, match=r"1 file \(val/z\.png\) found no image"):
        summary = imgpack.pack(tmp_path / "images/val", tmp_path / "pack", masks=tmp_path / "masks", dry_run=True)
    causes = dict(summary.rejected)
    assert summary.count == 1 and summary.skipped == {"mask files with no image": 2}
    assert "it has no mask" in causes["b.jpg"] and "could be any of" in causes["c.jpg"]
    assert "it is 24 x 9, but the picture is 24 x 20" in causes["d.jpg"] and "cannot be decoded" in causes["e.jpg"]


def test_wrong_places_are_errors(tmp_path):
    write_files(tmp_path, {"images/a.jpg": IMAGE, "masks/z.png": marked(0), "odd/a.png": png(picture(0, 15, 20))})
    cases = [
        ("masks", "masks", "none of its files"),
        ("masks", "absent", "no such folder"),
        ("masks", "images", "patterns"),
    ]
    for option, where, message in (
        *cases,
        ("pairs", "odd", "no whole multiple"),
        ("captions", "masks", "no caption files"),
    ):
        with pytest.raises(ImgpackError, match=message):
            imgpack.open(tmp_path / "images", **{option: tmp_path / where})
    for names in (["Depth"], ["boxes"]):
        with pytest.raises(ImgpackError, match=r"called 'Depth'|'boxes' is taken"):
            imgpack.open(tmp_path / "images", masks=dict.fromkeys(names, tmp_path / "masks"))


def test_class_folders_keep_their_labels_and_masks_get_checksums_from_an_index(tmp_path):
    write_files(
        tmp_path, {"images/cat/1.jpg": IMAGE, "images/dog/2.jpg": IMAGE, "m/1.png": marked(1), "m/2.png": marked(2)}
    )
    assert cli("index", tmp_path / "images", "--masks", tmp_path / "m").count("Indexed 2 images") == 2
    dataset = imgpack.open(tmp_path / "images", masks=tmp_path / "m")
    assert dataset.labels.tolist() == [0, 1] and marks(dataset) == {"cat/1.jpg": 1, "dog/2.jpg": 2}
    write_files(tmp_path, {"m/2.png": marked(3)})
    with pytest.raises(imgpack.DamagedError, match=r"2\.png.*checksum"):
        dataset[1]


CAPTIONS = {
    "metadata.jsonl": '{"file_name": "a.jpg", "text": ["one, \\"two\\"", "é"]}\n{"file_name": "b.jpg", "text": "007"}',
    "captions.txt": 'image,caption\na.jpg,"one, ""two"""\nb.jpg,007\na.jpg,é',
    "pairs.tsv": 'a\t"one, ""two"""\na\té\nb\t007',
    "pandas.csv": 'id,text\na,"[\'one, ""two""\', \'é\']"\nb,007',
    "map.json": '{"a.jpg": ["one, \\"two\\"", "é"], "b.jpg": "007"}',
}


@pytest.mark.parametrize("name", [*CAPTIONS, "images"])
def test_captions_come_from_a_table_or_from_text_files(name, tmp_path):
    files = {"images/a.txt": '\ufeffone, "two"\r\n\r\né\r\n', "images/b.txt": "007", **CAPTIONS}
    write_files(
        tmp_path, {key: text.encode() for key, text in files.items()} | {f"images/{x}.jpg": IMAGE for x in "abc"}
    )
    with pytest.warns(ImgpackWarning, match=r"'c\.jpg': it has no caption"):
        dataset = imgpack.open(tmp_path / "images", captions=tmp_path / name)
    assert [sample.fields["caption"] for sample in dataset] == [['one, "two"', "é"], ["007"]]


def test_several_columns_of_captions_are_chosen_by_name(tmp_path):
    write_files(tmp_path, {"images/a.jpg": IMAGE, "t.csv": b"id,short,long\na,x,y z"})
    assert "--captions COLUMN=" in cli("info", tmp_path / "images", "--captions", tmp_path / "t.csv", status=1)
    cli(
        "pack", tmp_path / "images", tmp_path / "pack", *(f"--captions={x}={tmp_path}/t.csv" for x in ("long", "short"))
    )
    assert dict(imgpack.open(tmp_path / "pack")[0].fields) == {"long": ["y z"], "short": ["x"]}


def test_real_pairs_masks_and_captions(data):
    pairs = imgpack.open(data / "set14/*_HR.png", pairs=data / "set14/*_LR.png")
    assert [x.fields["pair"].shape[0] * 4 for x in pairs] == [x.decode().shape[0] for x in pairs] and len(pairs) == 14
    for images, masks in (("camvid/val", "camvid/valannot"), ("voc-masks/JPEGImages", "voc-masks/SegmentationObject")):
        files = sorted((data / masks).iterdir())
        for sample, file in zip(imgpack.open(data / images, masks=data / masks), files, strict=True):
            assert np.array_equal(sample.fields["mask"], Image.open(file))
    captions = imgpack.open(data / "captions", captions=data / "captions/metadata.jsonl")
    assert len(captions) == 40 and captions[0].fields["caption"][0].startswith("mclm style, dense")


def foreign_rows():
    for seed in (0, 5, 2, 7):
        mask, objects = shapes.paint(seed)
        boxes = [[left, top, right - left, bottom - top] for _, (left, top, right, bottom) in objects]
        found = {"bbox": boxes, "category": [label for label, _ in objects]}
        yield {"image": encoded(shapes.COLOURS[mask]), "mask": png(mask), "objects": found, "text": f"picture {seed}"}


def check_foreign(dataset, classes=shapes.CLASSES):
    for sample, seed in zip(dataset, (0, 5, 2, 7), strict=True):
        (mask, objects), fields = shapes.paint(seed), sample.fields
        assert np.allclose(fields["boxes"], np.reshape([box for _, box in objects], (-1, 4)), atol=1e-3)
        assert [dataset.classes[n] for n in fields["labels"]] == [classes[label] for label, _ in objects]
        assert np.array_equal(fields["mask"], mask) and fields["caption"] == [f"picture {seed}"]
    assert not view_of(dataset).reading.left_out and len(list(imgpack.Loader(dataset, 2, A.detection(32)))) == 2


def test_fields_of_a_parquet_file_that_datasets_wrote(tmp_path):
    datasets = peer("datasets")
    objects = {"bbox": datasets.List(datasets.List(datasets.Value("float32")))}
    objects["category"] = datasets.List(datasets.ClassLabel(names=shapes.CLASSES))
    kinds = {"image": datasets.Image(), "mask": datasets.Image(), "objects": objects, "text": datasets.Value("string")}
    datasets.Dataset.from_list(list(foreign_rows()), datasets.Features(kinds)).to_parquet(
        file := tmp_path / "x.parquet"
    )
    with pytest.warns(ImgpackWarning) as said:
        assert imgpack.open(file).fields == []
    assert "--masks" in str(said[0].message) and "--annotations objects" in str(said[1].message)
    options = {"annotations": "objects", "masks": "mask", "captions": "text"}
    check_foreign(imgpack.open(file, **options))
    imgpack.pack(file, tmp_path / "pack", **options)
    check_foreign(imgpack.open(tmp_path / "pack"))
    objects["category"] = datasets.List(datasets.ClassLabel(names=shapes.CLASSES[::-1]))
    datasets.Dataset.from_list(list(foreign_rows()), datasets.Features(kinds)).to_parquet(tmp_path / "y.parquet")
    with pytest.raises(ImgpackError, match=r"y\.parquet: its classes are not those of"):
        imgpack.open(tmp_path / "*.parquet", **options)


def test_fields_of_a_webdataset_shard(tmp_path):
    with tarfile.open(file := tmp_path / "x.tar", "w") as archive:
        for number, row in enumerate(foreign_rows()):
            members = {"jpg": row["image"], "seg.png": row["mask"], "txt": row["text"].encode()}
            for suffix, content in (members | {"json": json.dumps(row["objects"]).encode()}).items():
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    check_foreign(imgpack.open(file, annotations="json", masks="seg.png", captions="txt"), "012")


WRITE_TFRECORD = """
import sys, numpy as np, tensorflow as tf
from tests.readers.test_companions import foreign_rows, shapes, Image, io
def feature(kind, values):
    return tf.train.Feature(**{kind.lower() + "_list": getattr(tf.train, kind + "List")(value=values)})
with tf.io.TFRecordWriter(sys.argv[1]) as writer:
    for row in foreign_rows():
        size, labels = Image.open(io.BytesIO(row["mask"])).size, row["objects"]["category"]
        x, y, w, h = (np.reshape(row["objects"]["bbox"], (-1, 4)) / (size * 2)).T
        edges = dict(xmin=x, ymin=y, xmax=x + w, ymax=y + h)
        features = {f"object/bbox/{edge}": feature("Float", values) for edge, values in edges.items()}
        features["object/class/label"] = feature("Int64", [n + 1 for n in labels])
        features["object/class/text"] = feature("Bytes", [shapes.CLASSES[n].encode() for n in labels])
        texts = {"encoded": row["image"], "segmentation/class/encoded": row["mask"], "caption": row["text"].encode()}
        features |= {name: feature("Bytes", [value]) for name, value in texts.items()}
        features = tf.train.Features(feature={"image/" + name: value for name, value in features.items()})
        writer.write(tf.train.Example(features=features).SerializeToString())
"""


@pytest.mark.slow
def test_fields_of_the_object_detection_apis_records(tmp_path):
    python(WRITE_TFRECORD, file := tmp_path / "x.tfrecord")
    options = {"annotations": "image/object", "masks": "image/segmentation/class/encoded", "captions": "image/caption"}
    check_foreign(dataset := imgpack.open(file, **options))
    assert dataset.category_ids == [1, 2, 3]


def test_masks_in_an_hdf5_array(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["images"], file["seg"] = [picture(n, 24, 20) for n in range(5)], [NUMBERS + n for n in range(5)]
    dataset = imgpack.open(tmp_path / "x.h5", masks="seg")
    assert np.array_equal(next(iter(imgpack.Loader(dataset, 5))).fields["mask"], [NUMBERS + n for n in range(5)])
