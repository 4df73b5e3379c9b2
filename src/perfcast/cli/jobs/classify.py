"""perfcast jobs classify"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources


@click.command("classify")
@click.option("--model", required=True, metavar="FILE", help="What `perfcast jobs train` wrote.")
@sources.confidence
@click.option("-o", "--output", metavar="FILE.csv", help="Also write a row for each job.")
@sources.source
@options.everything
@options.views
def command(**given: Any) -> None:
    """Name each job's application, or say that it is unknown."""
    from perfcast.jobs.recognition.classification import classify

    sources.report(classify, given)
