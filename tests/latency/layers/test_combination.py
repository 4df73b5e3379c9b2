from pathlib import Path

import pytest

from perfcast.core.errors import InputError
from perfcast.latency import combine_layers

DENSE = "batchsize,dim_input,dim_output,use_bias,activation_fct"
LAYERS = f"{DENSE}\n1,8,4,0,0\n2,8,4,0,1\n"
TIMES = 'hashkey,time_median\n"[2,8,4,0,1]",2.5\n"[1,8,4,0,0]",1.5\n'
PHASES = 'hashkey,preprocess_time\n"[1,8,4,0,0]",0.1\n"[2,8,4,0,1]",0.2\n'


def combined(layers=LAYERS, times=TIMES, phases=None, **options):
    texts = {"parameters": layers, "times": times, "phases": phases}
    paths = {name: Path(f"{name}.csv") for name, text in texts.items() if text is not None}
    for name, path in paths.items():
        path.write_text(texts[name])
    return combine_layers(output="all.csv", overwrite=True, **paths, **options)


def test_times_and_phases_are_joined_on_the_hashkey():
    assert combined(phases=PHASES).dropped == ()
    assert Path("all.csv").read_text().splitlines() == [
        f"{DENSE},hashkey,time_median,preprocess_time",
        '1,8,4,0,0,"[1,8,4,0,0]",1.5,0.1',
        '2,8,4,0,1,"[2,8,4,0,1]",2.5,0.2',
    ]


def test_either_table_may_be_absent_but_not_both():
    assert combined().time_columns == ("time_median",)
    assert combined(times=None, phases=PHASES).time_columns == ("preprocess_time",)
    with pytest.raises(InputError, match="nothing to join"):
        combined(times=None)


@pytest.mark.parametrize(
    "times",
    [
        "Timings\n\nHashKey;Time Median\n[1, 8, 4, 0, 0];1,5\n[2.0,8.0,4.0,0.0,1.0];2,5\n",
        f",{DENSE},time_median,time_max\n0,1,8,4,0,0,1.5,\n1,2,8,4,0,1,2.5,\n",
    ],
)
def test_other_spellings_give_the_same_table(times):
    combined()
    clean = Path("all.csv").read_bytes()
    combined(times=times)
    assert Path("all.csv").read_bytes() == clean


@pytest.mark.parametrize(
    ("tables", "expected", "rows"),
    [
        ({"layers": LAYERS + "1,8,4,0,0\n"}, ("parameters.csv", 4, "repeated hashkey"), 2),
        ({"layers": LAYERS + "0,8,4,0,0\n"}, ("parameters.csv", 4, "not a valid layer"), 2),
        ({"layers": LAYERS + "1,,4,0,0\n"}, ("parameters.csv", 4, "not a valid layer"), 2),
        ({"layers": LAYERS + "3,8,4,0,0\n"}, ("parameters.csv", 4, "no times"), 2),
        ({"times": TIMES + '"[1,8,4,0,0]",9\n'}, ("times.csv", 4, "repeated hashkey"), 2),
        ({"times": TIMES + '"[9,8,4,0,0]",9\n'}, ("times.csv", 4, "unknown hashkey"), 2),
        ({"times": TIMES + ",9\n"}, ("times.csv", 4, "no hashkey"), 2),
        ({"times": TIMES.replace("1.5", "-1.5")}, ("times.csv", 3, "negative time"), 1),
        ({"times": TIMES.replace("1.5", "")}, ("times.csv", 3, "missing time"), 1),
        ({"phases": PHASES.replace("0.1", str(2**63 - 1))}, ("phases.csv", 2, "impossible time"), 1),
    ],
)
def test_a_bad_row_is_named_and_counted_once(tables, expected, rows):
    result = combined(**tables)
    assert [(row.file, row.line, row.reason) for row in result.dropped] == [expected]
    assert (result.rows, result.dropped_count) == (rows, 1)
    with pytest.raises(InputError, match="{}, line {}: {}".format(*expected)):
        combined(**tables, strict=True)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"layers": LAYERS.replace("dim_output", "width")}, "no column 'dim_output'"),
        ({"times": TIMES.replace("hashkey", "key")}, "no column 'hashkey'"),
        ({"times": TIMES.replace("time_median", "ms")}, "no column holds times"),
        ({"times": TIMES.replace("1.5", "fast")}, "line 3: 'fast'"),
        ({"times": TIMES.replace(",8,", ",9,")}, "no row has its times"),
        ({"times": "hashkey,time_median\n"}, "no rows"),
        ({"layers": DENSE}, "parameters.csv: it has a header but no rows"),
        ({"times": "hashkey,poolsize,time_median\n[1],2,3\n"}, "pooling layers, not dense"),
    ],
)
def test_an_unusable_table_is_named(tables, message):
    with pytest.raises(InputError, match=message):
        combined(**tables)
    assert not Path("all.csv").exists()


def test_an_edited_row_is_pointed_out():
    result = combined(layers=f'{DENSE},hashkey\n1,16,4,0,0,"[1,8,4,0,0]"\n')
    assert "line 2: the hashkey is not the row's values" in result.notices[0]
