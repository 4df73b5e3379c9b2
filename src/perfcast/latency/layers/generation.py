"""Draws random layers to be timed."""

import random
from collections.abc import Mapping

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, check_writable
from perfcast.core.table_writer import write_table
from perfcast.core.units import plural
from perfcast.core.values import Progress
from perfcast.latency.layers.schema import COLUMNS, HASHKEY, OPTIMIZERS, SQUARES, check_layer, hashkey

MOST_ROWS = 1_000_000
_SWITCHES = ("padding", "activation_fct", "use_bias")
_WINDOWS = ("kernelsize", "poolsize")
_CHANNELS = ("channels_in", "channels_out")
_MOST_REPEATS_RUNNING = 1000


class _Ranges(Struct, frozen=True):
    """The largest value of each column. Channels times matsize also stays under `channel_budget`."""

    largest: Mapping[str, int]
    channel_budget: int


_SHARED = {"batchsize": 64, "matsize": 512, "strides": 4, "dim_input": 32768, "dim_output": 4096}
_PERFNET = _Ranges(_SHARED | dict.fromkeys(_WINDOWS, 7) | dict.fromkeys(_CHANNELS, 9999), 10_000)
# Wide enough for AlexNet's first layer (11x11, 96 channels at 227) and for all of VGG's.
_WIDE = _Ranges(_SHARED | dict.fromkeys(_WINDOWS, 11) | dict.fromkeys(_CHANNELS, 4096), 25_000)


class GeneratedLayers(Struct, frozen=True):
    """A table of layers that was written. `repeats` counts the draws that an earlier row had matched."""

    path: str
    layer: str
    training: bool
    seed: int
    rows: int
    repeats: int
    notices: tuple[str, ...]


def generate_layers(
    layer: str,
    output: StrPath,
    *,
    rows: int = 1000,
    seed: int = 0,
    training: bool = False,
    largest: Mapping[str, int] | None = None,
    reference: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> GeneratedLayers:
    """Write `rows` distinct random layers to `output`, and return what was written.

    `largest` sets the upper end of some columns' ranges. `reference` does as PerfNet does: its narrower
    ranges, no new draw for a repeat, and sorted rows.
    """
    check_layer(layer)
    if not 1 <= rows <= MOST_ROWS:
        raise InputError(f"{rows:,} rows cannot be generated. Ask for 1 to {MOST_ROWS:,}.")
    ranges = _adjusted(_PERFNET if reference else _WIDE, layer, largest or {})
    check_writable(output, overwrite=overwrite)
    chance = random.Random(seed)
    drawn: dict[tuple[int, ...], None] = {}
    draws = last_new = 0
    while (draws if reference else len(drawn)) < rows and draws - last_new < _MOST_REPEATS_RUNNING:
        draws += 1
        if (values := _draw(layer, ranges, chance, training)) not in drawn:
            drawn[values], last_new = None, draws
        if progress:
            progress(len(drawn) / rows)
    header = [*COLUMNS[layer], *(OPTIMIZERS if training else ()), HASHKEY]
    ordered = sorted(drawn) if reference else drawn
    write_table(output, header, ([*values, hashkey(values)] for values in ordered), overwrite=overwrite)
    notices = [f"Only {plural(len(drawn), 'distinct row')} turned up in these ranges."] * (len(drawn) < rows)
    return GeneratedLayers(str(output), layer, training, seed, len(drawn), draws - len(drawn), tuple(notices))


def _adjusted(ranges: _Ranges, layer: str, largest: Mapping[str, int]) -> _Ranges:
    sized = [name for name in COLUMNS[layer] if name in ranges.largest]
    for name, value in largest.items():
        if name not in sized:
            raise InputError(f"{name!r} is not a size of a {layer} layer. Choose from {', '.join(sized)}.")
        if not 1 <= value <= 1_000_000:
            raise InputError(f"The largest {name} cannot be {value:,}. Give from 1 to 1,000,000.")
    return _Ranges({**ranges.largest, **largest}, ranges.channel_budget)


def _draw(layer: str, ranges: _Ranges, chance: random.Random, training: bool) -> tuple[int, ...]:
    sizes: dict[str, int] = {}
    for name in COLUMNS[layer]:
        if name in SQUARES:
            sizes[name] = sizes[SQUARES[name]] ** 2
        elif name in _SWITCHES:
            sizes[name] = chance.randint(0, 1)
        else:
            most = ranges.largest[name]
            if name in _WINDOWS:
                most = min(most, sizes["matsize"])
            elif name in _CHANNELS:
                most = min(most, max(1, ranges.channel_budget // sizes["matsize"] - 1))
            sizes[name] = chance.randint(1, most)
    if training:
        chosen = chance.choice(OPTIMIZERS)
        sizes |= {name: int(name == chosen) for name in OPTIMIZERS}
    return tuple(sizes.values())
