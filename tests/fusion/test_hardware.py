import gzip
from pathlib import Path

import pytest
from fusion_cases import META, chain
from hypothesis import given, settings
from hypothesis import strategies as st

from perfcast import fusion
from perfcast.core.errors import InputError
from perfcast.fusion.hardware.zigzag import accelerator_yaml

STORED = Path(__file__).parent / "stored" / "accelerator.yaml"
TEXT = STORED.read_text()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("hardware") / "chip.yaml"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return fusion.load_hardware(path)

    return read


def test_the_stored_file_opens_and_costs():
    design = fusion.load_hardware(STORED)
    assert (design.axes, [memory.name for memory in design.memories]) == (
        (("D1", 8), ("D2", 4)),
        ["sums", "buffer", "dram"],
    )
    cost = fusion.cost(chain(), design, tile=(4, 4), cuts=[])
    assert (cost.dram_read_bytes, cost.dram_write_bytes) == (12 * 12 * 3 + cost.stacks[0].weight_bytes, 256)


@pytest.mark.parametrize("design", fusion.presets().accelerators, ids=lambda design: design.name)
def test_a_preset_survives_being_written_and_read(read, design):
    assert (
        read(accelerator_yaml(design))
        == design
        == fusion.load_hardware(design.name.lower().replace("_", "-"))
    )


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(TEXT.encode()),
        TEXT.replace(": ", ":\u00a0"),
        TEXT.replace("    ports:", "    ports: [{tl: r_port_1}]\n    ports:").replace(
            "D1, D2]\nop", "D1]\nop"
        ),
        TEXT.replace("size:", "Size:").replace("I1", "i1").replace("read_write", "READ_WRITE"),
        TEXT.replace("'", "").replace("size: 65536", "size: '65536'").replace("8000000000", "8e9"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(read, saved):
    assert read(saved) == fusion.load_hardware(STORED)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("r_cost: 9", "r_cots: 9", r"line 18: 'r_cots' is not a key of 'buffer'\. Did you mean 'r_cost'\?"),
        ("r_cost: 9", "r_bw: 128", r"line 18: 'r_bw' is from zigzag-dse's old hardware format"),
        ("r_cost: 9", "r_cost: null", r"line 18: .*not estimated with CACTI"),
        ("r_cost: 9", "r_cost: .nan", r"line 18: 'r_cost' is '.nan'"),
        ("r_cost: 9", "r_cost: 1e999", r"line 18: 'r_cost' is inf"),
        ("r_cost: 9", "r_cost: -1", r"line 18: 'r_cost' is -1"),
        ("size: 65536", "size: 0", r"line 17: 'size' is 0\. Give a whole number from 1"),
        ("size: 65536", "size: 64KB", r"line 17: 'size' is '64KB'"),
        ("    size: 65536\n", "", r"line 16: 'buffer' lacks the key 'size'"),
        ("sizes: [8, 4]", "sizes: [8]", r"'sizes' has 1 items\. Give 2"),
        ("served_dimensions: [D2]", "served_dimensions: [D7]", r"is 'D7'\. Give one of D1, D2"),
        (
            "bandwidth_min: 32",
            "bandwidth_min: 512",
            r"'bandwidth_min' is 512\. Give a whole number from 1 to 256",
        ),
        ("['O, tl', 'O, th']", "['O, tl']", r"line 5: no port of 'sums' carries 'O, th'"),
        ("['O, tl', 'O, th']", "['O, tl', 'O, fl']", r"a read port cannot carry 'fl'"),
        ("['O, tl', 'O, th']", "['O, tl', 'O']", r"an operand and a direction"),
        ("unit_energy: 0.05", "is_imc: true", r"in-memory computing is not modelled"),
        (
            TEXT[TEXT.index("  buffer:") : TEXT.index("operational")],
            "",
            r"the last memory, 'sums', must hold",
        ),
        ("[D1, D2]\n  dram", "[D1]\n  dram", r"'buffer' does not serve D2, though a lower memory of O does"),
        (TEXT, "", r"the file is empty"),
        (TEXT, "layers: []", r"this is a layer table"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    assert old in TEXT
    with pytest.raises(InputError, match=message):
        read(TEXT.replace(old, new))


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_file_is_costed_or_refused(read, data):
    lines = TEXT.splitlines()
    at = data.draw(st.integers(0, len(lines) - 1))
    value = data.draw(
        st.sampled_from([None, "", "0", "1", "[]", "{}", "[[]]", "x", "true", "1e30", "[O]", "[D1]"])
    )
    lines[at] = "" if value is None else f"{lines[at].partition(':')[0]}: {value}"
    try:
        assert fusion.cost(chain(2, 2), read("\n".join(lines)), loop_factors=2).macs
    except InputError as error:
        assert "\n" not in str(error)


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match=f"neither a file nor a preset. Choose from .*{META}"):
        fusion.load_hardware("meta")
