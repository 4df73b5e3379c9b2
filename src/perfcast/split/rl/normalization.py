"""SplitRL's data preparation: block tables scaled together to between -1 and 1, and loaded again."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from perfcast.core.documents import read_json, read_text
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, check_writable, make_folder, write_atomically
from perfcast.core.table import Table, column_key, parse_table
from perfcast.core.table_writer import Cell, write_table
from perfcast.split.inputs.blocks import (
    ACTIVATIONS,
    BLOCK,
    FLOPS,
    LIMIT_BYTES,
    NORMALIZED,
    PARAMETERS,
    TIME_SUFFIX,
    block_files,
    block_table,
    named_files,
)
from perfcast.split.inputs.columns import amounts
from perfcast.split.inputs.names import pick_model

COMBINED, SCALER = f"combined{NORMALIZED}.csv", "scaler.json"
_PI, _GPU = f"pi{TIME_SUFFIX}", f"gpu{TIME_SUFFIX}"
_MODEL, _REAL_MEMORY = "model_name", "param_memory_mib"


class Scaler(Struct, frozen=True, kw_only=True):
    """The least and the largest value of each scaled column."""

    kind: Literal["perfcast block scaler"] = "perfcast block scaler"
    format_version: int = 1
    ranges: dict[str, tuple[float, float]]


class Normalized(Struct, frozen=True):
    """What `normalize` wrote."""

    folder: str
    blocks: dict[str, int]
    """How many each model has."""
    ranges: dict[str, tuple[float, float]]
    files: tuple[str, ...]


def normalize(
    folder: StrPath,
    output: StrPath,
    *,
    reference: bool = False,
    hold_out: Sequence[str] = (),
    scaler: StrPath | None = None,
    overwrite: bool = False,
) -> Normalized:
    """Scale the block tables in `folder`, and write them, their union and the scaler into `output`.

    The ranges are those of all models but the ones in `hold_out`, or those of a saved `scaler`. All times
    share one range, so that they stay comparable. `reference` scales only the Pi's, as SplitRL does.
    """
    paths = named_files(block_files(folder), reference=reference)
    tables = {name: block_table(read_text(path, LIMIT_BYTES), str(path)) for name, path in paths.items()}
    timed = dict.fromkeys(
        key for table, _ in tables.values() for key in table.columns if key.endswith(TIME_SUFFIX)
    )
    together = [[FLOPS], [PARAMETERS], [ACTIVATIONS], [_PI] if reference else [*timed]]
    held = {pick_model(str(folder), name, tables) for name in hold_out}
    fitted = [table for name, (table, _) in tables.items() if name not in held]
    ranges = _fit(str(folder), fitted, together) if scaler is None else _saved(scaler, together)
    rows = {
        name: _scaled(table, order, ranges, paths[name].stem if reference else name, reference)
        for name, (table, order) in tables.items()
    }
    files = {COMBINED: [row for listed in rows.values() for row in listed]}
    files |= {f"{paths[name].stem}{NORMALIZED}.csv": listed for name, listed in rows.items()}
    if len(files) <= len(rows):
        raise InputError(f"{folder}: a table called combined.csv would overwrite {COMBINED}. Rename it.")
    target = make_folder(output)
    for name in (*files, SCALER):
        check_writable(target / name, overwrite=overwrite)
    for name, listed in files.items():
        header = list(dict.fromkeys(column for row in listed for column in row))
        write_table(target / name, header, ([row.get(c) for c in header] for row in listed), overwrite=True)
    write_atomically(
        target / SCALER, msgspec.json.format(msgspec.json.encode(Scaler(ranges=ranges))), overwrite=True
    )
    return Normalized(
        str(output), {name: len(listed) for name, listed in rows.items()}, ranges, (*files, SCALER)
    )


def _fit(
    source: str, tables: Sequence[Table], together: Sequence[Sequence[str]]
) -> dict[str, tuple[float, float]]:
    if not tables:
        raise InputError(f"{source}: every model is held out. Leave one to fit the ranges on.")
    ranges: dict[str, tuple[float, float]] = {}
    for columns in filter(None, together):
        values = np.concatenate([amounts(table, column) for table in tables for column in columns])
        ranges |= dict.fromkeys(columns, (float(values.min()), float(values.max())))
    return ranges


def _saved(path: StrPath, together: Sequence[Sequence[str]]) -> dict[str, tuple[float, float]]:
    scaler: Scaler = read_json(path, Scaler, "a scaler", LIMIT_BYTES)
    if scaler.format_version > 1:
        raise InputError(f"{path}: this scaler has format {scaler.format_version}. Upgrade perfcast.")
    wanted = [column for columns in together for column in columns]
    if missing := [column for column in wanted if column not in scaler.ranges]:
        raise InputError(f"{path}: it has no range for {missing[0]!r}. Fit a new one, without --scaler.")
    return {column: scaler.ranges[column] for column in wanted}


def _scaled(
    table: Table, order: Sequence[int], ranges: Mapping[str, tuple[float, float]], model: str, reference: bool
) -> list[dict[str, Cell]]:
    spelt = table.names | {column_key(name): name for name in (BLOCK, *ranges)}  # type: ignore[operator]
    columns: dict[str, Sequence[Cell]] = {}
    for key, cells in table.columns.items():
        name = key if key.endswith(TIME_SUFFIX) else spelt[key]
        columns[name] = cells
        with suppress(InputError):
            columns[name] = table.numbers(key).tolist()
    columns[BLOCK] = table.numbers(BLOCK).astype(int).tolist()
    for name, (low, high) in ranges.items():
        columns[name] = (2 * (amounts(table, name) - low) / (high - low or 1) - 1).tolist()
    columns[_MODEL] = [model] * len(table)
    if not reference:
        columns[_REAL_MEMORY] = table.numbers(PARAMETERS).tolist()
    return [{name: cells[row] for name, cells in columns.items()} for row in order]


def load_blocks(folder: StrPath) -> dict[str, list[dict[str, Any]]]:
    """Return the blocks of each model that `normalize` wrote into `folder`, under the model's name.

    A block has `flops`, `pi_time`, `cpu_time` (the same), `gpu_time` and `activation_size`, all scaled;
    `mem_req` in MiB; and `model`. Files made by SplitRL, or with `reference`, give SplitRL's keys and values.
    """
    paths = sorted(Path(folder).glob(f"*{NORMALIZED}.csv")) if Path(folder).is_dir() else []
    if not (paths := [path for path in paths if path.name != COMBINED and not path.name.startswith(".")]):
        raise InputError(
            f"{folder}: it holds no normalised block table. Run `perfcast split normalize` first."
        )
    required = (PARAMETERS, ACTIVATIONS, _MODEL)
    tables = {path: parse_table(read_text(path, LIMIT_BYTES), str(path), required) for path in paths}
    reference = not any(_REAL_MEMORY in table for table in tables.values())
    keys = {"cpu_time": _PI, "gpu_time": _GPU, "activation_size": ACTIVATIONS, "mem_req": PARAMETERS}
    keys |= {} if reference else {"mem_req": _REAL_MEMORY, "pi_time": _PI, "flops": FLOPS}
    found = {}
    for name, path in named_files(paths, reference=reference).items():
        table = tables[path]
        columns = {
            key: table.numbers(column).tolist() if column in table else [math.nan] * len(table)
            for key, column in keys.items()
        }
        found[name] = [
            {key: None if math.isnan(values[row]) else values[row] for key, values in columns.items()}
            | {"model": model}
            for row, model in enumerate(table.text(_MODEL))
        ]
    return found
