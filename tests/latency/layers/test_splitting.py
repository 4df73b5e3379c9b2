from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from perfcast.core.errors import InputError
from perfcast.core.table_writer import write_table
from perfcast.latency import combine_layers, generate_layers, split_layers
from perfcast.latency.layers.schema import LAYERS

HEADER = "batchsize,dim_input,dim_output,activation_fct,hashkey,time_median,Device"


def sorted_table(count, extra=""):
    rows = "".join(f'{n},8,4,0,"[{n},8,4,0]",{n}.5,K80\n' for n in range(1, count + 1))
    Path("all.csv").write_text(f"{HEADER}\n{rows}{extra}")
    return "all.csv"


def test_a_sorted_table_is_shuffled_unless_by_reference(rows_of):
    def held_out(**options):
        split_layers(sorted_table(104), overwrite=True, **options)
        return [int(row["batchsize"]) for row in rows_of("test.csv")]

    assert held_out(reference=True) == list(range(1, 21))
    assert max(held_out()) > 52
    assert held_out(seed=1) == held_out(seed=1) != held_out(seed=2)
    assert Path("train.csv").read_text().startswith(HEADER)


def test_the_share_is_not_lost_to_rounding():
    assert split_layers(sorted_table(100), test_share=0.29).test_rows == 29


def test_a_hashkey_may_repeat_only_on_another_device():
    result = split_layers(sorted_table(5, '1,8,4,0,"[1,8,4,0]",1,V100\n1,8,4,0,"[1,8,4,0]",1,K80\n'))
    assert [(row.line, row.reason) for row in result.dropped] == [(8, "repeated hashkey")]


def test_too_few_rows_are_named_with_those_left_out():
    with pytest.raises(InputError, match=r"(?s)too few rows: 20% of 4 usable rows.*line 6: negative time"):
        split_layers(sorted_table(4, '9,8,4,0,"[9,8,4,0]",-1,K80\n'))


def test_nothing_is_written_if_either_file_is_in_the_way():
    Path("test.csv").write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        split_layers(sorted_table(10))
    with pytest.raises(InputError, match="two purposes"):
        split_layers("all.csv", train="all.csv", overwrite=True)
    assert not Path("train.csv").exists()


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    layer=st.sampled_from(LAYERS),
    training=st.booleans(),
    seed=st.integers(0, 2**32),
    percent=st.integers(10, 99),
    sound_ms=st.lists(st.floats(0, 1e6), min_size=10, max_size=30),
    faulty_ms=st.lists(st.none() | st.floats(-1e6, -1e-6), max_size=5),
)
def test_each_row_ends_in_one_part_with_its_own_time_or_is_counted(
    rows_of, layer, training, seed, percent, sound_ms, faulty_ms
):
    times_ms = sound_ms + faulty_ms
    generate_layers(layer, "layers.csv", rows=len(times_ms), seed=seed, training=training, overwrite=True)
    keys = [row["hashkey"] for row in rows_of("layers.csv")]
    write_table(
        "times.csv", ["hashkey", "time_min"], sorted(zip(keys, times_ms, strict=True)), overwrite=True
    )
    assert combine_layers("layers.csv", "all.csv", times="times.csv", overwrite=True).dropped_count == len(
        faulty_ms
    )
    split_layers("all.csv", test_share=percent / 100, seed=seed, strict=True, overwrite=True)
    train, test = rows_of("train.csv"), rows_of("test.csv")
    assert len(test) == len(sound_ms) * percent // 100
    found = sorted((row["hashkey"], float(row["time_min"])) for row in train + test)
    assert found == sorted(zip(keys, sound_ms, strict=False))
