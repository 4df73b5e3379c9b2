import json
from pathlib import Path

import pytest

from perfcast.latency.layers.timer import LayerTimer

FOLDERS = ("--layer", "dense", "--device", "cpu")
SMALL = ("--max", "dim_input=16", "--max", "dim_output=16")


def test_the_steps_find_each_other_in_perfnets_folders(run, rows_of):
    assert "10 dense layers" in run("layers", "generate", "--layer", "dense", "-n", 10, *SMALL).stdout
    assert "There is no" in run("layers", "combine", *FOLDERS).stderr
    assert "forward passes only" in run("layers", "measure", *FOLDERS, "--max-run-time", "9m").stdout
    assert json.loads(run("layers", "combine", *FOLDERS, "--json").stdout)["rows"] == 10
    assert json.loads(run("layers", "split", *FOLDERS, "--path", ".", "--json").stdout)["test_rows"] == 2
    assert {path.as_posix() for path in Path().rglob("*.csv")} == {
        "data/struct/dense_parameters.csv",
        "data/time/dense_cpu.csv",
        *(f"data/dense_cpu/{name}.csv" for name in ("all", "train", "test")),
    }

    phases = Path("data/timeline_profile_csv/dense_cpu/dense_cpu.csv")
    phases.parent.mkdir(parents=True)
    phases.write_text(f"hashkey;execution_time\n{rows_of('data/time/dense_cpu.csv')[0]['hashkey']};0,5\n")
    assert "exists already" in run("layers", "combine", *FOLDERS).stderr
    joined = run("layers", "combine", *FOLDERS, "--force")
    assert "9 rows: no phases (9)" in joined.stdout
    assert "line 3: no phases" in joined.stderr
    assert "6 more rows" in joined.stderr
    assert "10 dense layers" in run("layers", "combine", *FOLDERS, "--force", "--no-phases").stdout


def test_an_interruption_says_how_to_resume(run, small_layers, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LayerTimer, "time", interrupt)
    result = run("layers", "measure", small_layers, "-o", "times.csv")
    assert result.exit_code == 130
    assert "to resume" in result.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["generate"], "Give --layer"),
        (["generate", "--layer", "dense", "--max", "4"], "batchsize=4"),
        (["measure", "layers.csv"], "Give -o"),
        (["measure", "layers.csv", "-o", "t.csv", "--max-memory", "lots"], "4GiB"),
        (["measure", "--layer", "dense", "--device", "a/b"], "file name"),
        (["combine", "layers.csv", "-o", "all.csv"], "--times"),
        (["split", "layers.csv", "--test-share", "20"], "20%"),
        (["split", *FOLDERS], "all.csv: cannot read it"),
    ],
)
def test_bad_usage_says_what_to_give(run, words, message):
    result = run("layers", *words)
    assert result.exit_code == 2
    assert message in result.stderr
