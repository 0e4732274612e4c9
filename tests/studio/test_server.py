"""Who the studio answers, and with which files."""

import os
import socket
import zipfile
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import httpx
import numpy as np
import pytest
import torch
from stubs import bars

import flowmatch as fm
from benchmarks.browsing import Tab, studio
from flowmatch.runtime.processes import cores_for_this_thread, threads_limited
from flowmatch.studio.uploads import Uploads


@pytest.mark.slow
def test_it_listens_on_loopback_and_serves_only_its_own_page_and_results(tmp_path):
    others = [
        tmp_path / "notes.txt",
        tmp_path / "gradio/upload.txt",
        tmp_path / ".gradio/cached_examples/a.txt",
    ]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("private")
    (deaf := socket.socket()).bind(("127.0.0.1", 0))
    # As if set for other programs.
    variables = {
        "GRADIO_ALLOWED_PATHS": str(tmp_path),
        "GRADIO_SERVER_NAME": "127.0.0.2",
        "GRADIO_DEBUG": "1",
        "TMPDIR": str(tmp_path),
        "http_proxy": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        "no_proxy": "",
        "NO_PROXY": "",
    }
    with (
        studio(tmp_path, env=os.environ | variables) as address,
        httpx.Client(base_url=address, trust_env=False) as client,
    ):
        port = urlsplit(address).port
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))
        assert client.get("/config").json()["analytics_enabled"] is False
        assert client.get("/").headers["content-security-policy"].startswith("default-src 'self'")

        (own,) = client.post("/gradio_api/upload", files={"files": ("a.txt", b"mine")}).json()
        assert client.get(f"/gradio_api/file={own}").text == "mine"
        for path in [*others, "notes.txt", f"{own}/%2E%2E/%2E%2E/%2E%2E/notes.txt", f"{address}/config"]:
            answer = client.get(f"/gradio_api/file={path}")
            assert (answer.status_code, answer.text) == (403, "The studio serves only its own results.")
        for headers in ({"Host": f"other.example:{port}"}, {"Origin": "http://localhost:1"}):
            assert client.get("/config", headers=headers).status_code == 403
    assert not list(tmp_path.glob("flowmatch-*"))


def test_another_address_needs_a_password(monkeypatch):
    monkeypatch.delenv("FLOWMATCH_PASSWORD", raising=False)
    with pytest.raises(fm.UserError, match="FLOWMATCH_PASSWORD"):
        fm.app(host="127.0.0.2")


@pytest.mark.slow
def test_with_a_password_nothing_works_until_it_is_given(browser, tmp_path):
    images, labels = bars()
    np.savez(tmp_path / "set.npz", images=images, labels=np.array(["melanoma", "naevus"])[labels])
    fm.train(tmp_path / "set.npz", tmp_path / "runs/patients", steps=2, report=False)
    with studio(
        tmp_path, "runs/patients", "--host", "127.0.0.2", env=os.environ | {"FLOWMATCH_PASSWORD": "säsame"}
    ) as address:
        page = browser.new_page()
        page.goto(address)
        page.get_by_label("username").fill("anyone")
        page.get_by_label("password").fill("säsame")
        page.get_by_role("button", name="Login").click()
        tab = Tab(page, "Generate")
        tab.button("Generate").click()
        result = tab.picture("Images").get_attribute("src")
        assert page.request.get(result).ok

        with httpx.Client(base_url=address, trust_env=False) as client:
            assert client.post("/login", data={"username": "anyone", "password": "sesame"}).is_client_error
            refused = [client.get(result), client.get("/config"), client.post("/gradio_api/upload")]
            assert {answer.status_code for answer in refused} == {401}
            for path in ("/", "/gradio_api/info", "/gradio_api/openapi.json", "/openapi.json", "/llms.txt"):
                text = client.get(path).text
                assert "runs/patients" not in text, path
                assert "melanoma" not in text, path


@pytest.mark.slow
def test_a_port_that_is_taken_is_one_message():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(fm.UserError, match="another `port`"):
        fm.app(port=taken.getsockname()[1], browser=False)


def test_an_upload_is_kept_under_a_plain_name_and_cannot_name_other_files(tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    for path in (scratch / "upload", tmp_path / "private"):
        path.write_text(path.name)
    uploads = Uploads(tmp_path / "kept", scratch)
    kept = uploads.data([(scratch / "upload", [("../a.png", 2), ("../b/c.png", 4)])])
    assert (kept.parents[1], kept.name) == (tmp_path / "kept", "upload.zip")
    with zipfile.ZipFile(kept) as archive:
        assert [archive.read(name) for name in ("../a.png", "../b/c.png")] == [b"up", b"load"]
    assert uploads.data([(scratch / "upload", [("-a b;$(c).ZIP", 6)])]).name == "a-b-c.zip"
    for arrived, name in [(tmp_path / "private", "a.zip"), (f"{scratch}/../private", "a/b.png")]:
        with pytest.raises(fm.UserError, match="no longer here"):
            uploads.data([(arrived, [(name, 7)])])


def test_the_servers_threads_leave_the_cores_to_the_jobs():
    def here_and_in_a_new_thread():
        return torch.get_num_threads(), ThreadPoolExecutor(1).submit(torch.get_num_threads).result()

    with threads_limited(2):
        with cores_for_this_thread():
            assert here_and_in_a_new_thread() == (2, 1)
        assert here_and_in_a_new_thread() == (2, 2)
