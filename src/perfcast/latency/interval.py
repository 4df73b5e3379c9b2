"""The 90% interval of a network's time."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import Struct

from perfcast.latency.cost_model import ANY_KIND, KindModel, Price

# Each doubling past a kind's largest sample adds this much doubt, as a logarithm of a ratio.
_PER_DOUBLING = 0.06
# A kernel priced by a relative, such as a 3-D pool by the other pools, may be off by this factor.
_BY_RELATIVE = 3.0


class Uncertainty(Struct, frozen=True):
    """An interval's half-width, in logarithms, is the hypotenuse of a floor and the kinds' errors."""

    floor: float
    """What no kernel explains: drift, and real networks being unlike generated ones."""
    per_spread: float
    """The multiple of `mixed_spread` that held 90% of the generated networks left out of the fit."""
    unknown_factors: tuple[float, float]
    """How much faster and slower than their bytes suggest operators turned out to be."""

    def interval(
        self, prices: Sequence[Price], kinds: Mapping[str, KindModel], overhead_s: float
    ) -> tuple[float, float]:
        """Return the low and high ends for kernels with these prices."""
        known_s, low_s, high_s = overhead_s, 0.0, 0.0
        for price in prices:
            if price.basis == "uncalibrated":
                unknown = price.kind == ANY_KIND
                down, up = self.unknown_factors if unknown else (1 / _BY_RELATIVE, _BY_RELATIVE)
            elif price.basis == "out_of_range":
                up = factor(kinds[price.kind].spread + _PER_DOUBLING * math.log2(price.overreach))
                down = 1 / up
            else:
                down = up = 1.0
            known_s += price.time_s
            low_s += price.time_s * (1 - down)
            high_s += price.time_s * (up - 1)
        width = factor(math.hypot(self.floor, self.per_spread * mixed_spread(prices, kinds)))
        return (known_s - low_s) / width, (known_s + high_s) * width


def factor(spread: float) -> float:
    """Return the ratio whose logarithm is `spread`, short of overflowing."""
    return math.exp(min(abs(spread), 50))


def mixed_spread(prices: Sequence[Price], kinds: Mapping[str, KindModel]) -> float:
    """Return a network's relative error if kernels of one kind err together and kinds err apart."""
    by_kind: defaultdict[str, float] = defaultdict(float)
    for price in prices:
        if price.basis in ("calibrated", "out_of_range"):
            by_kind[price.kind] += price.time_s
    total_s = sum(price.time_s for price in prices) or 1.0
    return math.hypot(*(time_s * kinds[kind].spread for kind, time_s in by_kind.items())) / total_s
