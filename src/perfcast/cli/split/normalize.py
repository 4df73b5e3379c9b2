"""perfcast split normalize"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.output import Views


@click.command("normalize")
@click.argument("folder", metavar="DIR")
@click.option("-o", "--output", required=True, metavar="DIR", help="Where the tables and the scaler go.")
@click.option("--hold-out", multiple=True, metavar="MODEL", help="Scale this model, but fit nothing on it.")
@click.option("--scaler", metavar="FILE", help="Use the ranges of an earlier run.")
@click.option("--reference", is_flag=True, help="Write what SplitRL writes.")
@options.as_json
@options.force
def command(folder: str, output: str, as_json: bool, force: bool, **settings: Any) -> None:
    """Scale SplitRL's block tables together to between -1 and 1."""
    from perfcast.split.rl.normalization import normalize

    Views(as_json).emit(normalize(folder, output, overwrite=force, **settings))
