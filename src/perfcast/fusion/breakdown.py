"""Adds up the tiles of a schedule by memory, by stack and by layer."""

from collections import Counter
from collections.abc import Sequence
from math import prod

import numpy as np
from msgspec import structs

from perfcast.fusion.hardware.accelerator import READS
from perfcast.fusion.mapping.mapper import Mapping
from perfcast.fusion.mapping.nest import DIMS, IN, OUT, WEIGHT
from perfcast.fusion.model import Model
from perfcast.fusion.results import (
    JOULES_PER_PJ,
    Cost,
    Latency,
    LayerCost,
    LoopNest,
    MemoryCost,
    SpatialLoop,
    StackCost,
    StackPlan,
    TemporalLoop,
)
from perfcast.fusion.tiling.copies import Copies
from perfcast.fusion.tiling.runs import StackRun
from perfcast.fusion.tiling.stack import Span, Tiling


def stack_plan(model: Model, span: Span, tiling: Tiling) -> StackPlan:
    """Return a stack as the user names it: by layer ids, and with a tile no larger than its output."""
    (rows, columns), layers = model.size(span), model.workload.layers
    return StackPlan(
        layers[span[0]].id, layers[span[1]].id, min(tiling.x, columns), min(tiling.y, rows), tiling.overlap
    )


def break_down(model: Model, schedule: Sequence[tuple[Span, Tiling]]) -> Cost:
    """Return the cost of running each stack under its tiling."""
    accelerator = model.setup.accelerator
    runs = [model.run(span, tiling) for span, tiling in schedule]
    mappings, copies = Counter[Mapping](), Counter[Copies]()
    for kind in (kind for run in runs for kind in run.kinds):
        for step in kind.steps():
            if isinstance(step, Mapping):
                mappings[step] += kind.tiles
            elif step is not None:
                copies[step] += kind.tiles
    layers = [[_layer(model, run, at) for at in range(len(run.stack.layers))] for run in runs]
    stacks = tuple(
        StackCost(
            **structs.asdict(stack_plan(model, *chosen)),
            tiles=sum(kind.tiles for kind in run.kinds),
            energy_j=energy_pj * JOULES_PER_PJ,
            latency_cycles=cycles,
            macs=sum(layer.macs for layer in own),
            weight_bytes=run.stack.weight_bits / 8,
            column_cache=_commonest(
                model, [(k.tiles, k.caches.columns) for k in run.kinds if any(k.x.reused)]
            ),
            row_cache=_commonest(model, [(k.tiles, k.caches.rows) for k in run.kinds if any(k.y.reused)]),
        )
        for chosen, run, own, (energy_pj, cycles) in zip(
            schedule, runs, layers, map(StackRun.totals, runs), strict=True
        )
    )
    compute, stall, load, offload = (
        sum(mapping.timing[:4][part] * tiles for mapping, tiles in mappings.items()) for part in range(4)
    )
    macs, cycles = sum(stack.macs for stack in stacks), sum(stack.latency_cycles for stack in stacks)
    memories = _memories(model, runs, mappings, copies)
    return Cost(
        workload=model.workload.name,
        hardware=accelerator.name,
        reference=any(model.setup.quirks),
        energy_j=sum(run.totals()[0] for run in runs) * JOULES_PER_PJ,
        latency_cycles=cycles,
        macs=macs,
        utilization=macs / (cycles * prod(width for _, width in accelerator.axes)),
        mac_energy_j=macs * accelerator.mac_pj * JOULES_PER_PJ,
        copy_energy_j=sum(step.energy_pj * tiles for step, tiles in copies.items()) * JOULES_PER_PJ,
        dram_read_bytes=memories[-1].read_bytes,
        dram_write_bytes=memories[-1].write_bytes,
        latency=Latency(
            compute, stall, load, offload, sum(step.cycles * tiles for step, tiles in copies.items())
        ),
        memories=memories,
        stacks=stacks,
        layers=tuple(layer for own in layers for layer in own),
        not_costed=model.workload.not_costed,
        notices=model.workload.notices,
    )


def _commonest(model: Model, memories: Sequence[tuple[int, int]]) -> str | None:
    return model.setup.accelerator.memories[max(memories)[1]].name if memories else None


