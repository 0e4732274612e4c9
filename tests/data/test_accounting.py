"""Every visible file is read, gives labels, or is counted with a reason."""

import io
import json
import tarfile
import zipfile
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import flowmatch as fm
from flowmatch.core.errors import UserError
from flowmatch.data import PixelFormat, describe_data, open_data
from flowmatch.data.formats import read_source
from flowmatch.data.listing import list_files
from flowmatch.data.reading import Reading
from flowmatch.outputs.image_folder import open_image_folder

PETS = [f"{name}/{name}{number}.png" for name in ("cat", "dog") for number in range(4)]


def packed(name, contents):
    buffer = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            for member, content in contents.items():
                archive.writestr(member, content)
    else:
        mode = {"tar": "w", "tgz": "w:gz"}.get(name.rpartition(".")[2], f"w:{name.rpartition('.')[2]}")
        with tarfile.open(fileobj=buffer, mode=mode) as archive:
            for member, content in contents.items():
                entry = tarfile.TarInfo(member)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return {name: buffer.getvalue()}


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


@pytest.fixture
def expected(pictures):
    """What `class_by_picture` gives for pictures that were written in the order of `labels`."""
    return lambda labels: {pictures.noise(seed).tobytes(): label for seed, label in enumerate(labels)}


@pytest.fixture
def assert_only_pets(pictures, expected):
    def check(folder):
        assert pictures.class_by_picture(open_data(folder)) == expected(name[:3] for name in PETS)
        summary = describe_data(folder)
        assert summary.images == len(PETS)
        return summary

    return check


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        ([name.replace(".png", "-masklabel.png") for name in PETS], "masks and other copies"),
        (["cover.png"], "covers and previews"),
        (["#recycle/cat/old.png", "dog/@Recycle/old.png"], "files in a file server's bin or snapshots"),
        (["Thumbnails/1.png", "cat/_thumbnails/2.png"], "thumbnails"),
        (["cat/metrics.jsonl", "dog/config.json"], "tables and text that give no labels"),
        ([name.replace(".png", ".txt") for name in PETS], "captions beside images"),
        (["labels.xlsx"], "spreadsheets that are not saved as CSV"),
    ],
)
def test_what_lies_among_the_images_is_counted_and_not_trained_on(
    tmp_path, pictures, assert_only_pets, extra, reason
):
    contents = {name: pictures.noise(99) if name.endswith(".png") else b"{}" for name in extra}
    pictures.write(pictures.write(tmp_path, PETS), contents)
    assert assert_only_pets(tmp_path).left_out == {reason: len(extra)}


@pytest.mark.parametrize(
    "names",
    [
        *("mask no_mask", "mask bare", "thumbs palm", "label bottle", "cover spine", "thumbnail toenail"),
        *("face face_mask", "depth rgb", "labels photos", "car car_gt", "recycled recycle_bin organic"),
    ],
)
def test_classes_that_are_named_like_clutter_stay(tmp_path, pictures, names):
    pictures.write(tmp_path, [f"{name}/{number}.png" for name in names.split() for number in range(3)])
    assert describe_data(tmp_path).images_per_class == dict.fromkeys(names.split(), 3)


@pytest.mark.parametrize("ending", [".npz", "_0512x0512_sd3.npz", ".npy"])
def test_latents_beside_photos_are_not_the_data(tmp_path, pictures, assert_only_pets, ending):
    latents = saved(np.save if ending == ".npy" else np.savez, np.ones((4, 32, 32), np.float32))
    pictures.write(pictures.write(tmp_path, PETS), {name.replace(".png", ending): latents for name in PETS})
    assert assert_only_pets(tmp_path).left_out == {"other files named after images": 8}


def test_a_stray_picture_does_not_make_a_wrapper_the_class(tmp_path, pictures, assert_only_pets):
    pictures.write(tmp_path, [*(f"images/{name}" for name in PETS), "IMG_1.png"])
    assert assert_only_pets(tmp_path).left_out == {"covers and previews": 1}


def test_latents_in_a_folder_of_their_own_are_not_the_data(tmp_path, pictures):
    latents = saved(np.savez, np.ones((4, 32, 32), np.float32))
    pictures.write(tmp_path, ["a.png", "b.png", "c.png", "d.png"])
    pictures.write(tmp_path, {f"cache/{name}_0512x0512_sd.npz": latents for name in "abcd"})
    assert describe_data(tmp_path).left_out == {"other files named after images": 4}


def test_photos_beside_a_single_album_are_not_covers(tmp_path, pictures):
    pictures.write(tmp_path, ["a.png", "b.png", *(f"holiday/{number}.png" for number in range(9))])
    assert describe_data(tmp_path).images == 11


