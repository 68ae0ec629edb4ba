"""pixels="native": every kind of file gives its own bands and numbers, through every format."""

import io
import json
import pickle
import shutil
import subprocess
import sys
import warnings

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image

import imgpack
from imgpack import augment as A
from imgpack.options import FORMATS
from tests.support import cli, encoded, native, peer, picture, write_files
from tests.support.foreign import write_examples
from tests.support.native import TYPES, scene, write_scenes, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore:.*(MONOCHROME1|no data):imgpack.ImgpackWarning")


def same(found, expected):
    np.testing.assert_array_equal(found, np.atleast_3d(expected), strict=True)


def loaded(dataset, *steps, **options):
    """Height x width x bands of each."""
    loader = imgpack.Loader(dataset, 1, A.Recipe(steps), output="numpy", **options)
    return [batch.images[0].transpose(1, 2, 0).copy() for batch in loader]


def check(dataset, expected):
    for sample, image, pixels in zip(dataset, loaded(dataset), expected, strict=True):
        same(sample.decode(), pixels)
        same(image, pixels.astype(np.float32))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("count", [1, 2, 3, 13])
def test_tiffs_of_every_layout_and_npy_files(tmp_path, dtype, count):
    pixels = scene(1, count, dtype=dtype)
    forms = [{}, {"planar": True, "rowsperstrip": 7}, {"tile": (16, 32), "compression": "lzw", "predictor": True}]
    forms += [{"planar": True, "tile": (32, 16), "compression": "zstd"}, {"byteorder": ">", "compression": "packbits"}]
    for number, form in enumerate(forms):
        write_tiff(tmp_path / f"{number}.tif", pixels, **form)
    np.save(tmp_path / "first.npy", pixels.transpose(2, 0, 1))
    np.save(tmp_path / "last.npy", np.asfortranarray(pixels).astype(pixels.dtype.newbyteorder(">")))
    dataset = imgpack.open(tmp_path, pixels="native")
    check(dataset, [pixels] * 7)
    for image in loaded(dataset, A.CenterCrop((20, 30)), A.RandomHorizontalFlip(1), bands=[count - 1, 0]):
        same(image, pixels[10:30, 13:43][:, ::-1][..., [count - 1, 0]].astype(np.float32))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_pngs(tmp_path, dtype, count):
    pixels = scene(2, count, dtype=dtype)
    (tmp_path / "a.png").write_bytes(peer("imagecodecs").png_encode(np.squeeze(pixels)))
    check(imgpack.open(tmp_path, pixels="native"), [pixels])


@pytest.mark.slow
@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_files_come_upright_as_in_rgb(tmp_path, orientation):
    files = {f"a.{kind.lower()}": encoded(picture(0), kind, orientation) for kind in ("JPEG", "PNG", "TIFF")}
    write_files(tmp_path / "files", files)
    imgpack.pack(tmp_path / "files", tmp_path / "pack", pixels="native")
    for source in ("files", "pack"):
        check(imgpack.open(tmp_path / source, pixels="native"), [x.decode() for x in imgpack.open(tmp_path / "files")])


def test_a_grey_jpeg_has_one_band_and_a_palette_gives_its_colours(tmp_path):
    grey, palette = Image.fromarray(picture(0)).convert("L"), Image.fromarray(picture(0)).quantize(9)
    write_files(tmp_path, {"grey/a.jpg": encoded(grey), "palette/a.png": encoded(palette, "PNG")})
    check(imgpack.open(tmp_path / "grey", pixels="native"), [np.asarray(Image.open(tmp_path / "grey/a.jpg"))])
    check(imgpack.open(tmp_path / "palette", pixels="native"), [np.asarray(palette.convert("RGB"))])


