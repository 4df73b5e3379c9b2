"""The logs that gpuPTXModel's aggregator reads: `<benchmark>/<mem>/<core>/` with nvprof and power files."""

import math
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

from perfcast.core.errors import InputError
from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.sweeps.gpu_info import GpuInfo
from perfcast.dvfs.sweeps.headless import number, numbers, read_rows
from perfcast.dvfs.sweeps.values import Run

_ABOVE_IDLE_W = 7
_MILLISECONDS = {"s": 1e3, "ms": 1.0, "us": 1e-3, "ns": 1e-6}


def logged_clocks(folder: Path) -> dict[Clocks, Path]:
    """Return the folder of each clock pair under one benchmark's."""
    named = [path for path in folder.glob("*/*/") if path.is_dir()]
    numbered = [path for path in named if (path.parent.name + path.name).isdecimal()]
    return {Clocks(int(path.parent.name), int(path.name)): path for path in numbered}


def read_logged_run(folder: Path, clocks: Clocks, info: GpuInfo | None) -> Run:
    """Return the time in ms and the active power, each averaged over the repeats in `folder`."""
    if info is None or clocks not in info.idle_w:
        raise InputError(
            f"{folder}: raw logs need the GPU's idle power at {clocks}. "
            "Give --gpu-info a folder whose idle_pows file has one line for each clock pair."
        )

    def mean_over(prefix: str, read: Callable[[Path], float]) -> float:
        files = [path for path in sorted(folder.glob(f"{prefix}*")) if "nvprof_metrics" not in path.name]
        if not files:
            raise InputError(f"{folder}: it holds no {prefix}* file. Measure this clock pair again.")
        return fmean(map(read, files))

    least_w = info.idle_w[clocks] + _ABOVE_IDLE_W
    power_w = mean_over("out_power_samples_", lambda path: _active_power_w(path, least_w))
    return Run(clocks, mean_over("output_nvprof_", _kernel_time_ms), power_w, where=str(folder))


def _active_power_w(path: Path, least_w: float) -> float:
    rows = read_rows(path)
    first = next(
        (at for at, (_, cells) in enumerate(rows) if not math.isnan(number(cells[0])) and cells[1:]), 2
    )
    samples_w = [numbers(where, cells, 2, "a time and watts")[1] for where, cells in rows[first:]]
    if not (active_w := [sample for sample in samples_w if sample > least_w]):
        raise InputError(
            f"{path}: no sample is above {least_w:g} W, so the GPU was idle. Run the kernel longer."
        )
    return fmean(active_w)


def _kernel_time_ms(path: Path) -> float:
    """Return the sum of the kernels' totals in a summary of `nvprof --csv`, without copies and API calls."""
    rows = [(where, cells) for where, cells in read_rows(path) if not cells[0].startswith("==")]
    start = next((at for at, (_, cells) in enumerate(rows) if {"Time", "Name"} <= set(cells)), len(rows))
    if start + 2 >= len(rows):
        raise InputError(f"{path}: it holds no summary of kernels. Make it with `nvprof --csv --log-file`.")
    header, (where, units) = rows[start][1], rows[start + 1]
    time, name = header.index("Time"), header.index("Name")
    if (scale := _MILLISECONDS.get("".join(units[time : time + 1]))) is None:
        raise InputError(f"{where}: this row should give the unit of Time. Copy the log again.")
    total_ms = 0.0
    for where, cells in rows[start + 2 :]:
        if cells == header or cells[0] == "API calls":  # older versions repeat the header before API calls
            break
        if not "".join(cells[name:]).startswith("[CUDA"):
            total_ms += scale * numbers(where, cells[time:], 1, "a kernel's time")[0]
    return total_ms
