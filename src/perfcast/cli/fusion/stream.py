"""perfcast fusion stream"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.fusion import shared
from perfcast.cli.output import progress_bar, tell


@click.command("stream")
@shared.hardware()
@click.option(
    "--tile",
    "tiles",
    multiple=True,
    metavar="XxY,XxY",
    callback=shared.listed(shared.parse_tile),
    help="The tiles to try; Y is time.  [default: 1x1,4x1,16x1,4x4,16x4,16x16]",
)
@click.option(
    "--overlap",
    default="cache-xy",
    show_default=True,
    metavar="|".join(shared.OVERLAPS),
    callback=options.parsed(shared.parse_overlap),
    help="What becomes of inputs that tiles share.",
)
@click.option(
    "--dilation",
    type=int,
    metavar="N",
    help="Start every substack from this factor.  [default: -1, the whole network's at that layer]",
)
@click.option(
    "--frames", type=click.IntRange(1), default=1, show_default=True, help="Streams run as a batch."
)
@click.option(
    "--max-cuts",
    type=click.IntRange(0),
    default=1,
    show_default=True,
    help="Cuts to try beside those that the weights force; 2 gives every substack between those.",
)
@click.option(
    "--logs", metavar="DIR", help="Write ACCO's five reports for each tile, replacing earlier ones."
)
@shared.model
def command(dilation: int | None, logs: str | None, **given: Any) -> None:
    """Cost a network that runs over time, as ACCO does.

    WORKLOAD is an ONNX model, a layer table in YAML, or example:spotter. Its rows are time.
    """
    from perfcast.core.files import make_folder
    from perfcast.fusion.streaming.logs import write_logs
    from perfcast.fusion.streaming.study import TILES, stream

    workload, views = shared.opened(given)
    if logs is not None:
        make_folder(logs)
    given["tiles"] = given["tiles"] or TILES
    with progress_bar("Costing substacks") as progress:
        result = stream(workload, dilation=None if dilation == -1 else dilation, progress=progress, **given)
    if logs is not None:
        written = write_logs(result, logs)
        tell(f"Wrote {len(written)} reports to {written[0].parent}.")
    views.emit(result)
