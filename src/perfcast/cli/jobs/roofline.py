"""perfcast jobs roofline"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources


@click.command("roofline")
@click.option("--peak-gflops", type=float, metavar="N", help="One node's flop roof, in GFLOP/s.")
@click.option("--peak-gb-per-s", type=float, metavar="N", help="One node's bandwidth roof, in GB/s.")
@click.option("-o", "--output", metavar="FILE.csv", help="Also write a row for each job.")
@sources.source
@options.everything
@options.views
def command(**given: Any) -> None:
    """Place jobs under their nodes' roofs, and say what bounds each."""
    from perfcast.jobs.roofline import rooflines

    sources.report(rooflines, given)
