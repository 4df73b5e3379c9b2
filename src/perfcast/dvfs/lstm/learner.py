"""Gradient steps for the network, with JAX.

A kernel can have 60,000 instructions. It passes through one compiled function, a stretch at a time, and only
the states between stretches are kept; the backward pass computes each stretch again. So memory and compile
time do not grow with its length, and the gradient is still the exact one.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from perfcast.dvfs.lstm.config import Encoder, Head, LstmConfig
from perfcast.dvfs.lstm.network import STEPS_AT_ONCE, lstm_step, padded, pooling, run_head
from perfcast.dvfs.ptx.codes import Codes
from perfcast.learn.descent import Descent
from perfcast.learn.linear import Floats

Weights: TypeAlias = dict[str, Any]

_LANES = 8
_LARGEST_GRADIENT = 5.0
_FADED = 1e-8
"""Once a gradient has shrunk to this share, earlier stretches would add less than single precision holds."""


class Learner:
    """Holds the weights and the optimisers' states while they change."""

    def __init__(self, config: LstmConfig, weights: Weights, clocks: Floats) -> None:
        descent = Descent("Training the LSTM")
        self._jax, self._optax = descent.jax, descent.optax
        self._config, self._clocks, self.weights = config, clocks.astype(np.float32), weights
        parts: list[tuple[str, Encoder | Head]] = [("encoder", config.encoder), *config.heads().items()]
        optimiser = self._optax.multi_transform(
            {
                name: descent.clipped(
                    getattr(self._optax, part.optimiser)(part.learning_rate), _LARGEST_GRADIENT
                )
                for name, part in parts
            },
            {name: name.partition(".")[0] for name in weights},
        )
        self._seeds = np.random.default_rng(config.seed)
        self._forward, self._backward = self._jax.jit(self._stretch), self._jax.jit(self._stretch_back)
        self._heads = self._jax.jit(self._jax.value_and_grad(self._loss, argnums=(0, 1)))
        self._apply = descent.stepper(optimiser, weights, lambda _, gradient: gradient)

    def _dropped(self, values: Any, share: float, seed: Any, place: int) -> Any:
        if not share:
            return values
        random = self._jax.random
        return (
            values
            * random.bernoulli(random.fold_in(random.key(seed), place), 1 - share, values.shape)
            / (1 - share)
        )

    def _stretch(self, weights: Weights, states: Any, rows: Any, real: Any, seed: Any) -> Any:
        xp, after = self._jax.numpy, []
        values = weights["encoder.embedding"][rows].sum(axis=2)
        for layer in range(self._config.encoder.layers):

            def step(state: Any, inputs: Any, recurrent: Any = weights[f"encoder.recurrent{layer}"]) -> Any:
                state = lstm_step(xp, recurrent, state, *inputs)
                return state, state[0]

            values = self._dropped(values, self._config.encoder.dropout * (layer > 0), seed, layer)
            driven = values @ weights[f"encoder.input{layer}"] + weights[f"encoder.bias{layer}"]
            state, values = self._jax.lax.scan(step, tuple(states[layer]), (driven, real))
            after.append(xp.stack(state))
        return xp.stack(after)

    def _stretch_back(self, weights: Weights, total: Weights, after: Any, states: Any, *inputs: Any) -> Any:
        pull = self._jax.vjp(
            lambda weights, states: self._stretch(weights, states, *inputs), weights, states
        )[1]
        gradient, before = pull(after)
        return {name: total[name] + gradient[name] for name in total}, before

    def _loss(self, weights: Weights, programs: Any, ratios: Any, shares: Any, seed: Any) -> Any:
        """Return the smooth L1 loss, summed over clocks and heads, and averaged over programs."""
        total = 0.0
        for at, (name, head) in enumerate(self._config.heads().items()):

            def keep(values: Any, layer: int, share: float = head.dropout, at: int = at) -> Any:
                return self._dropped(values, share, seed, 100 * at + layer)

            outputs = run_head(self._jax.numpy, name, len(head.widths), weights, programs, self._clocks, keep)
            total += shares @ self._optax.huber_loss(outputs, ratios[:, at]).sum(axis=1)
        return total

    def gradient(
        self, programs: Sequence[Sequence[Codes]], counters: Floats, ratios: Floats
    ) -> tuple[float, Weights]:
        """Return the loss on one batch and its gradient. `ratios` has a row for each program and head."""
        encoder, kernels = self._config.encoder, [codes for program in programs for codes in program]
        own = {name: array for name, array in self.weights.items() if name.startswith("encoder.")}
        order = np.argsort([len(codes) for codes in kernels], kind="stable")[::-1]
        blank = np.zeros((encoder.layers, 2, _LANES, encoder.hidden), np.float32)
        encoded, tapes = np.zeros((len(kernels), encoder.hidden), np.float32), []
        for at in range(0, len(order), _LANES):
            lanes, states, tape = order[at : at + _LANES], blank, []
            for start in range(0, len(kernels[lanes[0]]), STEPS_AT_ONCE):
                tape.append((states, *padded([kernels[one] for one in lanes], start, _LANES), self._seed()))
                states = self._forward(own, *tape[-1])
            encoded[lanes] = np.asarray(states)[-1, 0, : len(lanes)]
            tapes.append((lanes, tape))

        def filled(rows: Floats) -> Any:  # every batch has one shape, so the heads compile once
            return np.concatenate([rows, np.zeros((encoder.batch - len(rows), *rows.shape[1:]))]).astype(
                np.float32
            )

        pool, shares = pooling(programs), np.full(len(programs), 1 / len(programs))
        batch = map(filled, (np.column_stack([pool @ encoded, counters]), ratios, shares))
        loss, (gradient, by_program) = self._heads(self.weights, *batch, self._seed())
        by_kernel = pool.T @ np.asarray(by_program)[: len(programs), : encoder.hidden]
        total = {name: gradient[name] for name in own}
        for lanes, tape in tapes:
            after = blank.copy()
            after[-1, 0, : len(lanes)] = by_kernel[lanes]
            faded = _FADED * np.abs(after).max(axis=(0, 1, 3))
            for recorded in reversed(tape):
                total, after = self._backward(own, total, after, *recorded)
                if (np.abs(after).max(axis=(0, 1, 3)) <= faded).all():
                    break
        return float(loss), gradient | total

    def step(self, programs: Sequence[Sequence[Codes]], counters: Floats, ratios: Floats) -> float:
        """Learn from one batch, and return its loss."""
        loss, gradient = self.gradient(programs, counters, ratios)
        self.weights = self._apply(gradient)
        return loss

    def _seed(self) -> np.int32:
        return np.int32(self._seeds.integers(2**31))
