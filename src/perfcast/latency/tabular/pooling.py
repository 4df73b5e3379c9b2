"""How close kernels get to the roofline, learnt across measured GPUs so that it applies to any."""

from collections.abc import Mapping, Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, structs

from perfcast.core.values import Roofline
from perfcast.latency.tabular.fitting import constants, fit_line, ranges
from perfcast.latency.tabular.layer_model import LayerModel
from perfcast.latency.tabular.manifest import TableManifest
from perfcast.latency.tabular.sizes import Layer, Sizes
from perfcast.latency.tabular.terms import Chip, line_terms
from perfcast.learn.linear import Floats
from perfcast.learn.scores import score

Positive = Annotated[float, Meta(ge=1e-6, le=1e9)]

# The measured boards with 8 GB/s or less for each multiprocessor sustain about half the share of their peak
# that those with 11 or more do. Between the two, their rates are blended.
_LEAN_BYTES_PER_S, _FED_BYTES_PER_S = 8e9, 11e9


class DataSheet(Struct, frozen=True, forbid_unknown_fields=True):
    """A GPU as its maker describes it. Peak rates are dense, by precision."""

    peak_tflops: dict[str, Positive]
    bandwidth_gb_s: Positive
    multiprocessors: Annotated[int, Meta(ge=1, le=100_000)]
    cache_mb: Positive
    name: str = ""

    @property
    def chip(self) -> Chip:
        return Chip(self.multiprocessors, self.cache_mb * 1e6)

    def unit_s(self, term: str) -> float:
        """Return the time of one unit of a term at the sheet's rates."""
        if term == "call":
            return 1.0
        return 1e-12 / self.peak_tflops["float32"] if term.startswith("ops") else 1e-9 / self.bandwidth_gb_s

    def leanness(self) -> float:
        """Return 1 for a board that is short of bandwidth and power, and 0 for one that is not."""
        each = self.bandwidth_gb_s * 1e9 / self.multiprocessors
        return float(np.clip((_FED_BYTES_PER_S - each) / (_FED_BYTES_PER_S - _LEAN_BYTES_PER_S), 0, 1))


class Sweep(Struct, frozen=True):
    """The timings of one layer type on one GPU."""

    sheet: DataSheet
    sizes: Sizes
    times_s: Floats


class Efficiency(Struct, frozen=True):
    """Models whose rates are multiples of a sheet's own. A name ending in `:lean` adds to a lean board's."""

    models: tuple[LayerModel, ...]
    bandwidth_share: float
    """The share of the sheet's bandwidth that streaming kernels reach."""
    framework: str
    credit: str

    def applied_to(self, sheet: DataSheet) -> TableManifest:
        """Return the device that `sheet` describes."""
        peak = sheet.peak_tflops["float32"]
        return TableManifest(
            sheet.name,
            self.framework,
            self.credit,
            Roofline(peak * 1e12, sheet.bandwidth_gb_s * 1e9 * self.bandwidth_share),
            tuple(_applied(model, sheet) for model in self.models),
            {precision: rate / peak for precision, rate in sheet.peak_tflops.items()},
        )


def _applied(model: LayerModel, sheet: DataSheet) -> LayerModel:
    rates: dict[str, float] = {}
    for name, multiple in model.rates.items():
        term, _, lean = name.partition(":")
        rates[term] = rates.get(term, 0.0) + multiple * sheet.unit_s(term) * (sheet.leanness() if lean else 1)
    return structs.replace(model, rates=rates, chip=sheet.chip)


def _stacked(parts: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _fit(layer: Layer, sweeps: Sequence[Sweep]) -> LayerModel:
    parts = []
    for sweep in sweeps:
        sheet = sweep.sheet
        terms = {
            name: a * sheet.unit_s(name) for name, a in line_terms(layer, sweep.sizes, sheet.chip).items()
        }
        parts.append(
            terms
            | {f"{name}:lean": a * sheet.leanness() for name, a in terms.items() if name.startswith("ops")}
        )
    times_s, sizes = (
        np.concatenate([sweep.times_s for sweep in sweeps]),
        _stacked([sweep.sizes for sweep in sweeps]),
    )
    rates = fit_line(_stacked(parts), times_s, pooled=True)
    return LayerModel(
        layer,
        "time_ms",
        False,
        "linear",
        Chip(1),
        rates,
        ranges(layer, sizes),
        constants(sizes),
        (0,),
        len(times_s),
    )


def fit_across(layer: Layer, sweeps: Sequence[Sweep]) -> LayerModel:
    """Return the model of all `sweeps`, scored on each GPU in turn by a fit that left that GPU out."""
    guesses = [
        _applied(_fit(layer, [other for other in sweeps if other is not sweep]), sweep.sheet).estimate(
            sweep.sizes, {}
        )
        for sweep in sweeps
    ]
    guesses_s, truth_s = (
        np.concatenate([g.times_s for g in guesses]),
        np.concatenate([s.times_s for s in sweeps]),
    )
    spread = float(np.quantile(np.abs(np.log(guesses_s / truth_s)), 0.9))
    return structs.replace(
        _fit(layer, sweeps), held_out=score(guesses_s.tolist(), truth_s.tolist()), spread=spread
    )
