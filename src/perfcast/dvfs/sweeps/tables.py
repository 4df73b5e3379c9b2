"""Sweeps in a table: our tidy CSV, and HKBU's NV-DVFS-Benchmark."""

from collections.abc import Iterable, Sequence
from unicodedata import normalize

import numpy as np

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.table import Table, parse_table, read_table
from perfcast.core.table_writer import Cell, write_table
from perfcast.dvfs.clocks import HIGHEST_MHZ, Clocks, same_gpu
from perfcast.dvfs.sweeps.values import Program, Recording, Run, Split, Sweeps
from perfcast.learn.linear import Floats

COLUMNS = ("benchmark", "mem_mhz", "core_mhz", "time", "power_w")
DEFAULT_COLUMNS = ("default_mem_mhz", "default_core_mhz")
UNNAMED = "program"

_HKBU_COLUMNS = ("appName", "memF", "coreF", "time/ms", "power/W")
_TIME_COLUMNS = ("time", "time_s", "time_ms", "time_us")
_COUNTER = "counter_"
_SPLITS: dict[str, Split] = {"train": "train", "training": "train"}
_SPLITS |= dict.fromkeys(("test", "testing", "val", "valid", "validation"), "test")


def parse_sweep_table(text: str, source: str) -> Recording:
    """Return the programs in a table of either kind."""
    head = text[:100_000].casefold()
    is_hkbu = "appname" in head and "coref" in head and "memf" in head
    name, mem, core, time, power = _HKBU_COLUMNS if is_hkbu else COLUMNS
    table = parse_table(text, source, [mem, core, power])
    if not len(table):
        raise InputError(f"{source}: it has a header but no rows. Add the measured runs.")
    time = time if is_hkbu else next((column for column in _TIME_COLUMNS if column in table), time)
    times, powers_w = table.numbers(time), table.numbers(power)
    counters = _hkbu_counters(table, times) if is_hkbu else _counters(table)
    names = table.text(name) if name in table else (UNNAMED,) * len(table)
    pairs = _clocks(table, mem, core)
    runs: dict[str, list[Run]] = {}
    splits: dict[str, Split] = {}
    for row, (program, clocks) in enumerate(zip(_respelled(names, pairs), pairs, strict=True)):
        where, split = table.where(row), _split(table, row)
        if not program:
            raise InputError(f"{where}: the {name} has no name. Fill it in.")
        if splits.setdefault(program, split) != split:
            raise InputError(f"{where}: {program[:80]!r} is in both splits. Keep it in one, or rename one.")
        counted = {key: float(values[row]) for key, values in counters.items() if np.isfinite(values[row])}
        runs.setdefault(program, []).append(
            Run(clocks, float(times[row]), float(powers_w[row]), counted, where)
        )
    gpus = [one for one in dict.fromkeys(table.text("gpu")) if one] if "gpu" in table else []
    gpus[1:] = [one for one in gpus[1:] if not same_gpu(one, gpus[0])]
    defaults = sorted(set(_clocks(table, *DEFAULT_COLUMNS))) if DEFAULT_COLUMNS[1] in table else []
    for what, found in (("GPUs", gpus), ("default clocks", defaults)):
        if len(found) > 1:
            raise InputError(f"{source}: it mixes the {what} {found[0]} and {found[1]}. Keep one to a file.")
    programs = [Program(program, tuple(listed), splits[program]) for program, listed in runs.items()]
    return Recording(programs, next(iter(gpus), None), next(iter(defaults), None))


def _respelled(names: Sequence[str], pairs: Sequence[Clocks]) -> Sequence[str]:
    """Return `gemm` for `GEMM` too, unless both have a run at one pair and so are two programs."""
    first: dict[str, str] = {}
    merged = [first.setdefault(" ".join(normalize("NFKC", name).casefold().split()), name) for name in names]
    return (
        merged if len({*zip(merged, pairs, strict=True)}) == len({*zip(names, pairs, strict=True)}) else names
    )


def _clocks(table: Table, mem: str, core: str) -> list[Clocks]:
    columns = []
    for name, lowest in ((mem, 0), (core, 10)):
        values = table.numbers(name)
        if len(wrong := np.flatnonzero(~((values >= lowest) & (values <= HIGHEST_MHZ)))):
            cell = table.text(name)[wrong[0]]
            raise InputError(f"{table.where(wrong[0])}: {name} is {cell[:40]!r}. Give a clock in MHz.")
        columns.append(np.rint(values).astype(int).tolist())
    return list(map(Clocks, *columns))


def _split(table: Table, row: int) -> Split:
    cell = table.columns["split"][row] if "split" in table.columns else "train"
    if cell.casefold() not in _SPLITS:
        raise InputError(f"{table.where(row)}: the split is {cell[:40]!r}. Write train or test.")
    return _SPLITS[cell.casefold()]


def _counters(table: Table) -> dict[str, Floats]:
    return {
        key.removeprefix(_COUNTER): table.numbers(key) for key in table.columns if key.startswith(_COUNTER)
    }


def _hkbu_counters(table: Table, times_ms: Floats) -> dict[str, Floats]:
    """Return events a microsecond. The files name some counters differently, but share these."""
    events = {
        "dram_rate": ("dram_read_transactions", "dram_write_transactions"),
        "l2_rate": ("l2_read_transactions", "l2_write_transactions"),
        "instruction_rate": ("inst_executed",),
    }
    times_us = 1e3 * np.where(times_ms > 0, times_ms, np.nan)
    counters = {
        name: np.sum([table.numbers(column) for column in columns], axis=0) / times_us
        for name, columns in events.items()
        if all(column in table for column in columns)
    }
    return counters | (
        {"occupancy": table.numbers("achieved_occupancy")} if "achieved_occupancy" in table else {}
    )


def read_counter_table(path: StrPath) -> dict[str, dict[str, float]]:
    """Return each program's counters, from a table of `benchmark` and one column to a counter."""
    table = read_table(path, ["benchmark"])
    columns = {key.removeprefix(_COUNTER): table.numbers(key) for key in table.columns if key != "benchmark"}
    found: dict[str, dict[str, float]] = {}
    for row, name in enumerate(table.text("benchmark")):
        if name.casefold() in found:
            raise InputError(f"{table.where(row)}: {name[:80]!r} is listed twice. Keep one row.")
        found[name.casefold()] = {
            key: float(one[row]) for key, one in columns.items() if np.isfinite(one[row])
        }
    return found


def write_sweeps(sweeps: Sweeps, path: StrPath, *, overwrite: bool = False) -> None:
    """Write the tidy CSV, which every command reads."""
    counters = sorted({name for program in sweeps.programs for name in program.counters})

    def rows(program: Program) -> Iterable[Sequence[Cell]]:
        for run in program.runs:
            measured = (program.name, run.clocks.mem_mhz, run.clocks.core_mhz, run.time, run.power_w)
            counted = program.counters if run.clocks == sweeps.default else {}
            about = (program.split, sweeps.gpu, sweeps.default.mem_mhz, sweeps.default.core_mhz)
            yield (*measured, *about, *map(counted.get, counters))

    header = (*COLUMNS, "split", "gpu", *DEFAULT_COLUMNS, *(_COUNTER + name for name in counters))
    write_table(path, header, (row for one in sweeps.programs for row in rows(one)), overwrite=overwrite)
