"""The features of every job of a source, streamed to a file."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from perfcast.core.batch import Failure
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath, check_writable, replacing
from perfcast.core.values import Progress
from perfcast.jobs.features.cache import opened_cache
from perfcast.jobs.features.statistics import COUNTS, METRICS, STATISTICS, NodeFeatures, node_features
from perfcast.jobs.features.writers import Rows, writer_for
from perfcast.jobs.job import UNKNOWN, Floats, Job, quotient
from perfcast.jobs.readers.labels import Labels
from perfcast.jobs.scan import Scan, pool_of
from perfcast.jobs.source import Source

_ROWS_AT_ONCE = {".csv": 256}
_ROWS_IN_A_GROUP = 32_768


class FeatureTable(Struct, frozen=True):
    """What `write_features` wrote. `coverage` is the share of samples with both flops and bandwidth."""

    source: str
    output: str
    reference: bool
    updated: bool
    """The output was there already, from a run with the same source and filters."""
    job_count: int
    row_count: int
    reused_job_count: int
    labelled_job_count: int
    coverage: float | None
    notices: tuple[str, ...]
    failures: tuple[Failure, ...]


def write_features(
    source: Source | StrPath,
    output: StrPath,
    *,
    reference: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    strict: bool = False,
    progress: Progress | None = None,
) -> FeatureTable:
    """Write a row for each job and node to a .csv, .parquet or .h5 file, and return what was written.

    Run again, it reads only the jobs that are new or changed, and updates the file. `overwrite` replaces any
    file, and reads every job.
    """
    writer = writer_for(output)
    check_writable(output, overwrite=True)
    scan: Scan[NodeFeatures] = Scan(source, pool_of(workers, scheduler), strict, progress)
    inputs = (scan.source.path, scan.source.labels, scan.source.clusters)
    if any(one is not None and Path(one).resolve() == Path(output).resolve() for one in inputs):
        raise InputError(f"{output}: this is one of the inputs. Choose another name for the output.")
    name = str(scan.source)
    settings = repr((str(Path(name).resolve()) if Path(name).exists() else name, reference, scan.selection))
    at_once = _ROWS_AT_ONCE.get(Path(output).suffix.lower(), _ROWS_IN_A_GROUP)
    tally = _Tally(scan.labels, reference)
    with opened_cache(output, settings, name.rstrip(os.sep)) as cache:
        updated = not overwrite and cache.wrote_output()
        with replacing(output, overwrite=overwrite or updated) as partial_file, writer(partial_file) as write:
            cache.begin(afresh=overwrite)
            work = partial(node_features, reference=reference)
            found = scan.results(work, METRICS, recall=cache.recall, ignored=[output], repeats=reference)
            for entry, job, features in found:
                cache.keep(entry, job, features)
                if tally.add(scan.labels.applied_to(job), features) >= at_once:
                    write(tally.take_rows())
            if tally.waiting_rows:
                write(tally.take_rows())
        cache.note_output()
    return FeatureTable(
        name,
        os.fspath(output),
        reference,
        updated,
        tally.jobs,
        tally.rows,
        cache.recalled,
        tally.labelled,
        tally.covered / tally.samples if tally.samples else None,
        tally.notices(),
        tuple(scan.failures),
    )


class _Tally:
    """Gathers jobs into rows, and counts them."""

    def __init__(self, labels: Labels, reference: bool) -> None:
        self._labels, self._reference = labels, reference
        self._waiting: list[tuple[Job, NodeFeatures]] = []
        self._ids_labelled_alone: set[int | str] = set()
        self.waiting_rows = self.jobs = self.rows = self.labelled = self._ambiguous = self._sharing = 0
        self.samples = self.covered = 0.0

    def add(self, job: Job, features: NodeFeatures) -> int:
        """Return how many rows are waiting."""
        self._waiting.append((job, features))
        self.jobs += 1
        self.labelled += len(job.applications) == 1
        self._ambiguous += len(job.applications) > 1
        if self._labels.is_by_id_alone(job):
            self._sharing += job.job_id in self._ids_labelled_alone
            self._ids_labelled_alone.add(job.job_id)
        self.waiting_rows += len(features.node_numbers)
        return self.waiting_rows

    def take_rows(self) -> Rows:
        waiting, self._waiting, self.waiting_rows = self._waiting, [], 0
        jobs = [job for job, _ in waiting]
        sizes = [len(features.node_numbers) for _, features in waiting]

        def repeated(values: Sequence[Any]) -> list[Any]:
            return [value for value, size in zip(values, sizes, strict=True) for _ in range(size)]

        values = np.concatenate([features.values for _, features in waiting])
        statistics, counts = values[:, : len(STATISTICS)], values[:, len(STATISTICS) :]
        covered: Floats = counts[:, 1:3].min(1)
        self.rows += len(values)
        self.samples += float(counts[:, 0].sum())
        self.covered += float(covered.sum())
        before = {
            "job_id": repeated([str(job.job_id) for job in jobs]),
            "node_num": [number for _, features in waiting for number in features.node_numbers],
        }
        if self._reference:
            return Rows(before, statistics, {"label": repeated([self._verbatim(job) for job in jobs])})
        hosts = [one.hosts or [None] * len(one.node_numbers) for _, one in waiting]
        after = {
            "label": repeated(
                [job.applications[0] if len(job.applications) == 1 else UNKNOWN for job in jobs]
            ),
            "tags": repeated([";".join(job.applications) for job in jobs]),
            "cluster": repeated([job.cluster for job in jobs]),
            "start_time": repeated([job.start_time for job in jobs]),
            "hostname": [host for some in hosts for host in some],
            **dict(zip(COUNTS, counts.astype(np.int64).T.tolist(), strict=True)),
            "coverage": np.nan_to_num(quotient(covered, counts[:, 0])).tolist(),
        }
        return Rows(before, statistics, after)

    def _verbatim(self, job: Job) -> str | None:
        label = self._labels.verbatim(job)
        return ",".join(job.applications) or UNKNOWN if label == UNKNOWN else label

    def notices(self) -> tuple[str, ...]:
        notices = []
        if self._ambiguous and not self._reference:
            notices.append(
                f"Jobs with several applications: {self._ambiguous:,}. Their label is Unknown; see 'tags'."
            )
        if self._sharing:
            notices.append(
                f"Jobs that got the label of another with the same id: {self._sharing:,}. "
                "Add a column 'start_time' to the labels to tell them apart."
            )
        return tuple(notices)
