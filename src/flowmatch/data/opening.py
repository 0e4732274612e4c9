"""The way in to every kind of DATA."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import astuple, replace
from functools import partial
from typing import NamedTuple

from flowmatch.core.errors import UserError
from flowmatch.core.events import Notice, Observer, ignore
from flowmatch.core.files import is_named
from flowmatch.core.spelling import option
from flowmatch.data.assembling import UNREADABLE, UNUSED, Assembler
from flowmatch.data.cache import Cache, Entry, PassingCache, cache_root
from flowmatch.data.conforming import channel_mismatch
from flowmatch.data.formats import read_source
from flowmatch.data.image_set import ImageSet, Split
from flowmatch.data.in_memory import Data, InMemory
from flowmatch.data.levels import PixelFormat, Ranges, ValueRange, check_range
from flowmatch.data.listing import list_files
from flowmatch.data.locating import locate
from flowmatch.data.reading import RULES, Reading, Rules
from flowmatch.data.sizes import Fit, Size, Target, choose_size, parse_size
from flowmatch.data.summary import DataSummary, Shapes
from flowmatch.data.synthetic import generate, parse_generator, summarise

_PROBLEMS_NAMED = 10


def open_data(
    source: Data,
    *,
    size: int | str | Size | None = None,
    channels: int | None = None,
    fit: Fit = "crop",
    classes: bool = True,
    labels: str | None = None,
    fallback_side: int = 64,
    value_range: ValueRange | None = None,
    pixel_format: PixelFormat | None = None,
    rules: Rules = RULES,
    observe: Observer = ignore,
) -> ImageSet:
    """The images of a path, a built-in name, a Hub dataset or a Python object, decoded into the cache.

    Whatever is unreadable or left out is told to `observe`.

    Args:
        size: By default, images that share a small size keep it. Others get as many pixels as a square
            of `fallback_side` at most, and keep their proportions if they share them.
        channels: By default the images' own. One colour image makes a set RGB, and a set that is mostly
            cut-outs is RGBA.
        labels: "folders", "leaf", or a column of the data's label table.
        value_range: The values of black and white in all but 8-bit picture files.
        pixel_format: That of a model's own images, to read these alike. `value_range` overrides its range.
        rules: The version of the rules for reading, which a stored run or study keeps.
    """
    if channels is None and pixel_format and pixel_format.alpha:
        channels = 4
    asked = Target(None if size is None else parse_size(size), channels, fit)
    reading = _reading(source, classes, labels, value_range, rules)
    if is_named(source) and (generator := parse_generator(os.fspath(source))):
        own_channels, *own_size = generator.shape
        if asked.channels not in (None, own_channels) or asked.size not in (None, tuple(own_size)):
            raise UserError(f"{source} has the shape {generator.shape}, and cannot be converted to another.")
        return generate(os.fspath(source), generator)

    def entry_for(shapes: Shapes) -> Entry:
        own = PixelFormat(**shapes.pixel_format)
        own_channels = 3 if own.alpha and pixel_format else shapes.channels
        shape = (channels or own_channels, *(asked.size or choose_size(shapes, fallback_side, rules)))
        return Entry(shape, fit, own.deep, own.white if own.dtype == "uint16" else None)

    def from_cache() -> ImageSet | None:
        summary = cache.summary()
        if summary is None or (stored := cache.load(entry := entry_for(summary))) is None:
            return None
        own = PixelFormat(**summary.pixel_format)
        are_pictures = own.alpha or summary.channels != 4
        alpha = entry.shape[0] == 4 and (pixel_format.alpha if pixel_format else are_pictures)
        if entry.shape[0] == 4 != summary.channels and not alpha:
            raise channel_mismatch(name, summary.channels, 4)
        for text in _notices(summary):
            observe(Notice(text))
        if alpha and channels is None:
            observe(Notice("Most of the images are cut-outs, so their transparency is kept."))
        pixels, index = stored
        train, test = (Split(pixels, rows, index.labels[rows]) for rows in (index.train, index.test))
        return ImageSet(
            name,
            train,
            test,
            tuple(summary.classes),
            entry.shape,
            index.fingerprint,
            tuple(summary.problems),
            kept_size=list(summary.sizes) == ["{}x{}".format(*pixels.shape[2:])],
            own_channels=summary.channels,
            # Tensors in flowmatch's own range never were files, so their results are ordinary pictures.
            pixel_format=own.updated({"alpha": alpha, "deep": own.deep and not in_own_range}),
        )

    with ExitStack() as stack:
        name, cache, read_headers, in_own_range = _reach(source, reading, pixel_format, observe, stack)
        if images := from_cache():
            return images
        stack.enter_context(cache.locked(observe))
        if images := from_cache():
            return images
        assembler = read_headers()

        def build(entry: Entry) -> DataSummary:
            target = Target(entry.shape[1:], entry.shape[0], fit, deep=entry.deep, rules=rules)
            return cache.store(
                entry, assembler.count, partial(assembler.assemble, target, entry.white, observe=observe)
            )

        # Decoding as the first images suggest saves a pass, unless later ones prove them wrong.
        guess = entry_for(cache.summary() or assembler.glance())
        if (entry := entry_for(build(guess))) != guess:
            cache.discard(guess)
            build(entry)
        if images := from_cache():
            return images
    raise UserError(f"{name} changed while it was being read. Try again once its files are in place.")


def describe_data(
    source: Data,
    *,
    classes: bool = True,
    labels: str | None = None,
    value_range: ValueRange | None = None,
    rules: Rules = RULES,
    observe: Observer = ignore,
) -> DataSummary:
    """Counts, classes, sizes and what is left out. It decodes every image unless they are cached."""
    reading = _reading(source, classes, labels, value_range, rules)
    if is_named(source) and (generator := parse_generator(os.fspath(source))):
        return summarise(os.fspath(source), generator)
    with ExitStack() as stack:
        name, cache, read_headers, _ = _reach(source, reading, None, observe, stack)
        summary = cache.summary()
        return replace(summary, name=name) if summary else read_headers().describe(observe)


def _reading(
    source: Data, classes: bool, labels: str | None, value_range: ValueRange | None, rules: Rules
) -> Reading:
    if labels is not None and not classes:
        raise UserError(f"{option('labels')} and {option('classes', False)} conflict. Give only one of them.")
    if labels is not None and (not is_named(source) or parse_generator(os.fspath(source))):
        raise UserError(f"{option('labels')} chooses among folders or columns. Leave it out for this data.")
    return Reading(classes, labels, check_range(value_range), rules)


class _Reached(NamedTuple):
    name: str
    cache: Cache | PassingCache
    read_headers: Callable[[], Assembler]
    in_own_range: bool = False


def _reach(
    source: Data, reading: Reading, known: PixelFormat | None, observe: Observer, stack: ExitStack
) -> _Reached:
    """The source's name and cache, and the way to read it. They last until `stack` closes."""
    if known is None or known.updated({"alpha": False}) == PixelFormat() or reading.rules == 1:
        known = None  # It changes no value, so the cache is shared with a reading without it.
    ranges = Ranges(reading.value_range, known)
    if not is_named(source):
        held = InMemory(source, reading, ranges)
        assembler = partial(Assembler, held.name, held.source, held.ranges, reading.rules)
        return _Reached(held.name, PassingCache(), assembler, held.in_own_range)
    name, path = locate(source, observe)
    files = list_files(path, skip=cache_root())
    cache = Cache(path, [astuple(reading), known and [known.dtype, known.black, known.white]], files)
    return _Reached(
        name, cache, lambda: Assembler(name, read_source(name, files, reading, stack), ranges, reading.rules)
    )


def _notices(summary: DataSummary) -> Iterator[str]:
    yield from summary.notes
    # Unused splits have a note of their own, and unreadable files are named.
    if rest := {reason: n for reason, n in summary.left_out.items() if reason not in (UNUSED, UNREADABLE)}:
        yield f"Left out: {'; '.join(f'{reason} ({count:,})' for reason, count in rest.items())}."
    if problems := summary.problems:
        named = "; ".join(f"{problem.name} is {problem.reason}" for problem in problems[:_PROBLEMS_NAMED])
        more = ". `flowmatch info DATA` lists them all" if len(problems) > _PROBLEMS_NAMED else ""
        yield f"Skipped {len(problems):,} unreadable image{'s' * (len(problems) > 1)}: {named}{more}."
