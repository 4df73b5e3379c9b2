import gzip
import json
import random

import pytest
from models import GRAPHS, SHARED, needs_data
from msgspec import structs
from simulated import PROFILER_S, device_from, kernels_of, law_s, recordings, true_time_s

import perfcast
from perfcast.latency import fitting
from perfcast.latency.recording import Recording, pack, unpack
from perfcast.learn.scores import score
from perfcast.measure.profile import without_contention
from perfcast.network.graph import Node, Tensor

EXAMPLES = ("example:cnn", "example:transformer", "example:lstm")


def worst_error(device):
    return max(abs(perfcast.predict(name, device).time_s / true_time_s(name) - 1) for name in EXAMPLES)


def slowed(recording, factor, reference=1.0):
    kernel_s = tuple(time_s * factor for time_s in recording.kernel_s)
    return Recording(recording.family, recording.nodes, kernel_s, recording.run_s * factor, 1e-3 * reference)


def test_a_known_law_is_recovered_without_the_profilers_cost(device):
    assert worst_error(device) < 0.02
    assert device.manifest.costs.anchor.profiler_s == pytest.approx(PROFILER_S, rel=0.25)


def test_a_slow_stretch_does_not_bias_the_device():
    drifted = [slowed(r, 1.5, 1.5) if at > 70 else r for at, r in enumerate(recordings())]
    unseen = [structs.replace(r, reference_s=1e-3) for r in drifted]
    assert worst_error(device_from(drifted)) < 0.03 < worst_error(device_from(unseen))


@pytest.mark.parametrize("slow", ["kernel_s", "run_s"])
def test_on_several_threads_the_faster_of_a_networks_timings_counts(slow):
    def disturbed(r):
        return structs.replace(r, **{slow: getattr(slowed(r, 1.5), slow)})

    def error(reconcile):
        device = device_from(measured, reconcile=reconcile)
        return max(worst_error(device), device.manifest.calibration.held_out.mape_percent / 100)

    measured = [disturbed(r) if "transformer" in r.family else r for r in recordings()]
    assert error(reconcile=True) < 0.04 < 0.08 < error(reconcile=False)


def test_on_several_threads_undisturbed_timings_keep_their_law():
    device = device_from(recordings(), reconcile=True)
    assert worst_error(device) < 0.02
    assert device.manifest.costs.anchor.profiler_s == pytest.approx(PROFILER_S, rel=0.25)


def test_noisy_timings_widen_the_interval(device):
    rng = random.Random(0)
    noisy = device_from([slowed(r, rng.lognormvariate(0, 0.25)) for r in recordings()])
    wide, narrow = (perfcast.predict("example:cnn", each) for each in (noisy, device))
    assert wide.high_s / wide.low_s > 1.3 > narrow.high_s / narrow.low_s


@pytest.mark.parametrize("reconcile", [False, True])
def test_a_single_network_still_gives_a_device_that_admits_its_doubt(reconcile):
    device = device_from(recordings()[:1], reconcile=reconcile)
    result = perfcast.predict("example:lstm", device)
    assert device.manifest.calibration.held_out is None
    assert result.low_s < true_time_s("example:lstm") < result.high_s
    assert "Not calibrated: LSTM" in " ".join(result.notices)


def test_trees_learn_what_no_term_says(monkeypatch):
    def penalty(node):
        return 1.5 if node.op == "Conv" and node.inputs[1].shape[1] > 100 else 1

    def with_penalty(r):
        kernel_s = tuple(time_s * penalty(node) for time_s, node in zip(r.kernel_s, r.nodes, strict=True))
        return structs.replace(r, kernel_s=kernel_s, run_s=sum(kernel_s))

    def kernel_error(boost):
        device = device_from([with_penalty(r) for r in recordings()], boost=boost)
        truth = [law_s(kernel.node) * penalty(kernel.node) for kernel in kernels_of("example:cnn")]
        guesses = perfcast.predict("example:cnn", device).kernels
        return sum(abs(guess.time_s - time_s) for guess, time_s in zip(guesses, truth, strict=True))

    monkeypatch.setattr(fitting, "_LEAST_FOR_TREES", 0)
    assert kernel_error(boost=True) < 0.6 * kernel_error(boost=False)


def test_stored_recordings_fit_to_the_same_model():
    assert fitting.fit(unpack(pack(recordings())), 8).model == fitting.fit(recordings(), 8).model


def recorded_node(kernel):
    """The profiler leaves out packed weights and types, so they are put back."""
    op, attrs = kernel["op"], kernel["attrs"]
    weighted = "Conv" in op or "Normalization" in op
    inputs = [
        Tensor("t", "float32", tuple(s), weighted and 0 < at < 3) for at, s in enumerate(kernel["inputs"])
    ]
    outputs = tuple(Tensor("t", "float32", tuple(shape)) for shape in kernel["outputs"])
    integer = op in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul")
    if integer or (op.endswith(("Gemm", "MatMul")) and len(inputs) < kernel["n_inputs"]):
        shape = (inputs[0].shape[-1], outputs[0].shape[-1])[:: -1 if attrs.get("transB") else 1]
        inputs.insert(1, Tensor("t", "int8" if integer else "float32", shape, True))
    return Node("", op, kernel["domain"], tuple(inputs), outputs, attrs | {"_axes": attrs.get("axes", ())})


def lines(name):
    with gzip.open(SHARED / "ort_cpu_kernels" / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


@needs_data
@pytest.mark.parametrize(
    ("name", "most_percent"), [("calibration_quiet", 8.3), ("calibration_contended", 8.7)]
)
def test_recorded_calibrations_predict_the_reference_graphs(name, most_percent):
    measured = []
    for network in lines(name):
        run_s = min(network["profiled_cpu_ms"]) / 1e3
        times_s = without_contention([min(kernel["us"]) / 1e6 for kernel in network["kernels"]], run_s)
        measured.append(
            Recording("", tuple(map(recorded_node, network["kernels"])), tuple(times_s), run_s, 1.0)
        )
    # These hold no runs without the profiler, so the anchor is taken from the kernels' own sum.
    device = device_from([structs.replace(r, run_s=sum(r.kernel_s)) for r in measured])
    truth = {network["name"]: min(network["cpu_ms"]) / 1e3 for network in lines("networks")}
    entries = json.loads((GRAPHS / "manifest.json").read_text())
    predicted = [perfcast.predict(GRAPHS / e["file"], device, shapes=e["inputs"]).time_s for e in entries]
    assert score(predicted, [truth[entry["name"]] for entry in entries]).mape_percent < most_percent
