"""Gradient descent with JAX and Optax, which the extra `neural` installs."""

from collections.abc import Callable
from typing import Any

from perfcast.core.extras import import_extra


class Descent:
    """The libraries, and the one update that every neural model here is trained by."""

    def __init__(self, purpose: str) -> None:
        self.jax, self.optax = (import_extra(name, "neural", purpose) for name in ("jax", "optax"))

    def clipped(self, optimiser: Any, largest_norm: float = 1.0) -> Any:
        """Return `optimiser`, fed gradients that are no longer than `largest_norm`."""
        return self.optax.chain(self.optax.clip_by_global_norm(largest_norm), optimiser)

    def stepper(self, optimiser: Any, weights: Any, gradient: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function from a batch to the next weights, by `gradient(weights, *batch)`."""
        state = optimiser.init(weights)

        def update(weights: Any, state: Any, *batch: Any) -> tuple[Any, Any]:
            changes, state = optimiser.update(gradient(weights, *batch), state, weights)
            return self.optax.apply_updates(weights, changes), state

        compiled = self.jax.jit(update, donate_argnums=1)

        def step(*batch: Any) -> Any:
            nonlocal weights, state
            weights, state = compiled(weights, state, *batch)
            return weights

        return step