def test_pages_are_bands_only_where_the_file_says_so(tmp_path):
    pixels = scene(0, 5)
    tifffile.imwrite(tmp_path / "channels.tif", pixels.transpose(2, 0, 1), ome=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "volume.tif", pixels.transpose(2, 0, 1))
    np.save(tmp_path / "volume.npy", np.zeros((2, 8, 8, 5)))
    check(imgpack.open(tmp_path / "channels.tif*", pixels="native"), [pixels])
    with pytest.warns(imgpack.ImgpackWarning, match="left out"):
        causes = dict(imgpack.pack(tmp_path, tmp_path.with_suffix(".pack"), pixels="native").rejected)
    assert "several pages" in causes["volume.tif"] and "(2, 8, 8, 5)" in causes["volume.npy"]


@pytest.fixture(scope="module")
def packs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")
    scenes = write_scenes(folder / "scenes")
    for name in FORMATS:
        imgpack.pack(folder / "scenes", folder / name, name, pixels="native", encode="lossless", shuffle=False)
    return folder, scenes


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.filterwarnings("ignore:.*Rewritten when packed")
def test_a_pack_remembers_its_pixels_through_all_upkeep(packs, name, tmp_path):
    folder, scenes = packs
    pack = shutil.copytree(folder / name, tmp_path / "pack")
    assert json.loads((pack / "imgpack.json").read_text())["version"] == 3
    check(pickle.loads(pickle.dumps(imgpack.open(pack))), scenes)
    check(imgpack.open(pack, bands=[4, 1]), [pixels[..., [4, 1]] for pixels in scenes])
    cli("verify", pack, "--source", folder / "scenes")
    imgpack.edit(pack, drop=["a/0.tif"])
    (pack / "imgpack.json").unlink()
    cli("index", pack)
    check(imgpack.open(pack), scenes[1:])
    imgpack.pack(pack, tmp_path / "converted", "hdf5")
    check(imgpack.open(tmp_path / "converted"), scenes[1:])
    unpacked = imgpack.unpack(pack, tmp_path / "unpacked")
    check(imgpack.open(unpacked.source, **unpacked.options), scenes[1:])
    streamed = imgpack.open(pack, stream=True, bands=[2])
    assert {x.key: x.decode().tobytes() for x in streamed} == {
        x.key: x.decode().tobytes() for x in imgpack.open(pack, bands=[2])
    }
    assert sorted(x.sum(dtype=float) for x in loaded(streamed)) == sorted(x[..., 2].sum() for x in scenes[1:])


@pytest.mark.slow
@pytest.mark.parametrize("readers", ["webdataset datasets h5py lmdb", "tensorflow", "ffcv"])
def test_each_formats_own_tool_gets_every_value(packs, readers, tmp_path):
    folder, scenes = packs
    subprocess.run([sys.executable, native.__file__, folder, tmp_path / "out", *readers.split()], check=True)
    found = pickle.loads((tmp_path / "out").read_bytes())
    for name in readers.split():
        np.testing.assert_array_equal(found[name], scenes, strict=True)


def test_pictures_that_disagree_in_their_bands_are_rejected_by_name(tmp_path):
    write_scenes(tmp_path / "scenes")
    write_tiff(tmp_path / "scenes/a/odd.tif", scene(0, 4))
    with pytest.warns(imgpack.ImgpackWarning, match=r"'a/odd.tif' has 4 bands, but most pictures have 5"):
        dataset = imgpack.open(tmp_path / "scenes", pixels="native")
    with pytest.raises(imgpack.ImageError, match=r"a/odd.tif: it has 4 bands"):
        loaded(dataset)
    with pytest.warns(imgpack.ImgpackWarning, match=r"a/odd.tif: it has 4 bands"):
        assert imgpack.pack(dataset, tmp_path / "pack").count == 6


