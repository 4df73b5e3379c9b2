import pytest
from hypothesis import given
from hypothesis import strategies as st
from timelines import CPU, GPU, INFERENCE, LANES, MEMCPY, SOURCE, STREAM, timeline, written

from perfcast.core.errors import InputError
from perfcast.latency import read_trace


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("timelines") / "t.json"
    return lambda rows, lanes=LANES, **asked: read_trace(written(timeline(rows, lanes), path), **asked)


def in_us(trace):
    return [round(time_ms * 1e3, 6) for time_ms in trace.perfnet_ms.values()]


def test_inference_counts_each_kernel_once(read):
    trace = read(INFERENCE)
    assert (trace.kernel_count, trace.kernel_time_s) == (3, 260e-6)
    assert in_us(trace) == [100, 200, 70, 20, 10, 90, 80, 440]
    assert (trace.phases.other_s, trace.notices) == (50e-6, ())


def test_old_lane_names_are_read(read):
    old = {pid: lane.replace("device:", "").lower() for pid, lane in LANES.items()}
    assert read(INFERENCE, old) == read(INFERENCE)


def test_events_in_an_unnamed_lane_are_counted_in_a_notice(read):
    assert "Left out 1 event " in read([*INFERENCE, (99, 100, 5, "conv", "Conv2D")]).notices[0]


def test_copies_among_the_kernels_are_not_kernels(read):
    repeated = [(GPU, *row[1:]) for row in INFERENCE if row[0] == MEMCPY]
    assert read(INFERENCE + repeated) == read(INFERENCE)
    assert read([row for row in INFERENCE if row[0] != MEMCPY] + repeated) == read(INFERENCE)


def test_a_cpu_timeline_has_no_phases(read):
    rows, lanes = [SOURCE, (CPU, 10, 70, "conv", "Conv2D")], {CPU: LANES[CPU]}
    trace = read(rows, lanes)
    assert (trace.kernel_count, trace.host_op_count, trace.phases, trace.perfnet_ms) == (0, 2, None, None)
    with pytest.raises(InputError, match="no device kernels"):
        read(rows, lanes, strict=True)


def test_a_timeline_without_retval_has_phases(read):
    trace = read(INFERENCE[:-1])
    assert in_us(trace) == [100, 200, 70, 0, 0, 70, 70, 420]
    assert "no retval" in trace.notices[0]


def test_an_early_copy_is_a_fault_only_if_it_holds_the_result(read):
    early = [*INFERENCE[:-2], (MEMCPY, 150, 5, "edge_2", "MEMCPYDtoH")]
    assert read(early).phases.copy_back_s == 0
    assert "copy to the host starts before" in read([*early, INFERENCE[-1]]).no_phases_reason
    assert "returned before" in read([*INFERENCE[:-1], (CPU, 200, 5, "_retval", "R")]).no_phases_reason


def test_transposes_in_the_loss_are_each_taken_off_once(read):
    out = "TransposeNCHWToNHWC"
    names = ["conv", "sub", out, out, out, "Neg", "TransposeNHWCToNCHW", "grad", "apply"]
    rows = [SOURCE, *((GPU, 100 * at, 100, name, "Op") for at, name in enumerate(names, 1))]
    trace = read(rows, variant="training")
    assert in_us(trace) == [100, 300, 100, 200, 200, 300, 100, 1000]
    assert trace.phases.copy_back_s is None


@pytest.mark.parametrize(
    ("names", "execution_us"),
    [(["NWith", "a", "b", "NWith"], 200), (["NWith", "a", "b"], 70), (["NWith", "NWith", "a"], None)],
)
def test_tensorrt_executes_between_its_markers(read, names, execution_us):
    rows = [
        (CPU, 0, 5, "TRTEngineOp_0", "Op"),
        *((GPU, 100 * at, 70, n, "K") for at, n in enumerate(names, 1)),
    ]
    trace = read(rows, variant="tensorrt")
    assert (trace.perfnet_ms and in_us(trace)[1]) == execution_us


@pytest.mark.parametrize(("variant", "hint"), [("training", "first_calculate"), ("tensorrt", "trt_engine")])
def test_the_wrong_variant_names_what_is_missing(read, variant, hint):
    assert hint in read(INFERENCE, variant=variant).no_phases_reason


def test_patterns_can_be_replaced(read):
    lanes = LANES | {GPU: "Engine 0"}
    assert "Engine 0" in read(INFERENCE, lanes).notices[0]
    assert read(INFERENCE, lanes, patterns={"all_compute": r"engine \d"}) == read(INFERENCE)
    assert read(INFERENCE, patterns={"compute_transpose_out": "never"}).phases.execute_s == 250e-6


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"patterns": {"lane": "x"}}, "Choose from all_compute"),
        ({"patterns": {"retval": "("}}, "not a regular expression"),
        ({"patterns": {"retval": ""}}, "empty"),
        ({"variant": "serving"}, "no variant"),
    ],
)
def test_bad_options_are_named(read, asked, message):
    with pytest.raises(InputError, match=message):
        read(INFERENCE, **asked)


def test_merged_runs_give_the_phases_of_the_median_warm_one(read):
    rows = []
    for at, duration in enumerate([5000, 300, 100, 200]):
        rows += [
            (CPU, 10_000 * at, 5, "_SOURCE", "NoOp"),
            (GPU, 10_000 * at + 40, duration, "conv", "Conv2D"),
        ]
    trace = read(rows)
    assert (len(trace.runs), trace.phase_run, in_us(trace)[:2]) == (4, 4, [40, 200])
    assert trace.kernels[0].warm_time_s == pytest.approx(200e-6)


NAMES = ["conv", "sub", "Neg", "NWith", "TRTEngineOp", "edge_1", "TransposeNHWCToNCHW", "TransposeNCHWToNHWC"]
ROWS = st.tuples(
    st.sampled_from([GPU, GPU, GPU, MEMCPY, CPU, STREAM]),
    st.integers(0, 400),
    st.integers(0, 40),
    st.sampled_from([*NAMES, "_retval", "_SOURCE", "inputs"]),
    st.sampled_from(["Op", "Op", "MEMCPYDtoH", "MEMCPYHtoD"]),
)


@given(
    st.lists(ROWS, min_size=1, max_size=25, unique_by=lambda row: row[1]),
    st.sampled_from(["inference", "training", "tensorrt"]),
    st.randoms(use_true_random=False),
)
def test_any_timeline_gives_phases_that_add_up_or_a_reason(read, rows, variant, random):
    trace = read(rows, variant=variant)
    durations = [duration for lane, _, duration, _, op in rows if lane == GPU and op == "Op"]
    assert trace.kernel_count == len(durations) == sum(run.kernel_count for run in trace.runs)
    assert sum(kernel.time_s for kernel in trace.kernels) == pytest.approx(sum(durations) / 1e6)
    assert (trace.phases is None) == (trace.no_phases_reason is not None)
    if phases := trace.phases:
        parts = phases.prepare_s, phases.execute_s, phases.copy_back_s or 0, phases.other_s
        assert min(parts) >= 0 and sum(parts) == pytest.approx(phases.total_s)
    moved = [(lane, start + 777, *rest) for lane, start, *rest in random.sample(rows, len(rows))]
    assert read(moved, variant=variant) == trace
