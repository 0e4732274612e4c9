import gzip
import io
import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowmatch.core.errors import UserError
from flowmatch.data import describe_data, open_data

GREY = np.random.default_rng(0).integers(0, 256, (6, 7, 9), dtype=np.uint8)
COLOUR = np.random.default_rng(1).integers(0, 256, (6, 7, 9, 3), dtype=np.uint8)
LABELS = np.array([2, 0, 10, 2, 0, 10], np.uint8)
NAMES = ["2", "0", "10"] * 2


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def parquet(pictures, images=COLOUR, names=None, **columns):
    cells = [{"bytes": pictures.encode(image), "path": None} for image in images]
    table = pa.table({"img": cells} | columns)
    if names:
        features = {"img": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": names}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    return saved(lambda buffer: pq.write_table(table, buffer, row_group_size=4))


def by_picture(images, names):
    return {image.tobytes(): name for image, name in zip(images, names, strict=True)}


@pytest.mark.parametrize("layout", ["{}-{}-idx{}-ubyte", "raw/{}-{}-idx{}-ubyte.gz", "{}-{}.idx{}-ubyte"])
def test_idx_keeps_its_order_and_test_split(tmp_path, pictures, layout):
    pack = gzip.compress if layout.endswith(".gz") else bytes
    for split, rows in (("train", slice(4)), ("t10k", slice(4, 6))):
        for role, array in (("images", GREY[rows]), ("labels", LABELS[rows])):
            pictures.write(tmp_path, {layout.format(split, role, array.ndim): pack(idx(array))})
    data = open_data(tmp_path)
    assert data.classes == ("0", "2", "10")
    np.testing.assert_array_equal(pictures.levels(data.train)[..., 0], GREY[:4])
    np.testing.assert_array_equal(pictures.levels(data.test)[..., 0], GREY[4:])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([1, 0, 2, 1], [0, 2])


def test_idx_kept_both_packed_and_unpacked_counts_once(tmp_path, pictures):
    files = {"train-images-idx3-ubyte": idx(GREY), "train-images-idx3-ubyte.gz": gzip.compress(idx(GREY))}
    assert describe_data(pictures.write(tmp_path, files)).images == 6


@pytest.mark.parametrize(
    ("stored", "expected", "value_range"),
    [
        (GREY, GREY, None),
        (GREY[..., None], GREY, None),
        (GREY[:, None], GREY, None),
        (COLOUR, COLOUR, None),
        (np.ascontiguousarray(COLOUR.transpose(0, 3, 1, 2)), COLOUR, None),
        (np.asfortranarray(COLOUR), COLOUR, None),
        (np.concatenate([COLOUR, np.full_like(COLOUR[..., :1], 255)], -1), COLOUR, None),
        ((GREY.astype(int) * 257).astype(">u2"), GREY, None),
        (GREY > 127, (GREY > 127).astype(np.uint8) * 255, None),
        (COLOUR / np.float32(127.5) - 1, COLOUR, (-1, 1)),
        (GREY.astype(np.int64), GREY, (0, 255)),
    ],
)
def test_npy_layouts_and_types(tmp_path, pictures, stored, expected, value_range):
    np.save(tmp_path / "set.npy", stored)
    data = open_data(tmp_path / "set.npy", value_range=value_range)
    assert pictures.class_by_picture(data) == by_picture(expected, [None] * 6)


@pytest.mark.parametrize(
    ("arrays", "names"),
    [
        ({"arr_0": GREY, "arr_1": LABELS}, NAMES),
        ({"images": GREY, "masks": 255 - GREY, "ids": np.arange(6), "labels": LABELS[:, None]}, NAMES),
        ({"x": GREY, "y": np.eye(11)[LABELS]}, NAMES),
        ({"x": GREY, "y": LABELS.astype(float)}, NAMES),
        ({"x": GREY, "y": np.array(["猫", "dog"] * 3)}, ["猫", "dog"] * 3),
        ({"x": GREY, "y": np.array([-1, 4] * 3)}, [None, "4"] * 3),
        ({"x_train": GREY[:4], "y_train": LABELS[:4], "x_test": GREY[4:], "y_test": LABELS[4:]}, NAMES),
    ],
)
def test_npz_labels(tmp_path, pictures, arrays, names):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    data = open_data(tmp_path / "set.npz")
    assert pictures.class_by_picture(data) == by_picture(GREY, names)
    if "x_test" in arrays:
        np.testing.assert_array_equal(pictures.levels(data.test)[..., 0], GREY[4:])


def test_arrays_resize_like_image_files(tmp_path, pictures):
    np.save(tmp_path / "set.npy", COLOUR)
    pictures.write(tmp_path / "files", {f"{i}.png": image for i, image in enumerate(COLOUR)})
    from_array, from_files = (open_data(tmp_path / name, size=5, channels=1) for name in ("set.npy", "files"))
    assert pictures.class_by_picture(from_array) == pictures.class_by_picture(from_files)


def test_pickled_labels_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    np.savez(tmp_path / "set.npz", x=GREY, y=np.array([Marker()] * 6))
    with pytest.raises(UserError, match=r"object labels.*classes=False"):
        open_data(tmp_path / "set.npz")
    assert open_data(tmp_path / "set.npz", classes=False).classes == ()
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.npy": saved(np.save, GREY / 255)}, r"float64 values, seen from 0 to 1\. .*value.range"),
        ({"a.npy": saved(np.save, GREY * np.nan)}, "NaN"),
        ({"a.npy": saved(np.save, GREY.reshape(6, 63))}, r"shape \(6, 63\).*\(N, H, W\)"),
        ({"a.npy": saved(np.save, GREY.reshape(6, 63)), "a.txt": b""}, r"Found no images.*\(N, H, W\)"),
        ({"a.npy": saved(np.save, COLOUR[0])}, r"shape \(7, 9, 3\)"),
        ({"a.npy": saved(np.save, GREY[:0])}, "holds no images"),
        ({"a.npy": saved(np.save, GREY)[:-1]}, "more than the file holds"),
        ({"a.npz": saved(np.savez, GREY, GREY)}, "Several arrays could be the images"),
        ({"a.npz": saved(np.savez, x=GREY, y=LABELS[:5])}, r"shape \(5,\) for 6 images"),
        ({"a.npz": saved(np.savez, x=GREY, y=LABELS / 4)}, r"label \d\.5.*classes=False"),
        ({"a.npz": saved(np.savez, x=GREY, y=np.ones((6, 3)))}, "several labels per image"),
        ({"images-idx3-ubyte.gz": gzip.compress(idx(GREY))[:-20]}, "Cannot read images-idx3-ubyte.gz"),
        ({"images-idx3-ubyte.gz": gzip.compress(idx(GREY))[:-8] + bytes(8)}, "CRC"),
        ({"images-idx3-ubyte": struct.pack(">4I", 0x803, 2**31, 2**31, 2**31)}, "more than the file holds"),
        ({"images-idx3-ubyte": b"<html>Not found</html>"}, "does not start like an idx file"),
        ({f"{name}/train-images-idx3-ubyte": idx(GREY) for name in "ab"}, "several sets"),
        ({"a.parquet": b"PAR1"}, r"Cannot read a\.parquet"),
        ({"a.parquet": saved(lambda file: pq.write_table(pa.table({"url": ["x"]}), file))}, "only url"),
    ],
)
def test_bad_files_are_refused_with_the_cause(tmp_path, pictures, files, message):
    with pytest.raises(UserError, match=message):
        open_data(pictures.write(tmp_path, files))


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"label": [1, 0, -1] * 2, "names": ["zebra", "ant"]}, ["ant", "zebra", None] * 2),
        ({"label": ["b", "a", None] * 2}, ["b", "a", None] * 2),
        ({"Class": pa.array(["b", "a"] * 3).dictionary_encode()}, ["b", "a"] * 3),
        ({"label": LABELS}, NAMES),
        ({"label": [-1] * 6, "names": ["zebra"]}, [None] * 6),
        ({"celeb_id": LABELS, "labels": [[1, 2]] * 6}, [None] * 6),
    ],
)
def test_parquet_labels(tmp_path, pictures, columns, names):
    data = open_data(pictures.write(tmp_path, {"a.parquet": parquet(pictures, **columns)}))
    assert pictures.class_by_picture(data) == by_picture(COLOUR, names)


