import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flowmatch.core.errors import UserError
from flowmatch.data import describe_data, open_data

FILES = [f"images/{number:03}.png" for number in range(1, 5)]
LABELS = ["cat", "café", "cat", "café"]


def rows(form, header="", end="\n"):
    lines = (form.format(n=n, label=label, i=n - 1) for n, label in enumerate(LABELS, 1))
    return header + "".join(line + end for line in lines)


def as_parquet(**columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


@pytest.fixture
def labels_of(tmp_path, pictures):
    """The class of each of `names`, given the text or bytes of the other files."""

    def labels_of(tables, names=FILES, **options):
        pictures.write(tmp_path, names)
        pictures.write(tmp_path, {k: v.encode() if isinstance(v, str) else v for k, v in tables.items()})
        found = pictures.class_by_picture(open_data(tmp_path, **options))
        return [found[pictures.noise(seed).tobytes()] for seed in range(len(names))]

    return labels_of


CLEAN = rows("images/{n:03}.png,{label}", "file_name,label\n")
PAIRS = list(zip(FILES, LABELS, strict=True))
TABLES = {
    "by path": ("metadata.csv", CLEAN),
    "beside the images": ("images/metadata.csv", rows("{n:03}.png,{label}", "file_name,label\n")),
    "by name": ("notes/My Labels.CSV", rows("{label},{n:03}.PNG", "Class,Image\n")),
    "by stem": ("a.csv", rows("{n:03},{label}", "id,breed\n")),
    "by a stem that lost its zeros": ("a.csv", rows("{i},{n}.0,{label}", ",image_id,label\n")),
    "by another suffix": ("a.csv", rows("{n:03}.jpg,{label}", "file,label\n")),
    "by a path on another machine": ("a.csv", rows("C:\\old\\{n:03}.png,{label}", "path,label\n")),
    "from Excel in Europe": (
        "a.csv",
        rows("{n:03}.png;{label};1,5", "\ufeffsep=;\r\nDatei;Art;Wert\r\n", "\r\n"),
    ),
    "under a title": (
        "a.csv",
        rows('"{n:03}.png" , "{label}" ,', "Pets,,\n\nFile Name , Label ,\n") + ",,\n",
    ),
    "after a row for a lost file": ("a.csv", rows("{n:03}.png,{label}", "foto,art\n999.png,dog\n")),
    "with tabs and no header": ("a.tsv", rows("{n:03}.png\t{label}", end="\r")),
    "as a list": ("list.txt", rows("images/{n:03}.png {label}")),
    "spelled in several ways": ("a.csv", "file,label\n1.png,cat\n2.png,cafe\u0301\n3.png, Cat.\n4.png,café"),
    "as JSON Lines": (
        "metadata.jsonl",
        rows('{{"file_name": "{n:03}.png", "label": ["{label}"], "text": "x"}}'),
    ),
    "as records": ("a.json", json.dumps([{"image": name, "category": label} for name, label in PAIRS])),
    "as a mapping": ("a.json", json.dumps(dict(PAIRS))),
    "as a record for each file": ("a.json", json.dumps({name: {"label": label} for name, label in PAIRS})),
    "as columns": ("a.json", json.dumps({"file": FILES, "label": LABELS})),
    "as the files of each class": ("a.json", json.dumps({"cat": FILES[::2], "café": FILES[1::2]})),
    "as Parquet": ("metadata.parquet", as_parquet(file_name=FILES, label=LABELS)),
    "as Parquet of any name": ("labels.parquet", as_parquet(file_name=FILES, label=LABELS)),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_in_any_form_gives_the_same_labels(labels_of, tmp_path, form):
    assert labels_of(dict([TABLES[form]])) == LABELS
    assert describe_data(tmp_path).left_out == {}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "a.csv: it is not UTF-8"),
        ("a.txt", CLEAN.replace(",", "\t").encode("utf-16"), "a.txt: it is not UTF-8"),
        ("a.csv", CLEAN.replace(",cat", ',"cat', 1), "quotes or separators"),
        ("a.csv", CLEAN.replace(",cat", ",cat, tabby", 1), "more cells than its header"),
        ("a.jsonl", '{"file_name": "001.png", "label": "a"}\n{"file_name": ', "line 2 is not JSON"),
        ("a.csv", CLEAN + "images/001.png,dog\n", "001.png has several labels: 'cat' in a.csv and 'dog'"),
        ("a.jsonl", '{"file_name": "001.png", "labels": ["a", "b"]}', "several labels"),
        ("a.csv", "file_name,label\nother.png,cat\n", "its rows name none of the images"),
        ("a.csv", rows("{n:03}.png,{label},{label}s", "file,kind,home\n"), "kind, home.*labels='kind'"),
    ],
)
def test_a_table_that_is_broken_or_ambiguous_is_named_and_can_be_passed_over(
    labels_of, name, content, message
):
    with pytest.raises(UserError, match=message):
        labels_of({name: content})
    assert labels_of({}, labels="folders") == ["images"] * 4
    assert labels_of({}, classes=False) == [None] * 4