def test_archives_that_are_numbered_as_classes_are_not_shards(tmp_path, pictures):
    for name in ("class001", "class002"):
        pictures.write(tmp_path, packed(f"{name}.zip", pictures.contents(["0.png", "1.png"])))
    assert describe_data(tmp_path).classes == ["class001", "class002"]


@pytest.mark.parametrize("channels", [1, 3, 6])
def test_tiff_results_are_left_out_wherever_they_are_copied(tmp_path, pictures, assert_only_pets, channels):
    floats = PixelFormat(dtype="float32", black=0, white=1, deep=True)
    with open_image_folder(tmp_path / "samples", floats, False, []) as folder:
        folder.add(torch.zeros(channels, 8, 8), {"seed": 0})
    content = (tmp_path / "samples/images/000000.tif").read_bytes()
    table = b"file_name,label\nimages/000000.tif,x\n"
    pictures.write(pictures.write(tmp_path, PETS), {"cat/copy.tif": content, "samples/metadata.csv": table})
    assert assert_only_pets(tmp_path).left_out == {"flowmatch's own output": 3}
    assert describe_data(tmp_path / "samples", value_range=(0, 1)).images_per_class == {"x": 1}


@pytest.mark.parametrize("name", ["a.npy", "a.zip"])
def test_samples_never_replace_the_array_or_archive_beside_them(tmp_path, pictures, name):
    array = {name: saved(np.save, pictures.noise(0, (len(PETS), 8, 8)))}
    pictures.write(tmp_path, array if name == "a.npy" else packed(name, pictures.contents(PETS)))
    with open_image_folder(tmp_path / "samples", PixelFormat(), False, []) as folder:
        for _ in range(12):
            folder.add(torch.zeros(1, 8, 8), {})
    summary = describe_data(tmp_path)
    assert (summary.images, summary.left_out) == (len(PETS), {"flowmatch's own output": 12})


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tgz", "a.tar.bz2", "a.tar.xz"])
def test_an_archive_beside_a_preview_is_the_set(tmp_path, pictures, assert_only_pets, name):
    archive = packed(name, pictures.contents([f"./pets/{each}" for each in PETS]))
    pictures.write(tmp_path, archive | {"large.png": pictures.noise(99, (128, 128, 3))})
    assert assert_only_pets(tmp_path).left_out == {"covers and previews": 1}
    assert assert_only_pets(tmp_path / name).left_out == {}


def test_an_archive_that_was_unpacked_and_weeded_is_not_read_again(tmp_path, pictures, assert_only_pets):
    pictures.write(pictures.write(tmp_path, PETS), packed("a.zip", pictures.contents([*PETS, "cat/bad.png"])))
    assert assert_only_pets(tmp_path).left_out == {"archives that were not opened": 1}
    pictures.write(tmp_path, packed("a.zip", pictures.contents([f"{number}.png" for number in range(20)])))
    with pytest.raises(UserError, match=r"8 pictures.* and 20 others in a\.zip"):
        open_data(tmp_path)


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
@pytest.mark.parametrize("length", [0.1, 0.4])
def test_a_tar_that_is_cut_off_is_refused(tmp_path, pictures, suffix, length):
    [(name, content)] = packed(f"a{suffix}", pictures.contents(PETS)).items()
    with pytest.raises(UserError, match=r"Cannot read a\.tar"):
        open_data(pictures.write(tmp_path, {name: content[: int(len(content) * length)]}))


@pytest.mark.parametrize(("suffix", "form"), [(".cls", "{}\n"), (".json", '{{"label": {}}}'), (".txt", "{}")])
def test_webdataset_shards_give_labels_and_splits_and_are_not_classes(
    tmp_path, pictures, expected, suffix, form
):
    for shard, name in enumerate(["pets-train-0000.tar", "pets-train-0001.tar.gz", "pets-test-0000.tar"]):
        members = {f"{key}.png": pictures.encode(pictures.noise(2 * shard + key)) for key in (0, 1)}
        members |= {f"{key}{suffix}": form.format((key + shard) % 2).encode() for key in (0, 1)}
        pictures.write(tmp_path, packed(name, members))
    data = open_data(tmp_path)
    assert pictures.class_by_picture(data) == expected([None] * 6 if suffix == ".txt" else "011001")
    assert set(pictures.class_by_picture(data, ["test"])) == {pictures.noise(n).tobytes() for n in (4, 5)}
    assert describe_data(tmp_path).left_out == ({"captions beside images": 6} if suffix == ".txt" else {})


