"""Check exported files and list them in their folder's manifest.json."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import onnxruntime

Shapes = Mapping[str, list[int]]

DTYPES = {"tensor(float)": np.float32, "tensor(int32)": np.int32, "tensor(int64)": np.int64}


@dataclass(frozen=True)
class Entry:
    """One row of the manifest. `inputs` binds any dimension that the file leaves free."""

    name: str
    file: str
    family: str
    exporter: str
    inputs: Shapes
    torch_macs: int | None


def open_session(path: Path) -> onnxruntime.InferenceSession:
    """Return a one-thread CPU session."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def made_up_inputs(session: onnxruntime.InferenceSession, shapes: Shapes) -> dict[str, np.ndarray]:
    """Return normal floats, token ids below 100 and masks of ones."""
    random = np.random.default_rng(0)
    feed = {}
    for spec in session.get_inputs():
        shape, dtype = shapes[spec.name], DTYPES[spec.type]
        if "mask" in spec.name:
            values = np.ones(shape)
        elif dtype is np.float32:
            values = random.standard_normal(shape)
        else:
            values = random.integers(0, 100, shape)
        feed[spec.name] = values.astype(dtype)
    return feed


def trial_time_s(path: Path, shapes: Shapes) -> float:
    """Return the time of one warm run, or raise if the file cannot run or overflows."""
    session = open_session(path)
    feed = made_up_inputs(session, shapes)
    if not all(np.isfinite(output).all() for output in session.run(None, feed)):
        raise ValueError("an output is not finite")
    start_s = time.perf_counter()
    session.run(None, feed)
    return time.perf_counter() - start_s


def add(folder: Path, name: str, write: Callable[[Path], Entry]) -> bool:
    """Write NAME.onnx, try it and list it. Return False, leaving no file or row, if that fails."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.onnx"
    try:
        entry = write(path)
        time_s = trial_time_s(path, entry.inputs)
    except Exception as error:  # noqa: BLE001 (exporters share no error type)
        path.unlink(missing_ok=True)
        _replace_row(folder, name, [])
        print(f"SKIPPED {name}: {type(error).__name__}: {str(error)[:1500]}", flush=True)
        return False
    _replace_row(folder, name, [asdict(entry)])
    print(f"wrote {name}: {path.stat().st_size / 1e6:.1f} MB, {time_s * 1e3:.1f} ms", flush=True)
    return True


def _replace_row(folder: Path, name: str, new_rows: list[dict]) -> None:
    path = folder / "manifest.json"
    rows = json.loads(path.read_text()) if path.exists() else []
    rows = [row for row in rows if row["name"] != name] + new_rows
    path.write_text(json.dumps(rows, indent=1) + "\n")
