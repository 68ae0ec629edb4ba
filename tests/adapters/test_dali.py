"""The reader in users' own graphs, with DALI's real iterators and beside its own readers. All of it runs on the CPU."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
from PIL import Image

import imgpack
from imgpack.adapters.dali import load_state_dict, reader, state_dict
from imgpack.errors import ImgpackWarning, OptionError
from tests.support import ROOT, encoded, error_between, peer, picture, python, shapes, write_files
from tests.support.servers import served

dali = peer("nvidia.dali")
plugin = peer("nvidia.dali.plugin.pytorch")
fn = dali.fn
FILL, DROP, PARTIAL = plugin.LastBatchPolicy
ON_CPU = {"num_threads": 1, "device_id": None}
pytestmark = pytest.mark.filterwarnings("ignore:Please set `reader_name`")


def pipeline(source, batch_size=4, of_pipeline=None, **options):
    """It gives each sample's size in bytes, label and index."""

    @dali.pipeline_def(batch_size=batch_size, **ON_CPU, **of_pipeline or {})
    def graph():
        images, labels, indices = reader(source, name="Reader", indices=True, **{"random_shuffle": True} | options)
        return images.shape(), labels, indices

    return graph()


def iterator(pipelines, policy=PARTIAL, **options):
    options = options if "size" in options else {"reader_name": "Reader", **options}
    return plugin.DALIGenericIterator(pipelines, ["size", "label", "index"], last_batch_policy=policy, **options)


def ranks(source, count, batch_size=4, policy=PARTIAL, state=None, **options):
    pipelines = [pipeline(source, batch_size, shard_id=rank, num_shards=count, **options) for rank in range(count)]
    for each in pipelines if state else ():
        load_state_dict(each, json.loads(json.dumps(state)))
    return [iterator(each, policy) for each in pipelines]


def taken(iterators, steps=None, name="index"):
    """Step by step, and rank by rank. The ranks must have as many steps as each other."""
    each = [list(itertools.islice(batches, steps)) for batches in iterators]
    return [
        x for step in zip(*each, strict=True) for parts in step for part in parts for x in part[name].ravel().tolist()
    ]


def outputs(make, batch_size, **of_pipeline):
    """One batch of a graph, as lists of arrays."""
    graph = dali.pipeline_def(lambda: tuple(make()))(batch_size=batch_size, **ON_CPU, **of_pipeline)
    return [[np.array(sample) for sample in output] for output in graph.run()]


def loaders_order(source, epoch, **options):
    loader = imgpack.Loader(imgpack.open(source), 64, imgpack.augment.evaluation(8), output="numpy", **options)
    loader.set_epoch(epoch)
    return [index for batch in loader for index in batch.indices.tolist()]


def check_three_ranks_and_resuming(source):
    dataset = imgpack.open(source)
    three = ranks(source, 3)
    first, second = taken(three), taken(three)
    assert sorted(first) == sorted(second) == list(range(26)) and first != second
    begun = taken(three, 1)
    states = [state_dict(each) for each in three]
    assert states == [states[0]] * 3
    two = ranks(source, 2, 5, state=states[0])
    assert begun + taken(two) == taken(ranks(source, 1, state=states[0] | {"position": 0}))
    assert sorted(taken(two)) == list(range(26))
    for name, expected in {"label": dataset.labels.tolist(), "size": [len(x.data) for x in dataset]}.items():
        assert taken(ranks(source, 3), name=name) == [expected[index] for index in first]


@pytest.mark.slow
def test_three_ranks_give_each_sample_once_and_resume_in_every_format(packs, format):
    check_three_ranks_and_resuming(packs[format])


@pytest.mark.slow
def test_so_does_a_folder_and_a_url(photos, packs):
    check_three_ranks_and_resuming(photos)
    with served(packs["lmdb"].parent) as server:
        check_three_ranks_and_resuming(server.at(packs["lmdb"]))


@pytest.mark.slow
@pytest.mark.parametrize("policy", [FILL, DROP, PARTIAL])
@pytest.mark.parametrize(("count", "batch_size"), [(3, 4), (3, 3), (2, 13), (4, 5)])
def test_epochs_stay_whole_under_each_policy_and_resume_at_every_step(packs, policy, count, batch_size):
    """With 3 ranks and batches of 4, the last step leaves one rank with nothing."""
    source, step = packs["hdf5"], count * batch_size
    steps = 26 // step if policy == DROP else -(-26 // step)
    iterators = ranks(source, count, batch_size, policy)
    epochs = [taken(iterators) for _ in range(3)]
    for number, epoch in enumerate(epochs):
        assert len(epoch) == (26 if policy == PARTIAL else steps * step)
        assert [index for index in epoch if index >= 0] == loaders_order(source, number, shuffle=True)[: steps * step]
    for stop in range(steps + 1):
        iterators = ranks(source, count, batch_size, policy)
        begun = taken(iterators, stop)
        resumed = ranks(source, count, batch_size, policy, state_dict(iterators[0]))
        assert len(resumed[0]) == steps
        rest = taken(resumed) if stop < steps else []
        assert [begun + rest, taken(resumed)] == epochs[:2]


