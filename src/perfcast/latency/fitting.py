"""From recordings to a cost model, with an honest estimate of its error."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, structs

from perfcast.core.values import Roofline
from perfcast.latency.anchoring import SHORT_RUN_S, fit_anchor, reconciled
from perfcast.latency.cost_model import ANY_KIND, Anchor, CostModel, KindModel
from perfcast.latency.interval import Uncertainty, mixed_spread
from perfcast.latency.recording import Recording, steadied, usual_reference_s
from perfcast.latency.terms import Description, Surroundings, describe
from perfcast.learn.linear import Floats, fit_rates, single_threaded
from perfcast.learn.scores import Scores, score
from perfcast.learn.trees import Boosting, Forest, fit_forest

_LEAST_SAMPLES = 4
_SAMPLES_PER_TERM = 3
# With fewer kernels, trees learn the quirks of single networks and do worse than the linear model alone.
_LEAST_FOR_TREES = 25_000
_BOOSTING = Boosting(trees=80, learning_rate=0.25, linear_past=0.04, least_rows=50, penalty=10.0)
_HELD_OUT_EVERY = 4
_LEAST_HELD_OUT = 8
# Shorter kernels are mostly the profiler's own work, and are weighted as if they took this long.
_SHORT_S = 2e-5
_STEADY = 1.06
# Real networks differ from generated ones, and one sitting from the next, by about this much.
_UNEXPLAINED = 0.07
_UNVALIDATED_FLOOR = 0.4
_UNVALIDATED_MULTIPLE = 3.0
# With few samples only these terms are fitted, the earlier first.
_CORE_TERMS = (
    "macs",
    "input_macs",
    "written",
    "read",
    "call",
    "weights",
    "taps",
    "runs",
    "single_elements",
    "spans",
)
# A rate that few samples bear on is pulled to zero, against these seconds for each byte or element.
_CACHE_RATE_S = 2e-10
_CACHE_TERMS = ("past_", "weights", "streamed_", "spilled_", "rereads", "left_rereads", "serial")


class Fit(Struct, frozen=True):
    """A fitted device. `held_out` scores whole generated networks that a trial fit did not see."""

    model: CostModel
    forest: Forest
    uncertainty: Uncertainty
    held_out: Scores | None


class _Network(NamedTuple):
    descriptions: list[Description]
    kernel_s: tuple[float, ...]
    run_s: float
    steady: bool


def fit(
    recordings: Sequence[Recording], channel_block: int, *, reconcile: bool = False, boost: bool = True
) -> Fit:
    """Return the cost model that `recordings` support."""
    with single_threaded():
        return _fit(reconciled(recordings) if reconcile else recordings, channel_block, boost)


def _fit(recordings: Sequence[Recording], channel_block: int, boost: bool) -> Fit:
    networks = []
    references_s = [recording.reference_s for recording in recordings]
    steady_s = max(_STEADY * usual_reference_s(recordings), float(np.quantile(references_s, 0.3)))
    for recording in steadied(recordings):
        around = Surroundings.of(recording.nodes)
        descriptions = [describe(node, channel_block, around) for node in recording.nodes]
        steady = recording.reference_s <= steady_s
        networks.append(_Network(descriptions, recording.kernel_s, recording.run_s, steady))
    boost = boost and sum(len(network.descriptions) for network in networks) >= _LEAST_FOR_TREES
    model, forest = _fit_kernels(networks, boost)
    unknown = _unknown_factors(model, networks)
    # A timing that is itself disturbed, or too short to be steady, says little about the model's error.
    tested = [
        n for n in networks[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY] if n.steady and n.run_s > SHORT_RUN_S
    ]
    if len(tested) < _LEAST_HELD_OUT:
        return Fit(model, forest, Uncertainty(_UNVALIDATED_FLOOR, _UNVALIDATED_MULTIPLE, unknown), None)
    trial, trees = _fit_kernels([n for at, n in enumerate(networks, 1) if at % _HELD_OUT_EVERY], boost)
    prices = [trial.price(network.descriptions, trees) for network in tested]
    predicted = [trial.anchor.run_s + sum(price.time_s for price in each) for each in prices]
    measured = [network.run_s for network in tested]
    # Doubtful kernels widen an interval on their own account, so networks that rest on them are left out.
    multiples = [
        abs(math.log(guess_s / time_s)) / max(mixed_spread(each, trial.kinds), 0.01)
        for each, guess_s, time_s in zip(prices, predicted, measured, strict=True)
        if sum(price.time_s for price in each if price.basis != "calibrated") < 0.02 * guess_s
    ]
    per_spread = (
        float(np.quantile(multiples, 0.9)) if len(multiples) >= _LEAST_HELD_OUT else _UNVALIDATED_MULTIPLE
    )
    low, high = np.quantile(references_s, (0.1, 0.5))
    floor = math.hypot(_UNEXPLAINED, math.log(high / low) / 2)
    return Fit(model, forest, Uncertainty(floor, per_spread, unknown), score(predicted, measured))


def _fit_kernels(networks: Sequence[_Network], boost: bool) -> tuple[CostModel, Forest]:
    descriptions = [description for network in networks for description in network.descriptions]
    times_s = np.maximum([time_s for network in networks for time_s in network.kernel_s], 5e-7)
    model = CostModel(_fit_kinds(descriptions, times_s), Anchor(), _roofline(descriptions, times_s))
    forest = Forest.empty()
    if boost:
        features = model.features(descriptions)
        forest = fit_forest(features, np.log(times_s / features[:, 0]), np.sqrt(times_s), _BOOSTING)
    counts = [len(network.descriptions) for network in networks]
    fitted_s = np.split(model.profiled_s(descriptions, forest), np.cumsum(counts)[:-1])
    anchor = fit_anchor(fitted_s, [network.run_s for network in networks])
    return CostModel(_with_spreads(model.kinds, networks, fitted_s), anchor, model.roofline), forest


def _with_spreads(
    kinds: dict[str, KindModel], networks: Sequence[_Network], fitted_s: Sequence[Floats]
) -> dict[str, KindModel]:
    """A kind's spread is the error of its total in a network, counted most where it fills that network."""
    seen: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for network, fitted in zip(networks, fitted_s, strict=True):
        totals: defaultdict[str, list[float]] = defaultdict(lambda: [1e-7, 1e-7])
        for description, guess_s, time_s in zip(
            network.descriptions, fitted.tolist(), network.kernel_s, strict=True
        ):
            totals[description.kind][0] += guess_s
            totals[description.kind][1] += time_s
        for kind, (guess_s, time_s) in totals.items():
            seen[kind].append((abs(math.log(guess_s / time_s)), (guess_s / fitted.sum()) ** 2))
    result = dict(kinds)
    for kind in seen.keys() & kinds.keys():
        errors, weights = np.array(seen[kind]).T
        # A fit flatters itself on few samples.
        spread = math.hypot(np.average(errors, weights=weights), 0.4 / math.sqrt(kinds[kind].samples))
        result[kind] = structs.replace(kinds[kind], spread=spread)
    return result


