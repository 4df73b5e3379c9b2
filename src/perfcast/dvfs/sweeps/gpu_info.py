"""gpuPTXModel's description of a GPU: its clocks, and its idle power at each."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.dvfs.clocks import HIGHEST_MHZ, MOST_PAIRS, Clocks
from perfcast.dvfs.sweeps.headless import numbers, read_rows

_LIMIT_BYTES = 100_000


class GpuInfo(Struct, frozen=True):
    default: Clocks
    grid: tuple[Clocks, ...]
    idle_w: Mapping[Clocks, float]


def find_gpu_info(data: Path, gpu: str | None) -> Path | None:
    """Return the folder `gpu_info/<gpu>` in or above `data`. Without a name, there must be only one."""
    for base in (data, *data.resolve().parents[:2]):
        found = [path.parent for path in base.glob("gpu_info/*/clks_mem_*.txt")]
        found = [path for path in found if gpu is None or path.name.casefold() == gpu.casefold()]
        if len(found) == 1:
            return found[0]
    return None


def read_gpu_info(folder: Path) -> GpuInfo:
    """Return what `folder` says. The last line of each list of clocks repeats the default."""
    listed = sorted(folder.glob("clks_mem_*.txt"))
    if len(listed) != 1:
        raise InputError(f"{folder}: it should hold one clks_mem_<gpu>.txt. Give the folder of one GPU.")
    gpu = listed[0].stem.removeprefix("clks_mem_")
    memory, default_mem = _clocks(listed[0])
    cores = {mem: _clocks(folder / f"clks_core_{gpu}_{mem}.txt") for mem in memory}
    grid = tuple(Clocks(mem, core) for mem in memory for core in cores[mem][0])
    idle = folder / f"idle_pows_{gpu}.txt"
    idle_w = _values(idle, "a power in watts") if idle.exists() else []
    if len(grid) > MOST_PAIRS:
        raise InputError(f"{folder}: it lists more than the limit of {MOST_PAIRS:,} clock pairs. List fewer.")
    by_clocks = dict(zip(grid, idle_w, strict=True)) if len(idle_w) == len(grid) else {}
    return GpuInfo(Clocks(default_mem, cores[default_mem][1]), grid, by_clocks)


def _values(path: Path, what: str) -> list[float]:
    return [numbers(where, cells, 1, what)[0] for where, cells in read_rows(path, _LIMIT_BYTES)]


def _clocks(path: Path) -> tuple[list[int], int]:
    values = [round(value) for value in _values(path, "a clock in MHz")]
    if not values or values[-1] not in values[:-1] or not all(0 < one <= HIGHEST_MHZ for one in values):
        raise InputError(f"{path}: it should list clocks in MHz, and then repeat the default. Correct it.")
    return sorted(set(values)), values[-1]
