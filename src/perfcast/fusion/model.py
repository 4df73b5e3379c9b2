"""One workload on one accelerator, ready to cost any stack under any tiling."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from perfcast.core.errors import InputError
from perfcast.core.units import plural
from perfcast.fusion.hardware.accelerator import WEIGHTS, Accelerator
from perfcast.fusion.hardware.presets import plain_name
from perfcast.fusion.mapping.nest import DIMS, Nest, Unrolling
from perfcast.fusion.mapping.orders import MOST_FACTORS
from perfcast.fusion.mapping.unrolling import best_unrolling, fits, typical_tile
from perfcast.fusion.quirks import Quirks
from perfcast.fusion.tiling.cuts import chosen_spans, greedy_spans
from perfcast.fusion.tiling.reference import reference_strips, run_reference
from perfcast.fusion.tiling.regions import real_strips
from perfcast.fusion.tiling.runs import Machine, StackRun
from perfcast.fusion.tiling.schedule import run_stack
from perfcast.fusion.tiling.stack import Span, Stack, Strips, Tiling
from perfcast.fusion.workload.layers import AxisRequests, Edge, Layer, Workload, X, Y
from perfcast.fusion.workload.sizing import back_calculated, reference_input

LOOP_FACTORS = 6


class Setup(NamedTuple):
    """All that defines a model, in a form that can be sent to a worker."""

    workload: Workload
    accelerator: Accelerator
    quirks: Quirks
    loop_factors: int
    unrollings: tuple[Unrolling, ...]


class Model:
    """Costs stacks, and remembers the mappings that they share. Use `prepare` to make one."""

    def __init__(self, setup: Setup, machine: Machine | None = None) -> None:
        self.setup, self.workload = setup, setup.workload
        self.machine = machine or Machine(setup.accelerator, setup.quirks, setup.loop_factors)
        shared: dict[Nest, Nest] = {}  # so that layers of one shape find each other's answers by identity
        nests = [
            _nest(layer, unrolling, 1, 1)
            for layer, unrolling in zip(self.workload.layers, setup.unrollings, strict=True)
        ]
        self._nests = [shared.setdefault(nest, nest) for nest in nests]
        self._stack: Stack | None = None
        self._strips: dict[tuple[int, int, bool], Strips] = {}

    def stack(self, span: Span) -> Stack:
        """Return the layers of `span`, fused."""
        if self._stack is None or self._stack.span != span:
            self._stack, self._strips = Stack(self.workload, self._nests, span, self.setup.quirks), {}
        return self._stack

    def size(self, span: Span) -> tuple[int, int]:
        """Return the rows and the columns of the output of `span`."""
        return self.workload.layers[span[1]].output.size

    def greedy(self, *, backwards: bool = False) -> list[Span]:
        """Return the stacks of the greedy rule."""
        return greedy_spans(self.workload, self.setup.accelerator.on_chip_bits(WEIGHTS), backwards=backwards)

    def spans(self, cuts: Sequence[int | str] | None) -> list[Span]:
        """Return the stacks that end at the layers `cuts`, or those of the greedy rule."""
        return self.greedy() if cuts is None else chosen_spans(self.workload, cuts)

    def run(self, span: Span, tiling: Tiling) -> StackRun:
        """Return the cost of each kind of tile of the stack `span`."""
        stack, tiling = self.stack(span), tiling.within(self.size(span))
        rows = self._along(stack, Y, tiling.y, tiling.overlap == "cache-xy")
        columns = self._along(stack, X, tiling.x, tiling.overlap != "recompute")
        if self.setup.quirks.unpadded_tiles:
            return run_reference(
                self.machine, stack, tiling, rows, columns, self._along(stack, Y, tiling.y, True)
            )
        return run_stack(self.machine, stack, tiling, rows, columns)

    def _along(self, stack: Stack, axis: int, tile: int, cached: bool) -> Strips:
        key = axis, tile, cached
        if key not in self._strips:
            strips = reference_strips if self.setup.quirks.unpadded_tiles else real_strips
            self._strips[key] = strips(stack, *key)
        return self._strips[key]


def prepare(workload: Workload, accelerator: Accelerator, quirks: Quirks, loop_factors: int) -> Model:
    """Return the model, with an unrolling for each layer: the workload's own, or the best that is found."""
    if not (isinstance(loop_factors, int) and 1 <= loop_factors <= MOST_FACTORS):
        raise InputError(f"{loop_factors} loop factors cannot be used. Give from 1 to {MOST_FACTORS}.")
    workload = (_as_defines_sizes_it if quirks.unpadded_tiles else _with_the_channels_that_are_read)(workload)
    machine = Machine(accelerator, quirks, loop_factors)
    given = _requests(workload, accelerator)
    searched: dict[Nest, Unrolling] = {}
    unrollings, notices, crowded = [], list(workload.notices), []
    for layer in workload.layers:
        whole = _nest(layer, (), *typical_tile(layer.output.size))
        if layer.id in given:
            asked = structs.replace(whole, unrolling=_asked(workload, layer, given[layer.id], accelerator))
            # Tables written for DeFiNES unroll an add as if only one of its inputs took room.
            if layer.op != "add" or quirks.blind_allocation or fits(asked, machine.mapper):
                unrollings.append(asked.unrolling)
                continue
            crowded.append(layer.name)
        if whole not in searched:
            searched[whole] = best_unrolling(whole, machine.mapper)
        unrollings.append(searched[whole])
    if workload.unrollings and not given:
        notices.append(
            f"{workload.name} gives no unrolling for {accelerator.name}, so each layer's was searched for."
        )
    if crowded:
        notices.append(
            f"{workload.name}: {accelerator.name} has no room for the given unrolling of "
            f"{plural(len(crowded), 'add')} (the first is layer {crowded[0]}), so another was searched for."
        )
    workload = structs.replace(workload, notices=tuple(notices))
    return Model(Setup(workload, accelerator, quirks, loop_factors, tuple(unrollings)), machine)


