"""perfcast jobs features"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.jobs import sources
from perfcast.cli.output import Views, progress_bar


@click.command("features")
@click.option("-o", "--output", required=True, metavar="FILE", help="A .csv, .parquet or .h5 file.")
@click.option("--reference", is_flag=True, help="Give the original script's 30 columns, quirks included.")
@sources.labels
@sources.source
@click.option("--force", is_flag=True, help="Overwrite the output file, and read every job again.")
@options.as_json
def command(output: str, force: bool, as_json: bool, **given: Any) -> None:
    """Write the roofline features of each job and node.

    It uses every core. Run again, it reads only the jobs that are new or changed, and updates the file.
    """
    from perfcast.jobs.features.extraction import write_features

    source = sources.take_source(given)
    with progress_bar("Reading jobs") as progress:
        result = write_features(source, output, overwrite=force, progress=progress, **given)
    Views(as_json).emit(result)
