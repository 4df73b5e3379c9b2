"""Options that find a step's files in PerfNet's folders, for those that are not named outright."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from perfcast.latency.layers.schema import LAYERS

if TYPE_CHECKING:
    from perfcast.latency.layers.layout import Layout

layer = click.option("--layer", type=click.Choice(LAYERS, case_sensitive=False), help="The layer type.")
device = click.option("--device", metavar="NAME", help="The device, as the folders name it: 1080ti.")
path = click.option("--path", metavar="FOLDER", default="data", show_default=True, help="The data folder.")
strict = click.option("--strict", is_flag=True, help="Stop at the first row that would be left out.")


def layout(path: str, layer: str | None, device: str | None, wanted: str) -> Layout:
    """Return the folders in which to find the file that `wanted` would have named."""
    from perfcast.latency.layers.layout import Layout

    if layer is None or device is None:
        raise click.UsageError(f"Give {wanted}, or --layer and --device to use the folders under --path.")
    return Layout.of(path, layer, device)