def test_packing_chosen_bands_keeps_only_those_and_appends_alike(tmp_path):
    scenes = write_scenes(tmp_path / "scenes")
    imgpack.pack(tmp_path / "scenes", tmp_path / "pack", pixels="native", bands=[3, 1], nodata=7)
    write_tiff(tmp_path / "scenes/b/9.tif", new := scene(9))
    assert imgpack.pack(tmp_path / "scenes", tmp_path / "pack", append=True).count == 1
    check(imgpack.open(tmp_path / "pack"), [pixels[..., [3, 1]] for pixels in (*scenes, new)])
    assert "2 bands; 7 is no data" in cli("info", tmp_path / "pack")
    with pytest.raises(imgpack.ImgpackError, match="cannot be joined"):
        imgpack.open([tmp_path / "pack", imgpack.open(tmp_path / "scenes", pixels="native")])
    with pytest.raises(imgpack.ImgpackError, match="nothing was appended, since its pixels"):
        imgpack.pack(tmp_path / "scenes", tmp_path / "pack", append=True, bands=[0])


def test_lossless_keeps_the_place_on_the_earth_and_shrinking_keeps_the_type(tmp_path):
    scale = (33550, "d", 3, (10.0, 10.0, 0.0), True)
    pixels = np.full((40, 56, 2), 1000, np.int16)
    pixels[:20] = -9999
    write_tiff(tmp_path / "in/a.tif", pixels, nodata=-9999, extratags=[scale])
    imgpack.pack(tmp_path / "in", tmp_path / "lossless", pixels="native", encode="lossless")
    page = tifffile.TiffFile(io.BytesIO(imgpack.open(tmp_path / "lossless")[0].data)).pages.first
    assert page.is_tiled and page.predictor == 2 and page.nodata == -9999 and page.tags[33550].value == scale[3]
    imgpack.pack(tmp_path / "in", tmp_path / "shrunk", pixels="native", short_side=20)
    same(imgpack.open(tmp_path / "shrunk")[0].decode(), pixels[::2, ::2])


@pytest.mark.slow
@pytest.mark.parametrize("option", [{"encode": "jpeg"}, {"value_range": (0, 9)}, {"rewrite_unusual": True}])
def test_options_for_8_bits_are_refused(packs, option, tmp_path):
    with pytest.raises(imgpack.ImgpackError, match=f"--{next(iter(option)).replace('_', '-')}.* makes 8-bit RGB"):
        imgpack.pack(packs[0] / "hdf5", tmp_path / "pack", **option)


def test_where_8_bits_would_lose_bands_or_depth_the_message_names_the_option(tmp_path):
    files = {"bands": scene(0, 13), "floats": scene(0, 1, dtype="float32"), "dark": scene(0, 1) >> 4}
    for name, pixels in files.items():
        write_tiff(tmp_path / name / "a.tif", pixels)
    write_tiff(tmp_path / "infrared/a.tif", scene(0, 4, dtype="uint8"), photometric="rgb", extrasamples=[0])
    (tmp_path / "arrays").mkdir()
    np.save(tmp_path / "arrays/a.npy", scene(0))
    for name, status in {"bands": 1, "floats": 1, "dark": 0, "infrared": 0, "arrays": 1}.items():
        assert "--pixels native" in cli("pack", tmp_path / name, tmp_path / f"{name}-pack", status=status)
    with pytest.raises(imgpack.ImgpackError, match="pixels='native'"):
        imgpack.pack([scene(0)], tmp_path / "python")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", TYPES)
