"""What a technique may do with a model: sum terms under guidance, and integrate the result."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from torch import Tensor

from flowmatch.core.fields import Condition, Field, FieldMaker, Span, State
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler, integrate
from flowmatch.sampling.terms import Conditions, Term, combine, guide


@dataclass
class Engine:
    """One batch's view of a model, which counts the evaluations of the fields that it makes."""

    make_field: FieldMaker
    sampler: Sampler
    span: Span = (0.0, 1.0)
    negative: Condition = None
    rows_per_call: int | None = None
    fitted: Fitted | None = None
    autoguided: bool = False
    evaluations: int = 0

    def guided(self, terms: Sequence[Term]) -> Field:
        return self.unguided(
            guide(
                terms, self.sampler.guidance, self.sampler.guidance_interval, self.negative, self.autoguided
            )
        )

    def unguided(self, terms: Sequence[Term]) -> Field:
        field = combine(self.make_field, terms, self.rows_per_call)

        def counted(x: Tensor, t: float) -> Tensor:
            self.evaluations += 1
            return field(x, t)

        return counted

    def integrate(self, field: Field, x: Tensor, start: float | None = None) -> Iterator[State]:
        """From the state `x` at `start`, or else from the noise `x`, to t = 1."""
        return integrate(field, x, self.sampler, self.span, start, self.fitted)


Technique = Callable[[Engine, Conditions, Tensor], Iterator[State]]
"""`(engine, prompts, x0) -> states`, of which the last is at t = 1."""


def from_noise(engine: Engine, prompts: Conditions, x0: Tensor) -> Iterator[State]:
    """Ordinary sampling."""
    return engine.integrate(engine.guided([Term(prompts)]), x0)
