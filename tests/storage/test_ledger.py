"""A full cache makes room without being listed by each process, and never while its lock is held."""

import os
import subprocess
import sys
import time

import pytest

from imgpack.storage.cache import Cache
from tests.support import python

LIMIT = 100 * 4096
# Prints a line for each listing of the folder: whether the cache's lock was free.
WATCHED = f"""
import fcntl, sys
from imgpack.storage.cache import Cache

def watch(event, arguments):
    if event == "os.scandir" and str(arguments[0]).endswith("imgpack-cache"):
        with open(arguments[0] + "/.ledger") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_EX)  # which would wait for ever if this process held it
        print("listed", flush=True)

sys.addaudithook(watch)
cache = Cache(sys.argv[1], {LIMIT})
if len(sys.argv) > 4:
    print("opened", flush=True)
    input()
for number in range(int(sys.argv[3])):
    cache.put({{f"{{sys.argv[2]}}{{number}}": b"new"}})
"""


@pytest.fixture
def full(tmp_path):
    cache = Cache(tmp_path, LIMIT)
    for number in range(100):
        cache.put({f"old{number:02d}": b"old"})
    time.sleep(0.02)  # files' times are coarse
    return tmp_path


def names(folder):
    return sorted(path.name for path in (folder / "imgpack-cache").glob("[!.]*"))


@pytest.mark.slow
def test_new_processes_evict_the_oldest_without_a_listing(full):
    assert [python(WATCHED, full, name, 10, timeout=60) for name in "ab"] == ["", ""]
    assert names(full)[20:] == [f"old{number}" for number in range(20, 100)] and len(names(full)) == 100


@pytest.mark.slow
def test_ranks_that_find_nothing_to_evict_list_the_folder_once_between_them(full):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    ranks = [subprocess.Popen([sys.executable, "-c", WATCHED, full, name, "60", "wait"], **pipes) for name in "abc"]
    assert [rank.stdout.readline() for rank in ranks] == ["opened\n"] * 3
    time.sleep(0.02)
    for rank in ranks:
        print(file=rank.stdin, flush=True)
    assert "".join(rank.communicate(timeout=60)[0] for rank in ranks) == "listed\n"
    assert [rank.returncode for rank in ranks] == [0] * 3
    assert len(names(full)) == 100 and not any(name.startswith("old") for name in names(full))


def test_an_entry_that_has_been_used_since_it_was_queued_stays(full):
    cache = Cache(full, LIMIT)
    time.sleep(0.02)
    assert cache.get("old00") == b"old"
    cache.put({"new": b"new"})
    assert names(full)[:3] == ["new", "old00", "old02"]


@pytest.mark.parametrize("name", [".queue", ".progress", ".ledger"])
@pytest.mark.parametrize("content", [None, b"1e99 ../mine\n\xff\0 \n" * 3], ids=["lost", "damaged"])
def test_the_limit_holds_whatever_becomes_of_the_records(full, name, content):
    (full / "mine").touch()
    path = full / "imgpack-cache" / name
    path.write_bytes(content) if content else path.unlink()
    Cache(full, LIMIT).put({"new": b"new"})
    assert names(full)[:2] == ["new", "old01"] and len(names(full)) == 100 and (full / "mine").exists()


def test_entries_that_were_deleted_by_hand_give_their_room_back(full):
    for name in names(full):
        os.unlink(full / "imgpack-cache" / name)
    Cache(full, LIMIT).put({f"new{number}": b"new" for number in range(100)})
    assert len(names(full)) == 100
