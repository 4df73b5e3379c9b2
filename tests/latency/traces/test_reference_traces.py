import json

import pytest
from models import SHARED

from perfcast.latency import read_trace

TRACES = SHARED / "traces"
pytestmark = pytest.mark.skipif(not TRACES.is_dir(), reason="the reference data is not here")


@pytest.mark.parametrize(
    ("name", "kind", "count", "time_us"),
    [
        ("tensorflow/gpu_timeline_01.json", "kernel", 7, 5604),
        ("tensorflow/gpu_timeline_01.json", "copy", 2, 1216),
        ("tensorflow/gpu_timeline_02_step_1.json", "kernel", 38, 698),
        ("tensorflow/gpu_timeline_02_step_1.json", "copy", 6, 59),
        ("tensorflow/gpu_timeline_03_merged_5_runs.json", "kernel", 190, 3492),
        ("tensorflow/cpu_timeline_01.json", "host_op", 12, 1_030_128),
        ("tensorflow/cpu_timeline_02_step_1.json", "host_op", 67, 24_037),
        ("kineto/alexnet_cuda.json.gz", "kernel", 79, 10_692),
        ("kineto/alexnet_cuda.json.gz", "copy", 16, 55_503),
        ("kineto/mi250_train.json.gz", "kernel", 14, 110.881),
        ("kineto/cpu_only.json.gz", "host_op", 4, 3.964),
        ("onnxruntime/squeezenet1_1_3runs.json", "kernel", 120, 73_471),
        ("onnxruntime/minilm_l6_3runs.json", "kernel", 549, 612_832),
    ],
)
def test_counts_and_sums(name, kind, count, time_us):
    trace = read_trace(TRACES / name)
    assert trace.format == name.split("/")[0]
    assert getattr(trace, f"{kind}_count") == count
    assert getattr(trace, f"{kind}_time_s") == pytest.approx(time_us / 1e6, rel=1e-9)


@pytest.mark.parametrize("name", ["inference", "inference_invalid", "training", "tensorrt"])
def test_columns_are_those_of_perfnets_parser(name):
    expected = json.loads((TRACES / "synthetic" / "expected_ms.json").read_text())[name]
    found = read_trace(TRACES / "synthetic" / f"{name}.json", variant=name.split("_")[0]).perfnet_ms
    if expected.pop("valid"):
        assert list(found.items()) == list(expected.items())
    else:
        assert found is None


def test_real_gpu_timelines_give_phases():
    first, second, merged = (read_trace(path) for path in sorted(TRACES.glob("tensorflow/gpu_*.json")))
    spans = first.phases.prepare_s, first.phases.execute_s, first.phases.copy_back_s, first.phases.total_s
    assert spans == pytest.approx((0.106110, 0.119643, 0.001223, 0.226976))
    assert (second.phases.execute_s, second.phases.copy_back_s) == pytest.approx((927e-6, 0))
    assert [run.kernel_count for run in merged.runs] == [38] * 5
    assert merged.phase_run > 1 and merged.phases.total_s < 0.005