@pytest.mark.parametrize(
    ("names", "are_classes"),
    [("00000 00001", False), ("part1 part2", False), ("0 1", True), ("n01440764 n01443537", True)],
)
def test_archives_are_classes_unless_they_are_numbered_as_shards(tmp_path, pictures, names, are_classes):
    for seed, name in enumerate(names.split()):
        pictures.write(tmp_path, packed(f"{name}.tar", {"x.png": pictures.encode(pictures.noise(seed))}))
    assert describe_data(tmp_path).classes == (names.split() if are_classes else [])


def test_nested_classes_offer_their_leaves(tmp_path, pictures, expected):
    folders = ["Birds/Wren", "Birds/Owl/Barn", "Cats/Lynx", "Birds/other", "Cats/other"]
    pictures.write(tmp_path, [f"{folder}/x.png" for folder in folders])
    summary = describe_data(tmp_path)
    assert summary.classes == ["Birds", "Cats"]
    assert "5 leaf folders" in summary.notes[0]
    leaves = ["Wren", "Barn", "Lynx", "Birds/other", "Cats/other"]
    assert pictures.class_by_picture(open_data(tmp_path, labels="leaf")) == expected(leaves)


@pytest.mark.parametrize("form", ["{split}{name}", "set/{split}_{name}", "{name}-{split}", "{name}/{split}"])
def test_classes_with_their_own_splits_hold_out_their_test_folders(tmp_path, pictures, expected, form):
    folders = [form.format(split=split, name=name) for split in ("train", "test") for name in "AB"]
    data = open_data(pictures.write(tmp_path, [f"{folder}/x.png" for folder in folders]))
    assert pictures.class_by_picture(data) == expected("ABAB")
    assert pictures.class_by_picture(data, ["train"]) == expected("AB")


def test_a_class_that_cannot_be_decoded_is_named(tmp_path, pictures, assert_only_pets):
    pictures.write(tmp_path, {f"fox/{number}.jxl": b"\xff\x0a" + bytes(30) for number in range(5)})
    with pytest.raises(
        UserError, match=r"only images in a format that flowmatch cannot decode \(fox/0\.jxl\)"
    ):
        open_data(tmp_path)
    summary = assert_only_pets(pictures.write(tmp_path, PETS))
    assert summary.left_out == {"images in a format that flowmatch cannot decode": 5}
    assert "5 .jxl files in fox/" in summary.notes[0]


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_every_page_of_a_tiff_is_an_image(tmp_path, pictures, expected, options):
    for start, name in ((0, "a"), (5, "b")):
        first, *rest = (Image.fromarray(pictures.noise(seed)) for seed in range(start, start + 5))
        stack = pictures.encode(first, "TIFF", save_all=True, append_images=rest, **options)
        pictures.write(tmp_path, {f"{name}/stack.tif": stack})
    assert pictures.class_by_picture(open_data(tmp_path)) == expected("aaaaabbbbb")


@pytest.mark.parametrize(
    "options",
    [{"tile": (16, 16)}, {"byteorder": ">", "rowsperstrip": 7}, {"compression": "zlib", "predictor": True}],
)
def test_deep_pages_keep_every_value_and_reduced_copies_are_not_pages(tmp_path, options):
    stack = np.random.default_rng(0).integers(0, 2**16, (3, 20, 24, 3), np.uint16)
    options = dict(options)
    with tifffile.TiffWriter(tmp_path / "a.tif", byteorder=options.pop("byteorder", "<")) as writer:
        writer.write(stack, photometric="rgb", **options)
        writer.write(stack[0, ::2, ::2], photometric="rgb", subfiletype=1)
    [part] = read_source("a", list_files(tmp_path, tmp_path / "cache"), Reading(), ExitStack()).parts
    pages = [tifffile.imread(file.open()) for chunk in part.chunks() for file in chunk]
    np.testing.assert_array_equal(pages, stack)


def test_pages_that_are_channels_are_not_taken_for_images(tmp_path):
    page = Image.new("L", (8, 8))
    page.save(tmp_path / "a.tif", save_all=True, append_images=[page], description="ImageJ=1\nchannels=2\n")
    with pytest.raises(UserError, match=r"pages of a\.tif are 2 channels"):
        open_data(tmp_path)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_an_array_for_each_image_reads_like_the_pictures(tmp_path, pictures, assert_only_pets, axes, suffix):
    save = np.save if suffix == ".npy" else np.savez
    arrays = (saved(save, pictures.noise(seed).transpose(axes)) for seed in range(8))
    pictures.write(tmp_path, dict(zip((name.replace(".png", suffix) for name in PETS), arrays, strict=True)))
    assert assert_only_pets(tmp_path).left_out == {}


