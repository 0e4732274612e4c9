"""The `train` command that a search ends with."""

from collections.abc import Sequence
from dataclasses import dataclass

from flowmatch.studies.preparing import Prepared
from flowmatch.studies.results import Results, name_of
from flowmatch.training.data import are_large_photos
from flowmatch.training.request import Request

_ONE_SEED_MARGIN = 0.1
"""In dB. With no interval to go by, a smaller lead is put down to the seed."""


@dataclass(frozen=True)
class Recommendation:
    command: str
    evidence: str


def recommend(results: Results, prepared: Sequence[Prepared], minutes: float) -> Recommendation | None:
    """The best setting among those that clearly beat the reference; or else the reference."""
    ranking, split = results.ranking(), results.ranked_by.split
    seeds = results.design.seeds
    if not ranking:
        return None
    gaps = {point: gap for point, _ in ranking if (gap := results.difference(point, results.ranked_by))}
    clear = [
        point
        for point, gap in gaps.items()
        if gap.seeds == seeds and gap.mean > (_ONE_SEED_MARGIN if gap.margin is None else gap.margin)
    ]
    reference = results.reference(ranking[0][0])
    chosen = clear[0] if clear else reference if reference in dict(ranking) else ranking[0][0]
    setting = next(each for each in prepared if each.first.point == chosen)

    name, baseline = name_of(chosen), name_of(reference)
    if clear:
        evidence = f"'{name}' beat '{baseline}' by {gaps[chosen].mean:.2f} dB"
    elif gaps:
        closest, gap = next(iter(gaps.items()))
        evidence = (
            f"Nothing clearly beat '{name}'; the best other, '{closest[0]}', differed by {gap.mean:+.2f} dB"
        )
    else:
        evidence = f"'{name}' ranked first, with no reference to compare it with,"
    evidence += (
        f" in mean {split} PSNR, over {seeds} seed{'s' * (seeds > 1)} of {setting.asked.minutes:g} min "
        "each, on one core or GPU. "
        "Short runs favour small networks, and PSNR does not measure how samples look."
    )
    request = Request.checked(
        dict(setting.asked)
        | {"minutes": minutes, "autoencoder": "none" if are_large_photos(setting.setup.data, 8) else None}
    )
    return Recommendation(request.command(setting.first.data, {"out": "runs/chosen"}), evidence)
