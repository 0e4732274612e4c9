"""The manual's commands parse, its quick examples run, its references are whole, and its links work."""

import re
import shlex
from pathlib import Path

import pytest
from PIL import Image

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.cli.app import app
from flowmatch.studies.design import read_design

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    """Those in blocks, wherever they stand in their line, and those in the text that have an option."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    found = [match[1] for line in lines if (match := re.search(r"(?:^| )flowmatch (.*)", line))]
    found += re.findall(r"`flowmatch ([a-z]+ [^`]*--[^`]*)`", page.read_text(encoding="utf-8"))
    return [shlex.split(line, comments=True) for line in found]


COMMANDS = [words for page in PAGES for words in commands(page)]
# They need no download, and no run of the reader's own.
QUICK = [words for words in COMMANDS if words[1:2] == ["digits"] or "--print" in words]


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_command_parses():
    assert len(COMMANDS) > 40
    for words in COMMANDS:
        out = ["--out", "run"] * (words[0] == "train" and "--out" not in words)  # As in a table's row.
        function, *_ = app.parse_args(words + out, exit_on_error=False)
        assert function.__name__ == words[0]


@pytest.mark.parametrize("words", QUICK, ids=lambda words: words[0])
def test_the_quick_commands_run(words, capsys):
    fm.to_pillow(fm.sample("digits", "3", count=1)).save("three.png")
    main(words)
    output = capsys.readouterr().out
    assert "[axes]" in output if "--print" in words else Path(re.search("grid: (.*)", output)[1]).exists()


@pytest.mark.slow
def test_the_readme_makes_a_model_an_edit_and_an_illusion_of_two_classes():
    for name, colour in [("Horses", (200, 30, 30)), ("cars", (30, 30, 200))]:
        (folder := Path("photos", name)).mkdir(parents=True)
        for number in range(20):
            Image.new("RGB", (300 + number, 280), tuple(each + number for each in colour)).save(
                folder / f"{number}.jpg"
            )
    Image.new("RGB", (400, 300), "grey").save("any.jpg")
    for words in commands(ROOT / "README.md")[:4]:
        main(["0.2" if word == "5" else word for word in words])
    red, _, blue = fm.read_image("samples/images/000000.png").mean((1, 2))
    assert red > 0 > blue
    red, _, blue = fm.read_image("edits/images/000000.png").mean((1, 2))
    assert blue > 0 > red
    assert Path("illusions/sheet.png").exists()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_the_python_runs(page):
    for block in blocks(page, "python"):
        exec(block, {})


def test_the_reference_lists_exactly_the_options_of_each_command():
    rows = [line.split(" | ") for line in (DOCS / "reference/commands.md").read_text().splitlines()]
    for name in (name for name in app if not name.startswith("-")):
        (text,) = [row[2] for row in rows if len(row) == 3 and re.match(rf"\| `{name}\b", row[0])]
        text += "".join(row[1] for group in re.findall(r"\*\w+\*", text) for row in rows if group in row[0])
        listed = set(re.findall(r"`--(?:no-)?([\w-]+)`", text))
        real = {
            each.name[2:]
            for each in app[name].assemble_argument_collection()
            if each.show and each.name[:2] == "--"
        }
        assert listed == real - {"json"}, name


def test_the_reference_lists_exactly_the_public_names():
    assert set(re.findall(r"\bfm\.(\w+)", (DOCS / "reference/python.md").read_text())) == set(fm.__all__)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target
        if heading:
            text = (page.parent / target).read_text(encoding="utf-8").lower()
            assert f"# {heading.replace('-', ' ')}\n" in text, heading
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text(encoding="utf-8")


def test_the_example_study_is_valid(tmp_path):
    (tmp_path / "study.toml").write_text(*blocks(DOCS / "guides/studies.md", "toml"))
    settings = read_design(tmp_path / "study.toml", "quick").settings()
    assert [options["steps"] for _, options in settings] == [500] * 6
