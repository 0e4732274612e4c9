"""Part B: training denoisers and flows on MNIST."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

import flowmatch as fm
from flowmatch.core.pictures import sheet
from flowmatch.data import Split
from flowmatch.evaluation.copying import nearest
from flowmatch.lessons.exhibit import Exhibit
from flowmatch.lessons.score import course_score
from flowmatch.lessons.trainings import OURS, FinishedRun, PartB
from flowmatch.models import Model
from flowmatch.nets.families import preset, size_of
from flowmatch.nets.layers import parameter_count
from flowmatch.outputs.charts import line_chart
from flowmatch.outputs.denoised import Denoised
from flowmatch.outputs.sheets import Row, Sheet, Tile
from flowmatch.runtime.devices import batches

SIGMAS = (0.0, 0.2, 0.4, 0.5, 0.6, 0.8, 1.0)
COURSE_LOSSES = {
    "course-time": "0.17787 to 0.09141",
    "course-class": "0.17394 to 0.08463",
    "course-class-constant": "a last epoch of 0.08645",
}


def add_noise(digit: Tensor, sigmas: Sequence[float]) -> list[Tensor]:
    noise = torch.randn(digit.shape, generator=torch.Generator().manual_seed(180))
    return [digit + 2 * sigma * noise for sigma in sigmas]  # Our black to white is 2.


def denoise(model: Model, digit: Tensor, sigmas: Sequence[float]) -> Denoised:
    times = [min(1 / (1 + 2 * sigma), 0.9999) for sigma in sigmas]
    return fm.denoise(model, digit, at=times, seed=180)


def denoise_noise(model: Model, digit: Tensor) -> list[Denoised]:
    return [fm.denoise(model, digit, at=0, seed=seed) for seed in range(180, 185)]


def draw(model: Model, steps: int, guidance: float) -> Tensor:
    # The course's even steps are ours shifted by 2.
    return fm.sample(model, count=40, solver="euler", steps=steps, shift=2, guidance=guidance, seed=180)


def network(recipe: str) -> Callable[[PartB, Exhibit], None]:
    def section(part: PartB, exhibit: Exhibit) -> None:
        full, used = (preset(name) for name in (recipe, part.options(recipe).get("network", recipe)))
        assert full is not None
        assert used is not None
        counts = [size_of(each, part.data.shape, len(part.data.classes)) for each in (full, used)]
        here = f" Here it has width {used.width} and {counts[1]:,}." if used != full else ""
        exhibit.findings.append(
            f"At the course's width of {full.width} it has {counts[0]:,} parameters.{here}"
        )
        part.cite(recipe, exhibit)

    return section


def noise_levels(part: PartB, exhibit: Exhibit) -> None:
    rows = [exhibit.run(add_noise, digit=digit, sigmas=SIGMAS) for digit in _test_digits(part)]
    captions = [f"sigma {sigma}" for sigma in SIGMAS]
    exhibit.figures.append(Sheet([Row("", list(map(Tile, row, captions))) for row in rows]))


def denoiser(part: PartB, exhibit: Exhibit) -> None:
    training = part.trained("course-denoiser", exhibit)
    models, rows = {epoch: training.after(epoch) for epoch in (1, 5)}, []
    for digit in _test_digits(part):
        tiles = []
        for epoch, model in models.items():
            result = exhibit.run(denoise, model=model, digit=digit, sigmas=[0.5])
            (level,), (score,) = result.levels, result.psnr["one_step"].values()
            tiles.append(Tile(level.one_step, f"epoch {epoch}: {score:.1f} dB"))
        rows.append(Row("", [Tile(digit, "test digit"), Tile(level.noisy / level.t, "sigma 0.5"), *tiles]))
    _losses(exhibit, {"course-denoiser": training})
    exhibit.figures.append(Sheet(rows))


def other_noise_levels(part: PartB, exhibit: Exhibit) -> None:
    model = part.trained("course-denoiser", exhibit).after(5)
    result = exhibit.run(denoise, model=model, digit=_test_digits(part)[0], sigmas=SIGMAS)
    scores = list(result.psnr["one_step"].values())
    noisy = [
        Tile(level.noisy / level.t, f"sigma {sigma}")
        for level, sigma in zip(result.levels, SIGMAS, strict=True)
    ]
    cleaned = [
        Tile(level.one_step, f"{score:.1f} dB") for level, score in zip(result.levels, scores, strict=True)
    ]
    exhibit.figures.append(Sheet([Row("input", noisy), Row("output", cleaned)]))
    exhibit.findings.append(
        f"PSNR is {scores[3]:.1f} dB at the trained sigma of 0.5, and {scores[-1]:.1f} dB at 1."
    )


def pure_noise(part: PartB, exhibit: Exhibit) -> None:
    training, digits = part.trained("course-pure-noise", exhibit), part.data.train
    mean = torch.stack([batch.sum(0) for batch in _in_batches(digits)]).sum(0) / len(digits)
    rows = []
    for epoch in (1, 5):
        results = exhibit.run(denoise_noise, model=training.after(epoch), digit=mean)
        outputs = torch.stack([result.levels[0].one_step for result in results])
        rows.append(Row(f"epoch {epoch}", [*map(Tile, outputs), Tile(mean, "the mean image")]))
    _losses(exhibit, {"course-pure-noise": training})
    exhibit.figures.append(
        Sheet([Row("input", [Tile(2 * each.levels[0].noisy - 1) for each in results]), *rows])
    )
    ours, real = (
        float((each - mean).square().mean().sqrt()) / 2
        for each in (outputs, digits.images(digits.spread(500)))
    )
    exhibit.findings.append(
        f"The last outputs lie {ours:.3f} from the mean image, and real digits {real:.3f} (RMS, on [0, 1])."
    )


def time_training(part: PartB, exhibit: Exhibit) -> None:
    _losses(exhibit, {"course-time": part.trained("course-time", exhibit)})


def time_sampling(part: PartB, exhibit: Exhibit) -> None:
    training = part.trained("course-time", exhibit)
    drawn = {
        epoch: exhibit.run(draw, model=training.after(epoch), steps=50, guidance=1) for epoch in (1, 5, 10)
    }
    exhibit.figures.append(
        Sheet([Row("", [_grid(images, f"epoch {epoch}") for epoch, images in drawn.items()])])
    )


def class_training(part: PartB, exhibit: Exhibit) -> None:
    _losses(exhibit, {"course-class": part.trained("course-class", exhibit)})


def class_sampling(part: PartB, exhibit: Exhibit) -> None:
    trainings = {
        recipe: part.trained(recipe, exhibit) for recipe in ("course-class", "course-class-constant")
    }
    rows = []
    for name, training in zip(("falling rate", "constant rate"), trainings.values(), strict=True):
        tiles = []
        for epoch in (1, 5, 10):
            images = exhibit.run(draw, model=training.after(epoch), steps=part.guided_steps, guidance=5)
            tiles.append(_grid(images, f"epoch {epoch}: {_as_labelled(images, part)} of 40 as labelled"))
        rows.append(Row(name, tiles))
    exhibit.figures.append(Sheet(rows))
    exhibit.findings.append(
        "A sample counts as labelled if its nearest training digit has the class that was asked for."
    )
    _losses(exhibit, trainings)


def comparison(part: PartB, exhibit: Exhibit) -> None:
    trainings = {"the course's": part.trained("course-class", exhibit), "ours": part.trained(OURS, exhibit)}
    curves, tiles = {}, []
    for name, training in trainings.items():
        seconds = training.epoch_seconds
        models = [training.after(stage + 1) for stage in range(len(seconds))]
        scores = [course_score(model, part.data.test, 1000) for model in models]
        size = parameter_count(models[-1].flow)
        curves[name] = seconds, scores
        tiles.append(_grid(exhibit.run(draw, model=models[-1], steps=50, guidance=2), name))
        exhibit.findings.append(
            f"{name.capitalize()}, of {size:,} parameters, "
            f"ends at {scores[-1]:.4f} after {seconds[-1]:,.0f} s."
        )
    chart = line_chart(curves, "seconds of training", "the course's loss, held out", log=True)
    chart.axes[0].set_xlim(left=0)
    exhibit.figures += [chart, Sheet([Row("", tiles)])]


def _test_digits(part: PartB) -> Tensor:
    return part.data.test.images(part.data.test.spread(3))


def _grid(images: Tensor, caption: str) -> Tile:
    return Tile(sheet(images, 10, gap=1), caption)


def _in_batches(digits: Split) -> Iterator[Tensor]:
    return map(digits.images, (slice(rows.start, rows.stop) for rows in batches(len(digits), 2000)))


def _as_labelled(images: Tensor, part: PartB) -> int:
    labels = part.data.train.labels[nearest(images, _in_batches(part.data.train)).rows[:, 0].numpy()]
    return int((labels == np.arange(len(images)) % len(part.data.classes)).sum())


def _losses(exhibit: Exhibit, trainings: dict[str, FinishedRun]) -> None:
    curves = {recipe: (each.logged("step"), each.logged("loss")) for recipe, each in trainings.items()}
    exhibit.figures.append(line_chart(curves, "step", "training loss", log=True))
    for recipe, training in trainings.items():
        first, *_, last = training.epoch_losses
        quoted = (
            f" At full scale the course reports {COURSE_LOSSES[recipe]}." if recipe in COURSE_LOSSES else ""
        )
        exhibit.findings.append(
            f"{recipe}: the mean loss is {first:.5f} in the first epoch and {last:.5f} in the last.{quoted}"
        )
