import hashlib
import json
import unicodedata
import zipfile
from dataclasses import asdict

import numpy as np
import pytest

from flowmatch.core.errors import UserError
from flowmatch.data import describe_data, open_data


def write_zip(path, contents):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def test_damaged_files_are_named_counted_and_skipped(tmp_path, pictures, events):
    photo = pictures.noise(0, (64, 64, 3))
    jpeg, png = pictures.encode(photo, "JPEG"), pictures.encode(photo)
    bad = {
        "a/cut.jpg": jpeg[:-500],
        "a/cut.png": png[:-500],
        "a/empty.jpg": b"",
        "b/page.jpg": b"<html>404</html>",
    }
    pictures.write(tmp_path, bad | {"c/really-a-png.jpg": png, "notes.txt": b"hello"})
    summary = json.loads(json.dumps(asdict(describe_data(tmp_path))))
    assert [problem["name"] for problem in summary["problems"]] == list(bad)
    assert (summary["images"], summary["classes"], summary["sizes"]) == (1, ["c"], {"64x64": 1})
    for _ in ("built", "cached"):
        events.clear()
        data = open_data(tmp_path, observe=events)
        [notice] = [text for text in events.notices if "Left out" not in text]
        assert "Skipped 4" in notice
        assert all(name in notice for name in bad)
        assert pictures.class_by_picture(data) == {photo.tobytes(): "c"}
    assert json.loads(json.dumps(asdict(describe_data(tmp_path)))) == summary


def test_a_set_with_nothing_to_read_is_refused(tmp_path, pictures):
    with pytest.raises(UserError, match="Found no images"):
        open_data(pictures.write(tmp_path, {"notes.txt": b"hello"}))
    with pytest.raises(UserError, match=r"a\.png is empty"):
        open_data(pictures.write(tmp_path, {"a.png": b""}))


def test_files_are_found_and_hidden_ones_ignored(tmp_path, pictures):
    found = {"b/1.PNG": "b", "b/deep/er/2.Png": "b", "Z/3.png": "Z", "a/no-suffix": "a", "loose.png": None}
    hidden = [".x.png", "b/._1.PNG", ".git/4.png", "__MACOSX/b/1.png", "b/@eaDir/1.png", "run/previews/0.png"]
    pictures.write(tmp_path, [*found, *hidden])
    pictures.write(
        tmp_path,
        {"run/metrics.jsonl": b"", "run/config.json": b"", "text/README": b"words", "b/clip.mov": b"\0" * 99},
    )
    data = open_data(tmp_path)
    assert data.classes == ("Z", "a", "b")
    assert data.problems == ()
    expected = {pictures.noise(seed).tobytes(): name for seed, name in enumerate(found.values())}
    assert pictures.class_by_picture(data) == expected
    assert pictures.class_by_picture(open_data(tmp_path, classes=False)) == dict.fromkeys(expected)


def test_order_and_split_follow_the_hash_of_each_file(tmp_path, pictures):
    contents = pictures.contents([f"{'ab'[i % 2]}/{i}.png" for i in range(120)])
    hashes = [int(hashlib.sha256(content).hexdigest()[:16], 16) for content in contents.values()]
    data = open_data(pictures.write(tmp_path, contents))
    for split, held_out in ((data.train, False), (data.test, True)):
        seeds = [i for i in sorted(range(120), key=hashes.__getitem__) if (hashes[i] % 20 == 0) == held_out]
        np.testing.assert_array_equal(pictures.levels(split), np.stack([pictures.noise(i) for i in seeds]))
        assert split.labels.tolist() == [i % 2 for i in seeds]


def test_a_copy_of_a_held_out_image_is_held_out_too(tmp_path, pictures):
    files = {f"{folder}/{i}.png": pictures.noise(i) for folder in "ab" for i in range(80)}
    data = open_data(pictures.write(tmp_path, files))
    train, test = (set(pictures.class_by_picture(data, [split])) for split in ("train", "test"))
    assert test
    assert not train & test


def test_archives_from_any_system_read_like_the_folder(tmp_path, pictures):
    contents = pictures.contents([f"{name}/{i}.png" for name in ("café", "猫", "dog") for i in range(4)])
    expected = open_data(pictures.write(tmp_path / "folder", contents))
    assert expected.classes == ("café", "dog", "猫")

    decomposed = {unicodedata.normalize("NFD", name): content for name, content in reversed(contents.items())}
    windows = {name.replace("/", "\\"): content for name, content in contents.items()}
    # zipfile flags every name that is not ASCII, so the macOS names are put in after writing.
    mac = {f"top/{name}".encode(): content for name, content in decomposed.items()}
    mac |= {b"top/": b"", b"top/.DS_Store": b"x", b"__MACOSX/top/dog/._0.png": b"x"}
    stand_ins = {name: f"{i}~".rjust(len(name), "#") for i, name in enumerate(mac)}
    content = write_zip(tmp_path / "mac.ZIP", {stand_ins[name]: mac[name] for name in mac}).read_bytes()
    for name in sorted(mac, key=len, reverse=True):
        content = content.replace(stand_ins[name].encode(), name)
    (tmp_path / "mac.ZIP").write_bytes(content)

    for source in (
        pictures.write(tmp_path / "decomposed", decomposed),
        write_zip(tmp_path / "windows.zip", windows),
        tmp_path / "mac.ZIP",
    ):
        data = open_data(source)
        assert (data.fingerprint, data.problems, data.name) == (expected.fingerprint, (), source.name)


