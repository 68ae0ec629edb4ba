"""Machine code on disk is used only for the sources, the CPU and the checks that it was made for."""

import os

import pytest

from tests.support import python

pytestmark = pytest.mark.slow

MODULES = {
    "__init__": "",
    "constants": "STEP = 1\n",
    "helper": "from imgpack.kernels.jit import inline\nfrom project.constants import STEP\n"
    "@inline\ndef after(number):\n    return number + STEP\n",
    "entry": "from imgpack.kernels.jit import kernel\nfrom project import helper\n"
    "@kernel\ndef twice(number):\n    return 2 * helper.after(number)\n",
    "unrelated": "",
}
CALL = "from project.entry import twice; print(twice(10), 'cached' if twice.stats.cache_hits else 'compiled')"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    for name, text in MODULES.items():
        (tmp_path / f"project/{name}.py").write_text(text)
    return tmp_path / "project"


def call(project, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    return python(CALL, cwd=project.parent, env=environment | {"PYTHONDONTWRITEBYTECODE": "1"} | variables).strip()


def test_a_change_to_any_source_that_a_kernel_uses_compiles_it_again(project):
    assert call(project) == "22 compiled"
    (project / "unrelated.py").write_text("CHANGED = True\n")
    assert call(project) == "22 cached"
    before = (project / "constants.py").stat()
    (project / "constants.py").write_text("STEP = 5\n")
    os.utime(project / "constants.py", ns=(before.st_atime_ns, before.st_mtime_ns))  # as an archive may restore it
    assert [call(project), call(project)] == ["30 compiled", "30 cached"]
    assert len(list(project.glob("__pycache__/*.nbc"))) == 1  # the old code has gone


@pytest.mark.parametrize("other", [{"NUMBA_CPU_NAME": "generic"}, {"NUMBA_BOUNDSCHECK": "1"}], ids=str)
def test_unlike_nodes_share_a_folder_and_each_keeps_its_own_code(project, other):
    assert [call(project), call(project, **other)] == ["22 compiled"] * 2
    assert [call(project), call(project, **other)] == ["22 cached"] * 2


def test_a_file_that_was_cut_short_is_replaced(project):
    call(project)
    (code,) = project.glob("__pycache__/*.nbc")
    code.write_bytes(code.read_bytes()[:1000])
    assert [call(project), call(project)] == ["22 compiled", "22 cached"]


def test_kernels_run_where_no_cache_can_be_written(project):
    (project / "__pycache__").touch()  # a file, so that not even root can write there
    nowhere = {"XDG_CACHE_HOME": str(project / "__pycache__")}
    assert [call(project, **nowhere), call(project, **nowhere)] == ["22 compiled"] * 2
