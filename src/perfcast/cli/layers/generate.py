"""perfcast layers generate"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.layers import files
from perfcast.cli.output import Views, progress_bar


@click.command("generate")
@files.layer
@click.option("-n", "--rows", type=int, default=1000, show_default=True, help="How many layers.")
@click.option("--seed", type=int, default=0, show_default=True, help="The same seed gives the same rows.")
@click.option("--training", is_flag=True, help="Give each row an optimizer, for timing a training step.")
@click.option(
    "--max",
    "largest",
    multiple=True,
    metavar="COLUMN=4",
    callback=options.named_sizes(";", "batchsize=4"),
    help="Set the largest value of a column.",
)
@click.option("--reference", is_flag=True, help="Use PerfNet's narrower ranges, and sort the rows.")
@click.option("-o", "--output", metavar="FILE", help="[default: PATH/struct/LAYER_parameters.csv]")
@files.path
@options.force
@options.as_json
def command(
    layer: str | None, output: str | None, path: str, force: bool, as_json: bool, **drawing: Any
) -> None:
    """Write a table of random layers to be timed."""
    from perfcast.core.files import with_folder
    from perfcast.latency.layers.generation import generate_layers
    from perfcast.latency.layers.layout import Layout

    if layer is None:
        raise click.UsageError("Give --layer convolution, pooling or dense.")
    drawing["largest"] = {name.lower(): sizes[0] for name, sizes in drawing["largest"].items()}
    target = output or with_folder(Layout.of(path, layer).parameters)
    with progress_bar("Generating") as progress:
        result = generate_layers(layer, target, overwrite=force, progress=progress, **drawing)
    Views(as_json).emit(result)
