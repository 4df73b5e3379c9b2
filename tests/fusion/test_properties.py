"""What must hold for any schedule of the default model, on roomy hardware and on cramped."""

import itertools
import math

import pytest
from fusion_cases import META, conv, network, networks, overlaps, simulate, small_buffers, tiles, used_bytes
from hypothesis import given, settings
from hypothesis import strategies as st

from perfcast import fusion

NAMES = [design.name for design in fusion.presets().accelerators]
designs = st.one_of(st.sampled_from(NAMES), st.sampled_from(NAMES).map(small_buffers)).map(
    fusion.load_hardware
)


def held_bytes(nest, layer, name, design):
    """The least that a buffer must hold, counted from the loops that the report puts at or below it."""
    names, total = [memory.name for memory in design.memories], 0
    for operand, held in (("input", "I1"), ("weight", "I1" if layer.op == "add" else "I2"), ("output", "O")):
        at = names.index(name)
        if held not in design.memories[at].operands or at > names.index(getattr(nest, f"{operand}_top")):
            continue
        size = dict(nest.sizes)
        for loop in nest.temporal:
            size[loop.dim] /= loop.size if names.index(getattr(loop, f"{operand}_memory")) > at else 1
        if operand == "output" or layer.op == "add":
            total += math.prod(size[dim] for dim in ("B", "G", "K", "OY", "OX"))
        elif operand == "weight":
            total += math.prod(size[dim] for dim in ("G", "K", "C", "FY", "FX")) * (layer.op != "pool")
        else:
            sides = [
                len(
                    {
                        o * window.stride + f * window.dilation
                        for o in range(int(size[out]))
                        for f in range(int(size[taps]))
                    }
                )
                for window, out, taps in zip(layer.edges[0].windows, ("OY", "OX"), ("FY", "FX"), strict=True)
            ]
            total += math.prod((*sides, size["B"], size["G"], size["C"]))
    return total


@settings(max_examples=40)
@given(networks(), tiles, overlaps, st.booleans())
def test_macs_and_dram_bytes_equal_a_tile_by_tile_simulation(workload, tile, overlap, one_by_one):
    cuts = range(len(workload.layers)) if one_by_one else []
    cost = fusion.cost(workload, META, tile=tile, overlap=overlap, cuts=cuts, loop_factors=4)
    stacks = [simulate(workload, s.first_layer, s.last_layer, tile, overlap) for s in cost.stacks]
    assert (cost.macs, cost.dram_read_bytes, cost.dram_write_bytes) == tuple(
        map(sum, zip(*stacks, strict=True))
    )


@settings(max_examples=45)
@given(networks(wild=True), designs, tiles, overlaps)
def test_a_schedule_is_physically_possible(workload, design, tile, overlap):
    cost = fusion.cost(workload, design, tile=tile, overlap=overlap, cuts=[], loop_factors=4)
    assert [memory.name for memory in cost.memories if memory.peak_bytes > memory.size_bytes] == []
    assert cost.dram_read_bytes >= used_bytes(workload) - 1e-2
    assert cost.latency_cycles >= (cost.dram_read_bytes + cost.dram_write_bytes) / 8 - 1e-2
    for layer, costed in zip(workload.layers, cost.layers, strict=True):
        assert (
            costed.macs == sum(nest.tiles * math.prod(nest.sizes.values()) for nest in costed.loop_nests) > 0
        )
        for nest in costed.loop_nests:
            for dim, size in nest.sizes.items():
                loops = [loop.size for loop in nest.temporal if loop.dim == dim]
                loops += [loop.width for loop in nest.spatial if loop.dim == dim]
                assert math.prod(loops) == pytest.approx(size)
                assert dim in ("OY", "OX") or size == layer.count(dim)
            for memory in cost.memories[2:-1]:  # after the two registers
                assert held_bytes(nest, layer, memory.name, design) <= memory.peak_bytes + 1e-6
            assert all(loop.width <= dict(design.axes)[loop.axis] for loop in nest.spatial)
    parts = cost.mac_energy_j + sum(memory.energy_j for memory in cost.memories)
    assert parts == pytest.approx(cost.energy_j, rel=1e-9, abs=0)
    assert sum(layer.energy_j for layer in cost.layers) == pytest.approx(cost.energy_j, rel=1e-9, abs=0)
    latency = cost.latency
    cycles = latency.compute_cycles, latency.stall_cycles, latency.load_cycles, latency.offload_cycles
    assert min(cycles) >= 0
    assert sum(cycles) + latency.copy_cycles == cost.latency_cycles


