"""`flowmatch anagram` and `flowmatch hybrid`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from flowmatch.commands.image_folder import ImageFolder
from flowmatch.commands.inputs import as_image, listed, number_list, prompt_list, require_images
from flowmatch.commands.loading import as_model
from flowmatch.commands.searching import Illusions, Judging, Sight, WrittenIllusions, search
from flowmatch.commands.signatures import Returns
from flowmatch.commands.view_files import read_permutation
from flowmatch.core.errors import UserError, unknown
from flowmatch.core.events import Observer, ignore
from flowmatch.core.fields import Condition
from flowmatch.core.files import PathLike, user_path
from flowmatch.data import Picture
from flowmatch.editing.edits import renoising
from flowmatch.editing.illusions import anagram_terms, hybrid_terms, summing
from flowmatch.editing.splits import KEPT, Split, make_split
from flowmatch.editing.transitions import moving, receding
from flowmatch.editing.views import make_view
from flowmatch.models import Model
from flowmatch.models.generation import Generation
from flowmatch.sampling.sampler import Sampler

ViewSource = PathLike | np.ndarray | Tensor

_USUAL_VIEWS = {
    2: ["rotate_180"],
    3: ["rotate_cw", "rotate_ccw"],
    4: ["rotate_cw", "rotate_180", "rotate_ccw"],
}


@Returns[Illusions, WrittenIllusions]()
def anagram(
    model: Model | PathLike,
    prompt: Sequence[Condition],
    *,
    view: ViewSource | Sequence[ViewSource] | None = None,
    count: int | None = None,
    tries: int | None = None,
    judge: Judging | None = None,
    seed: int = 0,
    steps: int | None = None,
    solver: str | None = None,
    shift: float | None = None,
    guidance: float | None = None,
    negative_prompt: Condition = None,
    batch_size: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Illusions | WrittenIllusions:
    """Images that show another prompt in each view: v = the mean of A_k^-1 v(A_k x, prompt k).

    Returns the candidates, best first; with `out`, their scores and where the files are. The other options
    are those of `sample`, but the solver is Euler and the guidance higher unless they are given.

    Args:
        prompt: Two or more.
        view: One for each prompt after the first, or for every prompt. Each is a name, such as
            "rotate_180", "flip", "negate" or "jigsaw", or a permutation of the pixels as an array or a file.
        count: Of candidates. By default 16, or 4 for a text model.
        tries: Each candidate is the best of this many samples. By default 8, or 1 for a text model.
        judge: `(images, prompt) -> scores`, in place of the model's own denoising error.
    """
    model = as_model(model)
    require_images(model)
    prompts = prompt_list(prompt)
    if len(prompts) < 2:
        raise UserError("An anagram needs two or more prompts. Repeat --prompt.")
    given: list[ViewSource] = listed(_USUAL_VIEWS.get(len(prompts), []) if view is None else view)
    specs = [_spec(each) for each in given]
    specs = ["identity", *specs] if len(specs) == len(prompts) - 1 else specs
    if len(specs) != len(prompts):
        raise UserError(
            f"{len(prompts)} prompts need {len(prompts) - 1} or {len(prompts)} of --view, not {len(specs)}."
        )
    views = [make_view(spec, (model.shape[1], model.shape[2]), seed, at) for at, spec in enumerate(specs)]
    names = [spec if isinstance(spec, str) else "permutation" for spec in specs]
    folder = None if out is None else ImageFolder(user_path(out), overwrite, given)

    contested = _differ(model, prompts) or not all(each.changes_nothing for each in views)
    sampler = _sampler(model, contested).updated(
        {"steps": steps, "solver": solver, "shift": shift, "guidance": guidance}
    )
    terms = anagram_terms(prompts, views)
    generation = Generation(
        model, prompts, _count(model, count), sampler, seed, negative_prompt, None, batch_size, summing(terms)
    )
    sights = [
        Sight(name, condition, each.apply, partial(moving, each), each.changes_nothing)
        for name, condition, each in zip(names, prompts, views, strict=True)
    ]
    tries = _tries(model, contested, tries)
    result = replace(search(generation, sights, tries, judge, observe), first_view=views[0].apply)
    if folder is None:
        return result
    recipe = generation.recipe | {"prompts": prompts, "views": names, "tries": tries}
    return result.write(folder, recipe, [views[0].order.argsort()[each.order].numpy() for each in views])


@Returns[Illusions, WrittenIllusions]()
def hybrid(
    model: Model | PathLike,
    prompt: Condition | Sequence[Condition] = None,
    *,
    split: str | None = None,
    sigma: float | Sequence[float] = (),
    image: Picture | None = None,
    keep: str | None = None,
    count: int | None = None,
    tries: int | None = None,
    judge: Judging | None = None,
    seed: int = 0,
    steps: int | None = None,
    solver: str | None = None,
    shift: float | None = None,
    guidance: float | None = None,
    negative_prompt: Condition = None,
    batch_size: int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    observe: Observer = ignore,
) -> Illusions | WrittenIllusions:
    """Images whose components follow different prompts: v = the sum of f_k v(x, prompt k).

    The result and the options that are not listed here are those of `anagram`.

    Args:
        prompt: From far to near, for grey and then colour, or for moving and then still.
        split: "frequency" (the default, for two or three prompts), "color" or "motion".
        sigma: Of each blur, or the length of the motion, in pixels. By default it scales with the image.
        image: Gives the component `keep`; the rest is generated, for at most one prompt.
        keep: "low" or "high" frequencies, or "gray", which colours the image.
    """
    model = as_model(model)
    require_images(model)
    prompts = prompt_list(prompt)
    if (image is None) != (keep is None):
        raise UserError(
            f"--image and --keep go together. Give both, with one of {', '.join(KEPT)}, or neither."
        )
    if keep is None and len(prompts) < 2:
        raise UserError("A hybrid needs --prompt two or more times, or --image with --keep.")
    kept_at = None
    if keep is not None:
        if (keep := keep.replace("grey", "gray")) not in KEPT:
            raise unknown("component to keep", keep, KEPT)
        if len(prompts) > 1 or split not in (None, KEPT[keep][0]):
            raise UserError("With --image, give at most one prompt, and leave out --split.")
        split, kept_at = KEPT[keep]
    split = (split or "frequency").replace("colour", "color")
    parts = make_split(split, model.shape, 2 if keep else len(prompts), number_list(sigma))
    reference = None if image is None else as_image(image, model.shape, model.fit)
    folder = None if out is None else ImageFolder(user_path(out), overwrite, [image])

    contested = _differ(model, prompts)
    if reference is not None and kept_at is not None:
        technique = renoising(reference, 0, parts.components[kept_at])
    else:
        technique = summing(hybrid_terms(prompts, parts))
    sampler = _sampler(model, contested).updated(
        {"steps": steps, "solver": solver, "shift": shift, "guidance": guidance}
    )
    generation = Generation(
        model, prompts, _count(model, count), sampler, seed, negative_prompt, None, batch_size, technique
    )
    sights = [_sight(parts, at, prompts[at % len(prompts)], at != kept_at) for at in range(len(parts.seen))]
    tries = _tries(model, contested, tries)
    result = search(generation, sights, tries, judge, observe)

    side = min(model.shape[1:])
    titles = ["the image" if at == kept_at else title for at, title in enumerate(result.titles)]
    small = [max(min(64, side // 2), 1), max(min(32, side // 4), 1)] if split == "frequency" else []
    result = replace(result, titles=titles, small_sizes=small)
    recipe = {"prompts": prompts, "split": split, "sigma": parts.scales, "keep": keep, "tries": tries}
    return result if folder is None else result.write(folder, generation.recipe | recipe)


def _sight(split: Split, position: int, prompt: Condition, judged: bool) -> Sight:
    seen, distance = split.seen[position], split.distances[position]

    def frame(image: Tensor, progress: float, zoom: float) -> Tensor:
        return receding(image, seen(image), distance, progress, zoom)

    return Sight(split.names[position], prompt, seen, frame, position == len(split.seen) - 1, judged)


def _spec(source: ViewSource) -> str | np.ndarray:
    if isinstance(source, np.ndarray | Tensor):
        return np.asarray(source)
    is_file = user_path(source).suffix.lower() in (".npy", ".txt", ".csv")
    return read_permutation(user_path(source)) if is_file else str(source)


def _sampler(model: Model, contested: bool) -> Sampler:
    """Prompts that share an image each need more guidance, and Euler's steps overshoot least under it."""
    if not contested:
        return model.sampler
    guidance = max(2 * model.sampler.guidance, 6) if model.conditional and model.unconditional else None
    return model.sampler.updated({"solver": "euler", "guidance": guidance})


def _differ(model: Model, prompts: Sequence[Condition]) -> bool:
    return len({*map(model.named, prompts)}) > 1


def _count(model: Model, asked: int | None) -> int:
    return (4 if model.text else 16) if asked is None else asked


def _tries(model: Model, contested: bool, asked: int | None) -> int:
    return (8 if contested and not model.text else 1) if asked is None else asked
