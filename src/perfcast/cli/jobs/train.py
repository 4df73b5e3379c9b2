"""perfcast jobs train"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources
from perfcast.cli.output import progress_bar


@click.command("train")
@click.option("-o", "--output", required=True, metavar="FILE", help="The model file to write.")
@sources.learning
@sources.source
@options.everything
@options.views
def command(output: str, **given: Any) -> None:
    """Learn to recognise applications from labelled jobs."""
    from perfcast.jobs.recognition.training import train

    force, source = given["force"], sources.take_source(given)
    views = sources.take_views(given, output)
    with progress_bar("Training") as progress:
        result = train(source, output, overwrite=force, progress=progress, **given)
    views.emit(result)