def test_labels_picks_a_column(labels_of):
    table = {"a.csv": rows("{n:03}.png,{label},{i}", "file,label,Age Group\n")}
    assert labels_of(table) == LABELS
    assert labels_of(table, labels="age group") == list("0123")
    with pytest.raises(UserError, match="Choose from: folders, leaf, label, Age Group"):
        labels_of(table, labels="colour")
    with pytest.raises(UserError, match="conflict"):
        labels_of(table, labels="label", classes=False)


def test_numbers_sort_as_numbers_and_gaps_have_no_class(labels_of, tmp_path):
    assert labels_of({"a.csv": "file,label\n1.png,10\n2.png,9.0\n3.png,\n"}) == ["10", "9", None, None]
    summary = describe_data(tmp_path)
    assert summary.classes == ["9", "10"]
    assert "no class to 2 images, such as images/003.png" in summary.notes[-1]


def test_stylegans_labels_replace_its_numbered_folders(labels_of):
    names = [f"{number // 2:05}/img{number:08}.png" for number in range(6)]
    listed = {"labels": [[name, number % 2] for number, name in enumerate(names)]}
    assert labels_of({"dataset.json": json.dumps(listed)}, names) == list("010101")
    assert labels_of({"dataset.json": '{"labels": null}'}, names) == [None] * 6


def test_tables_that_are_not_of_classes_leave_the_folders(labels_of, tmp_path):
    names = ["a/0.png", "a/1.png", "b/2.png", "b/3.png"]
    others = {
        "metadata.jsonl": rows('{{"file_name": "{i}.png", "text": "a {label}"}}'),
        "credits.csv": rows("{i}.png,{label},CC BY", "file,author,terms\n"),
        "metrics.jsonl": rows('{{"step": {i}, "phase": "{label}"}}'),
        "sample_submission.csv": rows("{i},0", "id,label\n"),
        "captions.json": json.dumps({name: f"a photo of {name}" for name in names}),
        "captions.csv": rows("{i}.png,a {label}, asleep", "image,caption\n"),
        "notes.txt": "Caf\xe9 1 and 2".encode("cp1252"),
    }
    assert labels_of(others, names) == list("aabb")
    assert describe_data(tmp_path).left_out == {"tables and text that give no labels": 7}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("artists.csv", rows("{i}.png,{label}", "file,artist\n")),
        ("artists.csv", rows("{i}.png,{label}", "file,artist\n").encode("cp1252")),
        ("ratings.json", json.dumps({f"{number}.png": number % 2 for number in range(4)})),
        ("train.csv", "file,label\n0.png,0\n1.png,0\n2.png,1\n3.png,1"),
        ("info.csv", rows("{i}.png,photo", "file,category\n")),
    ],
)
def test_class_folders_give_way_only_to_better_labels(labels_of, name, content):
    assert labels_of({name: content}, ["a/0.png", "a/1.png", "b/2.png", "b/3.png"]) == list("aabb")


