"""The one sum behind guidance and illusions: v = sum over k of weight_k B_k v(A_k x, condition_k)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from flowmatch.core.fields import Condition, Field, FieldMaker, Span, Weak

LinearMap = Callable[[Tensor], Tensor]
Conditions = Condition | Weak | tuple[Condition | Weak, ...]
"""One condition for the whole batch, or one per row."""


def unchanged(x: Tensor) -> Tensor:
    return x


@dataclass(frozen=True)
class Term:
    """Adds `weight * after(v(before(x), condition))` to the velocity at the times in `during`."""

    condition: Conditions
    weight: float = 1.0
    before: LinearMap = unchanged
    after: LinearMap = unchanged
    during: Span = (0.0, 1.0)


def guide(
    terms: Sequence[Term], scale: float, during: Span, negative: Conditions = None, weak: bool = False
) -> list[Term]:
    """Replace each v_c by v_n + scale (v_c - v_n) at the times in `during`; scale 1 changes nothing.

    Reference: Classifier-Free Diffusion Guidance (Ho and Salimans, 2022), where scale = w + 1.
    With `weak`, v_n is the velocity of the weaker model under the same condition instead.
    Reference: Guiding a Diffusion Model with a Bad Version of Itself (Karras et al., 2024).
    """
    return [
        each
        for term in terms
        for each in (
            term,
            replace(term, weight=term.weight * (scale - 1), during=during),
            replace(
                term,
                weight=term.weight * (1 - scale),
                during=during,
                condition=_weakened(term.condition) if weak else negative,
            ),
        )
    ]


def combine(make_field: FieldMaker, terms: Sequence[Term], rows_per_call: int | None = None) -> Field:
    """The sum of `terms` as one field, which calls the model once, or as seldom as the limit allows.

    Terms that share an input and a condition share their rows; those whose weights cancel cost none.
    """

    def field(x: Tensor, t: float) -> Tensor:
        merged = list(_merge(terms, t, len(x)).items())
        together = max(1, rows_per_call // len(x) if rows_per_call else len(merged))
        total = torch.zeros_like(x)
        for first in range(0, len(merged), together):
            call = dict(merged[first : first + together])
            conditions = [condition for _, rows in call for condition in rows]
            velocities = make_field(conditions)(torch.cat([before(x) for before, _ in call]), t)
            for weights, v in zip(call.values(), velocities.split(len(x)), strict=True):
                for after, weight in weights.items():
                    total.add_(after(v), alpha=weight)
        return total

    return field


def _weakened(conditions: Any) -> Conditions:
    return tuple(map(Weak, conditions)) if isinstance(conditions, tuple) else Weak(conditions)


def _merge(
    terms: Sequence[Term], t: float, rows: int
) -> dict[tuple[LinearMap, tuple[Condition | Weak, ...]], dict[LinearMap, float]]:
    """For each distinct input and conditions at time `t`, the total weight of each output map."""
    merged: dict[tuple[LinearMap, tuple[Condition | Weak, ...]], dict[LinearMap, float]] = {}
    for term in terms:
        if term.during[0] <= t <= term.during[1]:
            conditions = term.condition if isinstance(term.condition, tuple) else (term.condition,) * rows
            merged.setdefault((term.before, conditions), defaultdict(float))[term.after] += term.weight
    return {key: weights for key, weights in merged.items() if any(weights.values())}
