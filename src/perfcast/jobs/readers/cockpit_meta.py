"""ClusterCockpit's meta.json, in its current and older forms."""

import math
import re
from typing import Any

from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.jobs.job import Job, Recording, job_id
from perfcast.jobs.readers.cockpit_clusters import Cluster
from perfcast.jobs.readers.cockpit_units import Unit, scale

LIMIT_BYTES = 64_000_000
WHAT = "a ClusterCockpit meta.json"
_MEMORY_REQUEST = re.compile(r"TRES=\S*?\bmem=(\d{1,15}(?:\.\d{1,9})?)([KMGT])")
_MOST = 10**12


class Resource(Struct):
    """A host, and the job's own part of it."""

    hostname: str = ""
    hwthreads: list[int] | None = None
    accelerators: list[str | int] | None = None


class Statistic(Struct):
    """One metric over the whole job, per node."""

    unit: Unit = None
    avg: float | None = None
    max: float | None = None


class Tag(Struct):
    """Applications have the type `app`."""

    type: str = ""
    name: str = ""


class Meta(Struct, rename="camel"):
    """The fields that we use. The database's rows are turned into this too."""

    job_id: int | str
    cluster: str | None = None
    start_time: int | None = None
    sub_cluster: str | None = None
    partition: str | None = None
    user: str | None = None
    project: str | None = None
    job_state: str | None = None
    duration: float | None = None
    walltime: float | None = None
    num_nodes: int | None = None
    num_hwthreads: int | None = None
    num_acc: int | None = None
    shared: str | None = None
    exclusive: int | bool | None = None
    resources: list[Resource] | None = None
    statistics: dict[str, Statistic | list[Any] | None] | None = None
    tags: list[Tag] | None = None
    meta_data: dict[str, Any] | None = None


def _count(value: int | None) -> int | None:
    return value if value and 0 < value < _MOST else None


def _seconds(value: float | None) -> float | None:
    return value if value is not None and 0 <= value < _MOST else None


def job_of(meta: Meta) -> Job:
    """Return what the scheduler knew."""
    resources, notes = meta.resources or [], meta.meta_data or {}
    request = _MEMORY_REQUEST.search(str(notes.get("slurmInfo", ""))[:20_000])
    settings = {"subcluster": meta.sub_cluster, "partition": meta.partition}
    return Job(
        meta.cluster,
        job_id(meta.job_id),
        meta.start_time if meta.start_time is None or abs(meta.start_time) < 2**62 else None,
        meta.user,
        meta.project,
        str(notes["jobName"]) if notes.get("jobName") else None,
        meta.job_state,
        _seconds(meta.duration),
        _seconds(meta.walltime) or None,
        _count(meta.num_nodes) or len(resources) or 1,
        _count(meta.num_hwthreads) or sum(len(one.hwthreads or ()) for one in resources) or None,
        _count(meta.num_acc) or sum(len(one.accelerators or ()) for one in resources),
        float(request[1]) * 1024.0 ** ("KMGT".index(request[2]) + 1) / 1e9 if request else None,
        meta.shared.lower() != "none" if meta.shared else meta.exclusive in (0, 2),
        tuple(sorted({tag.name.strip() for tag in meta.tags or () if tag.type == "app"} - {""})),
        {name: value for name, value in settings.items() if value},
    )


def summary_of(meta: Meta, job: Job, cluster: Cluster, where: str) -> Recording:
    """Return the job with its averages, and without series."""
    hosts = tuple(sorted({one.hostname for one in meta.resources or () if one.hostname}))
    hardware, doubted = cluster.hardware(meta.sub_cluster, hosts[0] if hosts else None)
    averages, maxima = {}, {}
    for name, one in (meta.statistics or {}).items():
        if isinstance(one, Statistic):
            try:
                factor = scale(one.unit or cluster.units.get(name))
            except ValueError as error:
                raise InputError(f"{where}: in {name!r}, {error}. Correct it.") from None
            if one.avg is not None and not math.isnan(one.avg):
                averages[name] = one.avg * factor
            if one.max is not None and not math.isnan(one.max):
                maxima[name] = one.max * factor
    numbers = tuple(range(len(hosts)))
    return Recording(job, hardware, numbers, hosts, {}, averages, maxima, hardware_doubted=doubted)
