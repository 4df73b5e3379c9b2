import pytest

from perfcast.core.errors import InputError
from perfcast.latency import generate_layers
from perfcast.latency.layers.schema import OPTIMIZERS

HEADERS = {
    "convolution": "batchsize matsize kernelsize channels_in channels_out strides padding activation_fct "
    "use_bias elements_matrix elements_kernel",
    "pooling": "batchsize matsize channels_in poolsize strides padding elements_matrix",
    "dense": "batchsize dim_input dim_output use_bias activation_fct",
}


@pytest.fixture
def generated(rows_of):
    def generate(layer, **options):
        generate_layers(layer, "g.csv", overwrite=True, **options)
        return [{k: v if k == "hashkey" else int(v) for k, v in row.items()} for row in rows_of("g.csv")]

    return generate


@pytest.mark.parametrize("layer", HEADERS)
@pytest.mark.parametrize("training", [False, True])
def test_columns_and_hashkeys_are_perfnets(generated, layer, training):
    rows = generated(layer, rows=50, training=training)
    assert list(rows[0]) == [*HEADERS[layer].split(), *OPTIMIZERS * training, "hashkey"]
    assert len({row["hashkey"] for row in rows}) == 50
    for row in rows:
        assert row.pop("hashkey") == str(list(row.values())).replace(" ", "")
        assert sum(row.get(name, 0) for name in OPTIMIZERS) == training


def test_the_ranges_reach_alexnet_and_vgg(generated):
    rows = generated("convolution", rows=5000)
    large = [row for row in rows if row["matsize"] >= 227]
    assert any(row["kernelsize"] == 11 for row in large)
    assert any(row["channels_out"] >= 96 for row in large)
    assert any(min(row["channels_in"], row["channels_out"]) >= 64 for row in large)
    assert [row["batchsize"] for row in rows] != sorted(row["batchsize"] for row in rows)


def test_the_reference_has_perfnets_ranges_and_order(generated):
    rows = generated("convolution", rows=2000, reference=True)
    for row in rows:
        assert row["kernelsize"] <= min(7, row["matsize"])
        assert max(row["channels_in"], row["channels_out"]) < 10000 // row["matsize"]
    values = [list(row.values())[:-1] for row in rows]
    assert values == sorted(values)


def test_the_seed_decides_the_rows(generated):
    assert generated("dense", seed=1) == generated("dense", seed=1) != generated("dense", seed=2)


def test_narrow_ranges_give_what_there_is():
    result = generate_layers("dense", "g.csv", largest={"batchsize": 1, "dim_input": 1, "dim_output": 2})
    assert result.rows == 8
    assert "Only 8" in result.notices[0]


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        ("lstm", {}, "not a layer type"),
        ("dense", {"rows": 0}, "0 rows"),
        ("dense", {"largest": {"matsize": 4}}, "'matsize' is not a size"),
        ("dense", {"largest": {"batchsize": 0}}, "cannot be 0"),
    ],
)
def test_bad_requests_are_named(layer, options, message):
    with pytest.raises(InputError, match=message):
        generate_layers(layer, "g.csv", **options)
