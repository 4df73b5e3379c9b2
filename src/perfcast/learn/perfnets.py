"""PerfNet-A and ResPerfNet (arXiv:2012.01671): their layers, kept as plain arrays, evaluated with NumPy."""

from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np

from perfcast.learn.linear import Floats
from perfcast.learn.model_file import Arrays

ARCHITECTURES = ("perfnet", "resperfnet")

_FILTERS = {"perfnet": (), "resperfnet": (128, 64, 32)}
_DENSE_UNITS = {"perfnet": (32, 64, 128, 256), "resperfnet": (128, 128, 128)}
_BLOCKS = 2
_TAPS = 3  # a feature and its two neighbours
_ROWS_AT_ONCE = 512


def layer_sizes(architecture: str, feature_count: int) -> dict[str, tuple[int, int]]:
    """Return each layer's inputs and outputs, first to last. A convolution's inputs are one window."""
    if architecture not in ARCHITECTURES:
        raise ValueError(f"the network '{architecture}' is not one of {', '.join(ARCHITECTURES)}")
    sizes, channels = {}, 1
    for stage, filters in enumerate(_FILTERS[architecture]):
        sizes[f"stage{stage}"] = (_TAPS * channels, filters)
        for block in range(_BLOCKS):
            for half in ("first", "second"):
                sizes[f"stage{stage}_block{block}_{half}"] = (_TAPS * filters, filters)
        channels = filters
    units = (feature_count * channels, *_DENSE_UNITS[architecture])
    sizes |= {f"dense{at}": size for at, size in enumerate(pairwise(units))}
    return sizes | {"output": (units[-1], 1)}


def check_network(architecture: str, arrays: Arrays, feature_count: int) -> None:
    """Raise ValueError unless `arrays` hold such a network, over so many features, and nothing else."""
    shapes: dict[str, tuple[int, ...]] = {
        "feature_means": (feature_count,),
        "feature_scales": (feature_count,),
        "time_scale_ms": (1,),
    }
    for layer, size in layer_sizes(architecture, feature_count).items():
        shapes |= {f"{layer}_weights": size, f"{layer}_biases": size[1:]}
    if arrays.keys() != shapes.keys():
        raise ValueError(f"its layers are not those of {architecture}")
    if any(array.shape != shapes[name] or array.dtype != np.float32 for name, array in arrays.items()):
        raise ValueError("its network has the wrong shape")
    if not all(np.isfinite(array).all() for array in arrays.values()) or any(
        (arrays[name] <= 0).any() for name in ("feature_scales", "time_scale_ms")
    ):
        raise ValueError("its network holds impossible values")


def run_network(architecture: str, arrays: Arrays, rows: Floats) -> Floats:
    """Return the time in ms for each row of raw features. The output is a ReLU, so a time can be zero."""
    times_ms = np.empty(len(rows))
    for at in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(at, at + _ROWS_AT_ONCE)
        times_ms[part] = forward(np, architecture, arrays, standardise(arrays, rows[part]))
    return np.maximum(times_ms, 0) * float(arrays["time_scale_ms"][0])


def standardise(arrays: Arrays, rows: Floats) -> Any:
    """Return `rows` as the first layer takes them."""
    return ((rows - arrays["feature_means"]) / arrays["feature_scales"]).astype(np.float32)


def forward(xp: ModuleType, architecture: str, arrays: Arrays, inputs: Any, dropout: Any = 1.0) -> Any:
    """Return each row's output before the last ReLU, computed by `xp`: numpy or jax.numpy.

    `dropout` multiplies the last hidden layer.
    """

    def apply(layer: str, values: Any) -> Any:
        return values @ arrays[f"{layer}_weights"] + arrays[f"{layer}_biases"]

    def relu(values: Any) -> Any:
        return xp.where(values > 0, values, 0)

    def convolve(layer: str, values: Any) -> Any:
        padded = xp.pad(values, ((count, count), (0, 0)))
        windows = [padded[tap * count : tap * count + len(values)] for tap in range(_TAPS)]
        return apply(layer, xp.concatenate(windows, axis=1))

    # The convolutions slide along the features, which start as one channel. Every row's first feature
    # comes first, then every row's second, so that each tap reads one contiguous slice.
    count, length = inputs.shape
    values = inputs.T.reshape(-1, 1)
    for stage in range(len(_FILTERS[architecture])):
        values = convolve(f"stage{stage}", values)
        for block in range(_BLOCKS):
            name = f"stage{stage}_block{block}"
            values = values + relu(convolve(f"{name}_second", relu(convolve(f"{name}_first", values))))
    values = values.reshape(length, count, -1).swapaxes(0, 1).reshape(count, -1)
    for at in range(len(_DENSE_UNITS[architecture])):
        values = relu(apply(f"dense{at}", values))
    return apply("output", values * dropout)[:, 0]