def _memories(
    model: Model, runs: Sequence[StackRun], mappings: Counter[Mapping], copies: Counter[Copies]
) -> tuple[MemoryCost, ...]:
    machine = model.machine
    energy_j, moved_bytes = np.zeros((len(machine.sizes), 3)), np.zeros((len(machine.sizes), 2))
    traffic = [(machine.mapper.accesses(step), tiles) for step, tiles in mappings.items()]
    traffic += [(list(machine.copier.accesses(step)), tiles) for step, tiles in copies.items()]
    for accesses, tiles in traffic:
        for access in accesses:
            energy_j[access.memory, access.operand] += access.energy_pj * tiles * JOULES_PER_PJ
            moved_bytes[access.memory, int(access.direction not in READS)] += access.bits * tiles / 8
    peak_bits = np.max([kind.peak_bits for run in runs for kind in run.kinds], axis=0)
    peak_bits[-1] = max(peak_bits[-1], *(run.stack.dram_bits for run in runs))
    return tuple(
        MemoryCost(
            name=memory.name,
            size_bytes=memory.size_bits / 8,
            peak_bytes=peak_bits.item(at) / 8,
            read_bytes=round(moved_bytes.item(at, 0), 3),
            write_bytes=round(moved_bytes.item(at, 1), 3),
            energy_j=float(energy_j[at].sum()),
            input_energy_j=energy_j.item(at, IN),
            weight_energy_j=energy_j.item(at, WEIGHT),
            output_energy_j=energy_j.item(at, OUT),
        )
        for at, memory in enumerate(machine.accelerator.memories)
    )


def _layer(model: Model, run: StackRun, at: int) -> LayerCost:
    layer, member = run.stack.layers[at], run.stack.members[at]
    fetched = [read.tensor for read in member.reads if read.is_first and read.tensor < len(run.stack.inputs)]
    energy_pj, cycles = 0.0, 0
    ways = Counter[tuple[Mapping, tuple[int, ...]]]()
    for kind in run.kinds:
        if mapping := kind.mappings[at]:
            ways[mapping, member.nest.tile(kind.y.made[member.tensor], kind.x.made[member.tensor])] += (
                kind.tiles
            )
        for step in (*(kind.fetches[tensor] for tensor in fetched), kind.copies[at], mapping):
            if step is not None:
                energy_pj, cycles = energy_pj + step.energy_pj * kind.tiles, cycles + step.cycles * kind.tiles
    ranked = sorted(ways, key=lambda way: -way[0].macs * ways[way])
    output = layer.output
    return LayerCost(
        layer.id,
        layer.name,
        layer.op,
        tuple(model.workload.layers[edge.source].id for edge in layer.edges if edge.source >= 0),
        output.planes * prod(output.size) * output.bits / 8,
        energy_pj * JOULES_PER_PJ,
        cycles,
        sum(mapping.macs * tiles for (mapping, _), tiles in ways.items()),
        tuple(_loop_nest(model, *way, ways[way]) for way in ranked),
    )


def _loop_nest(model: Model, mapping: Mapping, sizes: Sequence[int], tiles: int) -> LoopNest:
    accelerator = model.setup.accelerator
    names = [memory.name for memory in accelerator.memories]
    slots = list(
        zip(model.machine.mapper.hierarchy(mapping.tops, mapping.two_inputs).slots, mapping.cuts, strict=True)
    )

    def holder(operand: int, depth: int) -> str:
        return next(names[slot.memory] for slot, cut in slots if slot.operand == operand and cut > depth)

    temporal = [
        TemporalLoop(DIMS[dim], size, holder(IN, depth), holder(WEIGHT, depth), holder(OUT, depth))
        for depth, (dim, size) in enumerate(mapping.loops)
    ]
    spatial = [
        SpatialLoop(axis, DIMS[dim], width)
        for (axis, _), (dim, width) in zip(accelerator.axes, mapping.spatial, strict=True)
        if width > 1
    ]
    tops = (names[mapping.tops[operand]] for operand in (IN, WEIGHT, OUT))
    return LoopNest(tiles, dict(zip(DIMS, sizes, strict=True)), tuple(temporal[::-1]), tuple(spatial), *tops)