def test_labels_picks_a_column_or_an_array_and_is_refused_where_there_is_no_choice(tmp_path, pictures):
    files = {
        "a.parquet": parquet(pictures, label=LABELS, Side=list("lr") * 3),
        "a.npz": saved(np.savez, x=COLOUR, y=LABELS, side=np.array(list("lr") * 3)),
    }
    pictures.write(tmp_path, files | {"images-idx3-ubyte": idx(GREY)})
    for name in files:
        assert pictures.class_by_picture(open_data(tmp_path / name, labels="side")) == by_picture(
            COLOUR, "lr" * 3
        )
        with pytest.raises(UserError, match=r"'leaf'\. Choose from"):
            open_data(tmp_path / name, labels="leaf")
    with pytest.raises(UserError, match="nothing to choose"):
        open_data(tmp_path / "images-idx3-ubyte", labels="side")


def test_parquet_rows_that_are_damaged_do_not_shift_the_labels(tmp_path, pictures):
    cells = [pictures.encode(COLOUR[0]), None, b"junk", pictures.encode(COLOUR[3])]
    pq.write_table(pa.table({"jpg": cells, "label": list("abcd")}), tmp_path / "a.parquet")
    data = open_data(tmp_path / "a.parquet")
    assert [problem.name for problem in data.problems] == ["a.parquet, row 1", "a.parquet, row 2"]
    assert pictures.class_by_picture(data) == by_picture(COLOUR[[0, 3]], "ad")


