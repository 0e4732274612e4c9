"""Sampling a model in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from flowmatch.core.errors import UserError, option
from flowmatch.core.events import Observer, Progress, ignore
from flowmatch.core.fields import Condition, State
from flowmatch.models.model import Model
from flowmatch.options.sampling import Solving
from flowmatch.runtime.devices import batches, rows_per_batch
from flowmatch.runtime.group import ALONE, ProcessGroup
from flowmatch.runtime.memory import keep_freed_memory
from flowmatch.sampling.engine import Engine, Technique, from_noise
from flowmatch.sampling.fitted import Fitted
from flowmatch.sampling.sampler import Sampler

_TRACED_LATENT_STEPS = 4  # Decoding a step costs more than taking it.


class Frame(NamedTuple):
    """The pictures of the samples `rows` after `step` steps, and the guided field's evaluations so far."""

    rows: range
    step: int
    state: State
    evaluations: int


@dataclass(frozen=True)
class Generation:
    """`count` samples, for which `prompts` take turns. Sample i starts from the same noise in any batch."""

    model: Model
    prompts: Sequence[Condition]
    count: int
    sampler: Sampler
    seed: int = 0
    negative: Condition = None
    noise: Tensor | None = None
    batch_size: int | None = None
    technique: Technique = from_noise
    fitted: Fitted | None = None
    """Takes the place of the sampler's solver and grid."""
    group: ProcessGroup = ALONE
    contrasts: bool = False
    """Whether guidance steers away from no condition, even if the model has a weaker self."""
    first: int = 0
    """The number of the first sample, for going on where an earlier call stopped."""

    @staticmethod
    def asked(
        model: Model,
        prompts: Sequence[Condition],
        count: int,
        options: Solving,
        technique: Technique = from_noise,
        usual: Sampler | None = None,
    ) -> "Generation":
        """With the `usual` sampler, by default the model's, changed by the options of the same names."""
        changes = {name: getattr(options, name, None) for name in Sampler.model_fields}
        if (folded := model.card.role.folded_guidance) is not None and changes.pop("guidance") not in (
            None,
            folded,
        ):
            model.card.role.require_flow()  # Its weights apply their own guidance, and no other.
        sampler, negative = (
            (usual or model.sampler).updated(changes),
            getattr(options, "negative_prompt", None),
        )
        if changes["guidance_interval"] and sampler.guidance == 1:
            raise UserError(f"{option('guidance_interval')} has no effect at guidance 1. Raise the guidance.")
        plain = technique is from_noise and options.solver is None and negative is None
        how = options.batch_size, technique, model.solver_for(sampler) if plain else None
        return Generation(model, prompts, count, sampler, options.seed, negative, None, *how)

    def __post_init__(self) -> None:
        if self.fitted is None:
            self.model.card.role.require_flow()
        guided = self.sampler.guidance != 1
        if guided and not (self.model.conditioning.is_conditional or self.model.card.autoguided):
            raise UserError(
                "This model has no classes, so there is nothing to guide. Leave the guidance at 1."
            )
        if self.negative is not None and not guided:
            raise UserError("A negative prompt has no effect at guidance 1. Raise the guidance.")
        self.model.conditioning.labels(
            [*self.prompts, self.negative] if guided and not self.autoguided else self.prompts
        )

    @property
    def autoguided(self) -> bool:
        return self.model.card.autoguided and self.negative is None and not self.contrasts

    @property
    def rows_per_batch(self) -> int:
        return self.batch_size or rows_per_batch(self.model.state_shape, self.model.device)

    @property
    def recipe(self) -> dict[str, object]:
        """How its samples are made, for their files to record."""
        folded = self.model.card.role.folded_guidance
        seed = self.seed if self.noise is None else None
        record = self.sampler.model_dump() | ({"solver": "fitted"} if self.fitted else {})
        record |= {} if folded is None else {"guidance": folded}
        return record | {"model": self.model.name, "seed": seed, "negative_prompt": self.negative}

    def prompt(self, row: int) -> Condition:
        return self.prompts[row % len(self.prompts)]

    def frames(self, observe: Observer = ignore, traced: int = 0) -> Iterator[Frame]:
        """Each batch's frame at t = 1, with its samples; and earlier ones, of the first `traced` rows."""
        keep_freed_memory()
        model, codec = self.model, self.model.card.codec
        stride = -(-self.sampler.steps // _TRACED_LATENT_STEPS) if codec.is_latent else 1

        def frames_of(rows: range) -> Iterator[Frame]:
            x0 = model.noise(self.seed, rows) if self.noise is None else self.noise[rows]
            # A call holds at most the two halves of guidance, so memory does not grow with the terms.
            engine = Engine(
                model.field,
                self.sampler,
                model.span,
                self.negative,
                2 * self.rows_per_batch,
                self.fitted,
                self.autoguided,
            )
            states = self.technique(engine, tuple(map(self.prompt, rows)), x0.to(model.device))
            for step, (x, t, estimate) in enumerate(states, 1):
                shown = None if codec.is_latent else x
                if t == 1:
                    shown = x = codec.decode(codec.clip(x))
                    estimate = x if codec.is_latent else estimate
                    yield Frame(rows, step, State(x.cpu(), t, estimate.cpu()), engine.evaluations)
                elif rows.start < traced and step % stride == 0:
                    x, estimate = (codec.decode(each[: traced - rows.start]) for each in (x, estimate))
                    yield Frame(rows, step, State(x.cpu(), t, estimate.cpu()), engine.evaluations)
                observe(
                    Progress("Sampling", rows.start + int(len(rows) * t), self.count, f"t = {t:.2f}", shown)
                )

        rows = range(self.first, self.count)
        return self.group.flat_map(
            frames_of, (rows[each.start : each.stop] for each in batches(len(rows), self.rows_per_batch))
        )

    def batches(self, observe: Observer = ignore) -> Iterator[Tensor]:
        return (frame.state.x for frame in self.frames(observe))

    def samples(self, observe: Observer = ignore) -> Tensor:
        return torch.cat(list(self.batches(observe)))
