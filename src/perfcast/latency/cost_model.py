"""Prices kernels: a linear model for each kind, times a correction from trees."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
from msgspec import Struct

from perfcast.core.values import Roofline
from perfcast.latency.terms import Description
from perfcast.learn.linear import Floats
from perfcast.learn.trees import Forest

Basis: TypeAlias = Literal[
    "calibrated", "out_of_range", "uncalibrated", "measured", "table", "data_sheet", "roofline"
]
"""What a kernel's time rests on."""

FEATURE_COUNT = 14
ANY_KIND = ""
"""The kind that prices by bytes alone what no other kind covers."""
# A linear model is trusted up to this many times the largest kernel that it was fitted to.
_REACH = 4.0
_LEAST_SHARE = 0.05


class KindModel(Struct, frozen=True):
    """The seconds that one unit of each term takes, and what that was learnt from."""

    rates: dict[str, float]
    samples: int
    most_operations: float
    most_bytes: float
    spread: float = 0.3
    """The typical error, as a logarithm of a ratio."""

    def time_s(self, terms: Mapping[str, float]) -> float:
        return max(sum([rate * terms.get(name, 0.0) for name, rate in self.rates.items()]), 1e-7)


class Anchor(Struct, frozen=True):
    """Turns times under the profiler into times without it."""

    scale: float = 1.0
    profiler_s: float = 0.0
    """What the profiler adds to each kernel."""
    run_s: float = 0.0
    """What a run costs beyond its kernels."""

    def unprofiled(self, times_s: Floats) -> Floats:
        return np.maximum(self.scale * times_s - self.profiler_s, _LEAST_SHARE * times_s)


class Price(Struct, frozen=True):
    """A kernel's time, the kind that priced it, and how far past that kind's largest sample it lies."""

    time_s: float
    kind: str
    basis: Basis
    overreach: float = 1.0


class CostModel(Struct, frozen=True):
    """Everything that calibration learnt about kernels, but for the trees."""

    kinds: dict[str, KindModel]
    anchor: Anchor
    roofline: Roofline

    def nearest_kind(self, kind: str) -> str:
        """Return `kind`, or the most particular kind above it that was calibrated."""
        while kind not in self.kinds and kind != ANY_KIND:
            kind = kind.rpartition("/")[0]
        return kind

    def features(self, descriptions: Sequence[Description]) -> Floats:
        """Return what the trees read: the linear model's time, the kind's number and the traits."""
        numbers = {kind: number for number, kind in enumerate(sorted(self.kinds))}
        rows = []
        for description in descriptions:
            kind = self.nearest_kind(description.kind)
            time_s = self.kinds[kind].time_s(description.terms)
            if kind != description.kind:
                time_s = max(time_s, description.traits[0] / self.roofline.operations_per_s)
            rows.append((time_s, numbers[kind], *description.traits))
        return np.array(rows, np.float64).reshape(-1, FEATURE_COUNT)

    def profiled_s(self, descriptions: Sequence[Description], forest: Forest) -> Floats:
        """Return each kernel's time as the profiler would report it."""
        features = self.features(descriptions)
        known = np.array([description.kind in self.kinds for description in descriptions], bool)
        times_s: Floats = features[:, 0] * np.exp(forest.predict(features) * known)
        return times_s

    def price(self, descriptions: Sequence[Description], forest: Forest) -> list[Price]:
        """Return each kernel's price."""
        prices = []
        times_s = self.anchor.unprofiled(self.profiled_s(descriptions, forest)).tolist()
        for description, time_s in zip(descriptions, times_s, strict=True):
            kind = self.nearest_kind(description.kind)
            model, (operations, moved_bytes) = self.kinds[kind], description.traits[:2]
            ratio = max(operations / model.most_operations, moved_bytes / model.most_bytes)
            if kind != description.kind:
                prices.append(Price(time_s, kind, "uncalibrated"))
            else:
                prices.append(
                    Price(time_s, kind, "out_of_range" if ratio > _REACH else "calibrated", max(ratio, 1))
                )
        return prices
