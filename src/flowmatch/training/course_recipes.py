"""The course's five trainings, as options of `train`. This file imports nothing heavy."""

from typing import Any, NamedTuple


class CourseRecipe(NamedTuple):
    options: dict[str, Any]
    """They stand in for whatever a request leaves at its default."""
    epochs: int
    decay: float = 1.0
    """Of the learning rate, after each epoch."""


def _denoiser(task: str, t: float) -> CourseRecipe:
    # Its squared error on [0, 1] is a quarter of ours, and its noise level sigma is our t = 1 / (1 + 2
    # sigma).
    objective = {"parameterization": "clean", "weighting": "constant:0.25", "times": f"fixed:{t:g}"}
    sizes = {"network": f"course-{task}", "batch_size": 256, "learning_rate": 1e-4, "classes": False}
    return CourseRecipe(objective | sizes, epochs=5)


def _flow(task: str, rate: float, decay: float) -> CourseRecipe:
    objective = {"parameterization": "course", "weighting": "course", "times": "shifted:2"}
    sizes = {"network": f"course-{task}", "batch_size": 64, "learning_rate": rate, "classes": task == "class"}
    return CourseRecipe(objective | sizes, epochs=10, decay=decay)


COURSE_RECIPES = {
    "course-denoiser": _denoiser("denoiser", 0.5),
    "course-pure-noise": _denoiser("pure-noise", 0),
    "course-time": _flow("time", 1e-2, 0.1**0.1),
    "course-class": _flow("class", 1e-2, 0.1**0.1),
    "course-class-constant": _flow("class", 3e-3, 1),
}


def usual_model(scale: str) -> str:
    """For the course's Part A."""
    return "digits" if scale == "quick" else "MCG-NJU/PixNerd-XXL-P16-T2I"
