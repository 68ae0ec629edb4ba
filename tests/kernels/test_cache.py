"""Machine code on disk is used only for the sources, the CPU and the checks that it was made for."""

import os
import signal
import subprocess
import sys
import time

import pytest

from imgpack.cpus import usable_cpus
from tests.support import lacking

pytestmark = pytest.mark.slow

MODULES = {
    "__init__": "",
    "constants": "STEP = 1\n",
    "helper": "from imgpack.kernels.helpers import inline\nfrom project.constants import STEP\n"
    "@inline\ndef after(number):\n    return number + STEP\n",
    "entry": "from imgpack.kernels.jit import kernel\nfrom project import helper\n"
    "@kernel\ndef twice(number: int):\n    return 2 * helper.after(number)\n"
    "@kernel\ndef thrice(number: int):\n    return 3 * helper.after(number)\n",
    "unrelated": "",
}
CALL = "from project.entry import twice; print(twice(10), 'cached' if twice.stats.cache_hits else 'compiled')"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    for name, text in MODULES.items():
        (tmp_path / f"project/{name}.py").write_text(text)
    return tmp_path / "project"


def start(project, code, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1"} | variables
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", code], cwd=project.parent, env=environment, **pipes)


def run(project, code, **variables):
    """What it printed, and what it said on stderr."""
    process = start(project, code, **variables)
    printed, said = process.communicate(timeout=100)
    assert process.returncode == 0, said
    return printed.strip(), said


def call(project, **variables):
    return run(project, CALL, **variables)[0]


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
    assert run(project, CALL, **nowhere)[1].count("Set NUMBA_CACHE_DIR to a writable folder") == 1


def test_a_cache_that_fails_later_is_named(project):
    code = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); " + CALL
    printed, said = run(project, code)
    assert printed == "22 compiled" and "File too large" in said and "NUMBA_CACHE_DIR" in said
    assert list(project.glob("__pycache__/*.partial")) == []


def test_compiling_is_announced_once_and_timed(project):
    code = "from project.entry import *; from imgpack.kernels.waiting import *; twice(1), thrice(1)\n"
    code += "print(compiling_since(0) > 0, compiling_since(time.perf_counter()))"
    apart = {"NUMBA_CACHE_DIR": str(project.parent / "cache")}
    printed, said = run(project, code, **apart)
    assert printed == "True 0.0" and said.count("\n") == 1 and "compiling" in said and "imgpack doctor" in said
    assert run(project, code, **apart) == ("False 0.0", "")


def test_processes_that_start_together_compile_once_and_say_so_once(project):
    processes = [start(project, CALL, NUMBA_CACHE_DIR=str(project.parent / "cache")) for _ in range(3)]
    printed, said = zip(*(process.communicate(timeout=100) for process in processes), strict=True)
    assert sorted(printed) == ["22 cached\n", "22 cached\n", "22 compiled\n"] and "".join(said).count("\n") == 1


# As a rank on a machine of three CPUs. Its compilers note their ids, and then stay in the middle of a kernel.
STUCK = """
import os, pathlib, sys, time
from imgpack.kernels import jit
if "SEEN" in os.environ:
    def stay(*_):
        pathlib.Path(os.environ["SEEN"], str(os.getpid())).touch()
        time.sleep(100)
    jit.CPUDispatcher.compile = stay
"""
RANK = """
import os, types, project.entry as entry
from imgpack.kernels import ahead
ahead.usable_cpus = ahead.cpus_per_rank = lambda: 3
started = []
ahead.atexit = types.SimpleNamespace(register=lambda stop, process, owner: started.append(process.pid))
os.environ["SEEN"] = os.path.abspath("seen")
ahead.compile_ahead([entry.twice, entry.thrice])
print(*started, flush=True)
print(entry.twice(10), entry.thrice(10)) if input() else None
"""


def test_a_machine_has_few_compilers_and_killing_them_stops_nobody(project):
    (project / "__init__.py").write_text(STUCK)
    (seen := project.parent / "seen").mkdir()

    def start_ranks(count):
        ranks = [start(project, RANK, NUMBA_CACHE_DIR=str(project.parent / "cache")) for _ in range(count)]
        return ranks, [int(pid) for rank in ranks for pid in rank.stdout.readline().split()]

    ranks, compilers = start_ranks(3)
    assert len(compilers) == 2
    deadline = time.monotonic() + 60
    while len(list(seen.iterdir())) < 2:  # until each holds a kernel's lock
        assert time.monotonic() < deadline
        time.sleep(0.05)
    for pid in compilers:
        os.kill(pid, signal.SIGKILL)
    (late,), successors = start_ranks(1)
    assert len(successors) == 2
    print("call", file=ranks[0].stdin, flush=True)  # it may have to wait for them
    late.kill()  # its compilers end with it
    late.communicate()
    assert [rank.communicate("call\n", timeout=100)[0] for rank in ranks] == ["22 33\n"] * 3


def test_an_idle_core_compiles_ahead(project):
    if usable_cpus() < 2:
        lacking("two cores")
    code = "import time; from project.entry import twice; from imgpack.kernels.ahead import compile_ahead\n"
    code += f"compile_ahead([twice])\nwhile twice.missing: time.sleep(0.1)\n{CALL}"
    assert run(project, code, NUMBA_CACHE_DIR=str(project.parent / "cache")) == ("22 cached", "")


def test_a_fork_while_another_thread_compiles_can_compile_too(project):
    code = """
import os, threading, time
from numba.core.compiler_lock import global_compiler_lock
from project.entry import thrice, twice
threading.Thread(target=twice, args=[1]).start()
while global_compiler_lock._lock.acquire(blocking=False):
    global_compiler_lock._lock.release()
    time.sleep(0.01)
if os.fork() == 0:
    print(thrice(1), flush=True)
    os._exit(0)
os.wait()
"""
    assert run(project, code)[0] == "6"


def test_bounds_checks_reach_helpers(project):
    (project / "beyond.py").write_text(
        "from imgpack.kernels.helpers import leaf\nfrom imgpack.kernels.jit import kernel\n"
        "@leaf\ndef last(array):\n    return array[array.size]\n@kernel\ndef entry(array):\n    return last(array)\n"
    )
    code = "import numpy, pytest; from project.beyond import entry; pytest.raises(IndexError, entry, numpy.ones(3))"
    assert run(project, code, NUMBA_BOUNDSCHECK="1")[0] == ""
