"""perfcast layers split"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.layers import files
from perfcast.cli.output import Views, progress_bar
from perfcast.core.units import parse_share


@click.command("split")
@click.argument("combined", required=False, metavar="[TABLE]")
@click.option("--train", metavar="FILE", help="[default: train.csv, beside the table]")
@click.option("--test", metavar="FILE", help="[default: test.csv, beside the table]")
@files.layer
@files.device
@files.path
@click.option(
    "--test-share",
    metavar="SHARE",
    default="20%",
    show_default=True,
    callback=options.parsed(parse_share),
    help="How much to hold out.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same split.")
@click.option("--reference", is_flag=True, help="Hold out the first rows, as PerfNet does.")
@files.strict
@options.force
@options.as_json
def command(
    combined: str | None,
    layer: str | None,
    device: str | None,
    path: str,
    force: bool,
    as_json: bool,
    **splitting: Any,
) -> None:
    """Split a table at random into rows to train on and rows to test on."""
    from perfcast.latency.layers.splitting import split_layers

    source = combined or files.layout(path, layer, device, "TABLE").combined
    with progress_bar("Splitting") as progress:
        result = split_layers(source, overwrite=force, progress=progress, **splitting)
    Views(as_json).emit(result)
