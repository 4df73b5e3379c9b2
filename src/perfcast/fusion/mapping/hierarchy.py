"""The memories that one layer uses, and the traffic that can pass between them."""

from typing import NamedTuple, TypeAlias

import numpy as np

from perfcast.fusion.hardware.accelerator import (
    FROM_HIGH,
    FROM_LOW,
    INPUTS,
    OUTPUTS,
    TO_HIGH,
    TO_LOW,
    WEIGHTS,
    Accelerator,
)
from perfcast.fusion.mapping.nest import OUT, WEIGHT

Tops: TypeAlias = tuple[int, int, int]
"""The highest memory of the output, the weights and the input."""

MACS = -1
"""Stands for the slot below each chain."""


class Slot(NamedTuple):
    """One operand in one memory."""

    operand: int
    memory: int
    below: int
    is_top: bool
    served: tuple[bool, ...]
    """Whether this memory, or a lower one of the chain, serves each axis."""


class Flow(NamedTuple):
    """One end of the traffic on the link above the slot `link`."""

    slot: int
    link: int
    direction: str
    port: tuple[int, str]
    granule_bits: int
    word_bits: int
    word_pj: float
    opposite_bits: float
    """The width of the port at the link's lower end, which paces the upper end; otherwise infinite."""
    reads_back: bool
    """Whether it carries partial sums down again."""


class Hierarchy:
    """The chains of the three operands up to `tops`, with their figures as columns of arrays."""

    def __init__(self, accelerator: Accelerator, tops: Tops, two_inputs: bool) -> None:
        self.accelerator = accelerator
        self.held = (OUTPUTS, INPUTS if two_inputs else WEIGHTS, INPUTS)
        self.slots: list[Slot] = []
        for operand, top in enumerate(tops):
            below, served = MACS, set[str]()
            for memory in (at for at in accelerator.chain(self.held[operand]) if at <= top):
                served |= set(accelerator.memories[memory].served_axes)
                flags = tuple(axis in served for axis, _ in accelerator.axes)
                self.slots.append(Slot(operand, memory, below, memory == top, flags))
                below = len(self.slots) - 1
        self.operands = [slot.operand for slot in self.slots]
        self.tenants = self._tenants(two_inputs)
        self.flows = [flow for at in range(len(self.slots)) for flow in self._flows(at)]
        self.flow_slots = np.array([flow.slot for flow in self.flows])
        self.flow_links = np.array([flow.link for flow in self.flows])
        self.flow_operands = np.array(self.operands)[self.flow_slots]
        self.is_upper_end = (self.flow_slots != self.flow_links)[:, None]
        self.reads_back = np.array([[flow.reads_back] for flow in self.flows])
        figures = np.array([(f.granule_bits, f.word_bits, f.word_pj, f.opposite_bits) for f in self.flows])
        self.granule_bits, self.word_bits, self.word_pj, self.opposite_bits = np.hsplit(figures, 4)
        self.pace_bits = np.where(np.isinf(self.opposite_bits), np.inf, self.word_bits)
        self.link_pj = (self.flow_links == np.arange(len(self.slots))[:, None]) * self.word_pj.T
        """The energy of a word of each flow, in the row of its link."""
        self.served = np.array([slot.served for slot in self.slots])
        self.below = np.array([slot.below for slot in self.slots])
        loading = [
            {f.port for f in self.flows if self.operands[f.slot] == operand} for operand in range(WEIGHT, 3)
        ]
        self.shared_ports = loading[0] & loading[1]

    def _tenants(self, two_inputs: bool) -> dict[int, list[int]]:
        """Return the slots of each memory, in the order in which it lists its operands."""
        found = {}
        for at, memory in enumerate(self.accelerator.memories):
            ranks = {
                (two_inputs and slot.operand == WEIGHT, memory.operands.index(self.held[slot.operand])): index
                for index, slot in enumerate(self.slots)
                if slot.memory == at
            }
            if ranks:
                found[at] = [ranks[rank] for rank in sorted(ranks)]
        return found

    def _flows(self, at: int) -> list[Flow]:
        """Return the ends of the link below the slot `at`: downwards first, and the lower end first."""
        slot, memories = self.slots[at], self.accelerator.memories
        found = []
        for lower_way, upper_way in ((FROM_HIGH, TO_LOW), (TO_HIGH, FROM_LOW))[: 1 + (slot.operand == OUT)]:
            opposite_bits, reads_back = np.inf, slot.operand == OUT and upper_way == TO_LOW
            for end, way in ((slot.below, lower_way), (at, upper_way))[slot.below == MACS :]:
                index = self.slots[end].memory
                port = memories[index].port(self.held[slot.operand], way)
                figures = port.granule_bits, port.word_bits, memories[index].word_pj(way), opposite_bits
                found.append(Flow(end, slot.below, way, (index, port.name), *figures, reads_back))
                opposite_bits = port.word_bits
        return found
