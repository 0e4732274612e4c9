"""The Hub is replaced by a stand-in, so nothing here makes a request."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import HfApi, constants
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import filter_repo_objects

from flowmatch.core import hub
from flowmatch.core.errors import UserError
from flowmatch.data import open_data

COLOUR = np.random.default_rng(1).integers(0, 256, (6, 7, 9, 3), dtype=np.uint8)


@pytest.fixture
def shard(pictures):
    def shard(images):
        buffer = io.BytesIO()
        pq.write_table(pa.table({"image": list(map(pictures.encode, images)), "label": ["a", "b"]}), buffer)
        return buffer.getvalue()

    return shard


@pytest.fixture
def serve(tmp_path, monkeypatch, pictures):
    """Serve {repository: files}, each of its claimed size if given. It returns the fetched names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))

    def serve(repositories, size=None):
        fetched = []

        def list_repo_tree(self, repo_id, *, repo_type, recursive):
            if repositories is None:
                raise ConnectionError("Network is unreachable.\nA long explanation")
            files = pictures.contents(repositories[repo_id])
            return [RepoFile(path=name, size=size or len(files[name]), oid="0") for name in files]

        def snapshot_download(repo_id, *, repo_type, allow_patterns, revision):
            files = (repositories or {}).get(repo_id, {})
            fetched.extend(filter_repo_objects(files, allow_patterns=allow_patterns))
            folder = tmp_path / "hub" / f"{repo_type}s--{repo_id.replace('/', '--')}" / "snapshots" / "0"
            return pictures.write(folder, {name: files[name] for name in fetched})

        monkeypatch.setattr(HfApi, "list_repo_tree", list_repo_tree)
        monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
        return fetched

    return serve


@pytest.mark.parametrize(
    ("source", "repository", "folder"),
    [
        ("mnist", "ylecun/mnist", "mnist"),
        ("CIFAR10", "uoft-cs/cifar10", "plain_text"),
        ("celeba", "flwrlabs/celeba", "img_align+identity+attr"),
        ("someone/birds", "someone/birds", "data"),
    ],
)
def test_only_the_parquet_files_are_fetched(serve, shard, pictures, source, repository, folder):
    shards = {"train-00000-of-00002": COLOUR[:2], "train-00001-of-00002": COLOUR[2:4], "test-0": COLOUR[4:]}
    files = {f"{folder}/{name}.parquet": shard(images) for name, images in shards.items()}
    fetched = serve({repository: files | {"original.zip": b"large"}})
    data = open_data(source)
    assert (data.name, data.classes, fetched) == (source.lower(), ("a", "b"), list(files))
    np.testing.assert_array_equal(pictures.levels(data.train), COLOUR[:4])
    np.testing.assert_array_equal(pictures.levels(data.test), COLOUR[4:])


def test_the_user_is_told_of_the_request_and_the_size_and_can_go_on_offline(serve, events):
    serve({"experiments/cats": {"data/owl/1.png": COLOUR[0], "data/tit/1.png": COLOUR[1]}}, size=1_500_000)
    assert open_data("experiments/cats", observe=events).classes == ("owl", "tit")
    assert events.notices[:2] == [
        "There is no local path experiments/cats, so asking the Hugging Face Hub for it.",
        "Downloading 2 files of experiments/cats: 3.0 MB.",
    ]
    serve(None)
    assert open_data("experiments/cats").classes == ("owl", "tit")
    with pytest.raises(UserError, match=r"the dataset a/b: Network is unreachable\. Check the connection"):
        open_data("a/b")


def test_a_configuration_is_settled_before_anything_is_fetched(serve, shard, pictures):
    files = {"full/train/0.parquet": shard(COLOUR[:2]), "small/train/0.parquet": shard(COLOUR[2:4])}
    fetched = serve({"a/b": files}, size=2_000_000)
    with pytest.raises(UserError, match=r"full \(2\.0 MB\), small \(2\.0 MB\)\. Name one, as in a/b:full"):
        open_data("a/b")
    with pytest.raises(UserError, match="Choose from: full, small"):
        open_data("a/b:tiny")
    assert fetched == []
    assert set(pictures.class_by_picture(open_data("a/b:small"))) == {each.tobytes() for each in COLOUR[2:4]}
    assert fetched == ["small/train/0.parquet"]


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("a.tar", 10**18, r"needs 2,000,000,000\.0 GB"), ("a.jsonl", 1, "no files that could hold images")],
)
def test_a_set_that_cannot_be_used_is_not_fetched(serve, name, size, message):
    fetched = serve({"a/b": {name: b"", ".gitattributes": b""}}, size)
    with pytest.raises(UserError, match=message):
        open_data("a/b")
    assert fetched == []


def test_an_existing_path_wins_over_a_name(serve, tmp_path, pictures):
    serve({})
    pictures.write(tmp_path, ["mnist/mine/1.png"])
    assert open_data("mnist").classes == ("mine",)


@pytest.mark.parametrize(
    "text",
    [
        "runs/photos",
        "./x",
        "../x",
        "/abs/x",
        "~/x",
        "x.zip",
        "a/x.zip",
        "a/x.tgz",
        "photos/",
        "a/b/c",
        "here/typo",
        "",
    ],
)
def test_what_can_only_be_a_path_makes_no_request(serve, tmp_path, text):
    serve({})
    (tmp_path / "here").mkdir()
    with pytest.raises(UserError, match="There is no file or folder"):
        open_data(text)


def test_a_failed_download_is_one_message(monkeypatch):
    def fail(*arguments, **options):
        raise ConnectionError("Network is unreachable.\nA long explanation")

    monkeypatch.setattr("huggingface_hub.snapshot_download", fail)
    with pytest.raises(UserError, match=r"the model a/b: Network is unreachable\. Check the connection"):
        hub.download("a/b", kind="model", patterns=["*"])
