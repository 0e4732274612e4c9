"""What a model's network has learned to be, which decides the commands that it serves."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from flowmatch.core.errors import UserError
from flowmatch.core.settings import Settings


class Role(Settings):
    """This class itself is a flow at every time, which serves every command."""

    can_sample: ClassVar[bool] = True

    kind: Literal["flow"] = "flow"

    def require_flow(self) -> None:
        """Refuse if there is no velocity field to follow."""

    def denoising_times(self, usual: tuple[float, ...]) -> tuple[float, ...]:
        """The times to denoise from by default. It refuses if the model cannot denoise."""
        self.require_flow()
        return usual

    @property
    def folded_guidance(self) -> float | None:
        """The guidance that its weights apply by themselves."""
        return None


class OneStepDenoiser(Role):
    can_sample = False

    kind: Literal["denoiser"] = "denoiser"  # type: ignore[assignment]
    time: Annotated[float, Field(ge=0, lt=1)]

    def require_flow(self) -> None:
        raise UserError(
            f"This model was trained at the one time t = {self.time:g}, so it is a one-step denoiser "
            "with no flow to follow. Use it with `denoise`."
        )

    def denoising_times(self, usual: tuple[float, ...]) -> tuple[float, ...]:
        return (self.time,)


class Student(Role):
    kind: Literal["student"] = "student"  # type: ignore[assignment]
    steps: int
    guidance: float

    def require_flow(self) -> None:
        raise UserError(
            f"This model is a student, distilled to {self.steps} steps at guidance {self.guidance:g}. "
            "It only samples, with those settings. For anything else, use its teacher."
        )

    @property
    def folded_guidance(self) -> float:
        return self.guidance


AnyRole = Annotated[Role | OneStepDenoiser | Student, Field(discriminator="kind")]
