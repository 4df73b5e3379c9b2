import subprocess
import sys
from pathlib import Path

import pytest
from models import parse, saved


@pytest.mark.parametrize(
    "words",
    [
        "inspect a.onnx --html ./a.onnx",
        "predict example:cnn a.onnx --device t4 --html a.onnx",
        "split plan a.onnx --device p4 --device t4 -o a.onnx",
        "split plan a.onnx --device p4 --device t4 -o new --html new",
        "split run plan.json --input x=a.onnx --html a.onnx",
    ],
)
def test_force_never_overwrites_an_input(words, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(parse("g (float[4] x) => (float[4] y) { y = Relu(x) }"), tmp_path / "a.onnx")
    before, result = path.read_bytes(), run(*words.split(), "--force")
    assert result.exit_code == 2 and "different files" in result.stderr and path.read_bytes() == before


def test_local_workers_and_a_cluster_exclude_each_other(run):
    result = run("predict", "example:cnn", "--device", "t4", "--workers", 2, "--scheduler", "127.0.0.1:1")
    assert result.exit_code == 2 and "Give only one" in result.stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no full device")
def test_help_on_a_full_disk_is_an_error_and_no_traceback():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "perfcast", "--help"], stdout=full, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (
        2,
        b"Error: Cannot write the output: no space left on device.\n",
    )
