"""`reference` against what DeFiNES and ACCO print."""

import csv

import pytest
from fusion_cases import DATA, META, conv, needs_data, network
from msgspec import structs

from perfcast import fusion

FUSION = DATA / "fusion"


def fsrcnn():
    shapes = ((1, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1), (56, 16, 3))
    layers = [conv(inputs, outputs, (taps, taps)) for inputs, outputs, taps in shapes]
    for layer, (_, _, taps) in zip(layers, shapes, strict=True):
        dims = layer["dims"]
        layer["dims"] = {"K": dims["K"], "C": dims["C"], "OY": 1, "OX": 1} | (
            {"FY": taps, "FX": taps} if taps > 1 else {}
        )
    axes = {"D1": ("K", 32), "D2": ("C", 2), "D3": ("OX", 4), "D4": ("OY", 4)}
    return structs.replace(network(layers, 540, 960), unrollings={META: dict.fromkeys(range(8), axes)})


@pytest.mark.parametrize(
    ("tile", "overlap", "energy_pj", "cycles", "macs"),
    [
        ((960, 540), "cache-xy", 20_265_261_895, 29_068_983, 8_362_594_208),
        ((4, 72), "cache-xy", 1_813_734_143, 19_581_760, 8_362_594_208),
        ((4, 72), "cache-x", 1_851_289_490, 20_550_208, 8_687_604_544),
        ((1, 1), "recompute", 47_294_767_053, 1_039_912_653, 247_467_571_200),
    ],
)
def test_fsrcnn_costs_what_defines_says(tile, overlap, energy_pj, cycles, macs):
    cost = fusion.cost(fsrcnn(), META, tile=tile, overlap=overlap, reference=True)
    assert (round(cost.energy_j * 1e12), cost.latency_cycles, cost.macs) == (energy_pj, cycles, macs)


@needs_data
@pytest.mark.parametrize("point", [10, 19, 20, 21, 22, 23, 24, 30, 48, 49])
def test_points_of_defines(point):
    with (FUSION / "defines_reference" / "points.csv").open() as file:
        row = list(csv.DictReader(file))[point]
    cost = fusion.cost(
        FUSION / "workloads" / f"{row['workload']}.yaml",
        FUSION / "hardware" / f"{row['hardware']}.yaml",
        tile=(int(row["tile_x"]), int(row["tile_y"])),
        overlap=("recompute", "cache-x", "cache-xy")[int(row["mode"]) - 1],
        reference=True,
    )
    assert cost.energy_j * 1e12 == pytest.approx(float(row["energy_pj"]), rel=1e-9)
    assert cost.copy_energy_j * 1e12 == pytest.approx(float(row["copy_energy_pj"]), rel=1e-9)
    assert (cost.macs, cost.latency_cycles) == (int(row["macs"]), int(row["latency2_cycles"]))
    assert (8 * cost.dram_read_bytes, 8 * cost.dram_write_bytes) == (
        int(row["dram_read_bits"]),
        int(row["dram_write_bits"]),
    )


@needs_data
@pytest.mark.parametrize("design", fusion.presets().accelerators, ids=lambda design: design.name)
def test_a_preset_has_the_published_figures(design):
    def figures(accelerator):
        memories = [
            (
                structs.replace(memory, ports=()),
                sorted(
                    (p.kind, p.granule_bits, p.word_bits, sorted(set(p.carries) - unused(memory)))
                    for p in memory.ports
                ),
            )
            for memory in accelerator.memories
        ]
        return accelerator.mac_pj, accelerator.axes, memories

    def unused(memory):
        return {
            (operand, way) for operand in memory.operands for way in ("fh", "th") if memory.name == "dram"
        }

    assert figures(design) == figures(fusion.load_hardware(FUSION / "hardware" / f"{design.name}.yaml"))


@needs_data
@pytest.mark.parametrize(
    ("workload", "folder", "tile", "max_cuts"),
    [("stftcnn_1x", "stftcnn_1x_all_single_cuts", (1, 1), 1), ("seldnet", "seldnet_uncut", (2, 1), 0)],
)
def test_the_reports_of_acco(workload, folder, tile, max_cuts, tmp_path):
    result = fusion.stream(
        FUSION / "workloads" / f"{workload}.yaml", META, tiles=tile, max_cuts=max_cuts, reference=True
    )
    for path in fusion.write_logs(result, tmp_path):
        theirs = (FUSION / "acco_reference" / folder / path.name).read_text().splitlines()
        for ours, line in zip(path.read_text().splitlines(), theirs, strict=True):
            if (
                ours != line and "data_reload_list" not in line
            ):  # a sum that is whole may be cut off one lower
                pairs = zip(ours.strip(",").split(",")[2:], line.strip(",").split(",")[2:], strict=True)
                assert max(abs(int(a) - int(b)) for a, b in pairs) <= 1
