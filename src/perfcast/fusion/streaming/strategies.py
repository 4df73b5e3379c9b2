"""The best chains of substacks, by a dynamic programme that carries energy, cycles and memory."""

from collections.abc import Callable, Sequence

from perfcast.core.pareto import pareto_front
from perfcast.fusion.results import StackPlan
from perfcast.fusion.searching.fronts import Front
from perfcast.fusion.streaming.results import Delta, Phase, Strategy, Substack
from perfcast.fusion.tiling.stack import Span


def strategy_front(
    count: int,
    substacks: Sequence[tuple[Span, Substack]],
    phase: Callable[[Substack], Phase],
    buffer_bytes: float,
) -> tuple[Strategy, ...]:
    """Return the chains over `count` layers that no other beats on energy and cycles, by rising energy."""
    through_dram: dict[Span, dict[int, Sequence[float]]] = {}
    on_chip: dict[Span, dict[int, Sequence[float]]] = {}
    for at, (span, substack) in enumerate(substacks):
        own = phase(substack)
        saved = own.offload + own.reload
        through_dram.setdefault(span, {})[at] = own.energy_j, own.latency_cycles
        net = own.energy_j - saved.energy_j, own.latency_cycles - saved.latency_cycles
        on_chip.setdefault(span, {})[at] = *net, own.peak_feature_bytes
    found = [
        _strategy([substacks[at][1] for _, at in front.schedule(point)], phase, buffer_bytes)
        for front in (Front(count, on_chip, buffer_bytes), Front(count, through_dram))
        for point in range(len(front.costs))
    ]
    return pareto_front(found, lambda strategy: (strategy.energy_j, strategy.latency_cycles))


def _strategy(chain: Sequence[Substack], phase: Callable[[Substack], Phase], buffer_bytes: float) -> Strategy:
    phases = list(map(phase, chain))
    peak_bytes = sum(one.peak_feature_bytes for one in phases)
    fits = peak_bytes < buffer_bytes
    saved = sum((one.offload + one.reload for one in phases if fits), Delta())
    return Strategy(
        energy_j=sum(one.energy_j for one in phases) - saved.energy_j,
        latency_cycles=sum(one.latency_cycles for one in phases) - saved.latency_cycles,
        stacks=tuple(StackPlan(s.first_layer, s.last_layer, s.tile_x, s.tile_y, s.overlap) for s in chain),
        peak_feature_bytes=peak_bytes,
        stays_on_chip=fits,
        saved=saved,
    )
