"""A run folder goes to the Hub with `hf upload`, and comes back with `fm.load`."""

import base64
import hashlib
import json
import os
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

import flowmatch as fm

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


@pytest.mark.slow
def test_hf_upload_shares_the_model_but_no_training_image_and_load_brings_it_back(bars_run, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.files, hub.address = {}, f"http://127.0.0.1:{hub.server_port}"
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        variables = {
            "HF_ENDPOINT": hub.address,
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
        }
        variables |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_TOKEN": "hf_none"}
        upload = [Path(sys.executable).with_name("hf"), "upload", "owner/bars", bars_run, "."]
        subprocess.run(upload, env=os.environ | variables, check=True)
        finish(start("sample", "owner/bars", "--count", 1, "--out", tmp_path / "out", environment=variables))
        hub.shutdown()
    expected = {".gitignore", "README.md", "config.json", "metrics.jsonl", "model.safetensors", "previews"}
    assert {name.partition("/")[0] for name in hub.files} == expected
    assert not any(str(bars_run.parents[1]).encode() in content for content in hub.files.values())
    image = fm.read_image(tmp_path / "out/images/000000.png")
    torch.testing.assert_close(image, fm.sample(bars_run, count=1)[0], atol=1 / 127, rtol=0)


def test_the_card_describes_the_model_and_its_example_runs(bars_run, tmp_path, monkeypatch):
    card = ModelCard.load(bars_run / "README.md")
    assert card.data.library_name == "flowmatch"
    assert "| Classes | 0, 1 |" in card.text
    assert f"{fm.info(bars_run)['parameters']:,} parameters" in card.text
    assert (bars_run / card.text.partition("](")[2].partition(")")[0]).is_file()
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
