"""`flowmatch course`."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flowmatch.api.arguments import as_image, image_model, listed
from flowmatch.api.command import command
from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Notice, Observer, duration
from flowmatch.core.files import user_path, write_atomically
from flowmatch.core.folders import claimed, read_marker
from flowmatch.core.settings import Scale
from flowmatch.data import Picture
from flowmatch.lessons.exhibit import Exhibit
from flowmatch.lessons.part_a import PartA
from flowmatch.lessons.pictures import usual_pictures
from flowmatch.lessons.syllabus import SECTIONS, chosen, words
from flowmatch.lessons.trainings import SHRUNK, PartB
from flowmatch.models import Model
from flowmatch.options.analysis import COURSE_MODELS, Course
from flowmatch.options.declaration import refuse_given
from flowmatch.outputs.charts import equation
from flowmatch.outputs.pages import Displayed, render

FORMAT = 1
MARKER = "course.json"


@dataclass(frozen=True)
class CourseResult(Displayed):
    report: Path
    sections: list[str]
    """Those in the report: the ones asked for, and any that the folder held already."""
    estimated_seconds: int
    seconds: int


@command(Course)
def course(options: Course) -> CourseResult:
    """Returns where the page is, and which sections it holds."""
    started, codes, folder = time.monotonic(), chosen(options.section), user_path(options.out)
    model, scale, device, observe = options.model, options.scale, options.device, options.observe
    stored = read_marker(folder, MARKER, "course", "scale", FORMAT)
    if stored and stored["scale"] != scale:
        raise UserError(
            f"{folder} holds the course at the {stored['scale']} scale. Choose another {option('out')}."
        )

    for letter, names in [("A", ["model", "image"]), ("B", ["data"])]:
        if not any(code.startswith(letter) for code in codes):
            refuse_given(options, names, f"outside Part {letter}")

    quick = scale == "quick"
    parts: dict[str, PartA | PartB] = {}
    if codes[0].startswith("A"):
        if model is None and not quick:
            observe(Notice("Part A needs PixNerd: a download of about 9 GB, and hours without a GPU."))
        parts["A"] = part = _part_a(
            image_model(model or COURSE_MODELS[scale], observe, device), listed(options.image), observe
        )
        codes = _possible(codes, part, observe)
    if codes[-1].startswith("B"):
        parts["B"] = digits = PartB(
            str(options.data or ("mnist-5k" if quick else "mnist")), scale, folder, device, observe
        )
        digits.require_same_data()
    identities = {letter: part.identity for letter, part in parts.items()}
    codes = [code for code in codes if _stored(folder, code).get("identity") != identities[code[0]]]
    estimate = sum(
        _seconds(part, [code for code in codes if code[0] == letter]) for letter, part in parts.items()
    )
    observe(Notice(f"Estimated time: about {duration(estimate)}, for {len(codes)} sections."))

    with claimed(folder):
        write_atomically(folder / MARKER, json.dumps({"format": FORMAT, "scale": scale}).encode())
        for code in codes:
            observe(Notice(f"{code} {words(code)['title']}"))
            _make_section(code, parts[code[0]], identities[code[0]], folder)
            shown = _write_report(folder, scale)
        if not codes:
            shown = _write_report(folder, scale)
    return CourseResult(folder / "report.html", shown, round(estimate), round(time.monotonic() - started))


def _part_a(model: Model, images: Sequence[Picture], observe: Observer) -> PartA:
    model.card.role.require_flow()
    pictures = {f"image {number}": each for number, each in enumerate(images, 1)} or usual_pictures(
        model.shape
    )
    return PartA(model, {name: as_image(each, model) for name, each in pictures.items()}, observe)


def _possible(codes: list[str], part: PartA, observe: Observer) -> list[str]:
    impossible = [
        code
        for code in codes
        if code[0] == "A" and SECTIONS[code].guided and not part.model.conditioning.can_guide
    ]
    reason = f"This model cannot be guided by prompts, as is needed for {', '.join(impossible)}."
    if impossible == codes:
        raise UserError(f"{reason} Give {option('model')} one with classes or text.")
    if impossible:
        observe(Notice(f"{reason} They are left out."))
    return [code for code in codes if code not in impossible]


def _seconds(part: PartA | PartB, codes: list[str]) -> float:
    sections = [SECTIONS[code] for code in codes]
    if isinstance(part, PartA):
        return sum(section.passes * part.seconds_per_pass for section in sections)
    total = sum(map(part.training_seconds, {recipe for section in sections for recipe in section.recipes}))
    for section in sections:
        passes = section.passes * (part.guided_steps / 300 if section.guided else 1)
        total += passes and passes * part.seconds_per_pass(section.recipes[0])
    return total


def _make_section(code: str, part: PartA | PartB, identity: str, folder: Path) -> None:
    exhibit, text = Exhibit(), words(code)
    SECTIONS[code].make(part, exhibit)
    subject = (
        f"Model: {part.model.name}, in {part.model.flow.precision}."
        if isinstance(part, PartA)
        else f"Data: {part.data.name}."
    )
    values = text | {
        "code": code,
        "equation": equation(text["equation"]),
        "exhibit": exhibit,
        "subject": subject,
    }
    (folder / "sections").mkdir(exist_ok=True)
    record = {"identity": identity, "html": render("course_section.html", values)}
    write_atomically(folder / "sections" / f"{code}.json", json.dumps(record).encode())


def _stored(folder: Path, code: str) -> dict[str, str]:
    path = folder / "sections" / f"{code}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def _write_report(folder: Path, scale: Scale) -> list[str]:
    sections = {code: record["html"] for code in SECTIONS if (record := _stored(folder, code))}
    values = {"sections": sections, "titles": {code: words(code)["title"] for code in sections}}
    page = render("course.html", values | {"quick": scale == "quick", "shrunk": SHRUNK})
    write_atomically(folder / "report.html", page.encode())
    return list(sections)
