"""Frozen, typed settings whose mistakes are reported as one plain message."""

from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from flowmatch.core.errors import UserError, option

Fit = Literal["crop", "pad"]
"""How a picture meets a shape of other proportions."""

Precision = Literal["float32", "bfloat16"]

Scale = Literal["quick", "full"]
"""Whether a study or the course is shrunk to take minutes, or is as published."""


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    fields_are_options: ClassVar[bool] = False

    @classmethod
    def checked(cls, values: Any, source: str = "") -> Self:
        """Build from a mapping, naming the first bad value, and `source` if that is where it came from."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise UserError(_explain(error, source, cls.fields_are_options)) from None

    def updated(self, changes: dict[str, Any]) -> Self:
        """A checked copy with those `changes` that are not None."""
        return self.checked(
            dict(self) | {name: value for name, value in changes.items() if value is not None}
        )


def _explain(error: ValidationError, source: str, as_option: bool) -> str:
    """The first fault, as one sentence."""
    fault = error.errors()[0]
    name = ".".join(map(str, fault["loc"])) or "the settings"
    where = f" in {source}" if source else ""
    if fault["type"] == "extra_forbidden":
        return f"Unknown key {name!r}{where}."
    name = option(str(fault["loc"][0])) if as_option and fault["loc"] and not source else name
    reason = fault["msg"].removeprefix("Value error, ")
    shown = "" if isinstance(fault["input"], dict) else f" {fault['input']!r:.60}"
    return f"Bad value{shown} for {name}{where}: {reason[0].lower()}{reason[1:]}."


def require_format(document: Any, supported: int, source: str) -> None:
    """Refuse a stored document whose `format` is newer than this release can read."""
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > supported:
        raise UserError(
            f"{source} has format {version}, and this flowmatch reads up to {supported}. Upgrade flowmatch."
        )
