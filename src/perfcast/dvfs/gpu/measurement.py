"""Running a command at several clocks, and writing the tidy CSV."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, check_writable
from perfcast.core.table import read_table
from perfcast.core.table_writer import Cell, write_table
from perfcast.core.values import Progress
from perfcast.dvfs.clocks import Clocks, ClocksLike, describe_grid, parse_clocks, same_gpu
from perfcast.dvfs.gpu.journal import changing_clocks
from perfcast.dvfs.gpu.meter import Reading, Workload, read_workload
from perfcast.dvfs.gpu.nvml import Gpu, GpuError, open_gpus
from perfcast.dvfs.gpu.ownership import check_unshared, choose_gpu
from perfcast.dvfs.gpu.plans import nearest, sweep_grid, untrained_probes
from perfcast.dvfs.models.model import ClockModel, load_model
from perfcast.dvfs.sweeps.tables import COLUMNS, DEFAULT_COLUMNS

_HEADER = (
    *COLUMNS,
    "gpu",
    *DEFAULT_COLUMNS,
    "achieved_mem_mhz",
    "achieved_core_mhz",
    "power_method",
    "throttled_by",
)
_CLOCK_TOLERANCE, _POWER_TOLERANCE = 0.03, 0.15


class MeasuredRun(Struct, frozen=True):
    clocks: Clocks
    reading: Reading


class ClockMeasurement(Struct, frozen=True):
    benchmark: str
    gpu: str
    default: Clocks
    output: str
    runs: tuple[MeasuredRun, ...]
    notices: tuple[str, ...]


def measure(
    command: Sequence[str],
    output: StrPath,
    *,
    model: ClockModel | StrPath | None = None,
    runs: int = 3,
    sweep: bool = False,
    steps: int = 16,
    clocks: Sequence[ClocksLike] = (),
    default: ClocksLike | None = None,
    gpu: str | None = None,
    benchmark: str | None = None,
    duration_s: float = 2.0,
    time_pattern: str | None = None,
    add: bool = False,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> ClockMeasurement:
    """Run `command` at the default clocks and at others, write `output` after each, and restore the clocks.

    The others are `clocks`; or with `sweep`, the model's grid or `steps` core clocks at each memory clock;
    or else the probes for so many `runs`. `time_pattern` takes the time from what the command prints.
    """
    workload = _workload(command, duration_s, time_pattern)
    if runs not in (2, 3) or steps < 2 or (sweep and clocks):
        raise InputError("Give 2 or 3 runs, or a sweep of 2 steps or more, or a list of clocks.")
    name, trained = benchmark or Path(command[0]).name, None if model is None else load_model(model)
    check_writable(output, overwrite=overwrite or add)
    with open_gpus() as gpus:
        device = choose_gpu(gpus, gpu)
        supported = device.supported_clocks()
        base = trained.manifest.default if trained else device.default_clocks() or max(supported)
        base = base if default is None else parse_clocks(default)
        if trained:
            trained.check_gpu(f"GPU {device.index}", device.name, base)
            usual = trained.manifest.grid if sweep else trained.manifest.probes[: runs - 1][-1]
        else:
            usual = tuple(
                sweep_grid(supported, base, steps) if sweep else untrained_probes(supported, base)[: runs - 1]
            )
        plan = list(dict.fromkeys([base, *(map(parse_clocks, clocks) if clocks else usual)]))
        if absent := [pair for pair in plan if pair not in supported]:
            raise InputError(
                f"The {device.name} has no clocks {absent[0]} ({describe_grid(supported)}). "
                f"The nearest are {nearest(supported, absent[0].mem_mhz, absent[0].core_mhz)}."
            )
        rows = _earlier_rows(output, name, device, base) if add and Path(output).exists() else []
        done: list[MeasuredRun] = []
        resting = device.application_clocks() or device.default_clocks() or max(supported)
        with changing_clocks(device, any(pair.mem_mhz != resting.mem_mhz for pair in plan)) as setter:
            for pair in plan:
                check_unshared(device)
                setter.set(pair)
                done.append(run := MeasuredRun(pair, read_workload(device, workload)))
                _check_taken(device, run, supported)
                rows.append(_row(name, device, base, run))
                write_table(output, _HEADER, rows, overwrite=True)
                if progress:
                    progress(len(done) / len(plan))
    return ClockMeasurement(name, device.name, base, str(output), tuple(done), _doubts(done))


def _workload(command: Sequence[str], duration_s: float, time_pattern: str | None) -> Workload:
    if isinstance(command, str) or not command or not 0 < duration_s < math.inf:
        raise InputError("Measuring needs a command, as a list of words, and a duration above zero.")
    try:
        pattern = None if time_pattern is None else re.compile(time_pattern)
    except re.error as error:
        raise InputError(f"--time-pattern {time_pattern!r} is not a regular expression: {error}.") from None
    if pattern is not None and pattern.groups != 1:
        raise InputError(
            f"--time-pattern {time_pattern!r} needs one group, round the number: 'took ([0-9.]+)'."
        )
    return Workload(tuple(command), duration_s, pattern)


def _earlier_rows(output: StrPath, name: str, device: Gpu, default: Clocks) -> list[Sequence[Cell]]:
    table = read_table(output, _HEADER)
    if set(table.columns) != set(_HEADER):
        raise InputError(f"{output}: it has columns of its own, which adding would lose. Write another file.")
    if name in table.text("benchmark"):
        raise InputError(f"{output}: it holds {name!r} already. Name this program with --benchmark.")
    recorded = {tuple(pair) for pair in zip(*map(table.numbers, DEFAULT_COLUMNS), strict=True)}
    if recorded - {(default.mem_mhz, default.core_mhz)} or not all(
        same_gpu(one, device.name) for one in table.text("gpu")
    ):
        raise InputError(f"{output}: it is of another GPU, or other default clocks. Write another file.")
    columns = [
        table.numbers(key).tolist() if key in ("time", "power_w") else table.text(key) for key in _HEADER
    ]
    return list(zip(*columns, strict=True))


def _row(name: str, device: Gpu, default: Clocks, run: MeasuredRun) -> Sequence[Cell]:
    reading = run.reading
    achieved: Sequence[Cell] = (
        (reading.achieved.mem_mhz, reading.achieved.core_mhz) if reading.achieved else (None, None)
    )
    measured = (name, run.clocks.mem_mhz, run.clocks.core_mhz, reading.time, reading.power_w)
    about: Sequence[Cell] = (device.name, default.mem_mhz, default.core_mhz, *achieved)
    return (*measured, *about, reading.power_method, " and ".join(reading.throttled_by))


def _check_taken(device: Gpu, run: MeasuredRun, supported: Sequence[Clocks]) -> None:
    """Refuse a run whose setting the driver accepted and then ignored. Its row would be a false one."""
    if (achieved := run.reading.achieved) is None:
        return
    # Some GPUs compute a few hundred MHz under their highest memory clock, whatever is asked.
    other_memory = nearest(supported, achieved.mem_mhz, 0).mem_mhz != run.clocks.mem_mhz
    far = not 0.9 < achieved.mem_mhz / run.clocks.mem_mhz < 1 + _CLOCK_TOLERANCE
    if (other_memory and far) or achieved.core_mhz > run.clocks.core_mhz * (1 + _CLOCK_TOLERANCE) + 15:
        raise GpuError(
            f"The {device.name} accepted {run.clocks} but ran at {achieved}, so that run was not kept. "
            "Give --clocks that it holds, such as those at its default memory clock."
        )


def _doubts(runs: Sequence[MeasuredRun]) -> tuple[str, ...]:
    notices = []
    for run in runs:
        reading, at = run.reading, f"At {run.clocks}"
        if reading.achieved is None:
            notices.append(f"{at} the GPU was never seen working. Does the command use it for long enough?")
        elif reading.achieved.core_mhz < run.clocks.core_mhz * (1 - _CLOCK_TOLERANCE):
            cause = f" ({', '.join(reading.throttled_by)})" * bool(reading.throttled_by)
            notices.append(f"{at} the core ran at only {reading.achieved.core_mhz} MHz{cause}.")
        if reading.sampled_power_w and abs(reading.sampled_power_w / reading.power_w - 1) > _POWER_TOLERANCE:
            notices.append(
                f"{at} the energy counter gave {reading.power_w:.0f} W, which was kept, but samples gave "
                f"{reading.sampled_power_w:.0f} W. Try a longer --duration."
            )
    return tuple(notices)
