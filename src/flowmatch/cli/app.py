"""The commands. Each passes its options to the public function of the same name and shows the result."""

from collections.abc import Callable

from cyclopts import App, Parameter

from flowmatch.cli import serving
from flowmatch.cli.making_images import anagram, denoise, edit, hybrid, sample
from flowmatch.cli.making_models import course, demo, distill, train, tune
from flowmatch.cli.measuring import evaluate, info, study

app = App(
    name="flowmatch",
    help="Train, compare and use flow-matching image models.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)

_COMMANDS: list[Callable[..., None]] = [
    demo,
    train,
    sample,
    evaluate,
    study,
    denoise,
    edit,
    anagram,
    hybrid,
    course,
    tune,
    distill,
    info,
    serving.app,
]
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)
app.register_install_completion_command(help="Install completion for bash, zsh or fish.")
