"""Zeros that come from the collector and not from the job. They would make it look idle."""

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from perfcast.jobs.job import (
    BANDWIDTH,
    CPU_PERCENT,
    CPU_SHARE,
    FLOPS,
    GPU_PERCENT,
    LOAD,
    MEMORY,
    Floats,
    Recording,
    Series,
    present_mean,
)

_BUSY = {LOAD: 2.0, FLOPS: 1.0, CPU_PERCENT: 10.0}
_JUDGED = (FLOPS, BANDWIDTH, MEMORY, LOAD, CPU_PERCENT, CPU_SHARE, GPU_PERCENT)


def without_silent_nodes(recording: Recording) -> tuple[Recording, list[str]]:
    """Return `recording` without the nodes that report nothing but zeros, and the evidence."""
    stored = [*recording.averages.items(), *recording.maxima.items()]
    if not recording.series and MEMORY in dict(stored) and not any(value for _, value in stored):
        evidence = "every average is zero, even the memory in use"
        return structs.replace(recording, averages={}, maxima={}), [evidence]
    means = _node_means(recording)
    if MEMORY not in means or not (means[MEMORY] == 0).any():
        return recording, []
    silent = (means[MEMORY] == 0) & ~np.any([one > 0 for one in means.values()], axis=0)
    if not silent.any():
        return recording, []
    series = {name: _blanked(recording.series[name], silent) for name in means}
    if gpus := recording.gpu_series:
        hosts = [host for host, is_silent in zip(recording.hosts, silent, strict=False) if is_silent]
        gpus = _blanked(gpus, np.array([name.partition(":")[0] in hosts for name in recording.gpu_names]))
    checked = structs.replace(recording, series={**recording.series, **series}, gpu_series=gpus)
    return checked, [f"every reading is zero on {silent.sum()} of its nodes, even the memory in use"]


def without_dead_counters(recording: Recording) -> tuple[Recording, list[str]]:
    """Return `recording` without the zeros that its other readings contradict, and the evidence.

    A node that runs anything moves some memory, and one that does flops runs something. Flops may well be
    zero, unless bandwidth is dead too. On a shared node, the flops may be a neighbour's.
    """
    series, averages = dict(recording.series), dict(recording.averages)
    means = _node_means(recording) or {name: np.array([mean]) for name, mean in averages.items()}
    unknown = np.full_like(next(iter(means.values()), np.zeros(1)), np.nan)
    zero = {name: means.get(name, unknown) == 0 for name in _JUDGED}
    busy = {name: means.get(name, unknown) >= least for name, least in _BUSY.items()}
    no_traffic = zero[BANDWIDTH] & np.any([*busy.values()], axis=0) & bool(series)
    dead = {BANDWIDTH: no_traffic, FLOPS: no_traffic & zero[FLOPS]}
    for name in (LOAD,) if recording.job.shared else (LOAD, CPU_PERCENT, CPU_SHARE):
        dead[name] = zero[name] & busy[FLOPS]
    names = [name for name, nodes in dead.items() if nodes.any()]
    for name in names:
        averages.pop(name, None)
        if name in series:
            series[name] = _blanked(series[name], dead[name])
    evidence = [f"{name} is exactly zero throughout on a busy node" for name in names]
    return structs.replace(recording, series=series, averages=averages), evidence


def _node_means(recording: Recording) -> dict[str, Floats]:
    return {name: present_mean(one.values, 1) for name, one in recording.series.items() if name in _JUDGED}


def _blanked(series: Series, rows: NDArray[np.bool_]) -> Series:
    return structs.replace(series, values=np.where(rows[:, None], np.nan, series.values))