@pytest.mark.parametrize(
    ("names", "train", "test"),
    [
        ("train/a train/b test/b", ["a", "b"], ["b"]),
        ("set/Train/a set/Train/b set/Val/a", ["a", "b"], ["a"]),
        ("train/a train/b test", ["a", "b"], [None]),
        ("train/a train/b test/unknown", ["a", "b"], [None]),
        ("train2017 val2017", [None], [None]),
        ("train/a val/a test/a", ["a"], ["a"]),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/a seg_test/seg_test/b seg_pred",
            *[["a", "b"]] * 2,
        ),
    ],
)
def test_split_folders_are_the_splits(tmp_path, pictures, names, train, test):
    folders = names.split()
    data = open_data(pictures.write(tmp_path, [f"{folder}/x.png" for folder in folders]))
    seeds = [
        i for i, folder in enumerate(folders) if ("test" if "test" in names else "val") in folder.lower()
    ]
    held_out = {pictures.noise(seed).tobytes(): name for seed, name in zip(seeds, test, strict=True)}
    assert pictures.class_by_picture(data, ["test"]) == held_out
    trained = {pictures.noise(seed).tobytes(): name for seed, name in enumerate(train)}
    assert pictures.class_by_picture(data, ["train"]) == trained
    summary = describe_data(tmp_path)
    assert (summary.images, summary.unused) == (len(folders), len(folders) - len(train) - len(test))
    assert bool(summary.notes) == bool(summary.unused)


@pytest.mark.parametrize(
    ("names", "in_folder", "in_zip"),
    [
        ("bus train", ("bus", "train"), ("bus", "train")),
        ("bullet_train test_tube", ("bullet_train", "test_tube"), ("bullet_train", "test_tube")),
        ("top/a top/b", ("a", "b"), ("a", "b")),
        ("train/a train/b", ("a", "b"), ("a", "b")),
        ("roses", ("roses",), ()),
        ("top top/a", ("top",), ("a",)),
        ("train", (), ()),
    ],
)
def test_which_folders_are_classes(tmp_path, pictures, names, in_folder, in_zip):
    contents = pictures.contents([f"{folder}/x.png" for folder in names.split()])
    assert open_data(pictures.write(tmp_path / "set", contents)).classes == in_folder
    assert open_data(write_zip(tmp_path / "set.zip", contents)).classes == in_zip


def test_a_folder_of_zips_reads_each_as_a_folder(tmp_path, pictures):
    write_zip(tmp_path / "train.zip", pictures.contents(["train/a/1.png", "train/b/2.png"]))
    write_zip(tmp_path / "test.zip", pictures.contents({"b/3.png": pictures.noise(3)}))
    data = open_data(tmp_path)
    assert (data.classes, len(data.train), data.test.labels.tolist()) == (("a", "b"), 2, [1])


def test_links_are_followed_once_and_broken_ones_reported(tmp_path, pictures):
    pictures.write(tmp_path, ["set/a/1.png", "elsewhere/2.png"])
    for link, target in {"b": "elsewhere", "a/loop": "set", "a/gone.png": "gone", "self": "set/self"}.items():
        (tmp_path / "set" / link).symlink_to(tmp_path / target)
    summary = describe_data(tmp_path / "set")
    assert summary.images_per_class == {"a": 1, "b": 1}
    assert [problem.name for problem in summary.problems] == ["a/gone.png"]


def test_a_damaged_zip_is_refused_and_a_damaged_member_skipped(tmp_path, pictures):
    path = write_zip(tmp_path / "set.zip", pictures.contents(["1.png", "2.png"]))
    content = bytearray(path.read_bytes())
    content[100] ^= 0xFF
    path.write_bytes(content)
    assert [problem.name for problem in open_data(path).problems] == ["1.png"]
    path.write_bytes(content[:300])
    with pytest.raises(UserError, match=r"Cannot read set\.zip"):
        open_data(path)


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ([(24, 40)] * 2, (1, 24, 40)),
        ([(256, 64)] * 2, (1, 128, 32)),
        ([(257, 257)] * 2, (1, 64, 64)),
        ([(20, 30), (24, 24), (200, 300)], (1, 24, 24)),
        ([(8, 8)] * 40 + [(8, 8, 3)], (3, 8, 8)),
        ([(8, 9)] * 40 + [(8, 10)], (1, 8, 8)),
    ],
)
def test_the_chosen_shape_can_be_asked_for_again(tmp_path, pictures, events, shapes, expected):
    pictures.write(tmp_path, {f"{i:02}.png": pictures.noise(i, shape) for i, shape in enumerate(shapes)})
    chosen = open_data(tmp_path)
    assert chosen.shape == expected == tuple(chosen.train.images(slice(1)).shape[1:])
    again = open_data(tmp_path, size=expected[1:], channels=expected[0], observe=events)
    assert again.fingerprint == chosen.fingerprint
    assert not events.decoded