def _fit_kinds(descriptions: Sequence[Description], times_s: Floats) -> dict[str, KindModel]:
    """Fit each kind, each wider kind above it, and the kind that stands in for unknown operators."""
    members: defaultdict[str, list[int]] = defaultdict(list)
    for row, description in enumerate(descriptions):
        members[description.kind].append(row)
    names = sorted({name for description in descriptions for name in description.terms})
    columns = {name: column for column, name in enumerate(names)}
    amounts = np.zeros((len(descriptions), len(names)))
    for line, description in zip(amounts, descriptions, strict=True):
        line[[columns[name] for name in description.terms]] = list(description.terms.values())
    sizes = np.array([description.traits[:2] for description in descriptions], float)
    groups = {kind: rows for kind, rows in members.items() if len(rows) >= _LEAST_SAMPLES}
    wider: defaultdict[str, list[int]] = defaultdict(list)
    for kind, rows in members.items():
        parent = kind
        while parent := parent.rpartition("/")[0]:
            wider[parent] += rows
        if kind.startswith(("unary", "binary")):
            wider[ANY_KIND] += rows
    wider.setdefault(ANY_KIND, list(range(len(descriptions))))
    for kind, rows in wider.items():
        # Operators that share only the first word of their kind have little in common, bar these.
        related = "/" in kind or kind in (
            ANY_KIND,
            "conv",
            "deconv",
            "matmul",
            "pool",
            "recurrent",
            "attention",
        )
        if kind not in members and related and (len(rows) >= _LEAST_SAMPLES or kind == ANY_KIND):
            groups[kind] = rows
    return {
        kind: _fit_kind(names, amounts[rows], times_s[rows], sizes[rows]) for kind, rows in groups.items()
    }


def _fit_kind(names: Sequence[str], amounts: Floats, times_s: Floats, sizes: Floats) -> KindModel:
    support = np.count_nonzero(amounts, axis=0)
    used = [column for column in range(len(names)) if support[column] >= min(_SAMPLES_PER_TERM, len(times_s))]
    used.sort(key=lambda column: (*_CORE_TERMS, names[column]).index(names[column]))
    used = used[: max(4, len(times_s) // 2)]
    weights = np.maximum(times_s, _SHORT_S) ** -0.75
    # One made-up row for each cache term says that its rate is zero, as firmly as one timing would.
    typical = 0.1 * float(np.mean(times_s * weights))
    priors = np.diag([names[column].startswith(_CACHE_TERMS) * typical / _CACHE_RATE_S for column in used])
    rates = fit_rates(amounts[:, used], times_s, weights, priors=priors)
    most_operations, most_bytes = np.maximum(sizes.max(axis=0), 1e4).tolist()
    named = {names[column]: rate for column, rate in zip(used, rates.tolist(), strict=True) if rate > 0}
    return KindModel(dict(sorted(named.items())), len(times_s), most_operations, most_bytes)


def _roofline(descriptions: Sequence[Description], times_s: Floats) -> Roofline:
    """The arithmetic roof is that of the best float products; the other, of the largest streaming kernels."""
    operations, moved_bytes = np.array([description.traits[:2] for description in descriptions], float).T

    def among(*kinds: str) -> list[int]:
        rows = [row for row, description in enumerate(descriptions) if description.kind.startswith(kinds)]
        return rows or list(range(len(descriptions)))

    products = among("conv/blocked", "conv/plain", "matmul/float")
    largest = sorted(among("binary/Add", "unary/Relu", "copy/Concat"), key=lambda row: -moved_bytes[row])[:20]
    return Roofline(
        max(float(np.quantile((operations / times_s)[products], 0.98)), 1.0),
        max(float(np.median((moved_bytes / times_s)[largest])), 1.0),
    )


def _unknown_factors(model: CostModel, networks: Sequence[_Network]) -> tuple[float, float]:
    """Price each calibrated kind as if it were unknown, and see how wrong that would have been."""
    totals: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for network in networks:
        for description, time_s in zip(network.descriptions, network.kernel_s, strict=True):
            if "macs" not in description.terms:
                totals[description.kind][0] += time_s
                totals[description.kind][1] += model.kinds[ANY_KIND].time_s(description.terms)
    low, high = np.quantile([real / guessed for real, guessed in totals.values()] or [1.0], (0.05, 0.95))
    return min(float(low), 0.5), max(float(high), 10.0)
