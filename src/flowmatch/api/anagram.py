"""`flowmatch anagram`."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from flowmatch.api.arguments import image_folder, image_model, listed, prompt_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError, option
from flowmatch.core.files import PathLike, user_path
from flowmatch.editing.illusions import anagram_terms, summing
from flowmatch.editing.permutation_files import read_permutation
from flowmatch.editing.search import Sight, search
from flowmatch.editing.transitions import moving
from flowmatch.editing.views import make_view
from flowmatch.options.sampling import Anagram
from flowmatch.outputs.illusions import Illusions, WrittenIllusions

_USUAL_VIEWS = {
    2: ["rotate_180"],
    3: ["rotate_cw", "rotate_ccw"],
    4: ["rotate_cw", "rotate_180", "rotate_ccw"],
}


@Returns[Illusions, WrittenIllusions]()
@command(Anagram)
def anagram(options: Anagram) -> Illusions | WrittenIllusions:
    """The velocity is the mean of A_k^-1 v(A_k x, prompt k), for views A_k.

    Returns the candidates, best first; with `out`, their scores and where the files are. By default the
    solver is Euler's, and the guidance is higher than the model's.
    """
    model, prompts = image_model(options.model, options.observe), prompt_list(options.prompt)
    if len(prompts) < 2:
        raise UserError(f"An anagram needs two or more prompts. Give {option('prompt')} one for each view.")
    given: list[Any] = listed(_USUAL_VIEWS.get(len(prompts), []) if options.view is None else options.view)
    specs = [_spec(each) for each in given]
    specs = ["identity", *specs] if len(specs) == len(prompts) - 1 else specs
    if len(specs) != len(prompts):
        raise UserError(
            f"{len(prompts)} prompts need {len(prompts) - 1} or {len(prompts)} of {option('view')}, "
            f"not {len(specs)}."
        )
    views = [
        make_view(spec, (model.shape[1], model.shape[2]), options.seed, at) for at, spec in enumerate(specs)
    ]
    names = [spec if isinstance(spec, str) else "permutation" for spec in specs]

    sights = [
        Sight(name, condition, each.apply, partial(moving, each), each.changes_nothing)
        for name, condition, each in zip(names, prompts, views, strict=True)
    ]
    moves = not all(each.changes_nothing for each in views)
    with image_folder(options, model, *given) as folder:
        found = search(model, prompts, summing(anagram_terms(prompts, views)), sights, options, moves)
        result = Illusions(
            found, sights, [*map(model.conditioning.title, prompts)], first_view=views[0].apply
        )
        if folder is None:
            return result
        return result.write(
            folder, {"views": names}, [views[0].order.argsort()[each.order].numpy() for each in views]
        )


def _spec(source: PathLike | np.ndarray | Tensor) -> str | np.ndarray:
    if isinstance(source, np.ndarray | Tensor):
        return np.asarray(source)
    is_file = user_path(source).suffix.lower() in (".npy", ".txt", ".csv")
    return read_permutation(user_path(source)) if is_file else str(source)
