"""The `train` command that a search ends with."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowmatch.studies.preparing import Prepared
from flowmatch.studies.results import Results, name_of
from flowmatch.training.data import are_large_photos
from flowmatch.training.request import Request

_ONE_SEED_DECIBELS, _ONE_SEED_SHARE = 0.1, 0.05
"""With no interval to go by, a smaller lead in PSNR, or in another metric, is put down to the seed."""


@dataclass(frozen=True)
class Recommendation:
    command: str
    evidence: str


def recommend(results: Results, prepared: Sequence[Prepared], minutes: float) -> Recommendation | None:
    """The best setting among those that clearly beat the reference; or else the reference."""
    ranking, by, seeds = results.ranking(), results.ranked_by, results.design.seeds
    is_psnr = by == results.mean_psnr
    if not ranking:
        return None
    gaps = {point: gap for point, _ in ranking if (gap := results.difference(point, by))}
    chance = _ONE_SEED_DECIBELS if is_psnr else _ONE_SEED_SHARE * abs(ranking[0][1].mean)
    clear = [
        point
        for point, gap in gaps.items()
        if gap.seeds == seeds and by.sign * gap.mean > (chance if gap.margin is None else gap.margin)
    ]
    reference = results.reference(ranking[0][0])
    chosen = clear[0] if clear else reference if reference in dict(ranking) else ranking[0][0]
    setting = next(each for each in prepared if each.first.point == chosen)

    name, baseline = name_of(chosen), name_of(reference)
    amount = "{:.2f} dB" if is_psnr else "{:.3g}"
    if clear:
        evidence = f"'{name}' beat '{baseline}' by {amount.format(abs(gaps[chosen].mean))}"
    elif gaps:
        closest, gap = next(iter(gaps.items()))
        difference = amount.format(gap.mean)
        evidence = f"Nothing clearly beat '{name}'; the best other, '{closest[0]}', differed by {difference}"
    else:
        evidence = f"'{name}' ranked first, with no reference to compare it with,"
    evidence += (
        f" in {f'mean {by.split} PSNR' if is_psnr else by.metric}, over {seeds} seed{'s' * (seeds > 1)} "
        f"of {setting.asked.minutes:g} min each, on one core or GPU. Short runs favour small networks"
    )
    evidence += ", and PSNR does not measure how samples look." if is_psnr else f".{results.disagreement}"
    autoencoder = "none" if are_large_photos(setting.setup.data) else None  # The study ran on pixels.
    request = Request.checked(dict(setting.asked) | {"minutes": minutes, "autoencoder": autoencoder})
    return Recommendation(request.command(setting.first.data, {"out": "runs/chosen"}), evidence)
