"""perfcast layers"""

import click

from perfcast.cli.layers import combine, evaluate, generate, measure, predict, split, train


@click.group("layers")
def command() -> None:
    """Make and use tables of single layers' times, as PerfNet does.

    The steps, in order: generate, measure, combine, split, train, then predict or evaluate.
    """


for _module in (generate, measure, combine, split, train, predict, evaluate):
    command.add_command(_module.command)