@pytest.mark.parametrize(
    ("name", "folders"), [("labels.csv", ("june", "july")), ("a.csv", ("part1", "part2"))]
)
def test_a_lone_column_replaces_folders_if_it_is_called_labels_or_they_are_shards(labels_of, name, folders):
    names = [f"{folders[number // 2]}/{number}.png" for number in range(4)]
    assert labels_of({name: rows("{i}.png,{label}", "file,breed\n")}, names) == LABELS


def test_a_list_of_the_classes_does_not_label_numbered_images(labels_of):
    names = [f"{folder}/{number}.png" for folder in "ab" for number in range(3)]
    assert labels_of({"classes.csv": "id,label\n0,a\n1,b"}, names) == list("aaabbb")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("LICENSE.txt", rows("{n:03}.png CC-BY by {label} - see {n}", "All are free.\n\n")),
        ("sources.csv", rows("{n:03}.png,{label}", "file,photographer\n")),
        ("list_eval_partition.txt", "001.png 0\n002.png 0\n003.png 1\n004.png 1"),
    ],
)
def test_credits_and_partitions_are_not_classes(labels_of, name, content):
    assert labels_of({name: content}, [path.removeprefix("images/") for path in FILES]) == [None] * 4


def test_a_label_in_a_plain_list_may_have_spaces(labels_of):
    labels = ["golden eagle", "golden retriever", "pug"] * 2
    listed = "".join(f"{number}.png {label}\n" for number, label in enumerate(labels))
    assert labels_of({"list.txt": listed}, [f"{number}.png" for number in range(6)]) == labels


def test_a_table_of_a_few_images_does_not_take_the_classes_of_the_rest(labels_of):
    names = ["a/0.png", "a/1.png", "b/2.png", "b/3.png"]
    table = {"mistakes.csv": "file,label\n1.png,b"}
    assert labels_of(table, names) == list("aabb")
    assert labels_of(table, names, labels="label") == [None, "b", None, None]


def test_each_split_has_its_own_table_though_the_names_repeat(labels_of):
    names = ["train/1.png", "train/2.png", "test/1.png", "test/2.png"]
    tables = {"train.csv": "id,label\n1,a\n2,b", "test.csv": "id,label\n1,b\n2,a"}
    assert labels_of(tables, names) == list("abba")


def test_a_row_for_a_lost_file_does_not_label_its_namesake(labels_of):
    assert labels_of({"a.csv": "file,label\nx/1.png,a\ny/1.png,b\n"}, ["x/1.png"]) == ["a"]


def test_a_name_that_fits_two_images_is_refused(labels_of):
    with pytest.raises(UserError, match=r"could mean a/1\.png or b/1\.png"):
        labels_of({"a.csv": "file,label\n1.png,cat\n"}, ["a/1.png", "b/1.png"])


@pytest.mark.parametrize(
    "tables",
    [
        {"a.csv": "file,label,split\n1.png,a,train\n2.png,b,train\n3.png,a,train\n4.png,b,Test"},
        {"train.csv": "file,label\n1.png,a\n2.png,b\n3.png,a", "test.csv": "file,label\n4.png,b"},
        {
            "a.csv": "file,label\n1.png,a\n2.png,b\n3.png,a\n4.png,b",
            "b.json": '{"train": ["1.png", "2.png", "3.png"], "val": ["4.png"]}',
        },
    ],
)
def test_tables_can_name_the_splits(labels_of, tmp_path, pictures, tables):
    assert labels_of(tables) == list("abab")
    assert pictures.class_by_picture(open_data(tmp_path), ["test"]) == {pictures.noise(3).tobytes(): "b"}
