"""perfcast split simulate"""

from typing import Any

import click

from perfcast.cli import options
from perfcast.cli.output import Views
from perfcast.cli.split import planning


@click.command("simulate")
@click.argument("source", metavar="INPUT")
@click.option(
    "--trace", required=True, metavar="FILE", help="Columns duration_s and mbit_per_s, or example:commute."
)
@options.time_option("--every", "every_s", "The time between requests.", "1s")
@options.time_option("--window", "window_s", "How far back re-planning looks.", "2s")
@planning.described
@options.views
def command(
    source: str,
    trace: str,
    every_s: float,
    window_s: float,
    as_json: bool,
    html: str | None,
    force: bool,
    **described: Any,
) -> None:
    """Replay a link's trace, and compare re-planning with the best fixed cut.

    INPUT is a plan for two devices, or anything that `split plan` takes.
    """
    from perfcast.split.inputs.bandwidth import read_trace
    from perfcast.split.inputs.recognition import recognise
    from perfcast.split.simulation import simulate

    views = Views(as_json, html, force)
    read_trace(trace)  # a mistyped path should fail before the planning
    is_plan = recognise(source) == "plan"
    if is_plan and any(value and value != "float32" for value in described.values()):
        raise click.UsageError(
            "A plan brings its own devices and link. Leave those options out, or plan again."
        )
    plan = source if is_plan else planning.make_plan(source, objective="latency", **described)
    views.emit(simulate(plan, trace, every_s=every_s, window_s=window_s))
