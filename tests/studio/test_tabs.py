"""Every tab, driven to a result in Chromium."""

import io
import json
import re
import shlex
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from playwright.sync_api import expect
from processes import until, write_study

import flowmatch as fm
from benchmarks.browsing import Tab, studio
from flowmatch.cli import main

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=alert(1)> ${7*7} {{a}}"
# The server, with a record of every address that it looks up or connects to.
WATCHED = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[1][0] if event == "socket.connect" else arguments[0]
        print(address, file=open("addresses.txt", "a"))
sys.addaudithook(watch)
from flowmatch.cli import main
main()
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def address(home):
    with studio(home, python=("-c", WATCHED)) as address:
        yield address
    assert set((home / "addresses.txt").read_text().split()) == {"127.0.0.1"}


@pytest.fixture
def page(browser, address):
    page, surprises = browser.new_page(viewport={"width": 1280, "height": 900}), []
    own = (address, "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(own) or surprises.append(request.url))
    page.on("console", lambda message: "Content Security" in message.text and surprises.append(message.text))
    page.on("dialog", lambda dialog: surprises.append(dialog.message))
    page.goto(address)
    yield page
    page.close()
    assert not surprises


def downloaded(tab):
    with tab.page.expect_download() as download:
        tab.panel.get_by_text("Download", exact=True).click()
    with zipfile.ZipFile(download.value.path()) as archive:
        return {name: archive.read(name) for name in archive.namelist() if not name.endswith("/")}


def repeated(tab, home, containing):
    """The downloaded images, once the command that the tab shows has given the same ones."""
    expect(tab.command).to_have_value(re.compile(containing))
    words, files = shlex.split(tab.command.input_value()), downloaded(tab)
    with chdir(home):
        main(words[1:])
    assert files.keys() == {
        path.relative_to(home / words[-1]).as_posix() for path in (home / words[-1]).rglob("[!.]*.*")
    }
    names = sorted(name for name in files if name.startswith("images/"))
    images = torch.stack([fm.read_image(Image.open(io.BytesIO(files[name]))) for name in names])
    assert torch.equal(images, torch.stack([fm.read_image(home / words[-1] / name) for name in names]))
    return images


def shown(image):
    expect(image).to_be_visible()
    return fm.read_image(Image.open(io.BytesIO(image.page.request.get(image.get_attribute("src")).body())))


def stroke(tab, colour, *points):
    """Painted again until it shows, since nothing says when the canvas is ready."""
    canvas = tab.panel.locator("canvas").first
    box = canvas.bounding_box()
    first, *rest = [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in points]

    def painted():
        tab.page.mouse.move(*first)
        tab.page.mouse.down()
        for point in rest:
            tab.page.mouse.move(*point, steps=6)
        tab.page.mouse.up()
        tab.page.mouse.move(0, 0)
        tab.page.wait_for_timeout(1000)
        spot = tab.page.screenshot(clip={"x": first[0], "y": first[1], "width": 1, "height": 1})
        return Image.open(io.BytesIO(spot)).convert("RGB").getpixel((0, 0)) == colour

    until(painted, seconds=30)


def test_generate_draws_the_chosen_digit(page, home, reader, look):
    tab = Tab(page, "Generate")
    tab.choose("Prompt", "7")
    tab.panel.get_by_label("Seed").fill("5")
    tab.slider("Guidance").fill("3")
    tab.button("Generate").click()
    images = repeated(tab, home, "sample digits --prompt 7 --guidance 3 --seed 5")
    assert (reader.read(images) == 7).float().mean() > 0.85
    assert torch.equal(shown(tab.picture("Images"))[:, :28, :28], images[0])
    look(page, "generate")


def test_a_mistake_is_a_plain_message_and_long_work_can_be_cancelled(page):
    tab = Tab(page, "Generate")
    tab.panel.get_by_label("Seed").fill("-1")
    tab.button("Generate").click()
    expect(tab.status.get_by_role("alert")).to_have_text("The seed must be 0 or more, not -1.")

    tab.panel.get_by_label("Seed").fill("1")
    tab.panel.get_by_label("Steps").fill("100000")
    tab.button("Generate").click()
    expect(tab.status).to_contain_text("Sampling: 0 of 20")
    assert shown(tab.picture("On the way")).diff().abs().mean() > 0.5  # It is still noise.
    tab.button("Cancel").click()
    expect(tab.status).to_have_text("Cancelled.")

    tab.button("Generate").click()
    expect(tab.status).to_contain_text("Sampling")
    page.reload()  # That cancels it too, or nothing else could run.
    tab = Tab(page, "Generate")
    tab.button("Generate").click()
    expect(tab.command).to_have_value(re.compile("--steps 20 "))


def test_denoise_follows_its_slider(page, home, look):
    tab = Tab(page, "Denoise")
    expect(tab.command).to_have_value(re.compile("--at 0.5"))
    digit = fm.sample("digits", "4", count=1)[0]
    fm.to_pillow(digit).save(home / "my four (1).png")
    (home / "notes.png").write_text("words")
    for name, status in [("notes.png", "notes.png: not an image"), ("my four (1).png", "^$")]:
        tab.panel.get_by_role("button", name="Clear").click()
        tab.panel.locator("input[type=file]").set_input_files(home / name)
        expect(tab.status).to_have_text(re.compile(status))
    errors = []
    for t in ("0.2", "0.9"):
        expect(tab.command).to_have_value(re.compile("my-four-1.png"))
        tab.slider("t").fill(t)
        (estimate,) = repeated(tab, home, f"--at {t}")
        assert torch.equal(shown(tab.picture("Estimate")), estimate)
        errors.append(
            [(shown(tab.picture("Noisy")) - digit).abs().mean(), shown(tab.picture("Error")).mean()]
        )
        assert (estimate - digit).abs().mean() < errors[-1][0]
    assert (torch.tensor(errors).diff(dim=0) < 0).all()
    look(page, "denoise")


def test_edit_turns_a_drawing_into_a_digit_and_keeps_what_is_not_masked(page, home, reader, look):
    tab = Tab(page, "Edit")
    tab.button("Brush").click()
    expect(tab.panel.locator("canvas").first).to_be_visible()
    stroke(tab, (255, 255, 255), (0.4, 0.3), (0.7, 0.3), (0.5, 0.8))
    tab.choose("Turn it into", "7")
    tab.slider("Strength").fill("0.4")
    tab.button("Edit").click()
    images = repeated(tab, home, "--start 0.6 --prompt 7")
    drawing = fm.read_image(home / shlex.split(tab.command.input_value())[3], size=28, channels=1)
    assert 0.03 < (drawing > 0).float().mean() < 0.3
    assert (images - drawing).abs().mean() < 0.1
    assert reader.read(images).tolist() == [7] * 4

    tab.panel.get_by_label("Marks what to redraw").click()
    expect(tab.slider("Strength")).to_have_value("1")
    stroke(tab, (255, 0, 200), (0.35, 0.7), (0.7, 0.7))
    tab.button("Edit").click()
    images = repeated(tab, home, "--mask .* --start 0 ")
    words = shlex.split(tab.command.input_value())
    picture, mask = fm.read_image(home / words[3]), fm.read_image(home / words[5])[0] > 0
    assert torch.equal(fm.read_image(picture, size=28, channels=1), drawing)
    assert 0.01 < mask.float().mean() < 0.3
    assert (images == picture)[..., ~mask].all()
    assert (images != picture)[..., mask].any()
    look(page, "edit")


def test_edit_takes_a_large_sideways_photo_upright(page, home, tmp_path):
    photo, exif = Image.new("L", (4000, 3000)), Image.Exif()
    photo.paste(255, (0, 0, 2000, 3000))
    exif[ExifTags.Base.Orientation] = 6  # Its left is the top.
    photo.save(tmp_path / "photo.jpg", exif=exif)
    tab = Tab(page, "Edit")
    with page.expect_file_chooser() as chooser:
        tab.button("Upload a picture").click()
    with page.expect_response(re.compile("/file=.*png")):
        chooser.value.set_files(tmp_path / "photo.jpg")

    def edited():
        tab.button("Edit").click()
        expect(tab.command).not_to_be_empty()
        page.wait_for_timeout(1000)
        return fm.read_image(home / shlex.split(tab.command.input_value())[3]).shape[1:] == (768, 576)

    until(edited, seconds=30)
    tab.slider("Strength").fill("0")
    tab.button("Edit").click()
    images = repeated(tab, home, "--start 1 ")
    assert images[..., :12, :].min() > 0.9 > -0.9 > images[..., 16:, :].max()


def test_illusions_are_ranked_and_one_can_be_turned_or_shrunk(page, home, reader, look):
    tab = Tab(page, "Illusions")
    tab.button("Search").click()
    images = repeated(tab, home, "anagram digits --prompt 2 --prompt 7 --view rotate_180")
    assert ((reader.read(images) == 2) & (reader.read(images.flip(2, 3)) == 7)).float().mean() >= 0.5
    scores = [float(text.split(": ")[1]) for text in tab.panel.locator(".caption-label").all_inner_texts()]
    assert scores == sorted(scores, reverse=True)
    assert len(scores) == 8

    def after(action):
        before = tab.picture("By hand").get_attribute("src")
        action()
        expect(tab.picture("By hand")).not_to_have_attribute("src", before)
        return shown(tab.picture("By hand"))

    upright = after(tab.picture("Candidates").nth(2).click)
    margin = (upright.shape[1] - 9 * 28) // 2
    assert torch.equal(upright[:, margin + 4 : -margin : 9, margin + 4 : -margin : 9], images[2])
    assert torch.equal(after(lambda: tab.slider("Turn or shrink it").fill("1")), upright.flip(1, 2))
    look(page, "illusions")

    tab.choose("Seen", "Shrunk, or from afar")
    tab.button("Search").click()
    repeated(tab, home, "hybrid digits --prompt 7 --prompt 2 --split frequency")
    near, far = shown(tab.picture("By hand")), after(lambda: tab.slider("Turn or shrink it").fill("1"))
    assert 0 < (far < 1).sum() < (near < 1).sum() / 50


def test_a_dropped_folder_trains_stops_resumes_and_is_then_used(page, home, tmp_path, look):
    for name, level in [("dark", 40), (MARKUP, 210)]:
        (folder := tmp_path / "my shades" / name).mkdir(parents=True)
        for number in range(120):  # More than a browser lists at once.
            levels = np.random.default_rng(number).integers(level - 20, level + 20, (12, 12), np.uint8)
            Image.fromarray(levels).save(folder / f"{number}.png")
    fm.sample("digits", count=1, out=tmp_path / "my shades/samples")  # Not a class.
    tab = Tab(page, "Train")
    tab.button("Train").click()
    expect(tab.status.get_by_role("alert")).to_contain_text("Drop in a folder")

    box, session = tab.panel.locator(".drop-zone").bounding_box(), page.context.new_cdp_session(page)
    drag = {"items": [], "files": [str(tmp_path / "my shades")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        session.send(
            "Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 9, "y": box["y"] + 9, "data": drag}
        )
    expect(tab.panel.locator(".drop-status")).to_have_text("Ready: my shades (244 files)")
    tab.panel.get_by_label("Minutes").fill("0.5")
    tab.button("Train").click()
    expect(tab.status).to_contain_text("Training: ")
    tab.button("Stop").click()
    expect(tab.status).to_contain_text("Stopped.")
    run = home / "runs/studio/models/my-shades"
    planned = json.loads((run / "config.json").read_text())["plan"]["recipe"]["steps"]
    assert 0 < fm.info(run)["training"]["steps"] < planned

    tab.button("Resume").click()
    expect(tab.status).to_contain_text("Resuming at step")
    page.reload()  # The training goes on without its page.
    tab = Tab(page, "Train")
    expect(tab.status).to_contain_text("Finished.", timeout=120_000)
    assert fm.info(run)["training"]["steps"] == planned
    assert fm.info(run)["classes"] == [MARKUP, "dark"]
    files = downloaded(tab)
    assert all(files[name] == (run / name).read_bytes() for name in ("model.safetensors", ".gitignore"))
    expect(tab.panel.frame_locator("iframe").locator("h1")).to_have_text("A flow model of my-shades.zip")
    expect(tab.picture("Preview")).to_be_visible()
    expect(tab.panel.get_by_alt_text("Loss against step")).to_be_visible()
    with chdir(home):
        main(shlex.split(tab.command.input_value())[1:])  # Any other data or option would be refused.
    look(page, "train")

    tab = Tab(page, "Generate")
    tab.choose("Prompt", MARKUP)
    tab.button("Generate").click()
    assert repeated(tab, home, "models/my-shades").mean() == pytest.approx(210 / 127.5 - 1, abs=0.1)


def test_a_chosen_zip_without_images_is_refused_and_leaves_no_training(page, home, tmp_path):
    with zipfile.ZipFile(tmp_path / "notes.zip", "w") as archive:
        archive.writestr("notes.txt", "words")
    tab = Tab(page, "Train")
    tab.panel.get_by_label("Choose a zip").set_input_files(tmp_path / "notes.zip")
    expect(tab.panel.locator(".drop-status")).to_have_text("Ready: notes.zip (1 file)")
    tab.button("Train").click()
    expect(tab.status.get_by_role("alert")).to_contain_text("Found no images in notes.zip.")
    assert not list(home.glob("runs/studio/models/notes*"))
    page.reload()  # A page that was closed at the time is told too.
    expect(Tab(page, "Train").status.get_by_role("alert")).to_contain_text("Found no images in notes.zip.")


def test_studies_opens_a_finished_report(page, home, bars_file, look):
    expect(Tab(page, "Studies").panel).to_contain_text("There is no finished study")
    (home / "runs").mkdir(exist_ok=True)
    with chdir(home / "runs"):
        fm.study(write_study(Path("two.toml"), bars_file, steps=20), "two", seeds=2)
    Tab(page, "Generate")
    tab = Tab(page, "Studies")
    expect(tab.panel.frame_locator("iframe").locator("body")).to_contain_text("means over 2 seeds")
    expect(tab.command).to_have_value("flowmatch study runs/two.toml --out runs/two --scale quick --seeds 2")
    assert downloaded(tab)["results.csv"] == (home / "runs/two/results.csv").read_bytes()
    look(page, "studies")


def test_every_tab_starts_from_settings_that_suit_each_kind_of_model(
    browser, pixnerd_folder, bars_file, tmp_path
):
    kinds = {
        "classless": {"classes": False, "size": "8x12"},
        "always-prompted": {"class_dropout": 0},
        "one-step": {"times": "fixed:0.4"},
    }
    for name, options in kinds.items():
        fm.train(bars_file, run := tmp_path / "runs/studio/models" / name, steps=2, report=False, **options)
        run.with_suffix(".json").write_text('{"data": "gone.zip", "minutes": 1, "mirror": false}')
    refusals = {
        ("classless", "Illusions"): "needs two classes",
        **{("one-step", name): "one-step denoiser" for name in ("Generate", "Edit", "Illusions")},
    }
    with studio(tmp_path, pixnerd_folder, "--size", 32) as address:
        page = browser.new_page()
        page.goto(address)
        for kind in [str(pixnerd_folder), *kinds]:
            if kind in kinds:
                page.get_by_label("Model", exact=True).click()
                page.get_by_role("option", name=kind).click()
                Tab(page, "Denoise")  # Each of these models has a look of its own there, once it is chosen.
                shows, t = {
                    "classless": ("This model has no classes", "0.5"),
                    "always-prompted": ("0", "0.5"),
                    "one-step": ("Anything", "0.4"),
                }[kind]
                expect(page.get_by_label("It shows", exact=True)).to_have_value(shows)
                expect(page.get_by_label("range slider for t", exact=True)).to_have_value(t)
            for name in ("Generate", "Denoise", "Edit", "Illusions"):
                tab = Tab(page, name)
                tab.button("Search" if name == "Illusions" else name).click()
                if refusal := refusals.get((kind, name)):
                    expect(tab.status.get_by_role("alert")).to_contain_text(refusal)
                else:
                    expect(tab.command).to_have_value(re.compile(kind), timeout=90_000)
                    assert ("--size 32" in tab.command.input_value()) == (kind not in kinds)
