"""A way to split a network, and what it costs."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from perfcast.core.errors import InputError

Objective: TypeAlias = Literal["latency", "bottleneck", "energy"]
OBJECTIVES: tuple[Objective, ...] = ("latency", "bottleneck", "energy")
Basis: TypeAlias = Literal["predicted", "measured", "given"]
"""Where a time comes from; `given` is from the user's table, graph or profile."""


class Link(Struct, frozen=True):
    """What joins two neighbouring devices. It carries `bytes_per_s` each way at once."""

    bytes_per_s: float
    delay_s: float = 0.0
    """One way."""
    power_w: float | None = None
    """Drawn while it carries data."""

    def __post_init__(self) -> None:
        rest = (self.delay_s, self.power_w or 0.0)
        if not (1e-3 <= self.bytes_per_s < math.inf and all(0 <= value < 1e12 for value in rest)):
            raise InputError(f"{self}: give a bandwidth above zero, and no negative delay or power.")

    def carry(self, sent_bytes: int, returned_bytes: int) -> "Transfer":
        """Return one request's traffic on this link."""
        times_s = sent_bytes / self.bytes_per_s, returned_bytes / self.bytes_per_s
        return Transfer(2 * self.delay_s + sum(times_s), max(times_s), sent_bytes, returned_bytes)


class Machine(Struct, frozen=True):
    """One device of a chain."""

    name: str
    memory_bytes: int | None = None
    power_w: float | None = None
    """Drawn while it computes."""
    threads: int = 1


class Stage(Struct, frozen=True):
    """The layers that one device runs. `position` is the device's place in the chain, from 0."""

    device: str
    position: int
    layers: tuple[str, ...]
    time_s: float
    basis: Basis
    memory_bytes: int | None = None
    low_s: float | None = None
    high_s: float | None = None


class Transfer(Struct, frozen=True):
    """One request on one link: `time_s` adds to its latency, and `busy_s` holds up the next request."""

    time_s: float
    busy_s: float
    sent_bytes: int | None = None
    returned_bytes: int | None = None


class Split(Struct, frozen=True):
    """Stages in running order, and the traffic on each link up to the last of them."""

    label: str
    latency_s: float
    bottleneck_s: float
    energy_j: float | None
    stages: tuple[Stage, ...]
    transfers: tuple[Transfer, ...]
    split_point: int | None = None
    """Set for SplitRL's tables."""

    def costs(self, first: Objective) -> tuple[float, ...]:
        """Return the costs by which splits are ranked: `first`, then the others to break ties."""
        by_name = {"latency": self.latency_s, "bottleneck": self.bottleneck_s, "energy": self.energy_j or 0.0}
        # Rounded, so that the order of a sum decides nothing.
        return tuple(float(f"{cost:.12g}") for cost in (by_name.pop(first), *by_name.values()))


def assemble(
    label: str,
    stages: Sequence[Stage],
    transfers: Sequence[Transfer],
    machines: Sequence[Machine] = (),
    links: Sequence[Link] = (),
    split_point: int | None = None,
) -> Split:
    """Return the split with its totals. It has an energy if every machine and link has a power."""
    powers_w = [part.power_w for part in machines] + [part.power_w for part in links]
    energy_j = None
    if powers_w and None not in powers_w:
        energy_j = sum(stage.time_s * (machines[stage.position].power_w or 0) for stage in stages) + sum(
            (transfer.time_s - 2 * link.delay_s) * (link.power_w or 0)
            for transfer, link in zip(transfers, links, strict=False)
        )
    stages_s = [stage.time_s for stage in stages]
    latency_s = math.fsum(stages_s + [transfer.time_s for transfer in transfers])
    bottleneck_s = max(stages_s + [transfer.busy_s for transfer in transfers])
    return Split(label, latency_s, bottleneck_s, energy_j, tuple(stages), tuple(transfers), split_point)
