"""Small made-up profiler traces. Times are in microseconds."""

import json

GPU, MEMCPY, CPU, STREAM, LAUNCHES = range(5)
LANES = {
    GPU: "/device:GPU:0/stream:all Compute",
    MEMCPY: "/device:GPU:0/memcpy Compute",
    CPU: "/job:localhost/replica:0/task:0/device:CPU:0 Compute",
    STREAM: "/device:GPU:0/stream:7 Compute",
    LAUNCHES: "/job:localhost/replica:0/task:0/device:GPU:0 Compute",
}
SOURCE = (CPU, 0, 5, "_SOURCE", "NoOp")
INFERENCE = [
    SOURCE,
    (MEMCPY, 20, 30, "edge_1_inputs", "MEMCPYHtoD"),
    (GPU, 60, 20, "a-TransposeNHWCToNCHW", "Transpose"),
    (LAUNCHES, 10, 900, "conv", "Conv2D"),
    (GPU, 100, 200, "conv", "Conv2D"),
    (STREAM, 100, 200, "conv", "Conv2D"),
    (GPU, 310, 40, "b-TransposeNCHWToNHWC", "Transpose"),
    (MEMCPY, 360, 60, "edge_2", "MEMCPYDtoH"),
    (CPU, 430, 10, "_retval_b", "_Retval"),
]


def event(category, name, start, duration, pid=0, tid=0, **args):
    times = {"ts": 1_500_000_000_000_000 + start, "dur": duration}
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, **times, "args": args}


def timeline(rows, lanes=LANES):
    """Return a TensorFlow timeline. Each row is a lane, a start, a duration, a name and an operator."""
    names = [{"ph": "M", "name": "process_name", "pid": pid, "args": {"name": n}} for pid, n in lanes.items()]
    events = [
        event("Op", op, start, duration, lane) | {"args": {"name": name, "op": op}}
        for lane, start, duration, name, op in rows
    ]
    return {"traceEvents": names + events}


def written(document, path):
    path.write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
    return path
