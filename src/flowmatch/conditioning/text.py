"""Conditioning on any text, through a frozen encoder."""

from collections.abc import Callable, Sequence

import torch
from pydantic import Field, PrivateAttr
from torch import Tensor

from flowmatch.conditioning.kind import Conditioning
from flowmatch.core.errors import UserError
from flowmatch.core.fields import Condition


class Text(Conditioning):
    """A label is a prompt's features (tokens, width), and the null label is those of the empty prompt."""

    takes_text = True

    kind: str = "text"
    encoder: Callable[[Sequence[str]], Tensor] = Field(exclude=True, repr=False)
    """It may have to load its weights, so it is asked once for each prompt."""
    _features: dict[str, Tensor] = PrivateAttr(default_factory=dict)

    def canonical(self, condition: Condition) -> Condition:
        if not isinstance(condition, str | None):
            raise UserError(f"This model takes text prompts, not class numbers such as {condition}.")
        return condition or None

    def encode(self, conditions: Sequence[Condition]) -> Tensor:
        prompts = [str(condition or "") for condition in conditions]
        # The empty prompt comes along, so that guidance never has to load the encoder again.
        if new := [prompt for prompt in dict.fromkeys([*prompts, ""]) if prompt not in self._features]:
            self._features.update(zip(new, self.encoder(new), strict=True))
        return torch.stack([self._features[prompt] for prompt in prompts])
