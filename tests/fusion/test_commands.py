import json
from pathlib import Path

import pytest
from browser import HOSTILE, drawn_charts
from fusion_cases import META, chain, conv, table

from perfcast import fusion, to_html

STORED = Path(__file__).parent / "stored" / "layers.yaml"
ON = (STORED, "--hardware", META, "--loop-factors", 3)


def test_cost_keeps_its_names(run):
    done = run("fusion", "cost", *ON, "--tile", "4x2", "--overlap", "cache-x", "--reference", "--json")
    found = json.loads(done.stdout)
    cost = fusion.cost(STORED, META, tile=(4, 2), overlap="cache-x", reference=True, loop_factors=3)
    assert [found[key] for key in ("energy_j", "latency_cycles", "macs")] == [
        cost.energy_j,
        cost.latency_cycles,
        cost.macs,
    ]
    assert found["stacks"][0]["tiles"] == 3 * 3


def test_search_prints_the_flags_that_cost_its_schedule(run):
    asked = (
        "fusion",
        "search",
        *ON,
        "--objective",
        "energy",
        "--max-layers",
        2,
        "--tile-x",
        "2,4",
        "--tile-y",
        3,
    )
    best = json.loads(run(*asked, "--json").stdout)["best"]
    flags = run(*asked).stdout.partition("To cost it")[2].splitlines()[0].split()
    again = json.loads(run("fusion", "cost", *ON, *flags, "--json").stdout)
    assert (len(best["stacks"]) > 1, again["energy_j"], again["latency_cycles"]) == (
        True,
        best["energy_j"],
        best["latency_cycles"],
    )


def test_the_flags_that_a_search_prints_keep_its_reference_model(run):
    asked = ("fusion", "search", *ON, "--reference", "--tile-x", 4, "--tile-y", 3)
    flags = run(*asked).stdout.partition("To cost it")[2].splitlines()[0].split()
    again = json.loads(run("fusion", "cost", *ON, *flags, "--json").stdout)
    assert again == json.loads(run(*asked, "--json").stdout)["best"]


def test_sweep_compares_designs_and_buffers(run):
    sizes = ("--buffer", "sram_1MB_A=2KiB,1MiB", "--tile-x", 4, "--tile-y", "2,6")
    found = json.loads(run("fusion", "sweep", *ON, "--hardware", "tpu-like-df", *sizes, "--json").stdout)
    assert [
        (d["hardware"], d["buffers_bytes"]["sram_1MB_A"], len(d["points"])) for d in found["designs"]
    ] == [(name, size, 6) for name in (META, "TPU_like_DF") for size in (2048, 2**20)]


def test_stream_writes_its_logs(run, tmp_path):
    done = run(
        "fusion", "stream", *ON, "--tile", "2x1", "--dilation", -1, "--frames", 2, "--logs", tmp_path / "logs"
    )
    assert ("a frame" in done.stdout, "not measured on silicon" in done.stdout) == (True, True)
    assert len(list((tmp_path / "logs" / "block_dil--1_fr-2").glob("2_1_True_True*.log"))) == 5


def test_hardware_lists_prints_and_writes(run, tmp_path):
    assert META in run("fusion", "hardware").stdout
    assert run("fusion", "hardware", "TPU_like", "-o", tmp_path / "chip.yaml").exit_code == 0
    assert (tmp_path / "chip.yaml").read_text() == run("fusion", "hardware", "TPU_like").stdout
    assert "exists already" in run("fusion", "hardware", META, "-o", tmp_path / "chip.yaml").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("cost", *ON, "--tile", "0x4"), "is not a tile"),
        (("cost", *ON, "--tile", "4"), "like 4x72"),
        (("cost", *ON, "--overlap", "3"), "Choose from recompute"),
        (("cost", *ON, "--cuts", "7"), "has no layer '7'"),
        (("cost", *ON, "--bits", 4), "gives its own bits"),
        (("cost", *ON, "--html", STORED, "--force"), "different files"),
        (("cost", "absent.onnx", "--hardware", META), "cannot read it"),
        (("cost", "example:none", "--hardware", META), "example:denoiser"),
        (("cost", STORED, "--hardware", STORED), "this is a layer table"),
        (("cost", "example:cnn", "--hardware", META, "--bits", 16), "16 bits in rf_1B, which has 8"),
        (("search", *ON, "--effort", "nan"), "effort of nan"),
        (("search", *ON, "--tile-x", "4,"), "like 1,4,16"),
        (("sweep", *ON, "--buffer", "l2=1MiB"), "has no memory 'l2'"),
        (("sweep", *ON, "--buffer", "dram=big"), "is not a size"),
        (("stream", *ON, "--dilation", 0), "above zero"),
        (("stream", *ON, "--logs", STORED), "cannot make this folder"),
    ],
)
def test_bad_input_gets_one_message(run, words, message):
    done = run("fusion", *words)
    assert (done.exit_code, done.stdout, done.stderr.count("Error")) == (2, "", 1)
    assert message in done.stderr


def test_the_search_page_draws_and_keeps_names_as_text(tmp_path):
    document = table([conv(3, 8, name=HOSTILE), conv(8, 8)], 6, 6) | {"name": HOSTILE}
    (tmp_path / "net.yaml").write_text(json.dumps(document))
    html = to_html(fusion.search(tmp_path / "net.yaml", META, tiles_x=[2], tiles_y=[2, 3], loop_factors=3))
    assert "<img src=x" not in html
    assert drawn_charts(html, tmp_path) == 7


def test_the_sweep_page_draws(tmp_path):
    found = fusion.sweep(chain(), [META, "TPU_like"], overlaps=["cache-x"], loop_factors=3)
    assert drawn_charts(to_html(found), tmp_path) == 3


def test_the_stream_page_draws(tmp_path):
    assert drawn_charts(to_html(fusion.stream(chain(), META, tiles=(2, 1), loop_factors=3)), tmp_path) == 3
