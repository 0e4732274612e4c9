"""The commands, built from their declared options. Each calls the public function of its name."""

import time
from contextlib import ExitStack
from inspect import Parameter as Argument
from inspect import Signature
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

from cyclopts import App, Group, Parameter

import flowmatch as fm
from flowmatch.cli.display import progress_display, show
from flowmatch.core.errors import UserError
from flowmatch.core.spelling import in_shell
from flowmatch.options.analysis import COURSE_MODELS, Course, Evaluate, Info, Study
from flowmatch.options.analysis import App as Studio
from flowmatch.options.declaration import Declaration, declarations
from flowmatch.options.sampling import Anagram, Denoise, Edit, Hybrid, Sample, Sampling, Solving
from flowmatch.options.shared import Loading
from flowmatch.options.training import Demo, Distill, Train, Training, Tune
from flowmatch.studies.catalogue import study_text

_SHELL_TYPES: dict[str, Any] = {
    **dict.fromkeys(["Model", "Data", "Source", "Choice", "Size"], str),
    **dict.fromkeys(["PathLike", "Picture"], Path),
    **dict.fromkeys(["Prompts", "Views", "Names"], list[str]),
    "Condition": str | None,
    "Numbers": list[float],
    "Pictures": list[Path],
}
"""What the shell takes for each form of value that Python takes."""
_GROUPS: dict[type, Group] = {
    **dict.fromkeys([Solving, Sampling], Group("Sampling", sort_key=1)),
    Training: Group("Training", sort_key=1),
    Loading: Group("Loading the model", sort_key=2),
}


def _argument(declared: Declaration, command: type) -> Argument:
    name, default, hint = declared.parameter.name, declared.parameter.default, declared.hint(_SHELL_TYPES)
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint  # The function checks the limits.
    if declared.parameter.kind is not Argument.KEYWORD_ONLY and name not in ("out", "prompt"):
        hint = Annotated[hint, Parameter(help=declared.help)]
        return Argument(name, Argument.POSITIONAL_ONLY, default=default, annotation=hint)
    if name == "out" and not isinstance(default, str) and command is not Study:
        default = Argument.empty
    elif (name == "out" and command is Study) or (get_origin(hint) is list and default is not Argument.empty):
        hint, default = hint | None, None  # Only the options that are given are passed on.
    negative = () if default is False and declared.owner is not Training else None
    group = _GROUPS.get(declared.owner, "Parameters")
    shown = Parameter(in_shell(name, None), help=declared.help, group=group, negative=negative)
    return Argument(name, Argument.KEYWORD_ONLY, default=default, annotation=Annotated[hint, shown])


def _switch(name: str, text: str) -> Argument:
    annotation = Annotated[bool, Parameter(negative=(), help=text)]
    return Argument(name, Argument.KEYWORD_ONLY, default=False, annotation=annotation)


def _register(command: Any, place: int) -> None:
    declared, takes = declarations(command), command.__dataclass_fields__
    if "model" in takes:
        declared += [each for each in declarations(Loading) if each.parameter.name not in takes]
    arguments = [_argument(each, command) for each in declared if not each.python_only]
    if command is Study:
        arguments.append(_switch("print", "Print the study's file, to edit a copy."))
    if command is not Studio:
        arguments.append(_switch("json", "Print the result as one JSON object."))
    signature = Signature(sorted(arguments, key=lambda each: each.kind))

    def run(*given: Any, **options: Any) -> None:
        _call(command, dict(signature.bind(*given, **options).arguments))

    vars(run)["__signature__"] = signature
    run.__annotations__ = {each.name: each.annotation for each in arguments}
    run.__name__, run.__doc__ = command.__name__.lower(), command.__doc__
    app.command(run, sort_key=place)


def _call(command: Any, options: dict[str, Any]) -> None:
    takes, as_json = command.__dataclass_fields__, options.pop("json", False)
    if "started" in takes:
        options["started"] = time.monotonic()  # Before torch is imported, which takes part of the budget.
    if options.pop("print", False):
        return print(study_text(options["name"]), end="")
    if command is Study and "out" not in options:
        raise UserError("Give --out a folder for the study, or add --print to see its file.")
    given = options.keys() & Loading.__dataclass_fields__ if "model" in takes else ()
    loading = {name: options[name] if name in takes else options.pop(name) for name in given}
    if command is Studio:
        return fm.app(**options, loading=loading)
    with ExitStack() as stack:
        if "group" in takes:
            from flowmatch.runtime.launch import torchrun_group

            device = (loading | options).get("device")
            options["group"] = stack.enter_context(torchrun_group(device))
        observe = stack.enter_context(progress_display())
        # A command that takes a device opens its own model, which may be images or may not be needed.
        if "model" in takes and ("device" not in takes or loading.keys() - {"device"}):
            source = options.get("model") or COURSE_MODELS[options.get("scale", "quick")]
            options["model"] = fm.load(source, **loading, observe=observe)
        result = getattr(fm, command.__name__.lower())(**options, observe=observe)
    return show(result, as_json)


app = App(
    name="flowmatch",
    help="Train, compare and use flow-matching image models.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
_FIRST, _MAKING_IMAGES = [Demo, Train, Sample, Evaluate, Study], [Denoise, Edit, Anagram, Hybrid]
for _place, _command in enumerate([*_FIRST, *_MAKING_IMAGES, Course, Tune, Distill, Info, Studio]):
    _register(_command, _place)
app.register_install_completion_command(help="Install completion for bash, zsh or fish.")