@pytest.mark.slow
@pytest.mark.parametrize("order", [{"shuffle": "block"}, {"weights": "balanced"}, {"shuffle": False}])
def test_a_loader_and_the_reader_take_each_others_states(packs, order):
    source = packs["parquet"]
    options = {"random_shuffle": order.get("shuffle", False), "weights": order.get("weights")}
    loader = imgpack.Loader(imgpack.open(source), 5, imgpack.augment.evaluation(8), seed=7, **order)
    seen = next(iter(loader)).indices.tolist()
    two = ranks(source, 2, state=loader.state_dict(), **options)
    seen += taken(two, 1)
    loader.load_state_dict(state_dict(two[1]))
    seen += [index for batch in loader for index in batch.indices.tolist()]
    assert seen == loaders_order(source, 0, seed=7, **order)


@pytest.mark.parametrize("auto_reset", [False, True])
@pytest.mark.parametrize("size", [26, 27])
def test_one_iterator_over_several_pipelines_may_be_given_a_size(photos, auto_reset, size):
    pipelines = [pipeline(photos, shard_id=rank, num_shards=3) for rank in range(3)]
    assert (pipelines[0].epoch_size("Reader"), pipelines[0].epoch_size()) == (27, {"Reader": 27})
    batches = iterator(pipelines, size=size, auto_reset=auto_reset)
    for _ in range(3):
        assert sorted(taken([batches])) == list(range(26))
        if not auto_reset:
            batches.reset()


def test_a_size_that_is_not_an_epochs_is_named(photos):
    with pytest.warns(ImgpackWarning, match="size is 26, but an epoch gives it 13"):
        iterator(pipeline(photos, num_shards=2), size=26)


@pytest.mark.parametrize("pad_last_batch", [False, True])
def test_run_goes_on_through_the_epochs_and_its_state_leaves_out_what_is_prefetched(photos, pad_last_batch):
    graph = pipeline(photos, 10, {"prefetch_queue_depth": 3}, random_shuffle=False, pad_last_batch=pad_last_batch)
    sizes = [len(sample.data) for sample in imgpack.open(photos)]
    given = [size for _ in range(4) for size in graph.run()[0].as_array().ravel().tolist()]
    assert given == sizes + ([sizes[-1]] * 4 if pad_last_batch else sizes[:4]) + sizes[:10]
    assert (state_dict(graph)["epoch"], state_dict(graph)["position"]) == (1, 10)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [DROP, PARTIAL])
@pytest.mark.parametrize("stop", [0, 1, 3])
def test_dalis_own_checkpoints_resume(photos, policy, stop):
    def made(checkpoint=None, **options):
        of_pipeline = {"enable_checkpointing": True, "checkpoint": checkpoint}
        return iterator(pipeline(photos, 4, of_pipeline, shard_id=1, num_shards=2, **options), policy)

    original = made()
    taken([original])
    taken([original], stop)
    (checkpoint,) = original.checkpoints()
    restored = made(checkpoint)
    assert state_dict(restored) == state_dict(original)
    assert [taken([restored]) for _ in range(3)] == [taken([original]) for _ in range(3)]
    with pytest.raises(OptionError, match="checkpoint is of a pipeline with another"):
        made(checkpoint, seed=1)


@pytest.mark.slow
def test_it_gives_what_dalis_file_reader_gives(photos):
    theirs = outputs(lambda: fn.readers.file(file_root=str(photos)), 26)
    for ours in (outputs(lambda: reader(file_root=photos), 26, enable_conditionals=on) for on in (False, True)):
        for mine, other in zip(itertools.chain(*ours), itertools.chain(*theirs), strict=True):
            np.testing.assert_array_equal(mine, other, strict=True)


