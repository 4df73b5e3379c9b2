"""perfcast jobs waste"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources


@click.command("waste")
@click.option("--thresholds", metavar="FILE", help="YAML, JSON or TOML, with lines like `idle_gpu: 25%`.")
@click.option(
    "--rank",
    type=click.Choice(["both", "node-hours", "gpu-hours"], case_sensitive=False),
    default="both",
    show_default=True,
    help="Which wasted hours to sort by.",
)
@click.option("-o", "--output", metavar="FILE.csv", help="Also write a row for each finding.")
@sources.source
@options.everything
@options.views
def command(**given: Any) -> None:
    """Find idle nodes and GPUs, imbalance, stalls and oversized requests.

    Readings that cannot be true are reported as bad data, and never count against a user.
    """
    from perfcast.jobs.waste.audit import find_waste

    sources.report(find_waste, given)