@pytest.mark.parametrize(("shape", "images"), [((9, 9), 3), ((20, 9, 9), 60), ((6, 9, 9), None)])
def test_grey_arrays_are_images_or_shards_or_a_question(tmp_path, shape, images):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).integers(0, 256, shape, np.uint8))
    if images:
        assert describe_data(tmp_path).images == images
    else:
        with pytest.raises(UserError, match="one image with 6 channels, or 6 grey images"):
            describe_data(tmp_path)


def test_images_in_the_place_of_labels_are_not_ignored(tmp_path, pictures):
    x = pictures.noise(0, (6, 8, 8))
    np.savez(tmp_path / "a.npz", x=x, y=255 - x)
    with pytest.raises(UserError, match=r"y\.npy holds images of shape \(6, 8, 8\).*classes=False"):
        open_data(tmp_path)
    summary = describe_data(tmp_path, classes=False)
    assert (summary.images, summary.left_out) == (6, {"arrays that were not read": 1})


@pytest.mark.parametrize("partner", ["y", "mask"])
def test_an_array_for_each_image_is_told_from_its_partner(tmp_path, pictures, expected, partner):
    for number in range(3):
        np.save(tmp_path / f"{number}.npy", pictures.noise(number))
        np.save(tmp_path / f"{number}_{partner}.npy", pictures.noise(9))
    assert pictures.class_by_picture(open_data(tmp_path, classes=False)) == expected([None] * 3)
    assert describe_data(tmp_path, classes=False).left_out == {"arrays that were not read": 3}


def test_a_table_beside_an_archive_labels_its_images(tmp_path, pictures, expected):
    pictures.write(tmp_path, packed("a.tar", pictures.contents(["0.png", "1.png"])))
    pq.write_table(pa.table({"file": ["0.png", "1.png"], "label": ["a", "b"]}), tmp_path / "a.parquet")
    assert pictures.class_by_picture(open_data(tmp_path)) == expected("ab")


def test_samples_and_runs_among_the_pictures_are_left_out(tmp_path, pictures, assert_only_pets):
    def sample(folder):
        fm.sample("digits", count=2, steps=1, out=tmp_path / folder)

    sample("cat")  # This marks the whole folder, since it is empty.
    pictures.write(tmp_path, PETS)
    sample("dog")
    sample("samples")
    (tmp_path / "dog/copy.png").write_bytes((tmp_path / "samples/images/000000.png").read_bytes())
    table = b"file_name,label\nimages/000000.png,x\nimages/000001.png,y\n"
    pictures.write(tmp_path, {"samples/metadata.csv": table})
    run = {"config.json": b"{}", "metrics.jsonl": b"", "previews/0.png": pictures.noise(99)}
    pictures.write(tmp_path / "run", run)
    pictures.write(tmp_path / "dog", run)
    assert assert_only_pets(tmp_path).left_out["flowmatch's own output"] >= 3 * 3 + 2
    assert describe_data(tmp_path / "samples").images_per_class == {"x": 1, "y": 1}


FOLDERS = ["", "a/", "a/b/", "c/", "train/", "test/", "masks/", "#recycle/", "thumbnails/"]
STEMS = ["1", "2", "3", "1-mask", "cover", "labels"]
SUFFIXES = [".png", ".png", ".png", ".txt", ".json", ".csv", ".jxl", ".mp4", ".xlsx", ".7z", ""]


@given(st.sets(st.tuples(*map(st.sampled_from, (FOLDERS, STEMS, SUFFIXES)))), st.booleans(), st.booleans())
def test_the_counts_add_up(tmp_path_factory, pictures, names, with_table, archived):
    names = {"".join(name) for name in names} | {f"own/p{number}.png" for number in range(4)}
    contents = pictures.contents({name: pictures.noise(0) if ".png" in name else b"{}" for name in names})
    if with_table:
        contents["table.json"] = json.dumps({"labels": {"own/p0.png": "x"}}).encode()
    folder = pictures.write(
        tmp_path_factory.mktemp("set"), packed("a.tar", contents) if archived else contents
    )
    with ExitStack() as stack:
        reading = Reading(labels="label" if with_table else None)
        source = read_source("set", list_files(folder, folder / "cache"), reading, stack)
        read = [file.name for part in source.parts for chunk in part.chunks() for file in chunk]
    assert len(set(read)) == len(read) == sum(part.count for part in source.parts)
    assert len(read) + with_table + sum(source.left_out.values()) == len(contents)
