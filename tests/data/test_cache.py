import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from flowmatch.core.errors import UserError
from flowmatch.data import open_data


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path, pictures, cache):
    return pictures.write(tmp_path / "set", ["a/1.png", "a/2.png", "b/3.png"])


def test_adding_or_changing_a_file_or_the_size_rebuilds(folder, cache, pictures, events):
    first = open_data(folder)
    assert open_data(folder, observe=events).fingerprint == first.fingerprint
    assert not events.decoded

    new, replacement = pictures.noise(8), pictures.noise(9)
    pictures.write(folder, {"b/4.bmp": pictures.encode(new, "BMP")})
    assert pictures.class_by_picture(open_data(folder))[new.tobytes()] == "b"

    before = (folder / "b/4.bmp").stat()
    pictures.write(folder, {"b/4.bmp": pictures.encode(replacement, "BMP")})
    os.utime(folder / "b/4.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    changed = pictures.class_by_picture(open_data(folder))
    assert replacement.tobytes() in changed
    assert new.tobytes() not in changed

    assert len(list(cache.rglob("pixels.u8"))) == 1
    assert open_data(folder, size=4).train.images(slice(1)).shape == (1, 3, 4, 4)
    assert set(pictures.class_by_picture(first)) == {pictures.noise(i).tobytes() for i in range(3)}


def test_the_fingerprint_follows_content_and_not_names(folder, tmp_path, pictures):
    original = open_data(folder).fingerprint
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "a/1.png").rename(copy / "a/9.png")
    (copy / "notes.txt").write_text("hello")
    assert open_data(copy).fingerprint == original

    seen = {original, open_data(copy, classes=False).fingerprint, open_data(copy, size=4).fingerprint}
    for change in (
        lambda: (copy / "a/9.png").rename(copy / "b/9.png"),
        lambda: (copy / "b").rename(copy / "c"),
        lambda: pictures.write(copy, {"a/2.png": pictures.noise(7)}),
    ):
        change()
        seen.add(open_data(copy).fingerprint)
    assert len(seen) == 6


@pytest.mark.parametrize("name", ["pixels.u8", "index.npz", "summary.json"])
def test_a_damaged_cache_is_rebuilt(folder, cache, pictures, name):
    expected = pictures.class_by_picture(open_data(folder))
    os.truncate(next(cache.rglob(name)), 20)
    assert pictures.class_by_picture(open_data(folder)) == expected


def test_a_killed_build_leaves_nothing_in_the_way(folder, cache, pictures):
    script = (
        "import os, sys; from flowmatch.data import open_data;"
        "open_data(sys.argv[1], observe=lambda event: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", script, folder]).returncode == -signal.SIGKILL
    assert list(cache.rglob("*.partial"))
    assert set(pictures.class_by_picture(open_data(folder))) == {
        pictures.noise(i).tobytes() for i in range(3)
    }
    assert not list(cache.rglob("*.partial"))


def test_a_kill_while_decoding_a_tensor_leaves_nothing(cache):
    script = (
        "import os, numpy; from flowmatch.data import open_data;"
        "open_data(numpy.zeros((9, 8, 8), 'u1'), observe=lambda event: os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert list(cache.iterdir()) == []


def test_readers_that_start_together_decode_once(folder, events):
    with ThreadPoolExecutor(4) as pool:
        sets = list(pool.map(lambda _: open_data(folder, observe=events), range(4)))
    assert len({data.fingerprint for data in sets}) == 1
    assert [event.done for event in events if hasattr(event, "done")] == [3]


def test_a_cache_inside_the_data_is_not_data(folder, monkeypatch, events):
    monkeypatch.setenv("FLOWMATCH_CACHE", str(folder / "cache"))
    open_data(folder)
    open_data(folder, observe=events)
    assert events == []


def test_a_cache_that_cannot_be_written_names_the_remedy(folder, cache):
    cache.write_text("a file")
    with pytest.raises(UserError, match="Set FLOWMATCH_CACHE"):
        open_data(folder)


def test_a_set_larger_than_the_disk_is_refused_before_decoding(tmp_path, events):
    np.save(tmp_path / "many.npy", np.zeros((500_000, 1, 5), np.uint8))
    with pytest.raises(UserError, match=r"500,000 images of 16384x16384 need 134,217\.7 GB"):
        open_data(tmp_path / "many.npy", size=16384, observe=events)
    assert not events.decoded
