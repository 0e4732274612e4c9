"""The command line as text: commands that we write, completion, and install hints."""

import shlex
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowmatch as fm
from flowmatch.cli import main
from flowmatch.cli.app import app
from flowmatch.core.spelling import command_line

AWKWARD = ["-x", "--help", "a=b", "v1.0", "'; rm $HOME", '["a"]', "{}", "null", "none", "-5", "--"]
texts = st.sampled_from(AWKWARD) | st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)


@given(st.lists(texts, min_size=1, max_size=3), st.floats(-9, 9))
def test_a_written_command_parses_back_to_its_options(prompts, guidance):
    options = {"prompt": prompts, "guidance": guidance, "guidance_interval": (0.0, 0.5), "animate": True}
    line = command_line("sample", ["-model"], options | {"out": "o", "count": None})
    _, bound, _ = app.parse_args(shlex.split(line)[1:], exit_on_error=False)
    given = bound.arguments
    assert options.items() <= given.items()
    assert given["model"] == "./-model"


def test_installed_completion_offers_commands_and_options(tmp_path):
    line = [sys.executable, "-m", "flowmatch", "--install-completion", "--shell", "bash"]
    subprocess.run(line, env={"HOME": str(tmp_path)}, check=True)

    def offered(*words):
        script = (
            f"source ~/.bashrc; COMP_WORDS=(flowmatch {' '.join(words)}); COMP_CWORD={len(words)}; "
            '$(complete -p flowmatch | sed -E "s/.*-F (\\S+).*/\\1/"); echo "${COMPREPLY[@]}"'
        )
        environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        return set(subprocess.check_output(["bash", "-c", script], env=environment, text=True).split())

    assert offered("a") == {"anagram", "app"}
    assert offered("train", "--min") == {"--minutes"}


@pytest.mark.parametrize(
    ("module", "command", "hint"),
    [
        ("gradio", "app", 'flowmatch[app]. Install it with: pip install "gradio>='),
        (
            "submitit",
            "study gaussian --out o --slurm",
            'flowmatch[cluster]. Install it with: pip install "submitit>=1.5"\n',
        ),
    ],
)
def test_a_missing_extra_is_named_with_its_command(module, command, hint, monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SystemExit, match="2"):
        main(command.split())
    assert hint in capsys.readouterr().err


def test_every_command_has_a_public_function():
    assert {name for name in app if not name.startswith("-")} <= set(fm.__all__)
