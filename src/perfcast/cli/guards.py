"""What is checked before any command runs."""

import os
from collections.abc import Iterator
from functools import wraps
from typing import Any

import click

_OUTPUTS = {"--output", "--html"}


def guard_inputs(command: click.Command) -> None:
    """Make `command` and its subcommands refuse to write over a file that they read, even with --force."""
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        guard_inputs(inner)
    outputs = [param.name for param in command.params if _OUTPUTS.intersection(param.opts)]
    if not outputs or (callback := command.callback) is None:
        return

    @wraps(callback)
    def guarded(**given: Any) -> Any:
        others = [text for name, value in given.items() if name not in outputs for text in _texts(value)]
        taken = {os.path.realpath(text) for text in others if os.path.isfile(text)}  # noqa: PTH113 (never raises)
        for path in (text for name in outputs for text in _texts(given[str(name)])):
            if os.path.realpath(path) in taken:
                raise click.UsageError(
                    f"{path}: the inputs, -o and --html must be different files. Rename one."
                )
            taken.add(os.path.realpath(path))
        return callback(**given)

    command.callback = guarded


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and "\0" not in value:
        yield value
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
