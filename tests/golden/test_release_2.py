"""All that commit 04414b8 offered and stored still works, and gives the same batches. Do not edit these to pass."""

import json
import os
import pickle
import shutil
from pathlib import Path

import pytest

import imgpack
from tests.golden import observe
from tests.golden import write_release_2 as release
from tests.golden.write import FORMATS
from tests.golden.write_to_torch import RECIPE
from tests.golden.write_version_2 import samples
from tests.support import cli

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")

GOLDEN = Path(__file__).with_name("release_2")
EXPECTED = json.loads((GOLDEN / "expected.json").read_bytes())


def rebuilt(pack, folder):
    copy = shutil.copytree(pack, folder / "copy")
    (copy / "index-00000.arrow").unlink()
    cli("index", copy)
    return imgpack.open(copy)


@pytest.mark.parametrize("format", FORMATS)
def test_an_edited_pack_is_whole_and_its_index_can_be_rebuilt(format, tmp_path):
    pack = GOLDEN / "edited" / format
    assert observe.samples(imgpack.open(pack)) == EXPECTED["edited"]
    assert "are sound" in cli("verify", pack)
    assert observe.samples(rebuilt(pack, tmp_path)) == EXPECTED["edited"]


def test_a_shrunk_and_edited_pack_with_masks_in_colour_is_whole(tmp_path):
    assert samples(imgpack.open(GOLDEN / "shrunk")) == EXPECTED["shrunk"]
    assert "are sound" in cli("verify", GOLDEN / "shrunk")
    assert samples(rebuilt(GOLDEN / "shrunk", tmp_path)) == EXPECTED["shrunk"]


@pytest.mark.slow
def test_recipes_give_the_same_batches_with_all_their_fields():
    assert release.all_batches() == EXPECTED["batches"]


def test_models_get_the_same_targets():
    assert EXPECTED["targets"].items() <= release.targets().items()


@pytest.mark.slow
def test_pickles_load():
    recipes = pickle.loads((GOLDEN / "recipes.pickle").read_bytes())
    for name, recipe in recipes.items():
        fields = release.FIELDS if name in release.RECIPES else []
        assert release.two_epochs(recipe, fields) == EXPECTED["batches"][name]
    pickled = (GOLDEN / "shrunk.pickle").read_bytes().replace(observe.ROOT_MARK, os.fsencode(GOLDEN))
    assert samples(pickle.loads(pickled))["fields"] == [EXPECTED["shrunk"]["fields"][at] for at in (2, 0)]


@pytest.mark.parametrize("name", EXPECTED["names"])
def test_a_name_keeps_its_parameters_with_their_places_and_defaults(name):
    then, now = EXPECTED["names"][name], observe.parameters(observe.public_objects()[name])
    assert observe.broken_parameters(then, now) == []
    assert [new for new in now.keys() - then.keys() if "_empty" in now[new][1]] == []


def test_commands_keep_their_flags():
    now = observe.command_line()
    assert [(name, flag) for name, flags in EXPECTED["flags"].items() for flag in flags if flag not in now[name]] == []


def test_results_keep_their_attributes(tmp_path):
    now = release.attributes_of_results(tmp_path)
    assert [
        (kind, name) for kind, then in EXPECTED["attributes"].items() for name in then if name not in now[kind]
    ] == []


def test_a_pickled_torch_dataset_with_a_recipe_loads():
    stock = pickle.loads((GOLDEN / "to_torch.pickle").read_bytes().replace(observe.ROOT_MARK, os.fsencode(GOLDEN)))
    (image, target), (new_image, new_target) = stock[2], imgpack.open(GOLDEN / "shrunk").to_torch(RECIPE)[2]
    assert image.equal(new_image) and target["mask"].equal(new_target["mask"])
