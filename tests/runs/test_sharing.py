"""A run folder goes to the Hub with `hf upload`, and comes back with `fm.load`."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from pathspec import GitIgnoreSpec
from processes import finish, start
from stubs import bars

import flowmatch as fm
from flowmatch.core.pictures import sheet
from flowmatch.data import open_data
from flowmatch.runs import copy_check
from flowmatch.runs.folder import RunFolder

COMMIT = "1" * 40


class Hub(BaseHTTPRequestHandler):
    """One repository, behind the few routes that an upload and a download use."""

    def do_POST(self):
        body, files = self.rfile.read(int(self.headers["Content-Length"])), self.server.files
        if "/preupload/" in self.path:
            asked = json.loads(body)
            ignored = GitIgnoreSpec.from_lines(asked.get("gitIgnore", "").splitlines()).match_file
            paths = [file["path"] for file in asked["files"]]
            modes = [{"path": path, "uploadMode": "regular", "shouldIgnore": ignored(path)} for path in paths]
            return self.answer({"files": modes})
        if "/commit/" in self.path:
            added = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            files |= {file["path"]: base64.b64decode(file["content"]) for file in added}
        url = f"{self.server.address}/owner/bars"
        return self.answer({"url": url, "commitUrl": f"{url}/commit/{COMMIT}", "commitOid": COMMIT})

    def do_GET(self):
        files = self.server.files
        if "/resolve/" in self.path:
            return self.answer(files[self.path.split("/", 5)[5]])
        if "/tree/" in self.path:
            return self.answer(
                [
                    {"type": "file", "path": name, "size": len(files[name]), "oid": _digest(files[name])}
                    for name in files
                ]
            )
        return self.answer(
            {"id": "owner/bars", "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        )

    do_HEAD = do_GET

    def answer(self, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(200)
        for header in {
            "Content-Length": len(content),
            "ETag": _digest(content),
            "X-Repo-Commit": COMMIT,
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))


def _digest(content):
    return hashlib.sha1(content).hexdigest()


FEW = list(bars(3, size=(8, 8))[0])
COPYING = {"steps": 200, "batch_size": 16}
PUBLIC = {".gitignore", "README.md", "config.json", "metrics.jsonl", "model.safetensors"}


def uploaded(folder):
    ignored = GitIgnoreSpec.from_lines((folder / ".gitignore").read_text().splitlines()).match_file
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return {name for name in names if not ignored(name)}


@pytest.fixture(scope="module")
def new_run(tmp_path_factory):
    """Too short to have copied anything."""
    folder = tmp_path_factory.mktemp("new")
    np.save(folder / "patients_2024.npy", bars(30)[0])
    fm.train(folder / "patients_2024.npy", folder / "run", steps=2, batch_size=16)
    return folder / "run"


@pytest.fixture(scope="module")
def copying_run(tmp_path_factory):
    run = tmp_path_factory.mktemp("copying")
    fm.train(FEW, run, **COPYING)
    return run


def test_a_cleared_preview_goes_and_the_card_does_not_name_the_data(new_run):
    assert uploaded(new_run) == PUBLIC | {"previews/0000002.png"}
    card = (new_run / "README.md").read_text()
    assert "(previews/0000002.png)" in card
    assert "found none unusually close" in card
    assert "patients" not in card


def test_a_copying_run_keeps_its_previews_and_its_card_says_that_it_copies(copying_run):
    assert len(list(copying_run.glob("previews/*.png"))) == 2
    assert uploaded(copying_run) == PUBLIC
    card = (copying_run / "README.md").read_text()
    assert "is copying" in card
    assert "previews/" not in card


def test_previews_stay_until_a_report_clears_them(tmp_path):
    def stop(event):
        if any(tmp_path.glob("previews/*.png")):
            raise KeyboardInterrupt

    options = {"steps": 102, "batch_size": 2, "learning_rate": 1e-9}
    with pytest.raises(KeyboardInterrupt):
        fm.train(FEW, tmp_path, observe=stop, **options)
    assert uploaded(tmp_path) <= PUBLIC
    fm.train(FEW, tmp_path, report=False, **options)
    assert uploaded(tmp_path) == PUBLIC
    assert "has not been checked" in (tmp_path / "README.md").read_text()

    with (tmp_path / "README.md").open("a") as card, (tmp_path / ".gitignore").open("a") as rules:
        card.write("Mine")
        rules.write("metrics.jsonl")
    fm.train(FEW, tmp_path, **options)
    assert uploaded(tmp_path) == PUBLIC - {"metrics.jsonl"} | {"previews/0000102.png"}
    assert (tmp_path / "README.md").read_text().endswith("Mine")
    assert "has not been checked" not in (tmp_path / "README.md").read_text()


def test_repeating_the_command_makes_a_run_of_the_first_release_safe(copying_run, tmp_path):
    run = shutil.copytree(copying_run, tmp_path / "run")
    name = open_data(FEW).name
    (run / ".gitignore").write_text("report.html\ncheckpoint*\n.lock\nconfig.json\n")
    (run / "README.md").write_text(
        f"# A flow model of {name}\n![Samples, in ten steps](previews/0000200.png)\nMine"
    )
    (run / "report.html").write_text("The samples are new.")
    fm.train(FEW, run, **COPYING)
    assert uploaded(run) == PUBLIC - {"config.json"}
    title, _, warning, _, mine = (run / "README.md").read_text().splitlines()
    assert (title, mine) == ("# A flow-matching model", "Mine")
    assert "is copying" in warning
    assert "is copying" in (run / "report.html").read_text()


def test_the_check_sees_the_very_samples_of_the_preview_that_it_clears(new_run, monkeypatch):
    seen, match = [], copy_check.CopyFinder.match
    monkeypatch.setattr(
        copy_check.CopyFinder,
        "match",
        lambda self, batches: match(self, [seen.append(x) or x for x in batches]),
    )
    recipe = RunFolder(new_run).read_config().plan.recipe
    copy_check.check_copying(fm.load(new_run), open_data(new_run.with_name("patients_2024.npy")), recipe)
    preview = fm.read_image(new_run / "previews/0000002.png")
    assert any(len(x) == 4 and (sheet(x, 2) - preview).abs().max() < 0.01 for x in seen)


def test_a_study_shares_only_what_its_owner_adds(tmp_path):
    np.save(tmp_path / "patients.npy", bars(40)[0])
    base = "steps = 1\nbatch_size = 2\nnetwork = 'mlp'\nparameters = '200k'"
    (tmp_path / "study.toml").write_text(f"seeds = 1\n[base]\n{base}\n[axes]\nweighting = ['clean']\n")
    arguments = {"out": tmp_path / "study", "data": tmp_path / "patients.npy", "workers": 1}
    fm.study(tmp_path / "study.toml", **arguments)
    assert uploaded(tmp_path / "study") == {".gitignore"}
    with (tmp_path / "study/.gitignore").open("a") as rules:
        rules.write("!/results.csv\n")
    fm.study(tmp_path / "study.toml", **arguments)
    assert uploaded(tmp_path / "study") == {".gitignore", "results.csv"}


@pytest.mark.slow
def test_hf_upload_shares_the_model_but_no_training_image_and_load_brings_it_back(new_run, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, hub.address = {}, f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": hub.address,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        variables |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_TOKEN": "hf_none"}
        upload = [Path(sys.executable).with_name("hf"), "upload", "owner/bars", new_run, "."]
        subprocess.run(upload, env=os.environ | variables, check=True)
        finish(start("sample", "owner/bars", "--count", 1, "--out", tmp_path / "out", environment=variables))
        hub.shutdown()
    assert set(hub.files) == PUBLIC | {"previews/0000002.png"}
    assert not any(str(new_run.parents[1]).encode() in content for content in hub.files.values())
    image = fm.read_image(tmp_path / "out/images/000000.png")
    torch.testing.assert_close(image, fm.sample(new_run, count=1)[0], atol=1 / 127, rtol=0)


def test_the_card_describes_the_model_and_its_example_runs(bars_run, tmp_path, monkeypatch):
    card = ModelCard.load(bars_run / "README.md")
    assert card.data.library_name == "flowmatch"
    assert "| Classes | 0, 1 |" in card.text
    assert f"{fm.info(bars_run)['parameters']:,} parameters" in card.text
    monkeypatch.chdir(tmp_path)
    exec(card.text.split("```")[1].removeprefix("python").replace("OWNER/NAME", str(bars_run)))
    assert fm.read_image("samples.png").shape == (1, 54, 54)


def test_names_stay_text_in_the_card_and_an_edited_card_is_kept(tmp_path):
    names = ["<script>a</script> & 'b'", "x | *y* [z](http://e.example) `w`"]
    data = [(np.full((4, 4), level, np.uint8), names[level % 2]) for level in range(8)]
    fm.train(data, tmp_path, steps=1, report=False)
    tokens = MarkdownIt().enable("table").parse(ModelCard.load(tmp_path / "README.md").text)
    (cell,) = [token.children for token in tokens if "script" in token.content]
    assert [(token.type, token.content) for token in cell] == [("text", ", ".join(names))]

    (tmp_path / "README.md").write_text("Mine")
    fm.train(data, tmp_path, steps=1, report=False)
    assert (tmp_path / "README.md").read_text() == "Mine"
