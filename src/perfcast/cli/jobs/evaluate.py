"""perfcast jobs evaluate"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources
from perfcast.cli.output import Views, progress_bar


@click.command("evaluate")
@sources.learning
@click.option("--model", metavar="FILE", help="Test this model, on the jobs that it was not trained on.")
@sources.confidence
@sources.source
@options.everything
@options.views
def command(**given: Any) -> None:
    """Test recognition on jobs, settings and applications that it has not seen."""
    from perfcast.jobs.recognition.evaluation import evaluate

    source = sources.take_source(given)
    views = Views.take(given)
    with progress_bar("Testing") as progress:
        result = evaluate(source, progress=progress, **given)
    views.emit(result)
