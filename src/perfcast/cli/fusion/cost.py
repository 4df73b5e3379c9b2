"""perfcast fusion cost"""

from typing import Any

import click

from perfcast.cli.fusion import shared


@click.command("cost")
@shared.hardware()
@click.option(
    "--tile",
    multiple=True,
    metavar="XxY",
    callback=shared.listed(shared.parse_tile),
    help="The output tile, like 4x72; or one for each stack, after commas.  [default: the whole map]",
)
@click.option(
    "--overlap",
    multiple=True,
    default=["cache-xy"],
    metavar="|".join(shared.OVERLAPS),
    callback=shared.listed(shared.parse_overlap),
    help="What becomes of inputs that tiles share; or one mode for each stack.  [default: cache-xy]",
)
@shared.cuts
@shared.model
def command(**given: Any) -> None:
    """Cost one schedule: energy, cycles, traffic and loop nests.

    WORKLOAD is an ONNX model, a layer table in YAML, or example:denoiser.
    """
    from perfcast.fusion.costing import cost

    workload, views = shared.opened(given)
    views.emit(cost(workload, **given))
