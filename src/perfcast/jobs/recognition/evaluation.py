"""Testing recognition on jobs, settings and applications that it was not trained on."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct

from perfcast.core.batch import Failure
from perfcast.core.errors import InputError
from perfcast.core.files import StrPath
from perfcast.core.units import plural
from perfcast.core.values import Progress
from perfcast.jobs.job import UNKNOWN
from perfcast.jobs.recognition import scores
from perfcast.jobs.recognition.cases import Case, Cases, read_cases, split
from perfcast.jobs.recognition.classification import LEAST_CONFIDENCE, check_confidence
from perfcast.jobs.recognition.fitting import fit_cases
from perfcast.jobs.recognition.model import Recognizer
from perfcast.jobs.recognition.profiles import Profile, feature_rows
from perfcast.jobs.recognition.scores import ApplicationScore, Confusion, Trial, share
from perfcast.jobs.recognition.storage import load_recognizer
from perfcast.jobs.scan import Scan, pool_of
from perfcast.jobs.source import Source

_ROUNDS = 5
_MOST_IN_A_ROUND = 1000


class Fold(Struct, frozen=True):
    """The jobs that were held out together."""

    name: str
    job_count: int
    accuracy: float


class Recognition(Struct, frozen=True):
    """How well held-out jobs were recognised. `macro_f1` and `accuracy` take the nearest application."""

    source: str
    hold_out: str | None
    job_count: int
    macro_f1: float
    accuracy: float
    least_confidence: float
    answered_share: float
    answered_accuracy: float | None
    """Of the answers that were not `Unknown`."""
    unknown_auroc: float | None
    unknown_rejected_share: float | None
    """Of the jobs of applications that were hidden from training."""
    folds: tuple[Fold, ...]
    applications: tuple[ApplicationScore, ...]
    confusion: tuple[Confusion, ...]
    notices: tuple[str, ...]
    failures: tuple[Failure, ...]


def evaluate(
    source: Source | StrPath,
    *,
    hold_out: str | None = None,
    folds: int | None = None,
    model: StrPath | None = None,
    metrics: Sequence[str] = (),
    ignore: Sequence[str] = (),
    least_confidence: float = LEAST_CONFIDENCE,
    workers: int | None = None,
    scheduler: str | None = None,
    strict: bool = False,
    progress: Progress | None = None,
) -> Recognition:
    """Return how well the labelled jobs are recognised when held out, by job or by a column's values.

    With `model`, that file is tested instead, on the jobs that it was not trained on.
    """
    check_confidence(least_confidence)
    if model is not None and (hold_out or folds or metrics or ignore):
        raise InputError("--model is tested as it is. Leave out --hold-out, --folds, --metric and --ignore.")
    stored = None if model is None else load_recognizer(model)
    scan: Scan[Profile] = Scan(source, pool_of(workers, scheduler), strict, half_of(progress, 0))
    found = read_cases(scan, metrics, ignore, hold_out)
    if stored is None:
        return cross_validate(scan, found, hold_out, folds, least_confidence, half_of(progress, 1))
    marks = set(stored[1].tolist())
    if not (new := [case for case in found.cases if case.mark not in marks]):
        raise InputError(f"{scan.source}: {model} was trained on all these jobs. Give others, or no --model.")
    trials, old = _trials(stored[0], new), len(found.cases) - len(new)
    notices = [f"Left out, since the model was trained on them: {plural(old, 'job')}."] * (old > 0)
    return _result(scan, found, None, {"new jobs": trials}, trials, least_confidence, notices)


def half_of(progress: Progress | None, which: int) -> Progress | None:
    """Return the progress of the first (0) or the second (1) half of the work."""
    return (lambda done: progress((which + done) / 2)) if progress else None


def cross_validate(
    scan: Scan[Profile],
    found: Cases,
    hold_out: str | None,
    folds: int | None,
    least_confidence: float,
    progress: Progress | None,
) -> Recognition:
    """Test each fold on the others; then again in five rounds, each hiding every fifth application."""
    cases, names = found.cases, sorted({case.label for case in found.cases})
    tested: dict[str, list[Trial]] = {}
    with_hidden: list[Trial] = []

    def fitted(members: Collection[int], hidden: Collection[str]) -> Recognizer:
        rest = [at for at, case in enumerate(cases) if at not in members and case.label not in hidden]
        return fit_cases(cases, rest, parts if hold_out else None)

    try:
        parts = split(cases, hold_out, folds)
    except InputError as error:
        raise InputError(f"{scan.source}: {error}") from None
    for done, (name, members) in enumerate(parts.items()):
        test = [cases[at] for at in members]
        try:
            tested[name] = _trials(fitted(set(members), ()), test)
        except InputError as error:
            raise InputError(f"{scan.source}, without {name}: {error}") from None
        for turn in range(min(_ROUNDS, len(names))):
            with suppress(InputError):  # too few applications are left
                model = fitted(set(members), names[turn::_ROUNDS])
                with_hidden += _trials(model, test[:: -(-len(test) // _MOST_IN_A_ROUND)])
            if progress:
                progress((done + (turn + 1) / _ROUNDS) / len(parts))
    notices = ["Jobs were held out at random, and reruns flatter that. Also try --hold-out."] * (
        hold_out is None
    )
    return _result(scan, found, hold_out, tested, with_hidden, least_confidence, notices)


def _trials(model: Recognizer, cases: Sequence[Case]) -> list[Trial]:
    trials = []
    for case in cases:
        match = model.match(feature_rows([case.profile], model.metrics)[0])
        nearest = UNKNOWN if match.application is None else model.applications[match.application]
        trials.append(Trial(case.label, nearest, match.confidence, case.label in model.applications))
    return trials


def _result(
    scan: Scan[Profile],
    found: Cases,
    hold_out: str | None,
    tested: dict[str, list[Trial]],
    with_hidden: Sequence[Trial],
    least_confidence: float,
    notices: list[str],
) -> Recognition:
    def right(some: Sequence[Trial]) -> float | None:
        return share([one.label == one.nearest for one in some])

    trials = [one for some in tested.values() for one in some]
    answered = [one for one in trials if one.confidence >= least_confidence]
    applications = scores.application_scores(trials)
    counts = {
        "Left out for want of a label": found.unlabelled_count,
        "Left out for having several applications": found.ambiguous_count,
        "Counted as wrong, since no training job had their application": sum(not one.seen for one in trials),
    }
    return Recognition(
        str(scan.source),
        hold_out,
        len(trials),
        sum(one.f1 for one in applications) / len(applications),
        right(trials) or 0.0,
        least_confidence,
        len(answered) / len(trials),
        right(answered),
        scores.auroc(with_hidden),
        share([one.confidence < least_confidence for one in with_hidden if not one.seen]),
        tuple(Fold(name, len(some), right(some) or 0.0) for name, some in sorted(tested.items())),
        applications,
        scores.confusions(trials, least_confidence),
        (*notices, *(f"{text}: {plural(count, 'job')}." for text, count in counts.items() if count)),
        tuple(scan.failures),
    )