def _nest(layer: Layer, unrolling: Unrolling, rows: int, columns: int) -> Nest:
    sizes = {**layer.dims, "OY": rows, "OX": columns}
    y, x = Edge(0).windows if layer.op == "add" else layer.edges[0].windows
    order = tuple(map(DIMS.index, layer.dims))
    counts = tuple(sizes.get(dim, 1) for dim in DIMS)
    return Nest(
        layer.op, counts, order, (y.stride, x.stride), (y.dilation, x.dilation), layer.bits, unrolling
    )


def _requests(workload: Workload, accelerator: Accelerator) -> Mapping[int, AxisRequests]:
    families = {plain_name(name): requests for name, requests in workload.unrollings.items()}
    name = plain_name(accelerator.name)
    return families.get(name) or families.get(name.removesuffix("_df"), {})


def _asked(workload: Workload, layer: Layer, requests: AxisRequests, accelerator: Accelerator) -> Unrolling:
    widths = dict(accelerator.axes)
    if unknown := requests.keys() - widths.keys():
        raise InputError(
            f"{workload.name}: layer {layer.id} unrolls along {min(unknown)}, but {accelerator.name} has "
            f"{', '.join(widths)}. Correct the table's 'spatial' key."
        )
    return tuple(
        (DIMS.index(requests[axis][0]), min(requests[axis][1], width)) if axis in requests else None
        for axis, width in widths.items()
    )


def _as_defines_sizes_it(workload: Workload) -> Workload:
    def plain(layer: Layer) -> Sequence[Edge]:
        return [Edge(edge.source) for edge in layer.edges] if layer.op == "add" else layer.edges

    layers = tuple(structs.replace(layer, edges=tuple(plain(layer))) for layer in workload.layers)
    return back_calculated(structs.replace(workload, layers=layers), reference_input)


def _with_the_channels_that_are_read(workload: Workload) -> Workload:
    inputs, notices = dict(workload.inputs), list(workload.notices)
    for source, tensor in workload.inputs.items():
        read = [layer.input_planes for layer in workload.layers for e in layer.edges if e.source == source]
        if (planes := max(read, default=tensor.planes)) != tensor.planes:
            inputs[source] = structs.replace(tensor, planes=planes)
            notices.append(
                f"{workload.name}: its input declares {tensor.planes} channels, but {planes} are read."
            )
    return structs.replace(workload, inputs=inputs, notices=tuple(notices))
