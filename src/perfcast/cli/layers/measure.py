"""perfcast layers measure"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.layers import files
from perfcast.cli.output import Views, progress_bar, tell
from perfcast.core.units import parse_size_bytes


@click.command("measure")
@click.argument("parameters", required=False, metavar="[TABLE]")
@click.option("-o", "--output", metavar="FILE", help="[default: PATH/time/LAYER_DEVICE.csv]")
@files.layer
@files.device
@files.path
@options.runtime
@click.option(
    "--max-memory",
    "max_memory_bytes",
    metavar="SIZE",
    callback=options.parsed(parse_size_bytes),
    help="Skip a row that needs more.  [default: half of what is available]",
)
@options.time_option("--max-run-time", "max_run_s", "Skip a row if one run takes longer.", "1s")
@files.strict
@click.option("--force", is_flag=True, help="Start again, instead of resuming.")
@options.as_json
def command(
    parameters: str | None,
    output: str | None,
    layer: str | None,
    device: str | None,
    path: str,
    force: bool,
    as_json: bool,
    **timing: Any,
) -> None:
    """Time each layer's forward pass in ONNX Runtime.

    Each row is saved as soon as it is timed, and the same command resumes after an interruption.
    Training steps are not timed.
    """
    from perfcast.core.files import with_folder
    from perfcast.latency.layers.layout import Layout
    from perfcast.latency.layers.measurement import measure_layers

    if parameters is None and layer is None:
        raise click.UsageError("Give TABLE, or --layer to use the folders under --path.")
    source = parameters or Layout.of(path, layer or "").parameters
    target = output or with_folder(files.layout(path, layer, device, "-o").times)
    try:
        with progress_bar("Measuring") as progress:
            result = measure_layers(source, target, layer=layer, overwrite=force, progress=progress, **timing)
    except KeyboardInterrupt:
        tell(f"The rows timed so far are in {target}. Run this again{' without --force' * force} to resume.")
        raise
    Views(as_json).emit(result)
