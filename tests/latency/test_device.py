import contextlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import perfcast
from perfcast.latency import device as device_module
from perfcast.latency.catalog import keep_device


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255), st.booleans())
def test_any_damage_is_noticed(device, tmp_path_factory, place, flip, cut):
    path = tmp_path_factory.getbasetemp() / "hurt.perfcast"
    device.save(path, overwrite=True)
    data = bytearray(path.read_bytes())
    data[int(place * len(data))] ^= flip
    path.write_bytes(data[: int(place * len(data))] if cut else data)
    with contextlib.suppress(perfcast.PerfcastError):
        assert perfcast.load_device(path).manifest == device.manifest


def test_a_changed_number_is_refused_by_name(device_file):
    device_file.write_bytes(device_file.read_bytes().replace(b'channel_block\\":8', b'channel_block\\":4'))
    with pytest.raises(perfcast.PerfcastError, match=r"simulated\.perfcast: .*damaged.*checksum"):
        perfcast.load_device(device_file)


def test_other_safetensors_are_no_devices(tmp_path):
    safetensors.numpy.save_file({"w": np.zeros(3)}, tmp_path / "weights")
    with pytest.raises(perfcast.PerfcastError, match="other data"):
        perfcast.load_device(tmp_path / "weights")


def test_a_newer_format_asks_for_an_upgrade(device, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device_module, "FORMAT_VERSION", 99)
        device.save(tmp_path / "new")
    with pytest.raises(perfcast.PerfcastError, match=r"format 99.*Upgrade"):
        perfcast.load_device(tmp_path / "new")


def test_a_replaced_device_is_kept_and_unknown_names_list_the_known(device):
    assert [keep_device(device, "local") for _ in range(2)] == [None, "local-previous"]
    assert perfcast.load_device().manifest == device.manifest
    with pytest.raises(perfcast.PerfcastError, match=r"t5: .*local, local-previous, a100"):
        perfcast.load_device("t5")


@pytest.mark.parametrize(("name", "time_s"), [("calibrated-1", 0.0099270033), ("tables-1", 0.0018892015)])
def test_files_of_every_format_still_give_the_answer_that_they_gave(name, time_s):
    path = Path(__file__).with_name("stored") / f"{name}.perfcast"
    assert perfcast.predict("example:cnn", path).time_s == pytest.approx(time_s, rel=1e-6)


def test_a_remembered_device_is_read_again_once_its_file_changes(device, device_file, monkeypatch):
    monkeypatch.setattr(device_module, "_SETTLED_S", -1.0)
    assert perfcast.load_device(device_file) is perfcast.load_device(device_file)
    perfcast.load_device("t4").save(device_file, overwrite=True)
    assert perfcast.load_device(device_file).manifest.hardware == "Tesla T4"
