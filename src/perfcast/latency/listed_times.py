"""Times of whole models that were taken elsewhere and listed in a table."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.table import read_table

Key = tuple[str, ...]


def _key(name: str) -> Key:
    """Return the parts of a path from its end, without the suffix or letter case."""
    return PureWindowsPath(" ".join(name.casefold().replace(".onnx", "").split())).parts[::-1]


def _nearest(key: Key, others: Iterable[Key]) -> Key | None:
    """Return the one of `others` that shares the most of its end with `key`, unless there is a tie."""
    by_length: defaultdict[tuple[bool, int], list[Key]] = defaultdict(list)
    for other in others:
        shared = next((at for at, (a, b) in enumerate(zip(key, other, strict=False)) if a != b), None)
        by_length[other == key, min(len(key), len(other)) if shared is None else shared].append(other)
    best = max(by_length, default=(False, 0))
    return by_length[best][0] if best[1] and len(by_length[best]) == 1 else None


def match_times(path: StrPath, models: Sequence[str]) -> dict[str, float]:
    """Return the seconds of each model that a row names. Folders matter only where they tell models apart."""
    table = read_table(path, ("model", "time_ms"))
    times_s: dict[Key, float] = {}
    for row, (name, time_ms) in enumerate(
        zip(table.text("model"), table.numbers("time_ms").tolist(), strict=True)
    ):
        if math.isnan(time_ms):
            continue
        if time_ms <= 0:
            raise InputError(f"{table.where(row)}: the time of {name!r} is not above zero. Correct it.")
        if times_s.setdefault(_key(name), time_ms / 1000) != time_ms / 1000:
            raise InputError(f"{table.where(row)}: {name!r} has a second, different time. Keep one.")
    keys = {model: _key(model) for model in models}
    rows = {model: _nearest(key, times_s) for model, key in keys.items()}
    return {
        model: times_s[row]
        for model, row in rows.items()
        if row and _nearest(row, set(keys.values())) == keys[model]
    }
