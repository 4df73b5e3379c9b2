"""Jobs in a table: a row for each sample of each node, or one row of averages for each job."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.jobs import job as known
from perfcast.jobs.job import DURATION, Counts, Floats, Job, Recording, Series, job_id
from perfcast.jobs.readers.cockpit_archive import cluster_named
from perfcast.jobs.readers.cockpit_clusters import Cluster
from perfcast.jobs.readers.columns import PEAKS, Arrangement, first_positive, hardware_in, our_names
from perfcast.jobs.readers.entry import Entry, Loaded, Unreadable
from perfcast.jobs.readers.frames import job_named
from perfcast.jobs.readers.labels import parse_tags
from perfcast.jobs.readers.sheets import headings, moments_s, read_sheet

_OF_A_SAMPLE = ("node_num", "hostname", "time", "sample", "metric")
_AMOUNTS = (DURATION, "walltime", "num_nodes", "num_hwthreads", "num_acc", "requested_memory_gb")
_WORDS = ("job_id", "cluster", "subcluster", "partition", "user", "project", "job_name", "job_state", "label")
_NOT_METRICS = frozenset((*_OF_A_SAMPLE, *_AMOUNTS, *_WORDS, "start_time", "shared", "fold", "id", "index"))
_ALWAYS_METRICS = frozenset(
    (known.FLOPS, known.BANDWIDTH, known.INTENSITY, known.PERFORMANCE, known.MEMORY, known.LOAD)
) | {known.CPU_PERCENT, known.CPU_SHARE, known.GPU_PERCENT, DURATION, "value", *PEAKS}
_NOT_SHARED = ("", "0", "no", "false", "none")


def table_entries(path: StrPath, clusters: tuple[Cluster, ...]) -> Iterator[tuple[Entry, float]]:
    """Yield each job, with the share of the table that has been passed."""
    table = _JobTable(path, clusters)
    for done, (key, rows) in enumerate(table.jobs.items(), 1):
        name = f"{path}, job {' '.join(str(part) for part in key if part is not None)}"
        try:
            entry: Entry = Loaded(name, table.recording(Job(*key), rows, name))
        except InputError as error:
            entry = Unreadable(name, str(error))
        yield entry, done / len(table.jobs)


class _JobTable:
    def __init__(self, path: StrPath, clusters: tuple[Cluster, ...]) -> None:
        self._sheet = sheet = read_sheet(path)
        self._clusters = clusters
        candidates = [name for name in sheet.names if name not in _NOT_METRICS or name in _AMOUNTS]
        self._numbers = {name: found for name in candidates if (found := sheet.numbers(name)) is not None}
        self.jobs = self._rows_by_job(Path(path).name)
        self._times = next((moments_s(sheet, n) for n in ("time", "sample") if n in sheet.names), None)
        self._nodes = next((sheet.text(n) for n in ("node_num", "hostname") if n in sheet.names), None)
        self._metric_names = sheet.text("metric") if {"metric", "value"} <= sheet.names.keys() else None
        self._are_averages = len(self.jobs) == len(sheet) and self._nodes is None and self._times is None
        steady = {name for name, column in self._numbers.items() if self._is_steady(column)}
        # A number that never changes within a job, such as a thread count, is a setting and not a metric.
        settings = set() if len(self.jobs) == len(sheet) else steady - _ALWAYS_METRICS
        self._metrics = [n for n in self._numbers if n not in settings | _NOT_METRICS or n == DURATION]
        self._texts = {
            name: sheet.text(name)
            for name in sheet.names
            if name not in _OF_A_SAMPLE and (name in steady or name not in self._numbers)
        }
        if not set(self._metrics) - {DURATION}:
            raise InputError(f"{path}: none of its columns ({headings(sheet)}) is a metric. Add one.")

    def _rows_by_job(self, file_name: str) -> dict[tuple[str | None, int | str, int | None], Counts]:
        sheet, count = self._sheet, len(self._sheet)
        if "job_id" not in sheet.names:
            if any(name in sheet.names for name in _OF_A_SAMPLE):
                return {job_named(file_name).key: np.arange(count)}
            return {(None, row + 1, None): np.array([row]) for row in range(count)}
        clusters: Sequence[str] = sheet.text("cluster") if "cluster" in sheet.names else [""] * count
        starts = moments_s(sheet, "start_time") if "start_time" in sheet.names else np.full(count, np.nan)
        starts = np.where(np.abs(starts) < 2**53, starts, -1)
        spelt = defaultdict(list)
        for row, key in enumerate(zip(clusters, sheet.text("job_id"), starts.tolist(), strict=True)):
            spelt[key].append(row)
        jobs: dict[tuple[str | None, int | str, int | None], list[int]] = defaultdict(list)
        for (cluster, number, start), rows in spelt.items():
            if not number:
                raise InputError(f"{sheet.where(rows[0])}: it has no job id. Add one, or delete the row.")
            jobs[cluster or None, job_id(number), int(start) if start >= 0 else None] += rows
        return {key: np.array(rows) for key, rows in jobs.items()}

    def _is_steady(self, column: Floats) -> bool:
        if len(self.jobs) == len(column):
            return True
        return all((column[rows] == column[rows[0]]).all() for rows in self.jobs.values())

    def recording(self, job: Job, rows: Counts, where: str) -> Recording:
        """Return the job in `rows`."""
        settings = {name: text for name, cells in self._texts.items() if (text := cells[rows[0]])}
        columns = {name: column[rows] for name, column in self._numbers.items()}
        duration_s, limit_s, nodes, threads, gpus, memory = (first_positive(columns.get(n)) for n in _AMOUNTS)
        numbers, hosts, places = self._nodes_of(rows)
        series = self._series(rows, columns, places, len(numbers), duration_s, where)
        spans_s = [one.values.shape[1] * one.step_s for one in series.values() if one.step_s]
        job = structs.replace(
            job,
            user=settings.get("user"),
            project=settings.get("project"),
            name=settings.get("job_name"),
            state=settings.get("job_state", "").lower() or None,
            duration_s=duration_s if DURATION in columns else max(spans_s, default=None),
            time_limit_s=limit_s,
            nodes=max(_whole(nodes) or 1, len(numbers)),
            hardware_threads=_whole(threads),
            gpus=_whole(gpus) or (0 if "num_acc" in columns else None),
            requested_memory_gb=memory,
            shared=settings.get("shared", "").lower() not in _NOT_SHARED,
            applications=parse_tags(settings.get("label", "")),
            settings=settings,
        )
        cluster = cluster_named(job.cluster, self._clusters)
        hardware, doubted = cluster.hardware(settings.get("subcluster"), hosts[0] if hosts else None)
        hardware = hardware if hardware.name else hardware_in(columns)
        if self._are_averages:
            averages = {name: float(one.values[0, 0]) for name, one in series.items()}
            averages = {name: value for name, value in averages.items() if not math.isnan(value)}
            return Recording(job, hardware, averages=averages, hardware_doubted=doubted)
        return Recording(job, hardware, numbers, hosts, series, hardware_doubted=doubted)

    def _nodes_of(self, rows: Counts) -> tuple[tuple[int, ...], tuple[str, ...], Counts]:
        """Return the nodes' numbers and names, and the place of each row's node among them."""
        if self._nodes is None:
            return (0,), (), np.zeros(len(rows), np.intp)
        cells = [self._nodes[row] for row in rows.tolist()]
        if "" in cells:
            raise InputError(f"{self._sheet.where(rows[cells.index('')])}: it names no node. Add one.")
        ids = {cell: job_id(cell.replace(",", ".") if cell.endswith(",0") else cell) for cell in set(cells)}
        if all(isinstance(one, int) for one in ids.values()):
            numbers, places = np.unique([ids[cell] for cell in cells], return_inverse=True)
            return tuple(numbers.tolist()), (), places
        ranks = {host: rank for rank, host in enumerate(sorted(ids))}
        return tuple(ranks.values()), tuple(ranks), np.array([ranks[cell] for cell in cells])

    def _series(
        self,
        rows: Counts,
        columns: dict[str, Floats],
        places: Counts,
        node_count: int,
        duration_s: float | None,
        where: str,
    ) -> dict[str, Series]:
        def arranged(chosen: Counts | slice, named: dict[str, Floats]) -> dict[str, Series]:
            times = None if self._times is None else self._times[rows[chosen]]
            layout = Arrangement(places[chosen], node_count, where, times)
            step_s = layout.step if "time" in self._sheet.names else None
            step_s = step_s or (duration_s / layout.width if duration_s else None)
            return {name: layout.series(column[chosen], step_s) for name, column in named.items()}

        if self._metric_names is None or "value" not in columns:
            return arranged(slice(None), {name: columns[name] for name in self._metrics})
        by_metric = defaultdict(list)
        for at, row in enumerate(rows.tolist()):
            by_metric[self._metric_names[row]].append(at)
        series: dict[str, Series] = {}
        for ours, theirs in our_names(filter(None, by_metric)).items():
            series |= arranged(np.array(by_metric[theirs]), {ours: columns["value"]})
        return series


def _whole(amount: float | None) -> int | None:
    return int(amount) if amount and 1 <= amount < 1e12 else None
