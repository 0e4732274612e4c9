"""How often an independent classifier reads both views of the illusions that `digits` makes by default."""

from itertools import permutations

import torch

import flowmatch as fm
from benchmarks.digit_reader import train_reader
from benchmarks.machine import source
from flowmatch.data import open_data


def main(
    *,
    kind: tuple[str, ...] = ("anagram", "hybrid"),
    count: int | None = None,
    tries: int | None = None,
    seed: int = 3000,
) -> None:
    """Make illusions of every ordered pair of different digits.

    Args:
        kind: anagram or hybrid.
        count: Candidates for each pair.
        tries: For each candidate.
        seed: Of the first pair. Each pair has its own.
    """
    digits, model = open_data(source("mnist")), fm.load("digits")
    reader = train_reader(digits.train)
    accuracy = (reader.read(digits.test.images(slice(None))).numpy() == digits.test.labels).mean()
    print(f"The classifier reads {accuracy:.1%} of the real test digits.")
    for name in kind:
        rights = []
        for number, pair in enumerate(permutations(range(10), 2)):
            result = getattr(fm, name)(model, pair, count=count, tries=tries, seed=seed + number)
            rights.append(
                torch.stack(
                    [reader.read(view) == digit for view, digit in zip(result.views, pair, strict=True)]
                )
            )
        right = torch.stack(rights)  # (pairs, views, candidates)
        both, (first, second) = right.all(1).float(), right.float().mean((0, 2)).tolist()
        print(
            f"{name}: both views in {both.mean():.1%} of {both.numel()} candidates, "
            f"and in {both[:, 0].mean():.1%} "
            f"of the {len(both)} top-ranked; each view alone in {first:.1%} and {second:.1%}; "
            f"never for {int((both.sum(1) == 0).sum())} pairs",
            flush=True,
        )