def test_a_preview_beside_parquet_is_left_out_with_a_word(tmp_path, pictures, events):
    data = open_data(
        pictures.write(tmp_path, {"a.parquet": parquet(pictures), "b.png": GREY[0]}), observe=events
    )
    assert len(data.train) + len(data.test) == 6
    assert events.notices[0] == "Read the Parquet files and left out the image files, such as b.png."


def test_several_parquet_configurations_are_not_merged(tmp_path, pictures):
    pictures.write(tmp_path, {f"{name}/train-0.parquet": parquet(pictures) for name in ("full", "small")})
    with pytest.raises(UserError, match="full/ and small/"):
        open_data(tmp_path)


@settings(max_examples=5 * settings().max_examples)
@given(st.sampled_from(["a.npy", "a.npz", "images-idx3-ubyte", "a.parquet", "a.png", "a.zip"]), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, pictures, name, data):
    content = bytearray(
        {
            "a.npy": lambda: saved(np.save, GREY[:1]),
            "a.npz": lambda: saved(np.savez_compressed, x=GREY[:1], y=LABELS[:1]),
            "images-idx3-ubyte": lambda: idx(GREY[:1]),
            "a.parquet": lambda: parquet(pictures, GREY[:1], ["a"], label=[0]),
            "a.zip": lambda: saved(np.savez, **{"é/x": GREY[:1]}),
            "a.png": lambda: pictures.encode(GREY[0]),
        }[name]()
    )
    for _ in range(data.draw(st.integers(1, 3))):
        content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    folder = pictures.write(tmp_path_factory.getbasetemp() / "damaged", {name: bytes(content)})
    try:
        outcome = describe_data(folder / name).name
    except UserError as error:
        outcome = str(error)
    assert name in outcome or "x.np" in outcome
