"""Columns of amounts."""

import numpy as np

from perfcast.core.errors import InputError
from perfcast.core.table import Table
from perfcast.learn.linear import Floats

_LARGEST = 1e15


def amounts(table: Table, name: str, *, whole: bool = False) -> Floats:
    """Return a column in which every cell is a number from zero up."""
    values = table.numbers(name)
    if not len(values):
        raise InputError(f"{table.source}: it has a header but no rows. Add some.")
    wrong = ~((values >= 0) & (values <= _LARGEST)) | (whole & (values != np.floor(values)))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.where(row)}: column {name!r} needs a {'whole ' * whole}number from 0 to 1e15, "
            f"and has {table.text(name)[row][:40]!r}. Correct it."
        )
    return values
