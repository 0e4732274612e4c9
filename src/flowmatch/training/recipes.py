"""The named ways to train."""

from collections.abc import Callable
from functools import partial

from flowmatch.nets import Architecture
from flowmatch.nets.diffusion import Diffusion
from flowmatch.nets.families import Scalable
from flowmatch.training import sizing
from flowmatch.training.course_recipes import COURSE_RECIPES, CourseRecipe
from flowmatch.training.recipe import Common, Recipe


def fast(common: Common, architecture: Architecture) -> Recipe:
    """The most quality for the time: Muon, a rate that falls to zero, and stratified times."""
    # Muon needs to know which weights are hidden, which only our own networks say.
    own = not isinstance(architecture, Scalable)
    rate = sizing.learning_rate(common.steps, architecture) if isinstance(architecture, Scalable) else 1e-3
    rate = 2e-4 if isinstance(architecture, Diffusion) else rate
    return Recipe(
        **dict(common),
        stratified_times=True,
        optimizer="adam" if own else "muon",
        learning_rate=float(f"{rate:.3g}"),
        weight_decay=0 if own else float(f"{sizing.weight_decay(common.steps, rate):.3g}"),
        warmup_steps=max(1, round(0.03 * common.steps)),
        decay_share=sizing.decay_share(common.steps, architecture),
        gradient_clip=1,
        average_power=16.97,  # EDM2's relative width of 0.05.
    )


def plain(common: Common, architecture: Architecture) -> Recipe:
    """The field's standard, after torchcfm: Adam at a constant rate, clipping, and averaged weights."""
    return Recipe(
        **dict(common),
        stratified_times=False,
        optimizer="adam",
        adam_betas=(0.9, 0.999),
        learning_rate=2e-4,
        weight_decay=0,
        warmup_steps=min(max(1, common.steps // 20), 5000),
        decay_share=0,
        gradient_clip=1,
        average_power=16.97,
    )


def course(settings: CourseRecipe, common: Common, architecture: Architecture) -> Recipe:
    """Adam alone. With a budget other than its own, its epochs become equal shares of that budget."""
    return Recipe(
        **dict(common),
        stratified_times=False,
        optimizer="adam",
        adam_betas=(0.9, 0.999),
        learning_rate=settings.options["learning_rate"],
        weight_decay=0,
        warmup_steps=1,
        decay_share=0,
        gradient_clip=None,
        average_power=None,
        stages=min(settings.epochs, common.steps),
        stage_decay=settings.decay,
    )


RECIPES: dict[str, Callable[[Common, Architecture], Recipe]] = {
    "fast": fast,
    "plain": plain,
    **{name: partial(course, settings) for name, settings in COURSE_RECIPES.items()},
}
