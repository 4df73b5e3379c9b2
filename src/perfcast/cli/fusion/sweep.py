"""perfcast fusion sweep"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.fusion import shared
from perfcast.cli.output import progress_bar
from perfcast.core.units import parse_size_bytes


@click.command("sweep")
@shared.hardware(multiple=True)
@click.option(
    "--buffer",
    "buffers",
    multiple=True,
    metavar="MEMORY=SIZE,SIZE",
    callback=options.named_values("sram_64KB=32KiB,64KiB"),
    help="Compare these sizes of one memory.",
)
@shared.grid
@shared.cuts
@shared.objective
@options.strict
@options.pool
@shared.model
def command(workers: int | None, buffers: dict[str, str], **given: Any) -> None:
    """Cost a grid of tiles and overlap modes, on one design or several.

    WORKLOAD is an ONNX model, a layer table in YAML, or example:denoiser.
    """
    from perfcast.fusion.sweeping import sweep

    sizes = {memory: [*map(parse_size_bytes, text.split(","))] for memory, text in buffers.items()}
    workload, views = shared.opened(given)
    with progress_bar("Sweeping") as progress:
        result = sweep(workload, buffers=sizes, workers=workers or 1, progress=progress, **given)
    views.emit(result)
