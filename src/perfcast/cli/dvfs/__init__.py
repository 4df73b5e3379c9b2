"""perfcast dvfs"""

import click

from perfcast.cli.dvfs import evaluate, measure, parse, predict, probes, reset, sweeps, train


@click.group("dvfs")
def command() -> None:
    """A GPU kernel's time, power and energy at every clock.

    Two or three measured runs give figures to rely on. PTX alone gives a rough guess.

    Start with: perfcast dvfs predict --runs example:runs
    """


for _module in (parse, sweeps, train, probes, evaluate, predict, measure, reset):
    command.add_command(_module.command)
