"""Learning a recogniser from labelled profiles."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.jobs.job import Counts, Floats, present_mean
from perfcast.jobs.recognition.cases import Case
from perfcast.jobs.recognition.model import Recognizer, score
from perfcast.jobs.recognition.profiles import MOST_METRICS, PERCENTILES, feature_rows

KEPT_PER_APPLICATION = 128
_COMMON = 0.9
"""A metric is used if it is in this share of the jobs: its absence must not become a clue."""
_SHARPNESS = 8
_MOST_COLUMNS = 256
_CALIBRATING_JOBS = 400
_HIDDEN_MATES = 0.25
"""Archives are full of reruns. A new job is imitated by hiding this share of its nearest mates."""


def fit_cases(
    cases: Sequence[Case], used: Sequence[int], parts: Mapping[str, Sequence[int]] | None
) -> Recognizer:
    """Return a recogniser of the `used` cases. `parts` groups the cases by the setting that they ran with.

    Raises InputError if they are too few to learn from.
    """
    profiles, labels = [cases[at].profile for at in used], [cases[at].label for at in used]
    settings = np.zeros(len(cases), np.intp)
    for setting, members in enumerate((parts or {}).values()):
        settings[list(members)] = setting
    counts = Counter(labels)
    if len(counts) < 2 or max(counts.values()) < 2:
        raise InputError("learning needs two applications, and two jobs of one. Label more jobs.")
    applications = tuple(sorted(counts))
    places = {name: at for at, name in enumerate(applications)}
    classes = np.array([places[label] for label in labels])
    order = np.random.default_rng(0).permutation(len(labels))
    kept = np.concatenate(
        [np.sort(order[classes[order] == at][:KEPT_PER_APPLICATION]) for at in places.values()]
    )
    having = Counter(metric for at in kept for metric in profiles[at].metrics).most_common(MOST_METRICS)
    metrics = tuple(sorted(metric for metric, count in having if count >= _COMMON * having[0][1]))
    rows, classes = feature_rows([profiles[at] for at in kept], metrics), classes[kept]
    starts = np.searchsorted(classes, np.arange(len(applications)))
    scales, weights = _scales_and_weights(np.split(rows, starts[1:]))
    by_ratio = rows.reshape(len(rows), rows.shape[1] // len(PERCENTILES), len(PERCENTILES))
    if not (by_ratio[..., 0] < by_ratio[..., -1]).any():  # averages, whose percentiles are all the same
        weights.reshape(-1, len(PERCENTILES))[:, np.array(PERCENTILES) != 50] = 0
    columns = np.sort(np.argsort(-weights, kind="stable")[: min(_MOST_COLUMNS, np.count_nonzero(weights))])
    if not len(columns):
        raise InputError(
            "no ratio of its metrics differs between the applications. Give two metrics or more."
        )
    model = Recognizer(
        applications,
        metrics,
        columns,
        scales[columns].astype(np.float32),
        (weights[columns] / weights[columns].sum()).astype(np.float32),
        np.empty((0, 0), np.float32),
        starts,
    )
    return _calibrated(structs.replace(model, known=model.scaled(rows)), classes, settings[list(used)][kept])


def _scales_and_weights(groups: Sequence[Floats]) -> tuple[Floats, Floats]:
    """Return each feature's spread within an application, and a weight that is high if it is small beside the
    spread between them. Ratios that follow the thread count or the clock drop out that way."""
    means = np.array([present_mean(group, 0) for group in groups])
    spreads = [
        present_mean((group - mean) ** 2, 0) * len(group) / (len(group) - 1)
        for group, mean in zip(groups, means, strict=True)
        if len(group) > 1
    ]
    within = np.nan_to_num(present_mean(np.array(spreads), 0))
    between = np.nan_to_num(present_mean((means - present_mean(means, 0)) ** 2, 0))
    weights = np.where(between > 1e-10, (between / (between + within + 1e-6)) ** _SHARPNESS, 0.0)
    return np.sqrt(within + 0.01 * between + 1e-4), weights


def _calibrated(model: Recognizer, classes: Counts, settings: Counts) -> Recognizer:
    """Each job is scored as a new job of its application, and as if its application had never been seen.

    If applications ran with several settings, those with its own are hidden, so that it is new in that too.
    """
    places = {(one, setting) for one, setting in zip(classes.tolist(), settings.tolist(), strict=True)}
    by_setting = len(places) > len(model.applications)
    scores, outcomes = [], []
    for row in np.unique(np.linspace(0, len(classes) - 1, _CALIBRATING_JOBS).astype(np.intp)):
        distances, mates = model.distances(model.known[row]), np.flatnonzero(classes == classes[row])
        reruns = mates[np.argsort(distances[mates])[: 1 + int(_HIDDEN_MATES * (len(mates) - 1))]]
        distances[settings == settings[row] if by_setting else reruns] = np.inf
        nearest = model.by_application(distances)
        own, others = float(nearest[classes[row]]), np.sort(np.delete(nearest, classes[row])).tolist()
        if own < np.inf and others[0] < np.inf:
            scores += [score(others[0], others[:2][-1]), score(*sorted([own, *others[:2]])[:2])]
            outcomes += [False, own < others[0]]
    slope, offset = _logistic(np.array(scores), np.array(outcomes, bool))
    return structs.replace(model, slope=slope, offset=offset)


def _logistic(scores: Floats, right: NDArray[np.bool_]) -> tuple[float, float]:
    """Return Platt's curve, whose softened targets keep a few clean cases from giving certainty."""
    if not right.any():
        return 1.0, -float(scores.max(initial=0.0))
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))
    design, line = np.column_stack((scores - scores.mean(), np.ones(len(scores)))), np.zeros(2)
    for _ in range(50):
        chances = 0.5 + 0.5 * np.tanh(design @ line / 2)
        curvature = (design.T * (chances * (1 - chances))) @ design + 1e-3 * np.eye(2)
        line += np.linalg.solve(curvature, design.T @ (targets - chances)).clip(-1, 1)
    slope = max(float(line[0]), 0.01)
    return slope, float(line[1] - slope * scores.mean())
