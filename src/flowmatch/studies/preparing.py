"""From a design to settings that are all checked and planned before any of them runs."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Observer
from flowmatch.data import ImageSet
from flowmatch.data.reading import RULES, Rules
from flowmatch.data.synthetic import Gaussian
from flowmatch.evaluation.scoring import Scorer, Scoring
from flowmatch.flow import Denoising
from flowmatch.nets import factory_for
from flowmatch.studies.cells import Cell
from flowmatch.studies.design import Design, Options
from flowmatch.training.data import open_training_data
from flowmatch.training.plan import Plan
from flowmatch.training.planning import make_plan
from flowmatch.training.request import Request
from flowmatch.training.setup import TrainingSetup


@dataclass(frozen=True)
class Prepared:
    """One setting."""

    asked: Request
    """As the study states it. A budget in minutes must be pinned to steps before the cells run."""
    first: Cell
    seeds: int
    setup: TrainingSetup

    @property
    def cells(self) -> list[Cell]:
        request = self.first.request
        return [replace(self.first, request=request.updated({"seed": seed})) for seed in range(self.seeds)]

    @property
    def plan(self) -> Plan:
        return make_plan(replace(self.setup, request=self.first.request))

    def pinned(self, budget: Options) -> "Prepared":
        request = Request.checked(dict(self.asked) | {"minutes": None} | budget)
        return replace(self, first=replace(self.first, request=request))


def prepare(
    design: Design, source: str, root: Path, device: torch.device, observe: Observer, rules: Rules = RULES
) -> list[Prepared]:
    opened: dict[object, tuple[ImageSet, Scoring]] = {}
    prepared = []
    for levels, options in design.settings():
        data, request = _request(design, options, source)
        key = (
            data,
            request.size,
            request.fit,
            request.classes,
            request.labels,
            request.grey,
            request.value_range,
        )
        if key not in opened:
            opened[key] = _open(design, data, request, device, rules, observe)
        whole, scoring = opened[key]
        images = whole.limited(request.limit)
        if design.sampler.guidance != 1 and not (images.classes and request.class_dropout):
            raise UserError(f"In {source}, guidance needs data with classes, and `classes = true` in [base].")

        request = request.updated({"size": "{}x{}".format(*images.shape[1:])})
        objective = Denoising(request.weighting, request.times, request.pairing)
        identity = [images.fingerprint, *(f"{value:.3g}" for value in objective.profile())]
        first = Cell(
            levels, data, images.name, tuple(identity), request, scoring, design.sampler, root, rules
        )
        setup = TrainingSetup(request, images, objective, device, factory_for(request.network))
        each = Prepared(request, first, design.seeds, setup)
        _ = each.pinned({"steps": request.steps or 1}).plan  # Whatever cannot be planned is refused now.
        prepared.append(each)
    return prepared


def _request(design: Design, options: Options, source: str) -> tuple[str, Request]:
    options = dict(options)
    if (data := options.pop("data", None)) is None:
        raise UserError(f"{source} names no data. Give {option('data')}, or `data` under [base].")
    if design.recommend:
        options["minutes"] = design.recommend.minutes * design.recommend.share
    if not options.keys() & {"steps", "minutes"}:
        raise UserError(f"{source} gives no budget. Add `steps` under [base].")
    return str(data), Request.checked(options, source)


def _open(
    design: Design, data: str, request: Request, device: torch.device, rules: Rules, observe: Observer
) -> tuple[ImageSet, Scoring]:
    """All the data, whatever the request's limit; and what can be measured on it."""
    # A search must see photos at the size that its recommended command would choose.
    if design.recommend:
        request = request.updated({"minutes": design.recommend.minutes})
    images = open_training_data(data, request, device, rules, observe=observe)

    if str(design.baseline).startswith("inverse-variance") and isinstance(images.generator, Gaussian):
        prior = Denoising(str(design.baseline)).weighting(torch.zeros(()))  # 1 / tau^2, once it is checked.
        if not math.isclose(float(prior), images.generator.tau**-2, rel_tol=1e-5):
            raise UserError(f"The reference {design.baseline} is not the posterior of {data}. Edit a copy.")
    scoring = design.evaluate
    if scoring.reference_count:
        scoring = scoring.updated(
            {"reference_count": max(4, min(scoring.reference_count, len(images.train)))}
        )
    Scorer(scoring, images, device, observe).check()
    return images, scoring
