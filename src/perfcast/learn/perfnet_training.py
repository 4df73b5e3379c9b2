"""Training PerfNet-A and ResPerfNet with JAX, which the extra `neural` installs."""

import math
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfcast.core.errors import InputError
from perfcast.core.values import Progress
from perfcast.learn.descent import Descent
from perfcast.learn.linear import Floats
from perfcast.learn.perfnets import forward, layer_sizes, standardise

Network: TypeAlias = dict[str, NDArray[Any]]


class _Recipe(Struct, frozen=True):
    peak_rate: float
    batch_rows: int
    weight_decay: float
    steps: int
    """A count of steps, not of epochs, so that a large table takes no longer."""


# The published rate is 0.1. As a peak it left PerfNet with 18% error on held-out convolutions, against 14%
# at 0.015, and ResPerfNet already did worse at 0.005 than at 0.0015. So the rate is lower, warms up and
# falls along a cosine, and gradients are clipped, since a short time's relative error can be huge.
# Weight decay stands in for the published L2 penalty.
_RECIPES = {
    "perfnet": _Recipe(peak_rate=1e-2, batch_rows=128, weight_decay=0.03, steps=12_000),
    "resperfnet": _Recipe(peak_rate=1.5e-3, batch_rows=64, weight_decay=0.05, steps=4_000),
}
_MOST_EPOCHS = 1000
_WARM_UP_SHARE = 0.05
_DROPOUT = 0.2
_SHORTEST_MS = 1e-3  # keeps a time of zero out of the denominators


def train_network(
    architecture: str,
    rows: Floats,
    times_ms: Floats,
    *,
    epochs: int | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Network:
    """Return the arrays with which `run_network` predicts `times_ms` from `rows` of raw features.

    On one machine, the same seed gives the same arrays.
    """
    _check_inputs(rows, times_ms, epochs)
    descent = Descent("Training PerfNet or ResPerfNet")
    jax, optax = descent.jax, descent.optax
    random = np.random.default_rng(seed)
    layers = _first_layers(architecture, rows.shape[1], random)
    scales = _scales(rows, times_ms)
    inputs, targets_ms = standardise(scales, rows), times_ms.astype(np.float32)

    recipe = _RECIPES[architecture]
    batch_rows = min(recipe.batch_rows, len(rows))
    batches = len(rows) // batch_rows
    epochs = epochs or min(math.ceil(recipe.steps / batches), _MOST_EPOCHS)
    warm_up = math.ceil(_WARM_UP_SHARE * epochs * batches)
    rate = optax.warmup_cosine_decay_schedule(
        recipe.peak_rate / warm_up, recipe.peak_rate, warm_up, epochs * batches + 1
    )
    optimiser = descent.clipped(optax.adamw(rate, b2=0.99, weight_decay=recipe.weight_decay))

    def loss(layers: Network, inputs: Any, targets_ms: Any, dropout: Any) -> Any:
        outputs = forward(jax.numpy, architecture, layers, inputs, dropout)
        return _loss(jax.numpy, outputs * scales["time_scale_ms"], targets_ms)

    step = descent.stepper(optimiser, layers, jax.grad(loss))
    dropout_shape = (batch_rows, len(layers["output_weights"]))
    for epoch in range(epochs):
        # Rows past the last whole batch sit out this epoch: a second batch size would be compiled again.
        for batch in random.permutation(len(rows))[: batches * batch_rows].reshape(batches, -1):
            dropout = (random.random(dropout_shape, np.float32) >= _DROPOUT) / np.float32(1 - _DROPOUT)
            layers = step(inputs[batch], targets_ms[batch], dropout)
        if progress:
            jax.block_until_ready(layers)
            progress((epoch + 1) / epochs)
    return scales | {name: np.array(array) for name, array in layers.items()}


def _check_inputs(rows: Floats, times_ms: Floats, epochs: int | None) -> None:
    if epochs is not None and epochs < 1:
        raise InputError(f"Cannot train for {epochs} epochs. Give 1 or more.")
    if rows.ndim != 2 or not rows.size or times_ms.shape != (len(rows),):
        raise InputError("Training needs one or more rows of features, with one time for each.")
    if not (np.isfinite(rows).all() and np.isfinite(times_ms).all()) or (times_ms < 0).any():
        raise InputError("The rows hold a gap, an infinity or a negative time. Leave those rows out.")


def _scales(rows: Floats, times_ms: Floats) -> Network:
    """Return the standardisation, and the output's unit: the median time, so one rate suits any device."""
    return {
        "feature_means": rows.mean(0).astype(np.float32),
        "feature_scales": np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 1).astype(np.float32),
        "time_scale_ms": np.array([max(np.median(times_ms), _SHORTEST_MS)], np.float32),
    }


def _first_layers(architecture: str, feature_count: int, random: np.random.Generator) -> Network:
    """Return random layers that predict the typical time for every row, so the output starts alive."""
    layers: Network = {}
    for layer, (inputs, outputs) in layer_sizes(architecture, feature_count).items():
        weights = random.normal(0, math.sqrt(1 / inputs), (inputs, outputs))
        if layer.endswith("second"):  # a residual block starts near the identity
            weights *= 0.1
        layers[f"{layer}_weights"] = weights.astype(np.float32)
        layers[f"{layer}_biases"] = np.zeros(outputs, np.float32)
    layers["output_weights"][:] = 0
    layers["output_biases"][:] = 1
    return layers


def _loss(xp: Any, outputs_ms: Any, targets_ms: Any) -> Any:
    """Return the published loss, the mean of |log(1 + target) - log(1 + output)| / log(1 + target).

    Below zero the published ReLU leaves no gradient, so an output that gets there never comes back.
    Here the logarithm carries on along its tangent instead.
    """
    logs = xp.where(outputs_ms > 0, xp.log1p(xp.abs(outputs_ms)), outputs_ms)
    wanted = xp.log1p(targets_ms)
    return xp.mean(xp.abs(wanted - logs) / xp.maximum(wanted, _SHORTEST_MS))