def test_arrays_from_python_and_hdf5(tmp_path, dtype):
    scenes = np.stack([scene(number, dtype=dtype) for number in range(3)])
    tensors = [peer("torch").from_numpy(pixels.transpose(2, 0, 1)) for pixels in scenes]
    for name, samples in {"array": scenes, "tensors": tensors}.items():
        imgpack.pack(samples, tmp_path / name, labels=[0, 1, 0], pixels="native")
        check(imgpack.open(tmp_path / name), scenes)
    imgpack.pack([(scene(7, dtype=dtype), 1)], tmp_path / "array", append=True)
    same(imgpack.open(tmp_path / "array")[3].decode(), scene(7, dtype=dtype))
    for name, values in {"last": scenes, "first": scenes.transpose(0, 3, 1, 2), "grey": scenes[..., 0]}.items():
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file["x"], file["y"] = values, [0, 1, 0]
        dataset = imgpack.open(tmp_path / f"{name}.h5", pixels="native")
        check(dataset, values if name == "grey" else scenes)
        assert dataset.labels.tolist() == [0, 1, 0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*may start from 1")
def test_arrays_in_tfrecords(tmp_path):
    pixels, floats, sides = scene(0, dtype="int16"), scene(0, dtype="float32"), {"height": 40, "width": 56}
    forms = {
        "tensor": ({"x": peer("tensorflow").io.serialize_tensor(pixels).numpy()}, pixels),
        "bytes": ({"x": pixels.tobytes(), "dtype": b"int16", **sides}, pixels),
        "floats": ({"x": floats.tobytes(), "channels": 5, **sides}, floats),
        "list": ({"x": floats.ravel().tolist(), "shape": [40, 56, 5]}, floats),
    }
    for name, (features, expected) in forms.items():
        write_examples(tmp_path / f"{name}.tfrecord", [features | {"label": 1}])
        check(imgpack.open(tmp_path / f"{name}.tfrecord", pixels="native"), [expected])
    write_examples(tmp_path / "unclear.tfrecord", [{"x": pixels.tobytes(), "channels": 5, **sides}])
    with pytest.raises(imgpack.ImgpackError, match=r"could be of several types. Add a feature `dtype`"):
        imgpack.open(tmp_path / "unclear.tfrecord", pixels="native")


def test_a_pattern_stacks_a_file_for_each_band(tmp_path):
    sides = {"B2": 12, "B8A": 6, "B9": 2, "B10": 12}
    bands = {name: scene(side, 1, side, side)[..., 0] for name, side in sides.items()}
    for key in ("forest/one", "forest/two", "lake/three"):
        for name in list(bands)[key == "forest/two" :]:
            write_tiff(tmp_path / f"scenes/{key}/{key.split('/')[1]}_{name}.tif", bands[name])
    expected = np.dstack([plane.repeat(12 // len(plane), 0).repeat(12 // len(plane), 1) for plane in bands.values()])
    with pytest.warns(imgpack.ImgpackWarning, match=r"'forest/two.tif': it has no file for the bands B2"):
        dataset = imgpack.open(tmp_path / "scenes/*/*/*_{band}.tif", pixels="native")
    assert [(x.key, dataset.classes[x.label]) for x in dataset] == [
        ("forest/one.tif", "forest"),
        ("lake/three.tif", "lake"),
    ]
    check(dataset, [expected] * 2)
    cli("pack", tmp_path / "scenes/*/*/*_{B10,B8A}.tif", tmp_path / "pack", "--pixels", "native")
    check(imgpack.open(tmp_path / "pack"), [expected[..., [3, 1]]] * 3)
    assert "Give --pixels native too" in cli("info", tmp_path / "scenes/*/*/*_{band}.tif", status=2)


def test_statistics_leave_out_no_data_and_say_so(tmp_path):
    scenes = np.stack([scene(number, 2, dtype="float32") for number in range(3)])
    scenes[0, :4, :, 0], scenes[1, 0, 0] = np.nan, -9999
    for number, pixels in enumerate(scenes):
        write_tiff(tmp_path / f"{number}.tif", pixels, nodata=-9999)
    stats = json.loads(cli("info", tmp_path, "--pixels", "native", "--stats", "--json"))["stats"]
    known = np.where(scenes == -9999, np.nan, scenes).reshape(-1, 2).astype(float)
    assert stats["no_data"] == [4 * 56 + 1, 1]
    np.testing.assert_allclose([stats["mean"], stats["std"]], [np.nanmean(known, 0), np.nanstd(known, 0)])
    for rank, values in stats["percentiles"].items():
        np.testing.assert_allclose(values, np.nanpercentile(known, int(rank), axis=0), 1e-4)
    printed = cli("info", tmp_path, "--pixels", "native", "--stats", "--bands", "1,0")
    rows = [line.split() for line in printed.partition("no data")[2].splitlines()[1:3]]
    assert [(row[0], row[-1]) for row in rows] == [("1", "1"), ("0", "225")]  # each band by its own number


def by_the_libraries(path):
    """None for several frames."""
    if path.suffix != ".dcm":
        page = tifffile.TiffFile(path).pages.first
        return page.asarray().transpose(1, 2, 0) if page.axes == "SYX" else page.asarray()
    pixels, dataset = peer("pydicom.pixels"), peer("pydicom").dcmread(path)
    if dataset.get("NumberOfFrames", 1) > 1:
        return None
    values = pixels.pixel_array(
        dataset, decoding_plugin="pylibjpeg" if "JPEG" in dataset.file_meta.TransferSyntaxUID.name else ""
    )
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(values, dataset)
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        return 2**dataset.BitsStored - 1 - values
    return pixels.apply_modality_lut(values, dataset)


@pytest.mark.slow
def test_every_real_file_has_the_libraries_values_through_each_format_and_a_crop(data, tmp_path):
    paths = sorted(path for path in (data / "deep").rglob("*") if path.suffix in (".tif", ".dcm", ".svs"))
    assert len(paths) >= 50
    for number, path in enumerate(paths):
        if (expected := by_the_libraries(path)) is None:
            with pytest.raises(imgpack.ImgpackError, match=f"{path.name}.*10 frames"):
                imgpack.open([path], pixels="native")
            continue
        expected = np.atleast_3d(expected).astype(np.float32)
        top, left = ((side - 16) // 2 + (side % 4 == 3) for side in expected.shape[:2])
        datasets = [imgpack.open([path], pixels="native")]
        for at, name in enumerate(FORMATS):
            imgpack.pack(
                [path],
                pack := tmp_path / name,
                name,
                pixels="native",
                encode=("keep", "lossless")[(number + at) % 2],
                overwrite=True,
            )
            datasets.append(imgpack.open(pack))
        for dataset in datasets:
            same(dataset[0].decode().astype(np.float32), expected)
            same(loaded(dataset, A.CenterCrop(16))[0], expected[top : top + 16, left : left + 16])


def test_dicom_gives_hounsfield_units_says_what_it_inverts_and_can_be_packed_without_its_details(data, tmp_path):
    shutil.copy(data / "deep/dicom/693_J2KR.dcm", write_files(tmp_path / "scans", {"IM0001": b""}) / "IM0001")
    (sample,) = imgpack.open(tmp_path / "scans", pixels="native")
    assert sample.decode().dtype == np.int16 and sample.decode().min() == -3024 and b"DICM" in sample.data
    imgpack.pack(tmp_path / "scans", tmp_path / "pack", pixels="native", encode="lossless")
    assert b"DICM" not in (tmp_path / "pack/shard-00000.tar").read_bytes()
    with pytest.warns(imgpack.ImgpackWarning, match="MONOCHROME1 are inverted"):
        imgpack.open(data / "deep/dicom/RG3*.dcm", pixels="native")
    assert "--pixels native" in cli("info", data / "deep/dicom", status=1)


@pytest.mark.slow
@pytest.mark.parametrize("by_dataset", [False, True])
def test_an_append_keeps_the_order_of_the_bands(tmp_path, by_dataset):
    scenes, order = write_scenes(folder := tmp_path / "scenes"), [1, 2, 0, 3, 4]
    options = {"pixels": "native", "bands": order}
    source, options = (imgpack.open(folder, **options), {}) if by_dataset else (folder, options)
    imgpack.pack(source, tmp_path / "pack", shuffle=False, **options)
    imgpack.pack(folder, tmp_path / "plain", pixels="native")
    write_tiff(folder / "b/8.tif", scene(8))
    for name in ("pack", "plain"):
        with pytest.raises(imgpack.ImgpackError, match="nothing was appended, since its pixels"):
            imgpack.pack(folder, tmp_path / name, append=True, bands=[4, 3, 2, 1, 0])
    imgpack.pack(folder, tmp_path / "pack", append=True)
    write_tiff(folder / "b/9.tif", scene(9))
    imgpack.pack(imgpack.open(folder, pixels="native", bands=order), tmp_path / "pack", append=True)
    check(imgpack.open(tmp_path / "pack"), [pixels[..., order] for pixels in (*scenes, scene(8), scene(9))])


def test_unpack_says_that_files_keep_all_their_bands(tmp_path):
    scenes = write_scenes(tmp_path / "scenes")
    with pytest.warns(imgpack.ImgpackWarning, match="all their bands. Read them with --bands 3,1"):
        result = imgpack.unpack(tmp_path / "scenes", tmp_path / "out", pixels="native", bands=[3, 1])
    check(imgpack.open(result.source, **result.options), [pixels[..., [3, 1]] for pixels in scenes])


def test_quality_is_said_to_have_no_effect(tmp_path):
    write_scenes(tmp_path / "scenes")
    with pytest.warns(imgpack.ImgpackWarning, match="--quality has no effect"):
        imgpack.pack(tmp_path / "scenes", tmp_path / "pack", pixels="native", max_side=20, quality=50)


def test_a_star_takes_no_part_of_a_bands_number(tmp_path):
    for number in (1, 2, 11, 12):
        write_tiff(tmp_path / f"x_B{number:02}.tif", np.full((8, 8), number, np.uint16))
    check(imgpack.open(tmp_path / "*{band}.tif", pixels="native"), [np.full((8, 8, 4), [1, 2, 11, 12], np.uint16)])


@pytest.mark.parametrize("other", [None, 1])
def test_one_bands_mark_for_no_data_hides_no_values_of_another(tmp_path, other):
    write_tiff(tmp_path / "x_B1.tif", np.full((8, 8), 5, np.uint16), nodata=0)
    write_tiff(tmp_path / "x_B2.tif", np.zeros((8, 8), np.uint16), nodata=other)
    with pytest.raises(imgpack.ImgpackError, match="Give one value for all bands with --nodata"):
        imgpack.open(tmp_path / "*_{band}.tif", pixels="native")[0]
    (image,) = loaded(imgpack.open(tmp_path / "*_{band}.tif", pixels="native", nodata=9), A.Normalize(1, 1))
    assert image[0, 0].tolist() == [4, -1]


@pytest.mark.slow
@pytest.mark.parametrize(("format", "ending"), [("webdataset", "tar"), ("parquet",) * 2, ("tfrecord",) * 2])
def test_a_stream_of_a_packs_shards_has_its_pixels(tmp_path, format, ending):
    scenes = write_scenes(tmp_path / "scenes")
    imgpack.pack(tmp_path / "scenes", tmp_path / "pack", pixels="native", bands=[3], format=format, shuffle=False)
    check(imgpack.open(tmp_path / f"pack/*.{ending}", stream=True), [pixels[..., 3] for pixels in scenes])
    (tmp_path / "bare").mkdir()
    shutil.copy(tmp_path / f"pack/shard-00000.{ending}", tmp_path / "bare")
    cli("index", url := f"file://{tmp_path}/bare/*.{ending}", "--index-dir", tmp_path / "index")
    for stream in (True, False):
        check(imgpack.open(url, index_dir=tmp_path / "index", stream=stream), [pixels[..., 3] for pixels in scenes])


def test_a_command_shows_each_warning_once(data, tmp_path):
    warnings.simplefilter("always")  # pytest restores the filters after each test
    printed = cli("pack", data / "deep/dicom/RG3*.dcm", tmp_path / "pack", "--pixels", "native")
    assert printed.count("MONOCHROME1") == 1