@pytest.mark.parametrize("tile", [(4, 4), (3, 5), (8, 2)])
def test_a_row_cache_and_weights_that_spill_move_what_a_count_of_their_rows_moves(tile):
    workload = network([conv(8, 8), conv(8, 8)], 10, 240)
    cramped = small_buffers(activation_bytes=(2048, 4096), weight_bytes=(600, 1000))
    cost = fusion.cost(workload, cramped, tile=tile, cuts=[])
    (stack,) = cost.stacks
    assert stack.row_cache == "dram" != stack.column_cache
    macs, read_bytes, written_bytes = simulate(workload, 0, 1, tile, "cache-xy")
    read_bytes += (stack.tiles - 1) * stack.weight_bytes
    for _ in range(math.ceil(10 / tile[1]) - 1):
        written_bytes += 2 * 242 * 8  # the input's own rows lie in DRAM already
        for left in range(0, 240, tile[0]):
            read_bytes += 2 * (tile[0] + 2) * 8 + 2 * (tile[0] + 2 + 2 * (left == 0)) * 8
    assert (cost.macs, cost.dram_read_bytes, cost.dram_write_bytes) == (macs, read_bytes, written_bytes)


def walked_dram_bytes(nest):
    """Walk the loops that only DRAM holds, and count each block as it is swapped in or out."""

    def blocks(memory_of, relevant):
        outer = [loop for loop in nest.temporal if memory_of(loop) == "dram"]
        inner = {
            dim: size // math.prod(loop.size for loop in outer if loop.dim == dim)
            for dim, size in nest.sizes.items()
        }
        steps = itertools.product(*(range(loop.size) for loop in outer))
        named = [
            tuple(at for at, loop in zip(step, outer, strict=True) if loop.dim in relevant) for step in steps
        ]
        return inner, [name for name, _ in itertools.groupby(named)]

    size, swaps = blocks(lambda loop: loop.weight_memory, ("K", "C", "FY", "FX"))
    read = len(swaps) * size["K"] * size["C"] * size["FY"] * size["FX"]
    size, swaps = blocks(lambda loop: loop.input_memory, ("C", "OY", "OX", "FY", "FX"))
    read += len(swaps) * size["C"] * (size["OY"] + size["FY"] - 1) * (size["OX"] + size["FX"] - 1)
    size, swaps = blocks(lambda loop: loop.output_memory, ("K", "OY", "OX"))
    block = size["K"] * size["OY"] * size["OX"] * (2 if len(set(swaps)) < len(swaps) else 1)
    return read + (len(swaps) - len(set(swaps))) * block, len(swaps) * block


@pytest.mark.parametrize("sizes", [(64, 64, 3), (128, 32, 1), (32, 256, 3), (256, 128, 1)])
@pytest.mark.parametrize("buffer_bytes", [1200, 2048])
def test_a_layer_too_large_for_the_chip_moves_what_a_walk_of_its_loops_moves(sizes, buffer_bytes):
    workload = network([conv(*sizes[:2], (sizes[2],) * 2)], 16, 16)
    cost = fusion.cost(workload, small_buffers(activation_bytes=(buffer_bytes,) * 2))
    (nest,) = cost.layers[0].loop_nests
    assert nest.input_top == "dram"
    assert (cost.dram_read_bytes, cost.dram_write_bytes) == walked_dram_bytes(nest)
