"""The loop order of least energy for one tile of one layer."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct

from perfcast.fusion.hardware.accelerator import Accelerator
from perfcast.fusion.mapping import orders
from perfcast.fusion.mapping.allocation import Shortfall, allocate
from perfcast.fusion.mapping.hierarchy import MACS, Hierarchy, Tops
from perfcast.fusion.mapping.nest import IN, WEIGHT, Floats, Indices, Loop, Nest, unroll
from perfcast.fusion.mapping.timing import Timing, time_mapping
from perfcast.fusion.mapping.traffic import Traffic
from perfcast.fusion.quirks import Quirks

_TIE = 1e-12
_TIMED_TIES = 4


class Access(NamedTuple):
    """The traffic of one operand through one side of a memory."""

    memory: int
    operand: int
    direction: str
    energy_pj: float
    bits: float


class Mapping(Struct, frozen=True, eq=False, gc=False):
    """How one tile of a layer runs, and what that costs."""

    energy_pj: float
    cycles: int
    macs: int
    timing: Timing
    used_bits: tuple[float, ...]
    """For each memory of the accelerator, in one copy of it."""
    tops: Tops
    two_inputs: bool
    loops: tuple[Loop, ...]
    """Innermost first."""
    spatial: tuple[tuple[int, float], ...]
    cuts: tuple[int, ...]
    """How many loops lie at or below each slot."""
    flows: Floats
    """The words, and the bits, of each flow of the hierarchy."""


Problem: TypeAlias = tuple[Nest, int, int, Tops, tuple[int, ...]]
"""A nest, the rows and columns of its tile, its highest memories, and the room in each memory."""


class Mapper:
    """Maps layers on one accelerator, and remembers each answer."""

    def __init__(self, accelerator: Accelerator, quirks: Quirks, loop_factors: int) -> None:
        self.accelerator, self.quirks, self.loop_factors = accelerator, quirks, loop_factors
        self.capacities = tuple(memory.size_bits for memory in accelerator.memories)
        self.solved: dict[Problem, Mapping | Shortfall] = {}
        self._hierarchies: dict[tuple[Tops, bool], Hierarchy] = {}

    def hierarchy(self, tops: Tops, two_inputs: bool) -> Hierarchy:
        """Return the chains that end at `tops`."""
        if (tops, two_inputs) not in self._hierarchies:
            self._hierarchies[tops, two_inputs] = Hierarchy(self.accelerator, tops, two_inputs)
        return self._hierarchies[tops, two_inputs]

    def best(self, problem: Problem) -> Mapping | Shortfall:
        """Return the mapping of least energy, or the memory that none fits."""
        found = self.solved.get(problem)
        if found is None:
            found = self.solved[problem] = self._search(*problem)
        return found

    def given(self, nest: Nest, tops: Tops, loops: Sequence[Loop], cuts: Sequence[int]) -> Mapping:
        """Return the cost of the whole `nest` with these loops, innermost first, and a cut for each slot."""
        chains, spatial = self.hierarchy(tops, nest.op == "add"), unroll(nest.sizes, nest.unrolling)[1]
        traffic = Traffic(nest, nest.sizes, loops, spatial, chains, self.quirks)
        order = list(range(len(loops)))
        sets = orders.prefixes_of(np.array([order], np.intp))
        advanced = [orders.advance(sets, touching)[0] for touching in traffic.touching]
        below = [int(advanced[operand][cut]) for operand, cut in zip(chains.operands, cuts, strict=True)]
        timing = time_mapping(traffic, order, below, self.capacities)
        return self._mapping(traffic, tops, spatial, order, below, timing, [0.0] * len(cuts))

    def accesses(self, mapping: Mapping) -> list[Access]:
        """Return the traffic of `mapping`, memory by memory."""
        chains = self.hierarchy(mapping.tops, mapping.two_inputs)
        operands = [IN if mapping.two_inputs and one == WEIGHT else one for one in chains.operands]
        return [
            Access(flow.port[0], operands[flow.slot], flow.direction, words * flow.word_pj, bits)
            for flow, words, bits in zip(chains.flows, *mapping.flows.tolist(), strict=True)
        ]

    def _search(
        self, nest: Nest, rows: int, columns: int, tops: Tops, capacities: tuple[int, ...]
    ) -> Mapping | Shortfall:
        sizes, chains = nest.tile(rows, columns), self.hierarchy(tops, nest.op == "add")
        left, spatial = unroll(sizes, nest.unrolling)
        loops = orders.loop_factors(left, nest.order, self.loop_factors)
        pattern = orders.kinds(loops)
        traffic = Traffic(nest, sizes, loops, spatial, chains, self.quirks)
        placed = allocate(traffic, orders.prefixes(pattern), capacities)
        if isinstance(placed, Shortfall):
            return placed
        advanced = np.array([orders.advanced_prefixes(pattern, touching) for touching in traffic.touching])
        slots = np.arange(len(chains.slots))[:, None]
        sets = advanced[np.array(chains.operands)[:, None], np.arange(len(placed.fits)), placed.cuts]
        energy_pj = np.where(placed.fits, traffic.link_pj[slots, sets].sum(axis=0), np.inf)
        ties = np.flatnonzero(energy_pj <= energy_pj.min() * (1 + _TIE))
        timed = []
        for tie in ties[:1] if self.quirks.first_tie else _unlike(ties, sets[:, ties]):
            order, below = orders.orderings(pattern)[tie].tolist(), sets[:, tie].tolist()
            timed.append((time_mapping(traffic, order, below, capacities), order, below, tie))
        timing, order, below, tie = min(timed, key=lambda one: one[0].cycles)
        return self._mapping(traffic, tops, spatial, order, below, timing, placed.bits[:, tie].tolist())

    def _mapping(
        self,
        traffic: Traffic,
        tops: Tops,
        spatial: Sequence[tuple[int, float]],
        order: Sequence[int],
        sets: Sequence[int],
        timing: Timing,
        stored_bits: Sequence[float],
    ) -> Mapping:
        chains = traffic.hierarchy
        at = (
            np.arange(len(chains.flows)),
            np.where(chains.flow_links == MACS, 0, np.array(sets)[chains.flow_links]),
        )
        words = traffic.words[at]
        if self.quirks.whole_words:
            bits = words * chains.word_bits[:, 0]
        else:
            bits = traffic.transfer_bits[at] * traffic.counts[at] * traffic.copies[:, 0]
        used_bits = [0.0] * len(self.capacities)
        for slot, stored in zip(chains.slots, stored_bits, strict=True):
            used_bits[slot.memory] += stored
        return Mapping(
            traffic.macs * self.accelerator.mac_pj + float((words * chains.word_pj[:, 0]).sum()),
            timing.cycles,
            traffic.macs,
            timing,
            tuple(used_bits),
            tops,
            traffic.nest.op == "add",
            tuple(traffic.loops[index] for index in order),
            tuple(spatial),
            tuple(below.bit_count() for below in sets),
            np.array([words, bits]),
        )


def _unlike(ties: Indices, sets: np.ndarray) -> list[int]:
    """Return a few of the orders that tie in energy, with allocations as unlike as they come."""
    if len(ties) <= 2:
        return list(ties)
    signatures = (sets * 257.0 ** -np.arange(len(sets))[:, None]).sum(axis=0)
    firsts = np.unique(signatures, return_index=True)[1]
    spread = firsts[np.linspace(0, len(firsts) - 1, min(len(firsts), _TIMED_TIES)).astype(int)]
    return sorted({*ties[spread].tolist(), int(ties[-1])})
