"""perfcast jobs"""

import click

from perfcast.cli.jobs import classify, evaluate, features, roofline, train, waste


@click.group("jobs")
def command() -> None:
    """Rooflines of cluster jobs, their applications and their waste.

    SOURCE is a folder of HDF5 frames, a ClusterCockpit archive or database, a CSV or Parquet table, or
    example:cluster. Start with: perfcast jobs waste example:cluster
    """


for _module in (features, roofline, waste, train, evaluate, classify):
    command.add_command(_module.command)
