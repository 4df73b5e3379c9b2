import json

import pytest
from models import parse, saved

from perfcast.latency import compare


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Models named from the working folder, which workers do not share, and one that is missing."""
    monkeypatch.chdir(tmp_path)
    for width in range(1, 13):
        saved(
            parse(f"g (float[n,{64 * width}] x) => (float[n,?] y) {{ y = Erf(x) }}"),
            tmp_path / f"{width}.onnx",
        )
    return [*(f"{width}.onnx" for width in range(1, 13)), "missing.onnx", "example:lstm"]


def test_each_model_is_predicted_on_each_device(run, device_file):
    words = ["predict", "example:cnn", "example:lstm", "--device", device_file, "--device", "t4"]
    found = json.loads(run(*words, "--json").stdout)["predictions"]
    assert [(one["model"][8:], one["device"]) for one in found] == [
        (model, device) for model in ("cnn", "lstm") for device in ("simulated", "t4")
    ]
    assert "example:lstm on t4" in run(*words).stdout


def test_local_workers_give_the_serial_result(run, names, device_file):
    words = ["predict", *names, "--device", device_file, "--json"]
    assert run(*words, "--workers", 2).stdout == run(*words).stdout != ""


def test_a_cluster_gives_the_serial_result_though_a_worker_is_killed(names, device, cluster):
    def kill_once(share):
        if share > 0.2 and len(cluster.workers) == 2:
            cluster.kill_worker()

    serial = compare(names, [device, "t4"])
    assert compare(names, [device, "t4"], scheduler=cluster.address, progress=kill_once) == serial
    assert len(cluster.workers) == 1 and [failure.item for failure in serial.failures] == ["missing.onnx"]
