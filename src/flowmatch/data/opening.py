"""The way in to every kind of DATA."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import is_named
from flowmatch.data.assembling import Assembler
from flowmatch.data.cache import Cache, Shape, cache_root
from flowmatch.data.formats import read_source
from flowmatch.data.image_set import ImageSet, Split
from flowmatch.data.in_memory import Data, InMemory
from flowmatch.data.levels import ValueRange, check_range
from flowmatch.data.listing import list_files
from flowmatch.data.locating import locate
from flowmatch.data.sizes import Fit, Size, Target, choose_size, parse_size
from flowmatch.data.summary import DataSummary, Problem, Shapes
from flowmatch.data.synthetic import generate, parse_generator, summarise

_PROBLEMS_NAMED = 10


def open_data(
    source: Data,
    *,
    size: int | str | Size | None = None,
    channels: int | None = None,
    fit: Fit = "crop",
    classes: bool = True,
    fallback_side: int = 64,
    value_range: ValueRange | None = None,
    observe: Observer = ignore,
) -> ImageSet:
    """The images of a path, a built-in name, a Hub dataset or a Python object, decoded into the cache.

    Without `size`, images that share one size of up to 256 pixels keep it; others become squares of
    `fallback_side`, or of their median side if that is smaller. Without `channels`, one colour image
    makes the set RGB. `value_range` gives the values of black and white in float data. Unreadable
    images are skipped, and named to `observe`.
    """
    asked = Target(None if size is None else parse_size(size), channels, fit)
    if is_named(source) and (generator := parse_generator(os.fspath(source))):
        own_channels, *own_size = generator.shape
        if asked.channels not in (None, own_channels) or asked.size not in (None, tuple(own_size)):
            raise UserError(f"{source} has the shape {generator.shape}, and cannot be converted to another.")
        return generate(os.fspath(source), generator)

    def shape_for(shapes: Shapes) -> Shape:
        return (asked.channels or shapes.channels, *(asked.size or choose_size(shapes, fallback_side)))

    def from_cache() -> ImageSet | None:
        summary = cache.summary()
        if summary is None or (stored := cache.load(shape_for(summary), fit)) is None:
            return None
        for text in [*summary.notes, *_skipped(summary.problems)]:
            observe(Notice(text))
        pixels, index = stored
        train, test = (Split(pixels, rows, index.labels[rows]) for rows in (index.train, index.test))
        return ImageSet(
            name,
            train,
            test,
            tuple(summary.classes),
            shape_for(summary),
            index.fingerprint,
            tuple(summary.problems),
            kept_size=list(summary.sizes) == ["{}x{}".format(*pixels.shape[2:])],
        )

    with ExitStack() as stack:
        name, cache, read_headers = _reach(source, classes, check_range(value_range), observe, stack)
        if images := from_cache():
            return images
        stack.enter_context(cache.locked(observe))
        if images := from_cache():
            return images
        assembler = read_headers()

        def build(shape: Shape) -> DataSummary:
            assemble = partial(assembler.assemble, Target(shape[1:], shape[0], fit), observe=observe)
            return cache.store(shape, fit, assembler.count, assemble)

        # Decoding to the shape that the first images suggest saves a pass, unless later ones prove it wrong.
        guess = shape_for(cache.summary() or assembler.glance())
        if (shape := shape_for(build(guess))) != guess:
            cache.discard(guess, fit)
            build(shape)
        if images := from_cache():
            return images
    raise UserError(f"{name} changed while it was being read. Try again once its files are in place.")


def describe_data(
    source: Data, *, classes: bool = True, value_range: ValueRange | None = None, observe: Observer = ignore
) -> DataSummary:
    """Counts, classes, sizes and problem files. It decodes every image unless they are cached."""
    if is_named(source) and (generator := parse_generator(os.fspath(source))):
        return summarise(os.fspath(source), generator)
    with ExitStack() as stack:
        name, cache, read_headers = _reach(source, classes, check_range(value_range), observe, stack)
        summary = cache.summary()
        return replace(summary, name=name) if summary else read_headers().describe(observe)


def _reach(
    source: Data, classes: bool, value_range: ValueRange | None, observe: Observer, stack: ExitStack
) -> tuple[str, Cache, Callable[[], Assembler]]:
    """The source's name and cache, and the way to read it. They last until `stack` closes."""
    if not is_named(source):
        held = InMemory(source, classes, value_range)
        cache = stack.enter_context(Cache.passing())
        return held.name, cache, lambda: Assembler(held.name, held.source, [], None)
    name, path = locate(source, observe)
    files = list_files(path, skip=cache_root())
    cache = Cache.of(path, [classes, value_range], files)
    return name, cache, lambda: Assembler(name, *read_source(name, files, classes, stack), value_range)


def _skipped(problems: list[Problem]) -> list[str]:
    if not problems:
        return []
    named = "; ".join(f"{problem.name} is {problem.reason}" for problem in problems[:_PROBLEMS_NAMED])
    rest = ". `flowmatch info DATA` lists them all" if len(problems) > _PROBLEMS_NAMED else ""
    return [f"Skipped {len(problems):,} unreadable image{'s' * (len(problems) > 1)}: {named}{rest}."]
