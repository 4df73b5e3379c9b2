"""perfcast dvfs sweeps"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.dvfs import shared_options
from perfcast.cli.output import Views, tell


@click.command("sweeps")
@shared_options.dataset
@click.option(
    "--monotonic/--not-monotonic", default=None, help="Show only programs whose curves are, or are not."
)
@click.option("-o", "--output", metavar="FILE.csv", help="Write every program to a tidy CSV.")
@options.everything
@options.views
def command(monotonic: bool | None, output: str | None, **given: Any) -> None:
    """Check a dataset, show its curves, and convert it.

    SWEEPS is a tidy CSV, an HKBU table, a Kernel Tuner cache, a gpuPTXModel folder or example:sweeps.
    """
    from perfcast.dvfs.sweeps.overview import describe_sweeps
    from perfcast.dvfs.sweeps.tables import write_sweeps

    sweeps = shared_options.take_sweeps(given)
    views = Views(**given)
    if output is not None:
        write_sweeps(sweeps, output, overwrite=given["force"])
        tell(f"Wrote {output}.")
    views.emit(describe_sweeps(sweeps, monotonic=monotonic))