def test_a_file_list_keeps_its_numbers(photos, tmp_path):
    (listing := tmp_path / "list.txt").write_text("owl/001.jpg 7\ncat/002.jpg 2\ndog/000.jpg 7\n")
    source = {"file_root": str(photos), "file_list": str(listing)}
    with pytest.warns(ImgpackWarning, match="23 left out"):
        given = outputs(lambda: reader(**source), 3), outputs(lambda: fn.readers.file(**source), 3)
    ours, theirs = ({image.tobytes(): label.item() for image, label in zip(*each, strict=True)} for each in given)
    assert ours == theirs


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"ratio": True, "ltrb": True, "image_ids": True, "skip_empty": True},
        {"ratio": True, "avoid_class_remapping": True, "include_iscrowd": False, "size_threshold": 29},
    ],
)
def test_it_gives_what_dalis_coco_reader_gives(tmp_path, options):
    file = shapes.write(tmp_path, 8)["annotations"]
    document = json.loads(file.read_text())
    document["categories"].sort(key=lambda category: category["id"])
    for number, annotation in enumerate(document["annotations"]):
        annotation |= {"iscrowd": int(number % 4 == 0), "segmentation": []}
    file.write_text(json.dumps(document))
    source = {"file_root": str(tmp_path / "images"), "annotations_file": str(file), **options}
    ours, theirs = outputs(lambda: reader(**source), 7), outputs(lambda: fn.readers.coco(**source), 7)
    for mine, other in zip(itertools.chain(*ours), itertools.chain(*theirs), strict=True):
        np.testing.assert_allclose(mine, other, atol=1e-6, strict=True)


@pytest.mark.slow
def test_boxes_follow_dalis_own_crop_in_every_format(shaped_packs, format):
    def graph():
        images, boxes, labels = reader(shaped_packs[format], ratio=True, ltrb=True, skip_empty=True)
        start, shape, boxes, labels = fn.random_bbox_crop(boxes, labels, bbox_layout="xyXY", scaling=(0.6, 0.9), seed=0)
        return fn.decoders.image_slice(images, start, shape), boxes, labels

    checked = 0
    for image, boxes, labels in zip(*outputs(graph, 11), strict=True):
        middles = (boxes[:, :2] + boxes[:, 2:]) / 2 * image.shape[1::-1]
        for (x, y), label in zip(middles.astype(int), labels, strict=True):
            name = imgpack.open(shaped_packs[format]).classes[label - 1]
            assert error_between(image[y, x], shapes.COLOURS[shapes.CLASSES.index(name) + 1]) < 10
            checked += 1
    assert checked > 10


@pytest.mark.filterwarnings("ignore::imgpack.errors.ImgpackWarning")
@pytest.mark.parametrize("packing", [None, {}, {"format": "beton"}])
def test_every_kind_of_picture_decodes_as_it_does_for_imgpack(tmp_path, packing):
    """beton stores all but JPEGs as raw pixels."""
    pixels = picture(0, 40, 24, grain=0)
    see_through = np.dstack([pixels, np.tile(np.arange(40, dtype=np.uint8) * 6, (24, 1))])
    files = {
        "turned.jpg": encoded(pixels, orientation=6),
        "scans.jpg": encoded(pixels, progressive=True),
        "ink.jpg": encoded(Image.fromarray(pixels).convert("CMYK")),
        "plain.png": encoded(pixels, "PNG"),
        "grey.png": encoded(pixels[..., 0], "PNG"),
        "turned.png": encoded(pixels, "PNG", orientation=6),
        "alpha.png": encoded(see_through, "PNG"),
        "deep.png": encoded(pixels[..., 0].astype(np.uint16) * 257, "PNG"),
        **{f"other.{kind}": encoded(pixels, kind) for kind in ("gif", "webp", "tiff", "bmp")},
    }
    dataset = imgpack.open(write_files(tmp_path / "odd", files), no_labels=True)
    if packing is not None:
        dataset = imgpack.open(imgpack.pack(dataset, tmp_path / "packed", **packing).path)

    def graph():
        images, labels = reader(dataset)
        return fn.decoders.image(images), fn.peek_image_shape(images), labels

    for sample, image, shape, label in zip(dataset, *outputs(graph, len(files)), strict=True):
        assert (tuple(shape[:2]), label) == (sample.decode().shape[:2], -1), sample.key
        assert error_between(image, sample.decode()) < 1, sample.key


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "nothing"])
def test_a_damaged_file_is_named(tmp_path, kind):
    cut = b"\xff\xd8 no picture" if kind == "nothing" else encoded(picture(0), kind)[:-900]
    write_files(tmp_path, {"a/sound.jpg": None, "b/cut.jpg": cut})
    with pytest.raises(imgpack.ImageError, match=r"b/cut\.jpg"):
        pipeline(tmp_path).run()


def test_other_kinds_of_label_are_rows_of_floats(photos):
    targets = np.arange(52).reshape(26, 2) / 2
    _, labels = outputs(lambda: reader(imgpack.open(sorted(photos.glob("*/*")), labels=targets)), 26)
    np.testing.assert_array_equal(labels, targets.astype(np.float32), strict=True)


