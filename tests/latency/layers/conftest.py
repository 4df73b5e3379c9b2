import csv
from pathlib import Path

import pytest

from perfcast.latency import generate_layers


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def rows_of():
    def read(path):
        with Path(path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def small_layers():
    """Six dense layers that take microseconds."""
    generate_layers("dense", "layers.csv", rows=6, largest={"dim_input": 32, "dim_output": 32})
    return "layers.csv"
