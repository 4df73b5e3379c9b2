import signal
import sys

import pytest

import perfcast
from perfcast.latency import calibration
from perfcast.latency.fitting import fit
from perfcast.latency.generate import TIME_SHARES
from perfcast.latency.recording import unpack


def interrupt_after(count):
    """Returns a progress function that presses Ctrl+C, so that no test depends on the machine's speed."""
    calls = []

    def progress(share):
        calls.append(share)
        if len(calls) == count:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_keeps_every_network_that_was_timed(threads):
    device = perfcast.calibrate(600, threads=threads, progress=interrupt_after(20))
    recordings = unpack(device.recordings)
    assert len(recordings) == 20
    assert {recording.family for recording in recordings} == set(TIME_SHARES)
    assert "interrupted after 20 networks" in device.manifest.calibration.notices[0]
    assert device.manifest.runtime.threads == threads
    result = perfcast.predict("example:cnn", device)
    assert 0 < result.low_s < result.time_s < result.high_s


@pytest.mark.parametrize(("threads", "reconcile"), [(1, False), (2, True)])
def test_timings_are_reconciled_only_on_several_threads(threads, reconcile):
    device = perfcast.calibrate(600, threads=threads, progress=interrupt_after(5))
    again = fit(unpack(device.recordings), device.manifest.facts.channel_block, reconcile=reconcile)
    assert again.model == device.manifest.costs


def test_a_budget_too_short_for_anything_still_gives_a_device():
    assert perfcast.calibrate(0.001).manifest.calibration.networks == 1


def test_without_openmp_it_says_so_and_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert "libgomp1" in perfcast.calibrate(0.001).manifest.calibration.notices[0]


def test_ctrl_c_during_the_fit_loses_nothing(monkeypatch):
    def fit_under_fire(*arguments, **options):
        signal.raise_signal(signal.SIGINT)
        return fit(*arguments, **options)

    monkeypatch.setattr(calibration, "fit", fit_under_fire)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert perfcast.calibrate(0.001).manifest.calibration.networks == 1
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, inherited)