def test_a_pipeline_class_may_use_it_beside_one_of_dalis_readers(photos):
    class Graph(dali.Pipeline):
        def define_graph(self):
            images, _, indices = reader(photos, name="Reader", indices=True)
            return images.shape(), fn.readers.file(file_root=str(photos), name="Other")[1], indices

    graph = Graph(4, **ON_CPU)
    assert taken([iterator(graph, size=26)]) == list(range(26))
    assert graph.epoch_size() == {"Reader": 26, "Other": 26}


@pytest.mark.parametrize(
    "options",
    [
        {"initial_fill": 64},
        {"stick_to_shard": True},
        {"pixelwise_masks": True},
        {"no_such_thing": None},
        {"ltrb": True},
        {"image_ids": True},
        {"num_shards": 2, "shard_id": 2},
    ],
)
def test_what_it_cannot_do_is_refused_by_name(photos, options):
    with pytest.raises(OptionError, match=next(iter(options))):
        pipeline(photos, **options)


def test_a_stream_is_refused(packs):
    with pytest.raises(OptionError, match="without stream=True"):
        pipeline(imgpack.open(packs["webdataset"], stream=True))


def test_sources_are_mixed_in_blocks_as_the_loader_mixes_them(photos):
    dataset = imgpack.open(photos)
    sources = [dataset.subset(range(10)), dataset.subset(range(10, 26))]
    order = taken(ranks(imgpack.open(sources), 1, random_shuffle="block", weights=[3, 1]))
    assert order == loaders_order(sources, 0, shuffle="block", weights=[3, 1])


def test_weights_are_those_of_the_whole_dataset_when_empty_images_are_skipped(tmp_path):
    dataset = imgpack.open(tmp_path / "images", annotations=shapes.write(tmp_path, 8)["annotations"])
    filled = [at for at, sample in enumerate(dataset) if len(sample.fields["boxes"])]
    assert len(filled) < len(dataset)
    weights = np.arange(len(dataset)) == filled[-1]
    indices = outputs(lambda: reader(dataset, skip_empty=True, weights=weights, indices=True), 4)[-1]
    assert np.ravel(indices).tolist() == [filled[-1]] * 4


def test_what_would_repeat_or_lose_samples_is_refused(photos):
    running = iterator(pipeline(photos))
    next(running)
    state = state_dict(running)
    with pytest.raises(OptionError, match="begun to prefetch"):
        load_state_dict(running, state)
    with pytest.raises(OptionError, match="enable_checkpointing"):
        load_state_dict(pipeline(photos, 4, {"enable_checkpointing": True}), state)
    with pytest.raises(imgpack.ImgpackError, match="another order"):
        load_state_dict(pipeline(photos, random_shuffle=False), state)
    with pytest.raises(imgpack.ImgpackError, match="other samples"):
        load_state_dict(pipeline(imgpack.open(photos).subset(range(20))), state)
    with pytest.raises(OptionError, match="seeds 0 and 1"):
        iterator([pipeline(photos, shard_id=rank, num_shards=2, seed=rank) for rank in range(2)])
    with pytest.raises(OptionError, match="DROP leaves no batch"):
        iterator(pipeline(photos, 27), DROP)
    with pytest.raises(OptionError, match="inside a @pipeline_def"):
        reader(photos)


def test_ranks_of_a_process_group_compare_their_seeds(photos, monkeypatch):
    store = torch.distributed.HashStore()
    monkeypatch.setattr("imgpack.adapters.dali.feeding.group_store", lambda: store)
    for rank in range(2):
        pipeline(photos, shard_id=rank, num_shards=3, seed=5).run()
    with pytest.warns(ImgpackWarning, match="seeds 5 and 6"):
        pipeline(photos, shard_id=2, num_shards=3, seed=6).run()


@pytest.mark.filterwarnings("error")
def test_another_source_that_ends_is_named(photos):
    define = dali.pipeline_def(lambda: (reader(photos)[1], fn.external_source([np.zeros((4, 1))] * 2, cycle="raise")))
    graph = define(batch_size=4, **ON_CPU)
    with pytest.raises(StopIteration):
        for _ in range(3):
            graph.run()
    graph.reset()
    with pytest.raises(OptionError, match="Another source"):
        graph.run()


@pytest.mark.slow
def test_without_dali_it_says_what_to_install():
    code = "import sys; sys.modules['nvidia'] = None; import imgpack.adapters.dali as dali\n"
    code += "try: dali.reader('.')\nexcept ImportError as error: print(error)"
    assert 'Install the "dali" extra' in python(code)


@pytest.mark.slow
def test_the_examples_of_the_docs_run(photos, shaped, tmp_path, monkeypatch, capsys):
    imgpack.pack(photos, tmp_path / "packed", split="0.8,0.2")
    imgpack.pack(shaped, tmp_path / "coco-packed")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/dali.md").read_text(), re.S | re.M)), {})
    assert "300, 300, 3" in capsys.readouterr().out
