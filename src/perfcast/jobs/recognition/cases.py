"""Labelled jobs, and the splits that keep each job on one side."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec import Struct

from perfcast.core.errors import InputError
from perfcast.core.numerals import parse_number
from perfcast.jobs.job import Job, JobId
from perfcast.jobs.readers.columns import our_names
from perfcast.jobs.recognition.profiles import Profile, profile_of
from perfcast.jobs.scan import Scan

FOLDS, _RANGES = 5, 3
_MOST_SINGLE_VALUES = 10


class Case(Struct, frozen=True):
    """A job with one application. `setting` is its value in the column that is held out."""

    mark: int
    profile: Profile
    label: str
    setting: str | None
    key: tuple[str | None, JobId, int | None]


class Cases(Struct, frozen=True):
    """The labelled jobs of a source, and how many others there were."""

    cases: tuple[Case, ...]
    unlabelled_count: int
    ambiguous_count: int


def job_mark(job: Job, profile: Profile) -> int:
    """Return a hash of a job. Without a start its id may be a row number, so its profile counts too."""
    content = b"" if job.start_time is not None else profile.logs.round(3).tobytes()
    digest = hashlib.sha256(repr(job.key).encode() + content).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def read_cases(
    scan: Scan[Profile], metrics: Sequence[str], ignore: Sequence[str], hold_out: str | None
) -> Cases:
    """Return the jobs that have one application. The held-out column is never a feature."""
    column = None if hold_out is None else next(iter(our_names([hold_out])))
    chosen, ignored = [*our_names(metrics)], [*our_names(ignore), *filter(None, [column])]
    cases, counts = [], Counter[int]()
    known_columns: set[str] = set()
    for _, job, profile in scan.results(partial(profile_of, chosen=chosen, ignored=ignored), None):
        job = scan.labels.applied_to(job)
        counts[min(len(job.applications), 2)] += 1
        if len(job.applications) == 1:
            own = {"cluster": job.cluster, "user": job.user, "project": job.project, "num_nodes": job.nodes}
            own |= {"start_time": job.start_time, "num_acc": job.gpus, "num_hwthreads": job.hardware_threads}
            settings = {name: str(value) for name, value in own.items() if value is not None} | {
                **job.settings
            }
            known_columns.update(settings)
            cases.append(
                Case(
                    job_mark(job, profile), profile, job.applications[0], settings.get(column or ""), job.key
                )
            )
    if not cases:
        raise InputError(f"{scan.source}: no job has one application as its label. Give them with --labels.")
    found = {metric for case in cases for metric in case.profile.metrics}
    if missing := [name for name in chosen if name not in found]:
        raise InputError(f"{scan.source}: no labelled job has the metric {missing[0]!r}. Check --metric.")
    if column and (lacking := sum(case.setting is None for case in cases)):
        raise InputError(
            f"{scan.source}: {lacking:,} of {len(cases):,} jobs have no single value of {hold_out!r}. "
            f"Add it to the labels, or hold out one of {', '.join(sorted(known_columns)[:30])}."
        )
    return Cases(tuple(cases), counts[0], counts[2])


def split(cases: Sequence[Case], hold_out: str | None, folds: int | None) -> dict[str, list[int]]:
    """Return the cases of each fold, by its name. Copies of a job are in the same one."""
    if folds is not None and folds < 2:
        raise InputError(f"{folds} folds cannot be used. Give two or more.")
    names = _by_job(cases, folds or FOLDS) if hold_out is None else _by_setting(cases, hold_out, folds)
    first: dict[int, str] = {}
    found: dict[str, list[int]] = {name: [] for name in names.values()}
    for at, case in enumerate(cases):
        found[first.setdefault(case.mark, names[at])].append(at)
    return {name: members for name, members in found.items() if members}


def _by_job(cases: Sequence[Case], folds: int) -> dict[int, str]:
    """Deals each application's jobs round the folds. The parts of a job, from several files, go together."""
    order = sorted(np.random.default_rng(0).permutation(len(cases)).tolist(), key=lambda at: cases[at].label)
    turns: dict[object, int] = {}
    dealt = {at: turns.setdefault((cases[at].key, cases[at].label), len(turns)) for at in order}
    return {at: f"fold {turn % folds + 1}" for at, turn in dealt.items()}


def _by_setting(cases: Sequence[Case], hold_out: str, folds: int | None) -> dict[int, str]:
    """Few values are held out one by one. Many numbers go in ranges, since neighbours are near copies."""
    texts = {case.setting or "" for case in cases}
    numbers = {text: parse_number(text, "," if "," in text else ".") for text in texts}
    is_numeric = all(number is not None and not np.isnan(number) for number in numbers.values())
    keys = {text: (numbers[text] or 0.0, "") if is_numeric else (0.0, text) for text in texts}
    spelt = {keys[text]: text for text in sorted(texts)}
    values = sorted(spelt)
    if len(values) < 2:
        raise InputError(f"every job has the same {hold_out!r}. Hold out a column that varies.")
    count = folds or (len(values) if len(values) <= _MOST_SINGLE_VALUES else _RANGES if is_numeric else FOLDS)
    names: dict[tuple[float, str], str] = {}
    for part in np.array_split(np.arange(len(values)), min(count, len(values))):
        ends = dict.fromkeys(spelt[values[at]] for at in (part[0], part[-1]))
        names |= dict.fromkeys((values[at] for at in part), f"{hold_out} {' to '.join(ends)}")
    order = sorted(range(len(cases)), key=lambda at: keys[cases[at].setting or ""])
    return {at: names[keys[cases[at].setting or ""]] for at in order}
