"""perfcast layers combine"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from perfcast.cli import options
from perfcast.cli.layers import files
from perfcast.cli.output import Views, progress_bar, tell
from perfcast.core.errors import InputError

if TYPE_CHECKING:
    from perfcast.core.files import StrPath
    from perfcast.latency.layers.layout import Layout


@click.command("combine")
@click.argument("parameters", required=False, metavar="[TABLE]")
@click.option("--times", metavar="FILE", help="The table of times.")
@click.option("--phases", metavar="FILE", help="The table of phases, parsed from traces.")
@click.option("-o", "--output", metavar="FILE", help="[default: PATH/LAYER_DEVICE/all.csv]")
@files.layer
@files.device
@files.path
@click.option("--no-phases", is_flag=True, help="Leave out the phases that the folders hold.")
@files.strict
@options.force
@options.as_json
def command(
    parameters: StrPath | None,
    times: StrPath | None,
    phases: StrPath | None,
    output: StrPath | None,
    layer: str | None,
    device: str | None,
    path: str,
    no_phases: bool,
    strict: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Join layers with their times, their phases or both.

    With --layer and --device, files that are not named are looked for under --path.
    """
    from perfcast.core.files import with_folder
    from perfcast.latency.layers.combination import combine_layers

    if no_phases and phases is not None:
        raise click.UsageError("Give --phases or --no-phases, not both.")
    if parameters is None or output is None or device is not None:
        layout = files.layout(
            path, layer, device, "TABLE and -o without --device" if device else "TABLE and -o"
        )
        times = times or (layout.times if layout.times.exists() else None)
        phases = phases or (None if no_phases else _parsed_phases(layout))
        if times is None and phases is None:
            absent = layout.times if no_phases else f"{layout.times} or {layout.phases}"
            raise InputError(f"There is no {absent}. Check --path and --device, or measure the layers first.")
        parameters, output = parameters or layout.parameters, output or with_folder(layout.combined)
    with progress_bar("Combining") as progress:
        result = combine_layers(
            parameters,
            output,
            times=times,
            phases=phases,
            layer=layer,
            strict=strict,
            overwrite=force,
            progress=progress,
        )
    Views(as_json).emit(result)


def _parsed_phases(layout: Layout) -> StrPath | None:
    if layout.phases.exists():
        return layout.phases
    if layout.traces.is_dir():
        tell(f"The traces in {layout.traces} are left out until `perfcast trace` writes {layout.phases}.")
    return None
