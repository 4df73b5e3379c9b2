"""The network as plain arrays. NumPy evaluates it; JAX trains it through the same functions."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfcast.dvfs.clocks import Clocks
from perfcast.dvfs.lstm.config import LstmConfig, Target
from perfcast.dvfs.ptx.codes import FIELD_SIZES, Codes, fields
from perfcast.learn.linear import Floats
from perfcast.learn.model_file import Arrays

STEPS_AT_ONCE = 128
_LANES = 256
_FIELD_STARTS = np.cumsum([0, *FIELD_SIZES[:-1]])


def weight_shapes(config: LstmConfig, counter_count: int) -> dict[str, tuple[int, ...]]:
    """Return the shape of every array. A name starts with the part that it belongs to.

    An instruction's embedding is the sum of one row for each of its six fields. That takes 152 rows, not
    one for each of the 3.9 million possible codes, and a code that training never saw still has a meaning.
    """
    encoder, counted = config.encoder, counter_count * config.counters
    shapes: dict[str, tuple[int, ...]] = {"encoder.embedding": (sum(FIELD_SIZES), encoder.embedding)}
    for layer in range(encoder.layers):
        shapes[f"encoder.input{layer}"] = (encoder.hidden if layer else encoder.embedding, 4 * encoder.hidden)
        shapes[f"encoder.recurrent{layer}"] = (encoder.hidden, 4 * encoder.hidden)
        shapes[f"encoder.bias{layer}"] = (4 * encoder.hidden,)
    for name, head in config.heads().items():
        for layer, size in enumerate(pairwise((encoder.hidden + counted + 2, *head.widths, 1))):
            shapes |= {f"{name}.weights{layer}": size, f"{name}.bias{layer}": size[1:]}
    return shapes | {"counters.scales": (counted,)}


def check_weights(config: LstmConfig, weights: Arrays, counter_count: int) -> None:
    """Raise ValueError unless `weights` are those of such a network."""
    if {name: array.shape for name, array in weights.items()} != weight_shapes(config, counter_count):
        raise ValueError("its network has the wrong shape")
    if not all(array.dtype == np.float32 and np.isfinite(array).all() for array in weights.values()):
        raise ValueError("its network holds impossible values")
    if (weights["counters.scales"] <= 0).any():
        raise ValueError("its network's counters have impossible scales")


def padded(kernels: Sequence[Codes], start: int, lanes: int) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return the embedding rows of the next steps of each kernel, by step and lane, and which are real."""
    rows = np.zeros((STEPS_AT_ONCE, lanes, len(FIELD_SIZES)), np.int32)
    real = np.zeros((STEPS_AT_ONCE, lanes, 1), bool)
    for lane, codes in enumerate(kernels):
        part = codes[start : start + STEPS_AT_ONCE]
        rows[: len(part), lane], real[: len(part), lane] = fields(part) + _FIELD_STARTS, True
    return rows, real


def lstm_step(xp: ModuleType, recurrent: Any, state: Any, driven: Any, real: Any) -> Any:
    """Return the output and the cell after one instruction. Padding leaves both as they were."""
    output, cell = state
    width = output.shape[-1]
    sums = driven + output @ recurrent
    gates = 0.5 + 0.5 * xp.tanh(0.5 * sums[:, : 3 * width])
    after = gates[:, width : 2 * width] * cell + gates[:, :width] * xp.tanh(sums[:, 3 * width :])
    return xp.where(real, gates[:, 2 * width :] * xp.tanh(after), output), xp.where(real, after, cell)


def pooling(programs: Sequence[Sequence[Codes]]) -> Floats:
    """Return the matrix that averages each program's kernels, by their lengths."""
    owners = np.repeat(np.arange(len(programs)), [len(kernels) for kernels in programs])
    sizes = (owners == np.arange(len(programs))[:, None]) * [
        len(one) for kernels in programs for one in kernels
    ]
    return np.asarray(sizes / sizes.sum(axis=1, keepdims=True))


def clock_inputs(grid: Sequence[Clocks]) -> Floats:
    """Return each clock over the highest of its kind."""
    pairs = np.array([(clocks.mem_mhz, clocks.core_mhz) for clocks in grid], float)
    return np.asarray(pairs / pairs.max(axis=0).clip(1))


def counter_inputs(config: LstmConfig, weights: Arrays, counters: Floats) -> Floats:
    """Return the counters as the heads take them: none, unless the network was trained with them."""
    return (
        np.asarray(counters / weights["counters.scales"]).clip(-100, 100)
        if config.counters
        else counters[:, :0]
    )


def run_head(
    xp: ModuleType, name: str, layers: int, weights: Arrays, programs: Any, clocks: Any, keep: Any = None
) -> Any:
    """Return a ratio for each program and clock pair. `keep` multiplies each hidden layer, for dropout."""
    first = weights[f"{name}.weights0"]
    values = (programs @ first[:-2])[:, None] + clocks @ first[-2:] + weights[f"{name}.bias0"]
    for layer in range(1, layers + 1):
        values = xp.maximum(values, 0)
        values = (keep(values, layer) if keep else values) @ weights[f"{name}.weights{layer}"]
        values = values + weights[f"{name}.bias{layer}"]
    return values[..., 0]


def _encode(config: LstmConfig, weights: Arrays, kernels: Sequence[Codes]) -> Floats:
    """Return the last output for each of `kernels`, which come longest first."""
    encoder = config.encoder
    states = np.zeros((encoder.layers, 2, len(kernels), encoder.hidden), np.float32)
    for start in range(0, len(kernels[0]), STEPS_AT_ONCE):
        lanes = sum(len(codes) > start for codes in kernels)
        rows, real = padded(kernels[:lanes], start, lanes)
        values = weights["encoder.embedding"][rows].sum(axis=2)
        for layer in range(encoder.layers):
            driven = values @ weights[f"encoder.input{layer}"] + weights[f"encoder.bias{layer}"]
            state, outputs = states[layer, :, :lanes], []
            for step in zip(driven, real, strict=True):
                state = lstm_step(np, weights[f"encoder.recurrent{layer}"], state, *step)
                outputs.append(state[0])
            states[layer, :, :lanes], values = state, np.array(outputs)
    return np.asarray(states[-1, 0], float)


def run_network(
    config: LstmConfig,
    weights: Arrays,
    programs: Sequence[Sequence[Codes]],
    counters: Floats,
    grid: Sequence[Clocks],
) -> Mapping[Target, Floats]:
    """Return each head's ratios, one row for each program. No program's depend on the others."""
    kernels = [codes for program in programs for codes in program]
    order = np.argsort([-len(codes) for codes in kernels], kind="stable")
    encoded = np.zeros((len(kernels), config.encoder.hidden))
    with np.errstate(over="ignore", invalid="ignore"):
        for at in range(0, len(order), _LANES):
            part = order[at : at + _LANES]
            encoded[part] = _encode(config, weights, [kernels[one] for one in part])
        inputs = np.column_stack([pooling(programs) @ encoded, counter_inputs(config, weights, counters)])
        return {
            name: run_head(np, name, len(head.widths), weights, inputs, clock_inputs(grid))
            for name, head in config.heads().items()
        }
