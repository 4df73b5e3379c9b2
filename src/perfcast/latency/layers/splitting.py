"""Holds out part of a table for testing."""

import math
import random
from pathlib import Path

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.table import Table, read_table
from perfcast.core.table_writer import write_table
from perfcast.core.units import plural
from perfcast.core.values import Progress
from perfcast.latency.layers import reading
from perfcast.latency.layers.dropping import Dropped, DroppedRow
from perfcast.latency.layers.schema import HASHKEY

# 0.29 * 100 is a little under 29 in floating point.
_ROUNDING = 1e-9


class SplitLayers(Struct, frozen=True):
    """The two tables that were written. `seed` is None if the first rows were held out."""

    train_path: str
    test_path: str
    train_rows: int
    test_rows: int
    seed: int | None
    dropped_count: int
    dropped: tuple[DroppedRow, ...]


def split_layers(
    combined: StrPath,
    *,
    train: StrPath | None = None,
    test: StrPath | None = None,
    test_share: float = 0.2,
    seed: int = 0,
    reference: bool = False,
    strict: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> SplitLayers:
    """Write a random `test_share` of the rows to `test` and the rest to `train`, and return their sizes.

    The files are `train.csv` and `test.csv` beside `combined` unless given. `reference` holds out the
    first rows, as PerfNet does.
    """
    if not 0 < test_share < 1:
        raise InputError(f"A test share of {test_share * 100:g}% leaves one part empty. Give one like 20%.")
    table = read_table(combined, ["batchsize"])
    train = Path(combined).with_name("train.csv") if train is None else train
    test = Path(combined).with_name("test.csv") if test is None else test
    reading.check_output(train, [combined, test], overwrite=overwrite)
    reading.check_output(test, [combined], overwrite=overwrite)
    dropped = Dropped(strict=strict)
    reached = progress or (lambda _: None)
    reached(0.25)
    valid = reading.valid_sizes(table, reading.told_layer(table), dropped)
    rows = _distinct(table, reading.soundly_timed(table, valid, dropped), dropped)
    reached(0.5)
    held_out = math.floor(test_share * len(rows) + _ROUNDING)
    if not 0 < held_out < len(rows):
        raise dropped.too_few(
            f"{combined}: too few rows: {test_share * 100:g}% of {plural(len(rows), 'usable row')} "
            "leaves one part empty. Add rows, or change --test-share."
        )
    if not reference:
        random.Random(seed).shuffle(rows)
    columns = [reading.plain_cells(table, key) for key in table.columns]
    reached(0.75)
    for label, path, part in (("train", train, rows[held_out:]), ("test", test, rows[:held_out])):
        if "split" in table:  # an earlier split's labels would be obeyed in place of this one
            columns[list(table.columns).index("split")] = [label] * len(table)
        cells = ([column[row] for column in columns] for row in part)
        write_table(path, list(table.names.values()), cells, overwrite=overwrite)
    lost = tuple(dropped.rows)
    used_seed = None if reference else seed
    return SplitLayers(str(train), str(test), len(rows) - held_out, held_out, used_seed, len(lost), lost)


def _distinct(table: Table, rows: list[int], dropped: Dropped) -> list[int]:
    """Leave out repeats, which would put one layer on both sides. Each device may have its own."""
    if HASHKEY not in table:
        return rows
    keys = [key or f"line {line}" for key, line in zip(reading.hashkeys_of(table), table.lines, strict=True)]
    if "device" in table:
        keys = [f"{key} of {device}" for key, device in zip(keys, table.text("device"), strict=True)]
    return reading.without_repeats(table, {row: keys[row] for row in rows}, dropped)
