"""`flowmatch hybrid`."""

from torch import Tensor

from flowmatch.api.arguments import as_image, image_folder, image_model, number_list, prompt_list
from flowmatch.api.command import Returns, command
from flowmatch.core.errors import UserError, option, unknown
from flowmatch.core.fields import Condition
from flowmatch.editing.edits import renoising
from flowmatch.editing.factorizations import KEPT, Factorization, factorize
from flowmatch.editing.illusions import hybrid_terms, summing
from flowmatch.editing.search import Sight, search
from flowmatch.editing.transitions import receding
from flowmatch.options.sampling import Hybrid
from flowmatch.outputs.illusions import Illusions, WrittenIllusions


@Returns[Illusions, WrittenIllusions]()
@command(Hybrid)
def hybrid(options: Hybrid) -> Illusions | WrittenIllusions:
    """The velocity is the sum of f_k v(x, prompt k), for components f_k. It returns what `anagram` does."""
    model, prompts, image = (
        image_model(options.model, options.observe),
        prompt_list(options.prompt),
        options.image,
    )
    keep, split = options.keep, options.split
    if (image is None) != (keep is None):
        raise UserError(
            f"{option('image')} and {option('keep')} go together. Give both, with one of {', '.join(KEPT)}, "
            f"or neither."
        )
    if keep is None and len(prompts) < 2:
        raise UserError(
            f"A hybrid needs {option('prompt')} two or more times, "
            f"or {option('image')} with {option('keep')}."
        )
    kept_at = None
    if keep is not None:
        if (keep := keep.replace("grey", "gray")) not in KEPT:
            raise unknown("component to keep", keep, KEPT)
        if len(prompts) > 1 or split not in (None, KEPT[keep][0]):
            raise UserError(
                f"With {option('image')}, give at most one prompt, and leave out {option('split')}."
            )
        split, kept_at = KEPT[keep]
    split = (split or "frequency").replace("colour", "color")
    parts = factorize(split, model.shape, 2 if keep else len(prompts), number_list(options.sigma))
    if image is not None and kept_at is not None:
        technique = renoising(as_image(image, model), 0, parts.components[kept_at])
    else:
        technique = summing(hybrid_terms(prompts, parts))

    sights = [_sight(parts, at, prompts[at % len(prompts)], at != kept_at) for at in range(len(parts.seen))]
    with image_folder(options, model, image) as folder:
        found, side = search(model, prompts, technique, sights, options), min(model.shape[1:])
        titles = [model.conditioning.title(each.prompt) if each.judged else "the image" for each in sights]
        small = [max(min(64, side // 2), 1), max(min(32, side // 4), 1)] if split == "frequency" else []
        result = Illusions(found, sights, titles, small)
        return (
            result.write(folder, {"split": split, "sigma": parts.scales, "keep": keep}) if folder else result
        )


def _sight(parts: Factorization, position: int, prompt: Condition, judged: bool) -> Sight:
    seen, distance = parts.seen[position], parts.distances[position]

    def frame(image: Tensor, progress: float, zoom: float) -> Tensor:
        return receding(image, seen(image), distance, progress, zoom)

    return Sight(parts.names[position], prompt, seen, frame, position == len(parts.seen) - 1, judged)
