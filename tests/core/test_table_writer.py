import math

import numpy as np
import pytest

from perfcast.core.errors import InputError
from perfcast.core.table import parse_table, read_table
from perfcast.core.table_writer import write_table


def written(tmp_path, cell):
    write_table(tmp_path / "t.csv", ["id", "cell"], [[1, cell]], overwrite=True)
    return read_table(tmp_path / "t.csv", ["id", "cell"]).text("cell")[0]


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_formulas_stay_text(tmp_path, text):
    assert written(tmp_path, text) == "'" + text


@pytest.mark.parametrize(
    "cell", [-3, -0.1, 1e-9, np.float64(-2.5), "-1.5", "-1,5", "+4", "-", "[8,512,10,1,0]", 'a "é"']
)
def test_numbers_hashkeys_and_plain_text_are_unchanged(tmp_path, cell):
    assert written(tmp_path, cell) == str(cell)


@pytest.mark.parametrize("cell", [None, math.nan])
def test_unknown_values_are_empty(tmp_path, cell):
    assert written(tmp_path, cell) == ""


def test_a_carriage_return_starts_no_row(tmp_path):
    assert written(tmp_path, "a\r=1") == "a\n=1"


def test_a_file_is_kept_unless_overwriting(tmp_path):
    path = tmp_path / "t.csv"
    write_table(path, ["=a", "b"], [[1, 2]], overwrite=False)
    with pytest.raises(InputError, match="exists already"):
        write_table(path, ["c"], [], overwrite=False)
    assert path.read_bytes() == b"'=a,b\n1,2\n"


def test_a_table_remembers_its_headings():
    table = parse_table(",Model,Time (ms)\n0,a,1\n", "t.csv")
    assert table.names == {"model": "Model", "time_ms": "Time (ms)"}
