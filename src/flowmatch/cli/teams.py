"""Joining torchrun's processes, without importing torch before a command runs."""

from contextlib import AbstractContextManager


def team_if_launched(device: str | None) -> AbstractContextManager[None]:
    from flowmatch.commands.launching import torchrun_team

    return torchrun_team(device)
