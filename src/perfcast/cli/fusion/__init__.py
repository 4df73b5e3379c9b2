"""perfcast fusion"""

import click

from perfcast.cli.fusion import cost, hardware, search, stream, sweep


@click.group("fusion")
def command() -> None:
    """The best depth-first schedule on an accelerator.

    Start with: perfcast fusion search example:denoiser --hardware Meta_prototype_DF
    """


for _module in (cost, hardware, search, stream, sweep):
    command.add_command(_module.command)
